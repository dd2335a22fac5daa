/* A libcuda.so.1 for a machine without a GPU. It runs nothing, but refuses what a real card's
 * would: a kernel that the image lacks, too much shared memory, or Hopper's features on another
 * card. It names each kernel on standard output the first time that it is launched. One thread at a
 * time may use it.
 *
 * STAND_IN_CARD is "CAPABILITY SMS SHARED_BYTES", and then any of "integrated" and "unmapped",
 * which means without virtual memory. */
#include "backends/cuda/device/runtime_arguments.h"

#include <cuda.h>
#include <elf.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_KERNELS = 1024, GRANULE = 2 << 20 };

static const size_t TOTAL_BYTES = (size_t)1 << 40;

static struct {
    int capability, sm_count, shared_bytes;
    bool is_integrated, is_unmapped;
} card;

static char problem[256] = "refused";

#define REFUSE(...) ((void)snprintf(problem, sizeof problem, __VA_ARGS__), CUDA_ERROR_INVALID_VALUE)

CUresult cuGetErrorString(CUresult error, const char **text) {
    (void)error;
    *text = problem;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    (void)flags;
    char *rest = getenv("STAND_IN_CARD");
    if (!rest)
        return REFUSE("STAND_IN_CARD is not set");
    card.capability = (int)strtol(rest, &rest, 10);
    card.sm_count = (int)strtol(rest, &rest, 10);
    card.shared_bytes = (int)strtol(rest, &rest, 10);
    card.is_integrated = strstr(rest, "integrated"), card.is_unmapped = strstr(rest, "unmapped");
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

enum { WINDOW_BYTES = 128 << 20 };

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    (void)device;
    const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = card.capability / 10,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = card.capability % 10,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = card.sm_count,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = card.shared_bytes,
        [CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE] = WINDOW_BYTES,
        [CU_DEVICE_ATTRIBUTE_INTEGRATED] = card.is_integrated,
        [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = !card.is_unmapped};
    *value = values[which];
    return CUDA_SUCCESS;
}

/* Memory. Addresses are never used twice, and have nothing behind them. */

#define FIRST_ADDRESS ((CUdeviceptr)1 << 50) /* above the host's */
static CUdeviceptr next_address = FIRST_ADDRESS, newest_address;

/* An integrated card's page cache has taken nearly all. */
CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *total_bytes = TOTAL_BYTES, *free_bytes = card.is_integrated ? GRANULE : TOTAL_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    *address = newest_address = next_address;
    next_address += (size / GRANULE + 1) * GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
    (void)flags;
    *memory = calloc(1, size);
    return *memory ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeHost(void *memory) {
    free(memory);
    return CUDA_SUCCESS;
}

/* The device's memory reads as zeros. */
static void copy_to(CUdeviceptr target, size_t size) {
    if (target < FIRST_ADDRESS)
        memset((void *)(uintptr_t)target, 0, size);
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream) {
    (void)source, (void)stream;
    copy_to((uintptr_t)target, size);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags flags) {
    (void)kind, (void)flags;
    *size = GRANULE;
    return card.is_unmapped ? REFUSE("there is no virtual memory") : CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment,
                             CUdeviceptr wanted, unsigned long long flags) {
    (void)alignment, (void)wanted, (void)flags;
    return card.is_unmapped ? REFUSE("there is no virtual memory") : cuMemAlloc(address, size);
}

/* Kernels. A module is one architecture's entry in a fat binary, which holds an ELF file. */

typedef struct fatbin_entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t bytes;
    uint32_t unused[3], architecture;
} fatbin_entry;

struct CUfunc_st {
    CUmodule module;
    char name[64];
    int fixed_bytes, most_dynamic_bytes;
    bool was_launched;
};

static struct CUfunc_st kernels[MOST_KERNELS];

/* Any architecture of the set will do, since they share their PTX: a build need not have all. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    enum { ELF_KIND = 2, HEADER_BYTES = 16 };
    const char *at = (const char *)image + HEADER_BYTES, *end = at + ((const uint64_t *)image)[1];
    for (fatbin_entry entry; at < end; at += entry.header_bytes + entry.bytes) {
        memcpy(&entry, at, sizeof entry);
        if (entry.kind == ELF_KIND) {
            *module = (CUmodule)at;
            return CUDA_SUCCESS;
        }
    }
    return REFUSE("the image has no machine code");
}

static fatbin_entry entry_of(CUmodule module) {
    fatbin_entry entry;
    memcpy(&entry, module, sizeof entry);
    return entry;
}

/* -1 if there is no such section. */
static int section_bytes(CUmodule module, const char *prefix, const char *name) {
    const char *file = (const char *)module + entry_of(module).header_bytes;
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        const char *title = file + sections[header->e_shstrndx].sh_offset + sections[i].sh_name;
        if (!strncmp(title, prefix, strlen(prefix)) && !strcmp(title + strlen(prefix), name))
            return (int)sections[i].sh_size;
    }
    return -1;
}

/* From Hopper on, the section holds the driver's own kilobyte too. */
static int fixed_shared_bytes(CUmodule module, const char *name) {
    int reserved = entry_of(module).architecture >= 90 ? 1024 : 0;
    int bytes = section_bytes(module, ".nv.shared.", name) - reserved;
    return bytes > 0 ? bytes : 0;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CUfunction kernel = kernels;
    while (kernel->module && (kernel->module != module || strcmp(kernel->name, name) != 0))
        kernel++;
    *function = kernel;
    if (kernel->module)
        return CUDA_SUCCESS;
    if (kernel == kernels + MOST_KERNELS - 1 || section_bytes(module, ".text.", name) < 0)
        return REFUSE("the image has no such kernel");
    *kernel = (struct CUfunc_st){.module = module, .fixed_bytes = fixed_shared_bytes(module, name)};
    kernel->most_dynamic_bytes = (48 << 10) - kernel->fixed_bytes;
    (void)snprintf(kernel->name, sizeof kernel->name, "%s", name);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction kernel) {
    *value = kernel->fixed_bytes;
    return which == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? CUDA_SUCCESS : REFUSE("not known here");
}

CUresult cuFuncSetAttribute(CUfunction kernel, CUfunction_attribute which, int value) {
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return CUDA_SUCCESS;
    kernel->most_dynamic_bytes = value;
    return kernel->fixed_bytes + value > card.shared_bytes ? REFUSE("the limit is too high")
                                                           : CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **arguments,
                          void **extra) {
    (void)extra;
    if ((int)config->sharedMemBytes > kernel->most_dynamic_bytes)
        return REFUSE("it asks for %u + %d bytes of shared memory", config->sharedMemBytes,
                      kernel->fixed_bytes);
    if (config->blockDimX < 1 || config->blockDimX > 1024)
        return REFUSE("it asks for %u threads", config->blockDimX);
    for (const CUlaunchAttribute *a = config->attrs; a < config->attrs + config->numAttrs; a++) {
        bool is_window = a->id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
        if (is_window && a->value.accessPolicyWindow.num_bytes > WINDOW_BYTES)
            return REFUSE("its window in L2 is too long");
        if (!is_window && card.capability != 90)
            return REFUSE("only Hopper's kernels can start early");
    }
    if (!kernel->was_launched)
        printf("launched %s\n", kernel->name);
    kernel->was_launched = true;
    const pln_cuda_transfer *copy = arguments[0];
    if (strcmp(kernel->name, "copy_small") == 0)
        copy_to(copy->target, copy->size);
    return CUDA_SUCCESS;
}

/* Graphs. With no virtual memory a cache moves by copying itself to the newest allocation, and a
 * graph from before that would read the old one. */

static uintptr_t moves;

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    (void)stream;
    copy_to(target, size);
    moves += card.is_unmapped && target == newest_address && source >= FIRST_ADDRESS && size;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    (void)graph, (void)flags;
    *made = (CUgraphExec)(moves + 1);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    (void)stream;
    return (uintptr_t)graph == moves + 1 ? CUDA_SUCCESS : REFUSE("a cache has moved since");
}

#include "backends/cuda/device/custom.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/device/compile.h"

/* Looked up apart from pln_cu, so that a driver without them still runs everything else. */
typedef struct loader {
    __typeof__(cuModuleLoadDataEx) *load;
    CUresult (*parameter)(CUfunction function, size_t index, size_t *offset, size_t *size);
} loader;

static bool find_loader(loader *driver) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    void *load = dlsym(library, "cuModuleLoadDataEx");
    void *parameter = dlsym(library, "cuFuncGetParamInfo");
    memcpy((void *)&driver->load, (const void *)&load, sizeof load);
    memcpy((void *)&driver->parameter, (const void *)&parameter, sizeof parameter);
    dlclose(library); /* driver.c holds it open */
    return load && parameter;
}

/* `image` is machine code, or PTX for the driver to compile. */
static pln_status load_image(const loader *driver, const char *image, CUmodule *module) {
    char log[1024] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(uintptr_t)(sizeof log - 1)};
    CUmodule loaded = NULL;
    CUresult result = driver->load(&loaded, image, 2, options, values);
    if (result == CUDA_SUCCESS) {
        *module = loaded;
        return PLN_OK;
    }
    pln_status status = pln_cuda_check(result, "loading it");
    if (result == CUDA_ERROR_INVALID_PTX || result == CUDA_ERROR_INVALID_IMAGE ||
        result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || result == CUDA_ERROR_NO_BINARY_FOR_GPU)
        status = PLN_ERROR_ARGUMENT;
    return log[0] ? pln_fail(status, "%s", log) : status;
}

static pln_status load_source(const pln_cuda *cuda, const loader *driver, pln_cuda_custom *custom) {
    int major = 0, minor = 0;
    pln_cu.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, cuda->device);
    pln_cu.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, cuda->device);
    char architecture[32], *cubin = NULL;
    (void)snprintf(architecture, sizeof architecture, "sm_%d%d%s", major, minor,
                   cuda->card.is_hopper ? "a" : "");
    const pln_registration *entry = custom->registration;
    pln_status status =
        pln_cuda_compile(entry->name, entry->kernel.cuda_source, architecture, &cubin);
    if (status == PLN_OK)
        status = load_image(driver, cubin, &custom->module);
    free(cubin);
    return status;
}

/* A launch reads as many host bytes as the function declares, so they must be known. */
static pln_status count_parameters(const loader *driver, pln_cuda_custom *custom) {
    for (;; custom->parameter_count++) {
        size_t offset = 0, size = 0;
        CUresult result =
            driver->parameter(custom->function, custom->parameter_count, &offset, &size);
        if (result == CUDA_ERROR_INVALID_VALUE) /* past the last */
            return PLN_OK;
        if (result)
            return pln_cuda_check(result, "examining it");
        if (size != sizeof(uint64_t))
            return pln_fail(PLN_ERROR_ARGUMENT,
                            "parameter %d has %zu bytes, expected a pointer or a long long",
                            custom->parameter_count, size);
    }
}

/* Threads share the function, so its limit on shared memory is raised once, all the way. */
static CUresult find_limits(const pln_cuda_card *card, pln_cuda_custom *custom) {
    CUfunction function = custom->function;
    int fixed_bytes = 0;
    CUresult result = pln_cu.cuFuncGetAttribute(&custom->most_threads,
                                                CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
    if (!result)
        result =
            pln_cu.cuFuncGetAttribute(&fixed_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    if (result)
        return result;
    custom->most_shared_bytes = (int)card->shared_bytes - fixed_bytes;
    return pln_cu.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     custom->most_shared_bytes);
}

static pln_status load(const pln_cuda *cuda, pln_cuda_custom *custom) {
    loader driver;
    if (!find_loader(&driver))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "it needs a driver for CUDA 12.4 or later");
    const pln_registration *entry = custom->registration;
    pln_status status = entry->kernel.ptx ? load_image(&driver, entry->kernel.ptx, &custom->module)
                                          : load_source(cuda, &driver, custom);
    if (status != PLN_OK)
        return status;
    CUresult result = pln_cu.cuModuleGetFunction(&custom->function, custom->module, entry->name);
    if (result == CUDA_ERROR_NOT_FOUND)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "its code has no extern \"C\" __global__ function of that name");
    if (!result)
        result = find_limits(&cuda->card, custom);
    return result ? pln_cuda_check(result, "loading it") : count_parameters(&driver, custom);
}

static void unload(pln_cuda_custom *custom) {
    if (custom->module)
        pln_cu.cuModuleUnload(custom->module);
    free(custom);
}

static const pln_cuda_custom *find_loaded(pln_cuda *cuda, const pln_registration *registration) {
    pthread_mutex_lock(&cuda->modules_lock);
    const pln_cuda_custom *custom = cuda->customs;
    while (custom && custom->registration != registration)
        custom = custom->next;
    pthread_mutex_unlock(&cuda->modules_lock);
    return custom;
}

pln_status pln_cuda_find_custom(pln_cuda *cuda, const pln_registration *registration,
                                const pln_cuda_custom **result) {
    *result = find_loaded(cuda, registration);
    if (*result)
        return PLN_OK;

    /* Compiling is slow, so no lock is held. Threads that race each keep a copy. */
    pln_cuda_custom *custom = calloc(1, sizeof *custom);
    if (!custom)
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    custom->registration = registration;
    pln_status status = load(cuda, custom);
    if (status != PLN_OK) {
        unload(custom);
        return status;
    }
    pthread_mutex_lock(&cuda->modules_lock);
    custom->next = cuda->customs;
    cuda->customs = custom;
    pthread_mutex_unlock(&cuda->modules_lock);
    *result = custom;
    return PLN_OK;
}

void pln_cuda_unload_customs(pln_cuda *cuda) {
    while (cuda->customs) {
        pln_cuda_custom *custom = cuda->customs;
        cuda->customs = custom->next;
        unload(custom);
    }
}

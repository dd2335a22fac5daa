/* What kind of card a device is, and so which kernels it runs and how its memory is had. */
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/device/images.h"
#include "backends/cuda/device/state.h"
#include "core/host.h"

enum { RTX_4090_SMS = 128, RTX_4090_SHARED_BYTES = 101376 };

static int attribute(const pln_cuda *cuda, CUdevice_attribute which) {
    int value = 0;
    pln_cu.cuDeviceGetAttribute(&value, which, cuda->device);
    return value;
}

static bool was_built(const char *target) {
    for (size_t i = 0; i < pln_cuda_image_count; i++) {
        if (strcmp(pln_cuda_images[i].target, target) == 0)
            return true;
    }
    return false;
}

static pln_status choose_kernels(pln_cuda_card *card, int capability) {
    const char *choice = getenv("PLANISH_CUDA");
    bool is_small = choice && strcmp(choice, "rtx4090") == 0;
    bool is_portable = is_small || (choice && strcmp(choice, "portable") == 0);
    if (choice && *choice && !is_portable)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "PLANISH_CUDA is \"%s\", expected \"portable\" or \"rtx4090\"", choice);
    card->is_hopper = capability == 90 && !is_portable && was_built("hopper");
    if (!card->is_hopper && !was_built("portable"))
        return pln_fail(PLN_ERROR_DEVICE, "cuda: this build has only Hopper's kernels: build "
                                          "it again with PLANISH_CUDA_TARGETS=all");
    if (is_small) {
        card->sm_count = (int)pln_min(card->sm_count, RTX_4090_SMS);
        card->shared_bytes = pln_min(card->shared_bytes, RTX_4090_SHARED_BYTES);
    }
    return PLN_OK;
}

pln_status pln_cuda_examine_card(pln_cuda *cuda) {
    int major = attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    int minor = attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (major < 8)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "cuda: the card has compute capability %d.%d, below 8.0", major, minor);
    cuda->card.sm_count = attribute(cuda, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    cuda->card.shared_bytes =
        attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    cuda->card.window_bytes = attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE);
    cuda->is_integrated = attribute(cuda, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    /* Without it every allocation is the driver's own, whose bounds a memory checker knows. */
    cuda->has_virtual_memory =
        attribute(cuda, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
        !getenv("PLANISH_CUDA_SEPARATE");
    return choose_kernels(&cuda->card, major * 10 + minor);
}

/* An integrated GPU draws on the host's memory, and its driver counts the page cache as taken,
 * though that gives way. Reading a checkpoint once would seem to fill the machine. */
CUresult pln_cuda_count_memory(const pln_cuda *cuda, uint64_t *total_bytes, uint64_t *free_bytes) {
    size_t total = 0, unused = 0;
    CUresult result = pln_cu.cuMemGetInfo(&unused, &total);
    *total_bytes = total, *free_bytes = unused;
    if (cuda->is_integrated) {
        pln_host_memory(total_bytes, free_bytes);
        *total_bytes = pln_min(*total_bytes, total);
        *free_bytes = pln_min(*free_bytes, total);
    }
    return result;
}

/* Finding an embedded kernel and launching it. */
#include <string.h>

#include "backends/cuda/device/images.h"
#include "backends/cuda/device/state.h"

enum {
    DRIVER_BYTES = 1024,    /* of shared memory, that the driver keeps for each block */
    HALF_MARGIN = 512,      /* by which a block stays clear of half of the shared memory */
    MOST_OF_THE_WARPS = 15, /* an SM has registers for 28 warps of PLN_OVERLAP_REGISTERS */
};

static pln_status load_module(pln_cuda *cuda, const char *name, CUmodule *module) {
    const char *target = cuda->card.is_hopper ? "hopper" : "portable";
    for (size_t i = 0; i < pln_cuda_image_count; i++) {
        const pln_cuda_image *image = &pln_cuda_images[i];
        if (strcmp(image->module, name) != 0 || strcmp(image->target, target) != 0)
            continue;
        CUresult result = CUDA_SUCCESS;
        pthread_mutex_lock(&cuda->modules_lock);
        if (!cuda->modules[i])
            result = pln_cu.cuModuleLoadData(&cuda->modules[i], image->fatbin);
        *module = cuda->modules[i];
        pthread_mutex_unlock(&cuda->modules_lock);
        if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
            return pln_fail(
                PLN_ERROR_DEVICE,
                "cuda: this build has no machine code for the card, and the driver is "
                "too old to make it: update it, or build with PLANISH_CUDA_TARGETS=present");
        return pln_cuda_check(result, "loading kernels");
    }
    return pln_fail(PLN_ERROR_UNSUPPORTED, "cuda: this build has no %s kernels for %s", target,
                    name);
}

int pln_cuda_overlap_bytes(const pln_cuda_card *card) {
    return ((int)card->shared_bytes + DRIVER_BYTES) / 2 - DRIVER_BYTES - HALF_MARGIN;
}

static void keep_apart(pln_cuda_recorder *recorder, int fixed_bytes, pln_cuda_launch *launch) {
    size_t under_half = (size_t)(pln_cuda_overlap_bytes(recorder->card) - fixed_bytes);
    bool has_most_warps = launch->threads >= MOST_OF_THE_WARPS * 32;
    recorder->took_half =
        launch->shared_bytes > under_half || !(recorder->took_half || has_most_warps);
    if (recorder->took_half)
        launch->shared_bytes = pln_max(launch->shared_bytes, under_half + 2 * (size_t)HALF_MARGIN);
    else if (!has_most_warps)
        launch->threads = MOST_OF_THE_WARPS * 32;
}

static CUresult fit_shared_memory(pln_cuda_recorder *recorder, CUfunction function,
                                  pln_cuda_launch *launch) {
    int fixed_bytes = 0;
    CUresult result =
        pln_cu.cuFuncGetAttribute(&fixed_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    if (result)
        return result;
    if (launch->keeps_apart && recorder->is_chained)
        keep_apart(recorder, fixed_bytes, launch);
    /* The limit belongs to the function, which threads share, so it is always raised all the way.
     */
    return pln_cu.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     (int)recorder->card->shared_bytes - fixed_bytes);
}

static CUresult start(const pln_cuda_recorder *recorder, CUfunction function,
                      const pln_cuda_launch *launch) {
    CUlaunchAttribute attributes[2];
    unsigned count = 0;
    if (recorder->is_chained && !launch->is_unchained && !recorder->has_broken_chain)
        attributes[count++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    size_t window_bytes = pln_min(launch->streamed_bytes, recorder->card->window_bytes);
    if (window_bytes > 0)
        attributes[count++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
                                .value.accessPolicyWindow = {
                                    (void *)(uintptr_t)launch->streamed, window_bytes, 1.0f,
                                    CU_ACCESS_PROPERTY_STREAMING, CU_ACCESS_PROPERTY_STREAMING}};
    CUlaunchConfig config = {
        .gridDimX = launch->grid[0] ? launch->grid[0] : 1,
        .gridDimY = launch->grid[1] ? launch->grid[1] : 1,
        .gridDimZ = launch->grid[2] ? launch->grid[2] : 1,
        .blockDimX = launch->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = launch->shared_bytes,
        .hStream = recorder->stream,
        .attrs = attributes,
        .numAttrs = count,
    };
    void *arguments[] = {launch->arguments};
    return pln_cu.cuLaunchKernelEx(&config, function, arguments, NULL);
}

/* By what is launched, so that no way of coming to these kernels goes untold. */
static void note_if_slow(pln_cuda_recorder *recorder, const pln_cuda_launch *launch) {
    if (strcmp(launch->module, "f32_attention") == 0)
        recorder->slow_path = "attention in f32, without the tensor cores";
    if (strcmp(launch->module, "f32_product") == 0 ||
        strcmp(launch->function, "exact_experts") == 0)
        recorder->slow_path = "a product in f32, without the tensor cores";
}

pln_status pln_cuda_emit(pln_cuda_recorder *recorder, const pln_cuda_launch *launch) {
    if (launch->grid[0] > INT32_MAX || launch->grid[1] > UINT16_MAX || launch->grid[2] > UINT16_MAX)
        return pln_fail(PLN_ERROR_LIMIT, "cuda: %s: the tensor is too large for one launch",
                        launch->function);
    CUmodule module = NULL;
    pln_status status = load_module(recorder->cuda, launch->module, &module);
    if (status != PLN_OK)
        return status;
    note_if_slow(recorder, launch);
    CUfunction function;
    pln_cuda_launch fitted = *launch;
    CUresult result = pln_cu.cuModuleGetFunction(&function, module, launch->function);
    if (!result && launch->shared_bytes)
        result = fit_shared_memory(recorder, function, &fitted);
    /* An SM cannot change its split of shared memory and L1 while it has work, so chained
     * kernels overlap only if they all ask for the same split. */
    if (!result && recorder->is_chained)
        result = pln_cu.cuFuncSetAttribute(function,
                                           CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100);
    if (!result)
        result = start(recorder, function, &fitted);
    recorder->has_broken_chain = false;
    return pln_cuda_check(result, launch->function);
}

pln_cuda_recorder pln_cuda_direct(pln_cuda *cuda, CUstream stream) {
    return (pln_cuda_recorder){.cuda = cuda, .card = &cuda->card, .stream = stream};
}

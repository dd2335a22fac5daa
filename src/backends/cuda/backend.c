/* Opening a CUDA device, and the back end's table. */
#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/device/images.h"
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/device/nccl.h"
#include "backends/cuda/device/state.h"

static int count_devices(void) {
    int count = 0;
    if (pln_cuda_driver_problem() || pln_cu.cuDeviceGetCount(&count) != CUDA_SUCCESS)
        return 0;
    return count;
}

static CUresult start_queue(pln_cuda *cuda) {
    size_t free_bytes;
    CUresult result = pln_cu.cuMemGetInfo(&free_bytes, &cuda->total_bytes);
    if (!result)
        pln_cuda_open_range(cuda);
    if (!result)
        result = pln_cu.cuStreamCreate(&cuda->queue, CU_STREAM_NON_BLOCKING);
    if (!result)
        result = pln_cuda_open_staging(cuda);
    if (!result)
        result = pln_cu.cuMemAlloc(&cuda->workspace, sizeof(pln_cuda_workspace));
    if (!result)
        result =
            pln_cu.cuMemsetD8Async(cuda->workspace, 0, sizeof(pln_cuda_workspace), cuda->queue);
    if (!result)
        result = pln_cu.cuMemsetD8Async(cuda->workspace + offsetof(pln_cuda_workspace, mailboxes),
                                        0xff, PLN_CUDA_MAILBOX_BYTES, cuda->queue);
    return result;
}

static void close_device(pln_device *device) {
    pln_cuda *cuda = pln_cuda_enter(device);
    if (cuda->queue) {
        pln_cu.cuStreamSynchronize(cuda->queue);
        pln_cu.cuStreamDestroy(cuda->queue);
    }
    pln_cuda_close_staging(cuda);
    pln_cuda_free_uploaders(cuda);
    pln_cuda_unload_customs(cuda);
    pln_cuda_close_range(cuda);
    if (cuda->spare_fault)
        pln_cu.cuMemFreeHost(cuda->spare_fault);
    if (cuda->workspace)
        pln_cu.cuMemFree(cuda->workspace);
    for (size_t i = 0; cuda->modules && i < pln_cuda_image_count; i++) {
        if (cuda->modules[i])
            pln_cu.cuModuleUnload(cuda->modules[i]);
    }
    pln_cuda_leave(PLN_OK);
    pln_cu.cuDevicePrimaryCtxRelease(cuda->device);
    pthread_mutex_destroy(&cuda->range.lock);
    pthread_mutex_destroy(&cuda->moves_lock);
    pthread_mutex_destroy(&cuda->runs_lock);
    pthread_mutex_destroy(&cuda->staging_lock);
    pthread_mutex_destroy(&cuda->modules_lock);
    pthread_mutex_destroy(&cuda->uploaders_lock);
    free(cuda->modules);
    free(cuda);
    device->state = NULL;
}

static pln_status find_card(int index, pln_cuda *cuda) {
    const char *problem = pln_cuda_driver_problem();
    if (problem)
        return pln_fail(PLN_ERROR_DEVICE, "there is no CUDA device: %s", problem);
    if (pln_cu.cuDeviceGet(&cuda->device, index) != CUDA_SUCCESS)
        return pln_fail(PLN_ERROR_DEVICE, "there is no device cuda:%d: this machine has %d", index,
                        count_devices());
    pln_status status = pln_cuda_examine_card(cuda);
    if (status != PLN_OK)
        return status;
    /* The primary context is the one that PyTorch and the CUDA runtime use, so memory is shared. */
    return pln_cuda_check(pln_cu.cuDevicePrimaryCtxRetain(&cuda->context, cuda->device),
                          "opening the device");
}

static pln_status open_device(pln_device *device, int index) {
    pln_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return pln_fail(PLN_ERROR_MEMORY, "cuda: out of host memory");
    pln_status status = find_card(index, cuda);
    if (status != PLN_OK) {
        free(cuda);
        return status;
    }
    pthread_mutex_init(&cuda->range.lock, NULL);
    pthread_mutex_init(&cuda->moves_lock, NULL);
    pthread_mutex_init(&cuda->runs_lock, NULL);
    pthread_mutex_init(&cuda->staging_lock, NULL);
    pthread_mutex_init(&cuda->modules_lock, NULL);
    pthread_mutex_init(&cuda->uploaders_lock, NULL);
    cuda->modules = calloc(pln_cuda_image_count, sizeof(CUmodule));
    device->state = cuda;

    pln_cuda_enter(device);
    CUresult result = cuda->modules ? start_queue(cuda) : CUDA_ERROR_OUT_OF_MEMORY;
    status = pln_cuda_leave(pln_cuda_check(result, "opening the device"));
    if (status != PLN_OK)
        close_device(device);
    return status;
}

static pln_status describe(pln_device *device, pln_device_info *info) {
    pln_cuda *cuda = pln_cuda_enter(device);
    char name[96] = "";
    CUresult result = pln_cu.cuDeviceGetName(name, sizeof name, cuda->device);
    if (!result)
        result = pln_cuda_count_memory(cuda, &info->total_bytes, &info->free_bytes);
    (void)snprintf(info->description, sizeof info->description, "%s, %s kernels", name,
                   cuda->card.is_hopper ? "Hopper" : "portable");
    info->phases_agree = true;
    info->is_integrated = cuda->is_integrated;
    return pln_cuda_leave(pln_cuda_check(result, "describing the device"));
}

static pln_status finish(pln_device *device) {
    CUresult result = pln_cu.cuStreamSynchronize(pln_cuda_enter(device)->queue);
    return pln_cuda_leave(pln_cuda_check(result, "waiting for its work"));
}

/* The driver keeps a destroyed event for as long as a stream waits on it. */
static pln_status order(pln_device *device, void *stream, bool stream_first) {
    CUstream queue = pln_cuda_enter(device)->queue;
    CUevent event = NULL;
    CUresult result = pln_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (!result)
        result = pln_cu.cuEventRecord(event, stream_first ? stream : queue);
    if (!result)
        result = pln_cu.cuStreamWaitEvent(stream_first ? queue : stream, event, 0);
    if (event)
        pln_cu.cuEventDestroy(event);
    return pln_cuda_leave(pln_cuda_check(result, "ordering its work with a stream's"));
}

static pln_dtype fast_input_dtype(const pln_device *device, const pln_call *call) {
    (void)device;
    bool is_linear = call->op == PLN_OP_LINEAR || call->op == PLN_OP_EXPERT_LINEAR;
    if (is_linear && call->inputs[1]->dtype == PLN_PACKED)
        return PLN_BF16;
    if (call->op != PLN_OP_CACHE_ATTENTION)
        return PLN_NO_DTYPE;
    /* The queries of a quantised cache are rounded only once they are rotated. */
    const pln_cache_layout *layout = &call->params.cache->layout;
    return layout->bits || layout->dtype == PLN_F32 ? PLN_NO_DTYPE : layout->dtype;
}

static const char *refuses(const pln_device *device, const pln_kernel *kernel) {
    const pln_cuda *cuda = device->state;
    const pln_cuda_lowering *lowering = pln_cuda_choose_lowering(kernel);
    if (!lowering)
        return "there is no CUDA kernel for it";
    return lowering->refuses ? lowering->refuses(&cuda->card, kernel) : NULL;
}

static size_t scratch_bytes(const pln_device *device, const pln_kernel *kernel) {
    const pln_cuda *cuda = device->state;
    const pln_cuda_lowering *lowering = pln_cuda_choose_lowering(kernel);
    return lowering && lowering->scratch_bytes ? lowering->scratch_bytes(&cuda->card, kernel) : 0;
}

static const char *slow_path(const pln_plan *plan, const pln_kernel *kernel) {
    const char *reason = pln_cuda_slow_launch(plan, kernel);
    return reason ? reason : pln_cuda_slow_encoding(kernel);
}

const pln_backend pln_cuda_backend = {
    .name = "cuda",
    .runs_cuda_code = true,
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .measure = pln_cuda_measure,
    .finish = finish,
    .order = order,
    .allocate = pln_cuda_allocate,
    .release = pln_cuda_release,
    .adopt = pln_cuda_adopt,
    .write = pln_cuda_write,
    .read = pln_cuda_read,
    .copy = pln_cuda_copy,
    .fill = pln_cuda_fill,
    .weight_bytes = pln_cuda_weight_bytes,
    .pack = pln_cuda_pack,
    .regions = pln_cuda_regions,
    .allocate_host = pln_cuda_allocate_host,
    .release_host = pln_cuda_release_host,
    .cache_open = pln_cuda_cache_open,
    .cache_close = pln_cuda_cache_close,
    .cache_grow = pln_cuda_cache_grow,
    .cache_shrink = pln_cuda_cache_shrink,
    .cache_copy_page = pln_cuda_cache_copy_page,
    .fast_input_dtype = fast_input_dtype,
    .refuses = refuses,
    .scratch_bytes = scratch_bytes,
    .plan_new = pln_cuda_plan_new,
    .plan_free = pln_cuda_plan_free,
    .submit = pln_cuda_submit,
    .wait = pln_cuda_wait,
    .profile = pln_cuda_profile,
    .slow_path = slow_path,
    .connect = pln_cuda_connect,
    .disconnect = pln_cuda_disconnect,
};

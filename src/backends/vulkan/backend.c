/* Opening and closing a Vulkan device, and the back end's table. */
#include <stdio.h>
#include <stdlib.h>

#include "backends/vulkan/device/lowerings.h"
#include "core/arguments.h"

static void close_device(pln_device *device) {
    pln_vk *vk = device->state;
    if (vk->device) {
        pln_vk_close_queue(vk);
        pln_vk_close_pipelines(vk);
        pln_vk_close_memory(vk);
        pln_vk_api.vkDestroyDevice(vk->device, NULL);
    }
    pthread_mutex_destroy(&vk->memory_lock);
    pthread_mutex_destroy(&vk->queue.lock);
    pthread_mutex_destroy(&vk->pipelines.lock);
    free(vk);
}

static pln_status open_device(pln_device *device, int index) {
    pln_vk *vk = device->state = malloc(sizeof *vk);
    if (!vk)
        return pln_fail_host_memory("device_open");
    *vk = (pln_vk){.memory_lock = PTHREAD_MUTEX_INITIALIZER,
                   .queue.lock = PTHREAD_MUTEX_INITIALIZER,
                   .pipelines.lock = PTHREAD_MUTEX_INITIALIZER};
    pln_status status = pln_vk_find_device(index, &vk->physical);
    if (status == PLN_OK)
        status = pln_vk_create_device(vk);
    if (status == PLN_OK) {
        pln_vk_open_memory(vk);
        status = pln_vk_open_queue(vk);
    }
    if (status == PLN_OK)
        status = pln_vk_open_pipelines(vk);
    if (status == PLN_OK)
        status = pln_vk_find_fragments(device);
    if (status != PLN_OK)
        close_device(device);
    return status;
}

static pln_status describe(pln_device *device, pln_device_info *info) {
    pln_vk *vk = device->state;
    const pln_vk_abilities *can = &vk->can;
    (void)snprintf(
        info->description, sizeof info->description, "%.60s, %s%s", can->properties.deviceName,
        can->matrix[0] ? "cooperative matrices" : "register tiles",
        can->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? ", in software" : "");
    info->total_bytes = vk->memory_types.memoryHeaps[vk->heap].size;
    info->free_bytes = pln_vk_free_bytes(vk);
    info->is_integrated = can->is_integrated;
    return PLN_OK;
}

static pln_status finish(pln_device *device) {
    return pln_vk_finish(device->state);
}

static pln_status adopt(pln_device *device, void *pointer, size_t size, pln_memory *memory) {
    (void)pointer, (void)size, (void)memory;
    return pln_fail(PLN_ERROR_UNSUPPORTED,
                    "tensor_wrap: device %s cannot address the caller's memory", device->name);
}

/* The shaders that use the matrix units round their own inputs, and the others need no rounding. */
static pln_dtype fast_input_dtype(const pln_device *device, const pln_call *call) {
    (void)device, (void)call;
    return PLN_NO_DTYPE;
}

const pln_backend pln_vulkan_backend = {
    .name = "vulkan",
    .runs_spirv = true,
    .count = pln_vk_count,
    .count_hardware = pln_vk_count_hardware,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .measure = pln_vk_measure,
    .finish = finish,
    .allocate = pln_vk_allocate,
    .release = pln_vk_release,
    .adopt = adopt,
    .write = pln_vk_write,
    .read = pln_vk_read,
    .copy = pln_vk_copy,
    .fill = pln_vk_fill,
    .weight_bytes = pln_vk_weight_bytes,
    .pack = pln_vk_pack,
    .regions = pln_vk_regions,
    .allocate_host = pln_vk_allocate_host,
    .release_host = pln_vk_release_host,
    .cache_open = pln_vk_cache_open,
    .cache_close = pln_vk_cache_close,
    .cache_grow = pln_vk_cache_grow,
    .cache_shrink = pln_vk_cache_shrink,
    .cache_copy_page = pln_vk_cache_copy_page,
    .fast_input_dtype = fast_input_dtype,
    .refuses = pln_vk_refuses,
    .scratch_bytes = pln_vk_scratch_bytes,
    .plan_new = pln_vk_plan_new,
    .plan_free = pln_vk_plan_free,
    .submit = pln_vk_submit,
    .wait = pln_vk_wait,
    .profile = pln_vk_profile,
    .slow_path = pln_vk_slow_path,
};

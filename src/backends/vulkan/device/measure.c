/* The rates at which the device reads and copies its memory. A shader does the copying too, since a
 * driver's own copy may go to a slower engine. */
#include <time.h>

#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/device/stream.comp"

enum { GROUP_BYTES = PLN_VK_WORKGROUP_THREADS * 4 * 16, TRIALS = 3, MAX_REPEATS = 20 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static pln_status time_passes(pln_device *device, const pln_memory *memory, bool copies, int count,
                              double *seconds) {
    size_t bytes = copies ? memory->size / 2 : memory->size;
    pln_vk_recorder recorder = {.vk = device->state};
    pln_vk_dispatch dispatch = {
        .shader = "stream", .tile = copies, .workgroups = (int64_t)(bytes / GROUP_BYTES)};
    pln_vk_stream_arguments arguments = {.source = memory->address,
                                         .target = memory->address + memory->size - bytes};
    for (int i = 0; i < count; i++) {
        pln_vk_emit(&recorder, &dispatch, &arguments, sizeof arguments);
        pln_vk_then(&recorder);
    }
    pln_plan *plan = NULL;
    pln_status status = pln_vk_plan_of(device, &recorder, &plan);
    if (status != PLN_OK)
        return status;
    double start = now();
    status = pln_vk_submit(plan, 0, NULL, 0);
    if (status == PLN_OK)
        status = pln_vk_wait(plan, 0, &(pln_fault){0});
    *seconds = now() - start;
    pln_vk_plan_free(plan);
    return status;
}

/* The best trial counts. The first, of one pass, warms up and shows how many fit in the time. */
static pln_status best_rate(pln_device *device, const pln_memory *memory, bool copies,
                            double *rate) {
    pln_status status = PLN_OK;
    for (int trial = 0, count = 1; trial < TRIALS && status == PLN_OK; trial++) {
        double seconds = 1;
        status = time_passes(device, memory, copies, count, &seconds);
        double measured = (double)memory->size * count / seconds,
               affordable = 0.2 * count / seconds;
        *rate = measured > *rate ? measured : *rate;
        count = affordable > MAX_REPEATS ? MAX_REPEATS : (int)affordable + 1;
    }
    return status;
}

pln_status pln_vk_measure(pln_device *device, pln_device_speed *speed) {
    const pln_vk *vk = device->state;
    pln_memory memory = {0};
    pln_status status = PLN_ERROR_MEMORY;
    for (size_t size = (size_t)(vk->can.is_integrated ? 256 : 2048) << 20;
         status == PLN_ERROR_MEMORY && size >= 128 << 20; size /= 2)
        status = pln_vk_allocate(device, size, &memory);
    if (status == PLN_OK)
        status = pln_vk_fill(device, &memory, 0, 0x5a, memory.size);
    if (status == PLN_OK)
        status = best_rate(device, &memory, false, &speed->read_bytes_per_second);
    if (status == PLN_OK)
        status = best_rate(device, &memory, true, &speed->copy_bytes_per_second);
    pln_vk_release(device, &memory);
    return status;
}

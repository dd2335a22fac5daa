/* A device's life after it has been opened. */
#include <stdio.h>
#include <stdlib.h>

#include "common/arithmetic.h"
#include "core/arguments.h"
#include "core/backend.h"
#include "core/pool.h"
#include "core/registry.h"
#include "core/tensor.h"

pln_device *pln_device_retain(pln_device *device) {
    atomic_fetch_add(&device->references, 1);
    return device;
}

void pln_device_free(pln_device *device) {
    if (!device || atomic_fetch_sub(&device->references, 1) > 1)
        return;
    pln_pool_trim(device);
    device->backend->close(device);
    pln_pool_close(device);
    pln_registry_free(device);
    free(device);
}

pln_status pln_device_describe(pln_device *device, pln_device_info *info) {
    if (!device || !info)
        return pln_fail_null("device_describe", device ? "info" : "device");
    *info =
        (pln_device_info){.threads = device->threads, .kind = device->kind, .index = device->index};
    (void)snprintf(info->name, sizeof info->name, "%s", device->name);
    pln_status status = device->backend->describe(device, info);
    if (status != PLN_OK)
        return status;
    pln_pool_usage usage = pln_pool_usage_of(device);
    info->used_bytes = usage.used;
    info->peak_bytes = usage.peak;
    info->free_bytes += usage.kept;
    uint64_t limit = device->memory_limit;
    if (limit) {
        info->total_bytes = pln_min(info->total_bytes, limit);
        info->free_bytes = pln_min(info->free_bytes, limit - pln_min(info->used_bytes, limit));
    }
    info->free_bytes = pln_min(info->free_bytes, info->total_bytes);
    return PLN_OK;
}

pln_status pln_device_wait(pln_device *device) {
    if (!device)
        return pln_fail_null("device_wait", "device");
    return device->backend->finish ? device->backend->finish(device) : PLN_OK;
}

static pln_status order(const char *call, pln_device *device, void *stream, bool stream_first) {
    if (!device)
        return pln_fail_null(call, "device");
    if (!device->backend->order)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s: device %s has no CUDA streams", call,
                        device->name);
    return device->backend->order(device, stream, stream_first);
}

pln_status pln_device_after_stream(pln_device *device, void *stream) {
    return order("device_after_stream", device, stream, true);
}

pln_status pln_device_before_stream(pln_device *device, void *stream) {
    return order("device_before_stream", device, stream, false);
}

pln_status pln_device_measure(pln_device *device, pln_device_speed *speed) {
    if (!device || !speed)
        return pln_fail_null("device_measure", device ? "speed" : "device");
    *speed = (pln_device_speed){0};
    return device->backend->measure(device, speed);
}

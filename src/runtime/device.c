/* Finding and opening devices by name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arguments.h"
#include "core/backend.h"
#include "core/pool.h"
#include "core/threads.h"

enum { MAX_THREADS = 1024, MAX_INDEX = 9999 };

typedef struct device_kind {
    const char *name;
    const pln_backend *backend; /* NULL if this build lacks it */
    pln_device_kind id;
    bool is_numbered;
    bool is_listed;
} device_kind;

/* Fastest first. */
static const device_kind kinds[] = {
#ifdef PLN_WITH_CUDA
    {"cuda", &pln_cuda_backend, PLN_DEVICE_CUDA, true, true},
#else
    {"cuda", NULL, PLN_DEVICE_CUDA, true, false},
#endif
#ifdef PLN_WITH_VULKAN
    {"vulkan", &pln_vulkan_backend, PLN_DEVICE_VULKAN, true, true},
#else
    {"vulkan", NULL, PLN_DEVICE_VULKAN, true, false},
#endif
    {"cpu", &pln_cpu_backend, PLN_DEVICE_CPU, false, true},
    {"reference", &pln_reference_backend, PLN_DEVICE_REFERENCE, false, false},
};

enum { KIND_COUNT = sizeof kinds / sizeof *kinds };

static pln_status open_device(const device_kind *kind, int index, int threads,
                              pln_device **opened) {
    if (!kind->backend)
        return pln_fail(PLN_ERROR_DEVICE, "device %s is absent: this build has no such back end",
                        kind->name);
    int count = kind->backend->count();
    if (count > 0 && index >= count)
        return pln_fail(PLN_ERROR_DEVICE, "device %s:%d is absent: the last one is %s:%d",
                        kind->name, index, kind->name, count - 1);

    pln_device *device = calloc(1, sizeof *device);
    if (!device)
        return pln_fail_host_memory("device_open");
    atomic_init(&device->references, 1);
    device->backend = kind->backend;
    device->kind = kind->id;
    device->index = index;
    device->threads = threads ? threads : pln_available_cores();
    if (kind->is_numbered)
        (void)snprintf(device->name, sizeof device->name, "%s:%d", kind->name, index);
    else
        (void)snprintf(device->name, sizeof device->name, "%s", kind->name);

    pln_status status = pln_pool_open(device);
    if (status == PLN_OK)
        status = kind->backend->open(device, index);
    if (status != PLN_OK) {
        pln_pool_close(device);
        free(device);
        return status;
    }
    *opened = device;
    return PLN_OK;
}

static int count_listed(const device_kind *kind) {
    if (!kind->is_listed)
        return 0;
    return kind->backend->count_hardware ? kind->backend->count_hardware() : kind->backend->count();
}

/* A card that is too old is passed over. One that should work but fails is reported, since falling
 * back would only look like a mysteriously slow GPU. */
static pln_status open_fastest(int threads, pln_device **device) {
    for (const device_kind *kind = kinds; kind < kinds + KIND_COUNT; kind++) {
        int count = count_listed(kind);
        for (int index = 0; index < count; index++) {
            pln_status status = open_device(kind, index, threads, device);
            if (status != PLN_ERROR_UNSUPPORTED)
                return status;
        }
    }
    return pln_fail(PLN_ERROR_DEVICE, "no device is present");
}

/* The N of "name:N", 0 for "name" alone, and -1 for anything else. */
static int match(const device_kind *kind, const char *name) {
    size_t length = strlen(kind->name);
    if (strncmp(name, kind->name, length) != 0)
        return -1;
    const char *rest = name + length;
    if (!*rest)
        return 0;
    if (!kind->is_numbered || *rest != ':' || !rest[1])
        return -1;
    int index = 0;
    for (rest++; *rest; rest++) {
        if (*rest < '0' || *rest > '9' || index > MAX_INDEX)
            return -1;
        index = index * 10 + (*rest - '0');
    }
    return index;
}

static pln_status open_named(const char *name, int threads, pln_device **device) {
    for (const device_kind *kind = kinds; kind < kinds + KIND_COUNT; kind++) {
        int index = match(kind, name);
        if (index >= 0)
            return open_device(kind, index, threads, device);
    }
    return PLN_REFUSE("unknown device \"%.64s\": expected auto, cpu, cuda[:N] or vulkan[:N]", name);
}

pln_status pln_device_open(const char *name, const pln_device_options *options,
                           pln_device **device) {
    if (!device)
        return pln_fail_null("device_open", "device");
    *device = NULL;
    if (options && PLN_CHECK_RESERVED("device_open: options", options) != PLN_OK)
        return PLN_ERROR_ARGUMENT;
    int threads = options ? options->threads : 0;
    if (threads < 0 || threads > MAX_THREADS)
        return PLN_REFUSE("device_open: threads is %d, expected 0 to %d", threads, MAX_THREADS);

    pln_linear_observer observer = options ? options->on_linear_input : NULL;
    if (observer && (!name || strcmp(name, "cpu") != 0))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "device_open: on_linear_input is for \"cpu\" alone");

    pln_status status = !name || strcmp(name, "auto") == 0 ? open_fastest(threads, device)
                                                           : open_named(name, threads, device);
    if (*device && options) {
        (*device)->on_linear_input = observer;
        (*device)->observer_user = options->user;
        (*device)->memory_limit = options->memory_limit;
    }
    return status;
}

/* A device that will not open is still listed, with the reason as its description. */
static void describe(const device_kind *kind, int index, pln_device_info *info) {
    pln_device *device = NULL;
    if (open_device(kind, index, 0, &device) != PLN_OK ||
        pln_device_describe(device, info) != PLN_OK) {
        *info = (pln_device_info){.kind = kind->id, .index = index};
        (void)snprintf(info->name, sizeof info->name, kind->is_numbered ? "%s:%d" : "%s",
                       kind->name, index);
        (void)snprintf(info->description, sizeof info->description, "unusable: %.110s",
                       pln_last_error());
    }
    pln_device_free(device);
}

pln_status pln_device_list(pln_device_info *infos, size_t capacity, size_t *count) {
    if (!count || (capacity > 0 && !infos))
        return pln_fail_null("device_list", count ? "infos" : "count");
    *count = 0;
    for (const device_kind *kind = kinds; kind < kinds + KIND_COUNT; kind++) {
        int present = count_listed(kind);
        for (int index = 0; index < present; index++, ++*count) {
            if (*count < capacity)
                describe(kind, index, &infos[*count]);
        }
    }
    return PLN_OK;
}

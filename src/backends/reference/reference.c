/* The device that the others are judged by. It runs each op's reference, unfused and unrounded, on
 * the calling thread. One lock puts all of its work in order. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/arguments.h"
#include "core/backend.h"
#include "core/encoding.h"
#include "core/pool.h"
#include "ops/table.h"

struct pln_plan {
    pln_device *device;
    const pln_kernel *kernels;
    size_t count;
    pln_fault fault;
};

static char *host(const pln_memory *memory, size_t offset) {
    return (char *)(uintptr_t)memory->address + offset;
}

static size_t physical_memory(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

static pln_status out_of_memory(size_t size) {
    return pln_fail(PLN_ERROR_MEMORY, "device reference has no memory for %zu bytes", size);
}

static int count_devices(void) {
    return 1;
}

static pln_status open_device(pln_device *device, int index) {
    (void)index;
    pthread_mutex_t *lock = malloc(sizeof(pthread_mutex_t));
    if (!lock || pthread_mutex_init(lock, NULL) != 0) {
        free(lock);
        return pln_fail_host_memory("device_open");
    }
    device->state = lock;
    return PLN_OK;
}

static void close_device(pln_device *device) {
    pthread_mutex_destroy(device->state);
    free(device->state);
}

static pln_status describe(pln_device *device, pln_device_info *info) {
    (void)snprintf(info->description, sizeof info->description, "each op's plain definition");
    pln_pool_usage usage = pln_pool_usage_of(device);
    size_t total = physical_memory(), held = usage.used + usage.kept;
    info->phases_agree = info->is_integrated = true;
    info->total_bytes = total;
    info->free_bytes = total > held ? total - held : 0;
    return PLN_OK;
}

static pln_status measure(pln_device *device, pln_device_speed *speed) {
    (void)device, (void)speed;
    return pln_fail(PLN_ERROR_UNSUPPORTED, "device reference has no speed limits to measure");
}

static pln_status adopt(pln_device *device, void *pointer, size_t size, pln_memory *memory) {
    (void)device;
    *memory = (pln_memory){.address = (uintptr_t)pointer, .size = size, .handle = pointer};
    return PLN_OK;
}

static pln_status allocate(pln_device *device, size_t size, pln_memory *memory) {
    void *pointer = NULL;
    if (size > physical_memory() || posix_memalign(&pointer, PLN_MEMORY_ALIGNMENT, size) != 0)
        return out_of_memory(size);
    return adopt(device, pointer, size, memory);
}

static void release(pln_device *device, pln_memory *memory) {
    (void)device;
    free(memory->handle);
}

static pln_status move_bytes(pln_device *device, void *target, const void *source, size_t size) {
    pthread_mutex_lock(device->state);
    memmove(target, source, size);
    pthread_mutex_unlock(device->state);
    return PLN_OK;
}

static pln_status write_bytes(pln_device *device, const pln_memory *memory, size_t offset,
                              const void *data, size_t size) {
    return move_bytes(device, host(memory, offset), data, size);
}

static pln_status read_bytes(pln_device *device, const pln_memory *memory, size_t offset,
                             void *data, size_t size) {
    return move_bytes(device, data, host(memory, offset), size);
}

static pln_status copy_bytes(pln_device *device, const pln_memory *target, size_t target_offset,
                             const pln_memory *source, size_t source_offset, size_t size) {
    return move_bytes(device, host(target, target_offset), host(source, source_offset), size);
}

static pln_status fill_bytes(pln_device *device, const pln_memory *memory, size_t offset,
                             uint8_t byte, size_t size) {
    pthread_mutex_lock(device->state);
    memset(host(memory, offset), byte, size);
    pthread_mutex_unlock(device->state);
    return PLN_OK;
}

/* Weights stay as the public arrays. */
static size_t weight_bytes(const pln_device *device, const pln_weight *weight) {
    (void)device;
    return pln_weight_rows_size(weight, weight->rows);
}

static pln_status pack(pln_device *device, const pln_weight *weight, const pln_memory *memory,
                       pln_row_source source, void *user) {
    (void)device;
    pln_weight_rows rows = pln_weight_rows_at(weight, weight->rows, host(memory, 0));
    return source(user, 0, weight->rows, &rows);
}

static pln_regions regions_of(const pln_weight *stack) {
    pln_row_bytes row = pln_weight_row_bytes(stack);
    const size_t arrays[PLN_MAX_REGIONS] = {row.codes,        row.scales,       row.biases,
                                            row.block_scales, row.block_biases, row.zero_points,
                                            row.row_scales};
    pln_regions regions = {0};
    for (size_t i = 0, start = 0; i < PLN_MAX_REGIONS; i++) {
        if (arrays[i] > 0)
            regions.at[regions.count++] = (pln_region){start, arrays[i] * PLN_EXPERT_ROW_MULTIPLE};
        start += pln_weight_array_size(arrays[i], stack->rows);
    }
    return regions;
}

/* A cache's state is the one array that ops/attention.c or ops/recurrent.c describes. */
static pln_status cache_open(pln_cache *cache) {
    const pln_cache_layout *layout = &cache->layout;
    const pln_recurrent_layout *recurrent = &cache->recurrent;
    if (cache->is_recurrent)
        cache->page_bytes =
            sizeof(float) * (size_t)recurrent->layers *
            (size_t)(pln_conv_state_floats(recurrent) + pln_delta_state_floats(recurrent));
    else
        cache->page_bytes = pln_reference_entry_bytes(layout) * PLN_PAGE_TOKENS *
                            (size_t)layout->layers * (size_t)layout->heads;
    return PLN_OK;
}

static void cache_close(pln_cache *cache) {
    free(cache->state);
}

static pln_status cache_grow(pln_cache *cache, int64_t pages) {
    size_t old_size = (size_t)cache->pages * cache->page_bytes;
    size_t size = (size_t)pages * cache->page_bytes;
    char *grown = size <= physical_memory() ? realloc(cache->state, size) : NULL;
    if (!grown)
        return out_of_memory(size);
    memset(grown + old_size, cache->poison ? 0xff : 0, size - old_size);
    cache->state = grown;
    return PLN_OK;
}

static pln_status cache_shrink(pln_cache *cache, int64_t *pages) {
    char *shrunk = realloc(cache->state, (size_t)*pages * cache->page_bytes + 1);
    if (shrunk)
        cache->state = shrunk;
    return PLN_OK;
}

static pln_status cache_copy_page(pln_cache *cache, int64_t target, int64_t source) {
    char *pages = cache->state;
    return move_bytes(cache->device, pages + (size_t)target * cache->page_bytes,
                      pages + (size_t)source * cache->page_bytes, cache->page_bytes);
}

static pln_dtype fast_input_dtype(const pln_device *device, const pln_call *call) {
    (void)device, (void)call;
    return PLN_NO_DTYPE;
}

static const char *refuses(const pln_device *device, const pln_kernel *kernel) {
    (void)device;
    return kernel->op_count > 1 ? "the reference device fuses nothing" : NULL;
}

static size_t scratch_bytes(const pln_device *device, const pln_kernel *kernel) {
    (void)device;
    return pln_reference_scratch_bytes(&kernel->main);
}

static pln_status plan_new(pln_device *device, const pln_kernel *kernels, size_t count,
                           pln_plan **plan) {
    *plan = malloc(sizeof **plan);
    if (!*plan)
        return pln_fail_host_memory("compile");
    **plan = (pln_plan){.device = device, .kernels = kernels, .count = count};
    return PLN_OK;
}

static void plan_free(pln_plan *plan) {
    free(plan);
}

static void run_kernel(pln_plan *plan, size_t index) {
    const pln_kernel *kernel = &plan->kernels[index];
    pln_workspace workspace = {(void *)(uintptr_t)kernel->scratch, &plan->fault};
    pln_reference_run(&kernel->main, &workspace);
}

static pln_status submit(pln_plan *plan, int slot, const pln_read *reads, size_t count) {
    (void)slot;
    pthread_mutex_lock(plan->device->state);
    for (size_t i = 0; i < plan->count; i++)
        run_kernel(plan, i);
    for (size_t i = 0; i < count; i++) {
        if (reads[i].size > 0)
            memmove(reads[i].data, (void *)(uintptr_t)pln_read_address(&reads[i]), reads[i].size);
    }
    pthread_mutex_unlock(plan->device->state);
    return PLN_OK;
}

static pln_status wait_for(pln_plan *plan, int slot, pln_fault *fault) {
    (void)slot;
    *fault = plan->fault;
    plan->fault = (pln_fault){0};
    return PLN_OK;
}

static pln_status profile(pln_plan *plan, double *seconds) {
    pthread_mutex_lock(plan->device->state);
    for (size_t i = 0; i < plan->count; i++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        run_kernel(plan, i);
        clock_gettime(CLOCK_MONOTONIC, &end);
        seconds[i] =
            (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
    }
    pthread_mutex_unlock(plan->device->state);
    return PLN_OK;
}

const pln_backend pln_reference_backend = {
    .name = "reference",
    .runs_host_functions = true,
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .measure = measure,
    .allocate = allocate,
    .release = release,
    .adopt = adopt,
    .write = write_bytes,
    .read = read_bytes,
    .copy = copy_bytes,
    .fill = fill_bytes,
    .weight_bytes = weight_bytes,
    .pack = pack,
    .regions = regions_of,
    .allocate_host = allocate,
    .release_host = release,
    .cache_open = cache_open,
    .cache_close = cache_close,
    .cache_grow = cache_grow,
    .cache_shrink = cache_shrink,
    .cache_copy_page = cache_copy_page,
    .fast_input_dtype = fast_input_dtype,
    .refuses = refuses,
    .scratch_bytes = scratch_bytes,
    .plan_new = plan_new,
    .plan_free = plan_free,
    .submit = submit,
    .wait = wait_for,
    .profile = profile,
};

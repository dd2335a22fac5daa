#include "core/pool.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/arguments.h"
#include "core/backend.h"

enum { MAX_KEPT_BLOCKS = 64, MAX_KEPT_BYTES = 512 << 20 };

struct pln_pool {
    pthread_mutex_t lock;
    pln_pool_usage usage;
    int count;
    pln_memory kept[MAX_KEPT_BLOCKS]; /* oldest first */
};

pln_status pln_pool_open(pln_device *device) {
    pln_pool *pool = calloc(1, sizeof *pool);
    if (!pool || pthread_mutex_init(&pool->lock, NULL) != 0) {
        free(pool);
        return pln_fail_host_memory("device_open");
    }
    device->pool = pool;
    return PLN_OK;
}

void pln_pool_close(pln_device *device) {
    if (!device->pool)
        return;
    pln_pool_trim(device);
    pthread_mutex_destroy(&device->pool->lock);
    free(device->pool);
    device->pool = NULL;
}

static pln_memory remove_block(pln_pool *pool, int index) {
    pln_memory block = pool->kept[index];
    pool->count--;
    memmove(pool->kept + index, pool->kept + index + 1,
            (size_t)(pool->count - index) * sizeof block);
    pool->usage.kept -= block.size;
    return block;
}

static void release_oldest(pln_device *device) {
    pln_memory block = remove_block(device->pool, 0);
    device->backend->release(device, &block);
}

/* Takes the smallest kept block that fits and wastes at most a quarter. */
static bool reuse(pln_pool *pool, size_t size, pln_memory *memory) {
    pthread_mutex_lock(&pool->lock);
    int best = -1;
    for (int i = 0; i < pool->count; i++) {
        size_t found = pool->kept[i].size;
        if (found >= size && found - size <= size / 4 &&
            (best < 0 || found < pool->kept[best].size))
            best = i;
    }
    if (best >= 0)
        *memory = remove_block(pool, best);
    pthread_mutex_unlock(&pool->lock);
    return best >= 0;
}

pln_status pln_pool_admit(pln_device *device, size_t size) {
    uint64_t limit = device->memory_limit;
    if (!limit)
        return PLN_OK;
    pln_pool *pool = device->pool;
    pthread_mutex_lock(&pool->lock);
    bool fits = size <= limit && pool->usage.used <= limit - size;
    while (fits && pool->usage.kept > limit - size - pool->usage.used)
        release_oldest(device);
    pthread_mutex_unlock(&pool->lock);
    return fits ? PLN_OK
                : pln_fail(PLN_ERROR_MEMORY,
                           "%s has no room for %zu more bytes within its limit of %" PRIu64,
                           device->name, size, limit);
}

static pln_status allocate_anew(pln_device *device, size_t size, pln_memory *memory) {
    pln_status status = pln_pool_admit(device, size);
    if (status != PLN_OK)
        return status;
    status = device->backend->allocate(device, size, memory);
    if (status == PLN_ERROR_MEMORY && pln_pool_trim(device))
        status = device->backend->allocate(device, size, memory);
    return status;
}

pln_status pln_pool_allocate(pln_device *device, size_t size, pln_memory *memory) {
    *memory = (pln_memory){0};
    if (size == 0)
        return PLN_OK;
    pln_status status =
        reuse(device->pool, size, memory) ? PLN_OK : allocate_anew(device, size, memory);
    if (status != PLN_OK) {
        *memory = (pln_memory){0};
        return status;
    }
    pln_pool_count(device, (int64_t)memory->size);
    return PLN_OK;
}

void pln_pool_release(pln_device *device, pln_memory *memory) {
    if (memory->size == 0)
        return;
    pln_pool_count(device, -(int64_t)memory->size);
    if (memory->size > MAX_KEPT_BYTES) {
        device->backend->release(device, memory);
    } else {
        pln_pool *pool = device->pool;
        pthread_mutex_lock(&pool->lock);
        while (pool->count == MAX_KEPT_BLOCKS || pool->usage.kept + memory->size > MAX_KEPT_BYTES)
            release_oldest(device);
        pool->kept[pool->count++] = *memory;
        pool->usage.kept += memory->size;
        pthread_mutex_unlock(&pool->lock);
    }
    *memory = (pln_memory){0};
}

bool pln_pool_trim(pln_device *device) {
    pln_pool *pool = device->pool;
    pthread_mutex_lock(&pool->lock);
    bool had_blocks = pool->count > 0;
    while (pool->count > 0)
        release_oldest(device);
    pthread_mutex_unlock(&pool->lock);
    return had_blocks;
}

void pln_pool_count(pln_device *device, int64_t change) {
    pln_pool *pool = device->pool;
    pthread_mutex_lock(&pool->lock);
    pool->usage.used += (size_t)change;
    if (pool->usage.used > pool->usage.peak)
        pool->usage.peak = pool->usage.used;
    pthread_mutex_unlock(&pool->lock);
}

pln_pool_usage pln_pool_usage_of(pln_device *device) {
    pthread_mutex_lock(&device->pool->lock);
    pln_pool_usage usage = device->pool->usage;
    pthread_mutex_unlock(&device->pool->lock);
    return usage;
}

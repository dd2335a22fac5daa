/* A device's memory. Released blocks are kept for reuse, up to a bound, because a GPU's allocator
 * is slow and waits for queued work. Reuse is safe since a device works in order. Any thread may
 * call these functions. */
#ifndef PLANISH_CORE_POOL_H
#define PLANISH_CORE_POOL_H

#include "core/objects.h"

typedef struct pln_pool pln_pool;

/* Set and clear device->pool. */
pln_status pln_pool_open(pln_device *device);
void pln_pool_close(pln_device *device);

/* At least `size` bytes, with undefined contents. If the device is full, the kept blocks go back
 * to it before a second try. A size of 0 gives zeroed `memory`. */
pln_status pln_pool_allocate(pln_device *device, size_t size, pln_memory *memory);

/* Fails if so many more bytes would pass the device's memory_limit. */
pln_status pln_pool_admit(pln_device *device, size_t size);

/* Zeroes `memory`, and does nothing if it is zeroed already. */
void pln_pool_release(pln_device *device, pln_memory *memory);

/* Hands the kept blocks back to the device; false if there were none. Whatever makes a back end
 * allocate by itself calls this when memory runs out, and tries again. */
bool pln_pool_trim(pln_device *device);

/* Counts memory that a back end allocates by itself. Cache pages are counted so by cache.c. */
void pln_pool_count(pln_device *device, int64_t change);

typedef struct pln_pool_usage {
    size_t used, peak, kept;
} pln_pool_usage;

pln_pool_usage pln_pool_usage_of(pln_device *device);

#endif

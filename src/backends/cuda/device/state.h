/* An open CUDA device, and the parts of the back end that work on it. */
#ifndef PLANISH_CUDA_STATE_H
#define PLANISH_CUDA_STATE_H

#include <pthread.h>

#include "backends/cuda/device/driver.h"
#include "backends/cuda/device/launch.h"
#include "backends/cuda/device/slot_arguments.h"
#include "core/staging.h"

/* What one thread needs to send part of a weight to the device. */
typedef struct pln_cuda_uploader {
    CUstream stream;
    void *host;
    CUdeviceptr device;
    size_t size;
} pln_cuda_uploader;

enum { PLN_CUDA_UPLOADERS = 16 };

/* The addresses that tight_memory.c hands out. They are reused only once all are free. */
typedef struct pln_cuda_range {
    pthread_mutex_t lock;
    CUdeviceptr base;
    size_t size, used, pieces;
    struct pln_cuda_granule *open; /* the one in which `used` ends, if it ends within one */
} pln_cuda_range;

typedef struct pln_cuda {
    CUdevice device;
    CUcontext context;
    CUstream queue; /* everything that must stay in order runs here */
    pln_cuda_card card;
    bool is_integrated; /* its memory is the host's */
    bool has_virtual_memory;
    size_t total_bytes, granularity;
    pln_cuda_range range;
    CUdeviceptr workspace;  /* a pln_cuda_workspace */
    pln_fault *spare_fault; /* a freed plan's, since locking a page anew takes over a millisecond */

    /* Without virtual memory a cache moves to grow, which outdates every plan's graph. */
    pthread_mutex_t moves_lock;
    uint64_t moves;

    /* Runs share the workspace, so one that is launched kernel by kernel must keep others out. */
    pthread_mutex_t runs_lock;

    pthread_mutex_t staging_lock;
    pln_staging staging;
    CUevent staged[PLN_STAGING_TRANSFERS]; /* each follows its transfer in the queue */

    pthread_mutex_t modules_lock;
    CUmodule *modules; /* one an embedded image, loaded on first use */
    struct pln_cuda_custom *customs;

    pthread_mutex_t uploaders_lock;
    pln_cuda_uploader uploaders[PLN_CUDA_UPLOADERS];
} pln_cuda;

/* Every use of the driver stands between these two, which leave the caller's context as it was. */
static inline pln_cuda *pln_cuda_enter(const pln_device *device) {
    pln_cuda *cuda = device->state;
    pln_cu.cuCtxPushCurrent(cuda->context); /* a failure shows in the next call */
    return cuda;
}

static inline pln_status pln_cuda_leave(pln_status status) {
    CUcontext context;
    pln_cu.cuCtxPopCurrent(&context);
    return status;
}

/* No cache moves between these two. */
static inline void pln_cuda_hold_caches(pln_cuda *cuda) {
    if (!cuda->has_virtual_memory)
        pthread_mutex_lock(&cuda->moves_lock);
}

static inline void pln_cuda_release_caches(pln_cuda *cuda) {
    if (!cuda->has_virtual_memory)
        pthread_mutex_unlock(&cuda->moves_lock);
}

/* Fills in what depends on the kind of card, or says why it cannot be used. */
pln_status pln_cuda_examine_card(pln_cuda *cuda);
CUresult pln_cuda_count_memory(const pln_cuda *cuda, uint64_t *total_bytes, uint64_t *free_bytes);

/* A recorder that launches at once, for kernels that belong to no plan. */
pln_cuda_recorder pln_cuda_direct(pln_cuda *cuda, CUstream stream);

/* Queues a write of a few host bytes, which are copied before it returns. */
pln_status pln_cuda_write_small(pln_cuda *cuda, CUdeviceptr target, const void *data, size_t size);

CUresult pln_cuda_open_staging(pln_cuda *cuda);
void pln_cuda_close_staging(pln_cuda *cuda);
/* Queues the reads. They are filled once the first *transfers have been ended. */
pln_status pln_cuda_queue_reads(pln_cuda *cuda, const pln_read *reads, size_t count,
                                uint64_t *transfers);
pln_status pln_cuda_end_transfers(pln_cuda *cuda, uint64_t transfers);

/* Memory is mapped behind reserved addresses in whole granules. */
size_t pln_cuda_whole_granules(const pln_cuda *cuda, size_t size);
CUresult pln_cuda_map_memory(const pln_cuda *cuda, CUdeviceptr address, size_t size);

void pln_cuda_open_range(pln_cuda *cuda);
void pln_cuda_close_range(pln_cuda *cuda);
/* False if the driver should be asked instead. Such memory has a handle. */
bool pln_cuda_allocate_tightly(pln_cuda *cuda, size_t size, pln_memory *memory);
void pln_cuda_release_tight(pln_cuda *cuda, pln_memory *memory);

void pln_cuda_free_uploaders(pln_cuda *cuda);
void pln_cuda_unload_customs(pln_cuda *cuda);

/* Where the pages of one layer of a cache are. */
void pln_cuda_locate_layer(const pln_cache *cache, int layer, pln_cuda_pages *pages);

/* Where the convolution's state, or else the delta rule's, is in one layer of a recurrent cache. */
void pln_cuda_locate_state(const pln_cache *cache, int layer, bool of_conv, pln_cuda_slots *slots);

/* NULL unless one of the launches that the plan made for this kernel of its own is a slow one. */
const char *pln_cuda_slow_launch(const pln_plan *handle, const pln_kernel *kernel);

/* The members of pln_cuda_backend. */
pln_status pln_cuda_measure(pln_device *device, pln_device_speed *speed);

pln_status pln_cuda_allocate(pln_device *device, size_t size, pln_memory *memory);
void pln_cuda_release(pln_device *device, pln_memory *memory);
pln_status pln_cuda_allocate_host(pln_device *device, size_t size, pln_memory *memory);
void pln_cuda_release_host(pln_device *device, pln_memory *memory);
pln_status pln_cuda_adopt(pln_device *device, void *pointer, size_t size, pln_memory *memory);
pln_status pln_cuda_write(pln_device *device, const pln_memory *memory, size_t offset,
                          const void *data, size_t size);
pln_status pln_cuda_read(pln_device *device, const pln_memory *memory, size_t offset, void *data,
                         size_t size);
pln_status pln_cuda_copy(pln_device *device, const pln_memory *target, size_t target_offset,
                         const pln_memory *source, size_t source_offset, size_t size);
pln_status pln_cuda_fill(pln_device *device, const pln_memory *memory, size_t offset, uint8_t byte,
                         size_t size);

size_t pln_cuda_weight_bytes(const pln_device *device, const pln_weight *weight);
pln_regions pln_cuda_regions(const pln_weight *stack);
pln_status pln_cuda_pack(pln_device *device, const pln_weight *weight, const pln_memory *memory,
                         pln_row_source source, void *user);

pln_status pln_cuda_cache_open(pln_cache *cache);
void pln_cuda_cache_close(pln_cache *cache);
pln_status pln_cuda_cache_grow(pln_cache *cache, int64_t pages);
pln_status pln_cuda_cache_shrink(pln_cache *cache, int64_t *pages);
pln_status pln_cuda_cache_copy_page(pln_cache *cache, int64_t target, int64_t source);

pln_status pln_cuda_plan_new(pln_device *device, const pln_kernel *kernels, size_t count,
                             pln_plan **result);
void pln_cuda_plan_free(pln_plan *handle);
pln_status pln_cuda_submit(pln_plan *handle, int slot, const pln_read *reads, size_t count);
pln_status pln_cuda_wait(pln_plan *handle, int slot, pln_fault *fault);
pln_status pln_cuda_profile(pln_plan *handle, double *seconds);

#endif

/* What a back end provides. Callers have checked every argument already.
 *
 * Any thread may call any of these at any time, so a back end does its own locking; but calls on
 * one plan, or on one cache, come one at a time. Transfers, page copies and submissions take
 * effect in the order that they were called. */
#ifndef PLANISH_CORE_BACKEND_H
#define PLANISH_CORE_BACKEND_H

#include "core/expert_cache.h"
#include "core/fault.h"
#include "core/kernel.h"
#include "core/tensor.h"

/* How many submissions of one plan may be unfinished. */
enum { PLN_QUEUE_DEPTH = 8 };

/* A back end's replayable form of a list of kernels. */
typedef struct pln_plan pln_plan;

typedef struct pln_backend {
    const char *name;
    bool runs_host_functions; /* a custom kernel may be a C function */
    bool runs_cuda_code;      /* or CUDA source or PTX */
    bool runs_spirv;

    /* Devices. `count` is 0 without a driver; `open` then says why. */
    int (*count)(void);
    /* Optional: how many of the first of them are not emulated, and so worth choosing unasked. */
    int (*count_hardware)(void);
    pln_status (*open)(pln_device *device, int index); /* sets device->state */
    void (*close)(pln_device *device);
    /* Fills description, total_bytes, free_bytes, phases_agree and is_integrated. */
    pln_status (*describe)(pln_device *device, pln_device_info *info);
    pln_status (*measure)(pln_device *device, pln_device_speed *speed);
    /* Optional, where work is queued: waits for all of it. */
    pln_status (*finish)(pln_device *device);
    /* Optional: makes the device's queue wait for the caller's CUDA stream, or the reverse. */
    pln_status (*order)(pln_device *device, void *stream, bool stream_first);

    /* Memory, aligned to PLN_MEMORY_ALIGNMENT. `release` may be called with work still queued. */
    pln_status (*allocate)(pln_device *device, size_t size, pln_memory *memory);
    void (*release)(pln_device *device, pln_memory *memory);
    /* Describes the caller's memory, if the device can address it. It is never released. */
    pln_status (*adopt)(pln_device *device, void *pointer, size_t size, pln_memory *memory);
    pln_status (*write)(pln_device *device, const pln_memory *memory, size_t offset,
                        const void *data, size_t size);
    pln_status (*read)(pln_device *device, const pln_memory *memory, size_t offset, void *data,
                       size_t size);
    pln_status (*copy)(pln_device *device, const pln_memory *target, size_t target_offset,
                       const pln_memory *source, size_t source_offset, size_t size);
    pln_status (*fill)(pln_device *device, const pln_memory *memory, size_t offset, uint8_t byte,
                       size_t size);

    /* Weights. `pack` fills `memory`, of `weight_bytes`, from the source. */
    size_t (*weight_bytes)(const pln_device *device, const pln_weight *weight);
    pln_status (*pack)(pln_device *device, const pln_weight *weight, const pln_memory *memory,
                       pln_row_source source, void *user);
    /* Optional, all or none, for PLN_OP_FETCH_EXPERTS: how a stack is laid out, and host memory
     * that kernels and `copy` can reach. `release_host` may be called with work still queued. */
    pln_regions (*regions)(const pln_weight *stack);
    pln_status (*allocate_host)(pln_device *device, size_t size, pln_memory *memory);
    void (*release_host)(pln_device *device, pln_memory *memory);

    /* Caches. `cache_open` sets state and page_bytes. `cache_grow` makes room for `pages`, after
     * which the caller sets cache->pages. New pages read as NaN if `cache->poison` is set. A
     * recurrent cache's slots are its pages. What lies where in a page is the back end's choice;
     * core/cache_codes.h defines the contents of a quantised one. */
    pln_status (*cache_open)(pln_cache *cache);
    void (*cache_close)(pln_cache *cache);
    pln_status (*cache_grow)(pln_cache *cache, int64_t pages);
    /* Drops what it can of the pages from *pages on, and sets that to how many are left. */
    pln_status (*cache_shrink)(pln_cache *cache, int64_t *pages);
    pln_status (*cache_copy_page)(pln_cache *cache, int64_t target, int64_t source);

    /* Compiling. These three see shapes and dtypes, but no addresses yet. */

    /* The dtype that PLN_FAST rounds the first input of a linear or of attention to, with a cast
     * that the compiler inserts; PLN_NO_DTYPE for no cast. The op's output keeps its dtype. */
    pln_dtype (*fast_input_dtype)(const pln_device *device, const pln_call *call);
    /* NULL if it will run this kernel, else a few words of static text on why not. The compiler
     * asks about each fusion before making it, and about each lone op. */
    const char *(*refuses)(const pln_device *device, const pln_kernel *kernel);
    size_t (*scratch_bytes)(const pln_device *device, const pln_kernel *kernel);

    /* Plans. The kernels and their buffers outlive the plan. */
    pln_status (*plan_new)(pln_device *device, const pln_kernel *kernels, size_t count,
                           pln_plan **plan);
    void (*plan_free)(pln_plan *plan);
    /* `slot` is below PLN_QUEUE_DEPTH, and is waited for before it is used again. Neither call
     * allocates. The reads follow the run, and are filled by the time that `wait` returns, or never
     * if either call fails. `wait` hands over the plan's first fault, if it has one, and clears it.
     */
    pln_status (*submit)(pln_plan *plan, int slot, const pln_read *reads, size_t count);
    pln_status (*wait)(pln_plan *plan, int slot, pln_fault *fault);
    /* Runs the plan once, and gives each kernel's time. */
    pln_status (*profile)(pln_plan *plan, double *seconds);
    /* Optional: NULL, or a few words of static text on why one of the plan's kernels is slow. */
    const char *(*slow_path)(const pln_plan *plan, const pln_kernel *kernel);

    /* Optional, for a group whose ranks all have this back end: a way between their devices that
     * avoids the host. `ranks` are those of this process. It may set each one's `carrier`, which
     * `disconnect` is then called to free, even if it fails. */
    pln_status (*connect)(pln_group *const *ranks, int count);
    void (*disconnect)(pln_group *group);
} pln_backend;

extern const pln_backend pln_reference_backend;
extern const pln_backend pln_cpu_backend;
extern const pln_backend pln_cuda_backend;   /* with PLN_WITH_CUDA */
extern const pln_backend pln_vulkan_backend; /* with PLN_WITH_VULKAN */

#endif

/* What an open Vulkan device holds, and the parts of the back end that work on it. */
#ifndef PLANISH_VULKAN_STATE_H
#define PLANISH_VULKAN_STATE_H

#include <pthread.h>

#include "backends/vulkan/device/arguments.h"
#include "backends/vulkan/device/loader.h"
#include "common/arithmetic.h"
#include "core/backend.h"
#include "core/staging.h"

enum {
    PLN_VK_WORKGROUP_THREADS = 256,    /* no shader has more */
    PLN_VK_LEAST_SHARED_BYTES = 32768, /* every shader has a shape that fits */
    PLN_VK_ARGUMENT_BYTES = 4096,      /* no shader's arguments are larger */
    PLN_VK_PUSH_BYTES = 128,
    PLN_VK_BATCHES = 32,
    PLN_VK_PIPELINE_BUCKETS = 256,
};

typedef enum pln_vk_tuning {
    PLN_VK_TUNE_LARGE, /* specialise the pipelines of programs that move much data */
    PLN_VK_TUNE_NONE,
    PLN_VK_TUNE_ALL,
} pln_vk_tuning;

/* What the device can do, less what PLANISH_VULKAN takes away. */
typedef struct pln_vk_abilities {
    VkPhysicalDeviceProperties properties;
    uint32_t family;
    uint32_t timestamp_bits;
    uint32_t width;       /* threads that can shuffle; 1 if subgroups are not used */
    uint32_t pinned_size; /* the subgroup size to ask for; 0 if it must be left to vary */
    uint32_t matrix[3];   /* M, N and K; zeros without cooperative matrices */
    bool has_fragments;   /* as fragments_matrices.comp describes; until fragments.c asks, it may */
    bool has_narrow_matrices; /* the same with an N of 8 */
    bool takes_panels;        /* the products of panels.glsl, which are slow without fragments */
    bool has_halves;          /* arithmetic in f16 */
    size_t largest_allocation;
    int64_t submission_work; /* the multiply-adds after which a program is cut */
    pln_vk_tuning tuning;
    bool is_integrated;
    bool is_mapped; /* the host works in the device's memory, through its caches */
    bool has_budget, has_buffer_limit, has_subgroup_control, is_portability_subset;
} pln_vk_abilities;

/* One allocation of the driver's, with one buffer over all of it. */
typedef struct pln_vk_block {
    struct pln_vk_block *next;
    struct pln_vk_piece *pieces; /* by rising offset */
    VkBuffer buffer;
    VkDeviceMemory memory;
    pln_address address;
    char *mapped; /* or NULL */
    size_t size;
    bool is_shared; /* or it was made for one piece, and goes with that */
} pln_vk_block;

/* What a pln_memory's handle points to. */
typedef struct pln_vk_piece {
    struct pln_vk_piece *next;
    pln_vk_block *block;
    size_t offset, size;
} pln_vk_piece;

/* Transfers that go to the device together. */
typedef struct pln_vk_batch {
    VkCommandBuffer commands;
    uint64_t serial;
} pln_vk_batch;

typedef struct pln_vk_queue {
    pthread_mutex_t lock;
    VkQueue queue;
    VkCommandPool pool;
    VkSemaphore timeline; /* counts the finished submissions */
    uint64_t submitted, used_batches;
    pln_vk_block staging_block;
    pln_staging staging;
    pln_vk_batch batches[PLN_VK_BATCHES];
    bool is_open;             /* the next batch has commands */
    size_t staged_bytes;      /* since the last submission */
    VkCommandBuffer ready[3]; /* for the next one: transfers, a program, and its reads */
    uint32_t ready_count;
    VkResult failure; /* once queued work is lost, nothing after it can be trusted */
} pln_vk_queue;

typedef struct pln_vk_pipelines {
    pthread_mutex_t lock;
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipelineCache cache;
    size_t saved_bytes;
    bool has_unsaved;
    struct pln_vk_pipeline *buckets[PLN_VK_PIPELINE_BUCKETS];
} pln_vk_pipelines;

typedef struct pln_vk {
    VkPhysicalDevice physical;
    VkDevice device;
    pln_vk_abilities can;
    VkPhysicalDeviceMemoryProperties memory_types;
    uint32_t heap;
    pthread_mutex_t memory_lock;
    pln_vk_block *blocks;
    size_t allocated_bytes;
    pln_vk_queue queue;
    pln_vk_pipelines pipelines;
} pln_vk;

static inline size_t pln_vk_align(size_t bytes) {
    return pln_round_up(bytes, PLN_MEMORY_ALIGNMENT);
}

/* abilities.c. PLN_ERROR_UNSUPPORTED names what the device lacks. */
pln_status pln_vk_create_device(pln_vk *vk);

/* blocks.c */
void pln_vk_open_memory(pln_vk *vk);
VkResult pln_vk_block_new(pln_vk *vk, size_t size, bool is_on_host, pln_vk_block *block);
/* A mapped block in the host's memory. Freeing takes one that is all zeros too. */
pln_status pln_vk_host_block_new(pln_vk *vk, size_t size, pln_vk_block *block);
void pln_vk_block_free(pln_vk *vk, pln_vk_block *block);
/* NULL unless the device's memory is mapped. */
char *pln_vk_mapped(const pln_memory *memory);

/* memory.c */
void pln_vk_close_memory(pln_vk *vk);
size_t pln_vk_free_bytes(pln_vk *vk);
pln_status pln_vk_allocate(pln_device *device, size_t size, pln_memory *memory);
void pln_vk_release(pln_device *device, pln_memory *memory);
pln_status pln_vk_allocate_host(pln_device *device, size_t size, pln_memory *memory);
void pln_vk_release_host(pln_device *device, pln_memory *memory);

/* queue.c */
pln_status pln_vk_open_queue(pln_vk *vk);
void pln_vk_close_queue(pln_vk *vk);
pln_status pln_vk_write(pln_device *device, const pln_memory *memory, size_t offset,
                        const void *data, size_t size);
pln_status pln_vk_read(pln_device *device, const pln_memory *memory, size_t offset, void *data,
                       size_t size);
pln_status pln_vk_copy(pln_device *device, const pln_memory *target, size_t target_offset,
                       const pln_memory *source, size_t source_offset, size_t size);
pln_status pln_vk_fill(pln_device *device, const pln_memory *memory, size_t offset, uint8_t byte,
                       size_t size);

/* What to wait for: a submission, and the transfers that fill its reads. */
typedef struct pln_vk_ticket {
    uint64_t serial, transfers;
} pln_vk_ticket;

/* Queues each of `commands` as a submission of its own, and the reads with the last. */
pln_status pln_vk_enqueue(pln_vk *vk, const VkCommandBuffer *commands, uint32_t count,
                          const pln_read *reads, size_t read_count, pln_vk_ticket *ticket);
pln_status pln_vk_await(pln_vk *vk, pln_vk_ticket ticket);
/* Waits for everything that has been queued. */
pln_status pln_vk_finish(pln_vk *vk);
/* The same before freeing something, where a failure must not replace the thread's last error. */
void pln_vk_drain(pln_vk *vk);
/* Orders all earlier shaders and transfers before later ones, and before the host. */
void pln_vk_full_barrier(VkCommandBuffer commands);

/* pipelines.c */
typedef struct pln_vk_shader {
    const char *name;
    const uint32_t *words, *end;
} pln_vk_shader;

extern const pln_vk_shader pln_vk_shaders[]; /* ends with a NULL name */

pln_status pln_vk_open_pipelines(pln_vk *vk);
void pln_vk_close_pipelines(pln_vk *vk);

/* One for each shader and set of constants, kept until the device closes. */
typedef struct pln_vk_pipeline {
    struct pln_vk_pipeline *next, *next_wanted;
    pln_vk_shader shader;
    bool is_ours; /* a caller's shader gets no say in subgroups */
    bool is_wanted;
    uint32_t constants[PLN_VK_CONSTANTS];
    VkPipeline compiled; /* not until a plan needs it */
} pln_vk_pipeline;

pln_status pln_vk_find_pipeline(pln_vk *vk, const pln_vk_shader *shader, bool is_ours,
                                const uint32_t constants[PLN_VK_CONSTANTS],
                                pln_vk_pipeline **pipeline);
struct pln_vk_recorder;
/* Compiles those of the recorder's pipelines that are new. */
pln_status pln_vk_compile_pipelines(const struct pln_vk_recorder *r);

/* disk_cache.c. The cache only saves time, so neither call can fail. */
void pln_vk_load_pipeline_cache(pln_vk *vk);
void pln_vk_save_pipeline_cache(pln_vk *vk);

/* weights.c */
pln_vk_weight pln_vk_packed_weight(const pln_weight *weight, pln_address address);
size_t pln_vk_weight_bytes(const pln_device *device, const pln_weight *weight);
pln_regions pln_vk_regions(const pln_weight *stack);
pln_status pln_vk_pack(pln_device *device, const pln_weight *weight, const pln_memory *memory,
                       pln_row_source source, void *user);

/* cache.c */
pln_status pln_vk_cache_open(pln_cache *cache);
void pln_vk_cache_close(pln_cache *cache);
pln_status pln_vk_cache_grow(pln_cache *cache, int64_t pages);
pln_status pln_vk_cache_shrink(pln_cache *cache, int64_t *pages);
pln_status pln_vk_cache_copy_page(pln_cache *cache, int64_t target, int64_t source);
/* Where the op keeps its state in the layer that it names. */
pln_vk_layer pln_vk_layer_of(const pln_call *call);
/* The part of a page's layer that holds its keys, or its values, if they have this size. */
size_t pln_vk_heads_bytes(const pln_cache_layout *layout, int64_t size);

/* plan.c */
pln_status pln_vk_plan_new(pln_device *device, const pln_kernel *kernels, size_t count,
                           pln_plan **plan);
void pln_vk_plan_free(pln_plan *plan);
pln_status pln_vk_submit(pln_plan *plan, int slot, const pln_read *reads, size_t count);
pln_status pln_vk_wait(pln_plan *plan, int slot, pln_fault *fault);
pln_status pln_vk_profile(pln_plan *plan, double *seconds);
const char *pln_vk_slow_path(const pln_plan *plan, const pln_kernel *kernel);

/* fragments.c. It runs a shader, so the device must be otherwise open. */
pln_status pln_vk_find_fragments(pln_device *device);

/* measure.c */
pln_status pln_vk_measure(pln_device *device, pln_device_speed *speed);

#endif

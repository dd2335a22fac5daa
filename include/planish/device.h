/* Devices. Any thread may call these functions, and any number may share a device: its work runs
 * in the order that it was queued. */
#ifndef PLANISH_DEVICE_H
#define PLANISH_DEVICE_H

#include <planish/base.h>

typedef struct pln_device pln_device;

/* One row of x that a linear multiplies by packed weights. All of it is lent. */
typedef struct pln_linear_input {
    const char *const *weights; /* their names, from pln_weight_set_name; empty if they have none */
    size_t weight_count;        /* more than one where linears of one input were fused */
    int64_t matrix;             /* the expert, of a stack; else 0 */
    const float *row;
    int64_t columns;
    uint64_t reserved[3];
} pln_linear_input;

/* Called for one row at a time, on any of the device's threads. It must not use that device. */
typedef void (*pln_linear_observer)(void *user, const pln_linear_input *input);

typedef struct pln_device_options {
    int threads; /* host threads; by default the cores that affinity and the cgroup quota allow */

    /* Sees what each weight multiplies, as calibrating a quantiser needs to. For "cpu" alone. */
    pln_linear_observer on_linear_input;
    void *user;

    /* The most that this handle's tensors, caches and programs may take, which it then reports as
     * its size; by default no limit. A GPU's driver takes some more. */
    uint64_t memory_limit;
    uint64_t reserved[4];
} pln_device_options;

/* Opens "cpu", "cuda", "cuda:N", "vulkan", "vulkan:N", or "auto" (also NULL) for CUDA, else a
 * Vulkan GPU, else the CPU. "reference" is a slow device that runs each op's plain definition, to
 * check the others against. It, and a software Vulkan device, are never listed and open only by
 * name. The caller frees the device; whatever is made on it keeps it alive. */
PLN_API pln_status pln_device_open(const char *name, const pln_device_options *options,
                                   pln_device **device);
PLN_API void pln_device_free(pln_device *device);

typedef enum pln_device_kind {
    PLN_DEVICE_CPU = 1,
    PLN_DEVICE_CUDA = 2,
    PLN_DEVICE_VULKAN = 3,
    PLN_DEVICE_REFERENCE = 4,
} pln_device_kind;

typedef struct pln_device_info {
    char name[32];         /* what pln_device_open takes */
    char description[128]; /* the hardware, and the kernels chosen for it */
    uint64_t total_bytes;
    uint64_t free_bytes; /* what could still be allocated */
    uint64_t used_bytes; /* held by this handle's tensors, caches and programs */
    uint64_t peak_bytes; /* the most that used_bytes has been */
    int threads;
    pln_device_kind kind;
    int index; /* the N of "cuda:N", which is CUDA's own ordinal, or of "vulkan:N"; else 0 */
    /* 1 if PLN_PREFILL and PLN_DECODE give the same bits, at either precision; else 0 */
    uint64_t phases_agree;
    uint64_t is_integrated; /* 1 if its memory is the host's */
    uint64_t reserved[5];
} pln_device_info;

PLN_API pln_status pln_device_describe(pln_device *device, pln_device_info *info);

/* Describes up to `capacity` of the devices present, fastest first; *count is how many exist. */
PLN_API pln_status pln_device_list(pln_device_info *infos, size_t capacity, size_t *count);

/* Blocks until the work queued so far has ended. A run's own failure is left for pln_wait. */
PLN_API pln_status pln_device_wait(pln_device *device);

/* These order a CUDA device's work against the caller's, without blocking. After the first, work
 * given to the device starts once all that is now in `stream` has ended. After the second, work
 * given to `stream` starts once all that is now queued on the device has.
 *
 * `stream` is a cudaStream_t or CUstream of the primary context, and NULL is the legacy default
 * stream. On any other device they give PLN_ERROR_UNSUPPORTED. */
PLN_API pln_status pln_device_after_stream(pln_device *device, void *stream);
PLN_API pln_status pln_device_before_stream(pln_device *device, void *stream);

typedef struct pln_device_speed {
    double read_bytes_per_second;
    double copy_bytes_per_second; /* bytes read plus bytes written */
    uint64_t reserved[6];
} pln_device_speed;

/* Times streaming over buffers far larger than the device's caches. Takes about a second. */
PLN_API pln_status pln_device_measure(pln_device *device, pln_device_speed *speed);

#endif

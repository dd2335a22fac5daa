/* An open CPU device, and the entries of the back-end table that have files of their own. */
#ifndef PLANISH_CPU_DEVICE_H
#define PLANISH_CPU_DEVICE_H

#include <pthread.h>

#include "backends/cpu/device/isa.h"
#include "backends/cpu/device/thread_pool.h"
#include "core/backend.h"

/* Mapped address space that no allocation has taken yet. */
typedef struct pln_reserve {
    pthread_mutex_t mutex;
    char *start;
    size_t size;
} pln_reserve;

typedef struct pln_cpu {
    pln_isa isa;
    pln_thread_pool *pool;
    pln_reserve reserve;
} pln_cpu;

/* memory.c */
pln_status pln_cpu_allocate(pln_device *device, size_t size, pln_memory *memory);
void pln_cpu_release(pln_device *device, pln_memory *memory);
void pln_cpu_drop_reserve(pln_reserve *reserve);

/* measure.c */
pln_status pln_cpu_measure(pln_device *device, pln_device_speed *speed);

/* pack.c */
size_t pln_cpu_weight_bytes(const pln_device *device, const pln_weight *weight);
pln_status pln_cpu_pack(pln_device *device, const pln_weight *weight, const pln_memory *memory,
                        pln_row_source source, void *user);

/* plan.c */
size_t pln_cpu_scratch_bytes(const pln_device *device, const pln_kernel *kernel);
pln_status pln_cpu_plan_new(pln_device *device, const pln_kernel *kernels, size_t count,
                            pln_plan **plan);
void pln_cpu_plan_free(pln_plan *plan);
pln_status pln_cpu_submit(pln_plan *plan, int slot, const pln_read *reads, size_t count);
pln_status pln_cpu_wait(pln_plan *plan, int slot, pln_fault *fault);
const char *pln_cpu_slow_path(const pln_plan *plan, const pln_kernel *kernel);
pln_status pln_cpu_profile(pln_plan *plan, double *seconds);

#endif

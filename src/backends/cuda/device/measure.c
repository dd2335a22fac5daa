/* The rates at which the card reads and copies its memory. */
#include <time.h>

#include "backends/cuda/device/runtime_arguments.h"
#include "backends/cuda/device/state.h"

enum { THREADS = 512, BLOCK_BYTES = THREADS * 64, REPEATS = 20, TRIALS = 3 };

typedef pln_status (*stream_pass)(pln_cuda *cuda, const pln_memory *memory);

static pln_status read_pass(pln_cuda *cuda, const pln_memory *memory) {
    pln_cuda_recorder recorder = pln_cuda_direct(cuda, cuda->queue);
    pln_cuda_transfer arguments = {memory->address, memory->address, memory->size};
    return pln_cuda_emit(&recorder, &(pln_cuda_launch){.module = "runtime",
                                                       .function = "stream_read",
                                                       .grid = {memory->size / BLOCK_BYTES},
                                                       .threads = THREADS,
                                                       .arguments = &arguments});
}

static pln_status copy_pass(pln_cuda *cuda, const pln_memory *memory) {
    size_t half = memory->size / 2;
    return pln_cuda_check(
        pln_cu.cuMemcpyAsync(memory->address + half, memory->address, half, cuda->queue),
        "measuring");
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The best trial counts: the first also warms up. */
static pln_status best_rate(pln_cuda *cuda, const pln_memory *memory, stream_pass pass,
                            double *rate) {
    pln_status status = PLN_OK;
    *rate = 0;
    for (int trial = 0; trial < TRIALS && status == PLN_OK; trial++) {
        double start = now();
        for (int i = 0; i < REPEATS && status == PLN_OK; i++)
            status = pass(cuda, memory);
        if (status == PLN_OK)
            status = pln_cuda_check(pln_cu.cuStreamSynchronize(cuda->queue), "measuring");
        double measured = (double)memory->size * REPEATS / (now() - start);
        *rate = measured > *rate ? measured : *rate;
    }
    return status;
}

pln_status pln_cuda_measure(pln_device *device, pln_device_speed *speed) {
    pln_memory memory;
    pln_status status = PLN_ERROR_MEMORY;
    for (size_t size = (size_t)4 << 30; status == PLN_ERROR_MEMORY && size >= 256 << 20; size /= 2)
        status = pln_cuda_allocate(device, size, &memory);
    if (status != PLN_OK)
        return status;
    status = pln_cuda_fill(device, &memory, 0, 0x5a, memory.size);
    pln_cuda *cuda = pln_cuda_enter(device);
    if (status == PLN_OK)
        status = best_rate(cuda, &memory, read_pass, &speed->read_bytes_per_second);
    if (status == PLN_OK)
        status = best_rate(cuda, &memory, copy_pass, &speed->copy_bytes_per_second);
    pln_cuda_release(device, &memory);
    return pln_cuda_leave(status);
}

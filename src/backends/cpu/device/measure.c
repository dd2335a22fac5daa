/* The memory's limits: the best rate that the device's own threads reach, by any of a few ways of
 * walking a buffer. */
#include <string.h>

#include "backends/cpu/device/device.h"
#include "core/host.h"

enum { PIECE_BYTES = 1 << 20, MOST_PIECES = 1024, FEWEST_PIECES = 16 };
static const double seconds_a_trial = 0.12;

typedef struct walk {
    int streams, ahead;
} walk;

static const walk walks[] = {{1, 0}, {1, 2048}, {1, PLN_PREFETCH_BYTES}, {2, 0}, {4, 1024}};

typedef struct trial {
    const pln_isa *isa;
    char *buffer;
    int64_t pieces;
    walk walk;
} trial;

static void fill_piece(const void *context, pln_worker *worker, int64_t piece) {
    (void)worker;
    memset(((const trial *)context)->buffer + piece * PIECE_BYTES, 1, PIECE_BYTES);
}

static void read_piece(const void *context, pln_worker *worker, int64_t piece) {
    const trial *t = context;
    worker->prepared = t->isa->read(t->buffer + piece * PIECE_BYTES, PIECE_BYTES, t->walk.streams,
                                    t->walk.ahead, t->isa->bypasses_cache);
}

static void copy_piece(const void *context, pln_worker *worker, int64_t piece) {
    (void)worker;
    const trial *t = context;
    char *source = t->buffer + piece * PIECE_BYTES;
    memcpy(source + t->pieces / 2 * PIECE_BYTES, source, PIECE_BYTES);
}

/* Raises `rate` to the best of several runs of a stage that moves the whole buffer. */
static void time_stage(pln_thread_pool *pool, pln_cpu_stage stage, const trial *t, double *rate) {
    double start = pln_host_seconds(), deadline = start + seconds_a_trial;
    while (start < deadline) {
        pln_thread_pool_run(pool, &stage, 1);
        double end = pln_host_seconds(), reached = (double)t->pieces * PIECE_BYTES / (end - start);
        *rate = reached > *rate ? reached : *rate;
        start = end;
    }
}

pln_status pln_cpu_measure(pln_device *device, pln_device_speed *speed) {
    pln_cpu *cpu = device->state;
    uint64_t total_bytes, free_bytes;
    pln_host_memory(&total_bytes, &free_bytes);
    int64_t affordable = (int64_t)(free_bytes / 4 / PIECE_BYTES) / 2 * 2;
    trial t = {.isa = &cpu->isa,
               .pieces = pln_max(FEWEST_PIECES, pln_min(MOST_PIECES, affordable))};
    pln_memory memory;
    pln_status status = pln_cpu_allocate(device, (size_t)t.pieces * PIECE_BYTES, &memory);
    if (status != PLN_OK)
        return status;
    t.buffer = pln_pointer(memory.address);
    pln_thread_pool_run(cpu->pool, &(pln_cpu_stage){fill_piece, &t, t.pieces}, 1);

    speed->read_bytes_per_second = speed->copy_bytes_per_second = 0;
    for (size_t i = 0; i < sizeof walks / sizeof *walks; i++) {
        t.walk = walks[i];
        time_stage(cpu->pool, (pln_cpu_stage){read_piece, &t, t.pieces}, &t,
                   &speed->read_bytes_per_second);
    }
    time_stage(cpu->pool, (pln_cpu_stage){copy_piece, &t, t.pieces / 2}, &t,
               &speed->copy_bytes_per_second);
    pln_cpu_release(device, &memory);
    return PLN_OK;
}

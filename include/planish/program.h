/* Programs: compiled graphs that replay with one submission and no allocation. A program is for
 * one thread at a time, and keeps alive the tensors and caches that it uses. Different threads may
 * compile different graphs, and run different programs, at once. */
#ifndef PLANISH_PROGRAM_H
#define PLANISH_PROGRAM_H

#include <planish/graph.h>

typedef struct pln_program pln_program;

typedef enum pln_precision {
    PLN_FAST = 0,  /* linears and attention may round their inputs: to 16 bits, or int8 on a CPU */
    PLN_EXACT = 1, /* everything computes in f32 */
} pln_precision;

/* A hint for choosing the kernels of linears, attention and recurrent ops. Either phase takes any
 * number of rows, and a row's bits do not depend on the other rows. On a device that reports
 * `phases_agree` they do not depend on the phase either. */
typedef enum pln_phase {
    PLN_PREFILL = 0, /* fastest for many rows */
    PLN_DECODE = 1,  /* fastest for a few */
} pln_phase;

/* Memory for the intermediates of many programs of one device, as large as the largest needs. The
 * programs that share an arena are together for one thread at a time, but may all have runs queued.
 *
 * Compiling a program that needs more makes the arena grow. That waits for the others' runs and
 * prepares each of them again, so compile the largest first. If it fails, they are as they were. */
typedef struct pln_arena pln_arena;

/* An empty arena. The caller frees it, at any time: its programs keep it alive. */
PLN_API pln_status pln_arena_new(pln_device *device, pln_arena **arena);
PLN_API void pln_arena_free(pln_arena *arena);

/* Grows it to at least that size now, so that programs which fit will not make it grow. */
PLN_API pln_status pln_arena_reserve(pln_arena *arena, size_t bytes);

/* The device memory that it holds. */
PLN_API size_t pln_arena_size(const pln_arena *arena);

typedef struct pln_compile_options {
    pln_precision precision;
    pln_phase phase;
    bool no_fusion; /* one kernel an op: slower, with the same bits */
    bool poison;    /* fill the arena with NaN before every run, to expose a faulty custom kernel */
    pln_arena *arena; /* by default the program has one of its own */
    uint64_t reserved[5];
} pln_compile_options;

/* Leaves the graph as it was: it may be compiled again, or freed. The caller frees the program. */
PLN_API pln_status pln_compile(pln_graph *g, const pln_compile_options *options,
                               pln_program **program);

/* Waits for the program's submissions first. */
PLN_API void pln_program_free(pln_program *program);

/* pln_submit, then pln_wait. */
PLN_API pln_status pln_run(pln_program *program);

/* Names one submission of one program. */
typedef uint64_t pln_ticket;

/* Queues a run. `ticket` may be NULL. It may block while earlier submissions are unfinished. */
PLN_API pln_status pln_submit(pln_program *program, pln_ticket *ticket);

/* Queues a run and then a read of the first `size` bytes of `tensor`, at most PLN_MAX_SUBMIT_READ.
 * `data` must stay valid until the submission has been waited for, and holds the bytes then. This
 * lets the next run be queued before this one's result is read. */
#define PLN_MAX_SUBMIT_READ 4096
PLN_API pln_status pln_submit_and_read(pln_program *program, const pln_tensor *tensor, void *data,
                                       size_t size, pln_ticket *ticket);

/* `size` bytes of `tensor`, from `offset`, to fetch into `data`. */
typedef struct pln_read {
    const pln_tensor *tensor;
    size_t offset, size;
    void *data;
} pln_read;

/* The same with any number of reads, of any size. Only each `data` must stay valid. A GPU has room
 * for 32 MiB of reads and writes on their way; past that, this waits for the oldest. */
PLN_API pln_status pln_submit_with_reads(pln_program *program, const pln_read *reads, size_t count,
                                         pln_ticket *ticket);

/* Waits for a submission and those before it; ticket 0 means the latest. Reports, once, the first
 * failure that the program's runs have met so far, such as an id out of range. */
PLN_API pln_status pln_wait(pln_program *program, pln_ticket ticket);

/* Compiles and runs what `value` needs, and returns it as a new tensor for the caller to free. That
 * includes the earlier ops that change a cache which it uses, so those take effect again at each
 * call. */
PLN_API pln_status pln_eval(pln_graph *g, pln_value value, const pln_compile_options *options,
                            pln_tensor **result);

#endif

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

/* Which kernels serve linears, attention and recurrent ops. Either phase takes any number of rows,
 * and within one a row's bits do not depend on the other rows. */
typedef enum pln_phase {
    PLN_PREFILL = 0, /* fastest for many rows */
    PLN_DECODE = 1,  /* fastest for a few */
} pln_phase;

typedef struct pln_compile_options {
    pln_precision precision;
    pln_phase phase;
    bool no_fusion; /* one kernel an op: slower, with the same bits */
    bool poison;    /* fill the arena with NaN before every run, to expose a faulty custom kernel */
    uint64_t reserved[6];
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

/* Waits for a submission and those before it; ticket 0 means the latest. Reports, once, the first
 * failure that the program's runs have met so far, such as an id out of range. */
PLN_API pln_status pln_wait(pln_program *program, pln_ticket ticket);

/* Compiles and runs what `value` needs, and returns it as a new tensor for the caller to free. That
 * includes the earlier ops that change a cache which it uses, so those take effect again at each
 * call. */
PLN_API pln_status pln_eval(pln_graph *g, pln_value value, const pln_compile_options *options,
                            pln_tensor **result);

#endif

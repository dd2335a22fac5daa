/* Runs a scenario again and again, refusing its first allocation, then its second, and so on.
 *
 * A call that meets the refusal must succeed anyway or give PLN_ERROR_MEMORY, and must then succeed
 * on the same handles. Every run must see the same results, and hold nothing at its end. */
#ifndef PLANISH_TESTS_SWEEP_H
#define PLANISH_TESTS_SWEEP_H

#include <planish/lm.h>
#include <planish/planish.h>

/* `paths` ends with NULL. */
typedef void scenario(char *const *paths);

scenario sweep_device, sweep_kernels, sweep_checkpoint, sweep_text, sweep_images;
scenario sweep_load, sweep_generate, sweep_serve, sweep_embed, sweep_rerank, sweep_replies;
scenario sweep_ranks, sweep_host_experts;

/* A scenario's allocations are refused only between these two. */
void sweep_begin(void);
void sweep_end(void);

/* Makes a call, and again if it ran out of memory. */
#define CALL(call)                                                                                 \
    do {                                                                                           \
    } while (sweep_must_repeat(call, #call))

bool sweep_must_repeat(pln_status status, const char *call);

/* Add to the results that the runs are compared by. */
void sweep_see(const void *bytes, size_t size);
void sweep_see_text(const char *text);
void sweep_see_tensor(const pln_tensor *tensor);

/* The device that is swept. More threads than one make a run slow, and its allocations' order
 * vary. */
pln_device *sweep_open_device(int threads);

/* The same with one thread, for scenarios that do not sweep its opening. A GPU stays open between
 * runs, since loading its kernels would take most of the time. It must come back empty. */
pln_device *sweep_borrow_device(void);
void sweep_return_device(pln_device *device);

bool sweep_is_on_gpu(void);

#endif

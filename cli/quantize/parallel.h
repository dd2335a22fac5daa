/* Independent tasks on several threads. */
#ifndef PLANISH_CLI_QUANTIZE_PARALLEL_H
#define PLANISH_CLI_QUANTIZE_PARALLEL_H

#include <planish/base.h>

typedef pln_status quantize_task(void *user, size_t index);

/* Runs tasks 0 to count - 1, with a progress line that starts with `doing`. After a failure, or a
 * signal that is being held, no more are started. */
pln_status quantize_in_parallel(const char *doing, int threads, size_t count, quantize_task *task,
                                void *user);

#endif

/* Sleeping until a time of pln_host_seconds, and threads of the library's own. */
#ifndef PLANISH_GROUPS_WAITING_H
#define PLANISH_GROUPS_WAITING_H

#include <pthread.h>
#include <stdbool.h>

/* A condition on the monotonic clock, which setting the date does not disturb. */
bool pln_condition_init(pthread_cond_t *condition);

/* False if the deadline has passed. */
bool pln_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);

/* One pause of a loop that polls, and has done so for `waited` seconds. It yields at first, and
 * then sleeps for a small part of that time. */
void pln_pause(double waited);

/* The thread blocks every signal, which leaves the host program's handlers to its own threads. */
bool pln_start_quiet_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif

/* Sleeping until a time of pln_host_seconds, and threads of the library's own. */
#ifndef PLANISH_GROUPS_WAITING_H
#define PLANISH_GROUPS_WAITING_H

#include <pthread.h>
#include <stdbool.h>

/* A condition on the monotonic clock, which setting the date does not disturb. */
bool pln_condition_init(pthread_cond_t *condition);

/* False if the deadline has passed. */
bool pln_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);

/* A timeout that all but leaves out any time for which the process is suspended, as by Ctrl-Z. The
 * rank that it waits for was most likely suspended too, and is not late. */
typedef struct pln_timer {
    double limit, waited, read_at;
} pln_timer;

pln_timer pln_timer_start(double seconds);

/* False once the time is up. Ask often: a long gap is taken for a suspension. */
bool pln_timer_is_running(pln_timer *timer);

/* Sleeps for at most a small part of the limit. False if the time was up already. */
bool pln_timer_wait(pln_timer *timer, pthread_cond_t *condition, pthread_mutex_t *lock);

/* One turn of a loop that polls. False, at once, while the cores are crowded: a yield then loses a
 * whole time slice, where a thread that sleeps runs as soon as it is woken. */
bool pln_yield(void);

/* One pause of a loop that polls, and has done so for `waited` seconds. It yields at first, and
 * then sleeps for a small part of that time. */
void pln_pause(double waited);

/* The thread blocks every signal, which leaves the host program's handlers to its own threads. */
bool pln_start_quiet_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif

#include "groups/waiting.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "core/host.h"

enum { TIMER_STEPS = 8 };
static const double yield_seconds = 2e-3, shortest_pause = 2e-5, longest_pause = 10e-3;

/* After a yield that takes the first, the cores count as crowded for the second. */
static const double slow_yield = 1e-3, crowded_seconds = 0.1;

static struct timespec timespec_of(double seconds) {
    return (struct timespec){(time_t)seconds, (long)((seconds - floor(seconds)) * 1e9)};
}

#ifdef __APPLE__
/* Its conditions have no choice of clock, but can wait for a length of time. */
bool pln_condition_init(pthread_cond_t *condition) {
    return pthread_cond_init(condition, NULL) == 0;
}

static void wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
    struct timespec length = timespec_of(fmax(deadline - pln_host_seconds(), 0));
    (void)pthread_cond_timedwait_relative_np(condition, lock, &length);
}
#else
bool pln_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    if (pthread_condattr_init(&attributes) != 0)
        return false;
    bool is_made = pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC) == 0 &&
                   pthread_cond_init(condition, &attributes) == 0;
    pthread_condattr_destroy(&attributes);
    return is_made;
}

static void wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
    struct timespec until = timespec_of(deadline);
    (void)pthread_cond_timedwait(condition, lock, &until);
}
#endif

bool pln_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
    if (pln_host_seconds() >= deadline)
        return false;
    wait_until(condition, lock, deadline);
    return true;
}

pln_timer pln_timer_start(double seconds) {
    return (pln_timer){.limit = seconds, .read_at = pln_host_seconds()};
}

bool pln_timer_is_running(pln_timer *timer) {
    double now = pln_host_seconds();
    timer->waited += fmin(now - timer->read_at, timer->limit / TIMER_STEPS);
    timer->read_at = now;
    return timer->waited < timer->limit;
}

bool pln_timer_wait(pln_timer *timer, pthread_cond_t *condition, pthread_mutex_t *lock) {
    if (!pln_timer_is_running(timer))
        return false;
    double step = fmin(timer->limit / TIMER_STEPS, timer->limit - timer->waited);
    wait_until(condition, lock, timer->read_at + step);
    return true;
}

bool pln_yield(void) {
    static _Atomic double crowded_until;
    double start = pln_host_seconds();
    if (start < crowded_until)
        return false;
    sched_yield();
    double end = pln_host_seconds();
    if (end - start > slow_yield)
        crowded_until = end + crowded_seconds;
    return true;
}

void pln_pause(double waited) {
    if (waited < yield_seconds && pln_yield())
        return;
    struct timespec pause = timespec_of(fmin(fmax(waited / 64, shortest_pause), longest_pause));
    nanosleep(&pause, NULL);
}

bool pln_start_quiet_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool has_started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return has_started;
}

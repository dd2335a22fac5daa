/* Tasks are numbered straight through the thread pool's life, and one counter says how many have
 * finished. A stage opens when that counter reaches its first task, so a barrier waits for work and
 * never for a thread: one that is asleep or descheduled loses its range to the others. Only the
 * end of a run waits for every thread that joined it. */
#include "backends/cpu/device/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/arithmetic.h"
#include "core/host.h"
#include "core/threads.h"

enum { CACHE_LINE = 128, SPINS = 4096, STACK_BYTES = 1 << 20 };
static const double yield_seconds = 5e-4;

typedef struct counter {
    _Alignas(CACHE_LINE) _Atomic int64_t value;
} counter;

typedef struct member {
    counter claimed; /* the tasks of this member's range below this number are taken */
    pln_thread_pool *pool;
    pthread_t thread;
} member;

struct pln_thread_pool {
    counter finished;
    counter epoch; /* odd while a run admits helpers */
    counter helpers_inside;
    counter sleepers;

    const pln_cpu_stage *stages;
    size_t stage_count;
    int64_t first_task;
    pln_fault fault;
    int64_t fault_task;

    int threads, started, spins;
    pid_t process; /* the one that the helpers live in */
    atomic_bool is_closing;
    pthread_mutex_t turn, mutex;
    pthread_cond_t changed;
    member members[];
};

/* x86's streaming stores are not ordered by an atomic operation's release. */
static void finish_stores(void) {
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#endif
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Spins, then yields, and says whether the counter reached `target` meanwhile. */
static bool poll_for(const pln_thread_pool *pool, counter *watched, int64_t target) {
    for (int spin = 0; spin <= pool->spins; spin++) {
        if (atomic_load(&watched->value) >= target)
            return true;
        relax();
    }
    double deadline = pln_host_seconds() + yield_seconds;
    while (atomic_load(&watched->value) < target) {
        if (pln_host_seconds() > deadline)
            return false;
        sched_yield();
    }
    return true;
}

static void wait_for(pln_thread_pool *pool, counter *watched, int64_t target) {
    if (poll_for(pool, watched, target))
        return;
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers.value, 1);
    while (atomic_load(&watched->value) < target)
        pthread_cond_wait(&pool->changed, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers.value, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void wake_sleepers(pln_thread_pool *pool) {
    if (atomic_load(&pool->sleepers.value) == 0)
        return;
    /* Taking the mutex waits out a sleeper that has looked at its counter but is not yet asleep. */
    pthread_mutex_lock(&pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->changed);
}

static void keep_fault(pln_thread_pool *pool, pln_worker *worker, int64_t task) {
    pthread_mutex_lock(&pool->mutex);
    if (pool->fault.kind == PLN_FAULT_NONE || task < pool->fault_task) {
        pool->fault = worker->fault;
        pool->fault_task = task;
    }
    pthread_mutex_unlock(&pool->mutex);
    worker->fault.kind = PLN_FAULT_NONE;
}

/* Runs what is left of one member's range of a stage, and says whether the stage is over. A range
 * is a run of neighbouring tasks, so that its owner streams through memory. */
static bool run_range(pln_thread_pool *pool, const pln_cpu_stage *stage, int64_t first, int owner,
                      pln_worker *worker) {
    int64_t threads = pool->threads, stage_end = first + stage->tasks, count = 0;
    int64_t begin = first + pln_ceil_div(stage->tasks * owner, threads);
    int64_t end = first + pln_ceil_div(stage->tasks * (owner + 1), threads);
    _Atomic int64_t *claimed = &pool->members[owner].claimed.value;
    int64_t seen = begin < end ? atomic_load(claimed) : end;
    while (seen < end) {
        int64_t task = pln_max(seen, begin);
        if (!atomic_compare_exchange_weak(claimed, &seen, task + 1))
            continue;
        stage->run(stage->context, worker, task - first);
        if (worker->fault.kind != PLN_FAULT_NONE)
            keep_fault(pool, worker, task);
        seen = task + 1;
        count++;
    }
    if (count == 0)
        return atomic_load(&pool->finished.value) >= stage_end;
    finish_stores();
    if (atomic_fetch_add(&pool->finished.value, count) + count < stage_end)
        return false;
    wake_sleepers(pool);
    return true;
}

/* Returns the number of the task after the run's last. */
static int64_t take_part(pln_thread_pool *pool, int index) {
    int64_t first = pool->first_task;
    for (size_t i = 0; i < pool->stage_count; i++) {
        const pln_cpu_stage *stage = &pool->stages[i];
        pln_worker worker = {.index = index, .prepared = -1};
        wait_for(pool, &pool->finished, first);
        for (int step = 0; step < pool->threads; step++) {
            if (run_range(pool, stage, first, (index + step) % pool->threads, &worker))
                break;
        }
        first += stage->tasks;
    }
    return first;
}

static void *help(void *argument) {
    member *self = argument;
    pln_thread_pool *pool = self->pool;
    for (int64_t wanted = 1;;) {
        wait_for(pool, &pool->epoch, wanted);
        atomic_fetch_add(&pool->helpers_inside.value, 1);
        int64_t epoch = atomic_load(&pool->epoch.value);
        bool is_closing = atomic_load(&pool->is_closing);
        if (epoch % 2 == 1 && !is_closing)
            take_part(pool, (int)(self - pool->members));
        atomic_fetch_sub(&pool->helpers_inside.value, 1);
        if (is_closing)
            return NULL;
        wanted = (epoch + 1) | 1;
    }
}

/* Helpers block every signal, which leaves the host program's handlers to its own threads. */
static int start_helpers(pln_thread_pool *pool) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error)
        return error;
    (void)pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (!error && pool->started + 1 < pool->threads) {
        member *helper = &pool->members[pool->started + 1];
        helper->pool = pool;
        error = pthread_create(&helper->thread, &attributes, help, helper);
        pool->started += !error;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

/* A forked child has none of the helpers, only the marks that they left while they waited. */
static bool forget_helpers_if_forked(pln_thread_pool *pool) {
    pid_t process = getpid();
    if (pool->process == process)
        return false;
    pool->process = process;
    pool->started = 0;
    atomic_store(&pool->sleepers.value, 0);
    atomic_store(&pool->helpers_inside.value, 0);
    pool->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    return true;
}

static bool is_parallel(const pln_cpu_stage *stages, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (stages[i].tasks > 1)
            return true;
    }
    return false;
}

pln_fault pln_thread_pool_run(pln_thread_pool *pool, const pln_cpu_stage *stages, size_t count) {
    pthread_mutex_lock(&pool->turn);
    if (forget_helpers_if_forked(pool))
        (void)start_helpers(pool); /* the caller does the work of any that cannot start */
    pool->stages = stages;
    pool->stage_count = count;
    pool->fault = (pln_fault){0};
    bool wants_help = is_parallel(stages, count);
    if (wants_help) {
        atomic_fetch_add(&pool->epoch.value, 1);
        wake_sleepers(pool);
    }
    int64_t end = take_part(pool, 0);
    wait_for(pool, &pool->finished, end);
    if (wants_help) {
        /* The stages belong to the caller, so no helper may still be reading them. */
        atomic_fetch_add(&pool->epoch.value, 1);
        while (atomic_load(&pool->helpers_inside.value) > 0)
            sched_yield();
    }
    pool->first_task = end;
    pln_fault fault = pool->fault;
    pthread_mutex_unlock(&pool->turn);
    return fault;
}

pln_status pln_thread_pool_new(int threads, pln_thread_pool **pool) {
    *pool = NULL;
    size_t size = sizeof(pln_thread_pool) + (size_t)threads * sizeof(member);
    pln_thread_pool *made = aligned_alloc(CACHE_LINE, size);
    if (!made)
        return pln_fail(PLN_ERROR_MEMORY, "cpu: out of memory for %d threads", threads);
    memset(made, 0, size);
    made->threads = threads;
    made->process = getpid();
    made->spins = threads <= pln_available_cores() ? SPINS : 0;
    made->turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    made->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    made->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    int error = start_helpers(made);
    if (error) {
        pln_thread_pool_free(made);
        return pln_fail(PLN_ERROR_MEMORY,
                        "cpu: cannot start %d threads: out of memory, or past the system's limit",
                        threads);
    }
    *pool = made;
    return PLN_OK;
}

void pln_thread_pool_free(pln_thread_pool *pool) {
    if (!pool)
        return;
    forget_helpers_if_forked(pool);
    atomic_store(&pool->is_closing, true);
    atomic_fetch_add(&pool->epoch.value, 1);
    wake_sleepers(pool);
    for (int i = 1; i <= pool->started; i++)
        pthread_join(pool->members[i].thread, NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->mutex);
    pthread_mutex_destroy(&pool->turn);
    free(pool);
}

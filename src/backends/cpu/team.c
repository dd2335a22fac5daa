/* Tasks are numbered straight through the team's life, and one counter says how many have
 * finished. A stage opens when that counter reaches its first task, so a barrier waits for work and
 * never for a thread: one that is asleep or descheduled loses its share to the others. Only the
 * end of a run waits for every thread that joined it. */
#include "backends/cpu/team.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/cpu/host.h"
#include "core/threads.h"

enum { CACHE_LINE = 128, SPINS = 4096, STACK_BYTES = 1 << 20 };
static const double yield_seconds = 5e-4;

typedef struct counter {
    _Alignas(CACHE_LINE) _Atomic int64_t value;
} counter;

typedef struct member {
    counter claimed; /* the tasks of this member's share below this number are taken */
    pln_team *team;
    pthread_t thread;
} member;

struct pln_team {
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
static bool poll_for(const pln_team *team, counter *watched, int64_t target) {
    for (int spin = 0; spin <= team->spins; spin++) {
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

static void wait_for(pln_team *team, counter *watched, int64_t target) {
    if (poll_for(team, watched, target))
        return;
    pthread_mutex_lock(&team->mutex);
    atomic_fetch_add(&team->sleepers.value, 1);
    while (atomic_load(&watched->value) < target)
        pthread_cond_wait(&team->changed, &team->mutex);
    atomic_fetch_sub(&team->sleepers.value, 1);
    pthread_mutex_unlock(&team->mutex);
}

static void wake_sleepers(pln_team *team) {
    if (atomic_load(&team->sleepers.value) == 0)
        return;
    /* Taking the mutex waits out a sleeper that has looked at its counter but is not yet asleep. */
    pthread_mutex_lock(&team->mutex);
    pthread_mutex_unlock(&team->mutex);
    pthread_cond_broadcast(&team->changed);
}

static void keep_fault(pln_team *team, pln_worker *worker, int64_t task) {
    pthread_mutex_lock(&team->mutex);
    if (team->fault.kind == PLN_FAULT_NONE || task < team->fault_task) {
        team->fault = worker->fault;
        team->fault_task = task;
    }
    pthread_mutex_unlock(&team->mutex);
    worker->fault.kind = PLN_FAULT_NONE;
}

/* Runs what is left of one member's share of a stage, and says whether the stage is over. A share
 * is a run of neighbouring tasks, so that its owner streams through memory. */
static bool run_share(pln_team *team, const pln_cpu_stage *stage, int64_t first, int owner,
                      pln_worker *worker) {
    int64_t threads = team->threads, stage_end = first + stage->tasks, count = 0;
    int64_t begin = first + (stage->tasks * owner + threads - 1) / threads;
    int64_t end = first + (stage->tasks * (owner + 1) + threads - 1) / threads;
    _Atomic int64_t *claimed = &team->members[owner].claimed.value;
    int64_t seen = begin < end ? atomic_load(claimed) : end;
    while (seen < end) {
        int64_t task = seen > begin ? seen : begin;
        if (!atomic_compare_exchange_weak(claimed, &seen, task + 1))
            continue;
        stage->run(stage->context, worker, task - first);
        if (worker->fault.kind != PLN_FAULT_NONE)
            keep_fault(team, worker, task);
        seen = task + 1;
        count++;
    }
    if (count == 0)
        return atomic_load(&team->finished.value) >= stage_end;
    finish_stores();
    if (atomic_fetch_add(&team->finished.value, count) + count < stage_end)
        return false;
    wake_sleepers(team);
    return true;
}

/* Returns the number of the task after the run's last. */
static int64_t take_part(pln_team *team, int index) {
    int64_t first = team->first_task;
    for (size_t i = 0; i < team->stage_count; i++) {
        const pln_cpu_stage *stage = &team->stages[i];
        pln_worker worker = {.index = index, .prepared = -1};
        wait_for(team, &team->finished, first);
        for (int step = 0; step < team->threads; step++) {
            if (run_share(team, stage, first, (index + step) % team->threads, &worker))
                break;
        }
        first += stage->tasks;
    }
    return first;
}

static void *help(void *argument) {
    member *self = argument;
    pln_team *team = self->team;
    for (int64_t wanted = 1;;) {
        wait_for(team, &team->epoch, wanted);
        atomic_fetch_add(&team->helpers_inside.value, 1);
        int64_t epoch = atomic_load(&team->epoch.value);
        bool is_closing = atomic_load(&team->is_closing);
        if (epoch % 2 == 1 && !is_closing)
            take_part(team, (int)(self - team->members));
        atomic_fetch_sub(&team->helpers_inside.value, 1);
        if (is_closing)
            return NULL;
        wanted = (epoch + 1) | 1;
    }
}

/* Helpers block every signal, which leaves the host program's handlers to its own threads. */
static int start_helpers(pln_team *team) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error)
        return error;
    (void)pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (!error && team->started + 1 < team->threads) {
        member *helper = &team->members[team->started + 1];
        helper->team = team;
        error = pthread_create(&helper->thread, &attributes, help, helper);
        team->started += !error;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

/* A forked child has none of the helpers, only the marks that they left while they waited. */
static bool forget_helpers_if_forked(pln_team *team) {
    pid_t process = getpid();
    if (team->process == process)
        return false;
    team->process = process;
    team->started = 0;
    atomic_store(&team->sleepers.value, 0);
    atomic_store(&team->helpers_inside.value, 0);
    team->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    team->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    return true;
}

static bool is_parallel(const pln_cpu_stage *stages, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (stages[i].tasks > 1)
            return true;
    }
    return false;
}

pln_fault pln_team_run(pln_team *team, const pln_cpu_stage *stages, size_t count) {
    pthread_mutex_lock(&team->turn);
    if (forget_helpers_if_forked(team))
        (void)start_helpers(team); /* the caller does the share of any that cannot start */
    team->stages = stages;
    team->stage_count = count;
    team->fault = (pln_fault){0};
    bool wants_help = is_parallel(stages, count);
    if (wants_help) {
        atomic_fetch_add(&team->epoch.value, 1);
        wake_sleepers(team);
    }
    int64_t end = take_part(team, 0);
    wait_for(team, &team->finished, end);
    if (wants_help) {
        /* The stages belong to the caller, so no helper may still be reading them. */
        atomic_fetch_add(&team->epoch.value, 1);
        while (atomic_load(&team->helpers_inside.value) > 0)
            sched_yield();
    }
    team->first_task = end;
    pln_fault fault = team->fault;
    pthread_mutex_unlock(&team->turn);
    return fault;
}

pln_status pln_team_new(int threads, pln_team **team) {
    *team = NULL;
    size_t size = sizeof(pln_team) + (size_t)threads * sizeof(member);
    pln_team *made = aligned_alloc(CACHE_LINE, size);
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
        pln_team_free(made);
        return pln_fail(PLN_ERROR_MEMORY,
                        "cpu: cannot start %d threads: out of memory, or past the system's limit",
                        threads);
    }
    *team = made;
    return PLN_OK;
}

void pln_team_free(pln_team *team) {
    if (!team)
        return;
    forget_helpers_if_forked(team);
    atomic_store(&team->is_closing, true);
    atomic_fetch_add(&team->epoch.value, 1);
    wake_sleepers(team);
    for (int i = 1; i <= team->started; i++)
        pthread_join(team->members[i].thread, NULL);
    pthread_cond_destroy(&team->changed);
    pthread_mutex_destroy(&team->mutex);
    pthread_mutex_destroy(&team->turn);
    free(team);
}

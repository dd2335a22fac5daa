#include "groups/watch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/host.h"
#include "groups/waiting.h"

enum { TAG = PLN_CHANNELS, TICKS_A_BEAT = 4 };
static const double longest_tick = 0.05, farewell_seconds = 1;

typedef enum notice_kind { ALIVE, LEFT, FAILED, NOTED } notice_kind;

typedef struct notice {
    int64_t kind, outlook;
    uint64_t rounds[PLN_CHANNELS];
    char message[PLN_GROUP_MESSAGE_SIZE];
} notice;

typedef struct peer {
    pln_mpi_request beat, farewell, hearing;
    notice heard; /* it stands still once has_left is set */
    _Atomic double silence;
    atomic_bool has_left;
} peer;

struct pln_watch {
    pln_watch *next; /* among those that are running */
    pln_group *group;
    pln_mpi_world world;
    _Atomic uint64_t rounds[PLN_CHANNELS];
    notice last;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool is_stopping;
    bool is_unused; /* MPI is done with this memory; set as the thread ends */
    peer peers[];
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pln_watch *running;
static _Atomic pid_t owner;

bool pln_fail_unreachable(pln_group *group, int rank) {
    pln_mpi_expect(PLN_MPI_HOPELESS);
    return pln_group_fail(group, "rank %d has died or is cut off: MPI cannot reach it from rank %d",
                          pln_mpi_blame(rank), group->rank);
}

static bool fail_silent(pln_group *group, int rank, double seconds) {
    pln_mpi_expect(PLN_MPI_HOPELESS);
    return pln_group_fail(group,
                          "rank %d has died or is cut off: rank %d has heard nothing for %g s",
                          rank, group->rank, seconds);
}

bool pln_watch_fail_late(const pln_watch *watch, int rank, const char *name, double seconds) {
    if (watch->peers[rank].silence > fmax(seconds / 2, 2 * TICKS_A_BEAT * longest_tick))
        return fail_silent(watch->group, rank, seconds);
    pln_mpi_expect(PLN_MPI_HOPELESS);
    return pln_group_fail_late(watch->group, rank, name, seconds);
}

/* Takes in all that a rank has sent. False if MPI fails. */
static bool hear(pln_watch *watch, int rank) {
    peer *p = &watch->peers[rank];
    while (!p->has_left) {
        if (!p->hearing &&
            !pln_mpi_receive(&watch->world, rank, TAG, &p->heard, sizeof p->heard, &p->hearing))
            return false;
        if (!pln_mpi_test(&p->hearing))
            return false;
        if (p->hearing)
            break;
        p->silence = 0;
        p->heard.message[sizeof p->heard.message - 1] = '\0';
        if (p->heard.kind == FAILED) {
            pln_mpi_expect((pln_mpi_outlook)p->heard.outlook);
            pln_group_note_failure(watch->group, p->heard.message);
        }
        p->has_left = p->heard.kind != ALIVE;
    }
    return true;
}

static bool beat(pln_watch *watch, int rank) {
    static const int64_t alive = ALIVE;
    pln_mpi_request *request = &watch->peers[rank].beat;
    return pln_mpi_test(request) &&
           (*request || pln_mpi_send(&watch->world, rank, TAG, &alive, sizeof alive, request));
}

/* Tells a rank that has left that nothing more will come, unless it has stopped listening. */
static bool answer(pln_watch *watch, int rank) {
    static const int64_t noted = NOTED;
    peer *p = &watch->peers[rank];
    return p->heard.outlook == PLN_MPI_HOPELESS ||
           pln_mpi_send(&watch->world, rank, TAG, &noted, sizeof noted, &p->farewell);
}

static bool keep_in_touch(pln_watch *watch, int rank, bool is_beat) {
    if (!hear(watch, rank))
        return false;
    return watch->peers[rank].has_left ? answer(watch, rank) : !is_beat || beat(watch, rank);
}

/* Silence is counted in ticks, so that a job which is suspended whole carries on afterwards. */
static void check_peers(pln_watch *watch, double tick, bool is_beat) {
    pln_group *group = watch->group;
    for (int rank = 0; rank < group->size; rank++) {
        peer *p = &watch->peers[rank];
        if (p->has_left && p->farewell) /* an answer moves only while MPI is called */
            (void)pln_mpi_test(&p->farewell);
        if (rank == group->rank || p->has_left)
            continue;
        p->silence = p->silence + tick;
        if (!keep_in_touch(watch, rank, is_beat))
            pln_fail_unreachable(group, rank);
        else if (p->silence > group->usual_timeout)
            fail_silent(group, rank, group->usual_timeout);
    }
}

bool pln_withdraw(pln_mpi_request *request, bool is_receive, double deadline) {
    bool is_sound = !is_receive || pln_mpi_cancel(request);
    double start = pln_host_seconds();
    while (is_sound && (is_sound = pln_mpi_test(request)) && *request &&
           pln_host_seconds() < deadline)
        pln_pause(pln_host_seconds() - start);
    return is_sound && !*request;
}

void pln_abandon(void *block) {
    static _Atomic(void *) abandoned;
    *(void **)block = atomic_exchange(&abandoned, block);
}

/* Once a rank is lost there is no waiting for the rest: this process lingers at exit instead. */
static void await_last_notices(pln_watch *watch) {
    const pln_group *group = watch->group;
    pln_timer timer = pln_timer_start(group->usual_timeout);
    while (pln_mpi_expect(PLN_MPI_SOUND) != PLN_MPI_HOPELESS) {
        bool is_sound = true, is_awaited = false;
        for (int rank = 0; rank < group->size; rank++) {
            if (rank == group->rank)
                continue;
            is_sound &= hear(watch, rank);
            is_awaited |= !watch->peers[rank].has_left;
        }
        if (!is_awaited)
            return;
        if (!is_sound || !pln_timer_is_running(&timer))
            pln_mpi_expect(PLN_MPI_HOPELESS);
        pln_pause(timer.waited);
    }
}

static void say_farewell(pln_watch *watch) {
    const pln_group *group = watch->group;
    watch->last.kind = group->has_failed ? FAILED : LEFT;
    for (int channel = 0; channel < PLN_CHANNELS; channel++)
        watch->last.rounds[channel] = watch->rounds[channel];
    if (watch->last.kind == FAILED)
        memcpy(watch->last.message, group->message, sizeof group->message);
    watch->last.outlook =
        pln_mpi_expect(watch->last.kind == FAILED ? PLN_MPI_DOUBTFUL : PLN_MPI_SOUND);
    for (int rank = 0; rank < group->size; rank++) {
        if (rank != group->rank && !watch->peers[rank].has_left)
            (void)pln_mpi_send(&watch->world, rank, TAG, &watch->last, sizeof watch->last,
                               &watch->peers[rank].farewell);
    }
    await_last_notices(watch);
    double deadline = pln_host_seconds() + farewell_seconds;
    watch->is_unused = true;
    for (peer *p = watch->peers; p < watch->peers + group->size; p++) {
        watch->is_unused &= pln_withdraw(&p->farewell, false, deadline);
        watch->is_unused &= pln_withdraw(&p->beat, false, deadline);
        watch->is_unused &= pln_withdraw(&p->hearing, true, deadline);
    }
}

/* False once there is nothing more to watch for. */
static bool sleep_a_tick(pln_watch *watch, double tick) {
    double deadline = pln_host_seconds() + tick;
    pthread_mutex_lock(&watch->lock);
    bool goes_on;
    while ((goes_on = !watch->is_stopping && !watch->group->has_failed) &&
           pln_condition_wait(&watch->woken, &watch->lock, deadline))
        continue;
    pthread_mutex_unlock(&watch->lock);
    return goes_on;
}

static void *keep_watch(void *argument) {
    pln_watch *watch = argument;
    double tick = fmin(longest_tick, watch->group->usual_timeout / (8 * TICKS_A_BEAT));
    for (uint64_t ticks = 0; sleep_a_tick(watch, tick); ticks++)
        check_peers(watch, tick, ticks % TICKS_A_BEAT == 0);
    say_farewell(watch);
    return NULL;
}

void pln_watch_wake(pln_watch *watch) {
    pthread_mutex_lock(&watch->lock);
    pthread_cond_signal(&watch->woken);
    pthread_mutex_unlock(&watch->lock);
}

/* The list's lock is held. */
static void end_thread(pln_watch *watch) {
    pthread_mutex_lock(&watch->lock);
    bool was_stopping = watch->is_stopping;
    watch->is_stopping = true;
    pthread_cond_signal(&watch->woken);
    pthread_mutex_unlock(&watch->lock);
    if (!was_stopping)
        pthread_join(watch->thread, NULL);
}

/* A process that exits leaves its groups. Handlers run last first, so MPI is still there. */
static void leave_at_exit(void) {
    if (getpid() != owner)
        return;
    pthread_mutex_lock(&list_lock);
    for (pln_watch *watch = running; watch; watch = watch->next)
        end_thread(watch);
    pthread_mutex_unlock(&list_lock);
}

pln_watch *pln_watch_start(pln_group *group, const pln_mpi_world *world) {
    pln_watch *watch = calloc(1, sizeof *watch + (size_t)group->size * sizeof(peer));
    if (!watch || !pln_condition_init(&watch->woken)) {
        free(watch);
        return NULL;
    }
    watch->group = group;
    watch->world = *world;
    watch->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&list_lock);
    if (!owner && atexit(leave_at_exit) == 0)
        owner = getpid();
    bool has_started = owner && pln_start_quiet_thread(&watch->thread, keep_watch, watch);
    if (has_started) {
        watch->next = running;
        running = watch;
    }
    pthread_mutex_unlock(&list_lock);
    if (has_started)
        return watch;
    free(watch);
    return NULL;
}

void pln_watch_stop(pln_watch *watch) {
    pthread_mutex_lock(&list_lock);
    end_thread(watch);
    pln_watch **place = &running;
    while (*place != watch)
        place = &(*place)->next;
    *place = watch->next;
    pthread_mutex_unlock(&list_lock);
    pthread_cond_destroy(&watch->woken);
    pthread_mutex_destroy(&watch->lock);
    if (watch->is_unused)
        free(watch);
    else
        pln_abandon(watch);
}

void pln_watch_count_round(pln_watch *watch, pln_channel channel) {
    watch->rounds[channel]++;
}

bool pln_watch_is_deserted(const pln_watch *watch, pln_channel channel, int rank) {
    const peer *p = &watch->peers[rank];
    return p->has_left && p->heard.rounds[channel] <= watch->rounds[channel];
}

/* NCCL has no deadlines: its calls and kernels wait for a lost rank until the communicator is
 * aborted. So each rank has a keeper thread, which makes the communicator, aborts it if the group
 * fails, and is never waited for without a limit. */
#include "backends/cuda/device/nccl.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "core/arguments.h"
#include "core/host.h"
#include "groups/waiting.h"

#define LIBRARY "libnccl.so.2"

enum { BYTES = 1 }; /* ncclUint8 */
static const double tick_seconds = 0.05, grace_seconds = 2;

typedef struct nccl_communicator *communicator;
typedef struct unique_id {
    char bytes[128];
} unique_id;

// clang-format off
#define FUNCTIONS(F)                                                                               \
    F(const char *, GetErrorString, int)                                                           \
    F(int, GetUniqueId, unique_id *)                                                               \
    F(int, CommInitRank, communicator *, int, unique_id, int)                                      \
    F(int, CommGetAsyncError, communicator, int *)                                                 \
    F(int, CommAbort, communicator)                                                                \
    F(int, CommDestroy, communicator)                                                              \
    F(int, GroupStart, void)                                                                       \
    F(int, GroupEnd, void)                                                                         \
    F(int, AllGather, const void *, void *, size_t, int, communicator, CUstream)                   \
    F(int, Broadcast, const void *, void *, size_t, int, int, communicator, CUstream)
// clang-format on

static struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments make a declaration
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    FUNCTIONS(MEMBER)
#undef MEMBER
    bool is_open, is_declined;
} nccl;

typedef enum stage { STARTING, RUNNING, ENDING, ENDED } stage;

/* The keeper and the group each have a reference. */
typedef struct carrier {
    atomic_int references;
    pln_device *device; /* with a reference */
    unique_id id;
    int rank, size;
    communicator communicator;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    pln_group *group; /* NULL once it has let go */
    stage now;
    double called_at; /* when the call to NCCL that is under way began, or 0 */
} carrier;

static void open_library(void) {
    const char *named = getenv("PLANISH_NCCL_LIBRARY");
    nccl.is_declined = named && strcmp(named, "none") == 0;
    void *library = nccl.is_declined ? NULL : dlopen(named && *named ? named : LIBRARY, RTLD_NOW);
    nccl.is_open = library != NULL;
#define FIND(result, name, ...)                                                                    \
    nccl.is_open = nccl.is_open && (*(void **)&nccl.name = dlsym(library, "nccl" #name));
    FUNCTIONS(FIND)
#undef FIND
}

static bool fail_group(pln_group *group, int error) {
    return pln_group_fail(group, "NCCL has failed on rank %d: %s", group->rank,
                          nccl.GetErrorString(error));
}

static void release(carrier *c) {
    if (atomic_fetch_sub(&c->references, 1) > 1)
        return;
    pln_device_free(c->device);
    pthread_cond_destroy(&c->changed);
    pthread_mutex_destroy(&c->lock);
    free(c);
}

/* The lock is held in these three. */
static void move_to(carrier *c, stage next) {
    c->now = next;
    pthread_cond_broadcast(&c->changed);
}

static void await_stage(carrier *c, stage wanted, double seconds) {
    double deadline = pln_host_seconds() + seconds;
    while (c->now < wanted && pln_condition_wait(&c->changed, &c->lock, deadline))
        continue;
}

/* True if the group ended sound. */
static bool keep_watch(carrier *c) {
    while (c->group && !c->group->has_failed) {
        int error = 0;
        if (!c->called_at && nccl.CommGetAsyncError(c->communicator, &error) == 0 && error)
            fail_group(c->group, error);
        else if (c->called_at && pln_host_seconds() - c->called_at > c->group->timeout)
            pln_group_fail(c->group, "a rank has stalled: rank %d waited %g s for it in NCCL",
                           c->rank, (double)c->group->timeout);
        else
            pln_condition_wait(&c->changed, &c->lock, pln_host_seconds() + tick_seconds);
    }
    return !c->group && c->now == RUNNING;
}

static void *keep(void *argument) {
    carrier *c = argument;
    pln_cuda_enter(c->device);
    int error = nccl.CommInitRank(&c->communicator, c->size, c->id, c->rank);
    pthread_mutex_lock(&c->lock);
    if (error && c->group)
        fail_group(c->group, error);
    if (!error && c->now == STARTING)
        move_to(c, RUNNING);
    bool is_sound = !error && keep_watch(c);
    move_to(c, ENDING);
    /* A call that outlasts this is stuck, and aborting is what ends it. */
    double deadline = pln_host_seconds() + grace_seconds;
    while (c->called_at && pln_condition_wait(&c->changed, &c->lock, deadline))
        continue;
    pthread_mutex_unlock(&c->lock);
    if (!error)
        (void)(is_sound ? nccl.CommDestroy : nccl.CommAbort)(c->communicator);
    pln_cuda_leave(PLN_OK);
    pthread_mutex_lock(&c->lock);
    move_to(c, ENDED);
    pthread_mutex_unlock(&c->lock);
    release(c);
    return NULL;
}

static pln_status start_keeper(pln_group *group, const unique_id *id) {
    carrier *c = malloc(sizeof *c);
    if (c)
        *c = (carrier){2,
                       .id = *id,
                       .rank = group->rank,
                       .size = group->size,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .group = group};
    if (!c || !pln_condition_init(&c->changed)) {
        free(c);
        return pln_fail_host_memory("cuda");
    }
    c->device = pln_device_retain(group->device);
    pthread_t thread;
    if (!pln_start_quiet_thread(&thread, keep, c)) {
        c->references = 1;
        release(c);
        return pln_fail(PLN_ERROR_MEMORY, "cuda: cannot start a thread for NCCL");
    }
    pthread_detach(thread);
    group->carrier = c;
    return PLN_OK;
}

static pln_status await_keeper(pln_group *group) {
    carrier *c = group->carrier;
    pthread_mutex_lock(&c->lock);
    await_stage(c, RUNNING, group->timeout);
    if (c->now == STARTING)
        pln_group_fail(group, "NCCL has not connected rank %d to the others within %g s",
                       group->rank, (double)group->timeout);
    pthread_mutex_unlock(&c->lock);
    return pln_group_status(group);
}

static pln_status make_id(int rank, unique_id *id) {
    if (!nccl.is_open)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "cannot open " LIBRARY ": install NCCL, or set PLANISH_NCCL_LIBRARY to its "
                        "library, or to \"none\" to go through host memory");
    int error = rank == 0 ? nccl.GetUniqueId(id) : 0;
    return error ? pln_fail(PLN_ERROR_DEVICE, "NCCL: %s", nccl.GetErrorString(error)) : PLN_OK;
}

/* NCCL refuses two ranks on one card. */
static bool share_a_card(pln_group *const *ranks, int count) {
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < i; j++) {
            if (ranks[i]->device->index == ranks[j]->device->index)
                return true;
        }
    }
    return false;
}

pln_status pln_cuda_connect(pln_group *const *ranks, int count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (share_a_card(ranks, count))
        return PLN_OK;
    pthread_once(&once, open_library);
    bool is_apart = count < ranks[0]->size;
    pln_status status = is_apart ? pln_group_match(ranks[0], "PLANISH_NCCL_LIBRARY",
                                                   &nccl.is_declined, sizeof nccl.is_declined)
                                 : PLN_OK;
    if (status != PLN_OK || nccl.is_declined)
        return status;
    unique_id id = {{0}};
    status = make_id(ranks[0]->rank, &id);
    if (is_apart && (status = pln_group_agree(ranks[0], status)) == PLN_OK)
        status = pln_group_broadcast(ranks[0], 0, &id, sizeof id);
    for (int i = 0; i < count && status == PLN_OK; i++)
        status = start_keeper(ranks[i], &id);
    for (int i = 0; i < count && status == PLN_OK; i++)
        status = await_keeper(ranks[i]);
    return status;
}

void pln_cuda_disconnect(pln_group *group) {
    carrier *c = group->carrier;
    pthread_mutex_lock(&c->lock);
    c->group = NULL;
    move_to(c, group->has_failed && c->now < ENDING ? ENDING : c->now);
    await_stage(c, ENDED, grace_seconds);
    pthread_mutex_unlock(&c->lock);
    release(c);
}

/* NCCL gathers only equal shares. Unequal ones are a broadcast each, in one launch. */
static int queue_exchange(const carrier *c, const pln_exchange *e, CUstream stream) {
    bool is_even = true;
    for (int rank = 1; rank < c->size; rank++)
        is_even &= pln_exchange_bytes(e, rank) == pln_exchange_bytes(e, 0);
    if (is_even)
        return nccl.AllGather(e->own, e->all, pln_exchange_bytes(e, 0), BYTES, c->communicator,
                              stream);
    int error = nccl.GroupStart();
    for (int rank = 0; rank < c->size && !error; rank++) {
        char *target = e->all + e->starts[rank];
        if (pln_exchange_bytes(e, rank) > 0)
            error =
                nccl.Broadcast(rank == c->rank ? e->own : target, target,
                               pln_exchange_bytes(e, rank), BYTES, rank, c->communicator, stream);
    }
    int ended = nccl.GroupEnd();
    return error ? error : ended;
}

/* False, and no call may begin, once the communicator is ending. */
static bool mark_call(carrier *c, bool begins) {
    pthread_mutex_lock(&c->lock);
    bool may_call = c->now == RUNNING;
    c->called_at = begins && may_call ? pln_host_seconds() : 0;
    if (!may_call)
        pthread_cond_broadcast(&c->changed);
    pthread_mutex_unlock(&c->lock);
    return may_call;
}

pln_status pln_nccl_exchange(pln_group *group, const pln_exchange *exchange, CUstream stream) {
    if (mark_call(group->carrier, true)) {
        int error = queue_exchange(group->carrier, exchange, stream);
        mark_call(group->carrier, false);
        if (error)
            fail_group(group, error);
    }
    return pln_group_status(group);
}

/* NCCL has no deadlines: its calls and kernels wait for a lost rank until the communicator is
 * aborted. So each rank has a keeper thread, which makes the communicator, aborts it if the group
 * fails, and is never waited for without a limit. */
#include "backends/cuda/device/nccl.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/arguments.h"
#include "core/checksum.h"
#include "core/host.h"
#include "groups/waiting.h"

#define LIBRARY "libnccl.so.2"

enum { BYTES = 1, CUDA_FAILED = 1 }; /* ncclUint8 and ncclUnhandledCudaError */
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
    bool is_calling, is_running; /* a call to NCCL is under way, or a run with its kernels */
    pln_timer call, run;
    CUevent run_ended;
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

/* The lock is held in these four. */
static void move_to(carrier *c, stage next) {
    c->now = next;
    pthread_cond_broadcast(&c->changed);
}

static void await_stage(carrier *c, stage wanted, double seconds) {
    pln_timer timer = pln_timer_start(seconds);
    while (c->now < wanted && pln_timer_wait(&timer, &c->changed, &c->lock))
        continue;
}

static void check_health(carrier *c) {
    int error = 0;
    c->is_running = c->is_running && pln_cu.cuEventQuery(c->run_ended) == CUDA_ERROR_NOT_READY;
    if (!c->is_calling && nccl.CommGetAsyncError(c->communicator, &error) == 0 && error)
        fail_group(c->group, error);
    else if (c->is_calling && !pln_timer_is_running(&c->call))
        pln_group_fail(c->group, "a rank has stalled: rank %d waited %g s for it in NCCL", c->rank,
                       c->call.limit);
    else if (c->is_running && !pln_timer_is_running(&c->run))
        pln_group_fail(c->group, "a GPU has stalled: rank %d waited %g s for a run to end", c->rank,
                       c->run.limit);
}

/* True if the group ended sound. */
static bool keep_watch(carrier *c) {
    while (c->group && !c->group->has_failed) {
        check_health(c);
        pln_condition_wait(&c->changed, &c->lock, pln_host_seconds() + tick_seconds);
    }
    return !c->group && c->now == RUNNING;
}

static void *keep(void *argument) {
    carrier *c = argument;
    pln_cuda_enter(c->device);
    bool has_event = pln_cu.cuEventCreate(&c->run_ended, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS;
    int error =
        has_event ? nccl.CommInitRank(&c->communicator, c->size, c->id, c->rank) : CUDA_FAILED;
    pthread_mutex_lock(&c->lock);
    if (error && c->group)
        fail_group(c->group, error);
    if (!error && c->now == STARTING)
        move_to(c, RUNNING);
    bool is_sound = !error && keep_watch(c);
    move_to(c, ENDING);
    /* A call that outlasts this is stuck, and aborting is what ends it. */
    double deadline = pln_host_seconds() + grace_seconds;
    while (c->is_calling && pln_condition_wait(&c->changed, &c->lock, deadline))
        continue;
    pthread_mutex_unlock(&c->lock);
    if (!error)
        (void)(is_sound ? nccl.CommDestroy : nccl.CommAbort)(c->communicator);
    if (has_event)
        pln_cu.cuEventDestroy(c->run_ended);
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

/* What NCCL tells cards apart by. */
static uint64_t identify_card(const pln_group *rank) {
    const pln_cuda *cuda = rank->device->state;
    const char *given = getenv("NCCL_HOSTID");
    char host[256] = "";
    CUuuid uuid = {{0}};
    (void)gethostname(host, sizeof host - 1);
    (void)pln_cu.cuDeviceGetUuid(&uuid, cuda->device);
    const char *name = given ? given : host;
    return pln_checksum(pln_checksum(0, name, strlen(name)), &uuid, sizeof uuid);
}

/* NCCL refuses two ranks on one card. `ranks` are the whole group, or else this process's one. */
static pln_status find_sharing(pln_group *const *ranks, int count, bool *share_a_card) {
    uint64_t own = identify_card(ranks[0]), cards[PLN_MAX_GROUP_SIZE] = {own};
    for (int i = 1; i < count; i++)
        cards[i] = identify_card(ranks[i]);
    pln_status status =
        count < ranks[0]->size ? pln_group_gather(ranks[0], &own, sizeof own, cards) : PLN_OK;
    for (int i = 0; i < ranks[0]->size; i++) {
        for (int j = 0; j < i; j++)
            *share_a_card |= cards[i] == cards[j];
    }
    return status;
}

pln_status pln_cuda_connect(pln_group *const *ranks, int count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool is_apart = count < ranks[0]->size, share_a_card = false;
    pln_status status = find_sharing(ranks, count, &share_a_card);
    if (status != PLN_OK || share_a_card)
        return status;
    pthread_once(&once, open_library);
    if (is_apart)
        status = pln_group_match(ranks[0], "PLANISH_NCCL_LIBRARY", &nccl.is_declined,
                                 sizeof nccl.is_declined);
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
    c->is_calling = begins && may_call;
    c->call = pln_timer_start(c->group->timeout);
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

void pln_nccl_watch_run(pln_group *group, CUstream stream) {
    carrier *c = group->carrier;
    pthread_mutex_lock(&c->lock);
    if (c->now == RUNNING && pln_cu.cuEventRecord(c->run_ended, stream) == CUDA_SUCCESS)
        c->is_running = true, c->run = pln_timer_start(group->timeout);
    pthread_mutex_unlock(&c->lock);
}

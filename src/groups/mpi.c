/* Any call to MPI may block for ever: starting and finalising until every process does the same,
 * and even MPI_Isend, as it tries to reach a process that has died. So one thread, the courier,
 * makes every call, and the others wait for it only as long as they choose. */
#include "groups/mpi.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/arguments.h"
#include "core/host.h"
#include "groups/waiting.h"

typedef struct pln_mpi_handle *handle;

#define COMM_WORLD ((handle)0x101)
#define ERRORS_RETURN ((handle)0x143)
#define BYTE ((handle)0x247)
enum { ABI_VERSION = 1, THREAD_FUNNELED = 1024, THREAD_MULTIPLE = 4096 };

#define LIBRARY "libmpi_abi.so.1"

/* When one process exits without finalising, mpiexec kills the rest. After a failure this is how
 * long they have to report it. */
static const double grace_seconds = 2;

static const double poll_seconds = 3e-5;

// clang-format off
#define FUNCTIONS(F)                                                                               \
    F(Abi_get_version, int *, int *)                                                               \
    F(Initialized, int *)                                                                          \
    F(Finalized, int *)                                                                            \
    F(Init_thread, int *, char ***, int, int *)                                                    \
    F(Query_thread, int *)                                                                         \
    F(Finalize, void)                                                                              \
    F(Comm_idup, handle, handle *, handle *)                                                       \
    F(Comm_set_errhandler, handle, handle)                                                         \
    F(Comm_rank, handle, int *)                                                                    \
    F(Comm_size, handle, int *)                                                                    \
    F(Isend, const void *, int, handle, int, int, handle, handle *)                                \
    F(Irecv, void *, int, handle, int, int, handle, handle *)                                      \
    F(Test, handle *, int *, void *)                                                               \
    F(Cancel, handle *)
// clang-format on

static struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator
#define MEMBER(name, ...) int (*name)(__VA_ARGS__);
    FUNCTIONS(MEMBER)
#undef MEMBER
} mpi;

typedef enum stage { UNOPENED, STARTING, RUNNING, BROKEN, FINALISING, FINALISED } stage;

/* A call for the courier. It works on a copy, since the caller may be gone by the time it ends. */
typedef struct errand {
    enum { DUPLICATE, DESCRIBE, SEND, RECEIVE, TEST, CANCEL } kind;
    pln_mpi_world world;
    int rank, tag, size;
    void *data;
    handle request;
} errand;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held in a call to MPI */
static pthread_cond_t changed;
static _Atomic stage now;
static pln_mpi_outlook outlook;
static pid_t owner;     /* of a library that we must finalise */
static double patience; /* for one call: the latest group's timeout */
static int stuck_rank = -1;

/* Callers take turns. Each posts an errand, and the courier counts it off. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static errand current;
static bool has_succeeded;
static _Atomic uint64_t posted, finished;

/* A Python environment has its MPI beside its mpiexec, where the loader does not look. */
static void *open_beside_launcher(void) {
    for (const char *folder = getenv("PATH"); folder && *folder; folder += *folder == ':') {
        int length = (int)strcspn(folder, ":");
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%.*s/mpiexec", length, folder);
        if (*folder == '/' && access(path, X_OK) == 0) {
            (void)snprintf(path, sizeof path, "%.*s/../lib/" LIBRARY, length, folder);
            return dlopen(path, RTLD_NOW);
        }
        folder += length;
    }
    return NULL;
}

static pln_status open_library(void) {
    const char *named = getenv("PLANISH_MPI_LIBRARY");
    bool is_named = named && *named;
    void *library = dlopen(is_named ? named : LIBRARY, RTLD_NOW);
    if (!library && is_named)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "PLANISH_MPI_LIBRARY: %s", dlerror());
    if (!library && !(library = open_beside_launcher()))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "cannot open " LIBRARY ": install an MPI with the standard ABI, such as "
                        "MPICH 5, or name its library in PLANISH_MPI_LIBRARY");
    bool is_whole = true;
#define FIND(name, ...) is_whole &= (*(void **)&mpi.name = dlsym(library, "MPI_" #name)) != NULL;
    FUNCTIONS(FIND)
#undef FIND
    int major = 0, minor = 0;
    if (!is_whole || mpi.Abi_get_version(&major, &minor) != 0 || major != ABI_VERSION)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s lacks version %d of MPI's standard ABI",
                        is_named ? named : LIBRARY, ABI_VERSION);
    return PLN_OK;
}

static void move_to(stage next) {
    now = next;
    pthread_cond_broadcast(&changed);
}

/* With no failure this waits as any MPI program does, since the others may have work left. */
static void finalise_at_exit(void) {
    if (getpid() != owner)
        return;
    pthread_mutex_lock(&lock);
    if (now == RUNNING && outlook != PLN_MPI_HOPELESS)
        move_to(FINALISING);
    while (now == FINALISING && outlook == PLN_MPI_SOUND)
        pthread_cond_wait(&changed, &lock);
    double deadline = pln_host_seconds() + grace_seconds;
    while (now != FINALISED && pln_condition_wait(&changed, &lock, deadline))
        continue;
    owner = 0;
    pthread_mutex_unlock(&lock);
}

/* The lock is held. Errands come in bursts, and most take less time than to sleep and wake. */
static void await_count(const _Atomic uint64_t *count, uint64_t wanted, double seconds) {
    pln_timer timer = pln_timer_start(seconds);
    pthread_mutex_unlock(&lock);
    double end = pln_host_seconds() + poll_seconds;
    while (*count < wanted && pln_host_seconds() < end && pln_yield())
        continue;
    pthread_mutex_lock(&lock);
    while (*count < wanted && now == RUNNING && pln_timer_wait(&timer, &changed, &lock))
        continue;
}

static int call_mpi(errand *e) {
    static handle duplicate; /* MPI may write it whenever the others arrive */
    pln_mpi_world *w = &e->world;
    int is_done = 0, error = 0;
    switch (e->kind) {
    case DUPLICATE:
        return mpi.Comm_idup(COMM_WORLD, &duplicate, &e->request);
    case DESCRIBE:
        w->communicator = duplicate;
        return mpi.Comm_set_errhandler(duplicate, ERRORS_RETURN) ||
               mpi.Comm_rank(duplicate, &w->rank) || mpi.Comm_size(duplicate, &w->size);
    case SEND:
        return mpi.Isend(e->data, e->size, BYTE, e->rank, e->tag, w->communicator, &e->request);
    case RECEIVE:
        return mpi.Irecv(e->data, e->size, BYTE, e->rank, e->tag, w->communicator, &e->request);
    case TEST:
        error = mpi.Test(&e->request, &is_done, NULL);
        e->request = is_done ? NULL : e->request;
        return error;
    default:
        return mpi.Cancel(&e->request);
    }
}

/* The lock is held, but for the calls. */
static void run_errands(void) {
    while (now == RUNNING) {
        await_count(&posted, finished + 1, 3600);
        if (posted == finished)
            continue;
        errand e = current;
        pthread_mutex_unlock(&lock);
        int error = call_mpi(&e);
        pthread_mutex_lock(&lock);
        current = e, has_succeeded = !error;
        finished++;
        pthread_cond_broadcast(&changed);
    }
}

/* MPI adds exit handlers as it starts, which expect it to have been finalised. The latest handler
 * runs first, so ours is added again after them. */
static bool initialise(void) {
    int level = 0;
    return mpi.Init_thread(NULL, NULL, THREAD_FUNNELED, &level) == 0 && level >= THREAD_FUNNELED &&
           mpi.Comm_set_errhandler(COMM_WORLD, ERRORS_RETURN) == 0 && atexit(finalise_at_exit) == 0;
}

static void *be_courier(void *is_started) {
    bool is_sound = is_started || initialise();
    pthread_mutex_lock(&lock);
    move_to(is_sound ? RUNNING : BROKEN);
    run_errands();
    if (now == FINALISING) {
        pthread_mutex_unlock(&lock);
        (void)mpi.Finalize();
        pthread_mutex_lock(&lock);
        move_to(FINALISED);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* False if the call fails, or does not return in time. After that, no call is made again. */
static bool ask_courier(errand *e) {
    pthread_mutex_lock(&turn);
    pthread_mutex_lock(&lock);
    bool is_sound = now == RUNNING && posted == finished;
    if (is_sound) {
        current = *e;
        posted++;
        pthread_cond_broadcast(&changed);
        await_count(&finished, posted, patience);
        if (finished < posted && now == RUNNING) {
            stuck_rank = e->kind == SEND ? e->rank : -1;
            outlook = PLN_MPI_HOPELESS;
            move_to(BROKEN);
        }
        is_sound = finished == posted && has_succeeded;
        *e = current;
    }
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&turn);
    e->request = is_sound ? e->request : NULL;
    return is_sound;
}

/* The program's own calls to MPI do not take turns with ours. */
static pln_status check_sharing(void) {
    int level = 0, is_finalised = 0;
    if (mpi.Finalized(&is_finalised) != 0 || is_finalised)
        return PLN_REFUSE("the program has finalised MPI");
    if (mpi.Query_thread(&level) != 0 || level < THREAD_MULTIPLE)
        return PLN_REFUSE("the program has initialised MPI without MPI_THREAD_MULTIPLE");
    return PLN_OK;
}

static pln_status start(void) {
    int is_started = 0;
    pln_status status = open_library();
    if (status == PLN_OK && mpi.Initialized(&is_started) == 0 && is_started)
        status = check_sharing();
    if (status != PLN_OK)
        return status;
    pthread_t thread;
    if (!pln_condition_init(&changed) || atexit(finalise_at_exit) != 0 ||
        !pln_start_quiet_thread(&thread, be_courier, is_started ? &mpi : NULL))
        return pln_fail(PLN_ERROR_MEMORY, "cannot start a thread for MPI");
    pthread_detach(thread);
    owner = is_started ? 0 : getpid();
    now = STARTING;
    return PLN_OK;
}

static pln_status fail_to_meet(double timeout) {
    pln_mpi_expect(PLN_MPI_HOPELESS);
    return pln_fail(PLN_ERROR_DEVICE, "not every rank has joined within %g s", timeout);
}

static pln_status duplicate_world(double timeout, pln_mpi_world *world) {
    static atomic_bool is_under_way; /* which it stays, if the others do not come */
    if (atomic_exchange(&is_under_way, true))
        return pln_fail(PLN_ERROR_DEVICE, "an earlier call is still waiting for the other ranks");
    errand e = {.kind = DUPLICATE};
    bool is_sound = ask_courier(&e);
    pln_timer timer = pln_timer_start(timeout);
    while (is_sound && (is_sound = pln_mpi_test(&e.request)) && e.request) {
        if (!pln_timer_is_running(&timer))
            return fail_to_meet(timeout);
        pln_pause(timer.waited);
    }
    e.kind = DESCRIBE;
    is_sound = is_sound && ask_courier(&e);
    is_under_way = false;
    *world = e.world;
    if (is_sound)
        return PLN_OK;
    pln_mpi_expect(PLN_MPI_HOPELESS);
    return pln_fail(PLN_ERROR_DEVICE, "MPI could not connect the ranks");
}

pln_status pln_mpi_connect(double timeout, pln_mpi_world *world) {
    pthread_mutex_lock(&lock);
    patience = timeout;
    pln_status status = now == UNOPENED ? start() : PLN_OK;
    pln_timer timer = pln_timer_start(timeout);
    while (now == STARTING && pln_timer_wait(&timer, &changed, &lock))
        continue;
    pthread_mutex_unlock(&lock);
    if (status != PLN_OK)
        return status;
    return now == STARTING ? fail_to_meet(timeout) : duplicate_world(timeout, world);
}

bool pln_mpi_send(const pln_mpi_world *world, int rank, int tag, const void *data, size_t size,
                  pln_mpi_request *request) {
    errand e = {SEND, *world, rank, tag, (int)size, .data = (void *)data};
    bool is_sound = ask_courier(&e);
    *request = e.request;
    return is_sound;
}

bool pln_mpi_receive(const pln_mpi_world *world, int rank, int tag, void *data, size_t size,
                     pln_mpi_request *request) {
    errand e = {RECEIVE, *world, rank, tag, (int)size, .data = data};
    bool is_sound = ask_courier(&e);
    *request = e.request;
    return is_sound;
}

bool pln_mpi_test(pln_mpi_request *request) {
    errand e = {TEST, .request = *request};
    bool is_sound = *request ? ask_courier(&e) : now == RUNNING;
    *request = e.request;
    return is_sound;
}

bool pln_mpi_cancel(pln_mpi_request *request) {
    return !*request || ask_courier(&(errand){CANCEL, .request = *request});
}

int pln_mpi_blame(int rank) {
    pthread_mutex_lock(&lock);
    rank = stuck_rank >= 0 ? stuck_rank : rank;
    pthread_mutex_unlock(&lock);
    return rank;
}

pln_mpi_outlook pln_mpi_expect(pln_mpi_outlook least) {
    pthread_mutex_lock(&lock);
    pln_mpi_outlook worst = outlook = least > outlook ? least : outlook;
    pthread_mutex_unlock(&lock);
    return worst;
}

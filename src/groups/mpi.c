/* Starting and finalising MPI block until every process does the same, with no deadline. So a
 * thread of its own does both, and callers wait for that thread only as long as they choose. */
#include "groups/mpi.h"

#include <dlfcn.h>
#include <limits.h>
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
enum { ABI_VERSION = 1, THREAD_SERIALIZED = 2048, THREAD_MULTIPLE = 4096 };

#define LIBRARY "libmpi_abi.so.1"

/* When one process exits without finalising, mpiexec kills the rest. After a failure this is how
 * long they have to report it. */
static const double grace_seconds = 2;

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

/* The lock also makes calls to MPI take turns. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static stage now;
static pln_mpi_outlook outlook;
static pid_t owner;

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
    while (now != FINALISED && now != BROKEN && pln_condition_wait(&changed, &lock, deadline))
        continue;
    owner = 0;
    pthread_mutex_unlock(&lock);
}

/* MPI adds exit handlers as it starts, which expect it to have been finalised. The latest handler
 * runs first, so ours is added again after them. */
static void *start_and_finalise(void *unused) {
    int level = 0;
    bool has_started =
        mpi.Init_thread(NULL, NULL, THREAD_SERIALIZED, &level) == 0 && level >= THREAD_SERIALIZED &&
        mpi.Comm_set_errhandler(COMM_WORLD, ERRORS_RETURN) == 0 && atexit(finalise_at_exit) == 0;
    pthread_mutex_lock(&lock);
    move_to(has_started ? RUNNING : BROKEN);
    while (now == RUNNING)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    if (has_started) {
        (void)mpi.Finalize();
        pthread_mutex_lock(&lock);
        move_to(FINALISED);
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

/* The program's own calls to MPI do not take turns with ours. */
static pln_status share_with_program(void) {
    int level = 0, is_finalised = 0;
    if (mpi.Finalized(&is_finalised) != 0 || is_finalised)
        return PLN_REFUSE("the program has finalised MPI");
    if (mpi.Query_thread(&level) != 0 || level < THREAD_MULTIPLE)
        return PLN_REFUSE("the program has initialised MPI without MPI_THREAD_MULTIPLE");
    now = RUNNING;
    return PLN_OK;
}

static pln_status start(void) {
    pln_status status = open_library();
    int is_started = 0;
    if (status != PLN_OK)
        return status;
    if (mpi.Initialized(&is_started) == 0 && is_started)
        return share_with_program();
    pthread_t thread;
    owner = getpid();
    if (!pln_condition_init(&changed) || atexit(finalise_at_exit) != 0 ||
        !pln_start_quiet_thread(&thread, start_and_finalise, NULL))
        return pln_fail(PLN_ERROR_MEMORY, "cannot start a thread for MPI");
    pthread_detach(thread);
    now = STARTING;
    return PLN_OK;
}

static pln_status fail_to_meet(double timeout) {
    outlook = PLN_MPI_HOPELESS;
    return pln_fail(PLN_ERROR_DEVICE, "not every rank has joined within %g s", timeout);
}

/* The lock is held, but for the pauses. */
static pln_status duplicate_world(double timeout, pln_mpi_world *world) {
    /* MPI may write to these whenever the others arrive, even after we have given up. */
    static handle communicator, request;
    if (request)
        return pln_fail(PLN_ERROR_DEVICE, "an earlier call is still waiting for the other ranks");
    int error = mpi.Comm_idup(COMM_WORLD, &communicator, &request), is_done = 0;
    double start_time = pln_host_seconds();
    while (!error && now == RUNNING && !(error = mpi.Test(&request, &is_done, NULL)) && !is_done) {
        double waited = pln_host_seconds() - start_time;
        if (waited > timeout)
            return fail_to_meet(timeout);
        pthread_mutex_unlock(&lock);
        pln_pause(waited);
        pthread_mutex_lock(&lock);
    }
    request = NULL;
    world->communicator = communicator;
    if (error || !is_done || mpi.Comm_set_errhandler(communicator, ERRORS_RETURN) ||
        mpi.Comm_rank(communicator, &world->rank) || mpi.Comm_size(communicator, &world->size)) {
        outlook = PLN_MPI_HOPELESS;
        return pln_fail(PLN_ERROR_DEVICE, "MPI could not connect the ranks");
    }
    return PLN_OK;
}

pln_status pln_mpi_connect(double timeout, pln_mpi_world *world) {
    pthread_mutex_lock(&lock);
    pln_status status = now == UNOPENED ? start() : PLN_OK;
    double deadline = pln_host_seconds() + timeout;
    while (now == STARTING && pln_condition_wait(&changed, &lock, deadline))
        continue;
    if (status == PLN_OK)
        status = now == RUNNING    ? duplicate_world(timeout, world)
                 : now == STARTING ? fail_to_meet(timeout)
                                   : pln_fail(PLN_ERROR_DEVICE, "MPI could not be started");
    pthread_mutex_unlock(&lock);
    return status;
}

bool pln_mpi_send(const pln_mpi_world *world, int rank, int tag, const void *data, size_t size,
                  pln_mpi_request *request) {
    pthread_mutex_lock(&lock);
    bool is_sound = now == RUNNING &&
                    mpi.Isend(data, (int)size, BYTE, rank, tag, world->communicator, request) == 0;
    pthread_mutex_unlock(&lock);
    *request = is_sound ? *request : NULL;
    return is_sound;
}

bool pln_mpi_receive(const pln_mpi_world *world, int rank, int tag, void *data, size_t size,
                     pln_mpi_request *request) {
    pthread_mutex_lock(&lock);
    bool is_sound = now == RUNNING &&
                    mpi.Irecv(data, (int)size, BYTE, rank, tag, world->communicator, request) == 0;
    pthread_mutex_unlock(&lock);
    *request = is_sound ? *request : NULL;
    return is_sound;
}

bool pln_mpi_test(pln_mpi_request *request) {
    if (!*request)
        return true;
    int is_done = 0;
    pthread_mutex_lock(&lock);
    bool is_sound = now == RUNNING && mpi.Test(request, &is_done, NULL) == 0;
    pthread_mutex_unlock(&lock);
    *request = is_sound && !is_done ? *request : NULL;
    return is_sound;
}

bool pln_mpi_cancel(pln_mpi_request *request) {
    pthread_mutex_lock(&lock);
    bool is_sound = !*request || (now == RUNNING && mpi.Cancel(request) == 0);
    pthread_mutex_unlock(&lock);
    return is_sound;
}

pln_mpi_outlook pln_mpi_expect(pln_mpi_outlook least) {
    pthread_mutex_lock(&lock);
    pln_mpi_outlook worst = outlook = least > outlook ? least : outlook;
    pthread_mutex_unlock(&lock);
    return worst;
}

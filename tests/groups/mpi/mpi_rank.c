/* One process of test_mpi.py or test_nccl.py: mpi_rank SCENE TIMEOUT DEVICE. It prints how
 * things ended for it. In most scenes rank 1 misbehaves. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../checks.h"

static const char *scene;

static bool is(const char *name) {
    return strcmp(scene, name) == 0;
}

static pln_status check_all(pln_group *group) {
    const char *problem = every_collective(group);
    if (!problem)
        problem = shares_make_the_whole(group);
    return problem ? pln_fail(PLN_ERROR_ARGUMENT, "%s (%s)", problem, pln_last_error()) : PLN_OK;
}

/* The leader is away for longer than the timeout. */
static pln_status idle(pln_group *group, double timeout) {
    if (pln_group_rank(group) == 0)
        sleep_seconds(1.5 * timeout);
    clock_t before = clock();
    pln_status status = pln_group_broadcast(group, 0, NULL, 0);
    printf("share of a core: %.3f\n",
           (double)(clock() - before) / CLOCKS_PER_SEC / (1.5 * timeout));
    return status;
}

static pid_t processes[2];
static atomic_bool has_resumed;

static bool is_stopped(pid_t process) {
    char path[64], line[256] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    FILE *file = fopen(path, "r");
    bool is_read = file && fgets(line, sizeof line, file);
    if (file)
        (void)fclose(file);
    return is_read && strstr(line, ") T ");
}

static void *resume_later(void *unused) {
    sleep_seconds(2); /* longer than a rank waits for a send alone */
    has_resumed = true;
    (void)kill(processes[1], SIGCONT);
    return unused;
}

/* Rank 0 leaves while rank 1 cannot hear of it. */
static pln_status leave_unheard(pln_group **group) {
    pid_t own = getpid();
    pln_status status = pln_group_gather(*group, &own, sizeof own, processes);
    if (status != PLN_OK)
        return status;
    if (pln_group_rank(*group) == 1)
        return raise(SIGSTOP) == 0 ? PLN_OK : pln_fail(PLN_ERROR_DEVICE, "cannot stop");
    while (!is_stopped(processes[1]))
        sleep_seconds(0.01);
    pthread_t thread;
    if (pthread_create(&thread, NULL, resume_later, NULL) != 0)
        return pln_fail(PLN_ERROR_MEMORY, "cannot start a thread");
    pln_group_free(*group);
    *group = NULL;
    bool has_waited = has_resumed;
    pthread_join(thread, NULL);
    return has_waited ? PLN_OK : pln_fail(PLN_ERROR_DEVICE, "gone while rank 1 may send to it");
}

/* Rank 1 stops with a run under way, so that on a GPU the others' kernels wait. */
static pln_status stop_in_a_run(pln_group *group) {
    pln_tensor *x = NULL;
    pln_program *program = NULL;
    pln_ticket ticket = 0;
    pln_status status = pln_tensor_new(pln_group_device(group), PLN_F32, PLN_SHAPE(4), NULL, &x);
    pln_graph *g = pln_graph_new(pln_group_device(group));
    for (int i = 0; i < 32; i++)
        pln_all_reduce(g, group, pln_input(g, x));
    if (status == PLN_OK)
        status = pln_compile(g, NULL, &program);
    if (status == PLN_OK)
        status = pln_submit(program, &ticket);
    if (status == PLN_OK && pln_group_rank(group) == 1)
        (void)raise(SIGSTOP);
    (void)pln_device_wait(pln_group_device(group));
    if (status == PLN_OK)
        status = pln_wait(program, ticket);
    pln_program_free(program);
    pln_graph_free(g);
    pln_tensor_free(x);
    return status;
}

static pln_status misbehave(pln_group *group) {
    if (is("dies") || is("leader-dies"))
        (void)raise(SIGKILL);
    if (is("stops"))
        (void)raise(SIGSTOP);
    while (is("stalls"))
        pause();
    if (is("exits"))
        exit(0);
    if (is("aborts"))
        pln_group_abort(group, "no room");
    return is("leaves") ? PLN_OK : reduce_once(group, 4000);
}

static pln_status play(pln_group *group, double timeout) {
    if (is("alike"))
        return check_all(group);
    pln_status status = reduce_once(group, 4);
    if (status != PLN_OK || (status = pln_group_agree(group, PLN_OK)) != PLN_OK)
        return status;
    if (is("staggered")) { /* heartbeats go to ranks that have left */
        sleep_seconds(0.25 * pln_group_rank(group));
        return PLN_OK;
    }
    if (is("idle"))
        return idle(group, timeout);
    if (is("stops-running"))
        return stop_in_a_run(group);
    if (pln_group_rank(group) == 1)
        return misbehave(group);
    return is("leader-dies") ? pln_group_broadcast(group, 1, NULL, 0) : reduce_once(group, 4);
}

int main(int count, char **arguments) {
    pln_placement placement;
    if (count != 4 || pln_group_placement(&placement) != PLN_OK)
        return 2;
    scene = arguments[1];
    while (is("never-joins") && placement.rank == 1)
        pause();
    /* With -disable-auto-cleanup, this is how MPICH's mpiexec says that a process has died. */
    (void)signal(SIGUSR1, SIG_IGN);
    pln_group_options options = {.timeout_seconds = strtod(arguments[2], NULL)};
    pln_device *device = NULL;
    pln_group *group = NULL;
    pln_status status = pln_device_open(arguments[3], &(pln_device_options){.threads = 1}, &device);
    /* Starting MPI may take a busy machine longer than a test's timeout. */
    if (status == PLN_OK && options.timeout_seconds > 0 && !is("never-joins"))
        status = pln_group_join(device, NULL, &group);
    pln_group_free(group);
    if (status == PLN_OK)
        status = pln_group_join(device, &options, &group);
    if (status == PLN_OK)
        status = is("unheard") ? leave_unheard(&group) : play(group, options.timeout_seconds);
    printf("%d of %d: %s\n", placement.rank, placement.size, status ? pln_last_error() : "ok");
    (void)fflush(stdout);
    pln_group_free(group);
    pln_device_free(device);
    return status != PLN_OK;
}

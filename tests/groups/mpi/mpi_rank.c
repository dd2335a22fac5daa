/* One process of tests/python/project/test_mpi.py: mpi_rank SCENE TIMEOUT DEVICE. It prints how
 * things ended for it. In most scenes rank 1 misbehaves. */
#include <signal.h>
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

static pln_status check_all(pln_group *group, bool is_of_one_kind) {
    const char *problem = every_collective(group);
    if (!problem && is_of_one_kind)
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
    if (is("alike") || is("unlike"))
        return check_all(group, is("alike"));
    pln_status status = reduce_once(group, 4);
    if (status != PLN_OK || (status = pln_group_agree(group, PLN_OK)) != PLN_OK)
        return status;
    if (is("staggered")) { /* heartbeats go to ranks that have left */
        sleep_seconds(0.25 * pln_group_rank(group));
        return PLN_OK;
    }
    if (is("idle"))
        return idle(group, timeout);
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
        status = play(group, options.timeout_seconds);
    printf("%d of %d: %s\n", placement.rank, placement.size, status ? pln_last_error() : "ok");
    (void)fflush(stdout);
    pln_group_free(group);
    pln_device_free(device);
    return status != PLN_OK;
}

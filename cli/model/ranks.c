#include "model/ranks.h"

#include "common/arithmetic.h"
#include "support/try.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { NAME_SIZE = 64 };

static pln_group *processes;
static bool has_started;

/* Why this process has no device, kept until the others can be told. */
static struct {
    pln_status status;
    char message[512];
} opening;

typedef struct names {
    char items[PLN_MAX_GROUP_SIZE][NAME_SIZE];
    int count, cpus;
} names;

static pln_status split_names(const char *list, names *all) {
    all->count = all->cpus = 0;
    for (const char *at = list ? list : "auto";; at++) {
        size_t length = strcspn(at, ",");
        if (all->count == PLN_MAX_GROUP_SIZE)
            return pln_fail(PLN_ERROR_LIMIT, "--device takes at most %d devices",
                            PLN_MAX_GROUP_SIZE);
        char *name = all->items[all->count++];
        snprintf(name, NAME_SIZE, "%.*s", (int)pln_min(length, NAME_SIZE), at);
        all->cpus += strcmp(name, "cpu") == 0;
        at += length;
        if (!*at)
            return PLN_OK;
    }
}

/* Opens one of `sharers` devices that would each take all of these threads if it were the CPU. */
static pln_status open_part(const char *name, pln_device_options options, int sharers,
                            pln_device **device) {
    pln_device_info info;
    PLN_TRY(pln_device_open(name, &options, device));
    if (sharers < 2 || pln_device_describe(*device, &info) || info.kind != PLN_DEVICE_CPU)
        return PLN_OK;
    pln_device_free(*device);
    options.threads = pln_max(info.threads / sharers, 1);
    return pln_device_open(name, &options, device);
}

pln_status cli_open_ranks(const cli_call *call, cli_ranks *ranks) {
    *ranks = (cli_ranks){.ranks = {.group = processes, .split = call->split}};
    if (processes) {
        ranks->device = pln_group_device(processes);
        return PLN_OK;
    }
    names all;
    PLN_TRY(split_names(call->device_name, &all));
    for (int i = 0; i < all.count; i++)
        PLN_TRY(open_part(all.items[i], call->device, all.cpus, &ranks->opened[i]));
    ranks->device = ranks->opened[0];
    ranks->ranks.devices = ranks->opened;
    ranks->ranks.device_count = (size_t)all.count;
    ranks->ranks.timeout_seconds = call->rank_timeout;
    return PLN_OK;
}

void cli_close_ranks(cli_ranks *ranks) {
    for (int i = 0; i < PLN_MAX_GROUP_SIZE; i++)
        pln_device_free(ranks->opened[i]);
    *ranks = (cli_ranks){0};
}

/* Where the name leaves the choice open, a machine's processes take its GPUs in turn. */
static void choose_gpu(int local_rank, char name[NAME_SIZE]) {
    bool is_auto = strcmp(name, "auto") == 0;
    pln_device_info present[PLN_MAX_GROUP_SIZE];
    size_t count = 0, found = 0, fitting[PLN_MAX_GROUP_SIZE];
    if (strcmp(name, "cpu") == 0 || strchr(name, ':') ||
        pln_device_list(present, PLN_MAX_GROUP_SIZE, &count))
        return;
    for (size_t i = 0; i < pln_min(count, PLN_MAX_GROUP_SIZE); i++)
        if (is_auto ? present[i].kind == present[0].kind
                    : strncmp(present[i].name, name, strlen(name)) == 0 &&
                          present[i].name[strlen(name)] == ':')
            fitting[found++] = i;
    if (found)
        snprintf(name, NAME_SIZE, "%s", present[fitting[(size_t)local_rank % found]].name);
}

static pln_status open_own_device(const cli_call *call, const pln_placement *place,
                                  pln_device **device) {
    names all;
    PLN_TRY(split_names(call->device_name, &all));
    if (all.count > 1 && all.count != place->local_size)
        return pln_fail(
            PLN_ERROR_ARGUMENT,
            "--device lists %d devices, but mpiexec started %d processes on this machine",
            all.count, place->local_size);
    char *name = all.items[place->local_rank % all.count];
    if (all.count == 1)
        choose_gpu(place->local_rank, name);
    int sharers = call->device.threads ? 1 : all.count > 1 ? all.cpus : place->local_size;
    return open_part(name, call->device, sharers, device);
}

pln_status cli_join_processes(const cli_call *call, int *rank) {
    pln_placement place;
    *rank = 0;
    PLN_TRY(pln_group_placement(&place));
    if (place.size == 1)
        return PLN_OK;
    *rank = place.rank;
    (void)signal(SIGUSR1, SIG_IGN); /* how MPICH's launcher says that a rank has died */
    pln_device *device = NULL;
    pln_group_options options = {.timeout_seconds = call->rank_timeout};
    pln_status status = opening.status = open_own_device(call, &place, &device);
    if (status) { /* it joins all the same, or the others would wait and never hear why */
        snprintf(opening.message, sizeof opening.message, "%s", pln_last_error());
        status = pln_device_open("reference", NULL, &device);
    }
    if (!status)
        status = pln_group_join(device, &options, &processes);
    pln_device_free(device);
    return status;
}

pln_status cli_start_processes(bool *starts) {
    has_started = true;
    if (!processes)
        return PLN_OK;
    PLN_TRY(pln_group_broadcast(processes, 0, starts, sizeof *starts));
    if (!*starts)
        return PLN_OK;
    return pln_group_agree(
        processes, opening.status ? pln_fail(opening.status, "%s", opening.message) : PLN_OK);
}

void cli_leave_processes(void) {
    if (!has_started)
        cli_start_processes(&(bool){false});
    pln_group_free(processes);
    processes = NULL;
}

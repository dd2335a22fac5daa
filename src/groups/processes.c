/* Ranks that are processes. An exchange goes in rounds, in each of which every rank sends every
 * other one packet: its label, and the next piece of its bytes.
 *
 * MPI's own collectives would not do. They cannot be given up, and do not say whom they wait for.
 * And since not even a send can be withdrawn, MPI sees only memory that can be left to it. */
#include <stdlib.h>
#include <string.h>

#include "common/arithmetic.h"
#include "core/arguments.h"
#include "core/host.h"
#include "groups/waiting.h"
#include "groups/watch.h"

enum { PIECE_BYTES = 512 << 10 };

typedef struct packet {
    pln_label label;
    char piece[PIECE_BYTES];
} packet;

/* One rank on one channel. In this rank's own, the packet is the one that it sends. */
typedef struct lane {
    pln_mpi_request sending, receiving;
    packet packet;
} lane;

typedef struct network {
    void *next_abandoned;
    pln_mpi_world world;
    _Atomic(pln_watch *) watch;
    lane lanes[];
} network;

static lane *lanes_of(const pln_group *group, pln_channel channel) {
    return ((network *)group->link)->lanes + (size_t)channel * (size_t)group->size;
}

static size_t piece_bytes(const pln_exchange *e, int rank, size_t done) {
    size_t bytes = pln_exchange_bytes(e, rank);
    return bytes > done ? pln_min(bytes - done, (size_t)PIECE_BYTES) : 0;
}

static bool begin_round(pln_group *group, const pln_exchange *e, size_t done) {
    const pln_mpi_world *world = &((network *)group->link)->world;
    lane *lanes = lanes_of(group, e->channel);
    packet *own = &lanes[group->rank].packet;
    size_t bytes = piece_bytes(e, group->rank, done);
    own->label = e->label;
    if (bytes > 0)
        memcpy(own->piece, e->all + e->starts[group->rank] + done, bytes);
    /* Each starts with its neighbour, so that not all send to one rank at once. */
    for (int step = 1; step < group->size; step++) {
        int rank = (group->rank + step) % group->size, tag = (int)e->channel;
        lane *l = &lanes[rank];
        if (!pln_mpi_receive(world, rank, tag, &l->packet, sizeof l->packet, &l->receiving) ||
            !pln_mpi_send(world, rank, tag, own, sizeof own->label + bytes, &l->sending))
            return pln_fail_unreachable(group, rank);
    }
    return true;
}

/* Sets `awaited` to a rank that is not done, if there is one. */
static bool poll_round(pln_group *group, const pln_exchange *e, int *awaited) {
    const pln_watch *watch = ((network *)group->link)->watch;
    lane *lanes = lanes_of(group, e->channel);
    *awaited = PLN_NO_RANK;
    for (int rank = group->size - 1; rank >= 0; rank--) {
        lane *l = &lanes[rank];
        if (!pln_mpi_test(&l->receiving) || !pln_mpi_test(&l->sending))
            return pln_fail_unreachable(group, rank);
        if (!l->receiving && !l->sending)
            continue;
        if (pln_watch_is_deserted(watch, e->channel, rank))
            return pln_group_fail_left(group, rank, e->label.name);
        *awaited = rank;
    }
    return true;
}

static bool await_round(pln_group *group, const pln_exchange *e, int leader) {
    const lane *lanes = lanes_of(group, e->channel);
    double start = pln_host_seconds();
    pln_timer timer = pln_timer_start(group->timeout);
    int awaited;
    while (poll_round(group, e, &awaited)) {
        if (awaited == PLN_NO_RANK || group->has_failed)
            return awaited == PLN_NO_RANK;
        if (leader != PLN_NO_RANK && lanes[leader].receiving)
            timer = pln_timer_start(group->timeout);
        else if (!pln_timer_is_running(&timer))
            return pln_watch_fail_late(((network *)group->link)->watch, awaited, e->label.name,
                                       group->timeout);
        pln_pause(pln_host_seconds() - start);
    }
    return false;
}

static bool end_round(pln_group *group, const pln_exchange *e, size_t done) {
    const lane *lanes = lanes_of(group, e->channel);
    for (int rank = 0; rank < group->size; rank++) {
        if (!pln_group_check_label(group, &e->label, rank, &lanes[rank].packet.label))
            return false;
        size_t bytes = piece_bytes(e, rank, done);
        if (rank != group->rank && bytes > 0)
            memcpy(e->all + e->starts[rank] + done, lanes[rank].packet.piece, bytes);
    }
    pln_watch_count_round(((network *)group->link)->watch, e->channel);
    return true;
}

static bool exchange(pln_group *group, const pln_exchange *e) {
    size_t most = 1;
    for (int rank = 0; rank < group->size; rank++)
        most = pln_max(most, pln_exchange_bytes(e, rank));
    for (size_t done = 0; done < most; done += PIECE_BYTES) {
        if (!begin_round(group, e, done) ||
            !await_round(group, e, done == 0 ? e->leader : PLN_NO_RANK) ||
            !end_round(group, e, done))
            return false;
    }
    return true;
}

static void announce(pln_group *group, const char *message) {
    (void)message;
    pln_watch *watch = ((network *)group->link)->watch;
    if (watch)
        pln_watch_wake(watch);
}

/* A sound group has no request left. */
static void leave(pln_group *group) {
    network *net = group->link;
    if (net->watch)
        pln_watch_stop(net->watch);
    if (!group->has_failed) {
        free(net);
        return;
    }
    pln_mpi_expect(PLN_MPI_DOUBTFUL);
    for (int i = 0; i < PLN_CHANNELS * group->size; i++) {
        (void)pln_withdraw(&net->lanes[i].receiving, true, 0);
        (void)pln_withdraw(&net->lanes[i].sending, false, 0);
    }
    pln_abandon(net);
}

static pln_status check_world(const pln_mpi_world *world) {
    pln_placement placement;
    if (pln_group_placement(&placement) == PLN_OK && placement.size > 1 && world->size == 1)
        return pln_fail(PLN_ERROR_DEVICE,
                        "mpiexec started %d processes, but MPI finds this one alone: the two are "
                        "from different MPIs",
                        placement.size);
    if (world->size > PLN_MAX_GROUP_SIZE)
        return pln_fail(PLN_ERROR_LIMIT, "there are %d processes, expected at most %d", world->size,
                        PLN_MAX_GROUP_SIZE);
    return PLN_OK;
}

static pln_status link_processes(pln_group *group) {
    static const pln_transport transport = {exchange, announce, leave};
    pln_mpi_world world;
    pln_status status = pln_mpi_connect(group->timeout, &world);
    if (status != PLN_OK || (status = check_world(&world)) != PLN_OK)
        return status;
    network *net = calloc(1, sizeof *net + PLN_CHANNELS * (size_t)world.size * sizeof(lane));
    if (net) {
        net->world = world;
        group->rank = world.rank;
        group->size = world.size;
        group->link = net;
        group->transport = &transport;
        net->watch = pln_watch_start(group, &world);
    }
    if (!net || !net->watch) {
        pln_mpi_expect(PLN_MPI_HOPELESS);
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    }
    return pln_group_connect(&group, 1);
}

pln_status pln_group_join(pln_device *device, const pln_group_options *options, pln_group **group) {
    if (!group)
        return pln_fail_null("group_join", "group");
    *group = NULL;
    pln_group *made = NULL;
    pln_status status = pln_group_create("group_join", device, options, &made);
    if (status != PLN_OK)
        return status;
    status = link_processes(made);
    if (status != PLN_OK) {
        pln_group_free(made);
        return pln_fail(status, "group_join: %s", pln_last_error());
    }
    *group = made;
    return PLN_OK;
}

/* Ranks that are threads of one process. They meet, copy from each other's memory, and part.
 *
 * Only meeting can fail. Parting has no deadline: the others are only copying, from memory that a
 * rank must not take back before they are done. */
#include <stdlib.h>
#include <string.h>

#include "core/arguments.h"
#include "core/host.h"
#include "groups/group.h"
#include "groups/waiting.h"

/* Ranks in step arrive within microseconds of each other, far sooner than a sleeper wakes. */
static const double poll_seconds = 2e-4;

typedef struct barrier {
    uint64_t present; /* a bit a rank */
    _Atomic uint64_t openings;
} barrier;

typedef struct meeting {
    barrier arrival, parting;
    const pln_exchange *posts[PLN_MAX_GROUP_SIZE];
} meeting;

typedef struct hub {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t everyone, gone;
    uint64_t withdrawn;                   /* those that came, and gave up waiting */
    pln_group *ranks[PLN_MAX_GROUP_SIZE]; /* NULL for those that are gone */
    meeting meetings[PLN_CHANNELS];
} hub;

static uint64_t bit(int rank) {
    return (uint64_t)1 << rank;
}

/* These three are called with the lock held. The first returns the opening to wait for. */
static uint64_t enter(hub *h, barrier *b, int rank) {
    uint64_t opening = b->openings + 1;
    b->present |= bit(rank);
    if (b->present == h->everyone) {
        b->present = 0;
        b->openings = opening;
        pthread_cond_broadcast(&h->changed);
    }
    return opening;
}

static void poll_briefly(hub *h, const barrier *b, uint64_t opening) {
    if (b->openings >= opening)
        return;
    pthread_mutex_unlock(&h->lock);
    double end = pln_host_seconds() + poll_seconds;
    while (b->openings < opening && pln_host_seconds() < end && pln_yield())
        continue;
    pthread_mutex_lock(&h->lock);
}

/* False if the barrier stays shut. Time counts only once the leader is in. */
static bool await_arrivals(pln_group *group, const barrier *b, uint64_t opening, int leader) {
    hub *h = group->link;
    pln_timer timer = pln_timer_start(group->timeout);
    while (b->openings < opening && !group->has_failed && !h->gone) {
        bool is_patient = leader != PLN_NO_RANK && !(b->present & bit(leader));
        if (!pln_timer_wait(&timer, &h->changed, &h->lock) && !is_patient)
            return false;
        if (is_patient)
            timer = pln_timer_start(group->timeout);
    }
    return b->openings >= opening;
}

static bool arrive(pln_group *group, meeting *m, const pln_exchange *own) {
    hub *h = group->link;
    pthread_mutex_lock(&h->lock);
    m->posts[group->rank] = own;
    uint64_t opening = enter(h, &m->arrival, group->rank);
    poll_briefly(h, &m->arrival, opening);
    bool has_met = await_arrivals(group, &m->arrival, opening, own->leader);
    uint64_t gone = h->gone, absent = h->everyone & ~m->arrival.present;
    if (absent & ~h->withdrawn)
        absent &= ~h->withdrawn;
    if (!has_met) { /* so that it never opens with this rank's memory gone */
        m->arrival.present &= ~bit(group->rank);
        h->withdrawn |= bit(group->rank);
    }
    pthread_mutex_unlock(&h->lock);
    if (has_met)
        return true;
    if (gone)
        return pln_group_fail_left(group, __builtin_ctzll(gone), own->label.name);
    return pln_group_fail_late(group, __builtin_ctzll(absent), own->label.name, group->timeout);
}

static void part(pln_group *group, meeting *m) {
    hub *h = group->link;
    pthread_mutex_lock(&h->lock);
    uint64_t opening = enter(h, &m->parting, group->rank);
    poll_briefly(h, &m->parting, opening);
    while (m->parting.openings < opening)
        pthread_cond_wait(&h->changed, &h->lock);
    pthread_mutex_unlock(&h->lock);
}

static bool exchange(pln_group *group, const pln_exchange *own) {
    meeting *m = &((hub *)group->link)->meetings[own->channel];
    if (!arrive(group, m, own))
        return false;
    bool is_agreed = true;
    for (int rank = 0; rank < group->size && is_agreed; rank++)
        is_agreed = pln_group_check_label(group, &own->label, rank, &m->posts[rank]->label);
    for (int rank = 0; rank < group->size && is_agreed; rank++) {
        size_t start = own->starts[rank], bytes = pln_exchange_bytes(own, rank);
        if (rank != group->rank && bytes > 0)
            memcpy(own->all + start, m->posts[rank]->all + start, bytes);
    }
    part(group, m);
    return is_agreed;
}

static void announce(pln_group *group, const char *message) {
    hub *h = group->link;
    pthread_mutex_lock(&h->lock);
    for (int rank = 0; rank < group->size; rank++) {
        if (h->ranks[rank])
            pln_group_note_failure(h->ranks[rank], message);
    }
    pthread_cond_broadcast(&h->changed);
    pthread_mutex_unlock(&h->lock);
}

static void leave(pln_group *group) {
    hub *h = group->link;
    pthread_mutex_lock(&h->lock);
    h->ranks[group->rank] = NULL;
    h->gone |= bit(group->rank);
    bool is_last = h->gone == h->everyone;
    pthread_cond_broadcast(&h->changed);
    pthread_mutex_unlock(&h->lock);
    if (!is_last)
        return;
    pthread_cond_destroy(&h->changed);
    pthread_mutex_destroy(&h->lock);
    free(h);
}

static pln_status link_ranks(pln_group **ranks, int count) {
    static const pln_transport transport = {exchange, announce, leave};
    hub *h = calloc(1, sizeof *h);
    if (!h || !pln_condition_init(&h->changed)) {
        free(h);
        return pln_fail_host_memory("group_new");
    }
    h->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (int rank = 0; rank < count; rank++) {
        h->everyone |= bit(rank);
        h->ranks[rank] = ranks[rank];
        ranks[rank]->rank = rank;
        ranks[rank]->size = count;
        ranks[rank]->transport = &transport;
        ranks[rank]->link = h;
    }
    return PLN_OK;
}

/* A device runs one program at a time, so two ranks on one handle would wait for each other. */
static pln_status check_unshared(pln_device *const *devices, int rank) {
    for (int earlier = 0; earlier < rank; earlier++) {
        if (devices[earlier] == devices[rank])
            return PLN_REFUSE(
                "group_new: ranks %d and %d have one device handle, expected one each", earlier,
                rank);
    }
    return PLN_OK;
}

pln_status pln_group_new(pln_device *const *devices, int count, const pln_group_options *options,
                         pln_group **ranks) {
    if (!ranks)
        return pln_fail_null("group_new", "ranks");
    if (count < 1 || count > PLN_MAX_GROUP_SIZE)
        return PLN_REFUSE("group_new: count is %d, expected 1 to %d", count, PLN_MAX_GROUP_SIZE);
    for (int rank = 0; rank < count; rank++)
        ranks[rank] = NULL;
    pln_status status = devices ? PLN_OK : pln_fail_null("group_new", "devices");
    for (int rank = 0; rank < count && status == PLN_OK; rank++) {
        status = pln_group_create("group_new", devices[rank], options, &ranks[rank]);
        if (status == PLN_OK)
            status = check_unshared(devices, rank);
    }
    if (status == PLN_OK)
        status = link_ranks(ranks, count);
    if (status == PLN_OK)
        status = pln_group_connect(ranks, count);
    for (int rank = 0; rank < count && status != PLN_OK; rank++) {
        pln_group_free(ranks[rank]);
        ranks[rank] = NULL;
    }
    return status;
}

/* The insides of a group. Every collective is made of one exchange, in which each rank gets the
 * bytes of all, and a transport carries those without looking at them. */
#ifndef PLANISH_GROUPS_GROUP_H
#define PLANISH_GROUPS_GROUP_H

#include <pthread.h>

#include "core/objects.h"

enum { PLN_GROUP_MESSAGE_SIZE = 256, PLN_NO_RANK = -1 };

/* A GPU runs its ops while the host goes on, so the two have an order each. */
typedef enum pln_channel { PLN_HOST_CHANNEL, PLN_OP_CHANNEL, PLN_CHANNELS } pln_channel;

/* What a rank takes an exchange to be. It travels with the bytes, for the others to compare. */
typedef struct pln_label {
    int32_t version; /* first in every version */
    char name[20];
    uint64_t bytes;  /* of all ranks together */
    uint64_t digest; /* of all else that they must agree on */
} pln_label;

typedef struct pln_exchange {
    pln_channel channel;
    pln_label label;
    int leader; /* the rank to wait for without a limit, or PLN_NO_RANK */
    const void *own;
    char *all; /* `own` may be in its place here already */
    size_t starts[PLN_MAX_GROUP_SIZE + 1];
} pln_exchange;

typedef struct pln_transport {
    /* False, with the group failed. Either way the exchange's memory is not used afterwards. */
    bool (*exchange)(pln_group *group, const pln_exchange *exchange);
    /* Passes the group's failure on to the other ranks. */
    void (*announce)(pln_group *group, const char *message);
    void (*leave)(pln_group *group);
} pln_transport;

/* How many columns of an all-gather each rank has. The group keeps each such table once. */
typedef struct pln_width_table {
    struct pln_width_table *next;
    int64_t widths[];
} pln_width_table;

struct pln_group {
    atomic_int references;
    pln_device *device; /* with a reference */
    int rank, size;
    double usual_timeout;
    _Atomic double timeout;
    const pln_transport *transport; /* NULL until it has a link */
    void *link;                     /* the transport's own */
    void *carrier;                  /* the back end's own, if it carries the ops' bytes itself */

    pthread_mutex_t lock; /* of what follows; no other is taken while it is held */
    pln_width_table *width_tables;
    atomic_bool has_failed; /* set once the message is, which then never changes */
    char message[PLN_GROUP_MESSAGE_SIZE];
};

/* A rank with no transport yet. */
pln_status pln_group_create(const char *call, pln_device *device, const pln_group_options *options,
                            pln_group **group);
pln_group *pln_group_retain(pln_group *group);

/* Lets the back end connect this process's linked ranks, if every rank is on its kind of device. */
pln_status pln_group_connect(pln_group *const *ranks, int count);

/* The group's copy of `widths`; NULL if memory ran out. */
const int64_t *pln_group_keep_widths(pln_group *group, const int64_t *widths);

/* Fails this rank alone, unless it has failed already, and says whether it did. */
bool pln_group_note_failure(pln_group *group, const char *message);

/* Fails every rank, and returns false. */
bool pln_group_fail(pln_group *group, const char *format, ...) PLN_PRINTF(2);

/* The failures that every transport meets. Each returns false. */
bool pln_group_fail_late(pln_group *group, int rank, const char *name, double seconds);
bool pln_group_fail_left(pln_group *group, int rank, const char *name);

/* Fails the group unless another rank's label is this one's. */
bool pln_group_check_label(pln_group *group, const pln_label *own, int rank,
                           const pln_label *other);

/* Fills in the label and the starts, given each rank's `widths` units of `unit` bytes. NULL widths
 * are all 1. `detail` is whatever else the ranks must agree on. */
void pln_exchange_describe(const pln_group *group, const char *name, const int64_t *widths,
                           size_t unit, uint64_t detail, pln_exchange *exchange);

/* False if the group has failed. It sets no thread's error, and allocates nothing. */
bool pln_group_exchange(pln_group *group, const pln_exchange *exchange);

static inline size_t pln_exchange_bytes(const pln_exchange *exchange, int rank) {
    return exchange->starts[rank + 1] - exchange->starts[rank];
}

#endif

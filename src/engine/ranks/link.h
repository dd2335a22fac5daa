/* How the leader of a split model has the other ranks do what it does. They keep no sequences and
 * decide nothing: each has the leader's contexts, with the same pages, shared tensors and programs.
 *
 * Every call here that takes mirrors does nothing if they have no link, as on one device. */
#ifndef PLANISH_ENGINE_LINK_H
#define PLANISH_ENGINE_LINK_H

#include <planish/ranks.h>

#include <pthread.h>

typedef enum pln_verb {
    /* These are told, and travel with the next one that is not. */
    PLN_WRITE,     /* io, offset; the bytes follow */
    PLN_COPY,      /* io, offset, source io, source offset, size */
    PLN_COPY_PAGE, /* kind, target, source */
    PLN_RELEASE,

    /* These are announced. */
    PLN_SUBMIT, /* the stage's key follows */
    PLN_CLOSE,
    PLN_END,

    /* These are announced too, and every rank answers. */
    PLN_OPEN,    /* the options follow; answers each kind's page bytes, and phases_agree */
    PLN_PREPARE, /* a count of keys; a pln_preparation follows */
    PLN_GROW,    /* kind, pages */
    PLN_SHRINK,  /* kind, pages; answers the pages that are left */
    PLN_MEASURE, /* each kind's page bytes; answers pln_store_room */
} pln_verb;

typedef struct pln_command {
    uint64_t verb, arguments[5];
    uint64_t context, size; /* the link fills these in */
} pln_command;

enum { PLN_PACKET_BYTES = 1 << 18, PLN_ANSWER_VALUES = 7 };

typedef struct pln_rank_answer {
    uint64_t status, values[PLN_ANSWER_VALUES];
    char message[448];
} pln_rank_answer;

typedef struct pln_link {
    pln_group *group;
    bool owns_group;
    int rank, ranks;
    int sharers;              /* the ranks that use this one's memory, itself included */
    pln_rank_answer *answers; /* each rank's latest */

    /* A model's contexts may be on different threads. The lock makes the order of their commands
     * that of the leader's own work. */
    pthread_mutex_t lock;
    unsigned char *packet; /* commands, each followed by its data */
    uint64_t used, contexts;

    bool is_followed;   /* this is the leader's, and the others are waiting for its commands */
    bool has_ended;     /* this is a follower's, and there will be no more */
    pthread_t *threads; /* the leader's: one for each follower in this process */
    int thread_count;
} pln_link;

/* The followers' copies of one context. */
typedef struct pln_mirrors {
    pln_link *link;
    uint64_t context;
} pln_mirrors;

pln_status pln_link_new(pln_group *group, pln_link **link);

/* On the leader, this ends the followers first. */
void pln_link_free(pln_link *link);

/* Starts a thread that takes no signals, and that freeing the link joins. */
pln_status pln_link_start(pln_link *link, void *(*run)(void *), void *user);

/* Gives every rank the calling thread's error, for good. Passes `status` on; PLN_OK does nothing.
 */
pln_status pln_link_break(pln_link *link, pln_status status);

/* Every rank calls this, with its status and its values, which may be NULL. It fills `answers`, and
 * gives the caller's own failure, or else the lowest rank's. */
pln_status pln_link_meet(pln_link *link, pln_status status, const uint64_t *values);

/* The lowest rank's failure at the latest meeting, again. */
pln_status pln_link_verdict(const pln_link *link);

/* The leader sends its packet, and the others wait for it. */
pln_status pln_link_pass_packet(pln_link *link);

/* A follower's error for a packet that makes no sense. */
pln_status pln_link_refuse_packet(void);

pln_mirrors pln_mirrors_new(pln_link *link);

/* Queues a command. A write may be of any size. */
pln_status pln_tell(pln_mirrors mirrors, pln_command command, const void *data, size_t size);

/* Sends a command, and holds the link while the leader does the same work. Whatever it returns, end
 * with one of the next two. */
pln_status pln_announce(pln_mirrors mirrors, pln_command command, const void *data, size_t size);

/* For a command with no answer, whose failure leaves the ranks out of step and so breaks the link.
 */
pln_status pln_conclude(pln_mirrors mirrors, pln_status status);

/* Announces PLN_CLOSE or PLN_END. As freeing must, it leaves the calling thread's error alone. */
void pln_dismiss(pln_mirrors mirrors, pln_verb verb);

typedef struct pln_tally {
    uint64_t least[PLN_ANSWER_VALUES], most[PLN_ANSWER_VALUES];
} pln_tally;

/* For one with answers, as pln_link_meet. `values` and `tally` are both NULL, or neither is. */
pln_status pln_collect(pln_mirrors mirrors, pln_status status, const uint64_t *values,
                       pln_tally *tally);

#endif

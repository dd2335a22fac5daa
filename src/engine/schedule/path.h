/* A request's path through the prefix cache: the prefix that each of its whole pages ends. It is
 * laid when the request arrives, so those that arrive together know what they share. */
#ifndef PLANISH_ENGINE_PATH_H
#define PLANISH_ENGINE_PATH_H

#include "engine/run/sequence.h"

/* All zero for a request that takes no part. */
typedef struct pln_path {
    pln_sequence *sequence;
    pln_digest root;
    pln_bytes prefixes; /* pln_prefix * */
    size_t published;   /* pages that the prefix cache has been offered */
    size_t promised;    /* it is a builder of the prefixes from `published` up to this */
    size_t awaited;     /* where another builder was last seen */

    /* Recurrent states are large, so one that was left in passing gives way to the next. */
    size_t turn_stop, next_stop; /* positions whose states are there to stay */
    pln_prefix *passing;
} pln_path;

/* Lays the path of a sequence's tokens. Close it whatever this returns. */
pln_status pln_path_open(pln_path *path, pln_sequence *sequence, const char *salt);
void pln_path_close(pln_path *path);

/* Whether another request is about to cache some of the first `limit` tokens. */
bool pln_path_should_wait(pln_path *path, size_t limit);

/* Gives the sequence, which holds nothing, the longest cached prefix within `limit` tokens, and
 * promises to cache the rest of those. It promises no page that it would not have waited for, or
 * a stream of newer requests could keep an older one waiting. */
void pln_path_adopt(pln_path *path, size_t limit);

/* For when the sequence gives its pages up. */
void pln_path_withdraw(pln_path *path);

/* Offers what the sequence has run of its first `limit` tokens. */
void pln_path_publish(pln_path *path, size_t limit);

/* Where a span that could run up to `end` should stop, to leave a recurrent state for others. */
size_t pln_path_stop(pln_path *path, size_t end);

#endif

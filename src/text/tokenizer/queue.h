/* A priority queue of integers, for keys that mostly come out in rising order, as merges do.
 *
 * A large binary heap misses the cache at every level. So a long queue keeps its keys in buckets,
 * by the highest bit in which each differs from the last one taken, and splits a bucket only when
 * its turn comes (a radix heap). The binary heap takes the few keys that arrive below that one, and
 * all the keys of a short queue. */
#ifndef PLANISH_TEXT_TOKENIZER_QUEUE_H
#define PLANISH_TEXT_TOKENIZER_QUEUE_H

#include "support/bytes.h"

enum { PLN_QUEUE_BUCKETS = 65 };

/* Start from {0}. */
typedef struct pln_queue {
    size_t count;
    uint64_t floor; /* the heap's keys are below it, and the buckets' are not */
    pln_bytes heap, buckets[PLN_QUEUE_BUCKETS];
} pln_queue;

/* Readies an empty queue for about this many keys. */
void pln_queue_expect(pln_queue *queue, size_t count);

pln_status pln_queue_push(pln_queue *queue, uint64_t key);

/* Takes the least key from a queue that is not empty. */
pln_status pln_queue_pop(pln_queue *queue, uint64_t *key);

void pln_queue_free(pln_queue *queue);

#endif

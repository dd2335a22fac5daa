/* Guessing with a checkpoint's own multi-token head.
 *
 * The head is one more layer of full attention, so its keys and values lie in the model's own
 * pages, and are shared, forked and evicted with them. Every pass stores them for its rows. A
 * position's depend on the token after it, so where two sequences part, the last that they share
 * suits only one of them. Nothing but guesses reads it. */
#ifndef PLANISH_ENGINE_GUESS_H
#define PLANISH_ENGINE_GUESS_H

#include "engine/run/sequence.h"

/* Up to PLN_MAX_DRAFT guesses at what follows the token at `position`, and then `next`. */
typedef struct pln_guessing {
    pln_sequence *sequence;
    size_t position;
    int32_t next;
    size_t count;
    const pln_sampling *sampling; /* NULL for greedy */
    uint64_t seed;
} pln_guessing;

/* The position must have run in the latest pass, or be that of the sequence's `hidden`. `logits` is
 * [count, vocabulary], or NULL. */
pln_status pln_guess(const pln_guessing *guessing, int32_t *guesses, float *logits);

/* The head as one sequence's drafter. Ask it only when none of that one's tokens is on its way. */
pln_drafter pln_head_drafter(pln_sequence *sequence);

#endif

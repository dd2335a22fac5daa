/* A sequence: its tokens, and the cache pages that hold what the model made of them. */
#ifndef PLANISH_ENGINE_SEQUENCE_H
#define PLANISH_ENGINE_SEQUENCE_H

#include "engine/context.h"

struct pln_sequence {
    pln_context *context;
    int32_t *tokens;
    size_t length;
    size_t capacity; /* of tokens, and of the pages for as many */

    /* The tokens that the cache holds: all, or all but the last when that was just generated. */
    size_t cached;
    int32_t *pages;
    size_t page_count;

    /* The residual stream at the end of the latest prompt, so that choosing the token after it
     * takes the head alone. It is of use while hidden_length is the sequence's length. */
    pln_tensor *hidden;
    size_t hidden_length;

    bool in_batch; /* set only while a batch is checked for repeats */
};

/* Makes room in the host's arrays for `length` tokens, which must fit the context. */
pln_status pln_sequence_reserve(pln_sequence *sequence, size_t length);

/* Gives the sequence pages of its own for the positions from `cached` up to `end`. */
pln_status pln_sequence_claim_pages(pln_sequence *sequence, size_t end);

/* Claims a page for `position`, and points a row of a step at it. */
pln_status pln_sequence_place(pln_sequence *sequence, size_t position, pln_stage *step, size_t row);

/* Checks that these are from 1 to PLN_MAX_BATCH distinct sequences of one context. */
pln_status pln_check_batch(pln_sequence *const *sequences, size_t count);

/* The step that serves `count` sequences. */
pln_stage_key pln_step_key(size_t count);

/* Finds a one-row head and gives it the sequence's `hidden`. */
pln_status pln_sequence_head(pln_sequence *sequence, int history, pln_stage **head);

#endif

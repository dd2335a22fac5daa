/* A sequence: its tokens, and the cache pages that hold what the model made of them. */
#ifndef PLANISH_ENGINE_SEQUENCE_H
#define PLANISH_ENGINE_SEQUENCE_H

#include "engine/context.h"
#include "engine/images.h"

typedef struct pln_snapshot pln_snapshot;

struct pln_sequence {
    pln_context *context;
    int32_t *tokens;
    size_t length;
    size_t capacity; /* of tokens, and of the pages for as many */
    pln_image_list images;

    /* The tokens that the caches hold: all, or all but the last when that was just generated, or
     * fewer after a return to a snapshot. */
    size_t cached;
    size_t
        submitted; /* a recurrent state has taken in this many, though their run may have failed */
    pln_page_table tables[PLN_LAYER_KINDS];

    pln_snapshot *snapshots[PLN_MAX_SNAPSHOTS]; /* in the order of their positions */
    size_t snapshot_count;
    size_t bookmark; /* a position that is likely to be returned to */

    /* The residual stream after hidden_length tokens, as a prompt leaves it, so that choosing the
     * next token takes the head alone. It is of use while that is the sequence's length. */
    pln_tensor *hidden;
    size_t hidden_length;

    bool in_batch; /* set only while a batch is checked for repeats */
};

/* Makes room in the host's arrays for `length` tokens, which must fit the context. */
pln_status pln_sequence_reserve(pln_sequence *sequence, size_t length);

/* Readies the caches for running the positions from `start` up to `end`. */
pln_status pln_sequence_claim(pln_sequence *sequence, size_t start, size_t end);

/* Points a row of a stage at a claimed position. `table` is the sequence's place in the stage. */
void pln_sequence_point(const pln_sequence *sequence, size_t position, pln_stage *stage,
                        size_t table, size_t row);

/* Claims `position`, and points a row of a step at it. */
pln_status pln_sequence_place(pln_sequence *sequence, size_t position, pln_stage *step, size_t row);

/* Counts the submitted tokens as cached. They wait in the array beyond the length until then. */
void pln_sequence_mark_cached(pln_sequence *sequence);

/* Takes `hidden` from a row of a stage that has just run the last cached token. */
pln_status pln_sequence_keep_hidden(pln_sequence *sequence, const pln_stage *stage, size_t row);

/* Runs what a return to a snapshot has left out, up to position `end`, as a prompt. */
pln_status pln_sequence_catch_up(pln_sequence *sequence, size_t end);

/* The same for all but a last token that a decode step can run. */
pln_status pln_sequence_catch_up_for_step(pln_sequence *sequence);

/* Checks that these are from 1 to PLN_MAX_BATCH distinct sequences of one context. */
pln_status pln_check_batch(pln_sequence *const *sequences, size_t count);

/* The step that serves `count` sequences. */
pln_stage_key pln_step_key(size_t count);

/* Finds a one-row head and gives it the sequence's `hidden`. */
pln_status pln_sequence_head(pln_sequence *sequence, int history, pln_stage **head);

#endif

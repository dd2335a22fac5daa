/* A sequence: its tokens, and what the caches hold of them. */
#ifndef PLANISH_ENGINE_SEQUENCE_H
#define PLANISH_ENGINE_SEQUENCE_H

#include "engine/cache/kv.h"
#include "engine/run/context.h"
#include "engine/run/images.h"

#include <stdlib.h>

struct pln_sequence {
    pln_context *context;

    /* Past the length lie tokens that are not yet its own: those being fed, and drafts. */
    int32_t *tokens;
    size_t length;
    size_t fed_length; /* while tokens are being fed, what it will be; otherwise 0 */
    size_t capacity;   /* of tokens, and of the pages for as many */
    pln_image_list images;
    int32_t adapter; /* its index among the model's, or PLN_NO_ADAPTER */
    uint64_t tenant; /* if it is a drafter's, that of the reply that it guesses for */

    /* Of all the tokens, or of all but the last when that was just chosen, or of fewer after a
     * return to a snapshot. */
    pln_kv kv;
    size_t seat;   /* the row of the device's page tables that it last had */
    bool in_batch; /* set only while a batch is checked for repeats */
};

/* Frees all but its hold on the context. */
static inline void pln_sequence_destroy(pln_sequence *sequence) {
    pln_kv_free(&sequence->kv);
    pln_images_free(&sequence->images);
    free(sequence->tokens);
    free(sequence);
}

/* One that keeps no snapshots, and that only its owner can reach. */
pln_status pln_sequence_new_bare(pln_context *context, pln_sequence **sequence);

/* Makes room in the host's arrays for `length` tokens, which must fit the context. */
pln_status pln_sequence_reserve(pln_sequence *sequence, size_t length);

/* Checks that these are from 1 to PLN_MAX_BATCH distinct sequences of one context, and can run. */
pln_status pln_check_batch(pln_sequence *const *sequences, size_t count);

/* Where a prompt of `end` tokens opens its reply: just after the token that ends the last turn. The
 * next prompt may differ from there on, as when a template drops the reply's thinking. */
size_t pln_last_turn_start(const pln_sequence *sequence, size_t end);

#endif

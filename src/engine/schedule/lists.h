/* What adjusts a reply's logits before a token is chosen: penalties, biases and a mask. */
#ifndef PLANISH_ENGINE_LISTS_H
#define PLANISH_ENGINE_LISTS_H

#include "engine/run/sequence.h"

typedef struct pln_lists {
    /* The tokens that a repeat penalty applies to. Each is listed once, so a step's cost stops
     * growing with the sequence. */
    pln_bytes seen;
    uint8_t *is_seen;  /* a bit for each id; NULL without the penalty */
    size_t seen_up_to; /* a position */

    bool counts;            /* there is a presence or frequency penalty */
    pln_logit_bias *biases; /* one a token */
    size_t bias_count;
    pln_mask_callback fill_mask;
    void *mask_user;
    size_t reply_start;
} pln_lists;

/* Fills in zeroed lists for a reply to the sequence. Free them whatever this returns. */
pln_status pln_lists_open(pln_lists *lists, const pln_sequence *sequence,
                          const pln_generate_options *options, const pln_sampling *sampling);
void pln_lists_free(pln_lists *lists);

/* Asks the batch for room for that many choices, allowing for one token that is on its way. */
void pln_lists_measure(const pln_lists *lists, const pln_sequence *sequence, size_t choices,
                       pln_batch *batch);

/* Gives the batch the lists for `count` choices from `first`: that of the sequence's next token,
 * and then one after each of the drafts that lie past its length. */
pln_status pln_lists_fill(pln_lists *lists, const pln_sequence *sequence, pln_batch *batch,
                          size_t first, size_t count);

#endif

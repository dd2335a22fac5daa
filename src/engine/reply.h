/* One sequence's side of a generation: its settings, its text, and when it is over. */
#ifndef PLANISH_ENGINE_REPLY_H
#define PLANISH_ENGINE_REPLY_H

#include "engine/sequence.h"
#include "engine/stream.h"

/* The tokens that a repeat penalty applies to. Each is listed once, so a step's cost stops growing
 * with the sequence. */
typedef struct pln_history {
    int32_t *tokens;    /* NULL without a penalty */
    size_t count, sent; /* `sent` of them are in the current stage */
    uint8_t *is_listed; /* a bit for each id */
} pln_history;

typedef struct pln_reply {
    pln_sequence *sequence;
    pln_generate_options options;
    pln_sampling sampling;
    pln_stream stream;
    pln_history history;
    size_t end; /* the length at which it must stop */
    bool done;
    pln_generation result;
} pln_reply;

/* Fills in a zeroed reply. Free it whatever this returns. */
pln_status pln_reply_start(pln_reply *reply, pln_sequence *sequence,
                           const pln_generate_options *options);
void pln_reply_free(pln_reply *reply);

/* Sets a row of a stage to choose the token that will stand at `position`. */
void pln_reply_set_sampling(const pln_reply *reply, size_t position, pln_stage *stage, size_t row);

/* Appends a chosen token, hands its text to the caller, and decides whether that was the last. */
pln_status pln_reply_accept(pln_reply *reply, int32_t token);

#endif

/* The caller's side of a request: its settings, its text, and when it is over. */
#ifndef PLANISH_ENGINE_REPLY_H
#define PLANISH_ENGINE_REPLY_H

#include "engine/schedule/lists.h"
#include "engine/schedule/stream.h"

typedef struct pln_reply {
    pln_sequence *sequence;
    pln_generate_options options; /* its stop strings are copies */
    pln_sampling sampling;
    pln_stream stream;
    pln_lists lists;
    int scores;        /* log-probabilities a token */
    size_t start, end; /* the prompt's length, and that at which it must stop */
    bool is_done;      /* no piece follows */
    pln_finish finish;

    pln_piece piece; /* the latest, whose log-probabilities the owner sets */
    pln_logprob top[PLN_MAX_TOP_LOGPROBS];
    pln_bytes stop;
} pln_reply;

/* Fills in a zeroed reply. Free it whatever this returns. */
pln_status pln_reply_start(pln_reply *reply, pln_sequence *sequence,
                           const pln_generate_options *options);
void pln_reply_free(pln_reply *reply);

/* Appends a chosen token, hands its text to the caller, and decides whether that was the last. */
pln_status pln_reply_accept(pln_reply *reply, int32_t token);

#endif

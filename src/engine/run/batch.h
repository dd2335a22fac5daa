/* The one way to run a model. A batch is spans of sequences, which go through the weights together
 * in one pass. A chunk of a prompt, a step, a check of drafts and any mix of them are all batches.
 *
 * Fill the context's next batch, claim each span's pages, submit it, and wait for it. The next one
 * may be submitted before that wait, and may run the tokens that this one is choosing. */
#ifndef PLANISH_ENGINE_BATCH_H
#define PLANISH_ENGINE_BATCH_H

#include "engine/run/layout.h"
#include "support/bytes.h"

/* In a sequence's tokens, stands for the one that this choice of the batch before will give. */
#define PLN_TOKEN_OF_CHOICE(choice) (~(int32_t)(choice))

/* The next `count` tokens that a sequence has not run. Each of the last `wanted` gets logits and a
 * choice of the token after it. With no tokens, the one choice comes from the sequence's `hidden`.
 */
typedef struct pln_span {
    pln_sequence *sequence;
    size_t count, wanted;
    const pln_sampling *sampling; /* NULL for greedy */
    uint64_t seed;
    int scores; /* log-probabilities a choice: that of the next token, and then the likeliest */
    void *user;

    size_t start, row, choice; /* its first of each, set when it is submitted */
} pln_span;

/* A pass's programs, in the order that they run. */
enum { PLN_PASS_BODY, PLN_PASS_HEAD, PLN_PASS_FOLLOW, PLN_PASS_PARTS };

typedef struct pln_batch {
    pln_phase phase;
    bool keeps_logits; /* for pln_batch_read_logits; it then has no scores or lists */
    pln_span *spans;
    size_t span_count, rows, choices; /* there are at most PLN_MAX_BATCH choices */
    size_t least_rows;                /* that its body and its head are padded to */

    /* The most that its choices' lists will take. If either is set, submitting queues the body
     * alone, and the lists are filled while that runs. */
    size_t list_words, bias_count;
    pln_bytes lists, bias_tokens, biases;

    /* The rest is private. */
    size_t most_spans;
    pln_stage_key body_key, head_key;
    pln_bytes body_inputs, head_inputs, scores;
    int32_t results[PLN_BODY_AT];
    pln_program *programs[PLN_PASS_PARTS]; /* submitted, and not yet waited for */
    pln_ticket tickets[PLN_PASS_PARTS];
    bool has_scores, has_stream;
    pln_status status;
    char message[256];
} pln_batch;

static inline bool pln_batch_is_in_flight(const pln_batch *batch) {
    return batch->programs[PLN_PASS_BODY] || batch->programs[PLN_PASS_HEAD];
}

/* Makes room in the context's batches, of which none may be in flight, for that many spans. */
pln_status pln_batch_reserve(pln_context *context, size_t spans);

/* Empties the context's next batch. */
pln_batch *pln_batch_begin(pln_context *context);

/* At most one span a sequence. */
pln_span *pln_batch_add(pln_batch *batch, pln_span span);

/* Queues the pass, and counts its tokens as cached. A failure here has changed no sequence: one of
 * the pass itself comes from pln_batch_wait. */
pln_status pln_batch_submit(pln_context *context, pln_batch *batch);

/* Says where in the batch's arrays one of a choice's lists lies. */
void pln_batch_set_list(pln_batch *batch, size_t choice, int list, size_t start, size_t length);

/* Queues the head of a batch that has lists. */
void pln_batch_choose(pln_context *context, pln_batch *batch);

/* After a failure, the caches hold nothing of use for the batch's sequences. */
pln_status pln_batch_wait(pln_batch *batch);

/* These read a batch that has been waited for. A choice fails if no token has a finite logit. */
pln_status pln_batch_token(const pln_context *context, const pln_batch *batch, size_t choice,
                           int32_t *token);
void pln_batch_scores(const pln_context *context, const pln_batch *batch, size_t choice,
                      pln_logprob *top, pln_piece *piece);
pln_status pln_batch_read_logits(const pln_context *context, const pln_batch *batch, float *logits);

/* Gives a span's sequence its `hidden`, if no later batch has replaced that. */
pln_status pln_batch_keep_hidden(const pln_batch *batch, const pln_span *span);

void pln_batch_free(pln_batch *batch);

/* Gives up all the memory that no sequence holds: programs, the tower and spare pages. Says whether
 * there was any. */
bool pln_context_reclaim(pln_context *context);

#endif

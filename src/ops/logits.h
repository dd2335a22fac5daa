/* What sampling and log-probabilities do on the host besides searching a row, which the reference
 * and the CPU each do their own way. */
#ifndef PLANISH_OPS_LOGITS_H
#define PLANISH_OPS_LOGITS_H

#include "core/fault.h"
#include "core/op.h"

/* The inputs of PLN_OP_SAMPLE after the logits and the settings. */
enum {
    PLN_SAMPLE_RANGES = 2,
    PLN_SAMPLE_HISTORY,
    PLN_SAMPLE_LATEST,
    PLN_SAMPLE_BIAS_TOKENS,
    PLN_SAMPLE_BIASES,
    PLN_SAMPLE_MASKS,
};

/* The array that a PLN_LIST is a range of, and its size; NULL and 0 if it was left out. */
const pln_buffer *pln_list_array(const pln_buffer *const *inputs, int list);
int64_t pln_list_room(const pln_buffer *const *inputs, int list);

/* Whether the op has any list at all. */
static inline bool pln_may_adjust(const pln_call *call) {
    return call->inputs[PLN_SAMPLE_RANGES] || call->inputs[PLN_SAMPLE_LATEST];
}

const float *pln_sample_settings(const pln_call *call, int64_t row);

typedef struct pln_list {
    const int32_t *items;
    int64_t count;
} pln_list;

typedef struct pln_adjustments {
    int64_t vocabulary;
    const float *settings, *biases;
    pln_list lists[PLN_LISTS], latest;
    bool has_repeat_penalty, has_count_penalty;
} pln_adjustments;

/* False if the row's logits stay as they are. */
bool pln_find_adjustments(const pln_call *call, int64_t row, pln_fault *fault, pln_adjustments *a);

/* `marks` is scratch, a word for each token. But for a mask, it touches only the listed tokens. */
void pln_adjust(const pln_adjustments *a, float *logits, int32_t *marks);

enum { PLN_NO_SAMPLE = -1 };

void pln_store_sample(const pln_call *call, int64_t row, int32_t token, pln_fault *fault);

/* One row's outputs of PLN_OP_LOG_PROBABILITIES, of which `count` values are wanted. */
typedef struct pln_scored_row {
    int64_t count;
    float *values;
    int32_t *top;
} pln_scored_row;

/* Blanks the outputs. The caller then fills in the first count - 1 of the top tokens. */
pln_scored_row pln_begin_scored_row(const pln_call *call, int64_t row);

/* `total` is the sum of exp(logit - largest). */
void pln_finish_scored_row(const pln_call *call, int64_t row, const pln_scored_row *scored,
                           double largest, double total);

#endif

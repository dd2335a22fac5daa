#include "ops/logits.h"

#include "ops/define.h"

const pln_buffer *pln_list_array(const pln_buffer *const *inputs, int list) {
    return inputs[list == PLN_LIST_MASK     ? PLN_SAMPLE_MASKS
                  : list == PLN_LIST_BIASES ? PLN_SAMPLE_BIAS_TOKENS
                                            : PLN_SAMPLE_HISTORY];
}

int64_t pln_list_room(const pln_buffer *const *inputs, int list) {
    const pln_buffer *array = pln_list_array(inputs, list);
    return array ? pln_shape_elements(&array->shape) : 0;
}

const float *pln_sample_settings(const pln_call *call, int64_t row) {
    return (const float *)pln_buffer_data(call->inputs[1]) + row * PLN_SAMPLE_COLUMNS;
}

static void report(pln_fault *fault, pln_fault found) {
    if (fault->kind == PLN_FAULT_NONE)
        *fault = found;
}

static void find_list(const pln_call *call, int64_t row, int list, pln_fault *fault,
                      pln_adjustments *a) {
    const int32_t *range =
        pln_integers(call->inputs[PLN_SAMPLE_RANGES]) + 2 * (row * PLN_LISTS + list);
    int64_t start = range[0], count = range[1];
    if (count == 0)
        return;
    if (start < 0 || count < 0 || start + count > pln_list_room(call->inputs, list)) {
        report(fault, (pln_fault){PLN_FAULT_LIST, (int32_t)row, list});
        return;
    }
    a->lists[list] = (pln_list){pln_integers(pln_list_array(call->inputs, list)) + start, count};
    if (list == PLN_LIST_BIASES)
        a->biases = (const float *)pln_buffer_data(call->inputs[PLN_SAMPLE_BIASES]) + start;
}

bool pln_find_adjustments(const pln_call *call, int64_t row, pln_fault *fault, pln_adjustments *a) {
    if (!pln_may_adjust(call))
        return false;
    const float *settings = pln_sample_settings(call, row);
    float repeat = settings[PLN_SAMPLE_REPEAT_PENALTY];
    *a = (pln_adjustments){.vocabulary = call->inputs[0]->shape.dims[1],
                           .settings = settings,
                           .has_repeat_penalty = repeat > 0 && repeat != 1,
                           .has_count_penalty = settings[PLN_SAMPLE_PRESENCE_PENALTY] != 0 ||
                                                settings[PLN_SAMPLE_FREQUENCY_PENALTY] != 0};
    for (int list = 0; list < PLN_LISTS && call->inputs[PLN_SAMPLE_RANGES]; list++)
        find_list(call, row, list, fault, a);
    const pln_buffer *latest = call->inputs[PLN_SAMPLE_LATEST];
    if (latest)
        a->latest =
            (pln_list){pln_integers(latest) + row * latest->shape.dims[1], latest->shape.dims[1]};
    return a->has_repeat_penalty || a->has_count_penalty || a->lists[PLN_LIST_BIASES].count > 0 ||
           a->lists[PLN_LIST_MASK].count > 0;
}

/* Entry `index` of a list with the latest tokens after it, or -1 if that is no token. */
static int32_t token_at(const pln_adjustments *a, int list, int64_t index) {
    const pln_list *own = &a->lists[list];
    int32_t token = index < own->count ? own->items[index] : a->latest.items[index - own->count];
    return token >= 0 && token < a->vocabulary ? token : -1;
}

static float penalized(const pln_adjustments *a, int list, float logit, int32_t times) {
    const float *settings = a->settings;
    if (list == PLN_LIST_COUNTED)
        return logit - (settings[PLN_SAMPLE_PRESENCE_PENALTY] +
                        (float)times * settings[PLN_SAMPLE_FREQUENCY_PENALTY]);
    float penalty = settings[PLN_SAMPLE_REPEAT_PENALTY];
    return logit > 0 ? logit / penalty : logit * penalty;
}

/* Clears the listed tokens' counts, counts them, and then penalises each once. */
static void penalize(const pln_adjustments *a, int list, float *logits, int32_t *times) {
    enum { CLEAR, COUNT, APPLY };
    for (int pass = CLEAR; pass <= APPLY; pass++) {
        for (int64_t i = 0; i < a->lists[list].count + a->latest.count; i++) {
            int32_t token = token_at(a, list, i);
            if (token < 0)
                continue;
            if (pass == APPLY && times[token] > 0)
                logits[token] = penalized(a, list, logits[token], times[token]);
            times[token] = pass == COUNT ? times[token] + 1 : 0;
        }
    }
}

static void add_biases(const pln_adjustments *a, float *logits, int32_t *last) {
    int64_t count = a->lists[PLN_LIST_BIASES].count;
    for (int64_t i = 0; i < count; i++) {
        int32_t token = token_at(a, PLN_LIST_BIASES, i);
        if (token >= 0)
            last[token] = (int32_t)i;
    }
    for (int64_t i = 0; i < count; i++) {
        int32_t token = token_at(a, PLN_LIST_BIASES, i);
        if (token >= 0 && last[token] == i)
            logits[token] += a->biases[i];
    }
}

static void apply_mask(pln_list mask, float *logits, int64_t vocabulary) {
    for (int64_t first = 0; first < vocabulary; first += 32) {
        uint32_t word = first / 32 < mask.count ? (uint32_t)mask.items[first / 32] : 0;
        int64_t count = word == UINT32_MAX ? 0 : pln_min(32, vocabulary - first);
        for (int64_t bit = 0; bit < count; bit++)
            logits[first + bit] = word >> bit & 1 ? logits[first + bit] : -INFINITY;
    }
}

void pln_adjust(const pln_adjustments *a, float *logits, int32_t *marks) {
    if (a->has_repeat_penalty)
        penalize(a, PLN_LIST_SEEN, logits, marks);
    if (a->has_count_penalty)
        penalize(a, PLN_LIST_COUNTED, logits, marks);
    add_biases(a, logits, marks);
    if (a->lists[PLN_LIST_MASK].count > 0)
        apply_mask(a->lists[PLN_LIST_MASK], logits, a->vocabulary);
}

void pln_store_sample(const pln_call *call, int64_t row, int32_t token, pln_fault *fault) {
    bool has_failed = token == PLN_NO_SAMPLE;
    pln_integers(call->outputs[0])[row] = has_failed ? 0 : token;
    if (call->outputs[1])
        pln_integers(call->outputs[1])[row] = has_failed;
    else if (has_failed)
        report(fault, (pln_fault){PLN_FAULT_LOGITS, (int32_t)row, 0});
}

pln_scored_row pln_begin_scored_row(const pln_call *call, int64_t row) {
    int64_t k = call->outputs[1]->shape.dims[1];
    pln_scored_row scored = {pln_max(0, pln_min(pln_integers(call->inputs[2])[row], 1 + k)),
                             (float *)pln_buffer_data(call->outputs[0]) + row * (1 + k),
                             pln_integers(call->outputs[1]) + row * k};
    memset(scored.values, 0, (size_t)(1 + k) * sizeof *scored.values);
    memset(scored.top, 0xff, (size_t)k * sizeof *scored.top);
    return scored;
}

void pln_finish_scored_row(const pln_call *call, int64_t row, const pln_scored_row *scored,
                           double largest, double total) {
    const pln_buffer *logits = call->inputs[0];
    int64_t vocabulary = logits->shape.dims[1];
    for (int64_t i = 0; i < scored->count; i++) {
        int32_t token = i == 0 ? pln_integers(call->inputs[1])[row] : scored->top[i - 1];
        bool exists = token >= 0 && token < vocabulary;
        double logit = exists ? pln_get(logits, row * vocabulary + token) : -INFINITY;
        scored->values[i] = isfinite(largest) ? (float)(logit - largest - log(total)) : NAN;
    }
}

/* The repeat penalty, sampling and log-probabilities. */
#include "ops/logits.h"
#include "ops/ranking.h"

static pln_status check_logits(const pln_buffer *logits) {
    pln_status status = pln_expect_rank("logits", logits, 2, "[rows, vocabulary]");
    return status == PLN_OK ? pln_expect_indexable(logits) : status;
}

static pln_status infer_penalize(pln_draft *draft) {
    const pln_buffer *logits = draft->inputs[0], *tokens = draft->inputs[1];
    int64_t rows = logits->shape.dims[0];
    if (check_logits(logits) ||
        pln_expect_shape("tokens", tokens, PLN_SHAPE(rows, pln_shape_columns(&tokens->shape))) ||
        pln_expect_shape("penalties", draft->inputs[2], PLN_SHAPE(rows)))
        return PLN_ERROR_ARGUMENT;
    return pln_infer_same(draft);
}

static void penalize_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    (void)workspace;
    const pln_buffer *logits = call->inputs[0], *tokens = call->inputs[1], *out = call->outputs[0];
    int64_t vocabulary = logits->shape.dims[1], start = row * vocabulary;
    int64_t count = tokens->shape.dims[1];
    float penalty = pln_get(call->inputs[2], row);
    pln_move(out, start, logits, start, vocabulary);
    for (int64_t i = 0; i < count; i++) {
        int32_t token = pln_integers(tokens)[row * count + i];
        if (token < 0 || token >= vocabulary)
            continue;
        float logit = pln_get(logits, start + token);
        pln_set(out, start + token, logit > 0 ? logit / penalty : logit * penalty);
    }
}

static pln_status check_lists(const pln_buffer *const *in, int64_t rows) {
    const pln_buffer *latest = in[PLN_SAMPLE_LATEST], *tokens = in[PLN_SAMPLE_BIAS_TOKENS];
    if (!tokens != !in[PLN_SAMPLE_BIASES])
        return PLN_REFUSE("only one of bias_tokens and biases is given, expected both or neither");
    if (!in[PLN_SAMPLE_RANGES] && (in[PLN_SAMPLE_HISTORY] || tokens || in[PLN_SAMPLE_MASKS]))
        return PLN_REFUSE("ranges is PLN_NONE, expected a value beside history, biases or masks");
    if (pln_expect_shape("ranges", in[PLN_SAMPLE_RANGES], PLN_SHAPE(rows, PLN_LISTS, 2)) ||
        (latest &&
         pln_expect_shape("latest", latest, PLN_SHAPE(rows, pln_shape_columns(&latest->shape)))) ||
        (tokens && pln_expect_shape("biases", in[PLN_SAMPLE_BIASES], tokens->shape)))
        return PLN_ERROR_ARGUMENT;
    for (int list = 0; list < PLN_LISTS; list++) {
        if (pln_expect_range("an array's size", pln_list_room(in, list), 0, INT32_MAX))
            return PLN_ERROR_ARGUMENT;
    }
    return PLN_OK;
}

/* The draft's count is 1 if failures are an output. */
static pln_status infer_sample(pln_draft *draft) {
    int64_t rows = draft->inputs[0]->shape.dims[0];
    if (check_logits(draft->inputs[0]) ||
        pln_expect_shape("settings", draft->inputs[1], PLN_SHAPE(rows, PLN_SAMPLE_COLUMNS)) ||
        check_lists(draft->inputs, rows))
        return PLN_ERROR_ARGUMENT;
    for (int i = 0; i <= draft->count; i++)
        draft->outputs[i] = (pln_buffer){.dtype = PLN_I32, .shape = PLN_SHAPE(rows)};
    return PLN_OK;
}

/* A row's tokens, of which the likeliest `kept` are still in the draw. */
typedef struct candidates {
    const pln_buffer *logits;
    double largest, temperature;
    pln_ranking order;
    int64_t kept;
} candidates;

/* In proportion to the token's probability, and 1 for the likeliest. */
static double token_weight(const candidates *c, int64_t token) {
    double logit = pln_get(c->logits, token);
    return logit == -INFINITY ? 0 : exp((logit - c->largest) / c->temperature);
}

static double weight_at(candidates *c, int64_t place) {
    return token_weight(c, pln_index_at(&c->order, place));
}

static double kept_weight(candidates *c) {
    double total = 0;
    for (int64_t i = 0; i < c->kept; i++)
        total += c->kept == c->order.count ? token_weight(c, i) : weight_at(c, i);
    return total;
}

static void filter(candidates *c, const float *settings) {
    float top_k = settings[PLN_SAMPLE_TOP_K], top_p = settings[PLN_SAMPLE_TOP_P];
    float min_p = settings[PLN_SAMPLE_MIN_P];
    if (top_k >= 1 && top_k < (double)c->kept)
        c->kept = (int64_t)top_k;
    if (top_p > 0 && top_p < 1) {
        double enough = top_p * kept_weight(c), running = 0;
        int64_t count = 0;
        while (count < c->kept && running < enough)
            running += weight_at(c, count++);
        c->kept = count;
    }
    if (min_p > 0) {
        int64_t count = 1;
        while (count < c->kept && weight_at(c, count) >= min_p)
            count++;
        c->kept = count;
    }
}

static int32_t draw_token(candidates *c, float draw) {
    double goal = draw * kept_weight(c), running = weight_at(c, 0);
    int64_t place = 0;
    while (running <= goal && place + 1 < c->kept && weight_at(c, place + 1) > 0)
        running += weight_at(c, ++place);
    return pln_index_at(&c->order, place);
}

/* The scratch is a ranking, and then the row's adjusted logits. */
static size_t sample_scratch(const pln_call *call) {
    return pln_ranking_scratch(call) + (size_t)call->inputs[0]->shape.dims[1] * sizeof(float);
}

static void sample_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const float *settings = pln_sample_settings(call, row);
    int64_t vocabulary = call->inputs[0]->shape.dims[1];
    float *values = (float *)((uint64_t *)workspace->scratch + vocabulary);
    pln_buffer logits = {PLN_F32, PLN_SHAPE(vocabulary), .address = (uintptr_t)values};
    pln_get_floats(call->inputs[0], row * vocabulary, vocabulary, values);
    pln_adjustments adjustments;
    if (pln_find_adjustments(call, row, workspace->fault, &adjustments))
        pln_adjust(&adjustments, values, workspace->scratch);

    int32_t token = pln_largest_index(&logits, 0);
    if (!isfinite(values[token])) {
        token = PLN_NO_SAMPLE;
    } else if (settings[PLN_SAMPLE_TEMPERATURE] > 0) {
        candidates c = {
            .logits = &logits,
            .largest = values[token],
            .temperature = settings[PLN_SAMPLE_TEMPERATURE],
            .order = pln_rank_row(&logits, 0, workspace->scratch),
            .kept = vocabulary,
        };
        filter(&c, settings);
        token = draw_token(&c, settings[PLN_SAMPLE_DRAW]);
    }
    pln_store_sample(call, row, token, workspace->fault);
}

static pln_status infer_log_probabilities(pln_draft *draft) {
    const pln_buffer *logits = draft->inputs[0];
    int64_t rows = logits->shape.dims[0], k = draft->count;
    if (check_logits(logits) || pln_expect_shape("tokens", draft->inputs[1], PLN_SHAPE(rows)) ||
        pln_expect_shape("counts", draft->inputs[2], PLN_SHAPE(rows)) ||
        pln_expect_range("k", k, 1, pln_min(logits->shape.dims[1], PLN_MAX_TOP_K)))
        return PLN_ERROR_ARGUMENT;
    draft->outputs[0] = (pln_buffer){.dtype = PLN_F32, .shape = PLN_SHAPE(rows, 1 + k)};
    draft->outputs[1] = (pln_buffer){.dtype = PLN_I32, .shape = PLN_SHAPE(rows, k)};
    return PLN_OK;
}

static void log_probabilities_row(const pln_call *call, int64_t row,
                                  const pln_workspace *workspace) {
    const pln_buffer *logits = call->inputs[0];
    int64_t vocabulary = logits->shape.dims[1], start = row * vocabulary;
    pln_scored_row scored = pln_begin_scored_row(call, row);
    if (scored.count == 0)
        return;
    double largest = pln_get(logits, start + pln_largest_index(logits, row)), total = 0;
    for (int64_t i = 0; i < vocabulary; i++)
        total += exp(pln_get(logits, start + i) - largest);
    pln_largest_of_row(logits, row, scored.count - 1, workspace->scratch, scored.top);
    pln_finish_scored_row(call, row, &scored, largest, total);
}

const pln_op_info pln_sampling_ops[] = {
    {PLN_OP_PENALIZE,
     "penalize",
     {PLN_FLOATS("logits"), PLN_INTEGERS("tokens"), PLN_F32S("penalties")},
     .infer = infer_penalize,
     .units = pln_input_rows,
     .reference = penalize_row},
    {PLN_OP_SAMPLE,
     "sample",
     {PLN_FLOATS("logits"), PLN_F32S("settings"), PLN_OPTIONAL_INTEGERS("ranges"),
      PLN_OPTIONAL_INTEGERS("history"), PLN_OPTIONAL_INTEGERS("latest"),
      PLN_OPTIONAL_INTEGERS("bias_tokens"), PLN_OPTIONAL_F32S("biases"),
      PLN_OPTIONAL_INTEGERS("masks")},
     .infer = infer_sample,
     .units = pln_input_rows,
     .reference = sample_row,
     .scratch_bytes = sample_scratch},
    {PLN_OP_LOG_PROBABILITIES,
     "log_probabilities",
     {PLN_FLOATS("logits"), PLN_INTEGERS("tokens"), PLN_INTEGERS("counts")},
     .infer = infer_log_probabilities,
     .units = pln_input_rows,
     .reference = log_probabilities_row,
     .scratch_bytes = pln_ranking_scratch},
    {0},
};

pln_value pln_penalize(pln_graph *g, pln_value logits, pln_value tokens, pln_value penalties) {
    return PLN_RECORD(g, pln_sampling_ops, PLN_OP_PENALIZE, .inputs = {logits, tokens, penalties});
}

pln_value pln_sample(pln_graph *g, pln_value logits, pln_value settings) {
    return PLN_RECORD(g, pln_sampling_ops, PLN_OP_SAMPLE, .inputs = {logits, settings});
}

pln_value pln_sample_with(pln_graph *g, pln_value logits, pln_value settings, pln_value *failed,
                          const pln_sample_options *options) {
    pln_sample_options given = options ? *options : (pln_sample_options){0};
    pln_value tokens =
        PLN_RECORD(g, pln_sampling_ops, PLN_OP_SAMPLE,
                   .inputs = {logits, settings, given.ranges, given.history, given.latest,
                              given.bias_tokens, given.biases, given.masks},
                   .count = failed != NULL, PLN_OPTIONS_TAIL(given));
    if (failed)
        *failed = pln_second_output(tokens);
    return tokens;
}

pln_value pln_log_probabilities(pln_graph *g, pln_value logits, pln_value tokens, pln_value counts,
                                int k, pln_value *top) {
    pln_value values = PLN_RECORD(g, pln_sampling_ops, PLN_OP_LOG_PROBABILITIES,
                                  .inputs = {logits, tokens, counts}, .count = k);
    if (top)
        *top = pln_second_output(values);
    return values;
}

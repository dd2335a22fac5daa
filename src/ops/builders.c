/* The public builders. Each only names its op and operands: the checks are in the op table. */
#include "ops/record.h"

#define RECORD(op, ...) pln_record(g, PLN_OP_##op, &(pln_request){__VA_ARGS__})
#define RESERVED(options) .reserved = (options).reserved, .reserved_bytes = sizeof(options).reserved
#define ROWS_RESERVED(rows)                                                                        \
    .rows_reserved = (rows).reserved, .rows_reserved_bytes = sizeof(rows).reserved

pln_value pln_add(pln_graph *g, pln_value a, pln_value b) {
    return RECORD(ADD, .inputs = {a, b});
}

pln_value pln_mul(pln_graph *g, pln_value a, pln_value b) {
    return RECORD(MUL, .inputs = {a, b});
}

pln_value pln_scale(pln_graph *g, pln_value x, float factor) {
    return RECORD(SCALE, .inputs = {x}, .params.scalar = factor);
}

pln_value pln_cast(pln_graph *g, pln_value x, pln_dtype dtype) {
    return RECORD(CAST, .inputs = {x}, .output.dtype = dtype);
}

pln_value pln_silu(pln_graph *g, pln_value x) {
    return RECORD(SILU, .inputs = {x});
}

pln_value pln_sigmoid(pln_graph *g, pln_value x) {
    return RECORD(SIGMOID, .inputs = {x});
}

pln_value pln_gelu(pln_graph *g, pln_value x) {
    return RECORD(GELU, .inputs = {x});
}

pln_value pln_gelu_tanh(pln_graph *g, pln_value x) {
    return RECORD(GELU_TANH, .inputs = {x});
}

pln_value pln_softplus(pln_graph *g, pln_value x) {
    return RECORD(SOFTPLUS, .inputs = {x});
}

pln_value pln_exp(pln_graph *g, pln_value x) {
    return RECORD(EXP, .inputs = {x});
}

pln_value pln_log(pln_graph *g, pln_value x) {
    return RECORD(LOG, .inputs = {x});
}

pln_value pln_soft_cap(pln_graph *g, pln_value x, float cap) {
    return RECORD(SOFT_CAP, .inputs = {x}, .params.scalar = cap);
}

pln_value pln_silu_mul(pln_graph *g, pln_value gate, pln_value up) {
    return RECORD(SILU_MUL, .inputs = {gate, up});
}

pln_value pln_sigmoid_mul(pln_graph *g, pln_value gate, pln_value up) {
    return RECORD(SIGMOID_MUL, .inputs = {gate, up});
}

pln_value pln_gelu_mul(pln_graph *g, pln_value gate, pln_value up) {
    return RECORD(GELU_MUL, .inputs = {gate, up});
}

pln_value pln_gelu_tanh_mul(pln_graph *g, pln_value gate, pln_value up) {
    return RECORD(GELU_TANH_MUL, .inputs = {gate, up});
}

pln_value pln_l2_norm(pln_graph *g, pln_value x, float eps) {
    return RECORD(L2_NORM, .inputs = {x}, .params.scalar = eps);
}

pln_value pln_rms_norm(pln_graph *g, pln_value x, pln_value weight, float eps,
                       const pln_norm_options *options) {
    pln_norm_options given = options ? *options : (pln_norm_options){0};
    return RECORD(RMS_NORM, .inputs = {x, weight},
                  .params = {.scalar = eps, .one_plus_weight = given.one_plus_weight},
                  RESERVED(given));
}

pln_value pln_gated_rms_norm(pln_graph *g, pln_value x, pln_value gate, pln_value weight,
                             float eps) {
    return RECORD(GATED_RMS_NORM, .inputs = {x, weight, PLN_NONE, gate}, .params.scalar = eps);
}

pln_value pln_layer_norm(pln_graph *g, pln_value x, pln_value weight, pln_value bias, float eps) {
    return RECORD(LAYER_NORM, .inputs = {x, weight, bias}, .params.scalar = eps);
}

pln_value pln_softmax(pln_graph *g, pln_value x, pln_value mask, float scale) {
    return RECORD(SOFTMAX, .inputs = {x, mask}, .params.scalar = scale);
}

pln_value pln_embed(pln_graph *g, pln_value table, pln_value ids) {
    return RECORD(EMBED, .inputs = {table, ids});
}

pln_value pln_linear(pln_graph *g, pln_value x, pln_value weight) {
    return RECORD(LINEAR, .inputs = {x, weight});
}

pln_value pln_matmul(pln_graph *g, pln_value a, pln_value b) {
    return RECORD(MATMUL, .inputs = {a, b});
}

pln_value pln_rope(pln_graph *g, pln_value x, pln_value positions, pln_value frequencies,
                   const pln_rope_options *options) {
    pln_rope_options given = options ? *options : (pln_rope_options){0};
    return RECORD(ROPE, .inputs = {x, positions, frequencies, given.axes},
                  .params = {.scalar = given.amplitude, .interleaved = given.interleaved},
                  RESERVED(given));
}

static pln_params attention_params(const pln_attention_options *options, pln_cache *cache,
                                   int layer) {
    return (pln_params){.scalar = options->scale,
                        .soft_cap = options->soft_cap,
                        .window = options->window,
                        .full = options->full,
                        .cache = cache,
                        .layer = layer};
}

pln_value pln_attention(pln_graph *g, pln_value q, pln_value k, pln_value v,
                        const pln_attention_options *options) {
    pln_attention_options given = options ? *options : (pln_attention_options){0};
    return RECORD(ATTENTION, .inputs = {q, k, v, given.segments},
                  .params = attention_params(&given, NULL, 0), RESERVED(given));
}

void pln_cache_write(pln_graph *g, pln_cache *cache, int layer, pln_rows rows, pln_value k,
                     pln_value v) {
    RECORD(CACHE_WRITE, .inputs = {k, rows.sequences, rows.positions, rows.page_tables, v},
           ROWS_RESERVED(rows), .params = {.cache = cache, .layer = layer});
}

pln_value pln_cache_attention(pln_graph *g, pln_cache *cache, int layer, pln_rows rows, pln_value q,
                              const pln_attention_options *options) {
    pln_attention_options given = options ? *options : (pln_attention_options){0};
    return RECORD(CACHE_ATTENTION,
                  .inputs = {q, rows.sequences, rows.positions, rows.page_tables, given.segments},
                  ROWS_RESERVED(rows), .params = attention_params(&given, cache, layer),
                  RESERVED(given));
}

pln_value pln_causal_conv(pln_graph *g, pln_cache *cache, int layer, pln_slot_rows rows,
                          pln_value x, pln_value weight) {
    return RECORD(CAUSAL_CONV, .inputs = {x, rows.slot_ids, rows.positions, weight},
                  ROWS_RESERVED(rows), .params = {.cache = cache, .layer = layer});
}

pln_value pln_gated_delta(pln_graph *g, pln_cache *cache, int layer, pln_slot_rows rows,
                          pln_value q, pln_value k, pln_value v, pln_value log_decay,
                          pln_value beta, const pln_delta_options *options) {
    pln_delta_options given = options ? *options : (pln_delta_options){0};
    return RECORD(GATED_DELTA, .inputs = {q, rows.slot_ids, rows.positions, k, v, log_decay, beta},
                  ROWS_RESERVED(rows),
                  .params = {.cache = cache, .layer = layer, .tiled_heads = given.tiled_heads},
                  RESERVED(given));
}

static pln_value second_output(pln_value first) {
    return first.index ? (pln_value){first.graph, first.index + 1} : PLN_NONE;
}

pln_value pln_route(pln_graph *g, pln_value logits, int k, pln_value *experts,
                    const pln_route_options *options) {
    pln_route_options given = options ? *options : (pln_route_options){0};
    pln_value shares = RECORD(ROUTE, .inputs = {logits}, .count = k,
                              .params.renormalize = given.renormalize, RESERVED(given));
    if (experts)
        *experts = second_output(shares);
    return shares;
}

pln_value pln_expert_linear(pln_graph *g, pln_value x, pln_value weight, pln_value experts) {
    return RECORD(EXPERT_LINEAR, .inputs = {x, weight, experts});
}

pln_value pln_expert_combine(pln_graph *g, pln_value x, pln_value shares) {
    return RECORD(EXPERT_COMBINE, .inputs = {x, shares});
}

pln_value pln_reshape(pln_graph *g, pln_value x, pln_shape shape) {
    return RECORD(RESHAPE, .inputs = {x}, .output.shape = shape);
}

pln_value pln_permute(pln_graph *g, pln_value x, pln_axes axes) {
    return RECORD(PERMUTE, .inputs = {x}, .params.axes = axes);
}

pln_value pln_slice(pln_graph *g, pln_value x, int axis, int64_t start, int64_t length) {
    return RECORD(SLICE, .inputs = {x}, .params = {.axis = axis, .start = start}, .count = length);
}

pln_value pln_repeat(pln_graph *g, pln_value x, int axis, int64_t times) {
    return RECORD(REPEAT, .inputs = {x}, .params.axis = axis, .count = times);
}

pln_value pln_concat(pln_graph *g, pln_value a, pln_value b, int axis) {
    return RECORD(CONCAT, .inputs = {a, b}, .params.axis = axis);
}

pln_value pln_gather_rows(pln_graph *g, pln_value x, pln_value indices) {
    return RECORD(GATHER_ROWS, .inputs = {x, indices});
}

pln_value pln_scatter_rows(pln_graph *g, pln_value x, pln_value indices, pln_value rows) {
    return RECORD(SCATTER_ROWS, .inputs = {x, indices, rows});
}

pln_value pln_sum(pln_graph *g, pln_value x, int axis) {
    return RECORD(SUM, .inputs = {x}, .params.axis = axis);
}

pln_value pln_mean(pln_graph *g, pln_value x, int axis) {
    return RECORD(MEAN, .inputs = {x}, .params.axis = axis);
}

pln_value pln_cumsum(pln_graph *g, pln_value x, int axis) {
    return RECORD(CUMSUM, .inputs = {x}, .params.axis = axis);
}

pln_value pln_argmax(pln_graph *g, pln_value x) {
    return RECORD(ARGMAX, .inputs = {x});
}

pln_value pln_top_k(pln_graph *g, pln_value x, int k, pln_value *indices) {
    pln_value values = RECORD(TOP_K, .inputs = {x}, .count = k);
    if (indices)
        *indices = second_output(values);
    return values;
}

pln_value pln_penalize(pln_graph *g, pln_value logits, pln_value tokens, pln_value penalties) {
    return RECORD(PENALIZE, .inputs = {logits, tokens, penalties});
}

pln_value pln_sample(pln_graph *g, pln_value logits, pln_value settings) {
    return RECORD(SAMPLE, .inputs = {logits, settings});
}

pln_value pln_sample_with(pln_graph *g, pln_value logits, pln_value settings, pln_value *failed,
                          const pln_sample_options *options) {
    pln_sample_options given = options ? *options : (pln_sample_options){0};
    pln_value tokens =
        RECORD(SAMPLE,
               .inputs = {logits, settings, given.ranges, given.history, given.latest,
                          given.bias_tokens, given.biases, given.masks},
               .count = failed != NULL, RESERVED(given));
    if (failed)
        *failed = second_output(tokens);
    return tokens;
}

pln_value pln_log_probabilities(pln_graph *g, pln_value logits, pln_value tokens, pln_value counts,
                                int k, pln_value *top) {
    pln_value values = RECORD(LOG_PROBABILITIES, .inputs = {logits, tokens, counts}, .count = k);
    if (top)
        *top = second_output(values);
    return values;
}

pln_value pln_hadamard(pln_graph *g, pln_value x) {
    return RECORD(HADAMARD, .inputs = {x});
}

pln_value pln_resize_bilinear(pln_graph *g, pln_value x, int64_t height, int64_t width,
                              const pln_resize_options *options) {
    pln_resize_options given = options ? *options : (pln_resize_options){0};
    return RECORD(RESIZE_BILINEAR, .inputs = {x}, .output.shape = PLN_SHAPE(height, width),
                  .params.align_corners = given.align_corners, RESERVED(given));
}

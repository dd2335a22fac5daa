/* The ops on a recurrent cache. The references see a cache whose state is one host array of f32:
 * for each slot and layer, the convolution's [taps - 1, channels], oldest first, and then the delta
 * rule's [heads, key size, value size]. */
#include "ops/define.h"

enum { X, SLOTS, POSITIONS, WEIGHT };
enum { Q, K = 3, V, LOG_DECAY, BETA };

static pln_status check_slot_rows(const pln_draft *draft) {
    const pln_buffer *const *in = draft->inputs;
    const pln_cache *cache = draft->params.cache;
    if (!cache)
        return PLN_REFUSE("cache is NULL");
    if (!cache->is_recurrent)
        return PLN_REFUSE("cache is an attention cache, expected a recurrent one");
    pln_shape rows = PLN_SHAPE(in[0]->shape.dims[0]);
    if (pln_expect_range("layer", draft->params.layer, 0, cache->recurrent.layers - 1) ||
        pln_expect_shape("slots", in[SLOTS], rows))
        return PLN_ERROR_ARGUMENT;
    return pln_expect_shape("positions", in[POSITIONS], rows);
}

static pln_status infer_conv(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[X];
    if (pln_expect_rank("x", x, 2, "[rows, channels]") || check_slot_rows(draft))
        return PLN_ERROR_ARGUMENT;
    const pln_recurrent_layout *layout = &draft->params.cache->recurrent;
    if (!layout->channels)
        return PLN_REFUSE("the cache's layout has no channels");
    if (pln_expect_shape("x", x, PLN_SHAPE(x->shape.dims[0], layout->channels)) ||
        pln_expect_shape("weight", draft->inputs[WEIGHT],
                         PLN_SHAPE(layout->channels, layout->taps)))
        return PLN_ERROR_ARGUMENT;
    return pln_infer_same(draft);
}

static pln_status infer_delta(pln_draft *draft) {
    const pln_buffer *const *in = draft->inputs;
    if (pln_expect_rank("q", in[Q], 3, "[rows, key heads, key size]") || check_slot_rows(draft))
        return PLN_ERROR_ARGUMENT;
    const pln_recurrent_layout *layout = &draft->params.cache->recurrent;
    int64_t rows = in[Q]->shape.dims[0], key_heads = in[Q]->shape.dims[1];
    if (!layout->heads)
        return PLN_REFUSE("the cache's layout has no heads");
    if (layout->heads % key_heads != 0)
        return PLN_REFUSE("q has %" PRId64 " heads, expected a divisor of the cache's %d",
                          key_heads, layout->heads);
    pln_shape keys = PLN_SHAPE(rows, key_heads, layout->key_size);
    if (pln_expect_shape("q", in[Q], keys) || pln_expect_shape("k", in[K], keys) ||
        pln_expect_shape("v", in[V], PLN_SHAPE(rows, layout->heads, layout->value_size)) ||
        pln_expect_shape("log_decay", in[LOG_DECAY], PLN_SHAPE(rows, layout->heads)) ||
        pln_expect_shape("beta", in[BETA], PLN_SHAPE(rows, layout->heads)))
        return PLN_ERROR_ARGUMENT;
    draft->outputs[0] = (pln_buffer){.dtype = in[Q]->dtype, .shape = in[V]->shape};
    return PLN_OK;
}

/* Adjacent rows that share a slot, or that are all padding. The unit of the first does them all. */
typedef struct run {
    int64_t first, end;
    float *state; /* in the call's layer; NULL for padding, and after a fault */
    bool is_fresh;
} run;

/* -1 for padding. */
static int32_t slot_of(const pln_call *call, int64_t row) {
    int32_t slot = pln_integers(call->inputs[SLOTS])[row];
    return slot < 0 || pln_integers(call->inputs[POSITIONS])[row] < 0 ? -1 : slot;
}

/* The run that starts at a row, which is empty if none does. */
static run run_from(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    run r = {.first = row, .end = row};
    int32_t slot = slot_of(call, row);
    if (row > 0 && slot_of(call, row - 1) == slot)
        return r;
    while (r.end < call->inputs[SLOTS]->shape.dims[0] && slot_of(call, r.end) == slot)
        r.end++;
    const pln_cache *cache = call->params.cache;
    if (slot < 0 || !pln_check_index(workspace, PLN_FAULT_SLOT, slot, cache->pages))
        return r;
    const pln_recurrent_layout *layout = &cache->recurrent;
    r.state = (float *)cache->state +
              ((int64_t)slot * layout->layers + call->params.layer) *
                  (pln_conv_state_floats(layout) + pln_delta_state_floats(layout));
    r.is_fresh = pln_integers(call->inputs[POSITIONS])[row] == 0;
    return r;
}

static void convolve_channel(const pln_call *call, const run *r, int64_t channel) {
    int64_t channels = call->inputs[WEIGHT]->shape.dims[0];
    int64_t taps = call->inputs[WEIGHT]->shape.dims[1];
    float weights[PLN_MAX_TAPS], window[PLN_MAX_TAPS] = {0};
    pln_get_floats(call->inputs[WEIGHT], channel * taps, taps, weights);
    for (int64_t tap = 0; tap < taps - 1 && !r->is_fresh; tap++)
        window[tap] = r->state[tap * channels + channel];
    for (int64_t row = r->first; row < r->end; row++) {
        window[taps - 1] = pln_get(call->inputs[X], row * channels + channel);
        pln_set(call->outputs[0], row * channels + channel, pln_dot(weights, window, taps));
        memmove(window, window + 1, (size_t)(taps - 1) * sizeof *window);
    }
    for (int64_t tap = 0; tap < taps - 1; tap++)
        r->state[tap * channels + channel] = window[tap];
}

static void convolve(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    int64_t channels = call->inputs[X]->shape.dims[1];
    run r = run_from(call, row, workspace);
    pln_clear(call->outputs[0], row * channels, (r.end - row) * channels);
    for (int64_t channel = 0; r.state && channel < channels; channel++)
        convolve_channel(call, &r, channel);
}

static void delta_step(const pln_call *call, int64_t row, int64_t head, float *state) {
    const pln_buffer *const *in = call->inputs;
    int64_t key_heads = in[Q]->shape.dims[1], key_size = in[Q]->shape.dims[2];
    int64_t heads = in[V]->shape.dims[1], size = in[V]->shape.dims[2], unit = row * heads + head;
    int64_t key_head = call->params.tiled_heads ? head % key_heads : head / (heads / key_heads);
    float q[PLN_MAX_STATE_SIZE], k[PLN_MAX_STATE_SIZE];
    pln_get_floats(in[Q], (row * key_heads + key_head) * key_size, key_size, q);
    pln_get_floats(in[K], (row * key_heads + key_head) * key_size, key_size, k);
    double decay = exp((double)pln_get(in[LOG_DECAY], unit)), beta = pln_get(in[BETA], unit);

    for (int64_t column = 0; column < size; column++) {
        double recalled = 0, result = 0;
        for (int64_t i = 0; i < key_size; i++)
            recalled += decay * state[i * size + column] * k[i];
        double change = beta * (pln_get(in[V], unit * size + column) - recalled);
        for (int64_t i = 0; i < key_size; i++) {
            double updated = decay * state[i * size + column] + k[i] * change;
            state[i * size + column] = (float)updated;
            result += updated * q[i];
        }
        pln_set(call->outputs[0], unit * size + column, result);
    }
}

/* A unit is one value head of one row. */
static void apply_delta(const pln_call *call, int64_t unit, const pln_workspace *workspace) {
    const pln_recurrent_layout *layout = &call->params.cache->recurrent;
    int64_t head = unit % layout->heads, size = layout->value_size;
    run r = run_from(call, unit / layout->heads, workspace);
    if (!r.state) {
        for (int64_t row = r.first; row < r.end; row++)
            pln_clear(call->outputs[0], (row * layout->heads + head) * size, size);
        return;
    }
    float *state = r.state + pln_conv_state_floats(layout) + head * layout->key_size * size;
    if (r.is_fresh)
        memset(state, 0, (size_t)(layout->key_size * size) * sizeof *state);
    for (int64_t row = r.first; row < r.end; row++)
        delta_step(call, row, head, state);
}

#define SLOT_ROWS PLN_INTEGERS("slots"), PLN_INTEGERS("positions")

const pln_op_info pln_recurrent_ops[] = {
    {PLN_OP_CAUSAL_CONV,
     "causal_conv",
     {PLN_FLOATS("x"), SLOT_ROWS, PLN_FLOATS("weight")},
     .infer = infer_conv,
     .units = pln_output_rows,
     .reference = convolve,
     .kind = PLN_KERNEL_CONV,
     .has_effect = true},
    {PLN_OP_GATED_DELTA,
     "gated_delta",
     {PLN_FLOATS("q"), SLOT_ROWS, PLN_FLOATS("k"), PLN_FLOATS("v"), PLN_FLOATS("log_decay"),
      PLN_FLOATS("beta")},
     .infer = infer_delta,
     .units = pln_output_rows,
     .reference = apply_delta,
     .kind = PLN_KERNEL_DELTA,
     .has_effect = true},
    {0},
};

pln_value pln_causal_conv(pln_graph *g, pln_cache *cache, int layer, pln_slot_rows rows,
                          pln_value x, pln_value weight) {
    return PLN_RECORD(g, pln_recurrent_ops, PLN_OP_CAUSAL_CONV,
                      .inputs = {x, rows.slot_ids, rows.positions, weight}, PLN_ROWS_TAIL(rows),
                      .params = {.cache = cache, .layer = layer});
}

pln_value pln_gated_delta(pln_graph *g, pln_cache *cache, int layer, pln_slot_rows rows,
                          pln_value q, pln_value k, pln_value v, pln_value log_decay,
                          pln_value beta, const pln_delta_options *options) {
    pln_delta_options given = options ? *options : (pln_delta_options){0};
    return PLN_RECORD(g, pln_recurrent_ops, PLN_OP_GATED_DELTA,
                      .inputs = {q, rows.slot_ids, rows.positions, k, v, log_decay, beta},
                      PLN_ROWS_TAIL(rows),
                      .params = {.cache = cache, .layer = layer, .tiled_heads = given.tiled_heads},
                      PLN_OPTIONS_TAIL(given));
}

/* A layer of experts and a gated delta layer, written as the models write them. */
#include "scene.h"

enum { MOST_ROWS = 256 };

pln_cache *scene_recurrent_cache(scene *s, pln_recurrent_layout layout, int slots) {
    pln_cache *cache;
    assert_ok(pln_cache_new_recurrent(s->device, &layout, &cache));
    assert_ok(pln_cache_reserve(cache, slots));
    return cache;
}

pln_slot_rows scene_slot_rows(pln_graph *g, int count, int run_length, int first_position) {
    int32_t slots[MOST_ROWS], positions[MOST_ROWS];
    assert_true(count <= MOST_ROWS);
    for (int row = 0; row < count; row++) {
        slots[row] = row == count - 1 && count > 2 ? -1 : row / run_length;
        positions[row] = first_position + row % run_length;
    }
    return (pln_slot_rows){.slot_ids = pln_constant(g, PLN_I32, PLN_SHAPE(count), slots),
                           .positions = pln_constant(g, PLN_I32, PLN_SHAPE(count), positions)};
}

static pln_value vector(scene *s, int64_t length) {
    return scene_input(s, PLN_F32, PLN_SHAPE(length));
}

static pln_value linear(scene *s, pln_value x, int bits, int64_t columns) {
    return pln_linear(s->g, x, scene_weight(s, bits, columns, pln_value_shape(s->g, x).dims[1]));
}

static pln_value add_shared_expert(scene *s, const mixture_settings *m, pln_value h, pln_value x) {
    pln_value gate = linear(s, h, m->bits, m->intermediate);
    pln_value y = pln_silu_mul(s->g, gate, linear(s, h, m->bits, m->intermediate));
    pln_value share = pln_sigmoid(s->g, linear(s, h, 16, 1));
    return pln_add(s->g, x, pln_mul(s->g, linear(s, y, m->bits, m->hidden), share));
}

static pln_value expert_linear(scene *s, pln_value x, int columns, int depth, pln_value experts) {
    const mixture_settings *m = s->settings;
    pln_value stack = scene_stack(s, m->bits, PLN_SHAPE(m->experts, columns, depth));
    pln_expert_options options = {0};
    if (m->has_options)
        options.bias = scene_input(s, PLN_F32, PLN_SHAPE(m->experts, columns));
    return pln_expert_linear_with(s->g, x, stack, experts, &options);
}

void build_mixture(scene *s) {
    const mixture_settings *m = s->settings;
    pln_graph *g = s->g;
    pln_value x = scene_input(s, PLN_F32, PLN_SHAPE(m->rows, m->hidden)), experts;
    pln_value h = pln_rms_norm(g, x, vector(s, m->hidden), 1e-6f, NULL);
    if (m->has_shared_expert)
        x = add_shared_expert(s, m, h, x);
    pln_route_options routing = {.renormalize = m->k % 2 == 0};
    if (m->has_options)
        routing = (pln_route_options){true, 2.5, vector(s, m->experts), true, 2, .groups_used = 1};
    pln_value shares = pln_route(g, linear(s, h, 16, m->experts), m->k, &experts, &routing);
    pln_value gate = expert_linear(s, h, m->intermediate, m->hidden, experts);
    pln_value up = expert_linear(s, h, m->intermediate, m->hidden, experts);
    pln_value y =
        m->has_options ? pln_clamped_swiglu(g, gate, up, 0.5f) : pln_silu_mul(g, gate, up);
    y = expert_linear(s, y, m->hidden, m->intermediate, experts);
    scene_output(s, pln_add(g, x, pln_expert_combine(g, y, shares)));
}

static pln_value sliced_heads(pln_graph *g, pln_value x, int start, int heads, int size) {
    pln_value range = pln_slice(g, x, -1, start, (int64_t)heads * size);
    return pln_reshape(g, range, PLN_SHAPE(-1, heads, size));
}

static pln_value delta_layer(scene *s, pln_cache *cache, int first_position) {
    const delta_settings *d = s->settings;
    pln_graph *g = s->g;
    int keys = d->key_heads * d->key_size, values = d->heads * d->value_size;
    pln_slot_rows rows = scene_slot_rows(g, d->rows, d->run_length, first_position);
    pln_value x = scene_input(s, PLN_F32, PLN_SHAPE(d->rows, d->hidden));
    pln_value h = pln_rms_norm(g, x, vector(s, d->hidden), 1e-6f, NULL);

    pln_value mixed = linear(s, h, 4, 2 * keys + values), z = linear(s, h, 4, values);
    pln_value beta = pln_sigmoid(g, linear(s, h, 16, d->heads)), a = linear(s, h, 16, d->heads);
    pln_value log_decay = pln_scale(g, pln_softplus(g, pln_add(g, a, vector(s, d->heads))), -0.1f);
    pln_value taps = scene_input(s, PLN_F32, PLN_SHAPE(2 * keys + values, 4));
    mixed = pln_silu(g, pln_causal_conv(g, cache, 0, rows, mixed, taps));

    pln_value q = pln_l2_norm(g, sliced_heads(g, mixed, 0, d->key_heads, d->key_size), 1e-6f);
    pln_value k = pln_l2_norm(g, sliced_heads(g, mixed, keys, d->key_heads, d->key_size), 1e-6f);
    pln_value v = sliced_heads(g, mixed, 2 * keys, d->heads, d->value_size);
    pln_value y =
        pln_gated_delta(g, cache, 0, rows, pln_scale(g, q, 0.088f), k, v, log_decay, beta, NULL);
    z = pln_reshape(g, z, PLN_SHAPE(d->rows, d->heads, d->value_size));
    y = pln_gated_rms_norm(g, y, z, vector(s, d->value_size), 1e-6f);
    return pln_add(g, x, linear(s, pln_reshape(g, y, PLN_SHAPE(d->rows, values)), 4, d->hidden));
}

/* An earlier run gives the slots their state. */
void build_delta_layer(scene *s) {
    const delta_settings *d = s->settings;
    pln_recurrent_layout layout = {.layers = 1,
                                   .channels =
                                       2 * d->key_heads * d->key_size + d->heads * d->value_size,
                                   .taps = 4,
                                   .heads = d->heads,
                                   .key_size = d->key_size,
                                   .value_size = d->value_size};
    pln_cache *cache = scene_recurrent_cache(s, layout, d->rows / d->run_length + 1);
    scene past;
    scene_open(&past, s->device, s->random + 1);
    past.settings = d;
    delta_layer(&past, cache, 0);
    pln_program *program = scene_compile(&past, (pln_compile_options){0});
    assert_ok(pln_run(program));
    pln_program_free(program);
    scene_close(&past);

    scene_output(s, delta_layer(s, cache, d->run_length));
    pln_cache_free(cache);
}

/* Seeded random graphs give the same bits fused and unfused. PLANISH_TEST_SEED runs one graph, and
 * PLANISH_TEST_GRAPHS sets how many run otherwise. */
#include <stdlib.h>

#include "scene.h"

enum { MOST_VALUES = 256, MOST_ELEMENTS = 1 << 14, MOST_ROWS = 19, MOST_EXPERTS = 6 };

typedef struct generator {
    scene *s;
    pln_graph *g;
    int count;
    pln_value values[MOST_VALUES];
    bool is_read[MOST_VALUES];
} generator;

#define ONE_OF(r, options) (options)[scene_pick((r)->s, COUNT(options))]

static pln_dtype any_dtype(generator *r) {
    static const pln_dtype dtypes[] = {PLN_F32, PLN_F32, PLN_F16, PLN_BF16};
    return ONE_OF(r, dtypes);
}

static int64_t any_width(generator *r) {
    static const int64_t widths[] = {1, 6, 17, 24, 32, 32, 64, 64, 96, 128, 160};
    return ONE_OF(r, widths);
}

static bool one_in(generator *r, int count) {
    return scene_pick(r->s, count) == 0;
}

static int64_t columns(pln_shape shape) {
    return shape.dims[shape.rank - 1];
}

static void keep(generator *r, pln_value value) {
    r->values[r->count++] = value;
}

/* Mostly the latest value, which makes chains; sometimes an older one, which makes forks. */
static pln_value take_value(generator *r) {
    int index = one_in(r, 4) ? scene_pick(r->s, r->count) : r->count - 1;
    r->is_read[index] = true;
    return r->values[index];
}

/* An earlier value with as many elements as `shape`, or a new input. */
static pln_value take_like(generator *r, pln_shape shape) {
    for (int tries = 0; tries < 3; tries++) {
        int index = scene_pick(r->s, r->count);
        if (elements_of(pln_value_shape(r->g, r->values[index])) == elements_of(shape)) {
            r->is_read[index] = true;
            return pln_reshape(r->g, r->values[index], shape);
        }
    }
    return scene_input(r->s, any_dtype(r), shape);
}

static pln_value take_broadcast(generator *r, pln_shape shape) {
    int mode = scene_pick(r->s, 4);
    if (mode == 0)
        shape = PLN_SHAPE(columns(shape));
    for (int axis = 0; mode == 1 && axis < shape.rank; axis++)
        if (one_in(r, 2))
            shape.dims[axis] = 1;
    return take_like(r, shape);
}

static pln_value unary(generator *r, pln_value x, pln_shape shape) {
    (void)shape;
    static pln_value (*const ops[])(pln_graph *, pln_value) = {
        pln_silu, pln_sigmoid, pln_gelu, pln_gelu_tanh, pln_softplus, pln_tanh, pln_relu};
    switch (scene_pick(r->s, 9)) {
    case 8:
        return pln_sqrt(r->g, pln_clamp(r->g, x, 0.1f, 3));
    case 0:
        return pln_scale(r->g, x, -0.37f);
    case 1:
        return pln_exp(r->g, pln_soft_cap(r->g, x, 1.5f));
    case 2:
        return pln_log(r->g, pln_sigmoid(r->g, x));
    case 3:
    case 4:
        return pln_cast(r->g, x, any_dtype(r));
    default:
        return ONE_OF(r, ops)(r->g, x);
    }
}

static pln_value binary(generator *r, pln_value x, pln_shape shape) {
    static pln_value (*const ops[])(pln_graph *, pln_value, pln_value) = {
        pln_silu_mul, pln_sigmoid_mul, pln_gelu_mul, pln_gelu_tanh_mul, pln_add,     pln_add,
        pln_add,      pln_add,         pln_mul,      pln_subtract,      pln_minimum, pln_greater};
    if (one_in(r, 12)) {
        pln_value condition = pln_relu(r->g, take_broadcast(r, shape));
        return pln_where(r->g, condition, x, take_broadcast(r, shape));
    }
    int op = scene_pick(r->s, COUNT(ops));
    pln_value y = op < 4 ? take_like(r, shape) : take_broadcast(r, shape);
    return one_in(r, 2) ? ops[op](r->g, x, y) : ops[op](r->g, y, x);
}

static pln_value maybe_vector(generator *r, int64_t length) {
    return one_in(r, 4) ? PLN_NONE : scene_input(r->s, any_dtype(r), PLN_SHAPE(length));
}

static pln_value norm(generator *r, pln_value x, pln_shape shape) {
    if (one_in(r, 3)) {
        keep(r, x = pln_add(r->g, x, take_like(r, shape)));
        r->is_read[r->count - 1] = true;
    }
    pln_value weight = maybe_vector(r, columns(shape));
    switch (scene_pick(r->s, 6)) {
    case 0:
        return pln_l2_norm(r->g, x, 1e-6f);
    case 1:
        return pln_layer_norm(r->g, x, weight, maybe_vector(r, columns(shape)), 1e-5f);
    case 2:
        return pln_gated_rms_norm(r->g, x, take_like(r, shape), weight, 1e-6f);
    default:
        return pln_rms_norm(r->g, x, weight, 1e-6f,
                            &(pln_norm_options){.one_plus_weight = weight.index && one_in(r, 3)});
    }
}

static pln_value any_weight(generator *r, int64_t rows, int64_t length) {
    static const int bits[] = {4, 8, 16};
    if (one_in(r, 4))
        return scene_input(r->s, any_dtype(r), PLN_SHAPE(rows, length));
    return scene_weight(r->s, length % 32 == 0 ? ONE_OF(r, bits) : 16, rows, length);
}

/* A width that keeps a product of `shape` small. */
static int64_t product_width(generator *r, pln_shape shape) {
    int64_t width = any_width(r);
    return elements_of(shape) / columns(shape) * width > MOST_ELEMENTS || columns(shape) > 512
               ? 3
               : width;
}

static pln_value linear(generator *r, pln_value x, pln_shape shape) {
    return pln_linear(r->g, x, any_weight(r, product_width(r, shape), columns(shape)));
}

static pln_value sibling_linears(generator *r, pln_value x, pln_shape shape) {
    for (int count = 1 + scene_pick(r->s, 4); count > 0; count--) {
        pln_value y = linear(r, x, shape);
        keep(r, one_in(r, 2) ? y : binary(r, y, pln_value_shape(r->g, y)));
    }
    return linear(r, x, shape);
}

static pln_value gated_linears(generator *r, pln_value x, pln_shape shape) {
    int64_t width = product_width(r, shape);
    pln_value gate = pln_linear(r->g, x, any_weight(r, width, columns(shape)));
    pln_value up = pln_linear(r->g, x, any_weight(r, width, columns(shape)));
    return one_in(r, 2) ? pln_silu_mul(r->g, gate, up) : pln_gelu_tanh_mul(r->g, up, gate);
}

static pln_value matmul(generator *r, pln_value x, pln_shape shape) {
    if (shape.rank < 2)
        return x;
    pln_shape other = one_in(r, 2) ? shape : PLN_SHAPE(1, 1);
    other.dims[other.rank - 2] = columns(shape);
    other.dims[other.rank - 1] = product_width(r, shape);
    return elements_of(other) > MOST_ELEMENTS ? x : pln_matmul(r->g, x, take_like(r, other));
}

static pln_value split_product(generator *r, pln_value x, pln_shape shape) {
    pln_value y = one_in(r, 2) ? linear(r, x, shape) : matmul(r, x, shape);
    shape = pln_value_shape(r->g, y);
    if (one_in(r, 2))
        y = pln_add(r->g, y, take_broadcast(r, shape));
    int64_t start = 0, step = columns(shape) % 16 == 0 && !one_in(r, 3) ? 16 : 1;
    for (int cuts = 1 + scene_pick(r->s, 3); cuts > 0 && start + step < columns(shape); cuts--) {
        int64_t width = step * (1 + scene_pick(r->s, (int)((columns(shape) - start) / step - 1)));
        keep(r, pln_slice(r->g, y, -1, start, width));
        start += width;
    }
    return pln_slice(r->g, y, -1, start, columns(shape) - start);
}

static pln_value permute(generator *r, pln_value x, pln_shape shape) {
    pln_axes axes = {.rank = shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        int other = scene_pick(r->s, axis + 1);
        axes.dims[axis] = axes.dims[other];
        axes.dims[other] = axis;
    }
    return pln_permute(r->g, x, axes);
}

static pln_value slice_or_repeat(generator *r, pln_value x, pln_shape shape) {
    int axis = scene_pick(r->s, shape.rank), start = scene_pick(r->s, (int)shape.dims[axis]);
    if (one_in(r, 2) && 3 * elements_of(shape) <= MOST_ELEMENTS)
        return pln_repeat(r->g, x, axis, 1 + scene_pick(r->s, 3));
    return pln_slice(r->g, x, axis, start, 1 + scene_pick(r->s, (int)shape.dims[axis] - start));
}

static pln_value reshape(generator *r, pln_value x, pln_shape shape) {
    int64_t width = any_width(r), middle = 1 + scene_pick(r->s, 4);
    if (elements_of(shape) % (middle * width) == 0)
        return pln_reshape(r->g, x, PLN_SHAPE(-1, middle, width));
    return pln_reshape(r->g, x, PLN_SHAPE(-1, elements_of(shape) % width ? columns(shape) : width));
}

static pln_value rope(generator *r, pln_value x, pln_shape shape) {
    if (shape.rank != 3 || columns(shape) < 4 || columns(shape) > 256)
        return reshape(r, x, shape);
    if (one_in(r, 2))
        x = pln_rms_norm(r->g, x, maybe_vector(r, columns(shape)), 1e-6f, NULL);
    pln_value positions = scene_indices(r->s, PLN_SHAPE(shape.dims[0]), 1000);
    int64_t pairs = columns(shape) / (one_in(r, 3) ? 4 : 2);
    pln_value frequencies = scene_input(r->s, PLN_F32, PLN_SHAPE(pairs));
    return pln_rope(r->g, x, positions, frequencies,
                    &(pln_rope_options){.interleaved = one_in(r, 2)});
}

/* Sometimes a value gets another reader, or an elementwise op, which a fusion must respect. */
static pln_value disturb(generator *r, pln_value x) {
    if (one_in(r, 10))
        keep(r, x);
    if (!one_in(r, 8))
        return x;
    return (one_in(r, 2) ? unary : binary)(r, x, pln_value_shape(r->g, x));
}

static pln_value as_few_rows(generator *r, pln_value x, pln_shape *shape) {
    int64_t rows = elements_of(*shape) / columns(*shape), width = columns(*shape);
    x = pln_reshape(r->g, x, PLN_SHAPE(rows, width));
    *shape = PLN_SHAPE(rows > MOST_ROWS ? MOST_ROWS : rows, width > 160 ? 160 : width);
    if (rows > MOST_ROWS)
        x = pln_slice(r->g, x, 0, 0, MOST_ROWS);
    return width > 160 ? pln_slice(r->g, x, 1, 0, 160) : x;
}

static pln_value expert_linear(generator *r, pln_value x, pln_value experts, int count, int width,
                               int bits) {
    int64_t depth = columns(pln_value_shape(r->g, x));
    pln_value stack = scene_stack(r->s, depth % 32 ? 16 : bits, PLN_SHAPE(count, width, depth));
    return disturb(r, pln_expert_linear(r->g, x, stack, experts));
}

/* Choices that no router makes: some are -1, and some repeat. */
static pln_value given_experts(generator *r, int64_t rows, int k, int count) {
    int32_t experts[MOST_ROWS * MOST_EXPERTS];
    for (int64_t i = 0; i < rows * k; i++)
        experts[i] = scene_pick(r->s, count + 1) - 1;
    return pln_constant(r->g, PLN_I32, PLN_SHAPE(rows, k), experts);
}

static pln_value mixture(generator *r, pln_value x, pln_shape shape) {
    x = as_few_rows(r, x, &shape);
    if (one_in(r, 2))
        x = disturb(r, norm(r, x, shape));
    int count = 1 + scene_pick(r->s, MOST_EXPERTS), k = 1 + scene_pick(r->s, count);
    int width = 16 * (1 + scene_pick(r->s, 4)), bits = 4 << scene_pick(r->s, 3);
    pln_value experts, logits = pln_linear(r->g, x, any_weight(r, count, columns(shape)));
    pln_value shares = pln_route(r->g, disturb(r, logits), k, &experts,
                                 &(pln_route_options){.renormalize = one_in(r, 2)});
    if (one_in(r, 8))
        scene_output(r->s, experts);
    if (one_in(r, 6))
        experts = given_experts(r, shape.dims[0], k, count);
    pln_value y = expert_linear(r, x, experts, count, width, bits);
    if (!one_in(r, 4)) {
        pln_value others = one_in(r, 8) ? given_experts(r, shape.dims[0], k, count) : experts;
        y = disturb(r, pln_silu_mul(r->g, y, expert_linear(r, x, others, count, width, bits)));
    }
    if (!one_in(r, 4))
        y = expert_linear(r, y, experts, count, 16 * (1 + scene_pick(r->s, 4)), bits);
    return pln_expert_combine(r->g, y, pln_cast(r->g, shares, PLN_F32));
}

/* Heads cut from x's columns, if it has enough. */
static pln_value delta_heads(generator *r, pln_value x, pln_shape shape, int heads, int size) {
    int width = heads * size, spare = (int)columns(shape) - width;
    x = spare < 0 ? take_like(r, PLN_SHAPE(shape.dims[0], width))
                  : disturb(r, pln_slice(r->g, x, 1, scene_pick(r->s, spare + 1), width));
    x = pln_reshape(r->g, x, PLN_SHAPE(shape.dims[0], heads, size));
    if (!one_in(r, 4))
        x = disturb(r, pln_l2_norm(r->g, x, 1e-6f));
    return one_in(r, 2) ? pln_scale(r->g, x, 0.7f) : x;
}

static pln_value recurrence(generator *r, pln_value x, pln_shape shape) {
    x = as_few_rows(r, x, &shape);
    int count = (int)shape.dims[0], key_heads = 1 + scene_pick(r->s, 2);
    pln_recurrent_layout n = {.layers = 1, .channels = (int)columns(shape)};
    n.taps = 2 + scene_pick(r->s, 3);
    n.heads = key_heads * (1 + scene_pick(r->s, 2));
    n.key_size = one_in(r, 2) ? 16 : 1 + scene_pick(r->s, 40);
    n.value_size = 1 + scene_pick(r->s, 24);
    pln_cache *cache = scene_recurrent_cache(r->s, n, count);
    pln_slot_rows rows = scene_slot_rows(r->g, count, 1 + scene_pick(r->s, count), 0);
    if (!one_in(r, 4)) {
        pln_value weight = scene_input(r->s, any_dtype(r), PLN_SHAPE(n.channels, n.taps));
        x = pln_causal_conv(r->g, cache, 0, rows, x, weight);
        x = disturb(r, (one_in(r, 2) ? unary : binary)(r, x, shape));
    }
    pln_value q = delta_heads(r, x, shape, key_heads, n.key_size);
    pln_value k = one_in(r, 8) ? q : delta_heads(r, x, shape, key_heads, n.key_size);
    pln_value v = delta_heads(r, x, shape, n.heads, n.value_size);
    pln_value beta = pln_sigmoid(r->g, take_like(r, PLN_SHAPE(count, n.heads)));
    pln_value y = pln_gated_delta(r->g, cache, 0, rows, q, k, v, pln_scale(r->g, beta, -1), beta,
                                  &(pln_delta_options){.tiled_heads = one_in(r, 2)});
    pln_cache_free(cache);
    return y;
}

/* An op that nothing fuses with, so that kernels must be ordered around it. */
static pln_value barrier(generator *r, pln_value x, pln_shape shape) {
    if (one_in(r, 2))
        return pln_softmax(r->g, x, PLN_NONE, 0.5f);
    return pln_top_k(r->g, x, columns(shape) < 32 ? (int)columns(shape) : 32, NULL);
}

static pln_value first_value(generator *r) {
    static const int64_t row_counts[] = {1, 1, 2, 3, 8, 19};
    int64_t rows = ONE_OF(r, row_counts), width = any_width(r);
    if (one_in(r, 4)) {
        pln_value table = any_weight(r, 11, width);
        return pln_embed(r->g, table, scene_indices(r->s, PLN_SHAPE(rows), 11));
    }
    pln_shape shape = one_in(r, 2) ? PLN_SHAPE(rows, width) : PLN_SHAPE(rows, 3, width);
    return scene_input(r->s, any_dtype(r), shape);
}

/* Stores the newest result over the first tensor that can hold it, so the second run differs. */
static bool overwrite_an_input(generator *r, pln_value value, int tensor_count) {
    for (int i = 0; i < tensor_count; i++) {
        pln_tensor *tensor = r->s->tensors[i];
        if (pln_tensor_dtype(tensor) == pln_value_dtype(r->g, value) &&
            elements_of(pln_tensor_shape(tensor)) >= elements_of(pln_value_shape(r->g, value))) {
            scene_output_to(r->s, tensor, value);
            return true;
        }
    }
    return false;
}

/* With any settings, it has experts and recurrent layers too. */
static void build_random_graph(scene *s) {
    static pln_value (*const moves[])(generator *, pln_value, pln_shape) = {
        unary,   unary,  unary,           binary,        binary,        binary,  norm,
        norm,    linear, sibling_linears, gated_linears, split_product, permute, slice_or_repeat,
        reshape, rope,   matmul,          barrier};
    generator r = {.s = s, .g = s->g};
    keep(&r, first_value(&r));
    for (int count = 2 + scene_pick(s, 14); count > 0; count--) {
        pln_value x = take_value(&r);
        pln_shape shape = pln_value_shape(s->g, x);
        if (shape.rank == 0)
            fail_msg("the generator made a mistake: %d, %s", pln_graph_status(s->g),
                     pln_last_error());
        if (s->settings && one_in(&r, 4))
            keep(&r, (one_in(&r, 2) ? mixture : recurrence)(&r, x, shape));
        else
            keep(&r, ONE_OF(&r, moves)(&r, x, shape));
    }
    int tensor_count = s->tensor_count;
    for (int i = 0; i < r.count - 1; i++)
        if (r.is_read[i] ? one_in(&r, 12) : !one_in(&r, 8))
            scene_output(s, r.values[i]);
    pln_value last = r.values[r.count - 1];
    if (one_in(&r, 2) || !overwrite_an_input(&r, pln_scale(s->g, last, 0.5f), tensor_count))
        scene_output(s, last);
}

static uint64_t number_from_environment(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static void compare_graphs(const void *settings, uint64_t count) {
    pln_device *device = tested_device();
    uint64_t only = number_from_environment("PLANISH_TEST_SEED", 0);
    uint64_t last = only ? only : number_from_environment("PLANISH_TEST_GRAPHS", count);
    tally result = {0};
    for (uint64_t seed = only ? only : 1; seed <= last && result.failures < 30; seed++) {
        comparison test = {.name = "random graph",
                           .build = build_random_graph,
                           .settings = settings,
                           .seed = seed,
                           .options = {.precision = seed % 2 ? PLN_FAST : PLN_EXACT,
                                       .phase = seed / 2 % 2 ? PLN_DECODE : PLN_PREFILL},
                           .allows_nan = true};
        compare_fusion(device, &test, &result);
    }
    print_message("%zu kernels fused into %zu\n", result.unfused_kernels, result.fused_kernels);
    assert_int_equal(result.failures, 0);
    assert_true(only || 4 * result.fused_kernels < 3 * result.unfused_kernels);
}

static void random_graphs_keep_their_bits(void **state) {
    (void)state;
    compare_graphs(NULL, 2000);
}

static void random_graphs_with_experts_and_state_keep_their_bits(void **state) {
    (void)state;
    compare_graphs(&(bool){true}, 500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_keep_their_bits),
        cmocka_unit_test(random_graphs_with_experts_and_state_keep_their_bits),
    };
    return RUN_ON_DEVICES(tests);
}

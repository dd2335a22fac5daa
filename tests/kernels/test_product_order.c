/* Where a device's phases agree, a row's product has the same bits whatever rows are beside it, in
 * either phase. A GPU gets a real model's shapes, at which the number of rows chooses among kernels
 * that split their sums in different ways. */
#include "weights.h"

typedef enum pattern { LINEAR, THREE_LINEARS, GATED_MLP, EXPERTS, ADAPTED } pattern;

typedef struct layer {
    pattern pattern;
    int outputs, depth;
    int rows; /* in all */
    pln_encoding encoding;
} layer;

enum { EXPERT_COUNT = 64, CHOICES = 4 };

static const int row_counts[] = {1, 2, 3, 4, 7, 8, 9, 16, 17, 32, 48, 64, 90, 128, 150, 256, 520};

static void make_weights(trial *t, const layer *l, pln_value weights[4]) {
    const pln_encoding *encoding = &l->encoding;
    if (l->pattern == EXPERTS) {
        for (int i = 0; i < 2; i++)
            weights[i] =
                random_stack(t, encoding, PLN_SHAPE(EXPERT_COUNT, l->outputs, l->depth), NULL);
        weights[2] = random_stack(t, encoding, PLN_SHAPE(EXPERT_COUNT, l->depth, l->outputs), NULL);
        weights[3] = random_weight(t, &common_encodings[0], EXPERT_COUNT, l->depth, NULL);
        return;
    }
    weights[0] = random_weight(t, encoding, l->outputs, l->depth, NULL);
    if (l->pattern == ADAPTED) {
        weights[1] = random_weight(t, encoding, l->outputs, l->depth, NULL);
        weights[2] = random_weight(t, encoding, l->outputs, l->depth, NULL);
    } else if (l->pattern == GATED_MLP) {
        weights[1] = random_weight(t, encoding, l->outputs, l->depth, NULL);
        weights[2] = random_weight(t, encoding, l->depth, l->outputs, NULL);
    } else if (l->pattern == THREE_LINEARS) { /* as in files that give one of them more bits */
        weights[1] = random_weight(t, encoding, l->outputs / 4, l->depth, NULL);
        weights[2] = random_weight(t, &common_encodings[l->depth % 256 ? 0 : 7], l->outputs / 4,
                                   l->depth, NULL);
    }
}

static pln_value mixture(pln_graph *g, pln_value x, const pln_value weights[4]) {
    pln_value experts, shares = pln_route(g, pln_linear(g, x, weights[3]), CHOICES, &experts, NULL);
    pln_value hidden = pln_silu_mul(g, pln_expert_linear(g, x, weights[0], experts),
                                    pln_expert_linear(g, x, weights[1], experts));
    return pln_expert_combine(g, pln_expert_linear(g, hidden, weights[2], experts), shares);
}

/* Sums that are added to others, and then gated or added again, as an adapter's are. */
static pln_value adapted(pln_graph *g, pln_value x, const pln_value weights[4]) {
    pln_value y = pln_linear(g, x, weights[0]);
    pln_value first = pln_add(g, pln_linear(g, x, weights[1]), y);
    pln_value second = pln_add(g, pln_linear(g, x, weights[2]), y);
    pln_value gated = pln_cast(g, pln_silu_mul(g, first, second), PLN_BF16);
    pln_value third = pln_add(g, pln_add(g, pln_linear(g, x, weights[0]), first), y);
    pln_value fourth = pln_gelu_tanh_mul(g, pln_add(g, pln_linear(g, x, weights[1]), third), y);
    return pln_concat(g, pln_cast(g, pln_concat(g, gated, gated, 1), PLN_F32), fourth, 1);
}

static pln_value apply(pln_graph *g, pattern which, pln_value x, const pln_value weights[4]) {
    if (which == LINEAR)
        return pln_linear(g, x, weights[0]);
    if (which == ADAPTED)
        return adapted(g, x, weights);
    pln_value normed = pln_rms_norm(g, x, PLN_NONE, 1e-6f, NULL);
    if (which == EXPERTS)
        return pln_add(g, x, mixture(g, normed, weights));
    pln_value first = pln_linear(g, normed, weights[0]), second = pln_linear(g, normed, weights[1]);
    if (which == GATED_MLP)
        return pln_add(g, x, pln_linear(g, pln_silu_mul(g, first, second), weights[2]));
    return pln_concat(g, pln_concat(g, first, second, 1), pln_linear(g, normed, weights[2]), 1);
}

static void build(trial *t, const void *spec) {
    const layer *l = spec;
    pln_value weights[4];
    make_weights(t, l, weights);
    const float *x = random_floats(t, (int64_t)l->rows * l->depth, 1);
    pln_value all =
        apply(t->g, l->pattern, float_input(t, PLN_F32, PLN_SHAPE(l->rows, l->depth), x), weights);
    int whole = expect(t, all, EXACTLY);
    for (int i = 0; i < COUNT(row_counts) && row_counts[i] < l->rows; i++) {
        int64_t first = random_below(&t->random, l->rows - row_counts[i]);
        pln_value some =
            float_input(t, PLN_F32, PLN_SHAPE(row_counts[i], l->depth), x + first * l->depth);
        expect_twin(t, apply(t->g, l->pattern, some, weights), EXACTLY, whole,
                    first * pln_value_shape(t->g, all).dims[1]);
    }
}

static void assert_finite(const guarded_tensor *output) {
    const float *values = (const float *)(const void *)(output->result + output->offset);
    for (size_t i = 0; i < pln_tensor_bytes(output->view) / sizeof *values; i++) {
        if (!isfinite(values[i]))
            fail_msg("element %zu is not finite", i);
    }
}

/* Each phase is held to itself by its twins, and the second to the first. */
static void check_layer(layer l) {
    l.depth = (int)fit_columns(&l.encoding, l.depth);
    l.outputs = (int)fit_columns(&l.encoding, l.outputs);
    trial trials[2] = {{tested_device(), .options.phase = PLN_PREFILL,
                        .options.no_fusion = l.pattern == ADAPTED, .random = 1},
                       {tested_device(), .options.phase = PLN_DECODE, .random = 1}};
    for (int i = 0; i < 2; i++) {
        char problem[400];
        trial_run(&trials[i], build, &l);
        if (!trial_matches(&trials[i], &trials[0], problem, sizeof problem))
            fail_msg("pattern %d, %s, %d x %d, phase %d: %s", l.pattern, encoding_name(&l.encoding),
                     l.outputs, l.depth, i, problem);
    }
    assert_finite(&trials[0].tensors[1]);
    trial_free(&trials[0]);
    trial_free(&trials[1]);
}

static void small_layers(void **state) {
    (void)state;
    if (!tested_info().phases_agree)
        skip();
    for (int e = 0; e < COUNT(common_encodings); e++)
        check_layer((layer){e % 4, 64, e % 4 == EXPERTS ? 96 : 1120, 35, common_encodings[e]});
}

/* A device may have a kernel for these, which must give the bits of unfused ones. */
static void shallow_layers(void **state) {
    (void)state;
    static const int depths[] = {6, 16, 48, 70, 256};
    if (!tested_info().phases_agree)
        skip();
    for (int i = 0; i < COUNT(depths); i++)
        check_layer((layer){ADAPTED,
                            is_thorough() && i == 2 ? 4096 : 74,
                            depths[i],
                            is_thorough() ? 600 : 10,
                            {.dense = PLN_F32}});
}

/* So narrow a weight may keep a few rows' kernel for many. */
static void routers(void **state) {
    (void)state;
    if (!tested_info().phases_agree)
        skip();
    check_layer((layer){LINEAR, 120, 2048, is_thorough() ? 150 : 19, {.dense = PLN_F32}});
    check_layer((layer){LINEAR, 32, 2880, is_thorough() ? 600 : 19, common_encodings[1]});
}

static void model_layers(void **state) {
    (void)state;
    static const layer layers[] = {
        {LINEAR, 4096, 4096, .rows = 2048},       {LINEAR, 20000, 1024, .rows = 600},
        {THREE_LINEARS, 4096, 4096, .rows = 700}, {THREE_LINEARS, 9216, 2080, .rows = 300},
        {GATED_MLP, 12288, 4096, .rows = 1100},   {GATED_MLP, 3072, 1024, .rows = 2048},
        {EXPERTS, 768, 2048, .rows = 2048},
    };
    static const int encodings[] = {1, 6, 0};
    if (!tested_info().phases_agree || !is_thorough())
        skip();
    for (int i = 0; i < COUNT(layers); i++) {
        layer l = layers[i];
        l.encoding = common_encodings[CYCLE(encodings, i)];
        check_layer(l);
    }
}

static void every_encoding(void **state) {
    (void)state;
    if (!tested_info().phases_agree)
        skip();
    pln_encoding encodings[MAX_ENCODINGS];
    int count = list_encodings(encodings);
    for (int e = 0; e < count; e += is_thorough() ? 5 : 37)
        check_layer((layer){LINEAR, 40, 3232, is_thorough() ? 260 : 20, encodings[e]});
}

/* A device may have code for these that only a few rows use. */
static void encodings_of_files(void **state) {
    (void)state;
    if (!tested_info().phases_agree)
        skip();
    for (int e = 0; e < COUNT(file_encodings); e++) {
        check_layer((layer){THREE_LINEARS, 64, 512, is_thorough() ? 160 : 5, file_encodings[e]});
        if (is_thorough()) {
            check_layer((layer){GATED_MLP, 256, 2048, 40, file_encodings[e]});
            check_layer((layer){EXPERTS, 96, 256, 35, file_encodings[e]});
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_layers),   cmocka_unit_test(shallow_layers),
        cmocka_unit_test(model_layers),   cmocka_unit_test(encodings_of_files),
        cmocka_unit_test(every_encoding), cmocka_unit_test(routers)};
    return RUN_ON_DEVICES(tests);
}

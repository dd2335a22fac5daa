/* Routing, expert linears and their weighted sum. */
#include "weights.h"

typedef struct routing {
    pln_dtype dtype;
    int rows, experts, k;
    bool renormalize;
} routing;

/* The first rows are all ties, zeros of both signs, mostly masked, and partly NaN. */
static void build_route(trial *t, const void *spec) {
    const routing *r = spec;
    int64_t count = r->experts;
    float *logits = random_floats(t, r->rows * count, 4);
    for (int64_t i = 0; i < count && r->rows > 4; i++) {
        logits[i] = 100;
        logits[count + i] = i % 3 ? 0.0f : -0.0f;
        logits[2 * count + i] = i == count / 2 ? -100 : -INFINITY;
        logits[3 * count + i] = i % 5 == 3 ? NAN : 1;
    }
    pln_value x = float_input(t, r->dtype, PLN_SHAPE(r->rows, count), logits), experts;
    pln_value shares =
        pln_route(t->g, x, r->k, &experts, &(pln_route_options){.renormalize = r->renormalize});
    /* An exponential of up to 8 is good to some 40 roundoffs on a GPU, and their sum adds more. */
    expect(t, shares, WITHIN(96 * ROUNDOFF, 0));
    expect(t, experts, EXACTLY);
}

static void routes(void **state) {
    (void)state;
    static const int sizes[][2] = {{1, 1},   {4, 2},   {8, 8},    {33, 32},  {60, 4},
                                   {128, 8}, {256, 8}, {512, 10}, {1024, 32}};
    static const int row_counts[] = {1, 5, 70, 9};
    for (int i = 0; i < 4 * COUNT(sizes); i++) {
        routing r = {CYCLE(float_dtypes, i), CYCLE(row_counts, i + i / 4), sizes[i / 4][0],
                     sizes[i / 4][1], i % 2};
        check(build_route, &r, "route %s %dx%d k=%d%s", pln_dtype_name(r.dtype), r.rows, r.experts,
              r.k, r.renormalize ? " renormalised" : "");
    }
    finish_cases();
}

typedef struct sigmoid_routing {
    int rows, experts, k;
    bool has_bias;
    pln_route_options options;
} sigmoid_routing;

/* The first row is all ties, but for the bias, which makes some scores negative. */
static void build_sigmoid_route(trial *t, const void *spec) {
    const sigmoid_routing *r = spec;
    float *logits = trial_memory(t, (size_t)r->rows * (size_t)r->experts * sizeof *logits);
    float *bias = trial_memory(t, (size_t)r->experts * sizeof *bias);
    for (int i = r->experts; i < r->rows * r->experts; i++)
        logits[i] = random_float(&t->random, 3);
    for (int i = 0; i < r->experts; i++)
        bias[i] = (float)(random_below(&t->random, 5) - 3) / 4;
    pln_route_options options = r->options;
    if (r->has_bias)
        options.bias = float_input(t, PLN_F32, PLN_SHAPE(r->experts), bias);
    pln_value x = float_input(t, PLN_F32, PLN_SHAPE(r->rows, r->experts), logits), experts;
    expect(t, pln_route(t->g, x, r->k, &experts, &options), WITHIN(96 * ROUNDOFF, 0));
    expect(t, experts, EXACTLY);
}

static void routes_by_sigmoid(void **state) {
    (void)state;
    /* experts, k, groups, and those used */
    static const uint16_t sizes[][4] = {{1, 1},           {64, 4, 1, 1},  {256, 8, 8, 4},
                                        {6, 2, 3, 1},     {160, 6, 8, 3}, {384, 8},
                                        {64, 32, 32, 16}, {1024, 5, 2, 1}};
    for (int i = 0; i < 2 * COUNT(sizes); i++) {
        const uint16_t *n = sizes[i / 2];
        sigmoid_routing r = {i % 2 ? 9 : 2,
                             n[0],
                             n[1],
                             i % 4 != 2,
                             {.renormalize = i % 3,
                              .scale = i % 2 ? 2.5f : 0,
                              .sigmoid = true,
                              .groups = (uint8_t)n[2],
                              .groups_used = (uint8_t)n[3]}};
        check(build_sigmoid_route, &r, "route by sigmoid %dx%d k=%d groups=%d/%d", r.rows,
              r.experts, r.k, n[3], n[2]);
    }
    check(build_sigmoid_route, &(sigmoid_routing){3, 20, 4, .options.scale = 1.5f},
          "route with a scale");
    finish_cases();
}

typedef enum spread { EVEN, WITH_GAPS, ALL_ON_ONE, PAST_THE_END } spread;

typedef struct choices {
    pln_encoding encoding;
    pln_dtype dtype;
    int rows, k, experts, outputs, depth;
    bool has_input_each;
    spread spread;
    bool checks_independence, has_bias;
} choices;

/* A row may name an expert twice. */
static const int32_t *choose_experts(trial *t, const choices *c) {
    int64_t count = (int64_t)c->rows * c->k;
    int32_t *experts = trial_memory(t, (size_t)count * sizeof *experts);
    for (int64_t i = 0; i < count; i++) {
        experts[i] =
            c->spread == ALL_ON_ONE ? c->experts - 1 : random_below(&t->random, c->experts);
        if (c->spread == WITH_GAPS && random_below(&t->random, 4) == 0)
            experts[i] = i % 2 ? -1 : INT32_MIN;
    }
    if (c->spread == PAST_THE_END) {
        experts[count / 2] = c->rows % 2 ? c->experts : INT32_MAX;
        expect_fault(t, "expert");
    }
    return experts;
}

static pln_value copy_of_rows(trial *t, pln_value x, int64_t rows) {
    int32_t *numbers = trial_memory(t, (size_t)rows * sizeof *numbers);
    for (int32_t i = 0; i < rows; i++)
        numbers[i] = i;
    return pln_gather_rows(t->g, x, raw_input(t, PLN_I32, PLN_SHAPE(rows), numbers));
}

static void build_expert_linear(trial *t, const void *spec) {
    const choices *c = spec;
    double norm;
    pln_value weight =
        random_stack(t, &c->encoding, PLN_SHAPE(c->experts, c->outputs, c->depth), &norm);
    tolerance allowed = product_tolerance(t->options.precision, c->depth, norm);
    const int32_t *experts = choose_experts(t, c);
    int64_t width = (int64_t)c->depth * (c->has_input_each ? c->k : 1);
    const float *inputs = random_floats(t, c->rows * width, 1);

    pln_expert_options options = {0};
    if (c->has_bias)
        options.bias = random_input(t, PLN_F32, PLN_SHAPE(c->experts, c->outputs), (float)norm);

    const int parts[][2] = {{0, c->rows}, {0, 1}, {c->rows - 1, 1}, {5, 2}, {13, 19}};
    int whole = 0;
    for (int i = 0; i < (c->checks_independence ? COUNT(parts) : 1); i++) {
        int64_t first = parts[i][0], rows = parts[i][1];
        pln_shape shape =
            c->has_input_each ? PLN_SHAPE(rows, c->k, c->depth) : PLN_SHAPE(rows, c->depth);
        pln_value x = float_input(t, c->dtype, shape, inputs + first * width);
        pln_value chosen = raw_input(t, PLN_I32, PLN_SHAPE(rows, c->k), experts + first * c->k);
        if (c->spread == WITH_GAPS) /* so that a kernel that reads them early finds others */
            chosen = copy_of_rows(t, chosen, rows);
        pln_value y = pln_expert_linear_with(t->g, x, weight, chosen, &options);
        if (i == 0)
            whole = expect(t, y, allowed);
        else
            expect_twin(t, y, allowed, whole, first * c->k * c->outputs);
    }
}

static void check_experts(choices c) {
    static const char *const spreads[] = {"even", "with gaps", "all on one", "past the end"};
    c.depth = (int)fit_columns(&c.encoding, c.depth);
    check_all_modes(build_expert_linear, &c, "experts %s x=%s M=%d k=%d E=%d N=%d K=%d%s %s%s",
                    encoding_name(&c.encoding), pln_dtype_name(c.dtype), c.rows, c.k, c.experts,
                    c.outputs, c.depth, c.has_input_each ? " each" : "", spreads[c.spread],
                    c.has_bias ? " biased" : "");
}

static void expert_linear_common_encodings(void **state) {
    (void)state;
    /* rows, k, experts, N, K */
    static const int sizes[][5] = {
        {1, 1, 1, 16, 96},  {1, 8, 12, 48, 544}, {2, 2, 3, 144, 1040}, {5, 3, 130, 16, 96},
        {9, 32, 5, 16, 40}, {33, 2, 4, 80, 256}, {150, 2, 3, 48, 96},
    };
    for (int e = 0; e < COUNT(common_encodings); e++) {
        for (int s = 0; s < COUNT(sizes); s++) {
            const int *n = sizes[s];
            if (is_thorough() || (e + s) % 2 == 0)
                check_experts((choices){common_encodings[e], PLN_F32, n[0], n[1], n[2], n[3], n[4],
                                        (e / 2 + s) % 2, (spread)((e + s / 2) % 3), false, false});
        }
    }
    finish_cases();
}

static void expert_linear_every_encoding(void **state) {
    (void)state;
    static const int row_counts[] = {1, 3, 20};
    pln_encoding encodings[MAX_ENCODINGS];
    int count = list_encodings(encodings);
    for (int e = 0; e < count; e += is_thorough() ? 1 : 7)
        check_experts((choices){encodings[e], CYCLE(float_dtypes, e), CYCLE(row_counts, e / 3), 2,
                                3, 48, 96, .has_input_each = e % 2});
    finish_cases();
}

/* The last has more choices than a grid's axis has blocks. */
static void expert_linear_model_sizes(void **state) {
    (void)state;
    static const int sizes[][5] = {{1, 8, 16, 768, 2048},
                                   {3, 8, 16, 2048, 768},
                                   {200, 4, 8, 272, 512},
                                   {8200, 8, 128, 16, 64}};
    for (int i = 0; i < COUNT(sizes) && is_thorough(); i++) {
        const int *n = sizes[i];
        check_experts((choices){common_encodings[i % 2 ? 1 : 6], PLN_F32, n[0], n[1], n[2], n[3],
                                n[4], .has_input_each = i == 1});
    }
    check_experts((choices){common_encodings[1], PLN_F32, 2, 8, 1024, 16, .depth = 64});
    finish_cases();
}

static void expert_rows_are_independent(void **state) {
    (void)state;
    for (int e = 0; e < 4; e++)
        check_experts((choices){common_encodings[2 * e + (e == 1)], PLN_F32, 40, 2, 3, 48, 288,
                                e % 2, WITH_GAPS, .checks_independence = true});
    finish_cases();
}

/* The last has a choice for each of 128 heads. */
static void expert_biases(void **state) {
    (void)state;
    static const int sizes[][5] = {{1, 4, 8, 48, 96},
                                   {2, 2, 3, 144, 320},
                                   {40, 2, 3, 48, 288},
                                   {150, 4, 5, 80, 64},
                                   {1, 128, 128, 16, 64}};
    for (int i = 0; i < 2 * COUNT(sizes); i++) {
        const int *n = sizes[i / 2];
        check_experts((choices){CYCLE(common_encodings, i), i == 5 ? PLN_BF16 : PLN_F32, n[0], n[1],
                                n[2], n[3], n[4], i % 2, WITH_GAPS, n[0] >= 40, .has_bias = true});
    }
    finish_cases();
}

static void expert_faults(void **state) {
    (void)state;
    for (int rows = 1; rows < 30; rows += 9)
        check_experts((choices){common_encodings[1], PLN_F32, rows, 2, 3, 48, 64, rows > 10,
                                .spread = PAST_THE_END});
    finish_cases();
}

typedef struct weighted {
    pln_dtype dtype;
    pln_shape shape;
} weighted;

/* Each of k terms within 1 rounds a sum of at most k. */
static void build_combine(trial *t, const void *spec) {
    const weighted *w = spec;
    int64_t rows = w->shape.dims[0], k = w->shape.dims[1];
    pln_value x = random_input(t, w->dtype, w->shape, 1);
    pln_value shares = random_input(t, PLN_F32, PLN_SHAPE(rows, k), 1);
    expect(t, pln_expert_combine(t->g, x, shares), WITHIN(0, (double)(k * k) * ROUNDOFF));
}

static void combines(void **state) {
    (void)state;
    const pln_shape shapes[] = {PLN_SHAPE(1, 1, 1),     PLN_SHAPE(1, 8, 2048),
                                PLN_SHAPE(3, 32, 33),   PLN_SHAPE(70, 2, 96),
                                PLN_SHAPE(5, 10, 1043), PLN_SHAPE(66000, 2, 1)};
    for (int i = 0; i < 3 * COUNT(shapes) - 2; i++) {
        weighted w = {CYCLE(float_dtypes, i), shapes[i / 3]};
        check(build_combine, &w, "combine %s %s", pln_dtype_name(w.dtype), shape_name(w.shape));
    }
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(routes),
        cmocka_unit_test(routes_by_sigmoid),
        cmocka_unit_test(expert_linear_common_encodings),
        cmocka_unit_test(expert_linear_every_encoding),
        cmocka_unit_test(expert_linear_model_sizes),
        cmocka_unit_test(expert_rows_are_independent),
        cmocka_unit_test(expert_biases),
        cmocka_unit_test(expert_faults),
        cmocka_unit_test(combines),
    };
    return RUN_ON_DEVICES(tests);
}

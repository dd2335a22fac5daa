/* Argmax, top-k, the repeat penalty and sampling. */
#include "harness.h"

static const pln_shape shapes[] = {
    {2, {1, 1}},    {2, {3, 7}},     {2, {33, 257}},   {2, {9, 1024}},
    {2, {8, 5003}}, {2, {2, 49152}}, {2, {1, 151937}},
};

/* Roughly normal, with a deviation of 3. In 16 bits many of them tie. */
static void fill_logits(uint64_t *random, float *logits, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        logits[i] = 0;
        for (int term = 0; term < 3; term++)
            logits[i] += random_float(random, 3);
        if (i % 11 == 5)
            logits[i] = -INFINITY;
    }
}

typedef enum pattern { SPREAD_OUT, FEW_VALUES, WITH_NAN, ALL_LOWEST, PATTERNS } pattern;

typedef struct ranking {
    pln_shape shape;
    pln_dtype dtype;
    pattern pattern;
    int k; /* 0 for argmax */
} ranking;

static pln_value patterned_input(trial *t, const ranking *r) {
    static const float few[] = {-0.0f, 0.0f, -1, -2.5f};
    int64_t count = elements_of(r->shape);
    float *x = trial_memory(t, (size_t)count * sizeof *x);
    fill_logits(&t->random, x, count);
    for (int64_t i = 0; i < count; i++) {
        int32_t dice = random_below(&t->random, 100);
        if (r->pattern == FEW_VALUES)
            x[i] = CYCLE(few, dice);
        else if (r->pattern == WITH_NAN && dice < 3)
            x[i] = dice == 0 ? INFINITY : dice == 1 ? NAN : -NAN;
        else if (r->pattern == ALL_LOWEST)
            x[i] = -INFINITY;
    }
    return float_input(t, r->dtype, r->shape, x);
}

static void build_ranking(trial *t, const void *spec) {
    const ranking *r = spec;
    pln_value x = patterned_input(t, r), indices;
    if (r->k == 0) {
        expect(t, pln_argmax(t->g, x), EXACTLY);
        return;
    }
    expect(t, pln_top_k(t->g, x, r->k, &indices), EXACTLY);
    expect(t, indices, EXACTLY);
}

static void check_ranking(ranking r) {
    static const char *const names[] = {"spread", "ties", "nan", "-inf"};
    check(build_ranking, &r, "%s %s %s k=%d %s", r.k ? "top_k" : "argmax", pln_dtype_name(r.dtype),
          shape_name(r.shape), r.k, names[r.pattern]);
}

static void argmaxes(void **state) {
    (void)state;
    for (int i = 0; i < PATTERNS * COUNT(shapes); i++)
        check_ranking((ranking){shapes[i / PATTERNS], CYCLE(float_dtypes, i), i % PATTERNS, 0});
    check_ranking((ranking){PLN_SHAPE(100), PLN_F32, SPREAD_OUT, 0});
    check_ranking((ranking){PLN_SHAPE(2, 33000, 3), PLN_F32, SPREAD_OUT, 0});
    finish_cases();
}

static void top_ks(void **state) {
    (void)state;
    static const int ks[] = {1, 8, 1024, 40, 333};
    for (int i = 0; i < PATTERNS * COUNT(shapes); i++) {
        pln_shape shape = shapes[i / PATTERNS];
        int k = CYCLE(ks, i) < shape.dims[1] ? CYCLE(ks, i) : (int)shape.dims[1];
        check_ranking((ranking){shape, CYCLE(float_dtypes, i), i % PATTERNS, k});
    }
    check_ranking((ranking){PLN_SHAPE(2, 33000, 3), PLN_F32, SPREAD_OUT, 2});
    finish_cases();
}

static void build_penalize(trial *t, const void *spec) {
    const ranking *r = spec;
    int64_t rows = r->shape.dims[0], vocabulary = r->shape.dims[1];
    int32_t *tokens = trial_memory(t, (size_t)(rows * r->k) * sizeof *tokens);
    for (int64_t i = 0; i < rows * r->k; i++)
        tokens[i] = i % 5 == 4 ? tokens[i - 2] : random_below(&t->random, vocabulary + 4) - 2;
    float *penalties = random_floats(t, rows, 0.5f);
    for (int64_t row = 0; row < rows; row++)
        penalties[row] += 1.2f;
    pln_value logits = patterned_input(t, r);
    pln_value seen = raw_input(t, PLN_I32, PLN_SHAPE(rows, r->k), tokens);
    expect(t, pln_penalize(t->g, logits, seen, raw_input(t, PLN_F32, PLN_SHAPE(rows), penalties)),
           EXACTLY);
}

static void penalties(void **state) {
    (void)state;
    static const int counts[] = {1, 64, 1500, 9};
    for (int i = 0; i < 2 * COUNT(shapes); i++) {
        ranking r = {shapes[i / 2], CYCLE(float_dtypes, i), SPREAD_OUT, CYCLE(counts, i)};
        check(build_penalize, &r, "penalize %s %s tokens=%d", pln_dtype_name(r.dtype),
              shape_name(r.shape), r.k);
    }
    finish_cases();
}

enum { MAX_ROWS = 33 };

typedef struct sampling {
    pln_shape shape;
    pln_dtype dtype;
    float *logits;
    float settings[MAX_ROWS][PLN_SAMPLE_COLUMNS];
    const char *fault;
} sampling;

static void build_sample(trial *t, const void *spec) {
    const sampling *s = spec;
    pln_value logits = float_input(t, s->dtype, s->shape, s->logits);
    pln_value settings =
        raw_input(t, PLN_F32, PLN_SHAPE(s->shape.dims[0], PLN_SAMPLE_COLUMNS), s->settings);
    expect(t, pln_sample(t->g, logits, settings), EXACTLY);
    expect_fault(t, s->fault);
}

/* The reference's tokens with every threshold moved by `shift` towards unlikelier tokens. */
static void sample_shifted(sampling s, float shift, int32_t tokens[MAX_ROWS]) {
    for (int row = 0; row < MAX_ROWS; row++) {
        float *settings = s.settings[row];
        settings[PLN_SAMPLE_TOP_P] *= 1 + shift;
        settings[PLN_SAMPLE_MIN_P] *= 1 - shift;
        settings[PLN_SAMPLE_DRAW] *= 1 + shift;
    }
    trial t = {.device = reference_device()};
    trial_run(&t, build_sample, &s);
    assert_ok(t.status);
    const pln_tensor *output = t.tensors[t.tensor_count - 1].view;
    assert_ok(pln_tensor_read(output, tokens, MAX_ROWS * sizeof *tokens));
    trial_free(&t);
}

/* Shares summed in f32 are good to about 1e-5. Draws that fall closer than that to the border of
 * two tokens have two right answers, so they are drawn again. */
static void settle_draws(sampling *s, uint64_t *random) {
    for (bool is_settled = false; !is_settled;) {
        int32_t early[MAX_ROWS], late[MAX_ROWS];
        sample_shifted(*s, -2e-5f, early);
        sample_shifted(*s, 2e-5f, late);
        is_settled = true;
        for (int row = 0; row < s->shape.dims[0]; row++) {
            if (early[row] != late[row]) {
                s->settings[row][PLN_SAMPLE_DRAW] *= 0.75f + random_float(random, 0.2f);
                is_settled = false;
            }
        }
    }
}

static void check_sampling(pln_shape shape, pln_dtype dtype, int first_recipe, bool has_ties) {
    /* Temperature, top k, top p, min p. */
    static const float recipes[][4] = {
        {0, 0, 0, 0},
        {0.8f, 0, 0, 0},
        {0.7f, 20, 0.8f, 0},
        {1, 0, 0.9f, 0},
        {1.5f, 40, 0, 0},
        {1, 0, 0, 0.05f},
        {1.2f, 3000, 0.95f, 0.001f},
        {2, 1, 0, 0},
        {1e-6f, 0, 0, 0},
        {0.6f, 1e9f, 1, 0},
        {1, 0, 1e-6f, 0},
    };
    uint64_t random = (uint64_t)(elements_of(shape) + first_recipe);
    sampling s = {shape, dtype, .logits = malloc((size_t)elements_of(shape) * sizeof(float))};
    assert_non_null(s.logits);
    fill_logits(&random, s.logits, elements_of(shape));
    for (int64_t i = 0; has_ties && i < elements_of(shape); i++)
        s.logits[i] = fminf(s.logits[i], 0);
    for (int row = 0; row < shape.dims[0]; row++) {
        memcpy(s.settings[row], CYCLE(recipes, first_recipe + row), sizeof *recipes);
        s.settings[row][PLN_SAMPLE_DRAW] = row == 12 ? 0 : 0.5f + random_float(&random, 0.499f);
    }
    settle_draws(&s, &random);
    check(build_sample, &s, "sample %s %s recipe=%d+row", pln_dtype_name(dtype), shape_name(shape),
          first_recipe);
    free(s.logits);
}

static void samples(void **state) {
    (void)state;
    for (int i = 0; i < 3 * (COUNT(shapes) - 1); i++)
        check_sampling(shapes[i / 3], CYCLE(float_dtypes, i), i, false);
    /* Thousands of tokens share the top, which no split by value can thin out. */
    check_sampling(PLN_SHAPE(8, 5003), PLN_F32, 1, true);
    for (int recipe = 0; recipe < (is_thorough() ? 11 : 4); recipe++)
        check_sampling(shapes[COUNT(shapes) - 1], PLN_F32, recipe, false);
    finish_cases();
}

/* The highest draw there is must not reach a token that has no share. */
static void sample_never_picks_a_masked_token(void **state) {
    (void)state;
    float logits[300];
    for (int i = 0; i < COUNT(logits); i++)
        logits[i] = i == 17 || i == 201 || i == 202 ? 1 : -INFINITY;
    sampling s = {PLN_SHAPE(1, COUNT(logits)), PLN_F32, .logits = logits};
    s.settings[0][PLN_SAMPLE_TEMPERATURE] = 1;
    s.settings[0][PLN_SAMPLE_DRAW] = nextafterf(1, 0);
    check(build_sample, &s, "sample with the highest draw");
    finish_cases();
}

static void sample_refuses_broken_logits(void **state) {
    (void)state;
    enum { ROWS = 3, VOCABULARY = 5003 };
    static const float broken[] = {NAN, INFINITY, -INFINITY};
    static float logits[ROWS][VOCABULARY];
    for (int i = 0; i < 2 * COUNT(broken); i++) {
        uint64_t random = 1;
        for (int row = 0; row < ROWS; row++)
            fill_logits(&random, logits[row], VOCABULARY);
        for (int token = 0; token < VOCABULARY; token++) {
            if (token == 4000 || broken[i / 2] < 0)
                logits[2][token] = broken[i / 2];
        }
        sampling s = {PLN_SHAPE(ROWS, VOCABULARY), PLN_F32, (float *)logits, .fault = "2"};
        s.settings[2][PLN_SAMPLE_TEMPERATURE] = (float)(i % 2);
        check(build_sample, &s, "sample %g at temperature %d", broken[i / 2], i % 2);
    }
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(argmaxes),
        cmocka_unit_test(samples),
        cmocka_unit_test(sample_never_picks_a_masked_token),
        cmocka_unit_test(sample_refuses_broken_logits),
        cmocka_unit_test(penalties),
        cmocka_unit_test(top_ks),
    };
    return RUN_ON_DEVICES(tests);
}

/* Norms, softmax and RoPE. */
#include "harness.h"

static const pln_shape shapes[] = {
    {1, {1}},       {2, {3, 7}},    {2, {1, 576}},   {3, {5, 3, 128}}, {2, {70, 72}},
    {2, {9, 1043}}, {2, {2, 4096}}, {2, {1, 20011}}, {2, {66000, 2}},
};

/* An f32 sum of n terms is within about sqrt(n) roundoffs, and a few operations follow it. */
static double sum_error(pln_shape shape) {
    return ROUNDOFF * (16 + sqrt((double)shape.dims[shape.rank - 1]));
}

typedef enum norm_kind {
    L2,
    RMS,
    RMS_BARE,
    RMS_ONE_PLUS,
    RMS_GATED,
    LAYER,
    LAYER_BARE,
    NORM_KINDS
} norm_kind;

typedef struct norm {
    norm_kind kind;
    pln_shape shape;
    pln_dtype dtype, other_dtype;
    float spread;
} norm;

/* With a mean far from zero, a variance taken as mean(x^2) - mean(x)^2 would cancel. */
static void expect_layer_norm(trial *t, const norm *n, pln_value weight, pln_value bias) {
    enum { MEAN = 20 };
    int64_t count = elements_of(n->shape);
    float *values = random_floats(t, count, n->spread / 2);
    for (int64_t i = 0; i < count; i++)
        values[i] += n->spread * (i % 2 ? MEAN + 1 : MEAN - 1);
    pln_value x = float_input(t, n->dtype, n->shape, values);
    expect(t, pln_layer_norm(t->g, x, weight, bias, 1e-5f),
           WITHIN(0, 2 * MEAN * sum_error(n->shape)));
}

static void build_norm(trial *t, const void *spec) {
    const norm *n = spec;
    pln_shape row = PLN_SHAPE(n->shape.dims[n->shape.rank - 1]);
    bool is_bare = n->kind == RMS_BARE || n->kind == LAYER_BARE || n->kind == L2;
    pln_value weight = is_bare ? PLN_NONE : random_input(t, n->other_dtype, row, 2);
    if (n->kind >= LAYER) {
        expect_layer_norm(t, n, weight,
                          is_bare ? PLN_NONE : random_input(t, n->other_dtype, row, 1));
        return;
    }
    pln_value x = random_input(t, n->dtype, n->shape, n->spread), y;
    if (n->kind == L2)
        y = pln_l2_norm(t->g, x, 1e-6f);
    else if (n->kind == RMS_GATED)
        y = pln_gated_rms_norm(t->g, x, random_input(t, n->other_dtype, n->shape, 5), weight,
                               1e-6f);
    else
        y = pln_rms_norm(t->g, x, weight, 1e-6f,
                         &(pln_norm_options){.one_plus_weight = n->kind == RMS_ONE_PLUS});
    expect(t, y, WITHIN(sum_error(n->shape), n->kind == RMS_ONE_PLUS ? 4 * ROUNDOFF : 0));
}

static void norms(void **state) {
    (void)state;
    static const char *const names[] = {"l2",        "rms",   "rms bare",  "rms 1+w",
                                        "rms gated", "layer", "layer bare"};
    /* At the smallest spread eps matters; at the largest, squares pass f16's range. */
    static const float spreads[] = {1, 1e-3f, 1000, 1};
    for (int kind = 0; kind < NORM_KINDS; kind++) {
        for (int i = 0; i < 3 * COUNT(shapes) - (is_thorough() ? 0 : 3); i++) {
            norm n = {kind, shapes[i / 3], CYCLE(float_dtypes, i),
                      CYCLE(float_dtypes, i + i / 3 + kind), CYCLE(spreads, i + kind)};
            check(build_norm, &n, "norm %s %s %s w=%s spread=%g", names[kind],
                  pln_dtype_name(n.dtype), shape_name(n.shape), pln_dtype_name(n.other_dtype),
                  n.spread);
        }
    }
    finish_cases();
}

static void build_independent_norm_rows(trial *t, const void *spec) {
    int64_t columns = *(const int *)spec, rows = 300, row = 37;
    const float *x = random_floats(t, rows * columns, 1);
    pln_value weight = random_input(t, PLN_F32, PLN_SHAPE(columns), 2);
    pln_value all = float_input(t, PLN_F32, PLN_SHAPE(rows, columns), x);
    pln_value one = float_input(t, PLN_F32, PLN_SHAPE(1, columns), x + row * columns);
    tolerance allowed = WITHIN(sum_error(PLN_SHAPE(columns)), 0);
    int whole = expect(t, pln_rms_norm(t->g, all, weight, 1e-6f, NULL), allowed);
    expect_twin(t, pln_rms_norm(t->g, one, weight, 1e-6f, NULL), allowed, whole, row * columns);
}

static void norm_rows_are_independent(void **state) {
    (void)state;
    static const int widths[] = {128, 577, 2048};
    for (int i = 0; i < COUNT(widths); i++)
        check(build_independent_norm_rows, &widths[i], "norm rows of %d", widths[i]);
    finish_cases();
}

typedef struct softmax {
    pln_shape shape, mask; /* rank 0 for no mask */
    pln_dtype dtype;
} softmax;

static void build_softmax(trial *t, const void *spec) {
    enum { SPREAD = 10, OFFSET = 100 }; /* exp(100) overflows unless the largest is taken off */
    const softmax *s = spec;
    int64_t count = elements_of(s->shape);
    float *x = random_floats(t, count, SPREAD);
    for (int64_t i = 0; i < count; i++)
        x[i] += OFFSET;
    pln_value mask = PLN_NONE;
    if (s->mask.rank) {
        int64_t columns = s->mask.dims[s->mask.rank - 1], size = elements_of(s->mask);
        float *values = random_floats(t, size, 1);
        for (int64_t i = 0; i < size; i++) {
            if (i / columns == 1 || i % 3 == 0)
                values[i] = -INFINITY;
        }
        mask = float_input(t, CYCLE(float_dtypes, count), s->mask, values);
    }
    /* A score is rounded up to three times, and its error is the result's relative error, which is
     * the absolute error of its logarithm. */
    double error = sum_error(s->shape) + 4 * (SPREAD + OFFSET) * ROUNDOFF;
    pln_value scores = float_input(t, s->dtype, s->shape, x);
    expect(t, pln_softmax(t->g, scores, mask, 0.9f), WITHIN(error, 0));
    expect(t, pln_log_softmax(t->g, scores, mask, 0.9f), WITHIN(0, error));
}

static void softmaxes(void **state) {
    (void)state;
    static const pln_shape masks[] = {
        {1, {67}}, {2, {5, 67}}, {3, {3, 1, 67}}, {3, {3, 5, 67}}, {2, {5, 1}}};
    for (int i = 0; i < 3 * (COUNT(shapes) + COUNT(masks)); i++) {
        softmax s = {PLN_SHAPE(3, 5, 67), .dtype = CYCLE(float_dtypes, i)};
        if (i / 3 < COUNT(shapes))
            s.shape = shapes[i / 3];
        else
            s.mask = masks[i / 3 - COUNT(shapes)];
        check(build_softmax, &s, "softmax %s %s mask=%s", pln_dtype_name(s.dtype),
              shape_name(s.shape), s.mask.rank ? shape_name(s.mask) : "none");
    }
    finish_cases();
}

typedef struct rope {
    int rows, heads, size, pairs;
    int axes; /* 0 for plain positions */
    bool interleaved, has_bad_axis;
    float amplitude;
    pln_dtype dtype;
} rope;

static void build_rope(trial *t, const void *spec) {
    const rope *r = spec;
    int64_t count = (int64_t)(r->axes ? r->axes : 1) * r->rows;
    int32_t *positions = trial_memory(t, (size_t)count * sizeof *positions);
    for (int64_t i = 0; i < count; i++)
        positions[i] = i == 1 ? -1 : i == 2 ? 0 : random_below(&t->random, i % 2 ? 100 : 1 << 20);
    float *frequencies = trial_memory(t, (size_t)r->pairs * sizeof *frequencies);
    int32_t *axes = trial_memory(t, (size_t)r->pairs * sizeof *axes);
    for (int i = 0; i < r->pairs; i++) {
        frequencies[i] = powf(1e6f, -(float)i / (float)r->pairs);
        axes[i] = r->has_bad_axis && i == 5 ? 77 : random_below(&t->random, r->axes);
    }
    pln_rope_options options = {.interleaved = r->interleaved, .amplitude = r->amplitude};
    if (r->axes)
        options.axes = raw_input(t, PLN_I32, PLN_SHAPE(r->pairs), axes);
    pln_value x = random_input(t, r->dtype, PLN_SHAPE(r->rows, r->heads, r->size), 1);
    pln_value at = raw_input(t, PLN_I32, r->axes ? PLN_SHAPE(r->axes, r->rows) : PLN_SHAPE(r->rows),
                             positions);
    pln_value y =
        pln_rope(t->g, x, at, raw_input(t, PLN_F32, PLN_SHAPE(r->pairs), frequencies), &options);
    /* The angle is the same f32 everywhere; two products, each with a sine a few roundoffs off. */
    expect(t, y, r->has_bad_axis ? UNCHECKED : WITHIN(0, 24 * ROUNDOFF));
    if (r->has_bad_axis)
        expect_fault(t, "77");
}

static void ropes(void **state) {
    (void)state;
    static const int sizes[][4] = {
        {1, 9, 64, 32},   {3, 1, 2, 1},  {9, 4, 128, 64},  {33, 3, 72, 36},  {5, 2, 80, 10},
        {70, 2, 256, 32}, {4, 5, 17, 7}, {2, 1, 600, 290}, {66000, 1, 2, 1},
    };
    for (int i = 0; i < 6 * (COUNT(sizes) - !is_thorough()); i++) {
        const int *size = sizes[i / 6];
        rope r = {size[0],
                  size[1],
                  size[2],
                  size[3],
                  .axes = i % 4 == 3 || i % 5 == 4 ? 3 : 0,
                  .interleaved = i % 2,
                  .amplitude = i % 5 == 2 ? 1.2f : 0,
                  .dtype = CYCLE(float_dtypes, i)};
        check(build_rope, &r, "rope %s %dx%dx%d pairs=%d axes=%d%s amplitude=%g",
              pln_dtype_name(r.dtype), r.rows, r.heads, r.size, r.pairs, r.axes,
              r.interleaved ? " interleaved" : "", r.amplitude);
    }
    check(build_rope, &(rope){3, 2, 64, 32, .axes = 3, .has_bad_axis = true, .dtype = PLN_F32},
          "rope bad axis");
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(norms),
        cmocka_unit_test(norm_rows_are_independent),
        cmocka_unit_test(ropes),
        cmocka_unit_test(softmaxes),
    };
    return RUN_ON_DEVICES(tests);
}

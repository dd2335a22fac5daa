/* Sums, the Walsh-Hadamard transform and resizing. */
#include "harness.h"

typedef struct reduction {
    pln_shape shape;
    int axis;
    pln_dtype dtype;
} reduction;

static void build_sums(trial *t, const void *spec) {
    const reduction *r = spec;
    double length = (double)r->shape.dims[r->axis < 0 ? r->axis + r->shape.rank : r->axis];
    /* Summed in order, n roundings of partial sums near sqrt(n) add up to about n roundoffs. */
    double error = ROUNDOFF * (4 + 2 * length);
    pln_value x = random_input(t, r->dtype, r->shape, 1);
    expect(t, pln_sum(t->g, x, r->axis), WITHIN(0, error));
    expect(t, pln_mean(t->g, x, r->axis), WITHIN(0, error / length));
    expect(t, pln_cumsum(t->g, x, r->axis), WITHIN(0, error));

    /* Every element is negative, one is NaN, and the first few are minus infinity. */
    int64_t count = elements_of(r->shape);
    float *values = random_floats(t, count, 1);
    for (int64_t i = 0; i < count; i++)
        values[i] = i < 8 ? -INFINITY : values[i] - 2;
    if (count > (int64_t)length)
        values[count / 2] = NAN;
    expect(t, pln_amax(t->g, float_input(t, r->dtype, r->shape, values), r->axis), EXACTLY);
}

static void sums(void **state) {
    (void)state;
    static const reduction cases[] = {
        {{1, {1}}, .axis = 0},        {{2, {3, 7}}, .axis = -1},    {{2, {9, 1043}}, .axis = 1},
        {{1, {70001}}, .axis = 0},    {{2, {300, 67}}, .axis = 0},  {{3, {3, 33, 128}}, .axis = 1},
        {{3, {4, 1, 5}}, .axis = -2}, {{2, {66000, 2}}, .axis = 1}, {{2, {2, 66000}}, .axis = 0},
    };
    for (int i = 0; i < 3 * COUNT(cases); i++) {
        reduction r = cases[i / 3];
        r.dtype = CYCLE(float_dtypes, i);
        check(build_sums, &r, "sum, mean, cumsum, amax %s %s axis=%d", pln_dtype_name(r.dtype),
              shape_name(r.shape), r.axis);
    }
    finish_cases();
}

static void build_hadamard(trial *t, const void *spec) {
    const reduction *r = spec;
    /* Each of up to 13 rounds adds a roundoff, relative to results of about 1. */
    expect(t, pln_hadamard(t->g, random_input(t, r->dtype, r->shape, 1)), WITHIN(0, 16 * ROUNDOFF));
}

static void hadamards(void **state) {
    (void)state;
    for (int size = 1; size <= 8192; size *= 2) {
        for (int d = 0; d < 3; d++) {
            reduction r = {PLN_SHAPE(size == 2 ? 66000 : 1 + 4 * d, size),
                           .dtype = float_dtypes[d]};
            check(build_hadamard, &r, "hadamard %s %s", pln_dtype_name(r.dtype),
                  shape_name(r.shape));
        }
    }
    finish_cases();
}

typedef struct resize {
    const int *sizes; /* H, W, C, height, width */
    bool align_corners;
    pln_dtype dtype;
} resize;

static void build_resize(trial *t, const void *spec) {
    const resize *r = spec;
    const int *n = r->sizes;
    pln_value x = random_input(t, r->dtype, PLN_SHAPE(n[0], n[1], n[2]), 0.5f);
    pln_value y = pln_resize_bilinear(t->g, x, n[3], n[4],
                                      &(pln_resize_options){.align_corners = r->align_corners});
    expect(t, y, n[0] == n[3] && n[1] == n[4] ? SAME_BITS : WITHIN(0, 1e-6));
}

static void resizes(void **state) {
    (void)state;
    static const int sizes[][5] = {
        {8, 8, 3, 16, 16},   {16, 16, 8, 8, 4},     {48, 48, 5, 13, 70}, {7, 9, 33, 7, 9},
        {1, 1, 4, 3, 5},     {9, 11, 72, 1, 1},     {5, 300, 1, 5, 7},   {12, 12, 1152, 17, 9},
        {3, 2, 1, 66000, 2}, {2, 1000, 2, 2, 3001}, {11, 40, 128, 3, 4},
    };
    for (int i = 0; i < 6 * COUNT(sizes); i++) {
        resize r = {sizes[i / 6], i % 2, CYCLE(float_dtypes, i)};
        const int *n = r.sizes;
        check(build_resize, &r, "resize %s %dx%dx%d to %dx%d%s", pln_dtype_name(r.dtype), n[0],
              n[1], n[2], n[3], n[4], r.align_corners ? " aligned" : "");
    }
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums),
        cmocka_unit_test(hadamards),
        cmocka_unit_test(resizes),
    };
    return RUN_ON_DEVICES(tests);
}

/* The ops that move elements. Inputs are random bits, so signalling NaNs must survive too. */
#include "harness.h"

static const pln_dtype dtypes[] = {PLN_F32, PLN_F16, PLN_BF16, PLN_I32};

typedef struct layout {
    pln_shape shape;
    pln_shape numbers; /* the op's other arguments */
    pln_dtype dtype;
} layout;

static pln_value bits_input(trial *t, pln_dtype dtype, pln_shape shape) {
    int64_t count = elements_of(shape);
    uint32_t *words = trial_memory(t, (size_t)count * sizeof *words);
    for (int64_t i = 0; i < count; i++)
        words[i] = random_bits(&t->random);
    return raw_input(t, dtype, shape, words);
}

static void check_layouts(const char *name, case_builder build, const pln_shape (*cases)[2],
                          int count) {
    for (int i = 0; i < count * COUNT(dtypes); i++) {
        layout l = {cases[i / COUNT(dtypes)][0], cases[i / COUNT(dtypes)][1], CYCLE(dtypes, i)};
        check(build, &l, "%s %s %s with %s", name, pln_dtype_name(l.dtype), shape_name(l.shape),
              shape_name(l.numbers));
    }
    finish_cases();
}

static void build_permute(trial *t, const void *spec) {
    const layout *l = spec;
    expect(t, pln_permute(t->g, bits_input(t, l->dtype, l->shape), l->numbers), SAME_BITS);
}

static void permutes(void **state) {
    (void)state;
    static const pln_shape cases[][2] = {
        {{1, {5}}, {1, {0}}},
        {{2, {1, 9}}, {2, {1, 0}}},
        {{2, {67, 131}}, {2, {1, 0}}},
        {{2, {128, 192}}, {2, {-1, -2}}},
        {{2, {3, 70001}}, {2, {1, 0}}},
        {{3, {9, 5, 72}}, {3, {1, 0, 2}}},
        {{3, {33, 7, 3}}, {3, {1, 0, 2}}},
        {{3, {3, 65, 33}}, {3, {0, 2, 1}}},
        {{3, {2, 64, 64}}, {3, {0, 2, 1}}},
        {{3, {66000, 2, 2}}, {3, {0, 2, 1}}},
        {{3, {17, 9, 35}}, {3, {2, 1, 0}}},
        {{3, {17, 9, 35}}, {3, {2, 0, 1}}},
        {{4, {4, 6, 1, 40}}, {4, {3, 2, 0, 1}}},
        {{8, {2, 3, 2, 3, 2, 3, 2, 3}}, {8, {7, 5, 3, 1, 6, 4, 2, 0}}},
    };
    check_layouts("permute", build_permute, cases, COUNT(cases));
}

static void build_slice(trial *t, const void *spec) {
    const layout *l = spec;
    const int64_t *n = l->numbers.dims;
    expect(t, pln_slice(t->g, bits_input(t, l->dtype, l->shape), (int)n[0], n[1], n[2]), SAME_BITS);
}

static void slices(void **state) {
    (void)state;
    static const pln_shape cases[][2] = {
        /* axis, start, length */
        {{1, {9}}, {3, {0, 8, 1}}},         {{2, {9, 131}}, {3, {0, 3, 5}}},
        {{2, {9, 131}}, {3, {-1, 1, 129}}}, {{2, {33, 384}}, {3, {1, 128, 128}}},
        {{3, {5, 7, 16}}, {3, {1, 2, 3}}},  {{3, {5, 7, 3}}, {3, {-2, 0, 7}}},
        {{2, {66000, 3}}, {3, {1, 2, 1}}},
    };
    check_layouts("slice", build_slice, cases, COUNT(cases));
}

static void build_repeat(trial *t, const void *spec) {
    const layout *l = spec;
    const int64_t *n = l->numbers.dims;
    expect(t, pln_repeat(t->g, bits_input(t, l->dtype, l->shape), (int)n[0], n[1]), SAME_BITS);
}

static void repeats(void **state) {
    (void)state;
    static const pln_shape cases[][2] = {
        /* axis, times */
        {{1, {1}}, {2, {0, 300}}},     {{2, {5, 33}}, {2, {0, 3}}},
        {{2, {5, 33}}, {2, {-1, 2}}},  {{3, {9, 2, 64}}, {2, {1, 4}}},
        {{3, {2, 3, 5}}, {2, {1, 1}}}, {{8, {2, 3, 2, 3, 2, 3, 2, 3}}, {2, {4, 3}}},
    };
    check_layouts("repeat", build_repeat, cases, COUNT(cases));
}

static void build_concat(trial *t, const void *spec) {
    const layout *l = spec;
    int axis = (int)l->numbers.dims[0];
    pln_shape second = l->shape;
    second.dims[axis < 0 ? axis + second.rank : axis] = l->numbers.dims[1];
    pln_value a = bits_input(t, l->dtype, l->shape), b = bits_input(t, l->dtype, second);
    expect(t, pln_concat(t->g, a, b, axis), SAME_BITS);
}

static void concats(void **state) {
    (void)state;
    static const pln_shape cases[][2] = {
        /* axis, the second operand's size along it */
        {{1, {1}}, {2, {0, 1}}},        {{2, {9, 131}}, {2, {0, 4}}},
        {{2, {9, 131}}, {2, {-1, 6}}},  {{3, {5, 2, 64}}, {2, {1, 3}}},
        {{2, {66000, 1}}, {2, {1, 2}}},
    };
    check_layouts("concat", build_concat, cases, COUNT(cases));
}

static void build_reshape(trial *t, const void *spec) {
    const layout *l = spec;
    pln_value x = pln_reshape(t->g, bits_input(t, l->dtype, l->shape), l->numbers);
    expect(t, x, SAME_BITS);
    expect(t, pln_slice(t->g, x, -1, 1, 2), SAME_BITS);
}

static void reshapes(void **state) {
    (void)state;
    static const pln_shape cases[][2] = {{{2, {6, 35}}, {3, {7, -1, 3}}},
                                         {{3, {2, 3, 4}}, {1, {-1}}}};
    check_layouts("reshape", build_reshape, cases, COUNT(cases));
}

/* Indices that repeat, with some negative. The second number, unless 0, is one out of range. */
static pln_value index_input(trial *t, const layout *l) {
    int64_t count = l->numbers.dims[0];
    int32_t *indices = trial_memory(t, (size_t)count * sizeof *indices);
    for (int64_t i = 0; i < count; i++)
        indices[i] = i == 3       ? INT32_MIN
                     : i % 7 == 2 ? -1
                                  : random_below(&t->random, l->shape.dims[0]);
    if (l->numbers.dims[1]) {
        indices[1] = (int32_t)l->numbers.dims[1];
        expect_fault(t, indices[1] == INT32_MAX ? "2147483647" : "19");
    }
    return raw_input(t, PLN_I32, PLN_SHAPE(count), indices);
}

static const pln_shape row_cases[][2] = {
    {{1, {1}}, {2, {1, 0}}},        {{1, {50}}, {2, {9, 0}}},
    {{2, {19, 131}}, {2, {70, 0}}}, {{3, {300, 2, 64}}, {2, {8, 0}}},
    {{2, {5, 3}}, {2, {66000, 0}}}, {{2, {66000, 2}}, {2, {9, 0}}},
    {{2, {19, 33}}, {2, {5, 19}}},  {{2, {19, 64}}, {2, {5, INT32_MAX}}},
};

static void build_gather(trial *t, const void *spec) {
    const layout *l = spec;
    pln_value x = bits_input(t, l->dtype, l->shape);
    expect(t, pln_gather_rows(t->g, x, index_input(t, l)), SAME_BITS);
}

static void gathers(void **state) {
    (void)state;
    check_layouts("gather_rows", build_gather, row_cases, COUNT(row_cases));
}

static void build_scatter(trial *t, const void *spec) {
    const layout *l = spec;
    pln_shape shape = l->shape;
    shape.dims[0] = l->numbers.dims[0];
    pln_value x = bits_input(t, l->dtype, l->shape), rows = bits_input(t, l->dtype, shape);
    expect(t, pln_scatter_rows(t->g, x, index_input(t, l), rows), SAME_BITS);
}

static void scatters(void **state) {
    (void)state;
    check_layouts("scatter_rows", build_scatter, row_cases, COUNT(row_cases));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(permutes), cmocka_unit_test(slices),   cmocka_unit_test(repeats),
        cmocka_unit_test(concats),  cmocka_unit_test(reshapes), cmocka_unit_test(gathers),
        cmocka_unit_test(scatters),
    };
    return RUN_ON_DEVICES(tests);
}

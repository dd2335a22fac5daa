/* Linear, embed and matmul. */
#include "weights.h"

static const int depths[] = {96, 544, 1040, 4096};
static const int row_counts[] = {1, 2, 3, 8, 9, 33, 70, 300};

typedef struct product {
    pln_encoding encoding;
    bool is_unpacked; /* the weight is a plain tensor of the dense dtype */
    pln_dtype dtype;
    int rows, outputs, depth;
} product;

static pln_value weight_of(trial *t, const product *p, double *norm) {
    if (!p->is_unpacked)
        return random_weight(t, &p->encoding, p->outputs, p->depth, norm);
    *norm = sqrt(p->depth / 2.0 + 0.5);
    return random_input(t, p->encoding.dense, PLN_SHAPE(p->outputs, p->depth), 1);
}

static void build_linear(trial *t, const void *spec) {
    const product *p = spec;
    double norm;
    pln_value weight = weight_of(t, p, &norm);
    pln_value x = random_input(t, p->dtype, PLN_SHAPE(p->rows, p->depth), 1);
    expect(t, pln_linear(t->g, x, weight), product_tolerance(t->options.precision, p->depth, norm));
}

static void check_linear(case_builder build, product p) {
    p.depth = (int)fit_columns(&p.encoding, p.depth);
    check_all_modes(build, &p, "linear %s%s x=%s M=%d N=%d K=%d", encoding_name(&p.encoding),
                    p.is_unpacked ? " unpacked" : "", pln_dtype_name(p.dtype), p.rows, p.outputs,
                    p.depth);
}

/* Wide enough to cross tiles, but narrow where CI could not afford that. */
static int pick_outputs(uint64_t *random, int rows, int depth) {
    static const int outputs[] = {1, 33, 67, 128, 131, 257};
    int picked = outputs[random_below(random, COUNT(outputs))];
    int affordable = (is_thorough() ? 1 << 28 : 1 << 21) / ((rows + 16) * depth) | 1;
    return picked < affordable ? picked : affordable;
}

static void linear_common_encodings(void **state) {
    (void)state;
    uint64_t random = 1;
    for (int e = 0; e < COUNT(common_encodings); e++) {
        for (int r = 0; r < COUNT(row_counts); r++) {
            for (int d = 0; d < COUNT(depths); d++) {
                if (!is_thorough() && (e + r + d) % COUNT(depths) != 0)
                    continue;
                int outputs = pick_outputs(&random, row_counts[r], depths[d]);
                check_linear(build_linear, (product){common_encodings[e], false, PLN_F32,
                                                     row_counts[r], outputs, depths[d]});
            }
        }
    }
    finish_cases();
}

static void linear_every_encoding(void **state) {
    (void)state;
    pln_encoding encodings[MAX_ENCODINGS];
    int count = list_encodings(encodings);
    uint64_t random = 2;
    for (int e = 0; e < count; e++) {
        int rows = row_counts[random_below(&random, COUNT(row_counts) - !is_thorough())];
        int depth = depths[random_below(&random, COUNT(depths) - !is_thorough())];
        check_linear(build_linear, (product){encodings[e], false, CYCLE(float_dtypes, e), rows,
                                             pick_outputs(&random, rows, depth), depth});
    }
    finish_cases();
}

static void linear_file_encodings(void **state) {
    (void)state;
    for (int e = 0; e < COUNT(file_encodings); e++)
        check_linear(build_linear, (product){file_encodings[e], false, PLN_F32, 1, 35, 544});
    finish_cases();
}

static void linear_dense_with_odd_depths(void **state) {
    (void)state;
    static const int odd_depths[] = {1, 7, 33, 100, 544, 1043};
    uint64_t random = 3;
    for (int i = 0; i < 2 * 3 * COUNT(odd_depths); i++) {
        int rows = CYCLE(row_counts, i / 3 + i), depth = odd_depths[i / 6];
        pln_dtype dtype = float_dtypes[random_below(&random, 3)];
        check_linear(build_linear, (product){{.dense = CYCLE(float_dtypes, i)},
                                             i % 2,
                                             dtype,
                                             rows,
                                             pick_outputs(&random, rows, depth),
                                             depth});
    }
    finish_cases();
}

static void linear_model_sizes(void **state) {
    (void)state;
    static const int sizes[][3] = {
        {1, 1536, 576},    {130, 384, 256}, {1, 4096, 4096}, {4, 1024, 12288},
        {256, 1024, 2048}, {2, 70001, 128}, {66000, 8, 64},
    };
    for (int e = 0; e < (is_thorough() ? 3 : 2); e++) {
        for (int i = 0; i < (is_thorough() ? COUNT(sizes) : 2); i++)
            check_linear(build_linear, (product){common_encodings[e], false, PLN_F32, sizes[i][0],
                                                 sizes[i][1], sizes[i][2]});
    }
    finish_cases();
}

static void build_independent_rows(trial *t, const void *spec) {
    static const int parts[][2] = {{0, 1}, {69, 1}, {5, 2}, {13, 9}, {31, 33}};
    const product *p = spec;
    double norm;
    pln_value weight = weight_of(t, p, &norm);
    tolerance allowed = product_tolerance(t->options.precision, p->depth, norm);
    const float *x = random_floats(t, (int64_t)p->rows * p->depth, 1);
    pln_value all = float_input(t, p->dtype, PLN_SHAPE(p->rows, p->depth), x);
    int whole = expect(t, pln_linear(t->g, all, weight), allowed);
    for (int i = 0; i < COUNT(parts); i++) {
        int64_t first = parts[i][0];
        pln_value some =
            float_input(t, p->dtype, PLN_SHAPE(parts[i][1], p->depth), x + first * p->depth);
        expect_twin(t, pln_linear(t->g, some, weight), allowed, whole, first * p->outputs);
    }
}

static void linear_rows_are_independent(void **state) {
    (void)state;
    for (int e = 0; e < COUNT(common_encodings); e++) {
        check_linear(build_independent_rows,
                     (product){common_encodings[e], false, PLN_F32, 70, 35, 544});
        if (is_thorough())
            check_linear(build_independent_rows,
                         (product){common_encodings[e], false, PLN_F32, 300, 259, 4096});
    }
    pln_encoding encodings[MAX_ENCODINGS];
    int count = list_encodings(encodings);
    for (int e = 3; e < count; e += is_thorough() ? 7 : 41)
        check_linear(build_independent_rows, (product){encodings[e], false, PLN_F32, 70, 19, 544});
    check_linear(build_independent_rows,
                 (product){{.dense = PLN_F16}, true, PLN_BF16, 70, 35, 100});
    finish_cases();
}

/* Values beyond f16's range, a row of zeros, and leading axes. */
static void build_large_inputs(trial *t, const void *spec) {
    const product *p = spec;
    double norm;
    pln_value weight = weight_of(t, p, &norm);
    float *x = random_floats(t, (int64_t)p->rows * p->depth, 1e6f);
    memset(x + p->depth, 0, (size_t)p->depth * sizeof *x);
    pln_value y =
        pln_linear(t->g, float_input(t, p->dtype, PLN_SHAPE(2, p->rows / 2, p->depth), x), weight);
    expect(t, y, product_tolerance(t->options.precision, p->depth, norm * 1e6));
}

static void linear_large_inputs(void **state) {
    (void)state;
    for (int e = 0; e < COUNT(common_encodings); e++)
        check_linear(build_large_inputs,
                     (product){common_encodings[e], false, PLN_F32, 6, 37, 128});
    finish_cases();
}

/* Aligned bf16 operands, which a GPU may give to its tensor cores as they are. */
static void linear_of_plain_bf16(void **state) {
    (void)state;
    for (int i = 0; i < COUNT(row_counts); i++)
        check_linear(build_linear, (product){{.dense = PLN_BF16},
                                             true,
                                             PLN_BF16,
                                             row_counts[i],
                                             i % 2 ? 67 : 264,
                                             depths[i % 2]});
    finish_cases();
}

/* Decoding is defined to the bit, except that a zero may have either sign. */
#define DECODED WITHIN(0, 0x1p-150)

static void build_embed(trial *t, const void *spec) {
    const product *p = spec;
    double norm;
    pln_value table = weight_of(t, p, &norm);
    int32_t *ids = trial_memory(t, (size_t)p->rows * sizeof *ids);
    for (int i = 0; i < p->rows; i++)
        ids[i] = i == 0 ? p->outputs - 1 : i == 1 ? 0 : random_below(&t->random, p->outputs);
    pln_shape shape = p->rows % 2 ? PLN_SHAPE(p->rows) : PLN_SHAPE(2, p->rows / 2);
    expect(t, pln_embed(t->g, table, raw_input(t, PLN_I32, shape, ids)), DECODED);
}

static void check_embed(product p) {
    p.depth = (int)fit_columns(&p.encoding, p.depth);
    check(build_embed, &p, "embed %s%s ids=%d N=%d K=%d", encoding_name(&p.encoding),
          p.is_unpacked ? " unpacked" : "", p.rows, p.outputs, p.depth);
}

static void embed_every_encoding(void **state) {
    (void)state;
    pln_encoding encodings[MAX_ENCODINGS];
    int count = list_encodings(encodings);
    for (int e = 0; e < count; e++)
        check_embed((product){encodings[e], .rows = row_counts[e % 7], .outputs = e % 5 ? 37 : 131,
                              .depth = depths[e % 3]});
    check_embed((product){common_encodings[1], .rows = 66001, .outputs = 5001, .depth = 64});
    finish_cases();
}

static void embed_dense_tables(void **state) {
    (void)state;
    for (int i = 0; i < 12; i++)
        check_embed((product){{.dense = CYCLE(float_dtypes, i)},
                              i % 2,
                              .rows = CYCLE(row_counts, i),
                              .outputs = 19,
                              .depth = i < 6 ? 33 : 4096});
    finish_cases();
}

static void build_bad_id(trial *t, const void *spec) {
    const int32_t *bad = spec;
    int32_t ids[] = {3, *bad, 36};
    pln_value table = random_weight(t, &common_encodings[*bad & 1], 37, 128, NULL);
    expect(t, pln_embed(t->g, table, raw_input(t, PLN_I32, PLN_SHAPE(3), ids)), DECODED);
    expect_fault(t, *bad == 37 ? "37" : *bad == -1 ? "-1" : "21474836");
}

static void embed_refuses_bad_ids(void **state) {
    (void)state;
    static const int32_t ids[] = {37, -1, INT32_MAX, INT32_MIN};
    for (int i = 0; i < COUNT(ids); i++)
        check(build_bad_id, &ids[i], "embed id %d", ids[i]);
    finish_cases();
}

typedef struct matmul {
    pln_shape a, b;
    pln_dtype a_dtype, b_dtype;
} matmul;

static void build_matmul(trial *t, const void *spec) {
    const matmul *m = spec;
    pln_value a = random_input(t, m->a_dtype, m->a, 1), b = random_input(t, m->b_dtype, m->b, 1);
    int depth = (int)m->a.dims[m->a.rank - 1];
    expect(t, pln_matmul(t->g, a, b), product_tolerance(PLN_EXACT, depth, sqrt(depth)));
}

static void matmul_shapes(void **state) {
    (void)state;
    static const pln_shape shapes[][2] = {
        {{2, {1, 1}}, {2, {1, 1}}},
        {{2, {1, 96}}, {2, {96, 67}}},
        {{2, {33, 7}}, {2, {7, 131}}},
        {{2, {9, 1040}}, {2, {1040, 33}}},
        {{3, {3, 17, 72}}, {3, {3, 72, 19}}},
        {{4, {2, 3, 5, 33}}, {2, {33, 40}}},
        {{4, {2, 3, 5, 16}}, {4, {2, 3, 16, 1}}},
        {{2, {130, 64}}, {2, {64, 136}}},
        {{2, {300, 544}}, {2, {544, 257}}},
        {{2, {256, 1024}}, {2, {1024, 384}}},
        {{3, {66000, 1, 2}}, {3, {66000, 2, 3}}},
    };
    for (int i = 0; i < COUNT(shapes) - (is_thorough() ? 0 : 3); i++) {
        for (int d = 0; d < 4; d++) {
            matmul m = {shapes[i][0], shapes[i][1], float_dtypes[d < 3 ? d : i % 3],
                        float_dtypes[d < 3 ? d : (i + 1) % 3]};
            check(build_matmul, &m, "matmul %s %s by %s %s", pln_dtype_name(m.a_dtype),
                  shape_name(m.a), pln_dtype_name(m.b_dtype), shape_name(m.b));
        }
    }
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(embed_every_encoding),         cmocka_unit_test(embed_dense_tables),
        cmocka_unit_test(embed_refuses_bad_ids),        cmocka_unit_test(linear_common_encodings),
        cmocka_unit_test(linear_file_encodings),        cmocka_unit_test(linear_model_sizes),
        cmocka_unit_test(linear_large_inputs),          cmocka_unit_test(linear_every_encoding),
        cmocka_unit_test(linear_dense_with_odd_depths), cmocka_unit_test(linear_of_plain_bf16),
        cmocka_unit_test(linear_rows_are_independent),  cmocka_unit_test(matmul_shapes),
    };
    return RUN_ON_DEVICES(tests);
}

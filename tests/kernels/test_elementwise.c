/* Elementwise ops and casts. */
#include "harness.h"

static const pln_shape shapes[] = {
    {1, {1}}, {2, {3, 7}}, {2, {8, 128}}, {3, {3, 17, 257}}, {1, {70001}}};

static pln_value scale_by_a_third(pln_graph *g, pln_value x) {
    return pln_scale(g, x, 1.0f / 3);
}

static pln_value cap_at_30(pln_graph *g, pln_value x) {
    return pln_soft_cap(g, x, 30);
}

static pln_value clamp_both_ways(pln_graph *g, pln_value x) {
    return pln_clamp(g, x, -0.7f, 5.3f);
}

static pln_value swiglu_within_1_5(pln_graph *g, pln_value gate, pln_value up) {
    return pln_clamped_swiglu(g, gate, up, 1.5f);
}

/* The condition is NaN, zero or another number, and a branch that is not taken may be NaN. */
static pln_value where_positive(pln_graph *g, pln_value a, pln_value b) {
    return pln_where(g, pln_relu(g, a), b, pln_scale(g, a, 2));
}

/* Equal operands must be among those compared. */
#define OF_CLAMPED(op)                                                                             \
    static pln_value op##_of_clamped(pln_graph *g, pln_value a, pln_value b) {                     \
        return pln_##op(g, pln_clamp(g, a, -1, 0.5f), pln_clamp(g, b, -1, 0.5f));                  \
    }
OF_CLAMPED(less)
OF_CLAMPED(less_equal)
OF_CLAMPED(greater)
OF_CLAMPED(greater_equal)
OF_CLAMPED(equal)
OF_CLAMPED(not_equal)

/* Arguments reach 12, and the rounding of an exponential's argument becomes its relative error.
 * An absolute error is allowed where the usual f32 formula cancels, as 1 + erf(x) does. */
#define SMOOTH(absolute_roundoffs)                                                                 \
    { .relative = 64 * ROUNDOFF, .absolute = (absolute_roundoffs)*ROUNDOFF + 1e-30 }

/* Vulkan's division and square root may be 2.5 places off, which is up to 5 roundoffs. */
#define ROUNDED                                                                                    \
    { .relative = 6 * ROUNDOFF, .absolute = 1e-30 }

typedef struct elementwise {
    const char *name;
    pln_value (*unary)(pln_graph *g, pln_value x);
    pln_value (*binary)(pln_graph *g, pln_value a, pln_value b);
    tolerance allowed;
} elementwise;

static const elementwise ops[] = {
    {"add", .binary = pln_add},
    {"mul", .binary = pln_mul},
    {"subtract", .binary = pln_subtract},
    {"divide", NULL, pln_divide, ROUNDED},
    {"minimum", .binary = pln_minimum},
    {"maximum", .binary = pln_maximum},
    {"less", .binary = less_of_clamped},
    {"less_equal", .binary = less_equal_of_clamped},
    {"greater", .binary = greater_of_clamped},
    {"greater_equal", .binary = greater_equal_of_clamped},
    {"equal", .binary = equal_of_clamped},
    {"not_equal", .binary = not_equal_of_clamped},
    {"where", .binary = where_positive},
    {"clamp", .unary = clamp_both_ways},
    {"relu", .unary = pln_relu},
    {"sqrt", pln_sqrt, NULL, ROUNDED},
    {"scale", .unary = scale_by_a_third},
    {"silu", pln_silu, NULL, SMOOTH(0)},
    {"sigmoid", pln_sigmoid, NULL, SMOOTH(0)},
    {"tanh", pln_tanh, NULL, SMOOTH(0)},
    {"gelu", pln_gelu, NULL, SMOOTH(16)},
    {"gelu_tanh", pln_gelu_tanh, NULL, SMOOTH(16)},
    {"softplus", pln_softplus, NULL, SMOOTH(0)},
    {"exp", pln_exp, NULL, SMOOTH(0)},
    {"log", pln_log, NULL, SMOOTH(4)},
    {"soft_cap", cap_at_30, NULL, SMOOTH(4 * 30)},
    {"silu_mul", NULL, pln_silu_mul, SMOOTH(0)},
    {"sigmoid_mul", NULL, pln_sigmoid_mul, SMOOTH(0)},
    {"gelu_mul", NULL, pln_gelu_mul, SMOOTH(32)},
    {"gelu_tanh_mul", NULL, pln_gelu_tanh_mul, SMOOTH(32)},
    {"clamped_swiglu", NULL, swiglu_within_1_5, SMOOTH(0)},
};

typedef struct map {
    const elementwise *op;
    pln_shape a, b;
    pln_dtype a_dtype, b_dtype;
} map;

static void expect_op(trial *t, const map *m, pln_value a, pln_value b) {
    expect(t, m->op->binary ? m->op->binary(t->g, a, b) : m->op->unary(t->g, a), m->op->allowed);
}

static void build_map(trial *t, const void *spec) {
    const map *m = spec;
    pln_value a = random_input(t, m->a_dtype, m->a, 12);
    expect_op(t, m, a, m->op->binary ? random_input(t, m->b_dtype, m->b, 2) : PLN_NONE);
}

static void check_map(map m) {
    check(build_map, &m, "%s %s %s, %s %s", m.op->name, pln_dtype_name(m.a_dtype), shape_name(m.a),
          pln_dtype_name(m.b_dtype), shape_name(m.b));
}

static void every_op_and_dtype(void **state) {
    (void)state;
    for (const elementwise *op = ops; op < ops + COUNT(ops); op++) {
        for (int i = 0; i < 3 * COUNT(shapes); i++) {
            pln_dtype dtype = CYCLE(float_dtypes, i);
            check_map((map){op, shapes[i / 3], shapes[i / 3], dtype, dtype});
        }
        for (int i = 0; op->binary && i < 6; i++)
            check_map((map){op, shapes[2 + i % 2], shapes[2 + i % 2], CYCLE(float_dtypes, i),
                            CYCLE(float_dtypes, i + 1 + i / 3)});
    }
    finish_cases();
}

static void broadcasting(void **state) {
    (void)state;
    static const pln_shape pairs[][2] = {
        {{2, {9, 131}}, {1, {131}}},
        {{2, {33, 256}}, {1, {256}}},
        {{2, {9, 131}}, {2, {9, 1}}},
        {{2, {9, 64}}, {1, {1}}},
        {{2, {7, 1}}, {2, {1, 33}}},
        {{3, {5, 1, 16}}, {2, {3, 16}}},
        {{2, {66000, 2}}, {1, {2}}},
        {{8, {2, 1, 3, 1, 2, 1, 3, 1}}, {8, {1, 3, 1, 2, 1, 2, 1, 5}}},
    };
    for (int i = 0; i < 4 * COUNT(pairs); i++) /* the first 13 ops broadcast */
        check_map((map){&ops[i % 2 ? 1 + i / 2 % 12 : 0], pairs[i / 4][i / 2 % 2],
                        pairs[i / 4][!(i / 2 % 2)], CYCLE(float_dtypes, i),
                        CYCLE(float_dtypes, i % 5 ? i : i + 1)});
    finish_cases();
}

/* Where a careless formula overflows, or makes zero times infinity. */
static void build_extremes(trial *t, const void *spec) {
    static const float values[] = {0,     -0.0f,  1e-20f, -1e-20f, 11,   -11,  20,
                                   -20,   88,     -88,    100,     -100, 6e4f, -6e4f,
                                   1e15f, -1e15f, 3e38f,  -3e38f,  NAN};
    const map *m = spec;
    int count = m->a_dtype == PLN_F16 ? COUNT(values) - 5 : COUNT(values);
    pln_value a = float_input(t, m->a_dtype, PLN_SHAPE(count), values);
    expect_op(t, m, a, random_input(t, m->a_dtype, PLN_SHAPE(count), 1));
}

static void extreme_values(void **state) {
    (void)state;
    for (int i = 0; i < 3 * COUNT(ops); i++) {
        map m = {&ops[i / 3], .a_dtype = CYCLE(float_dtypes, i)};
        check(build_extremes, &m, "%s %s extremes", m.op->name, pln_dtype_name(m.a_dtype));
    }
    finish_cases();
}

/* Every 16-bit pattern. As f32, every upper half, with lower halves at and around each tie. */
static void build_cast(trial *t, const void *spec) {
    static const uint32_t lows[] = {0,      0x8000, 0x7fff, 0x8001, 0x1000,
                                    0x3000, 0x0fff, 0x1001, 0xf000};
    const map *m = spec;
    int64_t count = (int64_t)(m->a_dtype == PLN_F32 ? COUNT(lows) : 1) << 16;
    void *bits = trial_memory(t, (size_t)count * 4);
    for (int64_t i = 0; i < count; i++) {
        if (m->a_dtype == PLN_F32)
            ((uint32_t *)bits)[i] = (uint32_t)i << 16 | lows[i >> 16];
        else
            ((uint16_t *)bits)[i] = (uint16_t)i;
    }
    expect(t, pln_cast(t->g, raw_input(t, m->a_dtype, PLN_SHAPE(count), bits), m->b_dtype),
           EXACTLY);
    expect(t, pln_cast(t->g, random_input(t, m->a_dtype, PLN_SHAPE(3, 7), 9), m->b_dtype), EXACTLY);
}

static void casts(void **state) {
    (void)state;
    for (int i = 0; i < 9; i++) {
        map m = {.a_dtype = float_dtypes[i / 3], .b_dtype = float_dtypes[i % 3]};
        check(build_cast, &m, "cast %s to %s", pln_dtype_name(m.a_dtype),
              pln_dtype_name(m.b_dtype));
    }
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_and_dtype),
        cmocka_unit_test(broadcasting),
        cmocka_unit_test(extreme_values),
        cmocka_unit_test(casts),
    };
    return RUN_ON_DEVICES(tests);
}

/* Offsets beyond 2^31 elements. These take some 9 GB, so they run only with PLANISH_TEST_LARGE=1.
 *
 * Row r of the large tensor is row r % PERIOD of a small one, so the reference need only run on
 * the small one. The period is odd: an offset that wraps around lands on a different row. */
#include "harness.h"

enum { COLUMNS = 4096, PERIOD = 7, ROWS = PERIOD * 74900, DEPTH = 64 };
_Static_assert((int64_t)(ROWS - PERIOD) * COLUMNS > INT64_C(1) << 31, "the last rows lie beyond");

/* Few Vulkan drivers allocate 4 GiB at once, so there the offsets pass only 2^31 bytes. */
enum { VULKAN_ROWS = PERIOD * 56000 };

typedef struct large_op {
    const char *name;
    pln_value (*build)(pln_graph *g, pln_value x); /* row by row */
    int input_columns;
    float allowed; /* for results within 2 or so, in bf16 */
} large_op;

static pln_value random_constant(pln_graph *g, pln_shape shape, float spread) {
    uint64_t random = 2;
    float *values = malloc((size_t)elements_of(shape) * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < elements_of(shape); i++)
        values[i] = random_float(&random, spread);
    pln_value value = pln_cast(g, pln_constant(g, PLN_F32, shape, values), PLN_BF16);
    free(values);
    return value;
}

static pln_value add_bias(pln_graph *g, pln_value x) {
    return pln_add(g, x, random_constant(g, PLN_SHAPE(COLUMNS), 1));
}

static pln_value gate(pln_graph *g, pln_value x) {
    return pln_silu_mul(g, x, x);
}

static pln_value normalize(pln_graph *g, pln_value x) {
    return pln_scale(g, pln_l2_norm(g, x, 1e-6f), 32);
}

static pln_value transpose(pln_graph *g, pln_value x) {
    return pln_permute(g, pln_reshape(g, x, PLN_SHAPE(-1, 64, COLUMNS / 64)), PLN_AXES(0, 2, 1));
}

static pln_value slice(pln_graph *g, pln_value x) {
    return pln_slice(g, x, 1, 4001, 90);
}

static pln_value mean(pln_graph *g, pln_value x) {
    return pln_scale(g, pln_mean(g, x, 1), 32);
}

static pln_value widen(pln_graph *g, pln_value x) {
    return pln_linear(g, x, random_constant(g, PLN_SHAPE(COLUMNS, DEPTH), 0.1f));
}

static pln_value embed_last_rows(pln_graph *g, pln_value x) {
    int32_t ids[PERIOD];
    for (int i = 0; i < PERIOD; i++)
        ids[i] = (int32_t)pln_value_shape(g, x).dims[0] - PERIOD + i;
    return pln_cast(g, pln_embed(g, x, pln_constant(g, PLN_I32, PLN_SHAPE(PERIOD), ids)), PLN_BF16);
}

/* Doubles the filled part until it is all filled. */
static pln_tensor *periodic_tensor(pln_device *device, int64_t rows, int64_t columns) {
    static uint16_t pattern[PERIOD * COLUMNS];
    uint64_t random = 1;
    for (int64_t i = 0; i < PERIOD * columns; i++)
        assert_ok(
            pln_convert(PLN_F32, &(float){random_float(&random, 1)}, PLN_BF16, &pattern[i], 1));
    pln_tensor *tensor;
    assert_ok(pln_tensor_new(device, PLN_BF16, PLN_SHAPE(rows, columns), NULL, &tensor));
    size_t filled = PERIOD * (size_t)columns * sizeof *pattern, size = pln_tensor_bytes(tensor);
    assert_ok(pln_tensor_write_range(tensor, 0, pattern, filled));
    for (; filled < size; filled *= 2)
        assert_ok(pln_tensor_copy(tensor, filled, tensor, 0,
                                  filled < size - filled ? filled : size - filled));
    return tensor;
}

static pln_tensor *evaluate(pln_device *device, const large_op *op, int64_t rows) {
    pln_tensor *x = periodic_tensor(device, rows, op->input_columns), *y;
    pln_graph *g = pln_graph_new(device);
    pln_status status = pln_eval(g, op->build(g, pln_input(g, x)), NULL, &y);
    pln_graph_free(g);
    pln_tensor_free(x);
    assert_ok(status);
    return y;
}

static void read_floats(const pln_tensor *tensor, size_t offset, size_t bytes, float *values) {
    static uint16_t halves[PERIOD * COLUMNS];
    assert_ok(pln_tensor_read_range(tensor, offset, halves, bytes));
    assert_ok(pln_convert(PLN_BF16, halves, PLN_F32, values, bytes / sizeof *halves));
}

/* Compares the first and the last period. */
static bool passes(const large_op *op) {
    static float want[PERIOD * COLUMNS], got[PERIOD * COLUMNS];
    pln_tensor *small = evaluate(reference_device(), op, PERIOD);
    pln_tensor *large = evaluate(tested_device(), op, is_device("vulkan") ? VULKAN_ROWS : ROWS);
    size_t bytes = pln_tensor_bytes(small), wrong = 0;
    read_floats(small, 0, bytes, want);
    for (size_t end = 0; end < 2; end++) {
        read_floats(large, end * (pln_tensor_bytes(large) - bytes), bytes, got);
        for (size_t i = 0; i < bytes / sizeof(uint16_t); i++) {
            if (!(fabsf(got[i] - want[i]) <= op->allowed) && wrong++ == 0)
                print_message("FAIL large %s: [%zu] of the %s rows got %g want %g\n", op->name, i,
                              end ? "last" : "first", got[i], want[i]);
        }
    }
    pln_tensor_free(small);
    pln_tensor_free(large);
    return wrong == 0;
}

static void beyond_two_to_the_31(void **state) {
    (void)state;
    static const large_op ops[] = {
        {"add", add_bias, COLUMNS, 0},
        {"silu_mul", gate, COLUMNS, 0x1p-8f},
        {"l2_norm", normalize, COLUMNS, 0x1p-8f},
        {"permute", transpose, COLUMNS, 0},
        {"slice", slice, COLUMNS, 0},
        {"mean", mean, COLUMNS, 0x1p-7f},
        {"embed", embed_last_rows, COLUMNS, 0},
        {"linear", widen, DEPTH, 0x1p-6f},
    };
    if (!getenv("PLANISH_TEST_LARGE"))
        skip();
    int failures = 0;
    for (int i = 0; i < COUNT(ops); i++)
        failures += !passes(&ops[i]);
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(beyond_two_to_the_31)};
    return RUN_ON_DEVICES(tests);
}

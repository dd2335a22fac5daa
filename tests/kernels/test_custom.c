/* The caller's own kernels. */
#include "harness.h"

/* Each task fills one row with x * y + *user. Fails if x holds a 13. */
static int multiply_add(const pln_custom_call *call) {
    const float *x = call->inputs[0].data, *y = call->inputs[1].data;
    float *out = call->output->data;
    int64_t columns = call->output->shape.dims[1];
    if (call->input_count != 2 || call->task_count != call->output->shape.dims[0])
        return -1;
    for (int64_t i = call->task * columns; i < (call->task + 1) * columns; i++) {
        if (x[i] == 13)
            return 13;
        out[i] = x[i] * y[i] + *(const float *)call->user;
    }
    return 0;
}

static int count_up(const pln_custom_call *call) {
    for (int32_t i = 0; i < call->output->shape.dims[0]; i++)
        ((int32_t *)call->output->data)[i] = i + (int32_t)call->task;
    return 0;
}

/* Reads its input backwards, which would go wrong in place. */
static int reverse(const pln_custom_call *call) {
    int64_t count = call->output->shape.dims[0];
    for (int64_t i = 0; i < count; i++)
        ((int32_t *)call->output->data)[i] = ((const int32_t *)call->inputs[0].data)[count - 1 - i];
    return 0;
}

static bool runs_functions;

static void registering(void **state) {
    (void)state;
    static float addend = 0.5f;
    pln_device_info info;
    pln_device *device = tested_device();
    assert_ok(pln_device_describe(device, &info));
    pln_custom_kernel kernel = {.function = multiply_add, .user = &addend};
    runs_functions = strncmp(info.name, "cuda", 4) != 0;
    if (!runs_functions) {
        assert_int_equal(pln_custom_register(device, "madd", &kernel), PLN_ERROR_UNSUPPORTED);
        return;
    }
    assert_ok(pln_custom_register(device, "count", &(pln_custom_kernel){.function = count_up}));
    assert_ok(pln_custom_register(device, "madd", &kernel));
    assert_ok(pln_custom_register(device, "reverse", &(pln_custom_kernel){.function = reverse}));
    assert_int_equal(pln_custom_register(device, "madd", &kernel), PLN_ERROR_ARGUMENT);
    assert_non_null(strstr(pln_last_error(), "has a kernel \"madd\" already"));
    assert_int_equal(pln_custom_register(device, "", &kernel), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_custom_register(device, "none", &(pln_custom_kernel){0}),
                     PLN_ERROR_UNSUPPORTED);
}

static pln_graph *new_graph(void) {
    if (!runs_functions)
        skip();
    return pln_graph_new(tested_device());
}

static void assert_evaluates_to(pln_graph *g, pln_value value, const void *expected, size_t size) {
    pln_tensor *result;
    char found[64];
    assert_ok(pln_eval(g, value, &(pln_compile_options){.poison = true}, &result));
    assert_ok(pln_tensor_read(result, found, size));
    assert_memory_equal(found, expected, size);
    pln_tensor_free(result);
}

static pln_value madd(pln_graph *g, pln_value x, pln_value y) {
    return pln_custom(g, "madd", (pln_value[]){x, y}, 2, PLN_F32, PLN_SHAPE(3, 2),
                      &(pln_custom_options){.tasks = 3});
}

static void runs_among_other_ops(void **state) {
    (void)state;
    pln_graph *g = new_graph();
    pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(3, 2), (float[]){1, 2, 3, 4, 5, 6});
    pln_value y = pln_scale(g, madd(g, x, pln_add(g, x, x)), 2);
    assert_evaluates_to(g, y, (float[]){5, 17, 37, 65, 101, 145}, 6 * sizeof(float));
    assert_evaluates_to(g, pln_custom(g, "count", NULL, 0, PLN_I32, PLN_SHAPE(3), NULL),
                        (int32_t[]){0, 1, 2}, 3 * sizeof(int32_t));
    pln_graph_free(g);
}

static void never_runs_in_place(void **state) {
    (void)state;
    pln_graph *g = new_graph();
    pln_tensor *tensor;
    pln_program *program;
    int32_t values[] = {1, 2, 3, 4};
    assert_ok(pln_tensor_wrap(tested_device(), PLN_I32, PLN_SHAPE(4), values, &tensor));
    pln_value x = pln_input(g, tensor);
    pln_output(g, tensor, pln_custom(g, "reverse", &x, 1, PLN_I32, PLN_SHAPE(4), NULL));
    assert_ok(pln_compile(g, NULL, &program));
    assert_ok(pln_run(program));
    assert_memory_equal(values, ((int32_t[]){4, 3, 2, 1}), sizeof values);
    pln_program_free(program);
    pln_tensor_free(tensor);
    pln_graph_free(g);
}

static void assert_fails(pln_graph *g, pln_value value, const char *message) {
    pln_tensor *result;
    assert_int_equal(pln_eval(g, value, NULL, &result), PLN_ERROR_ARGUMENT);
    assert_memory_equal(pln_last_error(), message, strlen(message));
    pln_graph_free(g);
}

static void failures_are_named(void **state) {
    (void)state;
    pln_graph *g = new_graph();
    pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(3, 2), (float[]){1, 2, 3, 4, 13, 6});
    assert_fails(g, madd(g, x, x), "custom: kernel \"madd\" returned 13");
    g = new_graph();
    assert_fails(g, madd(g, PLN_NONE, PLN_NONE), "custom: inputs[0] is PLN_NONE, expected a value");
    g = new_graph();
    assert_fails(g, pln_custom(g, "absent", NULL, 0, PLN_F32, PLN_SHAPE(1), NULL),
                 "custom: no kernel \"absent\" is registered with device");
    g = new_graph();
    assert_fails(g, pln_custom(g, "count", &x, 9, PLN_I32, PLN_SHAPE(1), NULL),
                 "custom: input_count is 9, expected at most 8");
    g = new_graph();
    assert_fails(g, pln_custom(g, "count", NULL, 0, PLN_I32, PLN_SHAPE(0), NULL),
                 "custom: the result has shape [0], expected positive sizes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(registering),
        cmocka_unit_test(runs_among_other_ops),
        cmocka_unit_test(never_runs_in_place),
        cmocka_unit_test(failures_are_named),
    };
    return RUN_ON_DEVICES(tests);
}

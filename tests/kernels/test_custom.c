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
    pln_device *device = tested_device();
    pln_custom_kernel kernel = {.function = multiply_add, .user = &addend};
    runs_functions = !has_driver();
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

static void launch_sizes_are_checked(void **state) {
    (void)state;
    pln_custom_kernel kernel = {
        .function = count_up, .ptx = "never compiled", .spirv = "nor this", .spirv_bytes = 8};
    assert_ok(pln_custom_register(tested_device(), "sized", &kernel));
    const pln_custom_launch launches[] = {
        {.blocks = {1, 65536}}, {.threads = {-1}}, {.shared_bytes = -1}};
    const char *messages[] = {"custom: launch.blocks is 65536", "custom: launch.threads is -1",
                              "custom: launch.shared_bytes is -1"};
    for (int i = 0; i < COUNT(launches); i++) {
        pln_graph *g = pln_graph_new(tested_device());
        pln_custom_options options = {.launch = launches[i]};
        assert_fails(g, pln_custom(g, "sized", NULL, 0, PLN_I32, PLN_SHAPE(1), &options),
                     messages[i]);
    }
}

/* CUDA */

#define KERNEL "extern \"C\" __global__ void "
#define PTX_HEADER ".version 7.0\n.target sm_80\n.address_size 64\n"

/* The device must keep a copy of the text, so this one is freed at once. */
static void register_code(const char *name, const char *code) {
    if (!is_device("cuda"))
        skip();
    char *copy = strdup(code);
    assert_non_null(copy);
    pln_custom_kernel kernel = {0};
    *(code[0] == '.' ? &kernel.ptx : &kernel.cuda_source) = copy;
    pln_status status = pln_custom_register(tested_device(), name, &kernel);
    free(copy);
    assert_ok(status);
}

static void cuda_code_alone_is_refused_elsewhere(void **state) {
    (void)state;
    pln_custom_kernel kernel = {.cuda_source = KERNEL "idle(int *out) {}"};
    assert_int_equal(pln_custom_register(tested_device(), "idle", &kernel),
                     is_device("cuda") ? PLN_OK : PLN_ERROR_UNSUPPORTED);
}

static void source_gets_its_launch(void **state) {
    (void)state;
    register_code(
        "sizes",
        "#include <cuda_bf16.h>\n" KERNEL "sizes(const __nv_bfloat16 *x, int *out,\n"
        "    long long a, long long b, long long c, long long d) {\n"
        "  extern __shared__ int shared[];\n"
        "  if (threadIdx.x + threadIdx.y + threadIdx.z == 0) shared[a] = (float)x[1];\n"
        "  __syncthreads();\n"
        "  if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y > 0) return;\n"
        "  long long all[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y,\n"
        "                     blockDim.z, shared[a], b, c >> 32, d};\n"
        "  for (int i = threadIdx.z; i < 10; i += blockDim.z) out[i] = all[i];\n"
        "}\n");
    pln_graph *g = pln_graph_new(tested_device());
    pln_value x = pln_cast(g, pln_constant(g, PLN_F32, PLN_SHAPE(2), (float[]){1, 8}), PLN_BF16);
    /* More shared memory than a kernel gets without asking. */
    pln_custom_options options = {.launch = {.blocks = {2, 3, 4},
                                             .threads = {5, 6, 7},
                                             .shared_bytes = 80000,
                                             .integers = {19999, -9, INT64_C(10) << 32, 11}}};
    assert_evaluates_to(g, pln_custom(g, "sizes", &x, 1, PLN_I32, PLN_SHAPE(10), &options),
                        (int32_t[]){2, 3, 4, 5, 6, 7, 8, -9, 10, 11}, 10 * sizeof(int32_t));
    pln_graph_free(g);
}

static void ptx_runs(void **state) {
    (void)state;
    register_code("iota", PTX_HEADER ".visible .entry iota(.param .u64 out) {\n"
                                     "  .reg .u32 %index;\n"
                                     "  .reg .u64 %base, %address;\n"
                                     "  ld.param.u64 %base, [out];\n"
                                     "  mov.u32 %index, %tid.x;\n"
                                     "  mad.wide.u32 %address, %index, 4, %base;\n"
                                     "  st.u32 [%address], %index;\n"
                                     "  ret;\n"
                                     "}\n");
    pln_graph *g = pln_graph_new(tested_device());
    pln_custom_options options = {.launch.threads = {3}};
    assert_evaluates_to(g, pln_custom(g, "iota", NULL, 0, PLN_I32, PLN_SHAPE(3), &options),
                        (int32_t[]){0, 1, 2}, 3 * sizeof(int32_t));
    pln_graph_free(g);
}

/* The kernel reads first what the one before writes last, and dawdles before it writes, so an
 * early start of it or of the next kernel would show. */
static void replays_between_fused_kernels(void **state) {
    (void)state;
    register_code("flip",
                  KERNEL "flip(const float *x, const float *y, float *out, long long n) {\n"
                         "  long long i = blockIdx.x * blockDim.x + threadIdx.x;\n"
                         "  float value = x[n - 1 - i] - y[i];\n"
                         "  for (long long start = clock64(); clock64() - start < 100000;) {}\n"
                         "  out[i] = value;\n"
                         "}\n");
    enum { LENGTH = 1 << 18 };
    static float values[LENGTH], found[LENGTH];
    pln_shape shape = PLN_SHAPE(LENGTH);
    pln_tensor *input, *output;
    pln_program *program;
    assert_ok(pln_tensor_new(tested_device(), PLN_F32, shape, NULL, &input));
    assert_ok(pln_tensor_new(tested_device(), PLN_F32, shape, NULL, &output));
    pln_graph *g = pln_graph_new(tested_device());
    pln_value x = pln_input(g, input), y = x;
    pln_custom_options options = {
        .launch = {.blocks = {LENGTH / 256}, .threads = {256}, .integers = {LENGTH}}};
    for (int round = 0; round < 2; round++) {
        y = pln_add(g, pln_scale(g, y, 2), y);
        y = pln_custom(g, "flip", (pln_value[]){y, x}, 2, PLN_F32, shape, &options);
    }
    pln_output(g, output, pln_scale(g, pln_add(g, y, x), 2));
    assert_ok(pln_compile(g, &(pln_compile_options){.poison = true}, &program));

    for (int run = 0; run < 4; run++) {
        for (int i = 0; i < LENGTH; i++)
            values[i] = (float)((i + run) % 1009);
        assert_ok(pln_tensor_write(input, values, sizeof values));
        assert_ok(pln_run(program));
        assert_ok(pln_tensor_read(output, found, sizeof found));
        for (int i = 0; i < LENGTH; i++)
            assert_true(found[i] == 18 * values[i] - 6 * values[LENGTH - 1 - i]);
    }
    pln_program_free(program);
    pln_graph_free(g);
    pln_tensor_free(input);
    pln_tensor_free(output);
}

static void bad_code_is_named(void **state) {
    (void)state;
    static const struct {
        const char *name, *code, *message;
        pln_custom_launch launch;
    } cases[] = {
        {"typo",
         KERNEL "typo(int *out) {\n*out = missing; }",
         "typo(2): error: identifier \"missing\" is undefined",
         {.blocks = {1}}},
        {"garbled",
         PTX_HEADER ".visible .entry garbled() { frobnicate.u32; }",
         "frobnicate",
         {.blocks = {1}}},
        {"mangled",
         "__global__ void mangled(int *out) {}",
         "no extern \"C\" __global__ function",
         {.blocks = {1}}},
        {"narrow", KERNEL "narrow(int *out, int n) {}", "parameter 1 has 4 bytes", {.blocks = {1}}},
        {"few", KERNEL "few() {}", "it has 0 parameters", {.blocks = {1}}},
        {"many",
         KERNEL "many(int *, int *, int *, int *, int *, int *) {}",
         "it has 6 parameters",
         {.blocks = {1}}},
        {"crowded",
         KERNEL "crowded(int *out) {}",
         "a block has 2048 threads",
         {.threads = {64, 32}}},
        {"greedy",
         KERNEL "greedy(int *out) {}",
         "shared_bytes is 1000000",
         {.shared_bytes = 1000000}},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        register_code(cases[i].name, cases[i].code);
        pln_graph *g = pln_graph_new(tested_device());
        pln_custom_options options = {.launch = cases[i].launch};
        pln_value value = pln_custom(g, cases[i].name, NULL, 0, PLN_I32, PLN_SHAPE(1), &options);
        bool is_too_large = options.launch.threads[0] || options.launch.shared_bytes;
        pln_status status = is_too_large ? PLN_ERROR_LIMIT : PLN_ERROR_ARGUMENT;
        pln_tensor *result;
        assert_int_equal(pln_eval(g, value, NULL, &result), status);
        if (!strstr(pln_last_error(), cases[i].name) || !strstr(pln_last_error(), cases[i].message))
            fail_msg("%s: %s", cases[i].name, pln_last_error());
        pln_graph_free(g);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(registering),
        cmocka_unit_test(runs_among_other_ops),
        cmocka_unit_test(never_runs_in_place),
        cmocka_unit_test(failures_are_named),
        cmocka_unit_test(launch_sizes_are_checked),
        cmocka_unit_test(cuda_code_alone_is_refused_elsewhere),
        cmocka_unit_test(bad_code_is_named),
        cmocka_unit_test(source_gets_its_launch),
        cmocka_unit_test(ptx_runs),
        cmocka_unit_test(replays_between_fused_kernels),
    };
    return RUN_ON_DEVICES(tests);
}

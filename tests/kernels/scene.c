#include "scene.h"

void scene_open(scene *s, pln_device *device, uint64_t seed) {
    *s = (scene){.device = device, .g = pln_graph_new(device), .random = seed};
}

void scene_close(scene *s) {
    for (int i = 0; i < s->tensor_count; i++)
        pln_tensor_free(s->tensors[i]);
    pln_graph_free(s->g);
}

int scene_pick(scene *s, int count) {
    return random_below(&s->random, count);
}

static pln_tensor **next_tensor(scene *s) {
    assert_true(s->tensor_count < SCENE_MAX_TENSORS);
    return &s->tensors[s->tensor_count++];
}

static void fill_floats(uint64_t *state, pln_dtype dtype, void *target, size_t count, float scale,
                        float shift) {
    float chunk[256];
    for (size_t done = 0; done < count; done += 256) {
        size_t length = count - done < 256 ? count - done : 256;
        for (size_t i = 0; i < length; i++)
            chunk[i] = random_float(state, scale) + shift;
        pln_convert(PLN_F32, chunk, dtype, (char *)target + done * pln_dtype_size(dtype), length);
    }
}

pln_tensor *scene_tensor(scene *s, pln_dtype dtype, pln_shape shape) {
    void *data = test_malloc((size_t)elements_of(shape) * sizeof(float));
    fill_floats(&s->random, dtype, data, (size_t)elements_of(shape), 1, 0);
    pln_tensor **tensor = next_tensor(s);
    assert_ok(pln_tensor_new(s->device, dtype, shape, data, tensor));
    test_free(data);
    return *tensor;
}

pln_value scene_input(scene *s, pln_dtype dtype, pln_shape shape) {
    return pln_input(s->g, scene_tensor(s, dtype, shape));
}

pln_value scene_indices(scene *s, pln_shape shape, int limit) {
    int32_t *data = test_malloc((size_t)elements_of(shape) * sizeof *data);
    for (size_t i = 0; i < (size_t)elements_of(shape); i++)
        data[i] = scene_pick(s, limit);
    pln_value value = pln_constant(s->g, PLN_I32, shape, data);
    test_free(data);
    return value;
}

enum { GROUP = 32 };

typedef struct weight_source {
    uint64_t seed;
    int bits;
    size_t columns;
} weight_source;

/* Elements lie within about 1 / sqrt(columns), which keeps a deep graph's values in range. */
static pln_status fill_rows(void *user, int64_t first, int64_t count, const pln_weight_rows *rows) {
    const weight_source *source = user;
    float range = 1 / sqrtf((float)source->columns);
    size_t row_bytes = source->columns * (size_t)source->bits / 8, groups = source->columns / GROUP;
    for (size_t row = 0; row < (size_t)count; row++) {
        uint64_t state = source->seed + ((uint64_t)first + row) * 0x632be59bd9b4e019;
        uint8_t *codes = (uint8_t *)rows->codes + row * row_bytes;
        if (source->bits == 16) {
            fill_floats(&state, PLN_BF16, codes, source->columns, range, 0);
            continue;
        }
        for (size_t i = 0; i < row_bytes; i++)
            codes[i] = (uint8_t)random_bits(&state);
        float step = 2 * range / (float)(1 << source->bits);
        fill_floats(&state, PLN_BF16, (uint16_t *)rows->scales + row * groups, groups, step / 4,
                    step);
        fill_floats(&state, PLN_BF16, (uint16_t *)rows->biases + row * groups, groups, range / 4,
                    -range);
    }
    return PLN_OK;
}

pln_value scene_stack(scene *s, int bits, pln_shape shape) {
    pln_encoding encoding = {.dense = PLN_BF16};
    if (bits < 16)
        encoding = (pln_encoding){
            .bits = bits, .group = GROUP, .scale_type = PLN_SCALE_BF16, .has_bias = true};
    weight_source source = {random_bits(&s->random), bits, (size_t)shape.dims[shape.rank - 1]};
    pln_tensor **weight = next_tensor(s);
    assert_ok(pln_weight_new(s->device, &encoding, shape, fill_rows, &source, weight));
    return pln_input(s->g, *weight);
}

pln_value scene_weight(scene *s, int bits, int64_t rows, int64_t columns) {
    return scene_stack(s, bits, PLN_SHAPE(rows, columns));
}

void scene_output_to(scene *s, pln_tensor *tensor, pln_value value) {
    pln_output(s->g, tensor, value);
    s->outputs[s->output_count++] = tensor;
}

void scene_output(scene *s, pln_value value) {
    assert_ok(pln_graph_status(s->g));
    pln_tensor **tensor = next_tensor(s);
    assert_ok(pln_tensor_new(s->device, pln_value_dtype(s->g, value), pln_value_shape(s->g, value),
                             NULL, tensor));
    scene_output_to(s, *tensor, value);
}

pln_program *scene_compile(const scene *s, pln_compile_options options) {
    pln_program *program;
    assert_ok(pln_compile(s->g, &options, &program));
    return program;
}

size_t kernel_count(const pln_program *program) {
    pln_program_info info;
    assert_ok(pln_program_describe(program, &info));
    return info.kernels;
}

/* Widening to f32 keeps every difference in the bits, except between NaNs. */
static float *read_widened(const pln_tensor *tensor, size_t count) {
    pln_dtype dtype = pln_tensor_dtype(tensor);
    void *stored = test_malloc(count * sizeof(float));
    assert_ok(pln_tensor_read(tensor, stored, count * sizeof(float)));
    float *values = test_malloc(count * sizeof *values);
    if (dtype == PLN_I32)
        for (size_t i = 0; i < count; i++)
            values[i] = (float)((int32_t *)stored)[i];
    else
        assert_ok(pln_convert(dtype, stored, PLN_F32, values, count));
    test_free(stored);
    return values;
}

static bool outputs_match(const scene *fused, const scene *unfused, int output, bool allows_nan) {
    size_t count = (size_t)elements_of(pln_tensor_shape(fused->outputs[output])), wrong = 0;
    float *a = read_widened(fused->outputs[output], count);
    float *b = read_widened(unfused->outputs[output], count);
    for (size_t i = 0; i < count; i++) {
        bool is_same = (a[i] == b[i] && !signbit(a[i]) == !signbit(b[i])) ||
                       (allows_nan && isnan(a[i]) && isnan(b[i]));
        if (!is_same && wrong++ == 0)
            print_error("output %d[%zu] is %.9g fused and %.9g unfused", output, i, a[i], b[i]);
    }
    if (wrong > 0)
        print_error("; %zu of %zu differ\n", wrong, count);
    test_free(a);
    test_free(b);
    return wrong == 0;
}

static bool build_and_run(scene *s, const comparison *test, bool no_fusion, pln_program **program) {
    s->settings = test->settings;
    test->build(s);
    pln_compile_options options = test->options;
    options.no_fusion = no_fusion;
    options.poison = true;
    if (pln_compile(s->g, &options, program) == PLN_OK && pln_submit(*program, NULL) == PLN_OK &&
        pln_run(*program) == PLN_OK)
        return true;
    print_error("%s: %s\n", no_fusion ? "unfused" : "fused", pln_last_error());
    return false;
}

static void print_failure(const comparison *test, pln_program *fused, bool in_full) {
    print_error("FAILED %s, seed %llu, %s %s\n", test->name, (unsigned long long)test->seed,
                test->options.precision == PLN_FAST ? "fast" : "exact",
                test->options.phase == PLN_DECODE ? "decode" : "prefill");
    pln_kernel_info kernel;
    for (size_t i = 0; in_full && i < 24 && pln_program_kernel(fused, i, &kernel) == PLN_OK; i++)
        print_error("  %zu: %s\n", i, kernel.ops);
    const char *report;
    if (in_full && pln_program_explain(fused, PLN_EXPLAIN_TEXT, &report) == PLN_OK)
        print_error("%.600s", strstr(report, "Fusions missed"));
}

void compare_fusion(pln_device *device, const comparison *test, tally *result) {
    scene fused, unfused;
    pln_program *fused_program = NULL, *unfused_program = NULL;
    scene_open(&fused, device, test->seed);
    scene_open(&unfused, device, test->seed);
    bool passes = build_and_run(&fused, test, false, &fused_program) &&
                  build_and_run(&unfused, test, true, &unfused_program);
    for (int i = 0; passes && i < fused.output_count; i++)
        passes = outputs_match(&fused, &unfused, i, test->allows_nan);
    if (passes) {
        size_t kernels = kernel_count(fused_program);
        result->fused_kernels += kernels;
        result->unfused_kernels += kernel_count(unfused_program);
        passes = test->most_kernels == 0 || kernels <= test->most_kernels;
        if (!passes)
            print_error("%zu kernels, expected at most %zu\n", kernels, test->most_kernels);
    }
    if (!passes)
        print_failure(test, fused_program, result->failures++ < 4);
    pln_program_free(fused_program);
    pln_program_free(unfused_program);
    scene_close(&fused);
    scene_close(&unfused);
}

/* What only the CPU promises: its choice of kernels, any thread count, and compact weights. */
#include "scene.h"

#include <time.h>

static const char *const instruction_sets[] = {"scalar", "avx2", ""};

static pln_status open_cpu(const char *cap, int threads, pln_device **device) {
    assert_int_equal(setenv("PLANISH_CPU", cap, 1), 0);
    return pln_device_open("cpu", &(pln_device_options){.threads = threads}, device);
}

static void the_instruction_set_can_be_capped(void **state) {
    (void)state;
    pln_device *device;
    pln_device_info info = {0};
    assert_ok(open_cpu("scalar", 1, &device));
    assert_ok(pln_device_describe(device, &info));
    assert_non_null(strstr(info.description, "portable kernels"));
    pln_device_free(device);

    assert_ok(open_cpu("avx2", 1, &device));
    assert_ok(pln_device_describe(device, &info));
    assert_null(strstr(info.description, "AVX-512"));
    pln_device_free(device);

    assert_int_equal(open_cpu("sse9", 1, &device), PLN_ERROR_ARGUMENT);
    assert_non_null(strstr(pln_last_error(), "PLANISH_CPU is \"sse9\""));
}

/* Every output of a decoder, one after another. The caller frees the bytes. */
static char *run_decoder(const char *cap, int threads, const decoder_settings *settings,
                         pln_compile_options options, size_t *size) {
    pln_device *device;
    assert_ok(open_cpu(cap, threads, &device));
    scene s;
    scene_open(&s, device, 7);
    s.settings = settings;
    build_decoder(&s);
    pln_program *program = scene_compile(&s, options);
    assert_ok(pln_run(program));

    *size = 0;
    for (int i = 0; i < s.output_count; i++)
        *size += pln_tensor_bytes(s.outputs[i]);
    char *bytes = malloc(*size + 1), *next = bytes;
    assert_non_null(bytes);
    for (int i = 0; i < s.output_count; next += pln_tensor_bytes(s.outputs[i++]))
        assert_ok(pln_tensor_read(s.outputs[i], next, pln_tensor_bytes(s.outputs[i])));
    pln_program_free(program);
    scene_close(&s);
    pln_device_free(device);
    return bytes;
}

static void compare_thread_counts(const char *cap, int rows, pln_compile_options options) {
    bool is_decode = options.phase == PLN_DECODE;
    decoder_settings settings = {.layers = 1,
                                 .rows = rows,
                                 .hidden = 96,
                                 .heads = 4,
                                 .key_heads = 2,
                                 .head_size = 32,
                                 .intermediate = 288,
                                 .vocabulary = 1031,
                                 .bits = {4, 16},
                                 .has_head_norm = true,
                                 .history = is_decode ? 256 : 70,
                                 .is_one_sequence = !is_decode,
                                 .cache_dtype = PLN_F16};
    size_t size, other_size;
    char *alone = run_decoder(cap, 1, &settings, options, &size);
    assert_true(size > 0);
    for (int threads = 2; threads <= 13; threads += 11) {
        char *together = run_decoder(cap, threads, &settings, options, &other_size);
        assert_int_equal(other_size, size);
        assert_memory_equal(together, alone, size);
        free(together);
    }
    free(alone);
}

static void bits_ignore_the_thread_count(void **state) {
    (void)state;
    for (int i = 0; i < COUNT(instruction_sets) * 4; i++) {
        compare_thread_counts(instruction_sets[i / 4], i & 2 ? 1 + (i / 4 + i) % 2 : 101,
                              (pln_compile_options){.precision = i & 1 ? PLN_EXACT : PLN_FAST,
                                                    .phase = i & 2 ? PLN_DECODE : PLN_PREFILL,
                                                    .poison = true});
    }
}

static uint16_t element_number(int64_t index) {
    return (uint16_t)(0x3000 + index % 8191); /* as bf16, an ordinary number */
}

/* Outputs too large for the caches take their own way: staged reads and streaming stores. */
static void check_large_permute(pln_device *device, pln_shape shape, pln_shape axes,
                                pln_dtype dtype) {
    int64_t count = elements_of(shape),
            strides[3] = {shape.dims[1] * shape.dims[2], shape.dims[2], 1};
    size_t size = pln_dtype_size(dtype);
    uint16_t *source = malloc((size_t)count * 2), *result = malloc((size_t)count * size);
    assert_true(source && result);
    for (int64_t i = 0; i < count; i++)
        source[i] = element_number(i);
    pln_tensor *x, *y;
    assert_ok(pln_tensor_new(device, PLN_BF16, shape, source, &x));
    pln_graph *g = pln_graph_new(device);
    assert_ok(pln_eval(g, pln_cast(g, pln_permute(g, pln_input(g, x), axes), dtype), NULL, &y));
    assert_ok(pln_tensor_read(y, result, (size_t)count * size));

    int64_t wrong = 0;
    const uint16_t *high_half = result + size / 2 - 1;
    int64_t rows = shape.dims[axes.dims[1]], columns = shape.dims[axes.dims[2]];
    for (int64_t line = 0; line < count / columns; line++) {
        int64_t start = line / rows * strides[axes.dims[0]] + line % rows * strides[axes.dims[1]];
        for (int64_t column = 0; column < columns; column++, high_half += size / 2)
            wrong += *high_half != element_number(start + column * strides[axes.dims[2]]);
    }
    assert_int_equal(wrong, 0);
    pln_graph_free(g);
    pln_tensor_free(x);
    pln_tensor_free(y);
    free(source);
    free(result);
}

static void large_permutes_move_every_element(void **state) {
    (void)state;
    pln_device *device;
    assert_ok(open_cpu("", 3, &device));
    check_large_permute(device, PLN_SHAPE(3, 4128, 1403), PLN_AXES(0, 2, 1), PLN_BF16);
    check_large_permute(device, PLN_SHAPE(2, 4099, 1100), PLN_AXES(0, 2, 1), PLN_F32);
    check_large_permute(device, PLN_SHAPE(19001, 7, 128), PLN_AXES(1, 0, 2), PLN_BF16);
    check_large_permute(device, PLN_SHAPE(21001, 5, 80), PLN_AXES(1, 0, 2), PLN_F32);
    pln_device_free(device);
}

static double process_seconds(void) {
    struct timespec time;
    assert_int_equal(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time), 0);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Helpers poll for a moment after a run, so the first naps may not be quiet. */
static void an_idle_device_uses_no_cpu(void **state) {
    (void)state;
    pln_device *device;
    pln_tensor *x, *y;
    assert_ok(open_cpu("", 2, &device));
    assert_ok(pln_tensor_new(device, PLN_F32, PLN_SHAPE(64, 1024), NULL, &x));
    pln_graph *g = pln_graph_new(device);
    assert_ok(pln_eval(g, pln_scale(g, pln_input(g, x), 2), NULL, &y));
    double used = 1;
    for (int nap = 0; nap < 10 && used > 1e-3; nap++) {
        double before = process_seconds();
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
        used = process_seconds() - before;
    }
    assert_true(used <= 1e-3);
    pln_graph_free(g);
    pln_tensor_free(x);
    pln_tensor_free(y);
    pln_device_free(device);
}

static void packed_weights_stay_near_their_file_size(void **state) {
    (void)state;
    static const struct {
        int bits, group;
        pln_scale_type scale_type;
        bool has_bias;
        double file_bytes; /* for 256 elements */
    } formats[] = {
        {2, 64, PLN_SCALE_BF16, true, 80},        {4, 64, PLN_SCALE_BF16, true, 144},
        {8, 128, PLN_SCALE_F16, true, 264},       {4, 32, PLN_SCALE_F16, false, 144},
        {4, 32, PLN_SCALE_E8M0, false, 136},      {4, 16, PLN_SCALE_E4M3, false, 144},
        {2, 16, PLN_SCALE_TWO_LEVEL, true, 84},   {3, 16, PLN_SCALE_TWO_LEVEL, false, 110},
        {4, 32, PLN_SCALE_TWO_LEVEL, true, 144},  {5, 32, PLN_SCALE_TWO_LEVEL, true, 176},
        {6, 16, PLN_SCALE_TWO_LEVEL, false, 210},
    };
    enum { ROWS = 1000, COLUMNS = 768 };
    pln_device *device;
    assert_ok(open_cpu("", 1, &device));
    for (int i = 0; i < COUNT(formats); i++) {
        pln_encoding encoding = {.bits = formats[i].bits,
                                 .group = formats[i].group,
                                 .scale_type = formats[i].scale_type,
                                 .has_bias = formats[i].has_bias};
        size_t bytes;
        assert_ok(pln_weight_bytes(device, &encoding, PLN_SHAPE(ROWS, COLUMNS), &bytes));
        double file_bytes = formats[i].file_bytes * ROWS * COLUMNS / 256;
        assert_true((double)bytes <= file_bytes * (formats[i].bits >= 4 ? 1.1 : 1.25));
    }
    pln_device_free(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_instruction_set_can_be_capped),
        cmocka_unit_test(bits_ignore_the_thread_count),
        cmocka_unit_test(large_permutes_move_every_element),
        cmocka_unit_test(an_idle_device_uses_no_cpu),
        cmocka_unit_test(packed_weights_stay_near_their_file_size),
    };
    if (getenv("PLANISH_TEST_NAME"))
        cmocka_set_test_filter(getenv("PLANISH_TEST_NAME"));
    return cmocka_run_group_tests(tests, NULL, NULL);
}

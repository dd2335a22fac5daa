/* What only the CPU promises: its choice of kernels, any thread count, and compact weights. */
#include "scene.h"

static const char *const instruction_sets[] = {"scalar", "avx2", "avx512"};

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

static void compare_thread_counts(const char *cap, pln_compile_options options) {
    bool is_decode = options.phase == PLN_DECODE;
    decoder_settings settings = {.layers = 1,
                                 .rows = is_decode ? 2 : 101,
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
        compare_thread_counts(instruction_sets[i / 4],
                              (pln_compile_options){.precision = i & 1 ? PLN_EXACT : PLN_FAST,
                                                    .phase = i & 2 ? PLN_DECODE : PLN_PREFILL,
                                                    .poison = true});
    }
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
        assert_ok(pln_weight_size(device, &encoding, PLN_SHAPE(ROWS, COLUMNS), &bytes));
        double file_bytes = formats[i].file_bytes * ROWS * COLUMNS / 256;
        assert_true((double)bytes <= file_bytes * (formats[i].bits >= 4 ? 1.1 : 1.25));
    }
    pln_device_free(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_instruction_set_can_be_capped),
        cmocka_unit_test(bits_ignore_the_thread_count),
        cmocka_unit_test(packed_weights_stay_near_their_file_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

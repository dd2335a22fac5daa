/* Each fusion happens, on every device, and keeps the bits. */
#include "scene.h"

enum { WIDTH = 128 };

typedef struct pattern_settings {
    int rows;
    pln_dtype dtype;
    int bits;
} pattern_settings;

static const pattern_settings *settings_of(const scene *s) {
    return s->settings;
}

static pln_value matrix(scene *s) {
    return scene_input(s, settings_of(s)->dtype, PLN_SHAPE(settings_of(s)->rows, WIDTH));
}

static pln_value vector(scene *s, int64_t length) {
    return scene_input(s, settings_of(s)->dtype, PLN_SHAPE(length));
}

static pln_value linear(scene *s, pln_value x, int64_t columns) {
    return pln_linear(s->g, x, scene_weight(s, settings_of(s)->bits, columns, WIDTH));
}

static void l2_norm_then_scale(scene *s) {
    scene_output(s, pln_scale(s->g, pln_l2_norm(s->g, matrix(s), 1e-6f), 0.088f));
}

static void embed_then_scale(scene *s) {
    pln_value table = scene_weight(s, settings_of(s)->bits, 50, WIDTH);
    pln_value ids = scene_indices(s, PLN_SHAPE(settings_of(s)->rows), 50);
    scene_output(s, pln_scale(s->g, pln_embed(s->g, table, ids), 11.3f));
}

static void permute_then_cast(scene *s) {
    pln_value x = pln_reshape(s->g, matrix(s), PLN_SHAPE(-1, 4, WIDTH / 4));
    scene_output(s, pln_cast(s->g, pln_permute(s->g, x, PLN_AXES(1, 0, 2)), PLN_F16));
}

static void transpose_then_cast(scene *s) {
    scene_output(s, pln_cast(s->g, pln_permute(s->g, matrix(s), PLN_AXES(1, 0)), PLN_F16));
}

static void elementwise_chain(scene *s) {
    pln_value x = pln_gelu(s->g, pln_scale(s->g, matrix(s), 3));
    x = pln_add(s->g, vector(s, WIDTH), x);
    scene_output(s, pln_cast(s->g, pln_silu_mul(s->g, matrix(s), x), PLN_F16));
}

static void output_slices(scene *s, pln_value product) {
    pln_value y = pln_add(s->g, product, vector(s, 256));
    scene_output(s, pln_slice(s->g, y, -1, 192, 64));
    scene_output(s, pln_slice(s->g, y, -1, 0, 128));
    scene_output(s, pln_slice(s->g, y, -1, 128, 64));
}

static void linear_into_slices(scene *s) {
    output_slices(s, linear(s, matrix(s), 256));
}

static void matmul_into_slices(scene *s) {
    pln_value b = scene_input(s, settings_of(s)->dtype, PLN_SHAPE(WIDTH, 256));
    output_slices(s, pln_matmul(s->g, matrix(s), b));
}

static void linears_of_one_input(scene *s) {
    pln_value x = matrix(s);
    scene_output(s, linear(s, x, 128));
    scene_output(s, pln_linear(s->g, x, scene_weight(s, 8, 64, WIDTH)));
    scene_output(s, pln_linear(s->g, x, scene_weight(s, 4, 33, WIDTH)));
}

static void gate_and_up(scene *s) {
    pln_value x = matrix(s), gate = linear(s, x, 96);
    scene_output(s, pln_silu_mul(s->g, gate, linear(s, x, 96)));
}

static void clamped_gate_and_up(scene *s) {
    pln_value x = matrix(s), gate = linear(s, x, 96);
    scene_output(s, pln_clamped_swiglu(s->g, gate, linear(s, x, 96), 0.5f));
}

static void bias_activation_and_residual(scene *s) {
    pln_value y = linear(s, matrix(s), WIDTH);
    y = pln_gelu_tanh(s->g, pln_add(s->g, y, vector(s, WIDTH)));
    scene_output(s, pln_add(s->g, matrix(s), y));
}

static void linear_times_a_slice(scene *s) {
    pln_value slice = pln_slice(s->g, matrix(s), -1, 33, 64);
    scene_output(s, pln_gelu_tanh_mul(s->g, linear(s, matrix(s), 64), slice));
}

static void linear_then_arithmetic(scene *s) {
    pln_value y = pln_subtract(s->g, vector(s, WIDTH), linear(s, matrix(s), WIDTH));
    y = pln_sqrt(s->g, pln_clamp(s->g, y, 0.25f, 0.8f));
    scene_output(s, pln_maximum(s->g, pln_divide(s->g, matrix(s), y), vector(s, 1)));
}

static void norm_then_comparison(scene *s) {
    pln_value y = pln_relu(s->g, pln_l2_norm(s->g, matrix(s), 1e-6f));
    scene_output(s, pln_less(s->g, vector(s, WIDTH), pln_minimum(s->g, y, matrix(s))));
}

static void residual_then_norm(scene *s) {
    pln_value x = matrix(s), sum = pln_add(s->g, x, matrix(s));
    scene_output(s, sum);
    scene_output(s, pln_rms_norm(s->g, sum, vector(s, WIDTH), 1e-6f, NULL));
}

static void norm_residual_and_gain(scene *s) {
    pln_shape shape = PLN_SHAPE(settings_of(s)->rows, 5 * WIDTH);
    pln_value x = scene_input(s, settings_of(s)->dtype, shape);
    pln_value y = pln_rms_norm(s->g, x, vector(s, 5 * WIDTH), 1e-6f, NULL);
    y = pln_add(s->g, scene_input(s, settings_of(s)->dtype, shape), y);
    scene_output(s, pln_mul(s->g, y, vector(s, 1)));
}

static void head_norm_then_rope(scene *s) {
    pln_value x = pln_reshape(s->g, matrix(s), PLN_SHAPE(-1, 2, WIDTH / 2));
    x = pln_rms_norm(s->g, x, vector(s, WIDTH / 2), 1e-6f, NULL);
    pln_value positions = scene_indices(s, PLN_SHAPE(settings_of(s)->rows), 5000);
    pln_value frequencies = scene_input(s, PLN_F32, PLN_SHAPE(WIDTH / 4));
    scene_output(s, pln_rope(s->g, x, positions, frequencies, NULL));
}

static const struct pattern {
    const char *name;
    scene_builder build;
    bool has_linear; /* PLN_FAST may round its input in a kernel before it */
} patterns[] = {
    {"L2 norm, then scale", l2_norm_then_scale, false},
    {"embed, then scale", embed_then_scale, false},
    {"permute, then cast", permute_then_cast, false},
    {"transpose, then cast", transpose_then_cast, false},
    {"elementwise chain", elementwise_chain, false},
    {"linear into slices", linear_into_slices, true},
    {"matmul into slices", matmul_into_slices, false},
    {"linears of one input", linears_of_one_input, true},
    {"gate and up", gate_and_up, true},
    {"clamped gate and up", clamped_gate_and_up, true},
    {"bias, activation and residual", bias_activation_and_residual, true},
    {"linear times a slice", linear_times_a_slice, true},
    {"linear, then arithmetic", linear_then_arithmetic, true},
    {"norm, then a comparison", norm_then_comparison, false},
    {"residual, then norm", residual_then_norm, false},
    {"norm, residual and gain", norm_residual_and_gain, false},
    {"head norm, then RoPE", head_norm_then_rope, false},
};

/* The four ways to compile. */
static pln_compile_options mode(int index) {
    return (pln_compile_options){.precision = index % 2 ? PLN_EXACT : PLN_FAST,
                                 .phase = index / 2 ? PLN_DECODE : PLN_PREFILL};
}

static void each_pattern_is_one_kernel(void **state) {
    (void)state;
    static const pattern_settings settings[] = {
        {1, PLN_F32, 4}, {37, PLN_F32, 16}, {5, PLN_BF16, 8}, {130, PLN_F16, 4}};
    pln_device *device = tested_device();
    tally result = {0};
    for (size_t i = 0; i < sizeof patterns / sizeof patterns[0]; i++) {
        for (int variant = 0; variant < 16; variant++) {
            comparison test = {.name = patterns[i].name,
                               .build = patterns[i].build,
                               .settings = &settings[variant / 4],
                               .seed = (uint64_t)variant,
                               .options = mode(variant % 4)};
            test.most_kernels =
                patterns[i].has_linear && test.options.precision == PLN_FAST ? 2 : 1;
            compare_fusion(device, &test, &result);
        }
    }
    assert_int_equal(result.failures, 0);
}

/* A layer is five kernels with every prologue, and eight with none. Around the layers stand the
 * embedding, the last norm and the head. */
static void decoders_fuse_and_keep_their_bits(void **state) {
    (void)state;
    static const decoder_settings decoders[] = {
        /* layers, rows, hidden, heads, key heads, size, intermediate, vocabulary, bits */
        {2, 1, 256, 4, 2, 128, 512, 301, {4, 4}, .has_head_norm = true, .history = 130},
        {2, 1, 192, 3, 1, 64, 544, 97, {16, 16}, .history = 0},
        {1, 5, 128, 4, 4, 32, 96, 64, {8, 8}, .has_bias = true, .history = 64},
        {1, 8, 256, 8, 2, 64, 256, 50, {4, 8}, true, true, .history = 70},
        {1, 70, 128, 2, 1, 128, 256, 33, {4, 4}, false, true, 61, .is_one_sequence = true},
        {2, 3, 96, 2, 2, 80, 160, 40, {16, 8}, true, false, 63, .is_one_sequence = true},
    };
    pln_device *device = tested_device();
    tally result = {0};
    for (size_t variant = 0; variant < 4 * sizeof decoders / sizeof decoders[0]; variant++) {
        decoder_settings settings = decoders[variant / 4];
        comparison test = {.name = "decoder",
                           .build = build_decoder,
                           .settings = &settings,
                           .seed = variant,
                           .options = mode((int)(variant % 4)),
                           .most_kernels = 8 * (size_t)settings.layers + 3};
        settings.cache_dtype = test.options.precision == PLN_EXACT ? PLN_F32 : PLN_F16;
        compare_fusion(device, &test, &result);
    }
    assert_int_equal(result.failures, 0);
}

static void compare_in_every_mode(comparison test, tally *result) {
    for (int index = 0; index < 4; index++) {
        test.seed = (uint64_t)index;
        test.options = mode(index);
        compare_fusion(tested_device(), &test, result);
    }
}

/* A back end may refuse a prologue where it would be slower. The CPU takes those of one row. */
static void prologues_fuse_on_the_cpu(void **state) {
    (void)state;
    pln_device_info info;
    assert_ok(pln_device_describe(tested_device(), &info));
    if (strcmp(info.name, "cpu") != 0)
        skip();
    const comparison tests[] = {
        {"decoder", build_decoder,
         &(decoder_settings){2, 1, 64, 2, 1, 32, 96, 40, {4, 8}, true, true, .history = 5},
         .most_kernels = 2 * 5 + 2},
        {"experts", build_mixture,
         &(mixture_settings){1, 64, 32, 5, 2, 4, .has_shared_expert = false}, .most_kernels = 5},
        {"delta layer", build_delta_layer, &(delta_settings){1, 1, 64, 1, 2, 16, 16},
         .most_kernels = 5},
    };
    tally result = {0};
    for (int i = 0; i < COUNT(tests); i++) {
        comparison test = tests[i];
        test.options.phase = PLN_DECODE;
        compare_fusion(tested_device(), &test, &result);
    }
    assert_int_equal(result.failures, 0);
}

static void decoders_with_quantized_caches_keep_their_bits(void **state) {
    (void)state;
    static const decoder_settings decoders[] = {
        {1, 1, 128, 4, 2, 128, 64, 33, {4, 4}, false, true, 130, .cache_bits = 8},
        {1, 5, 64, 3, 1, 80, 64, 33, {16, 16}, true, false, 64, .cache_bits = 4},
        {1, 70, 64, 2, 1, 64, 64, 33, {4, 4}, false, true, 61, true, .cache_bits = 4},
    };
    tally result = {0};
    for (int i = 0; i < COUNT(decoders); i++)
        compare_in_every_mode(
            (comparison){"quantised decoder", build_decoder, &decoders[i], .most_kernels = 8 + 3},
            &result);
    assert_int_equal(result.failures, 0);
}

static void value_norms_sinks_and_latents_fuse(void **state) {
    (void)state;
    static const decoder_settings decoders[] = {
        {1, 1, 64, 4, 2, 256, 64, 33, {4, 4}, false, true, 130, .has_value_norm = true},
        {1,
         3,
         64,
         8,
         1,
         64,
         64,
         33,
         {4, 4},
         true,
         false,
         64,
         .has_value_norm = true,
         .has_sinks = true},
        {1, 1, 64, 2, 1, 512, 64, 33, {4, 4}, false, true, 70, .has_value_norm = true},
        {1,
         1,
         64,
         3,
         1,
         64,
         64,
         33,
         {4, 4},
         .history = 70,
         .has_value_norm = true,
         .latent_size = 512},
        {1,
         9,
         64,
         2,
         1,
         16,
         64,
         33,
         {4, 4},
         false,
         true,
         61,
         true,
         .cache_bits = 8,
         .has_value_norm = true,
         .latent_size = 32},
        {1, 2, 64, 2, 2, 32, 64, 33, {4, 4}, .history = 5, .cache_bits = 4, .has_value_norm = true},
    };
    tally result = {0};
    for (int i = 0; i < COUNT(decoders); i++)
        compare_in_every_mode((comparison){"decoder with options", build_decoder, &decoders[i],
                                           .most_kernels = 8 + 3},
                              &result);
    assert_int_equal(result.failures, 0);
}

/* With no optional fusion: norm, router, routing, gate and up, down, and the sum with the residual.
 * A shared expert adds its down product. */
static void experts_fuse_and_keep_their_bits(void **state) {
    (void)state;
    static const mixture_settings mixtures[] = {
        /* rows, hidden, intermediate, experts, k, bits */
        {1, 256, 96, 20, 8, 4, .has_shared_expert = false},
        {2, 96, 160, 6, 3, 8, .has_shared_expert = false},
        {1, 128, 64, 130, 2, 16, .has_shared_expert = false},
        {9, 128, 96, 8, 2, 4, .has_shared_expert = true},
        {70, 64, 32, 5, 4, 4, .has_shared_expert = false},
        {1, 128, 64, 8, 5, 4, .has_shared_expert = true},
        {1, 128, 96, 8, 4, 4, .has_options = true},
        {33, 64, 96, 6, 2, 4, .has_options = true},
    };
    tally result = {0};
    for (int i = 0; i < COUNT(mixtures); i++)
        compare_in_every_mode((comparison){"experts", build_mixture, &mixtures[i],
                                           .most_kernels = 6 + mixtures[i].has_shared_expert},
                              &result);
    assert_int_equal(result.failures, 0);
}

/* With no optional fusion: norm, projections, convolution, a slice and a norm for each of q and k,
 * the rule, the gated norm and the output. */
static void delta_layers_fuse_and_keep_their_bits(void **state) {
    (void)state;
    static const delta_settings layers[] = {
        /* rows, run length, hidden, key heads, heads, key size, value size */
        {1, 1, 128, 2, 4, 128, 128},
        {5, 1, 64, 2, 2, 24, 48},
        {70, 67, 64, 1, 2, 128, 16},
        {12, 3, 96, 3, 6, 5, 16},
    };
    tally result = {0};
    for (int i = 0; i < COUNT(layers); i++)
        compare_in_every_mode(
            (comparison){"delta layer", build_delta_layer, &layers[i], .most_kernels = 10},
            &result);
    assert_int_equal(result.failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pattern_is_one_kernel),
        cmocka_unit_test(decoders_fuse_and_keep_their_bits),
        cmocka_unit_test(prologues_fuse_on_the_cpu),
        cmocka_unit_test(decoders_with_quantized_caches_keep_their_bits),
        cmocka_unit_test(value_norms_sinks_and_latents_fuse),
        cmocka_unit_test(experts_fuse_and_keep_their_bits),
        cmocka_unit_test(delta_layers_fuse_and_keep_their_bits),
    };
    return RUN_ON_DEVICES(tests);
}

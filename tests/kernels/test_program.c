/* Compiling and running: outputs over inputs, unused ops, the arena, tickets and faults. */
#include <string.h>

#include "scene.h"

static pln_tensor *floats(scene *s, pln_shape shape, const float *values) {
    pln_tensor *tensor = scene_tensor(s, PLN_F32, shape);
    assert_ok(pln_tensor_write(tensor, values, pln_tensor_bytes(tensor)));
    return tensor;
}

static pln_tensor *view(scene *s, pln_tensor *base, pln_dtype dtype, size_t first, int64_t length) {
    pln_tensor **slot = &s->tensors[s->tensor_count++];
    assert_ok(pln_tensor_view(base, first * 4, dtype, PLN_SHAPE(length), slot));
    return *slot;
}

static void expect_floats(const pln_tensor *tensor, const float *expected) {
    float values[16];
    assert_ok(pln_tensor_read(tensor, values, sizeof values));
    assert_memory_equal(values, expected, pln_tensor_bytes(tensor));
}

/* Returns the number of kernels. */
static size_t run_once(const scene *s, bool no_fusion) {
    pln_program *program =
        scene_compile(s, (pln_compile_options){.no_fusion = no_fusion, .poison = true});
    assert_ok(pln_run(program));
    size_t kernels = kernel_count(program);
    pln_program_free(program);
    return kernels;
}

static void expect_error(pln_status status, const char *words) {
    assert_int_equal(status, PLN_ERROR_ARGUMENT);
    if (!strstr(pln_last_error(), words))
        fail_msg("\"%s\" lacks \"%s\"", pln_last_error(), words);
}

static void an_elementwise_op_works_in_place(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_tensor *x = floats(&s, PLN_SHAPE(4), (float[]){1, 2, 3, 4});
    pln_output(s.g, x, pln_scale(s.g, pln_input(s.g, x), 2));
    assert_int_equal(run_once(&s, false), 1);
    expect_floats(x, (float[]){2, 4, 6, 8});
    scene_close(&s);
}

static void a_transpose_over_its_input_goes_through_a_copy(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_tensor *x = floats(&s, PLN_SHAPE(2, 3), (float[]){1, 2, 3, 4, 5, 6});
    pln_output(s.g, x, pln_permute(s.g, pln_input(s.g, x), PLN_AXES(1, 0)));
    assert_int_equal(run_once(&s, false), 2);
    expect_floats(x, (float[]){1, 4, 2, 5, 3, 6});
    scene_close(&s);
}

static void a_shifted_view_is_not_written_in_place(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_tensor *all = floats(&s, PLN_SHAPE(5), (float[]){1, 2, 3, 4, 5});
    pln_value x = pln_input(s.g, view(&s, all, PLN_F32, 0, 4));
    pln_output(s.g, view(&s, all, PLN_F32, 1, 4), pln_scale(s.g, x, 10));
    assert_int_equal(run_once(&s, false), 2);
    expect_floats(all, (float[]){1, 10, 20, 30, 40});
    scene_close(&s);
}

static void inputs_can_swap_and_a_value_can_go_to_two_outputs(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_tensor *a = floats(&s, PLN_SHAPE(2), (float[]){1, 2});
    pln_tensor *b = floats(&s, PLN_SHAPE(2), (float[]){3, 4});
    pln_value first = pln_input(s.g, a), second = pln_input(s.g, b);
    pln_output(s.g, a, second);
    pln_output(s.g, b, first);
    pln_value seven = pln_scale(s.g, pln_constant(s.g, PLN_F32, PLN_SHAPE(1), &(float){1}), 7);
    scene_output(&s, seven);
    scene_output(&s, seven);
    run_once(&s, false);
    expect_floats(a, (float[]){3, 4});
    expect_floats(b, (float[]){1, 2});
    expect_floats(s.outputs[0], (float[]){7});
    expect_floats(s.outputs[1], (float[]){7});
    scene_close(&s);
}

/* The scale of x is recorded first, but fusing it with the add moves it after x's new value. */
static void fusion_does_not_move_a_read_past_an_overwrite(void **state) {
    (void)state;
    for (int no_fusion = 0; no_fusion < 2; no_fusion++) {
        scene s;
        scene_open(&s, tested_device(), 1);
        pln_tensor *x = floats(&s, PLN_SHAPE(3), (float[]){1, 2, 3});
        pln_value input = pln_input(s.g, x), scaled = pln_scale(s.g, input, 10);
        pln_value next = pln_add(s.g, input, input);
        pln_output(s.g, x, next);
        scene_output(&s, pln_add(s.g, scaled, next));
        run_once(&s, no_fusion);
        expect_floats(x, (float[]){2, 4, 6});
        expect_floats(s.outputs[0], (float[]){12, 24, 36});
        scene_close(&s);
    }
}

static void reading_an_input_after_its_new_value_is_refused(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_tensor *x = scene_tensor(&s, PLN_F32, PLN_SHAPE(4));
    pln_value input = pln_input(s.g, x);
    pln_output(s.g, x, pln_scale(s.g, input, 2));
    scene_output(&s, pln_exp(s.g, input));
    pln_program *program;
    expect_error(pln_compile(s.g, NULL, &program), "overlaps an input that exp reads");
    assert_null(program);
    scene_close(&s);
}

static void unused_ops_and_reshapes_cost_nothing(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_value x = scene_input(&s, PLN_F32, PLN_SHAPE(4, 6));
    pln_softmax(s.g, pln_exp(s.g, x), PLN_NONE, 1);
    pln_value y = pln_silu(s.g, pln_reshape(s.g, x, PLN_SHAPE(24)));
    scene_output(&s, pln_reshape(s.g, y, PLN_SHAPE(2, 12)));
    pln_program *program = scene_compile(&s, (pln_compile_options){.no_fusion = true});
    assert_int_equal(kernel_count(program), 1);
    pln_program_info info;
    assert_ok(pln_program_describe(program, &info));
    assert_int_equal(info.arena_bytes, 0);
    pln_program_free(program);
    scene_close(&s);
}

static void a_long_chain_needs_two_buffers(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_value x = scene_input(&s, PLN_F32, PLN_SHAPE(1000));
    for (int i = 0; i < 50; i++)
        x = pln_sigmoid(s.g, x);
    scene_output(&s, x);
    pln_program *program = scene_compile(&s, (pln_compile_options){.no_fusion = true});
    pln_program_info info;
    assert_ok(pln_program_describe(program, &info));
    assert_int_equal(info.intermediate_bytes, 49 * 4000);
    assert_int_equal(info.arena_bytes, 2 * 4096);
    pln_program_free(program);
    scene_close(&s);
}

static void queued_runs_feed_each_other_and_outlive_their_graph(void **state) {
    (void)state;
    enum { RUNS = 30 };
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_tensor *counter = floats(&s, PLN_SHAPE(1), (float[]){0});
    pln_value one = pln_constant(s.g, PLN_F32, PLN_SHAPE(1), &(float){1});
    pln_output(s.g, counter, pln_add(s.g, pln_input(s.g, counter), one));
    pln_program *program = scene_compile(&s, (pln_compile_options){0});
    float seen[RUNS];
    pln_ticket tickets[RUNS];
    for (int i = 0; i < RUNS; i++)
        assert_ok(pln_submit_and_read(program, counter, &seen[i], 4, &tickets[i]));
    expect_error(pln_submit_and_read(program, counter, seen, 8, NULL), "has 4 bytes");
    expect_error(pln_submit_and_read(program, counter, seen, 4097, NULL), "at most 4096");
    scene_close(&s);

    for (int i = 0; i < RUNS; i++) {
        assert_ok(pln_wait(program, tickets[i]));
        assert_int_equal((int)seen[i], i + 1);
    }
    expect_error(pln_wait(program, tickets[RUNS - 1] + 1), "ticket");
    assert_ok(pln_submit(program, NULL));
    pln_program_free(program);
}

static void a_fault_is_reported_once_however_long_the_queue(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_tensor *id = view(&s, scene_tensor(&s, PLN_F32, PLN_SHAPE(1)), PLN_I32, 0, 1);
    scene_output(&s, pln_embed(s.g, scene_weight(&s, 4, 10, 64), pln_input(s.g, id)));
    pln_program *program = scene_compile(&s, (pln_compile_options){0});
    for (int i = 0; i < 20; i++) {
        assert_ok(pln_tensor_write(id, &(int32_t){i == 0 ? 77 : 3}, 4));
        assert_ok(pln_submit(program, NULL));
    }
    expect_error(pln_wait(program, 0), "embed: id 77");
    assert_ok(pln_run(program));
    pln_program_free(program);
    scene_close(&s);
}

static void eval_computes_its_value_and_no_other(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_value x = pln_input(s.g, floats(&s, PLN_SHAPE(2), (float[]){1, 2}));
    scene_output(&s, pln_exp(s.g, x));
    pln_tensor *tripled, *copy, *nothing;
    assert_ok(pln_eval(s.g, pln_scale(s.g, x, 3), NULL, &tripled));
    assert_ok(pln_eval(s.g, x, NULL, &copy));
    expect_floats(tripled, (float[]){3, 6});
    expect_floats(copy, (float[]){1, 2});
    expect_floats(s.outputs[0], (float[]){0, 0});
    expect_error(pln_eval(s.g, PLN_NONE, NULL, &nothing), "not one of this graph's");
    expect_error(pln_eval(s.g, scene_weight(&s, 4, 8, 32), NULL, &nothing), "packed");
    assert_null(nothing);
    pln_tensor_free(tripled);
    pln_tensor_free(copy);
    scene_close(&s);
}

/* Each attention sees only position 0, so it returns the value last written there. */
static void cache_ops_keep_their_order(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_cache *cache;
    pln_cache_layout layout = {.layers = 1, .heads = 1, .head_size = 16, .dtype = PLN_F32};
    assert_ok(pln_cache_new(s.device, &layout, &cache));
    assert_ok(pln_cache_reserve(cache, 1));
    pln_value zero = scene_indices(&s, PLN_SHAPE(1), 1), seen = PLN_NONE;
    pln_rows rows = {.sequences = zero,
                     .positions = zero,
                     .page_tables = pln_reshape(s.g, zero, PLN_SHAPE(1, 1))};
    pln_value q = scene_input(&s, PLN_F32, PLN_SHAPE(1, 1, 16));
    float values[3][16] = {{1, 2}, {3, 4}, {5, 6}};
    for (int i = 0; i < 3; i++) {
        pln_value v = pln_constant(s.g, PLN_F32, PLN_SHAPE(1, 1, 16), values[i]);
        pln_cache_write(s.g, cache, 0, rows, q, v);
        seen = pln_cache_attention(s.g, cache, 0, rows, q, NULL);
        scene_output(&s, seen);
    }
    pln_cache_free(cache);

    pln_compile_options options = {.precision = PLN_EXACT, .phase = PLN_DECODE};
    pln_tensor *last;
    assert_ok(pln_eval(s.g, seen, &options, &last));
    expect_floats(last, values[2]);
    pln_tensor_free(last);
    pln_program *program = scene_compile(&s, options);
    assert_ok(pln_run(program));
    for (int i = 0; i < 3; i++)
        expect_floats(s.outputs[i], values[i]);
    pln_program_free(program);
    scene_close(&s);
}

static void bad_calls_are_errors(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_program *program;
    expect_error(pln_compile(s.g, NULL, &program), "no output");
    scene_output(&s, scene_input(&s, PLN_F32, PLN_SHAPE(1)));
    expect_error(pln_compile(s.g, NULL, NULL), "NULL");
    expect_error(pln_compile(s.g, &(pln_compile_options){.precision = 7}, &program), "precision");
    expect_error(pln_compile(s.g, &(pln_compile_options){.phase = 7}, &program), "phase");
    expect_error(pln_compile(s.g, &(pln_compile_options){.reserved[4] = 1}, &program), "reserved");
    assert_int_equal(pln_compile(NULL, NULL, &program), PLN_ERROR_MEMORY);
    expect_error(pln_run(NULL), "NULL");
    expect_error(pln_wait(NULL, 0), "NULL");
    pln_program_free(NULL);
    scene_close(&s);
}

static void expect_report(pln_program *program, pln_explain_format format, const char *words) {
    const char *text;
    assert_ok(pln_program_explain(program, format, &text));
    if (!strstr(text, words))
        fail_msg("the report lacks \"%s\":\n%s", words, text);
}

static void reports_name_kernels_misses_and_times(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_value normal = pln_l2_norm(s.g, scene_input(&s, PLN_F32, PLN_SHAPE(64, 128)), 1e-6f);
    scene_output(&s, normal);
    scene_output(&s, pln_scale(s.g, normal, 2));
    pln_program *program = scene_compile(&s, (pln_compile_options){0});
    expect_report(program, PLN_EXPLAIN_TEXT, "64.0 KiB  l2_norm\n");
    expect_report(program, PLN_EXPLAIN_TEXT,
                  "kernels 0 and 1: the value between them is an output");
    expect_report(program, PLN_EXPLAIN_DOT, "kernel0 -> kernel1 [label=\"f32 [64, 128]\"]");
    const char *text;
    expect_error(pln_program_explain(program, PLN_EXPLAIN_PERFETTO, &text), "profile");
    expect_error(pln_program_explain(program, (pln_explain_format)9, &text), "format");

    assert_ok(pln_program_profile(program, 2));
    pln_kernel_info kernel;
    assert_ok(pln_program_kernel(program, 1, &kernel));
    assert_string_equal(kernel.ops, "scale");
    assert_true(kernel.seconds > 0);
    expect_error(pln_program_kernel(program, 2, &kernel), "index");
    expect_report(program, PLN_EXPLAIN_TEXT, "GB/s");
    expect_report(program, PLN_EXPLAIN_PERFETTO, "{\"name\": \"scale\", \"ph\": \"X\"");
    pln_program_free(program);
    scene_close(&s);
}

/* Rows 0 and 1 are a run that sees 101 positions, row 2 sees 8, and row 3 is padding. */
static void a_profile_counts_the_cache(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_cache *cache;
    assert_ok(pln_cache_new(s.device, &(pln_cache_layout){2, 1, 64, .dtype = PLN_F32}, &cache));
    assert_ok(pln_cache_reserve(cache, 3));
    pln_rows rows = {
        .sequences = pln_constant(s.g, PLN_I32, PLN_SHAPE(4), (int32_t[]){0, 0, 1, -1}),
        .positions = pln_constant(s.g, PLN_I32, PLN_SHAPE(4), (int32_t[]){99, 100, 7, 50}),
        .page_tables = pln_constant(s.g, PLN_I32, PLN_SHAPE(2, 2), (int32_t[]){0, 1, 2, -1})};
    pln_value q = scene_input(&s, PLN_F32, PLN_SHAPE(4, 1, 64));
    scene_output(&s, pln_cache_attention(s.g, cache, 1, rows, q, NULL));
    pln_program *program = scene_compile(&s, (pln_compile_options){.precision = PLN_EXACT});
    pln_kernel_info before, after;
    assert_ok(pln_program_kernel(program, 0, &before));
    assert_ok(pln_program_profile(program, 1));
    assert_ok(pln_program_kernel(program, 0, &after));
    assert_int_equal(after.bytes - before.bytes, sizeof(float) * (101 + 8) * 2 * 64);
    pln_program_free(program);
    pln_cache_free(cache);
    scene_close(&s);
}

static void a_profile_reports_its_own_fault(void **state) {
    (void)state;
    scene s;
    scene_open(&s, tested_device(), 1);
    pln_tensor *id;
    assert_ok(pln_tensor_new(s.device, PLN_I32, PLN_SHAPE(1), &(int32_t){9}, &id));
    scene_output(&s, pln_embed(s.g, scene_input(&s, PLN_F32, PLN_SHAPE(3, 8)), pln_input(s.g, id)));
    pln_program *program = scene_compile(&s, (pln_compile_options){0});
    expect_error(pln_program_profile(program, 2), "id 9");
    assert_ok(pln_tensor_write(id, &(int32_t){2}, sizeof(int32_t)));
    assert_ok(pln_run(program));

    /* A fault that only the freeing meets leaves the caller's message alone. */
    assert_ok(pln_tensor_write(id, &(int32_t){9}, sizeof(int32_t)));
    assert_ok(pln_submit(program, NULL));
    pln_fail(PLN_ERROR_IO, "an earlier failure");
    pln_program_free(program);
    assert_string_equal(pln_last_error(), "an earlier failure");
    pln_tensor_free(id);
    scene_close(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_elementwise_op_works_in_place),
        cmocka_unit_test(a_transpose_over_its_input_goes_through_a_copy),
        cmocka_unit_test(a_shifted_view_is_not_written_in_place),
        cmocka_unit_test(inputs_can_swap_and_a_value_can_go_to_two_outputs),
        cmocka_unit_test(fusion_does_not_move_a_read_past_an_overwrite),
        cmocka_unit_test(reading_an_input_after_its_new_value_is_refused),
        cmocka_unit_test(unused_ops_and_reshapes_cost_nothing),
        cmocka_unit_test(a_long_chain_needs_two_buffers),
        cmocka_unit_test(queued_runs_feed_each_other_and_outlive_their_graph),
        cmocka_unit_test(a_fault_is_reported_once_however_long_the_queue),
        cmocka_unit_test(eval_computes_its_value_and_no_other),
        cmocka_unit_test(cache_ops_keep_their_order),
        cmocka_unit_test(bad_calls_are_errors),
        cmocka_unit_test(reports_name_kernels_misses_and_times),
        cmocka_unit_test(a_profile_counts_the_cache),
        cmocka_unit_test(a_profile_reports_its_own_fault),
    };
    return RUN_ON_DEVICES(tests);
}

/* The kernels that the compiler forms for a back end like a GPU's, which rounds to f16 and refuses
 * what each test says. Nothing runs: tests/kernels checks results on the real back ends. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "compiler/compile.h"
#include "compiler/uses.h"
#include "ops/table.h"

enum { WIDTH = 64, HEAD_SIZE = 16 };

static struct {
    bool norm_prologue, attention_prologue, experts_prologue;
    pln_op op;
} refused;

static const char *refuses(const pln_device *device, const pln_kernel *kernel) {
    (void)device;
    if (refused.norm_prologue && kernel->kind == PLN_KERNEL_PRODUCT && kernel->product.norm.op)
        return "no norm prologue";
    if (refused.attention_prologue && kernel->main.op == PLN_OP_CACHE_ATTENTION &&
        (kernel->heads.k.source || kernel->heads.q.is_rotated))
        return "no attention prologue";
    if (refused.experts_prologue && kernel->kind == PLN_KERNEL_EXPERTS &&
        (kernel->experts.logits || kernel->experts.product.norm.op))
        return "no experts prologue";
    return kernel->main.op == refused.op ? "no such kernel" : NULL;
}

static pln_dtype fast_input_dtype(const pln_device *device, const pln_call *call) {
    (void)device;
    (void)call;
    return PLN_F16;
}

static size_t scratch_bytes(const pln_device *device, const pln_kernel *kernel) {
    (void)device;
    return kernel->kind == PLN_KERNEL_PRODUCT ? 1000 : 0;
}

typedef struct fixture {
    pln_backend backend;
    pln_device *device;
    pln_graph *g;
    pln_cache *cache;
    pln_ir ir;
} fixture;

static int set_up(void **state) {
    fixture *f = *state = test_calloc(1, sizeof *f);
    memset(&refused, 0, sizeof refused);
    assert_int_equal(pln_device_open("reference", NULL, &f->device), PLN_OK);
    f->backend = *f->device->backend;
    f->backend.refuses = refuses;
    f->backend.fast_input_dtype = fast_input_dtype;
    f->backend.scratch_bytes = scratch_bytes;
    f->device->backend = &f->backend;
    f->g = pln_graph_new(f->device);
    pln_cache_layout layout = {.layers = 40, .heads = WIDTH / HEAD_SIZE, .head_size = HEAD_SIZE};
    return pln_cache_new(f->device, &layout, &f->cache);
}

static int tear_down(void **state) {
    fixture *f = *state;
    pln_ir_free(&f->ir);
    pln_graph_free(f->g);
    pln_cache_free(f->cache);
    pln_device_free(f->device);
    test_free(f);
    return 0;
}

static pln_value zeros(const fixture *f, pln_dtype dtype, pln_shape shape) {
    static const float data[WIDTH * WIDTH];
    return pln_constant(f->g, dtype, shape, data);
}

static pln_value matrix(const fixture *f) {
    return zeros(f, PLN_F32, PLN_SHAPE(2, WIDTH));
}

static pln_value linear(const fixture *f, pln_value x) {
    return pln_linear(f->g, x, zeros(f, PLN_F16, PLN_SHAPE(WIDTH, WIDTH)));
}

static pln_value norm(const fixture *f, pln_value x) {
    return pln_rms_norm(f->g, x, PLN_NONE, 1e-6f, NULL);
}

static void output(const fixture *f, pln_value value) {
    pln_tensor *tensor;
    assert_int_equal(pln_tensor_new(f->device, pln_value_dtype(f->g, value),
                                    pln_value_shape(f->g, value), NULL, &tensor),
                     PLN_OK);
    pln_output(f->g, tensor, value);
    pln_tensor_free(tensor);
}

static void record_decoder(const fixture *f, int layers) {
    pln_graph *g = f->g;
    pln_rows rows = {.sequences = zeros(f, PLN_I32, PLN_SHAPE(2)),
                     .positions = zeros(f, PLN_I32, PLN_SHAPE(2)),
                     .page_tables = zeros(f, PLN_I32, PLN_SHAPE(1, 1))};
    pln_value frequencies = zeros(f, PLN_F32, PLN_SHAPE(HEAD_SIZE / 2)), x = matrix(f);
    for (int layer = 0; layer < layers; layer++) {
        pln_value h = norm(f, x), qkv[3];
        for (int i = 0; i < 3; i++) {
            qkv[i] = pln_add(g, linear(f, h), zeros(f, PLN_F32, PLN_SHAPE(WIDTH)));
            qkv[i] = pln_reshape(g, qkv[i], PLN_SHAPE(2, -1, HEAD_SIZE));
            if (i < 2)
                qkv[i] = pln_rope(g, norm(f, qkv[i]), rows.positions, frequencies, NULL);
        }
        pln_cache_write(g, f->cache, layer, rows, qkv[1], qkv[2]);
        pln_value seen = pln_cache_attention(g, f->cache, layer, rows, qkv[0], NULL);
        x = pln_add(g, x, linear(f, pln_reshape(g, seen, PLN_SHAPE(2, WIDTH))));
        h = norm(f, x);
        pln_value gate = linear(f, h);
        x = pln_add(g, x, linear(f, pln_silu_mul(g, gate, linear(f, h))));
    }
    output(f, linear(f, norm(f, x)));
}

static pln_status try_compile(fixture *f, pln_compile_options options) {
    assert_int_equal(pln_graph_status(f->g), PLN_OK);
    pln_ir_free(&f->ir);
    pln_goal goal = {f->g->outputs, f->g->output_count, .keeps_every_write = true};
    return pln_ir_compile(f->g, &goal, &options, &f->ir);
}

/* `expected` gives each kernel's main op and its number of ops. */
static void expect_kernels(fixture *f, pln_compile_options options, const char *expected) {
    assert_int_equal(try_compile(f, options), PLN_OK);
    char text[512] = "";
    for (int i = 0; i < f->ir.kernel_count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s:%d", i ? " " : "",
                 pln_op_name(f->ir.kernels[i].main.op), f->ir.kernels[i].op_count);
    assert_string_equal(text, expected);
}

static const pln_compile_options decode = {.phase = PLN_DECODE}, prefill = {.phase = PLN_PREFILL},
                                 exact = {.precision = PLN_EXACT};

static void a_layer_is_five_kernels_at_decode(void **state) {
    fixture *f = *state;
    record_decoder(f, 1);
    expect_kernels(f, decode, "linear:8 cache_attention:8 linear:2 linear:6 linear:2 linear:3");
    assert_int_equal(f->ir.miss_count, 0);
    const pln_product_kernel *qkv = &f->ir.kernels[0].product;
    assert_int_equal(qkv->x->dtype, PLN_F32);
    assert_int_equal(qkv->input_dtype, PLN_F16);
    assert_int_equal(qkv->part_count, 3);
    const pln_heads_kernel *heads = &f->ir.kernels[1].heads;
    assert_int_equal(heads->q_dtype, PLN_F16);
    assert_int_equal(heads->attention_dtype, PLN_F32);
    assert_int_equal(heads->output->dtype, PLN_F16);
    assert_int_equal(heads->output->shape.rank, 3);
}

static void refused_prologues_leave_what_prefill_has(void **state) {
    static const char eight_a_layer[] = "rms_norm:2 linear:6 cache_write:6 cache_attention:2 "
                                        "linear:2 rms_norm:2 linear:4 linear:2 rms_norm:2 linear:1";
    fixture *f = *state;
    record_decoder(f, 1);
    expect_kernels(f, prefill, eight_a_layer);
    refused.norm_prologue = refused.attention_prologue = true;
    expect_kernels(f, decode, eight_a_layer);
    assert_int_equal(f->ir.kernels[2].heads.q_dtype, PLN_F16);
    assert_int_equal(f->ir.miss_count, 4);
    assert_string_equal(f->ir.misses[0].reason, "no attention prologue");
}

static pln_status zero_rows(void *user, int64_t first, int64_t count, const pln_weight_rows *rows) {
    (void)user, (void)first;
    memset(rows->codes, 0, (size_t)count * WIDTH * sizeof(float));
    return PLN_OK;
}

static pln_value expert_linear(const fixture *f, pln_value x, pln_value experts) {
    pln_tensor *stack;
    assert_int_equal(pln_weight_new(f->device, &(pln_encoding){.dense = PLN_F32},
                                    PLN_SHAPE(WIDTH, WIDTH, WIDTH), zero_rows, NULL, &stack),
                     PLN_OK);
    pln_value y = pln_expert_linear(f->g, x, pln_input(f->g, stack), experts);
    pln_tensor_free(stack);
    return y;
}

static void experts_are_three_kernels_at_decode(void **state) {
    static const char five[] = "rms_norm:2 linear:1 route:1 expert_linear:4 expert_linear:3";
    fixture *f = *state;
    pln_value x = matrix(f), h = norm(f, x), experts;
    pln_value shares = pln_route(f->g, linear(f, h), 8, &experts, NULL);
    pln_value gate = expert_linear(f, h, experts);
    pln_value y = pln_silu_mul(f->g, gate, expert_linear(f, h, experts));
    output(f, pln_add(f->g, x, pln_expert_combine(f->g, expert_linear(f, y, experts), shares)));

    expect_kernels(f, decode, "linear:3 expert_linear:7 expert_linear:3");
    assert_int_equal(f->ir.miss_count, 0);
    const pln_experts_kernel *first = &f->ir.kernels[1].experts, *last = &f->ir.kernels[2].experts;
    assert_int_equal(first->product.norm.op, PLN_OP_RMS_NORM);
    assert_ptr_equal(first->routed_shares, last->shares);
    expect_kernels(f, prefill, five);
    refused.experts_prologue = true;
    expect_kernels(f, decode, five);
    refused.experts_prologue = false, refused.norm_prologue = true;
    expect_kernels(f, decode, "rms_norm:2 linear:1 expert_linear:5 expert_linear:3");
}

/* The later linear joins the router, whose kernel is then looked at after the experts'. */
static void a_router_takes_one_prologue_only(void **state) {
    fixture *f = *state;
    pln_value h = norm(f, pln_l2_norm(f->g, matrix(f), 1e-6f)), experts;
    pln_route(f->g, linear(f, h), 8, &experts, NULL);
    output(f, expert_linear(f, h, experts));
    output(f, linear(f, h));
    expect_kernels(f, decode, "l2_norm:1 linear:4 expert_linear:4");
}

static void the_delta_rule_takes_in_slices_norms_and_scale(void **state) {
    fixture *f = *state;
    pln_graph *g = f->g;
    pln_recurrent_layout layout = {1, WIDTH, 4, .heads = 4, .key_size = 8, .value_size = 8};
    pln_cache *cache;
    assert_int_equal(pln_cache_new_recurrent(f->device, &layout, &cache), PLN_OK);
    pln_slot_rows rows = {.slot_ids = zeros(f, PLN_I32, PLN_SHAPE(2)),
                          .positions = zeros(f, PLN_I32, PLN_SHAPE(2))};
    pln_value taps = zeros(f, PLN_F32, PLN_SHAPE(WIDTH, 4)), heads[3];
    pln_value x = pln_silu(g, pln_causal_conv(g, cache, 0, rows, matrix(f), taps));
    for (int64_t i = 0; i < 3; i++)
        heads[i] = pln_reshape(g, pln_slice(g, x, 1, 16 * i, i < 2 ? 16 : 32), PLN_SHAPE(2, -1, 8));
    pln_value q = pln_scale(g, pln_l2_norm(g, heads[0], 1e-6f), 0.25f);
    pln_value k = pln_l2_norm(g, heads[1], 1e-6f), gates = zeros(f, PLN_F32, PLN_SHAPE(2, 4));
    pln_gated_delta(g, cache, 0, rows, q, k, heads[2], gates, gates, NULL);
    pln_cache_free(cache);

    expect_kernels(f, decode, "causal_conv:2 gated_delta:7");
    const pln_delta_kernel *delta = &f->ir.kernels[1].delta;
    assert_true(delta->q.scale == 0.25f && delta->k.scale == 1);
    assert_true(delta->k.offset == 16 && delta->v.offset == 32 && delta->v.pitch == WIDTH);
}

static void the_arena_does_not_grow_with_the_layers(void **state) {
    fixture *f = *state;
    record_decoder(f, 2);
    assert_int_equal(try_compile(f, decode), PLN_OK);
    size_t for_two_layers = f->ir.arena_bytes;
    pln_graph_free(f->g);
    f->g = pln_graph_new(f->device);
    record_decoder(f, 40);
    assert_int_equal(try_compile(f, decode), PLN_OK);
    assert_int_equal(f->ir.kernel_count, 40 * 5 + 1);
    assert_true(f->ir.arena_bytes <= for_two_layers + 512);
}

static void scratch_overlaps_nothing_that_its_kernel_uses(void **state) {
    fixture *f = *state;
    record_decoder(f, 3);
    assert_int_equal(try_compile(f, prefill), PLN_OK);
    for (const pln_kernel *k = f->ir.kernels; k < f->ir.kernels + f->ir.kernel_count; k++) {
        size_t bytes = scratch_bytes(f->device, k);
        assert_true(k->scratch % 256 == 0 && k->scratch + bytes <= f->ir.arena_bytes);
        pln_uses uses;
        pln_kernel_uses(k, &uses);
        for (int i = 0; bytes > 0 && i < uses.read_count + uses.write_count; i++) {
            const pln_storage *used = pln_storage_of(
                i < uses.read_count ? uses.reads[i].buffer : uses.writes[i - uses.read_count]);
            assert_true(used->tensor ||
                        !pln_ranges_overlap(k->scratch, bytes, used->offset, used->bytes));
        }
    }
}

static void linears_with_a_kernel_between_them_stay_apart(void **state) {
    fixture *f = *state;
    pln_value x = matrix(f), weights = pln_softmax(f->g, linear(f, x), PLN_NONE, 1);
    output(f, pln_mul(f->g, linear(f, x), weights));
    expect_kernels(f, exact, "linear:1 softmax:1 linear:2");
    assert_string_equal(f->ir.misses[0].reason, "another kernel must run between them");
}

/* The second linear's bias is made after the first one's reader, so both must move. */
static void fusion_reorders_the_kernels_around_it(void **state) {
    fixture *f = *state;
    pln_value x = matrix(f);
    output(f, pln_softmax(f->g, linear(f, x), PLN_NONE, 1));
    pln_value bias = pln_cumsum(f->g, matrix(f), 1);
    output(f, pln_add(f->g, linear(f, x), bias));
    expect_kernels(f, exact, "cumsum:1 linear:3 softmax:1");
}

static void only_a_plain_chain_fuses_across_any_distance(void **state) {
    fixture *f = *state;
    pln_value x = matrix(f), chained = linear(f, matrix(f)), filler = linear(f, x);
    for (int i = 0; i < 300; i++)
        filler = pln_cumsum(f->g, filler, 1);
    output(f, filler);
    output(f, linear(f, x));
    output(f, pln_silu(f->g, chained));
    assert_int_equal(try_compile(f, exact), PLN_OK);
    assert_int_equal(f->ir.kernel_count, 303);
    assert_int_equal(f->ir.miss_count, 1);
    assert_string_equal(f->ir.misses[0].reason, "too many ops stand between them");
}

static void slices_that_leave_columns_out_stay_apart(void **state) {
    fixture *f = *state;
    pln_value y = linear(f, matrix(f));
    output(f, pln_slice(f->g, y, 1, 0, 16));
    output(f, pln_slice(f->g, y, 1, 32, 32));
    expect_kernels(f, exact, "linear:1 slice:1 slice:1");
    output(f, pln_slice(f->g, pln_reshape(f->g, y, PLN_SHAPE(2, 4, 16)), 1, 1, 1));
    expect_kernels(f, exact, "linear:4");
}

static void only_an_overwritten_input_is_unsteady(void **state) {
    fixture *f = *state;
    pln_tensor *x;
    assert_int_equal(pln_tensor_new(f->device, PLN_F32, PLN_SHAPE(2, WIDTH), NULL, &x), PLN_OK);
    pln_output(f->g, x, pln_add(f->g, pln_input(f->g, x), matrix(f)));
    pln_tensor_free(x);
    expect_kernels(f, exact, "add:1");
    const pln_map_kernel *add = &f->ir.kernels[0].map;
    assert_false(add->source.buffer->is_steady || add->output->is_steady);
    assert_true(add->epilogue.steps[0].operand.buffer->is_steady);
}

static void an_op_that_the_device_lacks_is_named(void **state) {
    fixture *f = *state;
    refused.op = PLN_OP_HADAMARD;
    output(f, pln_hadamard(f->g, matrix(f)));
    assert_int_equal(try_compile(f, exact), PLN_ERROR_UNSUPPORTED);
    assert_string_equal(pln_last_error(),
                        "hadamard: device reference cannot run it: no such kernel");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_layer_is_five_kernels_at_decode),
        TEST(refused_prologues_leave_what_prefill_has),
        TEST(experts_are_three_kernels_at_decode),
        TEST(a_router_takes_one_prologue_only),
        TEST(the_delta_rule_takes_in_slices_norms_and_scale),
        TEST(the_arena_does_not_grow_with_the_layers),
        TEST(scratch_overlaps_nothing_that_its_kernel_uses),
        TEST(linears_with_a_kernel_between_them_stay_apart),
        TEST(fusion_reorders_the_kernels_around_it),
        TEST(only_a_plain_chain_fuses_across_any_distance),
        TEST(slices_that_leave_columns_out_stay_apart),
        TEST(only_an_overwritten_input_is_unsteady),
        TEST(an_op_that_the_device_lacks_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What bad arguments are told. These checks come before any back end, so one device serves. */
#include "harness.h"

static pln_device *device, *other_device;
static pln_graph *g;
static pln_tensor *tensor; /* f32 [4, 8] */
static pln_cache *cache;   /* 2 layers, 2 heads of 16 */

static int set_up(void **state) {
    (void)state;
    pln_cache_layout layout = {.layers = 2, .heads = 2, .head_size = 16};
    if (pln_device_open("reference", NULL, &device) ||
        pln_device_open("reference", NULL, &other_device) ||
        pln_tensor_new(device, PLN_F32, PLN_SHAPE(4, 8), NULL, &tensor) ||
        pln_cache_new(device, &layout, &cache))
        return -1;
    g = pln_graph_new(device);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    pln_graph_free(g);
    pln_tensor_free(tensor);
    pln_cache_free(cache);
    pln_device_free(device);
    pln_device_free(other_device);
    return 0;
}

static pln_value zeros(pln_dtype dtype, pln_shape shape) {
    pln_tensor *made;
    assert_ok(pln_tensor_new(device, dtype, shape, NULL, &made));
    pln_value value = pln_input(g, made);
    pln_tensor_free(made);
    return value;
}

#define F32(...) zeros(PLN_F32, PLN_SHAPE(__VA_ARGS__))
#define F16(...) zeros(PLN_F16, PLN_SHAPE(__VA_ARGS__))
#define I32(...) zeros(PLN_I32, PLN_SHAPE(__VA_ARGS__))

static void assert_refused(pln_status status, const char *message) {
    assert_string_equal(pln_last_error(), message);
    assert_int_equal(status, PLN_ERROR_ARGUMENT);
}

/* The graph's error must reach pln_compile. Starts a new graph. */
static void assert_graph_refused(const char *message) {
    pln_program *program;
    (void)pln_fail(PLN_ERROR_IO, "another failure in between");
    assert_refused(pln_compile(g, NULL, &program), message);
    assert_null(program);
    pln_graph_free(g);
    g = pln_graph_new(device);
}

#define REFUSES(call, message) ((void)(call), assert_graph_refused(message))

static void elementwise_and_norms(void **state) {
    (void)state;
    REFUSES(pln_silu_mul(g, F32(4, 1024), F32(4, 512)),
            "silu_mul: up has shape [4, 512], expected [4, 1024]");
    REFUSES(pln_add(g, F32(4, 3), F32(4)),
            "add: b has shape [4], which does not broadcast with a's [4, 3]");
    REFUSES(pln_mul(g, F32(4), I32(4)), "mul: b has dtype i32, expected f32, f16 or bf16");
    REFUSES(pln_exp(g, PLN_NONE), "exp: x is PLN_NONE, expected a value");
    REFUSES(pln_cast(g, F32(4), PLN_I32), "cast: dtype is i32, expected f32, f16 or bf16");
    REFUSES(pln_cast(g, I32(4), PLN_F32), "cast: x has dtype i32, expected f32, f16 or bf16");
    REFUSES(pln_soft_cap(g, F32(4), 0),
            "soft_cap: cap is zero or negative, expected a positive number");
    REFUSES(pln_clamp(g, F32(4), 1, 0), "clamp: low is above high, or one of them is NaN");
    REFUSES(pln_clamp(g, F32(4), NAN, 0), "clamp: low is above high, or one of them is NaN");
    REFUSES(pln_where(g, I32(4), F32(4), F32(4)),
            "where: condition has dtype i32, expected f32, f16 or bf16");
    REFUSES(pln_where(g, F32(3), F32(4), F32(1)),
            "where: condition has shape [3], which does not broadcast with [4]");
    REFUSES(pln_where(g, F32(1), F32(4), F32(3)),
            "where: b has shape [3], which does not broadcast with a's [4]");
    REFUSES(pln_sample_with(g, F32(2, 9), F32(2, 8), NULL, &(pln_sample_options){.masks = I32(1)}),
            "sample: ranges is PLN_NONE, expected a value beside history, biases or masks");
    REFUSES(pln_log_probabilities(g, F32(2, 9), I32(2), I32(2), 10, NULL),
            "log_probabilities: k is 10, expected 1 to 9");
    REFUSES(pln_l2_norm(g, F32(4), -1), "l2_norm: eps is negative, expected zero or more");
    REFUSES(pln_l2_norm(g, F32(4), NAN), "l2_norm: eps is NaN, expected a finite number");
    REFUSES(pln_rms_norm(g, F32(2, 8), F32(4), 0, NULL),
            "rms_norm: weight has shape [4], expected [8]");
    REFUSES(pln_rms_norm(g, F32(8), PLN_NONE, 0, &(pln_norm_options){.reserved[2] = 1}),
            "rms_norm: options has a reserved field that is not zero");
    REFUSES(pln_gated_rms_norm(g, F32(2, 8), F32(8), PLN_NONE, 0),
            "gated_rms_norm: gate has shape [8], expected [2, 8]");
    REFUSES(pln_layer_norm(g, F32(8), F32(8), F32(1, 8), 0),
            "layer_norm: bias has shape [1, 8], expected [8]");
    REFUSES(pln_softmax(g, F32(8), F32(2, 8), 1),
            "softmax: mask has shape [2, 8], which does not broadcast to x's [8]");
}

static void products_and_attention(void **state) {
    (void)state;
    REFUSES(pln_embed(g, F32(9, 4), F32(2)), "embed: ids has dtype f32, expected i32");
    REFUSES(pln_embed(g, F32(9, 4), I32(1, 1, 1, 1, 1, 1, 1, 1)),
            "embed: the rank of ids is 8, expected 1 to 7");
    REFUSES(pln_linear(g, F32(2, 8), F32(8, 3)),
            "linear: weight has shape [8, 3], expected [8, 8]");
    REFUSES(pln_linear(g, F32(2, 8), F32(8)), "linear: weight has shape [8], expected [N, K]");
    REFUSES(pln_matmul(g, F32(8), F32(8, 3)), "matmul: a has shape [8], expected [..., M, K]");
    REFUSES(pln_matmul(g, F32(2, 5, 8), F32(3, 8, 4)),
            "matmul: b has shape [3, 8, 4], expected [2, 8, 4]");
    REFUSES(pln_rope(g, F32(2, 1, 8), I32(2), F32(5), NULL),
            "rope: frequencies has 5 pairs, too many for heads of size 8");
    REFUSES(pln_rope(g, F32(2, 1, 8), I32(3), F32(4), NULL),
            "rope: positions has shape [3], expected [2]");
    REFUSES(pln_rope(g, F32(2, 1, 8), I32(2), F16(4), NULL),
            "rope: frequencies has dtype f16, expected f32");
    REFUSES(pln_attention(g, F32(2, 3, 8), F32(2, 2, 8), F32(2, 2, 8), NULL),
            "attention: q has 3 heads, expected a multiple of the 2 key heads");
    REFUSES(pln_attention(g, F32(3, 1, 8), F32(2, 1, 8), F32(2, 1, 8), NULL),
            "attention: q has 3 rows, expected at most the 2 keys");
    REFUSES(pln_attention(g, F32(1, 1, 513), F32(1, 1, 513), F32(1, 1, 513), NULL),
            "attention: the head size is 513, expected 1 to 512");
    REFUSES(pln_attention(g, F32(2, 4, 8), F32(5, 1, 8), F32(5, 1, 8),
                          &(pln_attention_options){.bias = F32(5, 2)}),
            "attention: bias has shape [5, 2], which does not broadcast to [heads, rows, keys], "
            "[4, 2, 5]");
    REFUSES(pln_attention(g, F32(2, 4, 8), F32(5, 1, 8), F32(5, 1, 8),
                          &(pln_attention_options){.sinks = F32(1)}),
            "attention: sinks has shape [1], expected [4]");
    REFUSES(pln_attention(g, F32(1, 1, 8), F32(1, 1, 8), F32(1, 1, 8),
                          &(pln_attention_options){.value_queries = F32(1, 1, 8)}),
            "attention: value_queries is set, but only pln_cache_attention takes it");
    REFUSES(pln_clamped_swiglu(g, F32(2), F32(2), 0),
            "clamped_swiglu: limit is zero, negative or NaN, expected a positive number");
}

static pln_rows three_rows(void) {
    return (pln_rows){.sequences = I32(3), .positions = I32(3), .page_tables = I32(1, 4)};
}

static void cache_ops(void **state) {
    (void)state;
    REFUSES(pln_cache_write(g, NULL, 0, three_rows(), F32(3, 2, 16), F32(3, 2, 16)),
            "cache_write: cache is NULL");
    REFUSES(pln_cache_write(g, cache, 2, three_rows(), F32(3, 2, 16), F32(3, 2, 16)),
            "cache_write: layer is 2, expected 0 to 1");
    REFUSES(pln_cache_write(g, cache, 0, three_rows(), F32(3, 2, 16), F32(3, 1, 16)),
            "cache_write: v has shape [3, 1, 16], expected [3, 2, 16]");
    REFUSES(pln_cache_attention(g, cache, 0, three_rows(), F32(2, 2, 16), NULL),
            "cache_attention: sequences has shape [3], expected [2]");
    REFUSES(pln_cache_attention(g, cache, 0, three_rows(), F32(3, 4, 8), NULL),
            "cache_attention: q has shape [3, 4, 8], expected [3, 4, 16]");
    REFUSES(pln_cache_attention(g, cache, 0, three_rows(), F32(3, 2, 16),
                                &(pln_attention_options){.full = true}),
            "cache_attention: full is set, but only pln_attention takes it");
}

static void assert_recurrent_refused(pln_recurrent_layout layout, const char *message) {
    pln_cache *made = cache;
    assert_refused(pln_cache_new_recurrent(device, &layout, &made), message);
    assert_null(made);
}

static void recurrent_ops(void **state) {
    (void)state;
    assert_recurrent_refused((pln_recurrent_layout){.layers = 1},
                             "cache_new_recurrent: layout has neither channels nor heads");
    assert_recurrent_refused((pln_recurrent_layout){.layers = 1, .channels = 4, .taps = 1},
                             "cache_new_recurrent: taps is 1, expected 2 to 8");
    assert_recurrent_refused((pln_recurrent_layout){.layers = 1, .heads = 4, .key_size = 8},
                             "cache_new_recurrent: value_size is 0, expected 1 to 256");

    pln_cache *conv, *delta;
    assert_ok(pln_cache_new_recurrent(device, &(pln_recurrent_layout){2, 6, .taps = 4}, &conv));
    assert_ok(pln_cache_new_recurrent(
        device, &(pln_recurrent_layout){1, .heads = 4, .key_size = 8, .value_size = 5}, &delta));
#define ROWS(count) ((pln_slot_rows){.slot_ids = I32(3), .positions = I32(count)})
#define DELTA(pool, q, v, beta)                                                                    \
    pln_gated_delta(g, pool, 0, ROWS(3), q, F32(3, 2, 8), v, F32(3, 4), beta, NULL)
    REFUSES(pln_causal_conv(g, NULL, 0, ROWS(3), F32(3, 6), F32(6, 4)),
            "causal_conv: cache is NULL");
    REFUSES(pln_causal_conv(g, cache, 0, ROWS(3), F32(3, 6), F32(6, 4)),
            "causal_conv: cache is an attention cache, expected a recurrent one");
    REFUSES(pln_cache_attention(
                g, conv, 0,
                (pln_rows){.sequences = I32(3), .positions = I32(3), .page_tables = I32(1, 1)},
                F32(3, 2, 16), NULL),
            "cache_attention: cache is a recurrent cache, expected an attention one");
    REFUSES(pln_causal_conv(g, delta, 0, ROWS(3), F32(3, 6), F32(6, 4)),
            "causal_conv: the cache's layout has no channels");
    REFUSES(pln_causal_conv(g, conv, 2, ROWS(3), F32(3, 6), F32(6, 4)),
            "causal_conv: layer is 2, expected 0 to 1");
    REFUSES(pln_causal_conv(g, conv, 0, ROWS(2), F32(3, 6), F32(6, 4)),
            "causal_conv: positions has shape [2], expected [3]");
    REFUSES(pln_causal_conv(g, conv, 0, ROWS(3), F32(3, 7), F32(6, 4)),
            "causal_conv: x has shape [3, 7], expected [3, 6]");
    REFUSES(pln_causal_conv(g, conv, 0, ROWS(3), F32(3, 6), F32(6, 1, 4)),
            "causal_conv: weight has shape [6, 1, 4], expected [6, 4]");
    REFUSES(DELTA(conv, F32(3, 2, 8), F32(3, 4, 5), F32(3, 4)),
            "gated_delta: the cache's layout has no heads");
    REFUSES(DELTA(delta, F32(3, 3, 8), F32(3, 4, 5), F32(3, 4)),
            "gated_delta: q has 3 heads, expected a divisor of the cache's 4");
    REFUSES(DELTA(delta, F32(3, 4, 8), F32(3, 4, 5), F32(3, 4)),
            "gated_delta: k has shape [3, 2, 8], expected [3, 4, 8]");
    REFUSES(DELTA(delta, F32(3, 2, 8), F32(3, 2, 5), F32(3, 4)),
            "gated_delta: v has shape [3, 2, 5], expected [3, 4, 5]");
    REFUSES(DELTA(delta, F32(3, 2, 8), F32(3, 4, 5), F32(3)),
            "gated_delta: beta has shape [3], expected [3, 4]");
    pln_cache_free(conv);
    pln_cache_free(delta);
}

static pln_status leave_rows(void *user, int64_t first, int64_t count,
                             const pln_weight_rows *rows) {
    (void)user, (void)first, (void)count, (void)rows;
    return PLN_OK;
}

static pln_value packed(pln_shape shape) {
    pln_tensor *made;
    assert_ok(
        pln_weight_new(device, &(pln_encoding){.dense = PLN_F16}, shape, leave_rows, NULL, &made));
    pln_value value = pln_input(g, made);
    pln_tensor_free(made);
    return value;
}

static void expert_ops(void **state) {
    (void)state;
    pln_value experts = {1, 1};
    REFUSES(pln_route(g, F32(3, 4), 5, &experts, NULL), "route: k is 5, expected 1 to 4");
    assert_int_equal(experts.index, 0);
    REFUSES(pln_route(g, F32(3, 64), 33, &experts, NULL), "route: k is 33, expected 1 to 32");
    REFUSES(pln_route(g, F32(3, 8), 1, &experts, &(pln_route_options){.bias = F32(8)}),
            "route: bias is set, but needs sigmoid");
    REFUSES(pln_route(g, F32(3, 8), 1, &experts,
                      &(pln_route_options){.sigmoid = true, .groups = 3, .groups_used = 1}),
            "route: groups is 3, expected equal groups of 2 or more of the 8 experts");
    REFUSES(pln_route(g, F32(3, 8), 3, &experts,
                      &(pln_route_options){.sigmoid = true, .groups = 4, .groups_used = 1}),
            "route: k is 3, expected 1 to 2");
    REFUSES(pln_expert_linear_with(g, F32(3, 8), packed(PLN_SHAPE(4, 16, 8)), I32(3, 2),
                                   &(pln_expert_options){.bias = F32(16)}),
            "expert_linear: bias has shape [16], expected [4, 16]");
    REFUSES(pln_route(g, F32(4), 1, &experts, NULL),
            "route: logits has shape [4], expected [rows, experts]");
    REFUSES(pln_route(g, F32(1, 1025), 1, &experts, NULL),
            "route: the number of experts is 1025, expected 1 to 1024");
    REFUSES(pln_expert_linear(g, F32(3, 8), F32(4, 16, 8), I32(3, 2)),
            "expert_linear: weight has dtype f32, expected packed");
    REFUSES(pln_expert_linear(g, F32(3, 8), packed(PLN_SHAPE(64, 8)), I32(3, 2)),
            "expert_linear: weight has shape [64, 8], expected [experts, N, K]");
    REFUSES(pln_expert_linear(g, F32(3, 8), packed(PLN_SHAPE(4, 24, 8)), I32(3, 2)),
            "expert_linear: weight has shape [4, 24, 8], expected [experts, N, K] with N a "
            "multiple of 16");
    REFUSES(pln_expert_linear(g, F32(3, 1, 8), packed(PLN_SHAPE(4, 16, 8)), I32(3, 2)),
            "expert_linear: x has shape [3, 1, 8], expected [3, 2, 8]");
    REFUSES(pln_expert_linear(g, F32(3, 8), packed(PLN_SHAPE(4, 16, 8)), I32(3)),
            "expert_linear: experts has shape [3], expected [rows, k]");
    REFUSES(pln_linear(g, F32(3, 8), packed(PLN_SHAPE(4, 16, 8))),
            "linear: weight has shape [4, 16, 8], expected [N, K]");
    REFUSES(pln_expert_combine(g, F32(3, 2, 8), F32(3, 1)),
            "expert_combine: shares has shape [3, 1], expected [3, 2]");
    REFUSES(pln_expert_combine(g, F32(3, 2, 8), F16(3, 2)),
            "expert_combine: shares has dtype f16, expected f32");
}

static void layout_and_selection(void **state) {
    (void)state;
    REFUSES(pln_reshape(g, F32(4, 8), PLN_SHAPE(5, -1)),
            "reshape: shape is [5, -1], which cannot hold the 32 elements of x's [4, 8]");
    REFUSES(pln_reshape(g, F32(4), PLN_SHAPE(-1, -1)),
            "reshape: shape is [-1, -1], expected positive sizes and at most one -1");
    REFUSES(pln_reshape(g, F32(4), (pln_shape){.rank = 9}),
            "reshape: the result has rank 9, expected 1 to 8");
    REFUSES(pln_permute(g, F32(4, 8), PLN_AXES(1, -1)),
            "permute: axes is [1, -1], expected each of x's 2 axes once");
    REFUSES(pln_slice(g, F32(4, 8), -3, 0, 1), "slice: axis is -3, expected -2 to 1");
    REFUSES(pln_slice(g, F32(4, 8), 1, 8, 1), "slice: start is 8, expected 0 to 7");
    REFUSES(pln_slice(g, F32(4, 8), 1, 6, INT64_MAX),
            "slice: length is 9223372036854775807, expected 1 to 2");
    REFUSES(pln_repeat(g, F32(1 << 20), 0, 1 << 30),
            "repeat: times is 1073741824, expected 1 to 268435456");
    REFUSES(pln_concat(g, F32(4, 8), F32(3, 2), 1), "concat: b has shape [3, 2], expected [4, 2]");
    REFUSES(pln_concat(g, F32(4), F16(4), 0), "concat: b has dtype f16, expected f32");
    REFUSES(pln_gather_rows(g, F32(4, 8), I32(2, 2)),
            "gather_rows: indices has shape [2, 2], expected [n]");
    REFUSES(pln_scatter_rows(g, F32(4, 8), I32(2), F32(3, 8)),
            "scatter_rows: rows has shape [3, 8], expected [2, 8]");
    REFUSES(pln_sum(g, F32(4), 1), "sum: axis is 1, expected -1 to 0");
    REFUSES(pln_top_k(g, F32(2000), 1025, NULL), "top_k: k is 1025, expected 1 to 1024");
    REFUSES(pln_penalize(g, F32(2, 9), I32(3, 4), F32(2)),
            "penalize: tokens has shape [3, 4], expected [2, 4]");
    REFUSES(pln_sample(g, F32(2, 9), F32(2, 5)),
            "sample: settings has shape [2, 5], expected [2, 8]");
    REFUSES(pln_hadamard(g, F32(12)),
            "hadamard: x's last axis is 12, expected a power of two up to 8192");
    REFUSES(pln_resize_bilinear(g, F32(2, 2, 2), 0, 4, NULL),
            "resize_bilinear: height is 0, expected 1 to 2147483647");
    REFUSES(pln_resize_bilinear(g, F32(2, 2, 2), INT32_MAX, INT32_MAX, NULL),
            "resize_bilinear: the result has shape [2147483647, 2147483647, 2], expected at most "
            "2^48 elements");
}

static void inputs_and_outputs(void **state) {
    (void)state;
    REFUSES(pln_input(g, NULL), "input: tensor is NULL");
    REFUSES(pln_constant(g, PLN_F32, PLN_SHAPE(1), NULL), "constant: data is NULL");
    REFUSES(pln_output(g, tensor, F16(4, 8)), "output: tensor has dtype f32, expected f16");
    REFUSES(pln_output(g, tensor, F32(33)),
            "output: tensor has shape [4, 8], too small for a value of shape [33]");
    pln_output(g, tensor, F32(4));
    REFUSES(pln_output(g, tensor, F32(4)), "output: tensor overlaps an earlier output");

    pln_tensor *foreign;
    assert_ok(pln_tensor_new(other_device, PLN_F32, PLN_SHAPE(4), NULL, &foreign));
    REFUSES(
        pln_input(g, foreign),
        "input: tensor belongs to another device handle (reference) than the graph (reference)");
    assert_refused(
        pln_tensor_copy(tensor, 0, foreign, 0, 4),
        "tensor_copy: source belongs to another device handle (reference) than target (reference)");
    pln_tensor_free(foreign);

    pln_graph *another = pln_graph_new(device);
    REFUSES(pln_add(g, F32(4, 8), pln_input(another, tensor)),
            "add: b is a value of another graph");
    pln_graph_free(another);
}

static void the_first_error_sticks(void **state) {
    (void)state;
    pln_value indices, sound = F32(4), broken = pln_hadamard(g, F32(3));
    assert_int_equal(pln_value_dtype(g, broken), PLN_NO_DTYPE);
    assert_int_equal(pln_value_shape(g, pln_top_k(g, sound, 1, &indices)).rank, 0);
    assert_int_equal(pln_value_dtype(g, indices), PLN_NO_DTYPE);
    REFUSES(pln_output(g, tensor, pln_exp(g, broken)),
            "hadamard: x's last axis is 3, expected a power of two up to 8192");

    pln_output(NULL, tensor, pln_exp(NULL, pln_input(NULL, tensor)));
    assert_int_equal(pln_graph_status(NULL), PLN_ERROR_MEMORY);
    pln_graph *homeless = pln_graph_new(NULL);
    assert_refused(pln_graph_status(homeless), "graph_new: device is NULL");
    pln_graph_free(homeless);
}

static void tensors(void **state) {
    (void)state;
    pln_tensor *made = tensor;
    _Alignas(4) char bytes[128] = {0};
    assert_refused(pln_tensor_new(device, PLN_F32, PLN_SHAPE(4, 0), NULL, &made),
                   "tensor_new: the tensor has shape [4, 0], expected positive sizes");
    assert_null(made);
    assert_refused(pln_tensor_new(device, PLN_F32, PLN_SHAPE(INT64_MAX, 4), NULL, &made),
                   "tensor_new: the tensor has shape [9223372036854775807, 4], expected at most "
                   "2^48 elements");
    assert_refused(pln_tensor_new(device, PLN_PACKED, PLN_SHAPE(4), NULL, &made),
                   "tensor_new: dtype is packed, expected f32, f16, bf16 or i32");
    assert_int_equal(pln_tensor_new(device, PLN_F32, PLN_SHAPE(INT64_C(1) << 46), NULL, &made),
                     PLN_ERROR_MEMORY);
    assert_refused(pln_tensor_wrap(device, PLN_F32, PLN_SHAPE(4), bytes + 2, &made),
                   "tensor_wrap: memory is not aligned to 4 bytes");
    assert_refused(pln_tensor_view(tensor, 2, PLN_F32, PLN_SHAPE(4), &made),
                   "tensor_view: offset 2 is not aligned to 4 bytes");
    assert_refused(pln_tensor_view(tensor, 120, PLN_F32, PLN_SHAPE(4), &made),
                   "tensor_view: base has 128 bytes, too few for 16 at offset 120");
    assert_refused(pln_tensor_read(tensor, bytes, 127),
                   "tensor_read: data has 127 bytes, expected at least 128");
    assert_refused(pln_tensor_write(tensor, NULL, 128), "tensor_write: data is NULL");
    assert_refused(
        pln_tensor_read_range(tensor, 8, bytes, SIZE_MAX),
        "tensor_read: tensor has 128 bytes, too few for 18446744073709551615 at offset 8");
    assert_refused(pln_tensor_copy(tensor, 0, tensor, 4, 8), "tensor_copy: target overlaps source");
    assert_refused(pln_convert(PLN_I32, bytes, PLN_F32, bytes + 4, 1),
                   "convert: from i32 to f32, expected f32, f16 or bf16");
}

static void assert_encoding_refused(pln_encoding encoding, const char *message) {
    size_t size;
    assert_int_equal(pln_weight_bytes(device, &encoding, PLN_SHAPE(4, 96), &size),
                     PLN_ERROR_ARGUMENT);
    assert_string_equal(pln_last_error() + strlen("weight_bytes: "), message);
}

static void weights_and_caches(void **state) {
    (void)state;
    assert_encoding_refused((pln_encoding){.dense = PLN_I32},
                            "dense is i32, expected f32, f16 or bf16");
    assert_encoding_refused((pln_encoding){.bits = 7, .group = 32},
                            "bits is 7, expected 2, 3, 4, 5, 6 or 8");
    assert_encoding_refused((pln_encoding){.bits = 4}, "group is 0, expected 16, 32, 64 or 128");
    assert_encoding_refused((pln_encoding){.bits = 4, .group = 64},
                            "a row has 96 columns, expected a multiple of 64");
    assert_encoding_refused(
        (pln_encoding){.bits = 4, .group = 32, .scale_type = PLN_SCALE_TWO_LEVEL},
        "a row has 96 columns, expected a multiple of 256");
    assert_encoding_refused((pln_encoding){.bits = 8, .group = 32, .code = PLN_CODE_TABLE},
                            "bits is 8, expected 4 for a table");
    assert_encoding_refused((pln_encoding){.bits = 4, .group = 32, .zero_point = 9},
                            "zero_point is 9, expected 0 to 8");
    assert_encoding_refused((pln_encoding){.bits = 2, .group = 32, .code = PLN_CODE_IQ2_S},
                            "bits is 2, expected 4 for a codebook");
    assert_encoding_refused((pln_encoding){.bits = 4, .group = 32, .code = PLN_CODE_IQ2_S},
                            "a row has 96 columns, expected a multiple of 256");
    assert_encoding_refused(
        (pln_encoding){.bits = 4, .group = 32, .has_bias = true, .has_zero_points = true},
        "has_zero_points is set, and so is has_bias or zero_point");
    assert_encoding_refused(
        (pln_encoding){
            .bits = 4, .group = 32, .scale_type = PLN_SCALE_E8M0, .has_zero_points = true},
        "has_zero_points needs integer codes, and f32, f16 or bf16 scales");
    float values[32];
    assert_refused(pln_weight_decode(&(pln_encoding){.bits = 4, .group = 32},
                                     &(pln_weight_rows){.codes = values}, 1, 32, values),
                   "weight_decode: rows.scales is NULL");

    pln_cache *made;
    assert_refused(pln_cache_new(device,
                                 &(pln_cache_layout){.layers = 1, .heads = 1, .head_size = 513},
                                 &made),
                   "cache_new: head_size is 513, expected 1 to 512");
    assert_refused(pln_cache_new(device, &(pln_cache_layout){1, 1, 64, .bits = 5}, &made),
                   "cache_new: bits is 5, expected 8, 4 or 0");
    assert_refused(pln_cache_new(device, &(pln_cache_layout){1, 1, 72, .bits = 4}, &made),
                   "cache_new: head_size is 72, expected a multiple of 16 with bits");
    assert_refused(pln_cache_new(device, &(pln_cache_layout){1, 1, 64, PLN_F16, .bits = 8}, &made),
                   "cache_new: dtype and bits are both set, expected one");
    assert_refused(pln_cache_reserve(cache, -1),
                   "cache_reserve: pages is -1, expected 0 to 2147483647");
    assert_int_equal(pln_cache_reserve(cache, INT32_MAX), PLN_ERROR_MEMORY);
    assert_refused(pln_cache_copy_page(cache, 0, 0),
                   "cache_copy_page: target is page 0, but the cache has 0");
}

static void devices(void **state) {
    (void)state;
    static const char *const unknown[] = {"tpu",   "",        "cpu:0",
                                          "cuda:", "cuda:-1", "cuda:99999999999"};
    pln_device *opened = device;
    for (int i = 0; i < COUNT(unknown); i++) {
        assert_int_equal(pln_device_open(unknown[i], NULL, &opened), PLN_ERROR_ARGUMENT);
        assert_non_null(strstr(pln_last_error(), "unknown device"));
        assert_null(opened);
    }
    assert_int_equal(pln_device_open("cuda:999", NULL, &opened), PLN_ERROR_DEVICE);
    assert_refused(pln_device_open("cpu", &(pln_device_options){.threads = -1}, &opened),
                   "device_open: threads is -1, expected 0 to 1024");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elementwise_and_norms),
        cmocka_unit_test(products_and_attention),
        cmocka_unit_test(cache_ops),
        cmocka_unit_test(recurrent_ops),
        cmocka_unit_test(expert_ops),
        cmocka_unit_test(layout_and_selection),
        cmocka_unit_test(inputs_and_outputs),
        cmocka_unit_test(the_first_error_sticks),
        cmocka_unit_test(tensors),
        cmocka_unit_test(weights_and_caches),
        cmocka_unit_test(devices),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

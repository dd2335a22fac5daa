#include "bench/op_cases.h"
#include "common/arithmetic.h"

#include <string.h>

enum { PATTERN_ELEMENTS = 4099, QKV_WIDTH = 4096, KEY_HEADS = 8 };

static bool note(cli_op_setup *s, pln_status status) {
    s->status = s->status ? s->status : status;
    return !s->status;
}

/* Values within `spread`. Zeros would flatter a GPU, whose clock follows its power draw. */
static pln_status fill_randomly(pln_dtype dtype, float spread, uint32_t seed, void *elements,
                                size_t count) {
    float values[PATTERN_ELEMENTS];
    pln_status status = PLN_OK;
    for (size_t done = 0; done < count && !status; done += PATTERN_ELEMENTS) {
        size_t part = pln_min(count - done, PATTERN_ELEMENTS);
        for (size_t i = 0; i < part; i++) {
            seed = seed * 1664525 + 1013904223;
            values[i] = spread * ((float)(seed >> 8) * 0x1p-23f - 1);
        }
        status = pln_convert(PLN_F32, values, dtype,
                             (char *)elements + done * pln_dtype_size(dtype), part);
    }
    return status;
}

/* Writes `size` bytes at the start of a tensor, and repeats them to its end. */
static void tile(cli_op_setup *s, pln_tensor *tensor, const void *pattern, size_t size) {
    size_t total = pln_tensor_bytes(tensor);
    note(s, pln_tensor_write_range(tensor, 0, pattern, pln_min(size, total)));
    for (; size < total && !s->status; size *= 2)
        note(s, pln_tensor_copy(tensor, size, tensor, 0, pln_min(size, total - size)));
}

static pln_tensor *new_tensor(cli_op_setup *s, pln_dtype dtype, pln_shape shape) {
    pln_tensor *tensor = NULL;
    if (note(s, pln_graph_status(s->g)) &&
        note(s, pln_tensor_new(s->device, dtype, shape, NULL, &tensor)))
        s->bytes += (double)pln_tensor_bytes(tensor);
    return tensor;
}

static pln_value take_input(cli_op_setup *s, pln_tensor *tensor) {
    pln_value value = s->status ? PLN_NONE : pln_input(s->g, tensor);
    pln_tensor_free(tensor);
    return value;
}

static pln_value random_input(cli_op_setup *s, pln_shape shape) {
    float pattern[PATTERN_ELEMENTS];
    pln_tensor *tensor = new_tensor(s, s->dtype, shape);
    if (tensor && note(s, fill_randomly(s->dtype, 1, (uint32_t)(uint64_t)s->bytes, pattern,
                                        PATTERN_ELEMENTS)))
        tile(s, tensor, pattern, PATTERN_ELEMENTS * pln_dtype_size(s->dtype));
    return take_input(s, tensor);
}

static pln_value main_input(cli_op_setup *s) {
    return random_input(s, s->shape);
}

/* Entry i is i * step, modulo the count. */
static pln_value counting_input(cli_op_setup *s, int64_t count, int64_t step) {
    int32_t values[PATTERN_ELEMENTS];
    pln_tensor *tensor = new_tensor(s, PLN_I32, PLN_SHAPE(count));
    for (size_t done = 0; done < (size_t)count && !s->status; done += PATTERN_ELEMENTS) {
        size_t part = pln_min((size_t)count - done, PATTERN_ELEMENTS);
        for (size_t i = 0; i < part; i++)
            values[i] = (int32_t)((int64_t)(done + i) * step % count);
        note(s,
             pln_tensor_write_range(tensor, done * sizeof *values, values, part * sizeof *values));
    }
    return take_input(s, tensor);
}

static void output(cli_op_setup *s, pln_value value) {
    pln_tensor *tensor = new_tensor(s, pln_value_dtype(s->g, value), pln_value_shape(s->g, value));
    if (tensor)
        pln_output(s->g, tensor, value);
    pln_tensor_free(tensor);
}

static pln_dtype other_dtype(const cli_op_setup *s) {
    return s->dtype == PLN_F32 ? PLN_BF16 : PLN_F32;
}

static void l2_norm_scale(cli_op_setup *s) {
    output(s, pln_scale(s->g, pln_l2_norm(s->g, main_input(s), 1e-6f), 0.088f));
}

static void rms_norm(cli_op_setup *s) {
    pln_value weight = random_input(s, PLN_SHAPE(s->shape.dims[1]));
    output(s, pln_rms_norm(s->g, main_input(s), weight, 1e-6f, NULL));
}

static void silu_mul(cli_op_setup *s) {
    output(s, pln_silu_mul(s->g, main_input(s), main_input(s)));
}

static void add(cli_op_setup *s) {
    output(s, pln_add(s->g, main_input(s), main_input(s)));
}

static void mul(cli_op_setup *s) {
    output(s, pln_mul(s->g, main_input(s), main_input(s)));
}

static void scale(cli_op_setup *s) {
    output(s, pln_scale(s->g, main_input(s), 0.088f));
}

static void cast(cli_op_setup *s) {
    output(s, pln_cast(s->g, main_input(s), other_dtype(s)));
}

/* A large prime step visits each row of the table once, out of order. */
static void embed_scale(cli_op_setup *s) {
    pln_value ids = counting_input(s, s->shape.dims[0], 1000003);
    output(s, pln_scale(s->g, pln_embed(s->g, main_input(s), ids), 64));
}

static void transpose(cli_op_setup *s) {
    output(s, pln_permute(s->g, main_input(s), PLN_AXES(1, 0)));
}

static void permute_102(cli_op_setup *s) {
    output(s, pln_permute(s->g, main_input(s), PLN_AXES(1, 0, 2)));
}

static void permute_021(cli_op_setup *s) {
    output(s, pln_permute(s->g, main_input(s), PLN_AXES(0, 2, 1)));
}

static void permute_102_cast(cli_op_setup *s) {
    output(s, pln_cast(s->g, pln_permute(s->g, main_input(s), PLN_AXES(1, 0, 2)), other_dtype(s)));
}

static void permute_021_cast(cli_op_setup *s) {
    output(s, pln_cast(s->g, pln_permute(s->g, main_input(s), PLN_AXES(0, 2, 1)), other_dtype(s)));
}

static void resize(cli_op_setup *s) {
    output(s, pln_resize_bilinear(s->g, main_input(s), 128, 128, NULL));
}

static pln_status random_rows(void *user, int64_t first, int64_t count,
                              const pln_weight_rows *rows) {
    const cli_op_setup *s = user;
    return fill_randomly(s->dtype, 1, (uint32_t)first, rows->codes,
                         (size_t)(count * s->shape.dims[1]));
}

static pln_value packed_input(cli_op_setup *s, pln_shape shape) {
    pln_tensor *weight = NULL;
    if (!s->status)
        note(s, pln_weight_new(s->device, &(pln_encoding){.dense = s->dtype}, shape, random_rows, s,
                               &weight));
    return take_input(s, weight);
}

/* In f32 it is exact, of a plain weight; in bf16 it is fast, of a packed one. */
static void split_qkv(cli_op_setup *s) {
    pln_shape shape = PLN_SHAPE(3 * QKV_WIDTH, s->shape.dims[1]);
    s->options.precision = s->dtype == PLN_F32 ? PLN_EXACT : PLN_FAST;
    pln_value weight = s->dtype == PLN_F32 ? random_input(s, shape) : packed_input(s, shape);
    pln_value bias = random_input(s, PLN_SHAPE(3 * QKV_WIDTH));
    pln_value joint = pln_add(s->g, pln_linear(s->g, main_input(s), weight), bias);
    for (int i = 0; i < 3; i++)
        output(s, pln_slice(s->g, joint, 1, i * QKV_WIDTH, QKV_WIDTH));
    s->bytes = 0;
    s->operations = 2.0 * (double)(s->shape.dims[0] * shape.dims[0] * shape.dims[1]);
}

static pln_value page_table(cli_op_setup *s, int64_t tokens) {
    int64_t pages = tokens / PLN_PAGE_TOKENS;
    return pln_reshape(s->g, counting_input(s, pages, 1), PLN_SHAPE(1, pages));
}

/* One sequence, from its start. */
static pln_rows sequence_rows(cli_op_setup *s, int64_t tokens) {
    return (pln_rows){.sequences = counting_input(s, tokens, 0),
                      .positions = counting_input(s, tokens, 1),
                      .page_tables = page_table(s, tokens)};
}

/* A prompt's keys and values are written to a cache, and its queries attend to them. */
static void cache_attention(cli_op_setup *s) {
    int64_t tokens = s->shape.dims[0], size = s->shape.dims[2], pages = tokens / PLN_PAGE_TOKENS;
    pln_cache_layout layout = {
        .layers = 1, .heads = KEY_HEADS, .head_size = (int)size, .dtype = s->dtype};
    pln_cache *cache = NULL;
    if (note(s, pln_cache_new(s->device, &layout, &cache)) &&
        note(s, pln_cache_reserve(cache, pages))) {
        pln_rows rows = sequence_rows(s, tokens);
        pln_shape keys = PLN_SHAPE(tokens, KEY_HEADS, size);
        pln_cache_write(s->g, cache, 0, rows, random_input(s, keys), random_input(s, keys));
        output(s, pln_cache_attention(s->g, cache, 0, rows, main_input(s), NULL));
    }
    pln_cache_free(cache);
    s->bytes = 0;
    s->operations = 2.0 * (double)(tokens * (tokens + 1) * s->shape.dims[1] * size);
}

/* Runs what has been recorded, and starts a new graph. */
static void prepare(cli_op_setup *s) {
    pln_program *program = NULL;
    if (!s->status && note(s, pln_compile(s->g, NULL, &program)))
        note(s, pln_run(program));
    pln_program_free(program);
    pln_graph_free(s->g);
    s->g = pln_graph_new(s->device);
}

static pln_value integer(cli_op_setup *s, int32_t value) {
    return pln_constant(s->g, PLN_I32, PLN_SHAPE(1), &value);
}

/* One query over a full cache. The shape is that of the keys. */
static void attention_step(cli_op_setup *s, int bits) {
    int64_t tokens = s->shape.dims[0], size = s->shape.dims[2], pages = tokens / PLN_PAGE_TOKENS;
    s->layers = 8;
    s->options.phase = PLN_DECODE;
    pln_cache_layout layout = {
        .layers = s->layers, .heads = KEY_HEADS, .head_size = (int)size, .bits = bits};
    pln_cache *cache = NULL;
    if (note(s, pln_cache_new(s->device, &layout, &cache)) &&
        note(s, pln_cache_reserve(cache, pages))) {
        pln_rows rows = sequence_rows(s, tokens);
        pln_value k = main_input(s), v = main_input(s);
        for (int layer = 0; layer < s->layers; layer++)
            pln_cache_write(s->g, cache, layer, rows, k, v);
        prepare(s);
        rows = (pln_rows){.sequences = integer(s, 0),
                          .positions = integer(s, (int32_t)tokens - 1),
                          .page_tables = page_table(s, tokens)};
        pln_value x = random_input(s, PLN_SHAPE(1, 4 * KEY_HEADS, size));
        for (int layer = 0; layer < s->layers; layer++)
            x = pln_cache_attention(s->g, cache, layer, rows, x, NULL);
        output(s, x);
    }
    s->bytes = (double)pages * (double)pln_cache_page_bytes(cache) / s->layers;
    pln_cache_free(cache);
}

static void attention_step_16(cli_op_setup *s) {
    attention_step(s, 0);
}

static void attention_step_8(cli_op_setup *s) {
    attention_step(s, 8);
}

static void attention_step_4(cli_op_setup *s) {
    attention_step(s, 4);
}

/* Qwen3-30B-A3B's sizes. */
enum { EXPERTS = 128, CHOICES = 8, EXPERT_WIDTH = 768, GROUP = 32 };

static pln_status random_codes(void *user, int64_t first, int64_t count,
                               const pln_weight_rows *rows) {
    size_t elements = (size_t)(count * *(const int64_t *)user);
    uint32_t seed = (uint32_t)first;
    for (size_t i = 0; i < elements / 2; i += sizeof seed) {
        seed = seed * 1664525 + 1013904223;
        memcpy((char *)rows->codes + i, &seed, sizeof seed);
    }
    return fill_randomly(PLN_F16, 0.01f, seed, rows->scales, elements / GROUP);
}

/* A stack of experts, as in Q4_0. Adds the size of one expert to *bytes. */
static pln_value expert_weights(cli_op_setup *s, int64_t rows, int64_t columns, double *bytes) {
    pln_encoding encoding = {
        .bits = 4, .group = GROUP, .zero_point = 8, .scale_type = PLN_SCALE_F16};
    pln_tensor *stack = NULL;
    if (!s->status)
        note(s, pln_weight_new(s->device, &encoding, PLN_SHAPE(EXPERTS, rows, columns),
                               random_codes, &columns, &stack));
    *bytes += (double)pln_tensor_bytes(stack) / EXPERTS;
    return take_input(s, stack);
}

/* A whole layer from its norm to its residual. At decode each layer picks other experts. */
static void experts(cli_op_setup *s) {
    pln_graph *g = s->g;
    int64_t rows = s->shape.dims[0], hidden = s->shape.dims[1];
    double expert_bytes = 0;
    pln_value gate = expert_weights(s, EXPERT_WIDTH, hidden, &expert_bytes);
    pln_value up = expert_weights(s, EXPERT_WIDTH, hidden, &expert_bytes);
    pln_value down = expert_weights(s, hidden, EXPERT_WIDTH, &expert_bytes);
    pln_value router = packed_input(s, PLN_SHAPE(EXPERTS, hidden)), x = main_input(s), chosen;
    s->options.phase = rows == 1 ? PLN_DECODE : PLN_PREFILL;
    s->layers = rows == 1 ? 32 : 1;
    for (int layer = 0; layer < s->layers; layer++) {
        pln_value h = pln_rms_norm(g, x, random_input(s, PLN_SHAPE(hidden)), 1e-6f, NULL);
        pln_value shares = pln_route(g, pln_linear(g, h, router), CHOICES, &chosen,
                                     &(pln_route_options){.renormalize = true});
        pln_value gates = pln_expert_linear(g, h, gate, chosen);
        pln_value y = pln_silu_mul(g, gates, pln_expert_linear(g, h, up, chosen));
        x = pln_add(g, x, pln_expert_combine(g, pln_expert_linear(g, y, down, chosen), shares));
    }
    output(s, x);
    s->bytes = rows == 1 ? CHOICES * expert_bytes : 0;
    s->operations = 6.0 * (double)(rows * hidden) * CHOICES * EXPERT_WIDTH;
}

static pln_cache *recurrent_cache(cli_op_setup *s, pln_recurrent_layout layout) {
    pln_cache *cache = NULL;
    layout.layers = s->layers;
    if (note(s, pln_cache_new_recurrent(s->device, &layout, &cache)))
        note(s, pln_cache_reserve(cache, 1));
    return cache;
}

static pln_slot_rows prompt_rows(cli_op_setup *s) {
    return (pln_slot_rows){.slot_ids = counting_input(s, s->shape.dims[0], 0),
                           .positions = counting_input(s, s->shape.dims[0], 1)};
}

static void conv_silu(cli_op_setup *s) {
    pln_recurrent_layout layout = {.channels = (int)s->shape.dims[1], .taps = 4};
    pln_cache *cache = recurrent_cache(s, layout);
    pln_value weight = random_input(s, PLN_SHAPE(layout.channels, layout.taps));
    output(s,
           pln_silu(s->g, pln_causal_conv(s->g, cache, 0, prompt_rows(s), main_input(s), weight)));
    pln_cache_free(cache);
}

/* The shape is that of the values, which have twice as many heads as the keys. */
static void record_delta_layers(cli_op_setup *s, pln_cache *cache, pln_slot_rows rows) {
    const int64_t *sizes = s->shape.dims;
    pln_shape keys = PLN_SHAPE(sizes[0], sizes[1] / 2, sizes[2]);
    pln_value q = random_input(s, keys), k = random_input(s, keys), v = main_input(s);
    pln_value beta = pln_sigmoid(s->g, random_input(s, PLN_SHAPE(sizes[0], sizes[1])));
    pln_value log_decay = pln_scale(s->g, beta, -0.1f);
    for (int layer = 0; layer < s->layers; layer++)
        output(s, pln_gated_delta(s->g, cache, layer, rows, pln_l2_norm(s->g, q, 1e-6f),
                                  pln_l2_norm(s->g, k, 1e-6f), v, log_decay, beta, NULL));
}

static void gated_delta(cli_op_setup *s) {
    const int64_t *sizes = s->shape.dims;
    bool is_step = sizes[0] == 1;
    s->layers = is_step ? 96 : 1;
    s->options.phase = is_step ? PLN_DECODE : PLN_PREFILL;
    pln_cache *cache = recurrent_cache(s, (pln_recurrent_layout){.heads = (int)sizes[1],
                                                                 .key_size = (int)sizes[2],
                                                                 .value_size = (int)sizes[2]});
    record_delta_layers(s, cache, prompt_rows(s));
    if (is_step) {
        prepare(s);
        record_delta_layers(s, cache,
                            (pln_slot_rows){.slot_ids = integer(s, 0), .positions = integer(s, 1)});
    }
    s->bytes = is_step ? 2.0 * (double)pln_cache_page_bytes(cache) / s->layers : 0;
    s->operations = 7.0 * (double)(sizes[0] * sizes[1] * sizes[2] * sizes[2]);
    pln_cache_free(cache);
}

/* Nearly flat logits are the slowest case: every token has a share. */
static void sample(cli_op_setup *s, float temperature, float top_k, float top_p) {
    float settings[PLN_SAMPLE_COLUMNS] = {[PLN_SAMPLE_TEMPERATURE] = temperature,
                                          [PLN_SAMPLE_TOP_K] = top_k,
                                          [PLN_SAMPLE_TOP_P] = top_p,
                                          [PLN_SAMPLE_DRAW] = 0.6f};
    pln_value row = pln_constant(s->g, PLN_F32, PLN_SHAPE(1, PLN_SAMPLE_COLUMNS), settings);
    output(s, pln_sample(s->g, main_input(s), row));
    s->bytes = 0;
}

static void sample_greedy(cli_op_setup *s) {
    sample(s, 0, 0, 0);
}

static void sample_top_k(cli_op_setup *s) {
    sample(s, 0.7f, 20, 0.9f);
}

static void sample_top_p(cli_op_setup *s) {
    sample(s, 0.7f, 0, 0.9f);
}

const cli_op_case cli_op_cases[] = {
    {"l2_norm_scale", l2_norm_scale, {2, {0, 128}}, {PLN_F32, PLN_BF16}},
    {"l2_norm_scale", l2_norm_scale, {2, {0, 4096}}, {PLN_F32, PLN_BF16}},
    {"rms_norm", rms_norm, {2, {0, 4096}}, {PLN_F32, PLN_BF16}},
    {"silu_mul", silu_mul, {2, {0, 4096}}, {PLN_F32, PLN_BF16}},
    {"add", add, {2, {0, 4096}}, {PLN_F32, PLN_BF16}},
    {"mul", mul, {2, {0, 4096}}, {PLN_F32, PLN_BF16}},
    {"scale", scale, {2, {0, 4096}}, {PLN_F32, PLN_BF16}},
    {"cast", cast, {2, {0, 4096}}, {PLN_F32, PLN_BF16}},
    {"embed_scale", embed_scale, {2, {0, 4096}}, {PLN_F32, PLN_BF16}},
    {"transpose", transpose, {2, {0, 8192}}, {PLN_F32, PLN_BF16}},
    {"permute_102", permute_102, {3, {0, 32, 128}}, {PLN_F32, PLN_BF16}},
    {"permute_021", permute_021, {3, {0, 512, 256}}, {PLN_F32, PLN_BF16}},
    {"permute_102_cast", permute_102_cast, {3, {0, 32, 128}}, {PLN_F32, PLN_BF16}},
    {"permute_021_cast", permute_021_cast, {3, {0, 512, 256}}, {PLN_F32, PLN_BF16}},
    {"resize", resize, {3, {48, 48, 1152}}, {PLN_F32}},
    {"split_qkv", split_qkv, {2, {2048, 4096}}, {PLN_F32, PLN_BF16}},
    {"cache_attention", cache_attention, {3, {2048, 32, 128}}, {PLN_BF16}},
    {"attention_step_16", attention_step_16, {3, {16384, KEY_HEADS, 128}}, {PLN_F32}},
    {"attention_step_8", attention_step_8, {3, {16384, KEY_HEADS, 128}}, {PLN_F32}},
    {"attention_step_4", attention_step_4, {3, {16384, KEY_HEADS, 128}}, {PLN_F32}},
    {"experts", experts, {2, {1, 2048}}, {PLN_F32}},
    {"experts", experts, {2, {512, 2048}}, {PLN_F32}},
    {"conv_silu", conv_silu, {2, {0, 8192}}, {PLN_F32}},
    {"gated_delta", gated_delta, {3, {1, 32, 128}}, {PLN_F32}},
    {"gated_delta", gated_delta, {3, {2048, 32, 128}}, {PLN_F32}},
    {"sample_greedy", sample_greedy, {2, {1, 151936}}, {PLN_F32}},
    {"sample_top_k", sample_top_k, {2, {1, 151936}}, {PLN_F32}},
    {"sample_top_p", sample_top_p, {2, {1, 151936}}, {PLN_F32}},
};
const size_t cli_op_case_count = sizeof cli_op_cases / sizeof *cli_op_cases;

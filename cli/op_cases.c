#include "op_cases.h"

enum { PATTERN_ELEMENTS = 4099, QKV_WIDTH = 4096, KEY_HEADS = 8 };

static bool note(cli_op_setup *s, pln_status status) {
    s->status = s->status ? s->status : status;
    return !s->status;
}

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Values within `spread`. Zeros would flatter a GPU, whose clock follows its power draw. */
static pln_status fill_randomly(pln_dtype dtype, float spread, uint32_t seed, void *elements,
                                size_t count) {
    float values[PATTERN_ELEMENTS];
    pln_status status = PLN_OK;
    for (size_t done = 0; done < count && !status; done += PATTERN_ELEMENTS) {
        size_t part = smaller(count - done, PATTERN_ELEMENTS);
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
    note(s, pln_tensor_write_range(tensor, 0, pattern, smaller(size, total)));
    for (; size < total && !s->status; size *= 2)
        note(s, pln_tensor_copy(tensor, size, tensor, 0, smaller(size, total - size)));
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
        size_t part = smaller((size_t)count - done, PATTERN_ELEMENTS);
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

/* A prompt's keys and values are written to a cache, and its queries attend to them. */
static void cache_attention(cli_op_setup *s) {
    int64_t tokens = s->shape.dims[0], size = s->shape.dims[2], pages = tokens / PLN_PAGE_TOKENS;
    pln_cache_layout layout = {
        .layers = 1, .heads = KEY_HEADS, .head_size = (int)size, .dtype = s->dtype};
    pln_cache *cache = NULL;
    if (note(s, pln_cache_new(s->device, &layout, &cache)) &&
        note(s, pln_cache_reserve(cache, pages))) {
        pln_rows rows = {counting_input(s, tokens, 0), counting_input(s, tokens, 1),
                         pln_reshape(s->g, counting_input(s, pages, 1), PLN_SHAPE(1, pages))};
        pln_shape keys = PLN_SHAPE(tokens, KEY_HEADS, size);
        pln_cache_write(s->g, cache, 0, rows, random_input(s, keys), random_input(s, keys));
        output(s, pln_cache_attention(s->g, cache, 0, rows, main_input(s), NULL));
    }
    pln_cache_free(cache);
    s->bytes = 0;
    s->operations = 2.0 * (double)(tokens * (tokens + 1) * s->shape.dims[1] * size);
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
    {"sample_greedy", sample_greedy, {2, {1, 151936}}, {PLN_F32}},
    {"sample_top_k", sample_top_k, {2, {1, 151936}}, {PLN_F32}},
    {"sample_top_p", sample_top_p, {2, {1, 151936}}, {PLN_F32}},
};
const size_t cli_op_case_count = sizeof cli_op_cases / sizeof *cli_op_cases;

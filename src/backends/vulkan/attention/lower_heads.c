/* RoPE, cache writes and attention. */
#include "backends/vulkan/attention/heads_arguments.h"
#include "backends/vulkan/device/lowerings.h"
#include "common/arithmetic.h"
#include "core/cache_codes.h"

enum { Q, KEYS, VALUES };

/* The largest head of every shader but wide_attention, which at decode gives a row's pages enough
 * splits to make about WIDE_PARTIALS results. */
enum { USUAL_SIZE = 256, WIDE_PARTIALS = 256 };

/* Once there are this many, a workgroup of decode_attention takes several splits. */
enum { ENOUGH_WORKGROUPS = 1024 };

static bool is_quantized(const pln_kernel *kernel) {
    return kernel->main.params.cache && kernel->main.params.cache->layout.bits;
}

/* Whether attention needs wide_attention. Only a prompt's other shaders know horizons. */
static bool is_wide(const pln_kernel *kernel) {
    const pln_buffer *const *in = kernel->main.inputs;
    int64_t size = in[Q]->shape.dims[2];
    if (size > USUAL_SIZE || in[PLN_ATTENTION_BIASES])
        return true;
    return kernel->kind == PLN_KERNEL_HEADS &&
           (kernel->main.params.cache->layout.value_size != size || kernel->heads.value_queries ||
            (kernel->heads.horizons && kernel->phase == PLN_DECODE));
}

const char *pln_vk_refuses_heads(const pln_kernel *kernel) {
    const pln_heads_kernel *heads = &kernel->heads;
    if (kernel->main.op != PLN_OP_CACHE_ATTENTION)
        return NULL;
    bool has_prologue = heads->k.source || heads->q.is_rotated || heads->q.norm.op != PLN_OP_NONE;
    if (is_wide(kernel) && (has_prologue || heads->q_dtype != heads->q.source->dtype))
        return "wide attention has no prologue";
    if (heads->v_norm.op != PLN_OP_NONE)
        return "attention's prologue has no norm for values";
    if (has_prologue && kernel->phase != PLN_DECODE)
        return "attention has a prologue only at decode";
    if (is_quantized(kernel) && heads->k.source)
        return "a quantised cache is written by a kernel of its own";
    if (is_quantized(kernel) && kernel->phase != PLN_DECODE &&
        heads->q_dtype != heads->q.source->dtype)
        return "a prompt's queries are rotated first for a quantised cache";
    if (heads->k.source && heads->k.source->shape.dims[0] > 1)
        return "a row may need the key of another, which no group could wait for";
    return NULL;
}

static pln_vk_heads heads_of(pln_vk_dispatch *d, const pln_heads *heads) {
    if (!heads->source)
        return (pln_vk_heads){0};
    return (pln_vk_heads){.source = pln_vk_fixed(d, PLN_VK_X, pln_vk_rows_of(heads->source)),
                          .norm = pln_vk_norm_of(d, &heads->norm),
                          .count = (uint32_t)heads->source->shape.dims[1],
                          .is_rotated = heads->is_rotated};
}

static pln_vk_heads_arguments common_arguments(pln_vk_dispatch *d, const pln_kernel *kernel,
                                               const pln_buffer *any) {
    const pln_params *params = &kernel->main.params;
    pln_vk_fix(d, PLN_VK_COLUMNS, any->shape.dims[2]);
    const pln_buffer *bias = kernel->main.inputs[PLN_ATTENTION_BIASES];
    pln_bias_strides strides = pln_bias_strides_of(bias);
    return (pln_vk_heads_arguments){
        .rows = (uint32_t)any->shape.dims[0],
        .sinks = pln_vk_address(kernel->main.inputs[PLN_ATTENTION_SINKS]),
        .bias = pln_vk_array_of(bias, 1),
        .bias_strides = {(uint32_t)strides.head, (uint32_t)strides.row, (uint32_t)strides.key},
        .value_size = (uint32_t)any->shape.dims[2],
        .size = (uint32_t)any->shape.dims[2],
        .window = (uint32_t)params->window,
        .is_full = params->full,
        .scale = params->scalar,
        .soft_cap = params->soft_cap};
}

static void add_rotation(pln_vk_heads_arguments *a, const pln_rotation *rotation) {
    a->angle_positions = rotation->positions->address;
    a->frequencies = rotation->frequencies->address;
    a->axes = pln_vk_address(rotation->axes);
    a->pairs = (uint32_t)pln_shape_columns(&rotation->frequencies->shape);
    a->axis_count = (uint32_t)pln_shape_rows(&rotation->positions->shape);
    a->is_interleaved = rotation->interleaved;
    a->amplitude = rotation->amplitude;
}

static void add_cache(pln_vk_heads_arguments *a, const pln_kernel *kernel) {
    const pln_heads_kernel *heads = &kernel->heads;
    const pln_cache_layout *layout = &kernel->main.params.cache->layout;
    a->sequences = heads->sequences->address;
    a->positions = heads->positions->address;
    a->page_tables = heads->page_tables->address;
    a->table_rows = (uint32_t)heads->page_tables->shape.dims[0];
    a->table_columns = (uint32_t)heads->page_tables->shape.dims[1];
    a->layer = pln_vk_layer_of(&kernel->main);
    a->key_heads = (uint32_t)layout->heads;
    a->value_size = (uint32_t)layout->value_size;
    a->horizons = pln_vk_address(heads->horizons);
    a->value_queries = pln_vk_rows_of(heads->value_queries);
    a->cache_form = layout->bits == 8 ? PLN_VK_INT8_CACHE
                    : layout->bits == 4
                        ? PLN_VK_INT4_CACHE
                        : pln_vk_array_at(0, layout->dtype, a->size | a->value_size).form;
}

static void emit(pln_vk_recorder *r, pln_vk_dispatch d, const char *shader, int64_t workgroups,
                 const pln_vk_heads_arguments *a) {
    d.shader = shader;
    d.workgroups = workgroups;
    pln_vk_fix(&d, PLN_VK_OUTPUT, a->result.form);
    pln_vk_fix(&d, PLN_VK_DTYPE, a->attention_dtype);
    pln_vk_fix(&d, PLN_VK_OPTION, a->soft_cap > 0);
    pln_vk_fix(&d, PLN_VK_CACHE, a->cache_form);
    pln_vk_fix(&d, PLN_VK_MODE, a->sources[KEYS].count > 0);
    pln_vk_emit(r, &d, a, sizeof *a);
}

static void emit_decode(pln_vk_recorder *r, const pln_vk_dispatch *d, pln_vk_heads_arguments *a) {
    int64_t heads = (int64_t)a->rows * a->sources[Q].count, quads = pln_ceil_div(a->size, 4);
    int64_t batches = pln_ceil_div(a->sources[Q].count / a->key_heads, PLN_VK_DECODE_QUERIES);
    a->splits = pln_min(a->table_columns, PLN_VK_MAX_SPLITS);
    a->partials =
        pln_vk_take_scratch(r, (size_t)(heads * a->splits * (quads + 1)) * 4 * sizeof(float));
    int64_t units = batches * a->key_heads * a->rows;
    a->workgroups =
        (uint32_t)pln_min(pln_ceil_div(ENOUGH_WORKGROUPS, pln_max(units, 1)), a->splits);
    emit(r, *d, "decode_attention", units * a->workgroups, a);
    pln_vk_then(r);
    emit(r, *d, "merge_attention", heads, a);
}

/* Whoever keeps keys in bf16, or a cache in f32, may have done so because f16 cannot hold them. */
static bool suits_matrices(const pln_vk_recorder *r, const pln_vk_heads_arguments *a,
                           uint32_t padded) {
    const pln_vk_abilities *can = &r->vk->can;
    size_t shared_bytes = PLN_VK_QUERY_TILE * (2 * ((size_t)padded + 8) + 10 * 16);
    int cached = a->cache_form & ~PLN_VK_WIDE;
    bool has_range = cached == PLN_VK_F32 || cached == PLN_VK_BF16;
    for (int i = Q; i <= VALUES; i++)
        has_range |= (a->sources[i].source.form & ~PLN_VK_WIDE) == PLN_VK_BF16;
    return can->matrix[0] && r->kernel->precision == PLN_FAST && !has_range &&
           shared_bytes <= can->properties.limits.maxComputeSharedMemorySize;
}

/* How many keys one query may see. */
static int64_t most_keys(const pln_vk_heads_arguments *a) {
    int64_t keys = a->keys ? a->keys : (int64_t)a->table_columns * PLN_VK_PAGE_TOKENS;
    int64_t reach = (int64_t)a->window * (a->is_full ? 2 : 1);
    return reach > 0 && reach < keys ? reach : keys;
}

/* General pipelines pad heads to one of two sizes, so that there are few of them. */
static void emit_prefill(pln_vk_recorder *r, pln_vk_dispatch d, const pln_vk_heads_arguments *a) {
    const pln_vk_abilities *can = &r->vk->can;
    uint32_t padded = (uint32_t)pln_ceil_div(a->size, 16) * 16;
    if (!r->specializes)
        padded = padded <= 128 ? 128 : 256;
    int64_t queries = (int64_t)a->rows * (a->sources[Q].count / a->key_heads);
    int64_t workgroups = pln_ceil_div(queries, PLN_VK_QUERY_TILE) * a->key_heads;
    bool has_matrices = suits_matrices(r, a, padded);
    d.workgroup_cost = pln_vk_work_of(most_keys(a) * PLN_VK_QUERY_TILE * 2 * padded, has_matrices);
    if (has_matrices) {
        d.tile = padded;
        d.threads = PLN_VK_QUERY_TILE / can->matrix[0] * can->width;
        emit(r, d, "attention_matrices", workgroups, a);
    } else {
        d.slow_path = "attention in f32, without matrix units";
        d.tile = (uint32_t)pln_ceil_div(padded, 64);
        emit(r, d, "tiled_attention", workgroups, a);
    }
}

static void emit_wide(pln_vk_recorder *r, pln_vk_dispatch d, pln_vk_heads_arguments *a) {
    int64_t heads = a->sources[Q].count, quads = pln_ceil_div(a->value_size, 4);
    bool is_step = r->kernel->phase == PLN_DECODE && a->table_columns;
    a->splits =
        is_step ? (uint32_t)pln_min(a->table_columns, pln_ceil_div(WIDE_PARTIALS, heads)) : 1;
    if (a->splits > 1)
        a->partials = pln_vk_take_scratch(r, (size_t)(a->rows * heads * a->splits * (quads + 1)) *
                                                 4 * sizeof(float));
    pln_vk_fix(&d, PLN_VK_RANK, a->value_size);
    pln_vk_dispatch merge = d;
    int64_t query_quads =
        pln_ceil_div(a->size, 4) +
        (r->kernel->main.params.cache && r->kernel->heads.value_queries ? quads : 0);
    d.tile = (uint32_t)pln_round_up(query_quads, 16);
    d.workgroup_cost = most_keys(a) / a->splits * PLN_VK_DECODE_QUERIES * 4 * (query_quads + quads);
    int64_t batches = pln_ceil_div(heads / a->key_heads, PLN_VK_DECODE_QUERIES);
    emit(r, d, "wide_attention", batches * a->key_heads * a->rows * a->splits, a);
    if (a->splits == 1)
        return;
    pln_vk_then(r);
    emit(r, merge, "merge_wide_attention", pln_vk_workgroups_for(a->rows * heads * quads), a);
}

static void emit_prefill_or_wide(pln_vk_recorder *r, pln_vk_dispatch d, pln_vk_heads_arguments *a) {
    if (is_wide(r->kernel))
        emit_wide(r, d, a);
    else
        emit_prefill(r, d, a);
}

static pln_vk_array take_heads(pln_vk_recorder *r, int64_t heads, uint32_t size) {
    return pln_vk_array_at(pln_vk_take_scratch(r, (size_t)heads * size * sizeof(float)), PLN_F32,
                           size);
}

static void rotate(pln_vk_recorder *r, pln_vk_array from, pln_vk_array to, int64_t heads,
                   uint32_t size, pln_dtype dtype) {
    pln_vk_emit_hadamard(r, from, to, heads * size, pln_rotation_block((int)size), dtype);
}

/* The cache holds rotated heads, so queries are rotated on the way in, and results back. */
static void emit_rotated(pln_vk_recorder *r, const pln_vk_heads_arguments *given) {
    pln_vk_heads_arguments a = *given;
    int64_t heads = (int64_t)a.rows * a.sources[Q].count;
    pln_vk_dispatch d = {0};
    pln_vk_fix(&d, PLN_VK_COLUMNS, a.size);
    pln_vk_fix(&d, PLN_VK_NORM, 0);
    a.sources[Q].source = pln_vk_fixed(&d, PLN_VK_X, take_heads(r, heads, a.size));
    a.result = take_heads(r, heads, a.value_size);
    a.q_dtype = a.attention_dtype = PLN_VK_F32;
    rotate(r, given->sources[Q].source, a.sources[Q].source, heads, a.size, PLN_F32);
    if (r->kernel->heads.value_queries) {
        a.value_queries = take_heads(r, heads, a.value_size);
        rotate(r, given->value_queries, a.value_queries, heads, a.value_size, PLN_F32);
    }
    pln_vk_then(r);
    emit_prefill_or_wide(r, d, &a);
    pln_vk_then(r);
    rotate(r, a.result, given->result, heads, a.value_size, (pln_dtype)given->attention_dtype);
}

static bool writes_values_apart(const pln_kernel *kernel) {
    const pln_cache_layout *layout = &kernel->main.params.cache->layout;
    return layout->bits || layout->value_size != layout->head_size ||
           kernel->heads.v_norm.op != PLN_OP_NONE;
}

static void emit_heads(pln_vk_recorder *r, const pln_vk_dispatch *d, pln_vk_heads_arguments a) {
    if (is_quantized(r->kernel)) {
        emit(r, *d, "quantize_heads", (int64_t)a.rows * a.key_heads, &a);
        a.sources[KEYS].count = 0;
    }
    int64_t heads = (int64_t)a.sources[Q].count + a.sources[KEYS].count + a.sources[VALUES].count;
    if (heads > 0)
        emit(r, *d, "heads", a.rows * pln_ceil_div(heads, PLN_VK_HEADS_A_WORKGROUP), &a);
}

/* Values that are written apart pass for the keys of a layer that starts where they do. */
static void emit_preparation(pln_vk_recorder *r, const pln_vk_dispatch *d,
                             pln_vk_heads_arguments *a) {
    const pln_heads_kernel *heads = &r->kernel->heads;
    emit_heads(r, d, *a);
    if (!heads->v || !writes_values_apart(r->kernel))
        return;
    pln_vk_dispatch own = {0};
    pln_vk_heads_arguments values = common_arguments(&own, r->kernel, heads->v);
    values.sources[KEYS] = heads_of(&own, &(pln_heads){heads->v, heads->v_norm, false});
    add_cache(&values, r->kernel);
    values.layer.offset += pln_vk_heads_bytes(&r->kernel->main.params.cache->layout, a->size);
    emit_heads(r, &own, values);
}

void pln_vk_lower_heads(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_heads_kernel *heads = &kernel->heads;
    pln_vk_dispatch d = {0};
    pln_vk_heads_arguments a =
        common_arguments(&d, kernel, heads->q.source ? heads->q.source : heads->k.source);
    a.sources[Q] = heads_of(&d, &heads->q);
    a.sources[KEYS] = heads_of(&d, &heads->k);
    if (heads->v && !writes_values_apart(kernel))
        a.sources[VALUES] =
            (pln_vk_heads){.source = pln_vk_fixed(&d, PLN_VK_X, pln_vk_array_of(heads->v, a.size)),
                           .count = a.sources[KEYS].count};
    a.result = pln_vk_rows_of(heads->output);
    a.q_dtype = heads->q_dtype;
    a.attention_dtype = heads->attention_dtype;
    if (heads->rotation.positions)
        add_rotation(&a, &heads->rotation);
    if (heads->page_tables)
        add_cache(&a, kernel);

    if (kernel->main.op != PLN_OP_CACHE_ATTENTION)
        emit_preparation(r, &d, &a);
    else if (kernel->phase == PLN_DECODE && !is_wide(kernel))
        emit_decode(r, &d, &a);
    else if (is_quantized(kernel))
        emit_rotated(r, &a);
    else
        emit_prefill_or_wide(r, d, &a);
}

static void lower_attention(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_buffer *const *in = kernel->main.inputs;
    pln_vk_dispatch d = {0};
    pln_vk_heads_arguments a = common_arguments(&d, kernel, in[Q]);
    for (int i = Q; i <= VALUES; i++)
        a.sources[i] =
            (pln_vk_heads){.source = pln_vk_fixed(&d, PLN_VK_X + i, pln_vk_rows_of(in[i])),
                           .count = (uint32_t)in[i]->shape.dims[1]};
    a.result = pln_vk_rows_of(kernel->main.outputs[0]);
    a.segments = pln_vk_address(in[VALUES + 1]);
    a.keys = (uint32_t)in[KEYS]->shape.dims[0];
    a.key_heads = a.sources[KEYS].count;
    a.q_dtype = a.attention_dtype = PLN_VK_F32;
    emit_prefill_or_wide(r, d, &a);
}

const pln_vk_op pln_vk_attention_ops[] = {
    {PLN_OP_ATTENTION, lower_attention},
    {0},
};

/* Attention: on the tensor cores where they apply, else in f32. */
#include <stdio.h>

#include "backends/cuda/attention/attention_arguments.h"
#include "backends/cuda/attention/decode_attention_arguments.h"
#include "backends/cuda/attention/heads_arguments.h"
#include "backends/cuda/attention/lower_attention.h"
#include "backends/cuda/device/lowerings.h"

enum { HOPPER_ALIGNMENT = 1024, MAX_UNCACHED_KEYS = 1 << 30, MAX_UNCACHED_HEADS = 1 << 12 };

static pln_cuda_attention_arguments uncached_arguments(const pln_call *call) {
    const pln_buffer *q = call->inputs[0], *k = call->inputs[1], *segments = call->inputs[3];
    const pln_buffer *sinks = call->inputs[PLN_ATTENTION_SINKS];
    return (pln_cuda_attention_arguments){
        .heads = {.q = {.source = pln_cuda_array_of(q), .heads = (int)q->shape.dims[1]},
                  .k = {.source = pln_cuda_array_of(k), .heads = (int)k->shape.dims[1]},
                  .v = pln_cuda_array_of(call->inputs[2]),
                  .output = pln_cuda_array_of(call->outputs[0]),
                  .sinks = sinks ? pln_buffer_data(sinks) : NULL,
                  .attention_dtype = call->outputs[0]->dtype,
                  .pages.heads = (int)k->shape.dims[1],
                  .rows = q->shape.dims[0],
                  .head_size = (int)q->shape.dims[2],
                  .value_size = (int)q->shape.dims[2],
                  .scale = call->params.scalar,
                  .soft_cap = call->params.soft_cap,
                  .window = call->params.window},
        .is_full = call->params.full,
        .keys = k->shape.dims[0],
        .segments = segments ? pln_buffer_data(segments) : NULL};
}

static pln_cuda_attention_arguments cached_arguments(pln_cuda_fault_sink *faults,
                                                     const pln_kernel *kernel) {
    const pln_heads_kernel *heads = &kernel->heads;
    return (pln_cuda_attention_arguments){
        .heads = pln_cuda_heads_of(faults, kernel),
        .is_cached = true,
        .is_latent = heads->value_queries,
        .has_horizons = heads->horizons,
        .keys = pln_cuda_columns(heads->page_tables) * PLN_PAGE_TOKENS,
        .horizons = heads->horizons ? pln_buffer_data(heads->horizons) : NULL,
        .value_queries = pln_cuda_array_of(heads->value_queries)};
}

/* Addresses mean nothing until the kernel is emitted. */
static pln_cuda_attention_arguments arguments_of(pln_cuda_fault_sink *faults,
                                                 const pln_kernel *kernel) {
    pln_cuda_attention_arguments args = kernel->kind == PLN_KERNEL_HEADS
                                            ? cached_arguments(faults, kernel)
                                            : uncached_arguments(&kernel->main);
    const pln_buffer *bias = kernel->main.inputs[PLN_ATTENTION_BIASES];
    pln_bias_strides strides = pln_bias_strides_of(bias);
    args.has_bias = bias;
    args.bias = (pln_cuda_bias){pln_cuda_array_of(bias), strides.head, strides.row, strides.key};
    return args;
}

/* The dtype that the tensor cores would get keys and values in. */
static pln_dtype key_dtype(const pln_cuda_attention_arguments *args) {
    return args->is_cached ? args->heads.pages.layer.dtype : args->heads.k.source.dtype;
}

typedef enum method { IN_F32, USUAL, WIDE } method;

/* Over a cache, both kinds of tensor-core kernel sum as order.h says. Nothing that the rows decide
 * counts here. */
static method method_of(const pln_cuda_card *card, const pln_kernel *kernel) {
    pln_cuda_attention_arguments args = arguments_of(NULL, kernel);
    const pln_cuda_heads *heads = &args.heads;
    if (kernel->precision != PLN_FAST || heads->scale <= 0 || key_dtype(&args) == PLN_F32 ||
        (heads->head_size | heads->value_size) % 8 != 0)
        return IN_F32;
    if (!pln_cuda_has_wide_heads(&args) && !args.has_bias && !args.has_horizons)
        return USUAL;
    return pln_cuda_wide_attention_fits(card, &args) ? WIDE : IN_F32;
}

static bool is_a_step(const pln_cuda_card *card, const pln_kernel *kernel) {
    return kernel->kind == PLN_KERNEL_HEADS && kernel->phase == PLN_DECODE &&
           kernel->heads.q.source->shape.dims[0] <= PLN_ATTEND_PROLOGUE_ROWS &&
           method_of(card, kernel) == USUAL;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    if (kernel->kind != PLN_KERNEL_HEADS || is_a_step(card, kernel))
        return NULL;
    pln_cuda_attention_arguments args = arguments_of(NULL, kernel);
    if (method_of(card, kernel) != IN_F32 && pln_cuda_is_lone_attention(card, kernel, &args))
        return NULL;
    const pln_heads_kernel *heads = &kernel->heads;
    if (heads->k.source || heads->q.is_rotated || heads->q.norm.op != PLN_OP_NONE ||
        heads->q_dtype != heads->q.source->dtype)
        return "only fast decode attention has a prologue, and with wide heads only for one row";
    return NULL;
}

static int padded_size(const pln_cuda_attention_arguments *args) {
    int size = args->heads.head_size;
    if (size > 128 || args->heads.pages.bits)
        return size > 128 ? 256 : 128;
    return size <= 64 ? 64 : size <= 80 && key_dtype(args) == PLN_BF16 ? 80 : 128;
}

static size_t prefill_shared_bytes(const pln_cuda_card *card, int size) {
    if (card->is_hopper)
        return (size_t)(PLN_HOPPER_ATTENTION_QUERIES +
                        PLN_HOPPER_ATTENTION_STAGES(size) * PLN_PAGE_TOKENS) *
                   PLN_WHOLE_ATOMS(size) * 2 +
               HOPPER_ALIGNMENT;
    return (size_t)(PLN_PREFILL_QUERIES(size) + 2 * PLN_PAGE_TOKENS) * PLN_WHOLE_ATOMS(size) * 2;
}

/* Whether plain keys and values can be read as pages are, each row's up to some position. */
static bool can_pass_for_cached(const pln_cuda_attention_arguments *args) {
    const pln_cuda_heads *heads = &args->heads;
    return !args->segments && heads->q.source.dtype == heads->k.source.dtype &&
           heads->v.dtype == heads->k.source.dtype &&
           (heads->k.source.address | heads->v.address) % 16 == 0 &&
           args->keys <= MAX_UNCACHED_KEYS && heads->k.heads <= MAX_UNCACHED_HEADS;
}

static bool suits_prefill(const pln_cuda_attention_arguments *args) {
    const pln_cuda_heads *heads = &args->heads;
    if (heads->pages.bits)
        return true;
    return heads->q.source.dtype == key_dtype(args) && !(args->is_full && heads->window) &&
           heads->q.source.address % 16 == 0 && pln_cuda_starts_on_quad(heads->output);
}

static void locate_keys(pln_cuda_attention_arguments *args) {
    const pln_cuda_heads *heads = &args->heads;
    if (args->is_cached) {
        args->key_pitch = pln_cuda_key_pitch(&heads->pages);
        args->value_distance = (int64_t)heads->pages.heads * PLN_PAGE_TOKENS * args->key_pitch;
    } else {
        args->key_pitch = 2 * heads->k.heads * heads->head_size;
        args->value_distance = (int64_t)(heads->v.address - heads->k.source.address);
    }
}

static pln_status emit_prefill(pln_cuda_recorder *recorder, pln_cuda_attention_arguments *args) {
    const pln_cuda_heads *heads = &args->heads;
    int size = padded_size(args), key_heads = heads->pages.heads;
    int64_t queries = heads->rows * (heads->q.heads / key_heads);
    bool is_hopper = recorder->card->is_hopper;
    int tile = is_hopper ? PLN_HOPPER_ATTENTION_QUERIES : PLN_PREFILL_QUERIES(size);
    char function[16];
    (void)snprintf(function, sizeof function, "%s_%d",
                   heads->pages.bits ? "codes" : pln_dtype_name(key_dtype(args)), size);
    pln_cuda_launch launch = {
        .module = is_hopper ? "prefill_attention_hopper" : "prefill_attention_portable",
        .function = function,
        .grid = {pln_ceil_div(queries, tile) * key_heads},
        .threads = is_hopper ? PLN_HOPPER_ATTENTION_THREADS : PLN_PREFILL_ATTENTION_THREADS,
        .shared_bytes = prefill_shared_bytes(recorder->card, size),
        .arguments = args};
    return pln_cuda_emit(recorder, &launch);
}

/* Where a kernel's scratch has what passes through turn_heads: the results in f32, and the queries
 * and the value queries in 16 bits. */
typedef struct staging {
    size_t results, queries, value_queries, bytes;
} staging;

static staging staging_after(size_t start, const pln_cuda_attention_arguments *args) {
    const pln_cuda_heads *heads = &args->heads;
    size_t count = (size_t)heads->rows * heads->q.heads;
    staging at = {.results = start};
    at.queries = at.results + (heads->pages.bits ? count * heads->value_size * sizeof(float) : 0);
    at.value_queries = at.queries + count * heads->head_size * sizeof(uint16_t);
    at.bytes =
        at.value_queries + (args->is_latent ? count * heads->value_size * sizeof(uint16_t) : 0);
    return at;
}

/* A lone row's segments are always merged by a second launch. */
static size_t wide_scratch(const pln_cuda_card *card, const pln_kernel *kernel,
                           const pln_cuda_attention_arguments *args) {
    return pln_cuda_is_lone_attention(card, kernel, args)
               ? pln_cuda_merge_scratch(card, args)
               : pln_cuda_wide_attention_scratch(card, kernel, args);
}

/* Decode attention comes after prefill attention, and so may use the same bytes. */
static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    pln_cuda_attention_arguments args = arguments_of(NULL, kernel);
    method chosen = method_of(card, kernel);
    if (chosen == WIDE)
        return staging_after(wide_scratch(card, kernel, &args), &args).bytes;
    if (chosen == IN_F32 || !args.is_cached)
        return 0;
    size_t bytes = pln_cuda_decode_attention_scratch(card, kernel);
    if (is_a_step(card, kernel) || !args.heads.pages.bits)
        return bytes;
    return pln_max(bytes, staging_after(0, &args).bytes);
}

static pln_status emit_turn(pln_cuda_recorder *recorder, pln_cuda_heads heads, int size,
                            pln_cuda_array source, pln_dtype dtype, pln_cuda_array target) {
    heads.q.source = source, heads.head_size = size, heads.q_dtype = dtype, heads.output = target;
    return pln_cuda_emit_blocks(recorder, "heads", "turn_heads",
                                pln_ceil_div(heads.rows * heads.q.heads, PLN_HEADS_THREADS / 32),
                                PLN_HEADS_THREADS, &heads);
}

/* Moves queries to `target`, unless the tensor cores can take them as they are. */
static pln_status stage_queries(pln_cuda_recorder *recorder,
                                const pln_cuda_attention_arguments *args, int size,
                                pln_address target, pln_cuda_array *queries) {
    pln_cuda_array given = *queries;
    if (!args->heads.pages.bits && given.dtype == key_dtype(args) && given.address % 16 == 0)
        return PLN_OK;
    *queries = (pln_cuda_array){target, key_dtype(args)};
    return emit_turn(recorder, args->heads, size, given, queries->dtype, *queries);
}

/* Prefill or wide attention, between the rotations that a quantised cache needs. */
static pln_status emit_staged(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                              pln_cuda_attention_arguments *args, bool is_wide) {
    const pln_cuda_heads heads = args->heads;
    staging at = staging_after(is_wide ? wide_scratch(recorder->card, kernel, args) : 0, args);
    pln_status status = stage_queries(recorder, args, heads.head_size, kernel->scratch + at.queries,
                                      &args->heads.q.source);
    if (status == PLN_OK && args->is_latent)
        status = stage_queries(recorder, args, heads.value_size, kernel->scratch + at.value_queries,
                               &args->value_queries);
    pln_cuda_array results = {kernel->scratch + at.results, PLN_F32};
    if (heads.pages.bits)
        args->heads.output = results, args->heads.attention_dtype = PLN_F32;
    locate_keys(args);
    if (status == PLN_OK)
        status = is_wide ? pln_cuda_emit_wide_attention(recorder, kernel, args)
                         : emit_prefill(recorder, args);
    if (status != PLN_OK || !heads.pages.bits)
        return status;
    return emit_turn(recorder, heads, heads.value_size, results, heads.attention_dtype,
                     heads.output);
}

static pln_status emit_lone(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                            pln_cuda_attention_arguments *args) {
    pln_status status = PLN_OK;
    if (args->is_latent) {
        staging at = staging_after(wide_scratch(recorder->card, kernel, args), args);
        status = stage_queries(recorder, args, args->heads.value_size,
                               kernel->scratch + at.value_queries, &args->value_queries);
    }
    return status == PLN_OK ? pln_cuda_emit_lone_attention(recorder, kernel, args) : status;
}

/* Decode attention can take any rows. Prefill attention is faster for a prompt's. */
static pln_status emit_in_order(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                pln_cuda_attention_arguments *args) {
    if (is_a_step(recorder->card, kernel) || !suits_prefill(args))
        return pln_cuda_emit_decode_attention(recorder, kernel, true);
    pln_status status = emit_staged(recorder, kernel, args, false);
    return status == PLN_OK ? pln_cuda_emit_decode_attention(recorder, kernel, false) : status;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_attention_arguments args = arguments_of(recorder->faults, kernel);
    method chosen = method_of(recorder->card, kernel);
    if (chosen != IN_F32 && pln_cuda_is_lone_attention(recorder->card, kernel, &args))
        return emit_lone(recorder, kernel, &args);
    if (chosen == USUAL && args.is_cached)
        return emit_in_order(recorder, kernel, &args);
    if (chosen != IN_F32 && (args.is_cached || can_pass_for_cached(&args)) &&
        (chosen == WIDE || suits_prefill(&args)))
        return emit_staged(recorder, kernel, &args, chosen == WIDE);
    int64_t widest = pln_max(args.heads.head_size, args.heads.value_size);
    return pln_cuda_emit_blocks(recorder, "f32_attention",
                                widest <= 128   ? "attention_128"
                                : widest <= 256 ? "attention_256"
                                                : "attention_512",
                                args.heads.rows * args.heads.q.heads, PLN_F32_ATTENTION_THREADS,
                                &args);
}

const pln_cuda_lowering pln_cuda_lower_attention = {refuses, scratch_bytes, emit};

/* Attention: on the tensor cores where they apply, else in f32. */
#include <stdio.h>

#include "backends/cuda/attention/attention_arguments.h"
#include "backends/cuda/attention/decode_attention_arguments.h"
#include "backends/cuda/attention/heads_arguments.h"
#include "backends/cuda/attention/lower_attention.h"
#include "backends/cuda/device/lowerings.h"

enum { HOPPER_ALIGNMENT = 1024, MAX_UNCACHED_KEYS = 1 << 30, MAX_UNCACHED_HEADS = 1 << 12 };

/* Whether attention over a cache sums as order.h says. Nothing that the rows decide counts here. */
static bool follows_the_order(const pln_kernel *kernel) {
    if (kernel->kind != PLN_KERNEL_HEADS)
        return false;
    const pln_cache_layout *layout = &kernel->main.params.cache->layout;
    return kernel->precision == PLN_FAST && kernel->main.params.scalar > 0 &&
           layout->head_size % 8 == 0 && (layout->bits || layout->dtype != PLN_F32);
}

static bool is_a_step(const pln_kernel *kernel) {
    return follows_the_order(kernel) && kernel->phase == PLN_DECODE &&
           kernel->heads.q.source->shape.dims[0] <= PLN_ATTEND_PROLOGUE_ROWS;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    if (kernel->kind != PLN_KERNEL_HEADS || is_a_step(kernel))
        return NULL;
    const pln_heads_kernel *heads = &kernel->heads;
    if (heads->k.source || heads->q.is_rotated || heads->q.norm.op != PLN_OP_NONE ||
        heads->q_dtype != heads->q.source->dtype)
        return "only fast decode attention has a prologue";
    return NULL;
}

/* The dtype that the tensor cores would get keys and values in. */
static pln_dtype key_dtype(const pln_cuda_attention_arguments *args) {
    return args->is_cached ? args->heads.pages.layer.dtype : args->heads.k.source.dtype;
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
    return !args->segments && !(args->is_full && heads->window) &&
           heads->v.dtype == heads->k.source.dtype &&
           (heads->k.source.address | heads->v.address) % 16 == 0 &&
           args->keys <= MAX_UNCACHED_KEYS && heads->k.heads <= MAX_UNCACHED_HEADS;
}

static bool suits_prefill(const pln_cuda_attention_arguments *args) {
    const pln_cuda_heads *heads = &args->heads;
    if (heads->pages.bits)
        return true;
    return heads->scale > 0.0f && key_dtype(args) != PLN_F32 &&
           heads->q.source.dtype == key_dtype(args) && heads->head_size % 8 == 0 &&
           heads->q.source.address % 16 == 0 && pln_cuda_starts_on_quad(heads->output) &&
           (args->is_cached || can_pass_for_cached(args));
}

static void locate_keys(pln_cuda_attention_arguments *args) {
    pln_cuda_heads *heads = &args->heads;
    if (args->is_cached) {
        args->key_pitch = pln_cuda_key_pitch(&heads->pages);
        args->value_distance = (int64_t)heads->pages.heads * PLN_PAGE_TOKENS * args->key_pitch;
    } else {
        heads->pages.heads = heads->k.heads;
        args->key_pitch = 2 * heads->k.heads * heads->head_size;
        args->value_distance = (int64_t)(heads->v.address - heads->k.source.address);
    }
}

static pln_status emit_prefill(pln_cuda_recorder *recorder, pln_cuda_attention_arguments *args) {
    locate_keys(args);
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

/* Over a quantised cache, prefill attention has its results in f32 there, and then its queries in
 * bf16. Decode attention comes after it, and so may use the same bytes. */
static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    if (!follows_the_order(kernel))
        return 0;
    size_t bytes = pln_cuda_decode_attention_scratch(card, kernel);
    if (is_a_step(kernel) || !kernel->main.params.cache->layout.bits)
        return bytes;
    return pln_max(bytes, (size_t)pln_shape_elements(&kernel->heads.q.source->shape) *
                              (sizeof(float) + sizeof(uint16_t)));
}

static pln_status emit_turn(pln_cuda_recorder *recorder, pln_cuda_heads heads,
                            pln_cuda_array source, pln_dtype dtype, pln_cuda_array target) {
    heads.q.source = source, heads.q_dtype = dtype, heads.output = target;
    return pln_cuda_emit_blocks(recorder, "heads", "turn_heads",
                                pln_ceil_div(heads.rows * heads.q.heads, PLN_HEADS_THREADS / 32),
                                PLN_HEADS_THREADS, &heads);
}

static pln_status emit_quantised_prefill(pln_cuda_recorder *recorder, pln_address scratch,
                                         pln_cuda_attention_arguments *args) {
    const pln_cuda_heads heads = args->heads;
    uint64_t elements = (uint64_t)heads.rows * heads.q.heads * heads.head_size;
    pln_cuda_array results = {scratch, PLN_F32},
                   queries = {scratch + elements * sizeof(float), PLN_BF16};
    args->heads.q.source = queries, args->heads.output = results,
    args->heads.attention_dtype = PLN_F32;
    pln_status status = emit_turn(recorder, heads, heads.q.source, PLN_BF16, queries);
    if (status == PLN_OK)
        status = emit_prefill(recorder, args);
    if (status == PLN_OK)
        status = emit_turn(recorder, heads, results, heads.attention_dtype, heads.output);
    return status;
}

static pln_cuda_attention_arguments uncached_arguments(const pln_call *call) {
    const pln_buffer *q = call->inputs[0], *k = call->inputs[1], *segments = call->inputs[3];
    return (pln_cuda_attention_arguments){
        .heads = {.q = {.source = pln_cuda_array_of(q), .heads = (int)q->shape.dims[1]},
                  .k = {.source = pln_cuda_array_of(k), .heads = (int)k->shape.dims[1]},
                  .v = pln_cuda_array_of(call->inputs[2]),
                  .output = pln_cuda_array_of(call->outputs[0]),
                  .attention_dtype = call->outputs[0]->dtype,
                  .rows = q->shape.dims[0],
                  .head_size = (int)q->shape.dims[2],
                  .scale = call->params.scalar,
                  .soft_cap = call->params.soft_cap,
                  .window = call->params.window},
        .is_full = call->params.full,
        .keys = k->shape.dims[0],
        .segments = segments ? pln_buffer_data(segments) : NULL};
}

/* Decode attention can take any rows. Prefill attention is faster for a prompt's. */
static pln_status emit_in_order(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                                pln_cuda_attention_arguments *args) {
    if (is_a_step(kernel) || !suits_prefill(args))
        return pln_cuda_emit_decode_attention(recorder, kernel, true);
    pln_status status = args->heads.pages.bits
                            ? emit_quantised_prefill(recorder, kernel->scratch, args)
                            : emit_prefill(recorder, args);
    return status == PLN_OK ? pln_cuda_emit_decode_attention(recorder, kernel, false) : status;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_attention_arguments args = {.is_cached = true};
    if (kernel->main.op == PLN_OP_ATTENTION)
        args = uncached_arguments(&kernel->main);
    else
        args.heads = pln_cuda_heads_of(recorder, kernel);
    if (follows_the_order(kernel))
        return emit_in_order(recorder, kernel, &args);
    if (kernel->precision == PLN_FAST && !args.is_cached && suits_prefill(&args))
        return emit_prefill(recorder, &args);
    return pln_cuda_emit_blocks(
        recorder, "f32_attention", args.heads.head_size <= 128 ? "attention_128" : "attention_256",
        args.heads.rows * args.heads.q.heads, PLN_F32_ATTENTION_THREADS, &args);
}

const pln_cuda_lowering pln_cuda_lower_attention = {refuses, scratch_bytes, emit};

/* Attention, other than at fast decode: on the tensor cores where they apply, else in f32. */
#include "backends/cuda/kernels/attention_arguments.h"
#include "backends/cuda/lowerings.h"

enum { PREFILL_STATIC_SHARED_BYTES = 2048, HOPPER_ALIGNMENT = 1024 };

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    if (kernel->family != PLN_FAMILY_HEADS)
        return NULL;
    const pln_heads_kernel *heads = &kernel->heads;
    if (heads->k.source || heads->q.is_rotated || heads->q.norm.op != PLN_OP_NONE ||
        heads->q_dtype != heads->q.source->dtype)
        return "only fast decode attention has a prologue";
    return NULL;
}

static int padded_size(const pln_cuda_heads *args) {
    return args->head_size <= 64 ? 64 : args->head_size <= 128 ? 128 : 256;
}

static size_t prefill_shared_bytes(const pln_cuda_card *card, int size) {
    if (card->is_hopper)
        return (size_t)(PLN_HOPPER_ATTENTION_QUERIES + 4 * PLN_PAGE_TOKENS) * size * 2 +
               HOPPER_ALIGNMENT;
    return (size_t)(PLN_PREFILL_QUERIES(size) + 2 * PLN_PAGE_TOKENS) * PLN_PREFILL_PITCH(size);
}

static bool suits_tensor_cores(const pln_cuda_card *card, const pln_cuda_heads *args) {
    pln_dtype dtype = args->pages.layer.dtype;
    return dtype != PLN_F32 && args->q.source.dtype == dtype && args->head_size % 8 == 0 &&
           args->q.source.address % 16 == 0 && pln_cuda_starts_on_quad(args->output) &&
           args->scale > 0.0f &&
           prefill_shared_bytes(card, padded_size(args)) + PREFILL_STATIC_SHARED_BYTES <=
               card->shared_bytes;
}

static pln_status emit_prefill(pln_cuda_recorder *recorder, pln_cuda_heads *args) {
    static const char *const functions[2][3] = {{"f16_64", "f16_128", "f16_256"},
                                                {"bf16_64", "bf16_128", "bf16_256"}};
    int size = padded_size(args), key_heads = args->pages.heads;
    int64_t queries = args->rows * (args->q.heads / key_heads);
    bool is_hopper = recorder->card->is_hopper;
    int tile = is_hopper ? PLN_HOPPER_ATTENTION_QUERIES : PLN_PREFILL_QUERIES(size);
    pln_cuda_launch launch = {
        .module = is_hopper ? "prefill_attention_hopper" : "prefill_attention",
        .function = functions[args->pages.layer.dtype == PLN_BF16][size / 128],
        .grid = {pln_cuda_blocks(queries, tile) * key_heads},
        .threads = is_hopper ? PLN_HOPPER_ATTENTION_THREADS : PLN_PREFILL_ATTENTION_THREADS,
        .shared_bytes = prefill_shared_bytes(recorder->card, size),
        .arguments = args};
    return pln_cuda_emit(recorder, &launch);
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

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_attention_arguments args = {.is_cached = true};
    if (kernel->main.op == PLN_OP_ATTENTION) {
        args = uncached_arguments(&kernel->main);
    } else {
        args.heads = pln_cuda_heads_of(recorder, kernel);
        if (kernel->precision == PLN_FAST && suits_tensor_cores(recorder->card, &args.heads))
            return emit_prefill(recorder, &args.heads);
    }
    return pln_cuda_emit_blocks(
        recorder, "f32_attention", args.heads.head_size <= 128 ? "attention_128" : "attention_256",
        args.heads.rows * args.heads.q.heads, PLN_F32_ATTENTION_THREADS, &args);
}

const pln_cuda_lowering pln_cuda_lower_attention = {.refuses = refuses, .emit = emit};

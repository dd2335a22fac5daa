/* Argmax, top-k, sampling and the repeat penalty. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/select/selection_arguments.h"

static int64_t chunks_a_row(const pln_buffer *x) {
    return pln_ceil_div(pln_cuda_columns(x), PLN_SELECTION_CHUNK);
}

static size_t maxima_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    const pln_buffer *x = kernel->main.inputs[0];
    return (size_t)(pln_cuda_rows(x) * chunks_a_row(x)) * sizeof(uint64_t);
}

static pln_cuda_selection_arguments arguments_of(const pln_kernel *kernel,
                                                 const pln_buffer *indices) {
    const pln_buffer *x = kernel->main.inputs[0];
    return (pln_cuda_selection_arguments){.x = pln_cuda_array_of(x),
                                          .indices = pln_buffer_data(indices),
                                          .rows = pln_cuda_rows(x),
                                          .length = pln_cuda_columns(x),
                                          .chunks = pln_cuda_divisor_of(chunks_a_row(x)),
                                          .maxima = (uint64_t *)(uintptr_t)kernel->scratch};
}

static pln_status emit_maxima(pln_cuda_recorder *recorder, pln_cuda_selection_arguments *args) {
    int64_t blocks = pln_ceil_div(args->rows * args->chunks.value, PLN_MAXIMA_THREADS / 32);
    return pln_cuda_emit_blocks(recorder, "selection", "chunk_maxima", blocks, PLN_MAXIMA_THREADS,
                                args);
}

/* Finds the chunk maxima, and then runs `function` with a block a row. */
static pln_status emit_after_maxima(pln_cuda_recorder *recorder, const char *function, int threads,
                                    pln_cuda_selection_arguments *args) {
    pln_status status = emit_maxima(recorder, args);
    if (status != PLN_OK)
        return status;
    return pln_cuda_emit_blocks(recorder, "selection", function, args->rows, threads, args);
}

static pln_status emit_argmax(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_selection_arguments args = arguments_of(kernel, kernel->main.outputs[0]);
    int threads = pln_cuda_threads_for(args.chunks.value, PLN_SELECTION_THREADS);
    return emit_after_maxima(recorder, "argmax", threads, &args);
}

static pln_status emit_top_k(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_selection_arguments args = arguments_of(kernel, kernel->main.outputs[1]);
    args.values = pln_cuda_array_of(kernel->main.outputs[0]);
    args.k = (int)pln_cuda_columns(kernel->main.outputs[0]);
    int threads = pln_cuda_threads_for(args.length, PLN_SELECTION_THREADS);
    if (args.length <= threads)
        return pln_cuda_emit_blocks(recorder, "selection", "top_k", args.rows, threads, &args);
    return emit_after_maxima(recorder, "top_k", threads, &args);
}

static int64_t spans_a_row(const pln_buffer *x) {
    return pln_ceil_div(pln_cuda_columns(x), PLN_TALLY_SPAN);
}

static size_t sample_scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0];
    size_t row_bytes = (size_t)pln_cuda_columns(x) * sizeof(uint64_t), spans = spans_a_row(x);
    if (spans > 1)
        row_bytes += sizeof(pln_cuda_tally) + spans * PLN_TALLY_BINS * sizeof(uint32_t);
    return maxima_bytes(card, kernel) + (size_t)pln_cuda_rows(x) * row_bytes;
}

static pln_status emit_sample(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_selection_arguments args = arguments_of(kernel, kernel->main.outputs[0]);
    args.settings = pln_buffer_data(kernel->main.inputs[1]);
    args.faults = recorder->faults;
    args.spans = pln_cuda_divisor_of(spans_a_row(kernel->main.inputs[0]));
    args.filed = args.maxima + args.rows * args.chunks.value;
    if (args.spans.value > 1) {
        args.tallies = (pln_cuda_tally *)(args.filed + args.rows * args.length);
        args.ends = (uint32_t *)(args.tallies + args.rows);
    }
    pln_status status = emit_maxima(recorder, &args);
    if (status != PLN_OK)
        return status;
    return pln_cuda_emit(recorder, &(pln_cuda_launch){.module = "sample",
                                                      .function = "sample",
                                                      .grid = {args.rows * args.spans.value},
                                                      .threads = PLN_SELECTION_THREADS,
                                                      .shared_bytes = sizeof(pln_cuda_tally),
                                                      .arguments = &args});
}

static pln_status emit_penalize(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_buffer *const *in = kernel->main.inputs;
    int64_t vocabulary = pln_cuda_columns(in[0]);
    pln_cuda_penalize_arguments args = {
        .logits = pln_cuda_array_of(in[0]),
        .output = pln_cuda_array_of(kernel->main.outputs[0]),
        .tokens = pln_buffer_data(in[1]),
        .penalties = pln_buffer_data(in[2]),
        .vocabulary = vocabulary,
        .token_count = pln_cuda_columns(in[1]),
        .spans = pln_cuda_divisor_of(pln_ceil_div(vocabulary, PLN_PENALIZE_SPAN))};
    return pln_cuda_emit_blocks(recorder, "selection", "penalize",
                                pln_cuda_rows(in[0]) * args.spans.value, PLN_PENALIZE_THREADS,
                                &args);
}

const pln_cuda_lowering pln_cuda_lower_argmax = {.scratch_bytes = maxima_bytes,
                                                 .emit = emit_argmax};
const pln_cuda_lowering pln_cuda_lower_top_k = {.scratch_bytes = maxima_bytes, .emit = emit_top_k};
const pln_cuda_lowering pln_cuda_lower_sample = {.scratch_bytes = sample_scratch_bytes,
                                                 .emit = emit_sample};
const pln_cuda_lowering pln_cuda_lower_penalize = {.emit = emit_penalize};

/* Argmax, top-k, sampling, log-probabilities and the repeat penalty. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/select/adjust.cu"
#include "backends/cuda/select/selection_arguments.h"
#include "ops/logits.h"

/* Enough to fill any card several times. Beyond this, a block of sampling takes several spans. */
enum { SAMPLING_BLOCKS = 1024 };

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

static pln_status emit_log_probabilities(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_cuda_selection_arguments args = arguments_of(kernel, call->outputs[1]);
    args.values = pln_cuda_array_of(call->outputs[0]);
    args.k = (int)pln_cuda_columns(call->outputs[1]);
    args.tokens = pln_buffer_data(call->inputs[1]);
    args.counts = pln_buffer_data(call->inputs[2]);
    return pln_cuda_emit_blocks(recorder, "selection", "log_probabilities", args.rows,
                                PLN_SELECTION_THREADS, &args);
}

static int64_t spans_a_row(const pln_buffer *x) {
    return pln_ceil_div(pln_cuda_columns(x), PLN_TALLY_SPAN);
}

static size_t tally_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0];
    size_t row_bytes = (size_t)pln_cuda_columns(x) * sizeof(uint64_t), spans = spans_a_row(x);
    if (spans > 1)
        row_bytes += sizeof(pln_cuda_tally) + spans * PLN_TALLY_BINS * sizeof(uint32_t);
    return pln_round_up(maxima_bytes(card, kernel) + (size_t)pln_cuda_rows(x) * row_bytes,
                        PLN_MEMORY_ALIGNMENT);
}

/* After the tallies come the adjusted logits, and a flag for each row. */
static size_t sample_scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->main.inputs[0];
    int64_t words =
        pln_may_adjust(&kernel->main) ? pln_cuda_rows(x) * (pln_cuda_columns(x) + 1) : 0;
    return tally_bytes(card, kernel) + (size_t)words * sizeof(float);
}

static void *data_or_null(const pln_buffer *buffer) {
    return buffer ? pln_buffer_data(buffer) : NULL;
}

static pln_status emit_adjust(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                              pln_cuda_selection_arguments *sampling) {
    const pln_buffer *const *in = kernel->main.inputs, *latest = in[PLN_SAMPLE_LATEST];
    float *adjusted = (float *)(uintptr_t)(kernel->scratch + tally_bytes(recorder->card, kernel));
    pln_cuda_adjust_arguments args = {
        .logits = sampling->x,
        .settings = sampling->settings,
        .biases = data_or_null(in[PLN_SAMPLE_BIASES]),
        .ranges = data_or_null(in[PLN_SAMPLE_RANGES]),
        .latest = data_or_null(latest),
        .vocabulary = sampling->length,
        .latest_count = latest ? pln_cuda_columns(latest) : 0,
        .spans = pln_cuda_divisor_of(pln_ceil_div(sampling->length, PLN_ADJUST_SPAN)),
        .is_adjusted = (int32_t *)(adjusted + sampling->rows * sampling->length),
        .adjusted = adjusted,
        .faults = recorder->faults};
    for (int list = 0; list < PLN_LISTS; list++) {
        args.arrays[list] = data_or_null(pln_list_array(in, list));
        args.array_sizes[list] = pln_list_room(in, list);
    }
    sampling->is_adjusted = args.is_adjusted;
    sampling->adjusted = adjusted;
    return pln_cuda_emit_blocks(recorder, "adjust", "adjust", sampling->rows * args.spans.value,
                                PLN_ADJUST_THREADS, &args);
}

static pln_status emit_sample(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_selection_arguments args = arguments_of(kernel, kernel->main.outputs[0]);
    args.settings = pln_buffer_data(kernel->main.inputs[1]);
    args.failed = data_or_null(kernel->main.outputs[1]);
    args.faults = recorder->faults;
    args.spans = (int)spans_a_row(kernel->main.inputs[0]);
    args.blocks =
        pln_cuda_divisor_of(pln_min(args.spans, pln_ceil_div(SAMPLING_BLOCKS, args.rows)));
    args.filed = args.maxima + args.rows * args.chunks.value;
    if (args.spans > 1) {
        args.tallies = (pln_cuda_tally *)(args.filed + args.rows * args.length);
        args.ends = (uint32_t *)(args.tallies + args.rows);
    }
    pln_status status =
        pln_may_adjust(&kernel->main) ? emit_adjust(recorder, kernel, &args) : PLN_OK;
    if (status == PLN_OK)
        status = emit_maxima(recorder, &args);
    if (status != PLN_OK)
        return status;
    return pln_cuda_emit(recorder, &(pln_cuda_launch){.module = "sample",
                                                      .function = "sample",
                                                      .grid = {args.rows * args.blocks.value},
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

const pln_cuda_op pln_cuda_selection_ops[] = {
    {PLN_OP_ARGMAX, {.scratch_bytes = maxima_bytes, .emit = emit_argmax}},
    {PLN_OP_TOP_K, {.scratch_bytes = maxima_bytes, .emit = emit_top_k}},
    {PLN_OP_SAMPLE, {.scratch_bytes = sample_scratch_bytes, .emit = emit_sample}},
    {PLN_OP_PENALIZE, {.emit = emit_penalize}},
    {PLN_OP_LOG_PROBABILITIES, {.scratch_bytes = maxima_bytes, .emit = emit_log_probabilities}},
    {0},
};

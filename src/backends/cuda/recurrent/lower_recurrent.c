/* The convolution and the gated delta rule, on a recurrent cache. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/device/state.h"
#include "backends/cuda/recurrent/recurrent_arguments.h"

_Static_assert((int)PLN_CONV_MOST_TAPS == (int)PLN_MAX_TAPS, "every tap needs a place");

enum {
    MAX_ROWS = 1 << 30,
    /* Runs that start in different slices of the rows advance side by side. A prompt is usually
     * one run, which leaves the blocks of its other slices with nothing to do. Their number is odd,
     * since prompts often start at round numbers. */
    DECODE_SLICES = 1024,
    PROMPT_SLICES = 3,
    STEP_BLOCKS_AN_SM = 4,
};

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    const pln_buffer *slots =
        kernel->kind == PLN_KERNEL_CONV ? kernel->conv.slots : kernel->delta.slots;
    return slots->shape.dims[0] > MAX_ROWS ? "there are more than 2^30 rows" : NULL;
}

static pln_cuda_slots slots_of(const pln_cuda_recorder *recorder, const pln_kernel *kernel,
                               const pln_buffer *slots, const pln_buffer *positions) {
    pln_cuda_slots result = {.slots = pln_buffer_data(slots),
                             .positions = pln_buffer_data(positions),
                             .rows = (int)slots->shape.dims[0],
                             .faults = recorder->faults};
    pln_cuda_locate_state(kernel->main.params.cache, kernel->main.params.layer,
                          kernel->kind == PLN_KERNEL_CONV, &result);
    return result;
}

static pln_status emit_conv(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_conv_kernel *conv = &kernel->conv;
    const pln_recurrent_layout *layout = &kernel->main.params.cache->recurrent;
    pln_cuda_conv args = {.slots = slots_of(recorder, kernel, conv->slots, conv->positions),
                          .x = pln_cuda_array_of(conv->x),
                          .weight = pln_cuda_array_of(conv->weight),
                          .output = pln_cuda_array_of(conv->output),
                          .channels = layout->channels,
                          .taps = layout->taps,
                          .epilogue = pln_cuda_epilogue_of(&conv->epilogue)};
    bool is_step = kernel->phase == PLN_DECODE;
    int64_t blocks = pln_ceil_div(args.slots.rows, is_step ? 1 : PLN_CONV_ROWS) *
                     pln_ceil_div(args.channels, PLN_CONV_THREADS);
    return pln_cuda_emit_blocks(recorder, "conv", is_step ? "conv_step" : "conv_prompt", blocks,
                                PLN_CONV_THREADS, &args);
}

static pln_cuda_delta_heads heads_of(const pln_delta_heads *heads, int64_t count) {
    pln_cuda_array source = pln_cuda_array_of(heads->source);
    source.address += (uint64_t)heads->offset * pln_dtype_size(source.dtype);
    return (pln_cuda_delta_heads){
        .from = {.source = source, .norm = pln_cuda_norm_of(&heads->norm), .heads = (int)count},
        .pitch = heads->pitch,
        .scale = heads->scale};
}

static int64_t slice_blocks(const pln_cuda_delta *args) {
    return args->v.from.heads * pln_ceil_div(args->value_size, PLN_DELTA_COLUMNS);
}

static pln_status emit_slices(pln_cuda_recorder *recorder, pln_cuda_delta *args, int64_t slices) {
    bool is_long = args->key_size > 128;
    pln_cuda_launch launch = {.module = "delta",
                              .function = is_long             ? "delta_long_keys"
                                          : args->takes_steps ? "delta_step"
                                                              : "delta_prompt",
                              .grid = {slice_blocks(args), pln_min(slices, args->slots.rows)},
                              .threads =
                                  args->takes_steps ? PLN_DELTA_THREADS : PLN_DELTA_PROMPT_THREADS,
                              .arguments = args};
    return pln_cuda_emit(recorder, &launch);
}

static pln_status emit_delta(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_delta_kernel *delta = &kernel->delta;
    const pln_recurrent_layout *layout = &kernel->main.params.cache->recurrent;
    pln_cuda_delta args = {.slots = slots_of(recorder, kernel, delta->slots, delta->positions),
                           .q = heads_of(&delta->q, delta->key_heads),
                           .k = heads_of(&delta->k, delta->key_heads),
                           .v = heads_of(&delta->v, layout->heads),
                           .log_decay = pln_cuda_array_of(delta->log_decay),
                           .beta = pln_cuda_array_of(delta->beta),
                           .output = pln_cuda_array_of(delta->output),
                           .key_size = layout->key_size,
                           .value_size = layout->value_size,
                           .tiled_heads = kernel->main.params.tiled_heads};
    bool is_step = kernel->phase == PLN_DECODE;
    args.takes_prompts = true, args.takes_steps = is_step || args.key_size > 128;
    if (args.takes_steps)
        return emit_slices(recorder, &args, is_step ? DECODE_SLICES : PROMPT_SLICES);
    pln_status status = emit_slices(recorder, &args, PROMPT_SLICES);
    if (status != PLN_OK)
        return status;
    args.takes_prompts = false, args.takes_steps = true;
    return emit_slices(
        recorder, &args,
        pln_max(STEP_BLOCKS_AN_SM * (int64_t)recorder->card->sm_count / slice_blocks(&args), 1));
}

const pln_cuda_lowering pln_cuda_lower_conv = {.refuses = refuses, .emit = emit_conv};
const pln_cuda_lowering pln_cuda_lower_delta = {.refuses = refuses, .emit = emit_delta};

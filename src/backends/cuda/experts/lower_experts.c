/* A mixture of experts: routing, the expert linears of both phases, and combining. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/experts/experts_arguments.h"
#include "backends/cuda/linear/linear_parts.h"

_Static_assert((int)PLN_EXPERTS_MOST == (int)PLN_MAX_EXPERTS, "every expert needs a place");
_Static_assert((int)PLN_EXPERTS_JOBS >= (int)PLN_MAX_CHOICES, "a block combines a whole row");

enum {
    MAX_CHOICES = 1 << 30,
    MAX_NORM_ROWS = 2,      /* every block repeats the norm of every row */
    MAX_X_BYTES = 24 << 10, /* that a decode block keeps in shared memory */
    MAX_BLOCK_STRIPS = 8,
    FILLER_WARPS = 2,         /* with which a block takes over half of a processor's registers */
    BLOCK_OVERHEAD = 2 << 10, /* shared memory that the driver and the fixed arrays take */
};

static pln_status emit_route(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_cuda_routing args = {.logits = pln_cuda_array_of(call->inputs[0]),
                             .experts = pln_buffer_data(call->outputs[1]),
                             .shares = pln_buffer_data(call->outputs[0]),
                             .rows = pln_cuda_rows(call->inputs[0]),
                             .expert_count = (int)pln_cuda_columns(call->inputs[0]),
                             .k = (int)pln_cuda_columns(call->outputs[0]),
                             .renormalize = call->params.renormalize};
    return pln_cuda_emit_blocks(recorder, "experts", "route",
                                pln_ceil_div(args.rows, PLN_EXPERTS_THREADS / 32),
                                PLN_EXPERTS_THREADS, &args);
}

static pln_status emit_combine(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_combine_kernel *combine = &kernel->combine;
    int64_t columns = pln_cuda_columns(combine->x);
    pln_cuda_combine_arguments args = {.x = pln_cuda_array_of(combine->x),
                                       .output = pln_cuda_array_of(combine->output),
                                       .shares = pln_buffer_data(combine->shares),
                                       .rows = pln_cuda_rows(combine->shares),
                                       .columns = columns,
                                       .k = (int)pln_cuda_columns(combine->shares),
                                       .quads = pln_cuda_divisor_of(pln_ceil_div(columns, 4)),
                                       .epilogue = pln_cuda_epilogue_of(&combine->epilogue)};
    return pln_cuda_emit_blocks(recorder, "experts", "combine",
                                pln_ceil_div(args.rows * args.quads.value, PLN_EXPERTS_THREADS),
                                PLN_EXPERTS_THREADS, &args);
}

static int64_t count_choices(const pln_experts_kernel *experts) {
    return pln_shape_elements(&experts->experts->shape);
}

static int64_t count_experts(const pln_experts_kernel *experts) {
    return experts->product.parts[0].weight->shape.dims[0];
}

static pln_cuda_experts arguments_of(const pln_experts_kernel *experts) {
    const pln_buffer *shares = experts->logits ? experts->routed_shares : experts->shares;
    int k = (int)pln_cuda_columns(experts->experts);
    return (pln_cuda_experts){.linear = pln_cuda_linear_of(&experts->product),
                              .routing = {.logits = pln_cuda_array_of(experts->logits),
                                          .experts = pln_buffer_data(experts->experts),
                                          .shares = shares ? pln_buffer_data(shares) : NULL,
                                          .rows = pln_cuda_rows(experts->experts),
                                          .expert_count = (int)count_experts(experts),
                                          .k = k,
                                          .renormalize = experts->renormalize},
                              .x_sharing = experts->product.x->shape.rank > 2 ? 1 : k,
                              .combines = experts->shares != NULL};
}

/* The bytes of a row of x in a decode block's shared memory: whole records, and padding. */
static int64_t x_pitch(const pln_buffer *x) {
    int64_t record_columns = 2 * (int64_t)PLN_TILE_COLUMNS;
    return 2 * record_columns * pln_ceil_div(pln_cuda_columns(x), record_columns) + PLN_ROW_PADDING;
}

static int64_t x_bytes(const pln_experts_kernel *experts) {
    const pln_buffer *x = experts->product.x;
    if (experts->product.norm.op != PLN_OP_NONE)
        return pln_cuda_rows(x) * x_pitch(x);
    return (experts->shares && x->shape.rank > 2 ? x->shape.dims[1] : 1) * x_pitch(x);
}

/* Rows too long for a block's shared memory take the grouped product at decode too. */
static bool is_streamed(const pln_kernel *kernel) {
    return kernel->precision == PLN_FAST && kernel->phase == PLN_DECODE &&
           x_pitch(kernel->product.x) <= MAX_X_BYTES;
}

static const char *norm_problem(const pln_product_kernel *product) {
    if (product->norm.op != PLN_OP_RMS_NORM && product->norm.op != PLN_OP_L2_NORM)
        return "only an RMS or L2 norm can be a prologue";
    if (product->x->shape.rank > 2 || pln_cuda_rows(product->x) > MAX_NORM_ROWS)
        return "with this many rows a separate norm is faster";
    return pln_cuda_columns(product->x) % 4 ? "the row is not a multiple of 4" : NULL;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    const pln_experts_kernel *experts = &kernel->experts;
    pln_product_kernel product = experts->product;
    if (kernel->precision != PLN_FAST)
        product.input_dtype = PLN_BF16; /* the exact kernel reads any */
    const char *problem = pln_cuda_linear_problem(&product);
    if (problem)
        return problem;
    if (count_choices(experts) > MAX_CHOICES)
        return "there are more than 2^30 choices";
    bool has_norm = product.norm.op != PLN_OP_NONE;
    if (!is_streamed(kernel))
        return has_norm || experts->logits || experts->shares
                   ? "only the fast decode kernel normalises, routes or combines"
                   : NULL;
    if (x_bytes(experts) > MAX_X_BYTES)
        return "the inputs do not fit in shared memory";
    if (experts->logits && pln_cuda_columns(experts->logits) != count_experts(experts))
        return "the router and the weights differ in their number of experts";
    return has_norm ? norm_problem(&product) : NULL;
}

static int64_t within(int64_t value, int64_t least, int64_t most) {
    return value < least ? least : value > most ? most : value;
}

/* See pln_cuda_half_shared. */
static void keep_blocks_apart(const pln_cuda_recorder *recorder, pln_cuda_launch *launch) {
    size_t half = pln_cuda_half_shared(recorder->card);
    if (recorder->is_chained && launch->shared_bytes < half) {
        if (recorder->took_half)
            launch->threads += FILLER_WARPS * 32;
        else
            launch->shared_bytes = half;
    }
    launch->takes_half = launch->shared_bytes >= half;
}

/* One block a processor is the aim, with all its weights on their way at once, and a little over
 * half the shared memory at most, so that the next kernel's block can start beside it. */
static pln_status emit_streamed(pln_cuda_recorder *recorder, const pln_experts_kernel *experts,
                                pln_cuda_experts *args) {
    const pln_cuda_card *card = recorder->card;
    pln_cuda_linear *linear = &args->linear;
    pln_cuda_part *part = &linear->parts[0];
    int64_t units = args->combines ? args->routing.rows : count_choices(experts);
    int64_t share = pln_ceil_div(units * part->strips, card->processors);
    args->block_strips = args->combines ? 1 : (int)within(share, 1, MAX_BLOCK_STRIPS);
    part->blocks = (int)pln_ceil_div(part->strips, args->block_strips);

    int jobs = args->combines ? args->routing.k : args->block_strips * (part->gate ? 2 : 1);
    int64_t pairs = pln_ceil_div(jobs, 2);
    int64_t records = pln_ceil_div(part->weight.tiles, part->weight.record_tiles);
    int64_t needed = pairs * pln_ceil_div(records, PLN_EXPERTS_WARPS);
    int64_t other_bytes =
        x_bytes(experts) + 2 * pairs * PLN_EXPERTS_WARPS * PLN_STRIP_ROWS * (int)sizeof(float);
    bool is_one_wave = units * part->blocks <= card->processors;
    int64_t sixteenths = is_one_wave ? 9 : 8;
    int64_t room = (int64_t)card->shared_bytes * sixteenths / 16 - BLOCK_OVERHEAD - other_bytes;
    linear->resident_pitch = (int)x_pitch(experts->product.x);
    linear->stage_bytes =
        2 * (int)within(records, 1, PLN_EXPERTS_WARPS) * part->weight.record_bytes;
    linear->stages =
        (int)within(room / linear->stage_bytes, 1, within(needed, 1, PLN_LINEAR_MAX_STAGES));
    pln_cuda_launch launch = {
        .module = "decode_experts",
        .function = "decode_experts",
        .grid = {units * part->blocks},
        .threads = (PLN_EXPERTS_WARPS + 1) * 32,
        .shared_bytes = (size_t)(other_bytes + (int64_t)linear->stages * linear->stage_bytes),
        .arguments = args};
    if (is_one_wave)
        keep_blocks_apart(recorder, &launch);
    return pln_cuda_emit(recorder, &launch);
}

/* Each expert, and the lack of one, may leave a patch that is not full. */
static int64_t most_patches(const pln_experts_kernel *experts) {
    int64_t choices = count_choices(experts);
    return within(choices / PLN_PORTABLE_ROWS + count_experts(experts) + 1, 1, choices);
}

static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    if (kernel->precision != PLN_FAST || is_streamed(kernel))
        return 0;
    return (size_t)count_choices(&kernel->experts) * sizeof(int32_t) +
           (size_t)most_patches(&kernel->experts) * sizeof(pln_cuda_expert_patch);
}

static pln_status emit_grouped(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                               pln_cuda_experts *args) {
    args->sorted = (int32_t *)(uintptr_t)kernel->scratch;
    args->patches = (pln_cuda_expert_patch *)(args->sorted + count_choices(&kernel->experts));
    args->patch_count = (int)most_patches(&kernel->experts);
    pln_status status =
        pln_cuda_emit_blocks(recorder, "experts", "sort_choices", 1, PLN_EXPERTS_MOST, args);
    if (status != PLN_OK)
        return status;
    pln_cuda_linear *linear = &args->linear;
    linear->stage_bytes =
        pln_cuda_stage_bytes(linear, 2 * PLN_PORTABLE_WARPS, PLN_PORTABLE_ROWS, PLN_ROW_PADDING);
    int64_t patch_blocks = pln_cuda_deal_items(linear, PLN_PORTABLE_WARPS);
    return pln_cuda_emit(recorder,
                         &(pln_cuda_launch){.module = "prefill_experts",
                                            .function = "prefill_experts",
                                            .grid = {args->patch_count * patch_blocks},
                                            .threads = PLN_PORTABLE_WARPS * 32,
                                            .shared_bytes = 2 * (size_t)linear->stage_bytes,
                                            .arguments = args});
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_experts args = arguments_of(&kernel->experts);
    args.faults = recorder->faults;
    if (is_streamed(kernel))
        return emit_streamed(recorder, &kernel->experts, &args);
    if (kernel->precision == PLN_FAST)
        return emit_grouped(recorder, kernel, &args);
    /* The columns are a multiple of 16, so no block has warps to spare. */
    int64_t outputs = count_choices(&kernel->experts) * args.linear.parts[0].columns;
    return pln_cuda_emit_blocks(recorder, "experts", "exact_experts",
                                outputs / (PLN_EXPERTS_THREADS / 32), PLN_EXPERTS_THREADS, &args);
}

const pln_cuda_lowering pln_cuda_lower_route = {.emit = emit_route};
const pln_cuda_lowering pln_cuda_lower_combine = {.emit = emit_combine};
const pln_cuda_lowering pln_cuda_lower_experts = {refuses, scratch_bytes, emit};

/* A mixture of experts: routing, the expert linears, and combining. */

#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/experts/experts_arguments.h"
#include "backends/cuda/linear/gemm_plan.h"

_Static_assert((int)PLN_EXPERTS_MOST == (int)PLN_MAX_EXPERTS, "every expert needs a place");

enum {
    MAX_CHOICES = 1 << 30,
    MAX_NORM_ROWS = 2,      /* every block repeats the norm of every row */
    EXPERTS_A_CHOICE = 4,   /* with this many, few are chosen twice */
    MAX_X_BYTES = 40 << 10, /* that a GEMV's block keeps in shared memory */

    GROUPED_MEAN_ROWS = 8,    /* of an expert, at most */
    DRIVER_BYTES = 768,       /* its share of what the driver keeps of each block's shared memory */
    LONG_KBLOCK_BYTES = 1536, /* enough for a copy of its own */
};

static void set_scoring(pln_cuda_routing *args, pln_routing routing, const pln_buffer *bias) {
    args->renormalize = routing.renormalize, args->sigmoid = routing.sigmoid;
    args->groups = routing.groups, args->groups_used = routing.groups_used;
    args->scale = routing.scale;
    args->bias = bias ? pln_buffer_data(bias) : NULL;
}

static pln_status emit_route(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_cuda_routing args = {.logits = pln_cuda_array_of(call->inputs[0]),
                             .experts = pln_buffer_data(call->outputs[1]),
                             .shares = pln_buffer_data(call->outputs[0]),
                             .rows = pln_cuda_rows(call->inputs[0]),
                             .expert_count = (int)pln_cuda_columns(call->inputs[0]),
                             .k = (int)pln_cuda_columns(call->outputs[0])};
    set_scoring(&args, call->params.routing, call->inputs[1]);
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
    bool is_usual = args.x.dtype == PLN_F32 && args.output.dtype != PLN_F16 && columns % 4 == 0 &&
                    pln_cuda_starts_on_quad(args.x) && pln_cuda_starts_on_quad(args.output) &&
                    pln_cuda_only_adds(&args.epilogue, args.rows, columns, &args.addend);
    return pln_cuda_emit_blocks(recorder, "experts", is_usual ? "usual_combine" : "combine",
                                pln_ceil_div(args.rows * args.quads.value, PLN_EXPERTS_THREADS),
                                PLN_EXPERTS_THREADS, &args);
}

static int64_t count_choices(const pln_experts_kernel *experts) {
    return pln_shape_elements(&experts->experts->shape);
}

static int64_t count_experts(const pln_experts_kernel *experts) {
    return experts->product.parts[0].weight->shape.dims[0];
}

/* Fewer than those, in an expert cache. */
static int64_t count_choosable(const pln_experts_kernel *experts) {
    return pln_choosable_experts(experts->product.parts[0].weight);
}

static pln_cuda_experts arguments_of(const pln_experts_kernel *experts) {
    const pln_buffer *shares = experts->logits ? experts->routed_shares : experts->shares;
    int k = (int)pln_cuda_columns(experts->experts);
    pln_cuda_experts args = {.gemv = pln_cuda_gemv_of(&experts->product),
                             .routing = {.logits = pln_cuda_array_of(experts->logits),
                                         .experts = pln_buffer_data(experts->experts),
                                         .shares = shares ? pln_buffer_data(shares) : NULL,
                                         .rows = pln_cuda_rows(experts->experts),
                                         .expert_count = (int)count_experts(experts),
                                         .k = k},
                             .x_sharing = experts->product.x->shape.rank > 2 ? 1 : k,
                             .combines = experts->shares != NULL};
    set_scoring(&args.routing, experts->routing, experts->routing_bias);
    return args;
}

/* The rows of x that a GEMV's block keeps in shared memory. */
static int count_x_rows(const pln_experts_kernel *experts) {
    const pln_buffer *x = experts->product.x;
    if (experts->product.norm.op != PLN_OP_NONE)
        return (int)pln_cuda_rows(x);
    return experts->shares && x->shape.rank > 2 ? (int)x->shape.dims[1] : 1;
}

static int64_t x_row_bytes(const pln_experts_kernel *experts) {
    return 2 * pln_cuda_columns(experts->product.x);
}

/* The GEMV reads an expert's weights for each choice of it, and the grouped GEMM once for all, but
 * must sort them first. They give the same bits. */
static bool takes_gemv(const pln_kernel *kernel) {
    const pln_experts_kernel *experts = &kernel->experts;
    return kernel->precision == PLN_FAST && x_row_bytes(experts) <= MAX_X_BYTES &&
           (pln_cuda_rows(experts->experts) <= MAX_NORM_ROWS ||
            EXPERTS_A_CHOICE * count_choices(experts) <= count_choosable(experts));
}

/* With more rows for each expert, wgmma is worth the sorting. */
static bool takes_grouped_gemv(const pln_kernel *kernel) {
    int64_t choices = count_choices(&kernel->experts);
    return kernel->precision == PLN_FAST && choices <= PLN_GROUPED_CHOICES &&
           count_experts(&kernel->experts) <= PLN_GROUPED_EXPERTS &&
           choices <= GROUPED_MEAN_ROWS * count_choosable(&kernel->experts);
}

static const char *gemv_problem(const pln_experts_kernel *experts) {
    if (experts->product.norm.op != PLN_OP_NONE) {
        int most_rows = experts->product.x->shape.rank > 2 ? 0 : MAX_NORM_ROWS;
        const char *problem = pln_cuda_norm_prologue_problem(&experts->product, most_rows);
        if (problem)
            return problem;
    }
    if (count_x_rows(experts) * x_row_bytes(experts) > MAX_X_BYTES)
        return "the inputs do not fit in shared memory";
    if (experts->shares && pln_cuda_columns(experts->shares) > PLN_LINEAR_WARPS)
        return "a row has more choices than a block has warps";
    if (experts->logits && count_experts(experts) > PLN_GEMV_ROUTED_MOST)
        return "there are too many experts to route among in registers";
    if (experts->logits && pln_cuda_columns(experts->logits) != count_experts(experts))
        return "the router and the weights differ in their number of experts";
    return NULL;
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
    if (takes_gemv(kernel))
        return gemv_problem(experts);
    if (product.norm.op != PLN_OP_NONE || experts->logits || experts->shares)
        return "only the fast kernel for a few rows normalises, routes or combines";
    return NULL;
}

/* One block an SM is the aim, with all its weights on their way at once. */
static pln_status emit_gemv(pln_cuda_recorder *recorder, const pln_experts_kernel *experts,
                            pln_cuda_experts *args) {
    const pln_cuda_card *card = recorder->card;
    pln_cuda_part *part = &args->gemv.linear.parts[0];
    int64_t units = args->combines ? args->routing.rows : count_choices(experts);
    int panel_warps = args->combines ? args->routing.k : part->gate ? 2 : 1;
    int64_t share = pln_ceil_div(part->panels, pln_max(card->sm_count / units, 1));
    part->block_panels = (int)pln_min(share, PLN_LINEAR_WARPS / panel_warps);
    pln_cuda_size_gemv_stage(&args->gemv.linear, part, part->block_panels * panel_warps);
    int stages = (int)pln_ceil_div(part->kblocks, part->stage_kblocks);
    pln_cuda_launch launch =
        pln_cuda_plan_gemv_ring(card, &args->gemv, stages, count_x_rows(experts));
    /* Where each choice has an input of its own, an earlier kernel has had the same choices. */
    args->guesses = !experts->logits && args->x_sharing == 1;
    if (!args->guesses) {
        /* The next kernel may guess, so it starts late. Nothing is fetched ahead of the wait. */
        args->gemv.linear.lead_stages = (int)pln_min(args->gemv.linear.lead_stages, 2);
        args->gemv.first_in_flight = args->gemv.in_flight;
    }
    launch.module = "experts_gemv";
    launch.function = pln_cuda_kernel_for(&args->gemv.linear, false, card->is_hopper);
    launch.grid[0] = pln_ceil_div(part->panels, part->block_panels), launch.grid[1] = units;
    launch.arguments = args;
    launch.keeps_apart = launch.grid[0] * units <= card->sm_count;
    return pln_cuda_emit(recorder, &launch);
}

/* As many as there are registers for. */
static int grouped_sm_blocks(const pln_cuda_card *card) {
    return card->is_hopper ? 3 : 2;
}

/* Returns the shared memory of a block, which divides it into stages as the experts' rows allow. */
static size_t plan_grouped_gemv(const pln_cuda_card *card, pln_cuda_experts *args) {
    pln_cuda_part *part = &args->gemv.linear.parts[0];
    part->stage_kblocks = card->is_hopper && part->weight.kblock_bytes < LONG_KBLOCK_BYTES ? 2 : 1;
    args->gemv.x_pitch =
        2 * part->stage_kblocks * part->weight.kblock_tiles * PLN_TILE_COLUMNS + PLN_ROW_PADDING;
    int longest_stage = PLN_GROUPED_CHAINS * part->stage_kblocks * part->weight.kblock_bytes +
                        PLN_GROUPED_ROWS * args->gemv.x_pitch;
    int room =
        (int)card->shared_bytes / grouped_sm_blocks(card) - PLN_GROUPED_STATIC_BYTES - DRIVER_BYTES;
    return (size_t)(args->ring_bytes = (int)pln_max(room, longest_stage));
}

static pln_status emit_grouped_gemv(pln_cuda_recorder *recorder, const pln_experts_kernel *experts,
                                    pln_cuda_experts *args) {
    const pln_cuda_card *card = recorder->card;
    const pln_cuda_linear *linear = &args->gemv.linear;
    int panels = linear->parts[0].panels * (linear->parts[0].gate ? 2 : 1);
    size_t shared_bytes = plan_grouped_gemv(card, args);
    args->are_choices_ready = recorder->scanned == experts->experts;
    recorder->scanned = experts->experts;
    int64_t tasks = pln_ceil_div(panels, PLN_GROUPED_CHAINS) * args->routing.expert_count;
    int64_t blocks = pln_min(tasks, grouped_sm_blocks(card) * (int64_t)card->sm_count);
    return pln_cuda_emit(
        recorder,
        &(pln_cuda_launch){.module = "grouped_gemv",
                           .function = pln_cuda_kernel_for(linear, false, card->is_hopper),
                           .grid = {blocks},
                           .threads =
                               32 * (PLN_GROUPED_WARPS + (card->is_hopper ? 1 : PLN_COPYING_WARPS)),
                           .shared_bytes = shared_bytes,
                           .arguments = args});
}

typedef struct grouping {
    int tile_rows;
    int64_t tiles; /* at most */
} grouping;

/* Each expert, and the lack of one, may leave a tile that is not full. */
static grouping grouping_of(const pln_cuda_card *card, const pln_kernel *kernel) {
    int64_t choices = count_choices(&kernel->experts), experts = count_choosable(&kernel->experts);
    pln_cuda_linear linear = pln_cuda_linear_of(&kernel->experts.product);
    int rows = kernel->precision == PLN_FAST
                   ? pln_plan_grouped_gemm(card, &linear, choices, (int)experts).kernel->rows
                   : PLN_EXACT_EXPERT_ROWS;
    return (grouping){rows, pln_min(choices / rows + experts + 1, choices)};
}

/* Sorting leaves the number of tiles, the choices, and the tiles. They go in the workspace if they
 * fit, where the next linear of the same choices finds them. */
static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    if (takes_gemv(kernel) || takes_grouped_gemv(kernel))
        return 0;
    size_t bytes = (size_t)(1 + count_choices(&kernel->experts)) * sizeof(int32_t) +
                   (size_t)grouping_of(card, kernel).tiles * sizeof(pln_cuda_expert_tile);
    return bytes > PLN_CUDA_SORTED_WORDS * sizeof(int32_t) ? bytes : 0;
}

static pln_status sort_choices(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                               pln_cuda_experts *args) {
    bool is_kept = scratch_bytes(recorder->card, kernel) == 0;
    int32_t *words =
        is_kept ? recorder->workspace->sorted_choices : (int32_t *)(uintptr_t)kernel->scratch;
    args->groups = (pln_cuda_groups){
        .tile_count = words,
        .sorted = words + 1,
        .tiles = (pln_cuda_expert_tile *)(words + 1 + count_choices(&kernel->experts)),
        .x_sharing = args->x_sharing};
    args->tile_rows = grouping_of(recorder->card, kernel).tile_rows;
    if (is_kept) {
        if (recorder->sorted == kernel->experts.experts &&
            recorder->sorted_rows == args->tile_rows &&
            recorder->sorted_experts == args->routing.expert_count)
            return PLN_OK;
        recorder->sorted = kernel->experts.experts, recorder->sorted_rows = args->tile_rows;
        recorder->sorted_experts = args->routing.expert_count;
    }
    return pln_cuda_emit_blocks(recorder, "experts", "sort_choices", 1, PLN_EXPERTS_MOST, args);
}

static pln_status emit_sorted(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                              pln_cuda_experts *args) {
    pln_status status = sort_choices(recorder, kernel, args);
    if (status != PLN_OK)
        return status;
    if (kernel->precision == PLN_FAST)
        return pln_cuda_emit_grouped_gemm(recorder, &args->gemv.linear,
                                          count_choices(&kernel->experts),
                                          (int)count_choosable(&kernel->experts), args->groups);
    /* The columns are a multiple of 16, so no block has warps to spare. */
    int64_t warps = grouping_of(recorder->card, kernel).tiles * args->gemv.linear.parts[0].columns;
    return pln_cuda_emit_blocks(recorder, "experts", "exact_experts",
                                warps / (PLN_EXPERTS_THREADS / 32), PLN_EXPERTS_THREADS, args);
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_experts args = arguments_of(&kernel->experts);
    args.faults = recorder->faults;
    if (takes_gemv(kernel))
        return emit_gemv(recorder, &kernel->experts, &args);
    if (takes_grouped_gemv(kernel))
        return emit_grouped_gemv(recorder, &kernel->experts, &args);
    return emit_sorted(recorder, kernel, &args);
}

const pln_cuda_lowering pln_cuda_lower_route = {.emit = emit_route};
const pln_cuda_lowering pln_cuda_lower_combine = {.emit = emit_combine};
const pln_cuda_lowering pln_cuda_lower_experts = {refuses, scratch_bytes, emit};

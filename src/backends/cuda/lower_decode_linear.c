/* Launching kernels/decode_linear.cu. */
#include "backends/cuda/linear_parts.h"

enum {
    THREADS = (PLN_DECODE_WARPS + 1) * 32,
    /* Every block repeats the norm, so with more rows a kernel of its own is faster. */
    MAX_NORM_ROWS = 2,
    MAX_NORM_DEPTH = 1 << 16,
    /* Shared memory that the driver and the kernel's fixed arrays take, a block. */
    BLOCK_OVERHEAD = 1024 + 9 * 1024 + 256,
};

static int at_most(int value, int limit) {
    return value < limit ? value : limit;
}

/* Chooses the ring, and returns the block's shared memory. Half a processor's is the aim, since
 * the next kernel's block can then start beside it. */
static int plan_stages(const pln_cuda_card *card, pln_cuda_linear *linear) {
    bool has_norm = linear->norm.op != PLN_OP_NONE;
    int rows = at_most(linear->rows, PLN_DECODE_ROWS);
    int resident_bytes = 0;
    if (has_norm) {
        int record_columns = 2 * PLN_TILE_COLUMNS;
        linear->resident_pitch =
            2 * record_columns * (int)pln_cuda_blocks(linear->depth, record_columns) +
            PLN_ROW_PADDING;
        resident_bytes = rows * linear->resident_pitch;
    }
    int staged_rows = has_norm ? 0 : rows;
    linear->stage_bytes = PLN_DECODE_WARPS * pln_cuda_stage_bytes(linear, 2, staged_rows, 0) +
                          staged_rows * PLN_ROW_PADDING;
    int room = (int)card->shared_bytes - BLOCK_OVERHEAD - resident_bytes;
    int stages = (room - (int)card->shared_bytes / 2) / linear->stage_bytes;
    if (stages < knob("MINSTAGES", 2))
        stages = room / linear->stage_bytes;
    linear->stages = at_most(stages, (int)knob("STAGES", PLN_LINEAR_MAX_STAGES));
    if (card->is_hopper)
        linear->prefetched_stages = (int)knob("AHEAD", 0);
    linear->late = (int)knob("LATE", 0);
    linear->idle_ns = (int)knob("FILL", 0);
    return resident_bytes + linear->stages * linear->stage_bytes;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    const char *problem = pln_cuda_linear_problem(product);
    if (problem || product->norm.op == PLN_OP_NONE)
        return problem;
    if (product->norm.op != PLN_OP_RMS_NORM && product->norm.op != PLN_OP_L2_NORM)
        return "only an RMS or L2 norm can be a prologue";
    if (pln_cuda_rows(product->x) > knob("NORMROWS", MAX_NORM_ROWS))
        return "with this many rows a separate norm is faster";
    int64_t depth = pln_cuda_columns(product->x);
    if (depth > MAX_NORM_DEPTH || depth % 4)
        return "the row is too long for a prologue, or not a multiple of 4";
    pln_cuda_linear linear = pln_cuda_linear_of(product);
    plan_stages(card, &linear);
    return linear.stages > 1 ? NULL : "there is too little shared memory";
}

/* Uses the fewest rounds of items that `places` blocks allow. */
static void deal_blocks(pln_cuda_linear *linear, int places) {
    int items = (int)pln_cuda_blocks(pln_cuda_deal_items(linear, 1), places);
    while (pln_cuda_deal_items(linear, items) > places)
        items++;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_linear linear = pln_cuda_linear_of(&kernel->product);
    int shared_bytes = plan_stages(recorder->card, &linear);

    /* All blocks run at once, so runs of rows meet the same weights in L2. */
    int64_t row_runs = pln_cuda_blocks(linear.rows, PLN_DECODE_ROWS);
    int places =
        (int)(recorder->card->processors * (row_runs > 1 ? 2 : knob("PLACES", 1)) / row_runs);
    places = places > linear.part_count ? places : linear.part_count;
    deal_blocks(&linear, places);
    int64_t blocks = linear.blocks * row_runs;
    if (linear.idle_ns && blocks < recorder->card->processors)
        blocks = recorder->card->processors;

    return pln_cuda_emit(recorder, &(pln_cuda_launch){.module = "decode_linear",
                                                      .function = "decode_linear",
                                                      .grid = {blocks},
                                                      .threads = THREADS,
                                                      .shared_bytes = shared_bytes,
                                                      .arguments = &linear});
}

const pln_cuda_lowering pln_cuda_decode_linear = {.refuses = refuses, .emit = emit};

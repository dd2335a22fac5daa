/* Launching kernels/decode_linear.cuh. */
#include "backends/cuda/linear/linear_parts.h"
#include "common/arithmetic.h"

enum {
    MAX_NORM_DEPTH = 1 << 16,
    /* An x without a norm is resident if it is this small, and a block has stages enough to pace.
     */
    MAX_COPIED_ELEMENTS = 1 << 14,
    MIN_PACED_STAGES = 4,
    /* Shared memory that the driver and the kernel's fixed arrays take, a block. */
    BLOCK_OVERHEAD = 1024 + 9 * 1024,
    HALF_MARGIN = 256, /* by which a block stays clear of half of the shared memory */
    /* A ring that would be shorter in half of the shared memory takes more, for the longer one. */
    SHORTEST_RING = 3,
    LONGER_RING = 4,
    /* A processor has registers for 20 warps of decode_linear_few, whose blocks need 9. */
    FILLER_WARPS = 2,
    /* The pace of fetch_weights, as measured best on an H100. */
    FIRST_IN_FLIGHT_BYTES = 40 << 10,
    IN_FLIGHT_BYTES = 60 << 10,
};

static bool has_few_rows(const pln_cuda_linear *linear) {
    return linear->rows <= PLN_DECODE_FEW_ROWS;
}

/* Uses the fewest rounds of items that the card's processors allow, and returns that number. All
 * blocks run at once, so runs of rows meet the same weights in L2. */
static int deal_blocks(const pln_cuda_card *card, pln_cuda_linear *linear) {
    int places = card->processors / (int)pln_ceil_div(linear->rows, PLN_DECODE_ROWS);
    places = pln_max(places, linear->part_count);
    int rounds = (int)pln_ceil_div(pln_cuda_deal_items(linear, 1), places);
    while (pln_cuda_deal_items(linear, rounds) > places)
        rounds++;
    return rounds;
}

/* The most stages that one item of any part has. */
static int64_t item_stages(const pln_cuda_linear *linear) {
    int64_t most = 0;
    for (int i = 0; i < linear->part_count; i++) {
        const pln_cuda_weight *weight = &linear->parts[i].weight;
        int64_t stages =
            pln_ceil_div(weight->tiles, (int64_t)weight->record_tiles * PLN_DECODE_SHARES);
        most = stages > most ? stages : most;
    }
    return most;
}

/* Sizes a stage, and returns the shared memory that a block takes beside its stages. */
static int plan_stage(pln_cuda_linear *linear, bool is_x_resident) {
    int rows = pln_min(linear->rows, PLN_DECODE_ROWS), staged_rows = is_x_resident ? 0 : rows;
    int record_columns = 2 * PLN_TILE_COLUMNS;
    int records = (int)pln_ceil_div(linear->depth, record_columns);
    linear->resident_pitch = is_x_resident ? 2 * record_columns * records + PLN_ROW_PADDING : 0;
    int bytes = PLN_DECODE_SHARES * pln_cuda_stage_bytes(linear, 2, staged_rows, 0) +
                staged_rows * PLN_ROW_PADDING;
    linear->stage_bytes = 128 * (int)pln_ceil_div(bytes, 128);
    return BLOCK_OVERHEAD + rows * linear->resident_pitch;
}

static bool has_room_for_x(const pln_cuda_card *card, pln_cuda_linear linear) {
    int other_bytes = plan_stage(&linear, true);
    return other_bytes + 2 * linear.stage_bytes <= (int)card->shared_bytes;
}

static bool keeps_x(const pln_cuda_card *card, const pln_cuda_linear *linear, int64_t stages) {
    if (linear->norm.op != PLN_OP_NONE)
        return true;
    bool is_aligned = linear->x.address % 16 == 0 && linear->depth % 8 == 0;
    int64_t elements = (int64_t)pln_min(linear->rows, PLN_DECODE_ROWS) * linear->depth;
    return is_aligned && stages >= MIN_PACED_STAGES && elements <= MAX_COPIED_ELEMENTS &&
           has_room_for_x(card, *linear);
}

/* Chooses the ring, and returns all the shared memory that a block takes. */
static int plan_ring(const pln_cuda_recorder *recorder, pln_cuda_linear *linear) {
    int64_t needed = deal_blocks(recorder->card, linear) * item_stages(linear);
    int other_bytes = plan_stage(linear, keeps_x(recorder->card, linear, needed));
    int half = (int)pln_cuda_half_shared(recorder->card);
    int stages = (half - HALF_MARGIN - other_bytes) / linear->stage_bytes;
    if (stages < SHORTEST_RING)
        stages = pln_min((2 * half - other_bytes) / linear->stage_bytes, LONGER_RING);
    linear->stages = pln_min(needed, pln_min(stages, PLN_LINEAR_MAX_STAGES));
    linear->in_flight = pln_min(pln_max(IN_FLIGHT_BYTES / linear->stage_bytes, 2), linear->stages);
    linear->first_in_flight =
        pln_min(pln_max(FIRST_IN_FLIGHT_BYTES / linear->stage_bytes, 1), linear->stages);
    if (!recorder->is_chained)
        linear->first_in_flight = linear->in_flight;
    return other_bytes + linear->stages * linear->stage_bytes;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    const char *problem = pln_cuda_linear_problem(product);
    if (problem || product->norm.op == PLN_OP_NONE)
        return problem;
    if (product->norm.op != PLN_OP_RMS_NORM && product->norm.op != PLN_OP_L2_NORM)
        return "only an RMS or L2 norm can be a prologue";
    if (pln_cuda_rows(product->x) > PLN_DECODE_ROWS)
        return "with this many rows a separate norm is faster";
    int64_t depth = pln_cuda_columns(product->x);
    if (depth > MAX_NORM_DEPTH || depth % 4)
        return "the row is too long for a prologue, or not a multiple of 4";
    bool has_room = has_room_for_x(card, pln_cuda_linear_of(product));
    return has_room ? NULL : "there is too little shared memory";
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_linear linear = pln_cuda_linear_of(&kernel->product);
    int bytes = plan_ring(recorder, &linear), half = (int)pln_cuda_half_shared(recorder->card);
    if (linear.stages < 1)
        return pln_fail(PLN_ERROR_LIMIT, "cuda: linear: the card has too little shared memory");
    bool is_few = has_few_rows(&linear);
    int warps = (is_few ? 1 : 2) * PLN_DECODE_SHARES + 1;
    if (recorder->is_chained && is_few && bytes < half) {
        if (recorder->took_half)
            warps += FILLER_WARPS;
        else
            bytes = half + HALF_MARGIN;
    }
    for (int i = 0; i < linear.part_count; i++)
        linear.parts[i].format = pln_cuda_decode_format(&linear.parts[i].weight);
    int64_t row_runs = pln_ceil_div(linear.rows, PLN_DECODE_ROWS);
    return pln_cuda_emit(
        recorder, &(pln_cuda_launch){.module = is_few ? "decode_linear_few" : "decode_linear",
                                     .function = "decode_linear",
                                     .grid = {linear.blocks * row_runs},
                                     .threads = warps * 32,
                                     .shared_bytes = bytes - BLOCK_OVERHEAD,
                                     .takes_half = bytes > half,
                                     .arguments = &linear});
}

const pln_cuda_lowering pln_cuda_decode_linear = {.refuses = refuses, .emit = emit};

/* Launching gemv.cu, and sizing what it shares with the experts' GEMV. */
#include "backends/cuda/linear/linear_parts.h"
#include "backends/cuda/linear/staged_codebook.h"

enum {
    MAX_NORM_ROWS = 4, /* every block repeats the norm of every row */
    MOST_NARROW_PANELS = 32,
    STATIC_BYTES = 7 << 10,
    /* A ring that would be shorter in half of the shared memory takes more, for the longer one. */
    SHORTEST_RING = 3,
    LONGER_RING = 4,
    /* As measured best on Hopper: x that is worth holding whole, and the first stages' pace. */
    MAX_X_BYTES = 50 << 10,
    MAX_X_BYTES_OF_MANY =
        24 << 10, /* of more than two rows, which the GEMM serves nearly as well */
    FIRST_IN_FLIGHT_BYTES = 40 << 10,
    SHORTEST_CODEBOOK_COPY = 1500, /* so that a ring fits beside the staged entries */
};

/* In KiB, as measured best on an H100. The lead is what a block has yet to fetch when it lets the
 * next kernel start. Wide weights need more: their kernels are long, and their blocks drift apart.
 */
typedef struct pace {
    int stage, shortest_copy, in_flight, lead;
} pace;

static pace pace_of(const pln_cuda_weight *weight) {
    static const pace quantized = {20, 2, 60, 90};
    static const pace fp8 = {20, 4, 60, 170};
    static const pace dense = {20, 2, 99, 170};
    if (!weight->header_bytes)
        return dense;
    return weight->code == PLN_CUDA_E4M3 ? fp8 : quantized;
}

pln_cuda_gemv pln_cuda_gemv_of(const pln_product_kernel *product) {
    int64_t columns = pln_round_up(pln_cuda_columns(product->x), 2 * PLN_TILE_COLUMNS);
    return (pln_cuda_gemv){
        .x_pitch = (int)pln_min(2 * columns + PLN_ROW_PADDING, 1 << 24), /* too long for any card */
        .norm = pln_cuda_norm_of(&product->norm),
        .norm_is_steady = !product->norm.weight || product->norm.weight->is_steady,
        .linear = pln_cuda_linear_of(product)};
}

const char *pln_cuda_norm_prologue_problem(const pln_product_kernel *product, int most_rows) {
    if (product->norm.op != PLN_OP_RMS_NORM && product->norm.op != PLN_OP_L2_NORM)
        return "only an RMS or L2 norm can be a prologue";
    if (pln_cuda_rows(product->x) > most_rows)
        return "with this many rows a separate norm is faster";
    return pln_cuda_columns(product->x) % 4 ? "the row is not a multiple of 4" : NULL;
}

void pln_cuda_size_gemv_stage(pln_cuda_linear *linear, pln_cuda_part *part, int warps) {
    int bytes = warps * part->weight.kblock_bytes;
    pace best = pace_of(&part->weight);
    int copy =
        part->weight.code == PLN_CUDA_CODEBOOK ? SHORTEST_CODEBOOK_COPY : best.shortest_copy << 10;
    int64_t kblocks =
        pln_max((best.stage << 10) / bytes, pln_ceil_div(copy, part->weight.kblock_bytes));
    part->stage_kblocks = (int)pln_min(kblocks, part->segment_kblocks);
    linear->stage_bytes =
        (int)pln_max(linear->stage_bytes, pln_round_up(part->stage_kblocks * bytes, 128));
}

static int stages_in(const pln_cuda_linear *linear, int bytes, int least) {
    return (int)pln_max((bytes + linear->stage_bytes / 4) / linear->stage_bytes, least);
}

pln_cuda_launch pln_cuda_plan_gemv_ring(const pln_cuda_card *card, pln_cuda_gemv *gemv, int stages,
                                        int x_rows) {
    pln_cuda_linear *linear = &gemv->linear;
    int codebook_bytes = 0;
    for (int i = 0; i < linear->part_count; i++)
        codebook_bytes =
            (int)pln_max(codebook_bytes, pln_cuda_staged_bytes(&linear->parts[i].weight));
    int held_bytes = x_rows * gemv->x_pitch + codebook_bytes,
        other_bytes = STATIC_BYTES + held_bytes;
    int64_t room = (pln_cuda_overlap_bytes(card) - other_bytes) / linear->stage_bytes;
    if (room < SHORTEST_RING)
        room = pln_min(((int)card->shared_bytes - other_bytes) / linear->stage_bytes, LONGER_RING);
    linear->stages = (int)pln_max(pln_min(stages, pln_min(room, PLN_MAX_STAGES)), 0);
    pace best = pace_of(&linear->parts[0].weight);
    linear->lead_stages = stages_in(linear, best.lead << 10, 1);
    gemv->in_flight = gemv->first_in_flight =
        (int)pln_min(stages_in(linear, best.in_flight << 10, 2), linear->stages);
    if (card->is_hopper)
        gemv->first_in_flight =
            (int)pln_min(stages_in(linear, FIRST_IN_FLIGHT_BYTES, 1), linear->stages);
    return (pln_cuda_launch){
        .threads = (PLN_LINEAR_WARPS + (card->is_hopper ? 1 : PLN_COPYING_WARPS)) * 32,
        .shared_bytes = (size_t)held_bytes + (size_t)linear->stages * linear->stage_bytes};
}

/* Gives a block that many panels, those of up weights included, and returns the number of blocks.
 * A dense part beside a quantised one, such as an adapter's A, gets as many bytes instead. */
static int deal_panels(pln_cuda_linear *linear, int64_t panels) {
    int blocks = 0;
    for (int i = 0; i < linear->part_count; i++) {
        pln_cuda_part *part = &linear->parts[i];
        part->first = blocks;
        int64_t weight = pln_max(part->weight.panel_bytes / linear->parts[0].weight.panel_bytes, 1);
        part->block_panels = (int)pln_max((part->gate ? panels / 2 : panels) / weight, 1);
        blocks += (int)pln_ceil_div(part->panels, part->block_panels);
    }
    return blocks;
}

/* Cuts a block's panels into even rounds, and returns the stages that it goes through. */
static int plan_rounds(pln_cuda_linear *linear, pln_cuda_part *part) {
    int panel_warps = part->segments * (part->gate ? 2 : 1);
    int64_t rounds = pln_ceil_div(part->block_panels, PLN_LINEAR_WARPS / panel_warps);
    part->round_panels = (int)pln_ceil_div(part->block_panels, rounds);
    pln_cuda_size_gemv_stage(linear, part, part->round_panels * panel_warps);
    return (int)pln_min(rounds * pln_ceil_div(part->segment_kblocks, part->stage_kblocks),
                        INT32_MAX);
}

/* One block an SM, with as few panels each as that allows. */
static pln_cuda_launch plan(const pln_cuda_card *card, pln_cuda_gemv *gemv) {
    pln_cuda_linear *linear = &gemv->linear;
    int places = (int)pln_max(card->sm_count, linear->part_count), stages = 0;
    int64_t panels = 0;
    for (int i = 0; i < linear->part_count; i++)
        panels += (int64_t)linear->parts[i].panels * (linear->parts[i].gate ? 2 : 1);
    for (panels = pln_ceil_div(panels, places); deal_panels(linear, panels) > places;)
        panels++;
    for (int i = 0; i < linear->part_count; i++)
        stages = (int)pln_max(stages, plan_rounds(linear, &linear->parts[i]));
    pln_cuda_launch launch =
        pln_cuda_plan_gemv_ring(card, gemv, stages, (int)pln_min(linear->rows, PLN_GEMV_ROWS));
    launch.module = "gemv", launch.function = pln_cuda_kernel_for(linear, false, true);
    launch.grid[0] = deal_panels(linear, panels);
    launch.grid[1] = pln_ceil_div(linear->rows, PLN_GEMV_ROWS);
    launch.keeps_apart = true, launch.arguments = gemv;
    return launch;
}

/* Such as a router, for which a GEMM's split-K would take longer than all the products. */
static bool is_narrow(const pln_cuda_card *card, const pln_cuda_gemv *gemv) {
    const pln_cuda_linear *linear = &gemv->linear;
    const pln_cuda_part *part = &linear->parts[0];
    return linear->part_count == 1 && !part->gate && part->segments == PLN_MAX_SEGMENTS &&
           gemv->norm.op == PLN_OP_NONE && PLN_GEMV_ROWS * gemv->x_pitch <= MAX_X_BYTES &&
           part->panels <= MOST_NARROW_PANELS &&
           part->panels * pln_ceil_div(linear->rows, PLN_GEMV_ROWS) <= card->sm_count;
}

static const char *rows_problem(const pln_cuda_gemv *gemv) {
    int rows = gemv->linear.rows;
    if (rows > PLN_GEMV_ROWS)
        return "there are too many rows";
    if (rows > 1 && rows * gemv->x_pitch > (rows == 2 ? MAX_X_BYTES : MAX_X_BYTES_OF_MANY))
        return "with this many rows a separate norm is faster";
    return NULL;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    const char *problem = pln_cuda_linear_problem(product);
    if (!problem && product->norm.op != PLN_OP_NONE)
        problem = pln_cuda_norm_prologue_problem(product, MAX_NORM_ROWS);
    if (problem)
        return problem;
    pln_cuda_gemv gemv = pln_cuda_gemv_of(product);
    problem = is_narrow(card, &gemv) ? NULL : rows_problem(&gemv);
    if (problem)
        return problem;
    plan(card, &gemv);
    return gemv.linear.stages ? NULL : "there is too little shared memory";
}

/* A narrow weight is small enough to be there whole, or nearly, before its input is. */
static void lengthen_ring(const pln_cuda_card *card, pln_cuda_gemv *gemv, pln_cuda_launch *launch) {
    pln_cuda_linear *linear = &gemv->linear;
    int64_t wanted = pln_min(plan_rounds(linear, &linear->parts[0]), PLN_MAX_STAGES);
    int64_t spare = (int64_t)card->shared_bytes - STATIC_BYTES - (int64_t)launch->shared_bytes;
    int more = (int)pln_min(wanted - linear->stages, spare / linear->stage_bytes);
    launch->shared_bytes += (size_t)more * linear->stage_bytes;
    gemv->in_flight = gemv->first_in_flight = linear->stages += more;
}

/* Without TMA a copy cannot say that it is read once, and the weights would push the next kernels'
 * code and arguments out of L2. A product's weights mostly lie end to end. */
static void mark_streamed(const pln_cuda_linear *linear, pln_cuda_launch *launch) {
    pln_address first = UINT64_MAX, end = 0;
    for (int i = 0; i < 2 * linear->part_count; i++) {
        const pln_cuda_part *part = &linear->parts[i / 2];
        pln_address address = i % 2 && part->gate ? part->up_address : part->weight.address;
        first = address < first ? address : first;
        end = pln_max(end, address + part->panels * part->weight.panel_bytes);
    }
    launch->streamed = first, launch->streamed_bytes = end - first;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_gemv gemv = pln_cuda_gemv_of(&kernel->product);
    pln_cuda_launch launch = plan(recorder->card, &gemv);
    if (rows_problem(&gemv))
        lengthen_ring(recorder->card, &gemv, &launch);
    if (!recorder->card->is_hopper && launch.grid[1] == 1)
        mark_streamed(&gemv.linear, &launch);
    return pln_cuda_emit(recorder, &launch);
}

const pln_cuda_lowering pln_cuda_gemv_linear = {.refuses = refuses, .emit = emit};

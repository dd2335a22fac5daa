#include "backends/cuda/linear/gemm_plan.h"

#include <math.h>
#include <string.h>

#include "backends/cuda/device/lowerings.h"

enum {
    STAGE_ALIGNMENT = 1024,
    STATIC_BYTES = 1024,
    MOST_WARPGROUPS = PLN_LINEAR_WARPS / 4,
    SHORTEST_RING = 3,
    LONG_STAGE_BYTES = 64 << 10, /* the most for a stage of two K-blocks, which halves the copies */
    MOST_SPLIT_WAVES = 4,        /* beyond this split-K gains little, and its partial sums grow */
};

static const pln_gemm_kernel kernels[] = {
    {"gemm_8", 8, 1, .overlaps = true},
    {"gemm_16", 16, 1, .overlaps = true},
    {"gemm_32", 32, 1, .overlaps = true},
    {"gemm_64", 64, 1, .trades_registers = true, .folds_in_registers = true},
    {"gemm_wide_portable", 64, 2, .warpgroups = 2},
    {"gemm_96_hopper", 96, 1, .needs_own_format = true},
    {"gemm_128", 128, 1, .trades_registers = true},
    {"gemm_folding_hopper", 128, 1, .trades_registers = true, .warpgroups = 2,
     .folds_in_registers = true},
    {"gemm_wide_hopper", 128, 2, .trades_registers = true, .warpgroups = 2,
     .needs_own_format = true},
    {"gemm_160_hopper", 160, 1, .trades_registers = true},
    {"gemm_192_hopper", 192, 1, .trades_registers = true, .needs_own_format = true},
};

const pln_gemm_kernel pln_plain_gemm_kernel = {"gemm_plain_hopper", 128, 2,
                                               .trades_registers = true, .warpgroups = 2};

/* What is known of the rows. In a grouped GEMM they are the choices. */
typedef struct workload {
    int64_t rows;
    int experts; /* 0 unless it is grouped */
} workload;

/* A grouped GEMM's tiles depend on the data, so this takes its choices to be made at random. */
static double likely_row_tiles(workload work, int tile_rows) {
    if (!work.experts)
        return (double)pln_ceil_div(work.rows, tile_rows);
    double mean = (double)work.rows / work.experts, spread = sqrt(mean);
    double tiles = ceil(mean / tile_rows) + ceil((mean + spread) / tile_rows) +
                   ceil((mean + 3 * spread) / tile_rows);
    return work.experts * (1 - exp(-mean)) * tiles / 3;
}

/* Numbers the parts' warpgroups, and returns how many there are. */
static int64_t deal_warpgroups(pln_cuda_linear *linear, int warp_panels) {
    int64_t count = 0;
    for (int i = 0; i < linear->part_count; i++) {
        pln_cuda_part *part = &linear->parts[i];
        part->first = (int)count;
        count += pln_ceil_div((int64_t)part->panels * (part->gate ? 2 : 1), 4 * warp_panels);
    }
    return count;
}

static int block_panels(const pln_gemm_plan *plan) {
    return 4 * plan->args.warpgroups * plan->kernel->panels;
}

static int largest_kblock(const pln_cuda_linear *linear) {
    int bytes = 0;
    for (int i = 0; i < linear->part_count; i++)
        bytes = (int)pln_max(bytes, linear->parts[i].weight.kblock_bytes);
    return bytes;
}

/* What a block fetches for one K-block. */
static int kblock_traffic(const pln_gemm_plan *plan) {
    const pln_cuda_linear *linear = &plan->args.linear;
    int x_bytes = 2 * plan->kernel->rows * linear->parts[0].weight.kblock_tiles * PLN_TILE_COLUMNS;
    return x_bytes + block_panels(plan) * largest_kblock(linear);
}

/* A block that overlaps the next kernel's keeps to half of the shared memory, if it can. */
static void plan_ring(const pln_cuda_card *card, pln_gemm_plan *plan) {
    pln_cuda_linear *linear = &plan->args.linear;
    int64_t most_bytes = pln_min(LONG_STAGE_BYTES, (int64_t)card->shared_bytes / SHORTEST_RING);
    int kblocks =
        plan->kernel->rows <= 64 && 2 * (int64_t)kblock_traffic(plan) <= most_bytes ? 2 : 1;
    for (int i = 0; i < linear->part_count; i++)
        linear->parts[i].stage_kblocks = kblocks;
    plan->args.slot_bytes = kblocks * largest_kblock(linear);
    linear->stage_bytes = (int)pln_round_up(kblocks * kblock_traffic(plan), STAGE_ALIGNMENT);
    int other_bytes = STATIC_BYTES + STAGE_ALIGNMENT;
    int stages = (pln_cuda_overlap_bytes(card) - other_bytes) / linear->stage_bytes;
    plan->is_half = plan->kernel->overlaps && card->is_hopper && stages >= SHORTEST_RING;
    if (!plan->is_half)
        stages = ((int)card->shared_bytes - other_bytes) / linear->stage_bytes;
    linear->stages = (int)pln_min(stages, PLN_MAX_STAGES);
    bool is_paced = card->is_hopper && kblocks == 2 && !plan->args.groups.x_sharing;
    bool is_dense = !linear->parts[0].weight.header_bytes;
    plan->args.first_in_flight = !is_paced ? linear->stages : is_dense ? 3 : 2;
    /* Dense weights keep memory busy, and the next kernel takes longer to start behind them. */
    linear->lead_stages = is_paced && is_dense && plan->kernel->overlaps ? 6 : 1;
}

static size_t partial_bytes(const pln_gemm_plan *plan) {
    return sizeof(float) * block_panels(plan) * PLN_PANEL_ROWS * plan->kernel->rows;
}

static double count_units(const pln_gemm_plan *plan) {
    return (double)plan->args.row_tiles * plan->args.column_tiles * plan->args.splits;
}

static pln_gemm_plan make_plan(const pln_cuda_card *card, const pln_cuda_linear *linear,
                               workload work, const pln_gemm_kernel *kernel, int warpgroups,
                               int splits) {
    pln_gemm_plan plan = {kernel,
                          .args = {.warpgroups = warpgroups, .splits = splits, .linear = *linear}};
    pln_cuda_gemm *args = &plan.args;
    args->groups.x_sharing = work.experts > 0;
    args->column_tiles =
        (int)pln_ceil_div(deal_warpgroups(&args->linear, kernel->panels), warpgroups);
    args->row_tiles = (int)ceil(likely_row_tiles(work, kernel->rows));
    int inner_tiles = work.experts ? args->column_tiles : args->row_tiles;
    args->inner_tiles = pln_cuda_divisor_of(pln_max(inner_tiles, 1));
    args->is_read_once = args->row_tiles <= pln_max(work.experts, 1);
    args->is_one_wave = count_units(&plan) <= card->sm_count;
    plan_ring(card, &plan);
    /* A grouped GEMM's tiles are short, so two blocks an SM cover for each other between them. */
    plan.sm_blocks = work.experts && plan.is_half && warpgroups <= 2 ? 2 : 1;
    plan.blocks = (int)fmin(count_units(&plan), plan.sm_blocks * card->sm_count);
    if (splits > 1)
        plan.scratch_bytes = (size_t)count_units(&plan) * partial_bytes(&plan);
    else if (linear->parts[0].segments > 1 && !kernel->folds_in_registers)
        plan.scratch_bytes = (size_t)plan.blocks * partial_bytes(&plan);
    args->uses_mailboxes = splits > 1 && args->is_one_wave &&
                           kernel->rows * kernel->panels <= PLN_MAILBOX_ROWS &&
                           plan.scratch_bytes <= PLN_CUDA_MAILBOX_BYTES;
    plan.scratch_bytes = args->uses_mailboxes ? 0 : plan.scratch_bytes;
    return plan;
}

/* In microseconds, with rates that were fitted on Hopper. */
static double estimate_time(const pln_cuda_card *card, const pln_gemm_plan *plan) {
    const pln_cuda_gemm *args = &plan->args;
    const pln_cuda_part *part = &args->linear.parts[0];
    double tiles = part->weight.kblock_tiles * block_panels(plan) / 8.0 * plan->sm_blocks;
    double row = card->is_hopper ? 0.0023 : plan->kernel->panels == 1 ? 0.0066 : 0.005;
    double multiplying = tiles * fmax(0.1, plan->kernel->rows * row);
    double waiting = (plan->kernel->rows < 96 ? 0.13 : 0.08) * part->weight.kblock_tiles;
    double kblock = fmax(multiplying + waiting, plan->sm_blocks * kblock_traffic(plan) / 100e3);

    double partials = (double)partial_bytes(plan) / 65536, ending = 1 + 1.5 * partials;
    if (args->splits > 1)
        ending = args->is_one_wave ? 2.5 + 3.5 * partials : 3 + 5.5 * partials;
    else if (part->segments > 1 && !plan->kernel->folds_in_registers)
        ending += (part->segments - 1) * (card->is_hopper ? 1.6 : 7) * partials;
    double kblocks = args->splits > 1 ? part->segment_kblocks : part->kblocks;
    double waves = count_units(plan) / (plan->sm_blocks * card->sm_count);
    if (args->groups
            .x_sharing) /* their number is only a guess, so nothing is made of whole waves */
        return (waves + 0.5) * (kblocks * kblock + ending / plan->sm_blocks);
    return ceil(waves) * (kblocks * kblock + ending);
}

static bool is_possible(const pln_cuda_card *card, const pln_gemm_plan *plan) {
    if (strstr(plan->kernel->module, card->is_hopper ? "_portable" : "_hopper") ||
        (plan->kernel->warpgroups && plan->args.warpgroups != plan->kernel->warpgroups))
        return false;
    if (plan->kernel->needs_own_format &&
        strcmp(pln_cuda_kernel_for(&plan->args.linear, true, card->is_hopper), "gemm") == 0)
        return false;
    if (plan->args.splits > 1 && count_units(plan) > MOST_SPLIT_WAVES * card->sm_count)
        return false;
    return plan->args.linear.stages >= 2;
}

static pln_gemm_plan choose(const pln_cuda_card *card, const pln_cuda_linear *linear,
                            workload work) {
    pln_gemm_plan best = make_plan(card, linear, work, &kernels[1], 1, 1);
    double least = INFINITY;
    int segments = linear->parts[0].segments;
    for (size_t k = 0; k < sizeof kernels / sizeof *kernels; k++) {
        if (kernels[k].rows >= 4 * pln_max(work.rows, 16)) /* never the best, and slow to weigh */
            break;
        for (int i = 0; i < MOST_WARPGROUPS * (segments > 1 ? 2 : 1); i++) {
            pln_gemm_plan plan = make_plan(card, linear, work, &kernels[k], 1 + i % MOST_WARPGROUPS,
                                           i < MOST_WARPGROUPS ? 1 : segments);
            double time = is_possible(card, &plan) ? estimate_time(card, &plan) : INFINITY;
            if (time < least)
                best = plan, least = time;
        }
    }
    return best;
}

pln_gemm_plan pln_plan_gemm(const pln_cuda_card *card, const pln_cuda_linear *linear) {
    return choose(card, linear, (workload){.rows = linear->rows});
}

pln_gemm_plan pln_plan_plain_gemm(const pln_cuda_card *card, const pln_cuda_linear *linear) {
    return make_plan(card, linear, (workload){.rows = linear->rows}, &pln_plain_gemm_kernel, 2, 1);
}

pln_gemm_plan pln_plan_grouped_gemm(const pln_cuda_card *card, const pln_cuda_linear *linear,
                                    int64_t choices, int experts) {
    return choose(card, linear, (workload){choices, experts});
}

pln_cuda_launch pln_gemm_launch(const pln_cuda_card *card, const pln_gemm_plan *plan) {
    const pln_cuda_linear *linear = &plan->args.linear;
    int producers =
        plan->kernel->trades_registers && card->is_hopper ? 4 : plan->args.warpgroups + 1;
    return (pln_cuda_launch){.module = plan->kernel->module,
                             .function = pln_cuda_kernel_for(linear, true, card->is_hopper),
                             .grid = {plan->blocks},
                             .threads = 32 * (4 * plan->args.warpgroups + producers),
                             .shared_bytes =
                                 STAGE_ALIGNMENT + (size_t)linear->stages * linear->stage_bytes,
                             .keeps_apart = plan->is_half && plan->sm_blocks == 1};
}

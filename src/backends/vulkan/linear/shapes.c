#include "backends/vulkan/linear/shapes.h"

enum { DECODE_ROW_BYTES = 10240, LARGE_TILE_BYTES = 36864, SHORT_ROW = 1024 };
enum { DECODE_SUBGROUPS = 8, PREFILL_SUBGROUPS = 4 };
/* For a lone row: the workgroups that a large GPU runs at once, and what panels.glsl shares. */
enum { LONE_WORKGROUPS = 256, MAX_TURNS = 4, BLOCK_BYTES = 8192, REDUCTION_BYTES = 256 };
/* Weights with this many rows still fill a GPU if each subgroup takes twice as many. */
enum { WIDE_WEIGHT = 8192 };
/* For a lone row, so do those of more elements than this, and the row is prepared half as often. */
enum { LARGE_WEIGHT = 1 << 24 };

static const char NO_MATRICES[] = "a product without matrix units";

/* How a weight is decoded where there are panels. */
static pln_vk_product_kind decode_kind_of(const pln_buffer *weight) {
    if (weight->dtype != PLN_PACKED)
        return PLN_VK_F32_DECODE;
    const pln_encoding *e = &weight->weight->encoding;
    if (e->dense)
        return e->dense == PLN_F32 ? PLN_VK_F32_DECODE : PLN_VK_DECODE_DENSE_PANELS;
    if (e->code != PLN_CODE_INTEGER)
        return PLN_VK_F32_DECODE;
    return e->bits % 4 == 0 ? PLN_VK_DECODE_PANELS : PLN_VK_DECODE_ODD_PANELS;
}

pln_vk_product_kind pln_vk_kind_of(const pln_vk_abilities *can, const pln_kernel *kernel,
                                   const pln_part *part) {
    if (kernel->main.op == PLN_OP_MATMUL)
        return PLN_VK_F32_TILES;
    bool is_decode = kernel->phase == PLN_DECODE;
    if (kernel->precision != PLN_FAST)
        return is_decode ? PLN_VK_F32_DECODE : PLN_VK_F32_TILES;
    if (can->takes_panels && is_decode)
        return decode_kind_of(part->weight);
    if (can->takes_panels && decode_kind_of(part->weight) == PLN_VK_DECODE_PANELS)
        return PLN_VK_PREFILL_PANELS;
    return is_decode         ? PLN_VK_F32_DECODE
           : can->matrix[0]  ? PLN_VK_MATRIX_TILES
           : can->has_halves ? PLN_VK_F16_TILES
                             : PLN_VK_F32_TILES;
}

static uint32_t shared_bytes(const pln_vk_recorder *r) {
    return r->vk->can.properties.limits.maxComputeSharedMemorySize;
}

/* That share one weight: all of them, or somewhat more than an expert's average. */
static uint32_t rows_a_weight(const pln_vk_product_arguments *a) {
    uint32_t average = a->expert_count ? a->rows / a->choosable : 0;
    return a->grouping == PLN_VK_BY_CHOICE   ? 1
           : a->grouping == PLN_VK_BY_EXPERT ? average + average / 2 + 2
                                             : a->rows;
}

static uint32_t tile_for(const pln_vk_product_arguments *a, uint32_t least, uint32_t most) {
    uint32_t tile = least;
    while (tile < rows_a_weight(a) && tile < most)
        tile *= 2;
    return tile;
}

/* The threads follow from the weight alone, since they fix the order of the sums. */
static uint32_t shape_f32_decode(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                 pln_vk_product_arguments *a) {
    d->shader = "decode_product";
    d->threads = a->columns <= SHORT_ROW ? PLN_VK_WORKGROUP_THREADS / 2 : PLN_VK_WORKGROUP_THREADS;
    bool holds_four = shared_bytes(r) >= 4 * DECODE_ROW_BYTES + 4096;
    d->tile = r->specializes ? tile_for(a, 1, holds_four ? 4 : 2) : 2;
    d->slow_path = rows_a_weight(a) > 4 ? NO_MATRICES : NULL;
    return PLN_VK_PANEL_ROWS;
}

static uint32_t shape_f32_tiles(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                pln_vk_product_arguments *a) {
    (void)r, (void)a;
    d->shader = "tiled_product";
    d->threads = PLN_VK_PRODUCT_COLUMNS;
    d->tile = PLN_VK_PRODUCT_ROWS;
    d->slow_path = NO_MATRICES;
    return PLN_VK_PRODUCT_COLUMNS;
}

static uint32_t shape_f16_tiles(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                pln_vk_product_arguments *a) {
    /* The larger tile keeps some 200 values in registers, which only a discrete GPU has. */
    bool has_registers = r->specializes && !r->vk->can.is_integrated && r->vk->can.width >= 32;
    d->shader = "tiled_halves";
    d->tile = tile_for(a, PLN_VK_PRODUCT_ROWS,
                       has_registers && shared_bytes(r) >= LARGE_TILE_BYTES ? 128 : 64);
    d->slow_path = NO_MATRICES;
    return PLN_VK_PRODUCT_COLUMNS;
}

static uint32_t shape_matrix_tiles(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                   pln_vk_product_arguments *a) {
    d->shader = "product_matrices";
    d->tile = tile_for(a, PLN_VK_PRODUCT_ROWS, shared_bytes(r) >= LARGE_TILE_BYTES ? 128 : 64);
    return PLN_VK_PRODUCT_COLUMNS;
}

static uint32_t steps_a_segment(const pln_vk_product_arguments *a) {
    return (uint32_t)pln_ceil_div(a->columns, (int64_t)PLN_VK_STEP_COLUMNS * a->segments);
}

static int64_t count_weight_rows(const pln_product_kernel *product, bool *has_gate) {
    int64_t rows = 0;
    *has_gate = false;
    for (int i = 0; i < product->part_count; i++) {
        const pln_part *part = &product->parts[i];
        *has_gate |= part->gate != PLN_OP_NONE;
        rows += part->gate != PLN_OP_NONE ? 2 * part->columns : part->columns;
    }
    return rows;
}

/* A lone row is halved by the workgroups themselves, which saves a dispatch. To do that less often
 * each takes several tiles, while that leaves enough of them. False if the row is too long. */
static bool shape_lone_row(const pln_vk_recorder *r, pln_vk_dispatch *d,
                           const pln_vk_product_arguments *a) {
    bool has_gate;
    int64_t weight_rows = a->rows * count_weight_rows(&r->kernel->product, &has_gate);
    uint32_t breadth = has_gate || weight_rows * a->columns > LARGE_WEIGHT ? 2 : 1;
    uint32_t subgroup_rows = breadth * PLN_VK_PANEL_ROWS;
    int64_t tiles = pln_ceil_div(weight_rows, DECODE_SUBGROUPS / a->segments * subgroup_rows);
    uint32_t turns = (uint32_t)pln_min(pln_ceil_div(tiles, LONE_WORKGROUPS), MAX_TURNS);
    uint32_t padded = (uint32_t)pln_round_up(a->columns, PLN_VK_STEP_COLUMNS);
    size_t bytes = sizeof(uint16_t) * padded +
                   sizeof(float) * DECODE_SUBGROUPS * (turns + d->tile) * subgroup_rows +
                   (r->vk->can.has_fragments ? 0 : BLOCK_BYTES) + REDUCTION_BYTES;
    if (bytes > shared_bytes(r) || pln_vk_row_cluster(padded) > d->threads)
        return false;
    d->shader = "lone_row_matrices";
    d->depth = padded;
    d->breadth = breadth;
    d->turns = turns;
    d->ahead = breadth == 2 ? 1 : pln_min(steps_a_segment(a), 2u);
    return true;
}

static void shape_many_rows(const pln_vk_recorder *r, pln_vk_dispatch *d,
                            const pln_vk_product_arguments *a, pln_vk_product_kind kind) {
    bool has_gate;
    int64_t weight_rows = count_weight_rows(&r->kernel->product, &has_gate);
    if (d->tile <= 16 && !has_gate && weight_rows < WIDE_WEIGHT)
        d->breadth = 1;
    if (d->tile == 32 && kind == PLN_VK_DECODE_PANELS && weight_rows / 2 >= WIDE_WEIGHT &&
        shared_bytes(r) >= LARGE_TILE_BYTES)
        d->breadth = 4;
    if (kind != PLN_VK_DECODE_DENSE_PANELS && d->breadth < 4 && d->tile < 64)
        d->ahead = pln_min(steps_a_segment(a), 2u);
}

/* A segment has at least two steps. */
static uint32_t shape_decode_panels(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                    pln_vk_product_arguments *a, pln_vk_product_kind kind) {
    const pln_vk_abilities *can = &r->vk->can;
    a->segments = 1;
    while (a->segments < DECODE_SUBGROUPS && 4 * a->segments * PLN_VK_STEP_COLUMNS <= a->columns)
        a->segments *= 2;
    pln_vk_fix(d, PLN_VK_SEGMENTS, a->segments);
    d->shader = kind == PLN_VK_DECODE_PANELS       ? "decode_panels_matrices"
                : kind == PLN_VK_DECODE_ODD_PANELS ? "decode_panels_odd_matrices"
                                                   : "decode_panels_dense_matrices";
    d->threads = DECODE_SUBGROUPS * can->width;
    d->tile = 16;
    d->breadth = 2;
    d->ahead = d->turns = 1;
    if (r->specializes) {
        d->tile = tile_for(a, can->has_narrow_matrices ? 8 : 16, can->has_fragments ? 64 : 16);
        d->is_narrow = d->tile == 8;
        if (kind != PLN_VK_DECODE_PANELS || rows_a_weight(a) > 1 || !shape_lone_row(r, d, a))
            shape_many_rows(r, d, a, kind);
    }
    return DECODE_SUBGROUPS / a->segments * d->turns * d->breadth * PLN_VK_PANEL_ROWS;
}

static uint32_t shape_prefill_panels(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                     pln_vk_product_arguments *a) {
    d->shader = "prefill_panels_matrices";
    d->threads = PREFILL_SUBGROUPS * r->vk->can.width;
    d->tile = r->specializes ? tile_for(a, 32, 64) : 32;
    d->breadth = 2;
    return PREFILL_SUBGROUPS * d->breadth * PLN_VK_PANEL_ROWS;
}

/* At decode, sorting pays once choices often share an expert, if the shader has tiles of rows. */
static uint32_t grouping_for(pln_vk_product_kind kind, const pln_vk_product_arguments *a) {
    if (!a->expert_count)
        return PLN_VK_BY_BATCH;
    bool are_apart =
        kind == PLN_VK_F32_DECODE || (kind >= PLN_VK_DECODE_PANELS && a->rows <= a->choosable / 2);
    return are_apart ? PLN_VK_BY_CHOICE : PLN_VK_BY_EXPERT;
}

uint32_t pln_vk_shape_product(const pln_vk_recorder *r, pln_vk_product_kind kind,
                              pln_vk_dispatch *d, pln_vk_product_arguments *a) {
    static uint32_t (*const shapes[])(const pln_vk_recorder *, pln_vk_dispatch *,
                                      pln_vk_product_arguments *) = {
        [PLN_VK_F32_DECODE] = shape_f32_decode,         [PLN_VK_F32_TILES] = shape_f32_tiles,
        [PLN_VK_F16_TILES] = shape_f16_tiles,           [PLN_VK_MATRIX_TILES] = shape_matrix_tiles,
        [PLN_VK_PREFILL_PANELS] = shape_prefill_panels,
    };
    a->grouping = grouping_for(kind, a);
    pln_vk_fix(d, PLN_VK_Z, a->grouping);
    uint32_t weight_rows =
        kind >= PLN_VK_DECODE_PANELS ? shape_decode_panels(r, d, a, kind) : shapes[kind](r, d, a);
    d->workgroup_cost =
        pln_vk_work_of((int64_t)d->tile * weight_rows * a->columns, kind >= PLN_VK_MATRIX_TILES);
    return weight_rows;
}

#include "backends/vulkan/linear/shapes.h"

enum { DECODE_ROW_BYTES = 10240, LARGE_TILE_BYTES = 36864, SHORT_ROW = 1024 };
enum { DECODE_SUBGROUPS = 8, PREFILL_SUBGROUPS = 4, OTHER_SHARED_BYTES = 16384 };
/* Weights with this many rows still fill a GPU if each subgroup takes twice as many. */
enum { WIDE_WEIGHT = 8192 };

static const char NO_MATRICES[] = "a product without matrix units";

static bool suits_panels(const pln_buffer *weight) {
    if (weight->dtype != PLN_PACKED)
        return false;
    const pln_encoding *e = &weight->weight->encoding;
    return !e->dense && e->code == PLN_CODE_INTEGER && (e->bits == 4 || e->bits == 8);
}

pln_vk_product_kind pln_vk_kind_of(const pln_vk_abilities *can, const pln_kernel *kernel,
                                   const pln_part *part) {
    if (kernel->main.op == PLN_OP_MATMUL)
        return PLN_VK_F32_TILES;
    bool is_decode = kernel->phase == PLN_DECODE;
    if (kernel->precision != PLN_FAST)
        return is_decode ? PLN_VK_F32_DECODE : PLN_VK_F32_TILES;
    if (can->takes_panels && suits_panels(part->weight))
        return is_decode ? PLN_VK_DECODE_PANELS : PLN_VK_PREFILL_PANELS;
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
    uint32_t average = a->expert_count ? a->rows / a->expert_count : 0;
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
    d->tile = tile_for(a, PLN_VK_PRODUCT_ROWS, has_registers ? 128 : 64);
    d->slow_path = NO_MATRICES;
    return PLN_VK_PRODUCT_COLUMNS;
}

static uint32_t shape_matrix_tiles(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                   pln_vk_product_arguments *a) {
    d->shader = "product_matrices";
    d->tile = tile_for(a, PLN_VK_PRODUCT_ROWS, shared_bytes(r) >= LARGE_TILE_BYTES ? 128 : 64);
    return PLN_VK_PRODUCT_COLUMNS;
}

/* A lone row is halved by the workgroups themselves, which saves a dispatch. */
static void specialize_decode_panels(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                     pln_vk_product_arguments *a) {
    const pln_vk_abilities *can = &r->vk->can;
    const pln_product_kernel *product = &r->kernel->product;
    uint32_t padded = (uint32_t)pln_round_up(a->columns, PLN_VK_STEP_COLUMNS);
    int64_t weight_rows = 0;
    bool has_gate = false;
    for (const pln_part *part = product->parts; part < product->parts + product->part_count;
         part++) {
        has_gate |= part->gate != PLN_OP_NONE;
        weight_rows += part->gate != PLN_OP_NONE ? 2 * part->columns : part->columns;
    }
    if (rows_a_weight(a) == 1 && 2 * padded + OTHER_SHARED_BYTES <= shared_bytes(r) &&
        pln_vk_row_cluster(padded) <= d->threads)
        d->depth = padded;
    d->tile = tile_for(a, can->has_narrow_matrices ? 8 : 16, can->has_fragments ? 64 : 16);
    d->is_narrow = d->tile == 8;
    if (d->tile <= 16 && !has_gate && weight_rows < WIDE_WEIGHT)
        d->breadth = 1;
    if (d->tile == 32 && weight_rows >= 2 * WIDE_WEIGHT && shared_bytes(r) >= LARGE_TILE_BYTES)
        d->breadth = 4;
    d->ahead = d->breadth == 4 || d->tile == 64 ? 1 : 2;
    d->ahead = pln_min(d->ahead, (uint32_t)pln_ceil_div(padded / PLN_VK_STEP_COLUMNS, a->segments));
}

/* A segment has at least two steps. */
static uint32_t shape_decode_panels(const pln_vk_recorder *r, pln_vk_dispatch *d,
                                    pln_vk_product_arguments *a) {
    a->segments = 1;
    while (a->segments < DECODE_SUBGROUPS && 4 * a->segments * PLN_VK_STEP_COLUMNS <= a->columns)
        a->segments *= 2;
    pln_vk_fix(d, PLN_VK_SEGMENTS, a->segments);
    d->shader = "decode_panels_matrices";
    d->threads = DECODE_SUBGROUPS * r->vk->can.width;
    d->tile = 16;
    d->breadth = 2;
    d->ahead = 1;
    if (r->specializes)
        specialize_decode_panels(r, d, a);
    return DECODE_SUBGROUPS / a->segments * d->breadth * PLN_VK_PANEL_ROWS;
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
    bool are_apart = kind == PLN_VK_F32_DECODE ||
                     (kind == PLN_VK_DECODE_PANELS && a->rows <= a->expert_count / 2);
    return are_apart ? PLN_VK_BY_CHOICE : PLN_VK_BY_EXPERT;
}

uint32_t pln_vk_shape_product(const pln_vk_recorder *r, pln_vk_product_kind kind,
                              pln_vk_dispatch *d, pln_vk_product_arguments *a) {
    static uint32_t (*const shapes[])(const pln_vk_recorder *, pln_vk_dispatch *,
                                      pln_vk_product_arguments *) = {
        [PLN_VK_F32_DECODE] = shape_f32_decode,
        [PLN_VK_F32_TILES] = shape_f32_tiles,
        [PLN_VK_F16_TILES] = shape_f16_tiles,
        [PLN_VK_MATRIX_TILES] = shape_matrix_tiles,
        [PLN_VK_DECODE_PANELS] = shape_decode_panels,
        [PLN_VK_PREFILL_PANELS] = shape_prefill_panels,
    };
    a->grouping = grouping_for(kind, a);
    pln_vk_fix(d, PLN_VK_Z, a->grouping);
    uint32_t weight_rows = shapes[kind](r, d, a);
    d->workgroup_cost =
        pln_vk_work_of((int64_t)d->tile * weight_rows * a->columns, kind >= PLN_VK_MATRIX_TILES);
    return weight_rows;
}

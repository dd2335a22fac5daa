/* Launching the prefill linears: kernels/prefill_linear_hopper.cuh, or prefill_linear.cu. */
#include "backends/cuda/device/driver.h"
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/linear/linear_parts.h"

enum {
    STAGE_ALIGNMENT = 1024,
    BLOCK_OVERHEAD = 1280, /* shared memory that the driver and the barriers take */
};

/* The sizes of patch all give the same bits, so the choice may follow the number of rows. */
typedef struct patch_size {
    const char *module;
    int rows, warps, threads;
    int blocks;                  /* that fit a processor */
    double time_alone, time_all; /* a patch, with one block on the processor and with all */
} patch_size;

static const patch_size patch_sizes[] = {
    {"prefill_large_hopper", 128, 8, 384, 1, 1.00, 1.00},
    {"prefill_medium_hopper", 64, 4, 160, 2, 0.42, 0.62},
    {"prefill_small_hopper", 32, 4, 160, 2, 0.33, 0.46},
};

static int64_t count_patches(pln_cuda_linear *linear, const patch_size *size) {
    return pln_cuda_deal_items(linear, size->warps) * pln_ceil_div(linear->rows, size->rows);
}

static double estimate_time(const pln_cuda_card *card, pln_cuda_linear *linear,
                            const patch_size *size) {
    int64_t each = pln_ceil_div(count_patches(linear, size), card->processors);
    int64_t full_rounds = each / size->blocks;
    return (double)full_rounds * size->time_all + (each % size->blocks ? size->time_alone : 0);
}

static const patch_size *choose_patch_size(const pln_cuda_card *card, pln_cuda_linear *linear) {
    const patch_size *best = &patch_sizes[0];
    for (size_t i = 1; i < sizeof patch_sizes / sizeof *patch_sizes; i++) {
        if (estimate_time(card, linear, &patch_sizes[i]) < estimate_time(card, linear, best))
            best = &patch_sizes[i];
    }
    return best;
}

/* Chooses the ring, and returns the block's shared memory. */
static int plan_stages(const pln_cuda_card *card, const patch_size *size, pln_cuda_linear *linear) {
    int bytes = pln_cuda_stage_bytes(linear, 2 * size->warps, size->rows, 0);
    linear->stage_bytes = STAGE_ALIGNMENT * (int)pln_ceil_div(bytes, STAGE_ALIGNMENT);
    int other_bytes = STAGE_ALIGNMENT;
    int room = (int)card->shared_bytes / size->blocks - BLOCK_OVERHEAD - other_bytes;
    int stages = room / linear->stage_bytes;
    linear->stages = stages < 2                       ? 2
                     : stages > PLN_LINEAR_MAX_STAGES ? PLN_LINEAR_MAX_STAGES
                                                      : stages;
    return other_bytes + linear->stages * linear->stage_bytes;
}

/* Describes a bf16 matrix to the copy engine, in boxes of `box_rows` by 64. */
static pln_status map_matrix(uint64_t *map, const pln_buffer *matrix, int box_rows) {
    cuuint64_t extents[] = {pln_cuda_columns(matrix), pln_cuda_rows(matrix)},
               pitch = 2 * extents[0];
    cuuint32_t box[] = {PLN_TILE_COLUMNS, box_rows}, steps[] = {1, 1};
    CUresult result = pln_cu.cuTensorMapEncodeTiled(
        (CUtensorMap *)map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, (void *)(uintptr_t)matrix->address,
        extents, &pitch, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return pln_cuda_check(result, "describing a product's operand");
}

static bool can_be_mapped(const pln_buffer *matrix) {
    return matrix->address % 16 == 0 && pln_cuda_columns(matrix) % 8 == 0;
}

static pln_status emit_patches(pln_cuda_recorder *recorder, const pln_buffer *x,
                               const patch_size *size, const char *module, const char *function,
                               pln_cuda_mapped_linear *mapped) {
    int64_t patches = count_patches(&mapped->linear, size);
    int64_t places = (int64_t)recorder->card->processors * size->blocks;
    int shared_bytes = plan_stages(recorder->card, size, &mapped->linear);
    pln_status status = map_matrix(mapped->x_map, x, size->rows);
    if (status != PLN_OK)
        return status;
    return pln_cuda_emit(recorder, &(pln_cuda_launch){.module = module,
                                                      .function = function,
                                                      .grid = {patches < places ? patches : places},
                                                      .threads = size->threads,
                                                      .shared_bytes = shared_bytes,
                                                      .arguments = mapped});
}

/* A kernel compiled for one format spares the choice in its inner loop. */
static const char *hopper_function(const pln_cuda_linear *linear) {
    int format = linear->parts[0].format;
    for (int i = 1; i < linear->part_count; i++)
        format = linear->parts[i].format == format ? format : PLN_ANY_FORMAT;
    switch (format) {
    case PLN_CUDA_BF16:
        return "prefill_bf16";
    case PLN_FORMAT(PLN_CUDA_INT4, 4, 2, PLN_SCALE_BF16, true):
        return "prefill_mlx4";
    case PLN_FORMAT(PLN_CUDA_INT4, 4, 1, PLN_SCALE_TWO_LEVEL, true):
        return "prefill_q4_k";
    default:
        return "prefill_linear";
    }
}

static pln_status emit_portable(pln_cuda_recorder *recorder, pln_cuda_linear *linear) {
    const patch_size size = {.rows = PLN_PORTABLE_ROWS, .warps = PLN_PORTABLE_WARPS};
    linear->stage_bytes = pln_cuda_stage_bytes(linear, 2 * size.warps, size.rows, PLN_ROW_PADDING);
    return pln_cuda_emit(recorder, &(pln_cuda_launch){.module = "prefill_linear",
                                                      .function = "prefill_linear",
                                                      .grid = {count_patches(linear, &size)},
                                                      .threads = size.warps * 32,
                                                      .shared_bytes = 2 * linear->stage_bytes,
                                                      .arguments = linear});
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    if (kernel->product.norm.op != PLN_OP_NONE)
        return "in prefill a separate norm is faster";
    return pln_cuda_linear_problem(&kernel->product);
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->product.x;
    pln_cuda_mapped_linear mapped = {.linear = pln_cuda_linear_of(&kernel->product)};
    if (!recorder->card->is_hopper || !can_be_mapped(x))
        return emit_portable(recorder, &mapped.linear);
    const patch_size *size = choose_patch_size(recorder->card, &mapped.linear);
    return emit_patches(recorder, x, size, size->module, hopper_function(&mapped.linear), &mapped);
}

const pln_cuda_lowering pln_cuda_prefill_linear = {.refuses = refuses, .emit = emit};

/* Parts must share their weight, so that fusing cannot change which kernel serves it. */
static const char *refuses_plain(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    for (int i = 0; i < product->part_count; i++) {
        if (product->parts[i].gate || product->parts[i].weight != product->parts[0].weight)
            return "a product of plain bf16 tensors takes one weight";
    }
    return refuses(card, kernel);
}

static pln_status emit_plain(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->product.x, *weight = kernel->product.parts[0].weight;
    if (!recorder->card->is_hopper || !can_be_mapped(x) || !can_be_mapped(weight))
        return pln_cuda_lower_f32_product.emit(recorder, kernel);
    pln_cuda_mapped_linear mapped = {.linear = pln_cuda_linear_of(&kernel->product)};
    pln_status status = map_matrix(mapped.weight_map, weight, PLN_TILE_COLUMNS);
    if (status != PLN_OK)
        return status;
    const char *function = kernel->main.op == PLN_OP_MATMUL ? "plain_matmul" : "plain_linear";
    return emit_patches(recorder, x, &patch_sizes[0], "plain_product_hopper", function, &mapped);
}

const pln_cuda_lowering pln_cuda_plain_product = {.refuses = refuses_plain, .emit = emit_plain};

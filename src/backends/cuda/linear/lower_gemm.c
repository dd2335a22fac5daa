/* Launching gemm.cuh: for packed weights, for experts, and for plain bf16 tensors. */
#include "backends/cuda/device/driver.h"
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/linear/gemm_plan.h"

/* Describes a bf16 matrix to TMA, in boxes of `box_rows` by 64. */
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

static bool can_be_mapped(const pln_cuda_card *card, const pln_buffer *matrix) {
    return card->is_hopper && matrix->address % 16 == 0 && pln_cuda_columns(matrix) % 8 == 0;
}

static pln_status emit_plan(pln_cuda_recorder *recorder, const pln_kernel *kernel,
                            pln_gemm_plan *plan, const char *function) {
    pln_cuda_gemm *args = &plan->args;
    args->partials = args->uses_mailboxes ? (float *)(void *)recorder->workspace->mailboxes
                                          : (float *)(uintptr_t)kernel->scratch;
    args->counters = recorder->workspace->counters;
    args->is_x_mapped = can_be_mapped(recorder->card, kernel->product.x);
    pln_status status =
        args->is_x_mapped ? map_matrix(args->x_map, kernel->product.x, plan->kernel->rows) : PLN_OK;
    if (status != PLN_OK)
        return status;
    pln_cuda_launch launch = pln_gemm_launch(recorder->card, plan);
    launch.function = function ? function : launch.function, launch.arguments = args;
    return pln_cuda_emit(recorder, &launch);
}

static bool can_share_tiles(const pln_cuda_part *a, const pln_cuda_part *b) {
    return a->segments == b->segments && a->weight.kblock_tiles == b->weight.kblock_tiles;
}

/* Takes out of `rest` the parts that one launch can serve together with its first. */
static pln_cuda_linear take_parts(pln_cuda_linear *rest) {
    pln_cuda_linear taken = *rest;
    int count = rest->part_count;
    taken.part_count = 1, rest->part_count = 0;
    for (int i = 1; i < count; i++) {
        pln_cuda_linear *to = can_share_tiles(&taken.parts[0], &rest->parts[i]) ? &taken : rest;
        to->parts[to->part_count++] = rest->parts[i];
    }
    return taken;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    if (kernel->product.norm.op != PLN_OP_NONE)
        return "with this many rows a separate norm is faster";
    return pln_cuda_linear_problem(&kernel->product);
}

static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    size_t bytes = 0;
    for (pln_cuda_linear rest = pln_cuda_linear_of(&kernel->product); rest.part_count;) {
        pln_cuda_linear linear = take_parts(&rest);
        bytes = pln_max(bytes, pln_plan_gemm(card, &linear).scratch_bytes);
    }
    return bytes;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_status status = PLN_OK;
    pln_cuda_linear rest = pln_cuda_linear_of(&kernel->product);
    while (rest.part_count && status == PLN_OK) {
        pln_cuda_linear linear = take_parts(&rest);
        pln_gemm_plan plan = pln_plan_gemm(recorder->card, &linear);
        status = emit_plan(recorder, kernel, &plan, NULL);
    }
    return status;
}

const pln_cuda_lowering pln_cuda_gemm_linear = {refuses, scratch_bytes, emit};

pln_status pln_cuda_emit_grouped_gemm(pln_cuda_recorder *recorder, const pln_cuda_linear *linear,
                                      int64_t choices, int experts, pln_cuda_groups groups) {
    pln_gemm_plan plan = pln_plan_grouped_gemm(recorder->card, linear, choices, experts);
    plan.args.groups = groups;
    pln_cuda_launch launch = pln_gemm_launch(recorder->card, &plan);
    launch.arguments = &plan.args;
    return pln_cuda_emit(recorder, &launch);
}

/* Parts must share their weight, so that fusing cannot change which kernel serves it. */
static const char *refuses_plain(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    for (int i = 0; i < product->part_count; i++) {
        if (product->parts[i].gate || product->parts[i].weight != product->parts[0].weight)
            return "a product of plain bf16 tensors takes one weight";
    }
    if (product->norm.op != PLN_OP_NONE)
        return "a product of plain bf16 tensors has no prologue";
    return refuses(card, kernel);
}

static pln_status emit_plain(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_buffer *x = kernel->product.x, *weight = kernel->product.parts[0].weight;
    if (!can_be_mapped(recorder->card, x) || !can_be_mapped(recorder->card, weight))
        return pln_cuda_lower_f32_product.emit(recorder, kernel);
    pln_cuda_linear linear = pln_cuda_linear_of(&kernel->product);
    pln_gemm_plan plan = pln_plan_plain_gemm(recorder->card, &linear);
    pln_status status = map_matrix(plan.args.weight_map, weight, PLN_TILE_COLUMNS);
    const char *function =
        kernel->main.op == PLN_OP_MATMUL ? "gemm_plain_matmul" : "gemm_plain_linear";
    return status == PLN_OK ? emit_plan(recorder, kernel, &plan, function) : status;
}

const pln_cuda_lowering pln_cuda_plain_product = {.refuses = refuses_plain, .emit = emit_plain};

/* What the shaders of this folder take. It is both C and GLSL. */
#ifndef PLANISH_VULKAN_PRODUCT_ARGUMENTS_H
#define PLANISH_VULKAN_PRODUCT_ARGUMENTS_H

#include "backends/vulkan/device/arguments.h"

PLN_VK_BEGIN_STRUCTS

PLN_VK_STRUCT(pln_vk_part) {
    pln_vk_weight weight, up_weight;
    pln_vk_array result;
    pln_vk_epilogue epilogue;
    uint64_t bias, up_bias; /* of experts; each may be 0 */
    float gate_scalar, unused;
    uint32_t first_row, columns; /* the weight's rows, which are the result's columns */
    uint32_t first_tile;         /* among the tiles of columns of all parts */
    int32_t dtype;
    int32_t gate;       /* a step's code, or 0 */
    int32_t is_aligned; /* the weights are packed, and the first row starts a panel */
};

/* The rows of x come in batches, each with a matrix of its own; an expert's rows are listed. */
PLN_VK_STRUCT(pln_vk_product_arguments) {
    pln_vk_array x;
    pln_vk_norm norm;
    uint64_t experts; /* or 0 */
    uint64_t order;   /* the choices, sorted by expert */
    uint64_t tiles;   /* for each tile of those: the expert, the first and the count */
    uint64_t halves;  /* x in f16, as halves.glsl lays it out */
    uint64_t scales;  /* what each row of those must be multiplied by */
    uint32_t rows, batch_rows, columns, row_tiles;
    uint32_t expert_count, choices_an_input, part_count;
    int32_t input_dtype;
    uint32_t grouping, segments;
    pln_vk_part parts[PLN_VK_MAX_PARTS];
    uint32_t choosable, unused; /* for the host: fewer than the experts, in an expert cache */
};

/* How rows are grouped into tiles, which is trait Z. */
#define PLN_VK_BY_BATCH 0
#define PLN_VK_BY_CHOICE 1 /* each choice of an expert is a tile */
#define PLN_VK_BY_EXPERT 2

/* Where a row's largest element lies in f16: near the top, unless sums are made in f16 too. */
#define PLN_VK_MATRIX_BINADE 14
#define PLN_VK_TILED_BINADE 2

#define PLN_VK_STEP_COLUMNS 128
#define PLN_VK_PRODUCT_COLUMNS 128
#define PLN_VK_PRODUCT_ROWS 64
#define PLN_VK_MAX_EXPERTS 4095

PLN_VK_END_STRUCTS

#endif

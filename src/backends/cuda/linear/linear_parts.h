/* What the lowerings of the tensor-core linears share. */
#ifndef PLANISH_CUDA_LINEAR_PARTS_H
#define PLANISH_CUDA_LINEAR_PARTS_H

#include "backends/cuda/device/launch.h"
#include "backends/cuda/linear/linear_arguments.h"

/* Why neither phase's kernel could run this product, or NULL. */
const char *pln_cuda_linear_problem(const pln_product_kernel *product);

/* The arguments, but for the blocks and the stages. */
pln_cuda_linear pln_cuda_linear_of(const pln_product_kernel *product);

/* Gives each part one block for every `items` of its items, and returns the total. */
int pln_cuda_deal_items(pln_cuda_linear *linear, int items);

/* The most, over the parts, that `strips` records and their columns of `rows` rows of x take, with
 * `padding` bytes after each row. */
int pln_cuda_stage_bytes(const pln_cuda_linear *linear, int strips, int rows, int padding);

/* A part's format for with_decode_format. */
int pln_cuda_decode_format(const pln_cuda_weight *weight);

#endif

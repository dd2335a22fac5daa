/* What the lowerings of the tensor-core linears share, and what that of experts takes from them. */
#ifndef PLANISH_CUDA_LINEAR_PARTS_H
#define PLANISH_CUDA_LINEAR_PARTS_H

#include "backends/cuda/device/launch.h"
#include "backends/cuda/linear/linear_arguments.h"

/* Why no tensor-core kernel could run this product, or NULL. */
const char *pln_cuda_linear_problem(const pln_product_kernel *product);

/* The arguments, but for the blocks and the stages. */
pln_cuda_linear pln_cuda_linear_of(const pln_product_kernel *product);

/* The name of the kernel that is compiled for the parts' format, or else for every format.
 * gemv.cu has PLN_OWN_FORMATS on every card, and the other files on Hopper. */
const char *pln_cuda_kernel_for(const pln_cuda_linear *linear, bool is_gemm, bool has_own_formats);

/* lower_gemv.c */

pln_cuda_gemv pln_cuda_gemv_of(const pln_product_kernel *product);
const char *pln_cuda_norm_prologue_problem(const pln_product_kernel *product, int most_rows);

/* Sizes a stage for the chains of `warps` warps. */
void pln_cuda_size_gemv_stage(pln_cuda_linear *linear, pln_cuda_part *part, int warps);

/* Sizes the ring, for a block that goes through `stages` and holds `x_rows` of x, and returns the
 * block's launch without its kernel and grid. There are no stages if there is no room. */
pln_cuda_launch pln_cuda_plan_gemv_ring(const pln_cuda_card *card, pln_cuda_gemv *gemv, int stages,
                                        int x_rows);

/* lower_shallow.c */

bool pln_cuda_is_shallow(const pln_kernel *kernel);
pln_status pln_cuda_emit_shallow(pln_cuda_recorder *recorder, const pln_kernel *kernel);

/* lower_gemm.c */

pln_status pln_cuda_emit_grouped_gemm(pln_cuda_recorder *recorder, const pln_cuda_linear *linear,
                                      int64_t choices, int experts, pln_cuda_groups groups);

#endif

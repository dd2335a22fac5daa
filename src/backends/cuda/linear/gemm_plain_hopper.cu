/* Products of plain bf16 tensors. */
#include "backends/cuda/linear/gemm.cuh"

GEMM_KERNEL(_plain_linear, PLN_PLAIN_LINEAR, WARPGROUPS(3), 128, 2, false, 224)
GEMM_KERNEL(_plain_matmul, PLN_PLAIN_MATMUL, WARPGROUPS(3), 128, 2, false, 224)

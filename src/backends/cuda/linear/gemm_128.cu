/* Tiles of 128 rows. */
#include "backends/cuda/linear/gemm.cuh"

FOR_EACH_FORMAT(GEMM_KERNEL, WARPGROUPS(4), 128, 1, false, 0)

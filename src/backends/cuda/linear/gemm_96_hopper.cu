/* Tiles of 96 rows. */
#include "backends/cuda/linear/gemm.cuh"

FOR_EACH_FORMAT(GEMM_KERNEL, WARPGROUPS(4), 96, 1, false, 0)

/* Tiles of 8 rows, in blocks that leave room on the SM for another. */
#include "backends/cuda/linear/gemm.cuh"

FOR_EACH_FORMAT(GEMM_KERNEL, OVERLAPPING, 8, 1, false, 0)

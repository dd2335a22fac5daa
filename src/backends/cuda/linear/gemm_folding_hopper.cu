/* Tiles of 128 rows by 128 outputs, which have registers enough to fold their segments in. */
#include "backends/cuda/linear/gemm.cuh"

FOR_EACH_FORMAT(GEMM_KERNEL, WARPGROUPS(3), 128, 1, true, 224)

/* Tiles of 64 rows. */
#include "backends/cuda/linear/gemm.cuh"

FOR_EACH_FORMAT(GEMM_KERNEL, WARPGROUPS(4), 64, 1, true, (HAS_TMA ? 152 : 0))

/* Tiles of 96 rows. */
#include "backends/cuda/linear/gemm.cuh"

PLN_OWN_FORMATS(GEMM_KERNEL, WARPGROUPS(4), 96, 1, false, 0)

/* Tiles of 128 rows by 256 outputs, which read x from L2 half as often. */
#include "backends/cuda/linear/gemm.cuh"

PLN_OWN_FORMATS(GEMM_KERNEL, WARPGROUPS(3), 128, 2, false, 224)

#include "backends/cuda/linear/gemm.cuh"

FOR_EACH_FORMAT(GEMM_KERNEL, WARPGROUPS(3), 64, 2, false, 0)

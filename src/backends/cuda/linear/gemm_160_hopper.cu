#include "backends/cuda/linear/gemm.cuh"

FOR_EACH_FORMAT(GEMM_KERNEL, WARPGROUPS(4), 160, 1, false, 152)

#include "backends/cuda/linear/gemm.cuh"

FOR_EACH_FORMAT(GEMM_KERNEL, WARPGROUPS(4), 128, 1, false, (HAS_TMA ? 152 : 0))

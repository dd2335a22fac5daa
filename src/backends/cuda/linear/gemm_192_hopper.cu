#include "backends/cuda/linear/gemm.cuh"

PLN_OWN_FORMATS(GEMM_KERNEL, WARPGROUPS(4), 192, 1, false, 152)

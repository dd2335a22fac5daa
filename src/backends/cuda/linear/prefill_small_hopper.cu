/* One size of patch a file, so that they compile side by side and load only when used. */
#include "backends/cuda/linear/prefill_linear_hopper.cuh"

constexpr int ROWS = 32, WARPGROUPS = 1, THREADS = WARPGROUP + WARP, BLOCKS = 2;

HOPPER_LINEAR(prefill_linear, PLN_ANY_FORMAT)
HOPPER_LINEAR(prefill_mlx4, PLN_CUDA_INT4_2_PLN_SCALE_BF16)
HOPPER_LINEAR(prefill_bf16, PLN_CUDA_BF16)
HOPPER_LINEAR(prefill_q4_k, PLN_CUDA_INT4_1_PLN_SCALE_TWO_LEVEL)

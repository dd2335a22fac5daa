/* Products of plain bf16 tensors. */
#include "backends/cuda/linear/prefill_linear_hopper.cuh"

constexpr int ROWS = 128, WARPGROUPS = 2, THREADS = 3 * WARPGROUP, BLOCKS = 1;

HOPPER_LINEAR(plain_linear, PLN_PLAIN_LINEAR)
HOPPER_LINEAR(plain_matmul, PLN_PLAIN_MATMUL)

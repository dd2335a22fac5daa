/* One size of patch a file, so that they compile side by side and load only when used. */
#include "prefill_linear_hopper.cuh"

KERNEL __launch_bounds__(3 * WARPGROUP, 1) prefill_linear(ARGUMENTS pln_cuda_mapped_linear args) {
    HopperLinear<128, 2>::run(args);
}

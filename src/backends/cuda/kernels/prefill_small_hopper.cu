/* One size of patch a file, so that they compile side by side and load only when used. */
#include "prefill_linear_hopper.cuh"

KERNEL __launch_bounds__(WARPGROUP + WARP, 2)
    prefill_linear(ARGUMENTS pln_cuda_mapped_linear args) {
    HopperLinear<32, 1>::run(args);
}

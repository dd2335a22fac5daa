/* The decode linear for runs of up to eight rows. A block has its processor to itself. */
#include "backends/cuda/linear/decode_linear.cuh"

using Linear = DecodeLinear<SumsByRow>;

KERNEL __launch_bounds__(Linear::THREADS, 1) decode_linear(ARGUMENTS pln_cuda_linear args) {
    Linear::run(args);
}

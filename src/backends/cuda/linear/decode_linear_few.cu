/* The decode linear for one or two rows. A block leaves room for one of the next kernel. */
#include "backends/cuda/linear/decode_linear.cuh"

using Linear = DecodeLinear<SumsByLine>;

KERNEL __maxnreg__(96) decode_linear(ARGUMENTS pln_cuda_linear args) {
    Linear::run(args);
}

/* A fast linear of packed weights is a GEMV where that can run, and otherwise a GEMM. */
#include "backends/cuda/linear/linear_parts.h"

static const pln_cuda_lowering *choose(const pln_cuda_card *card, const pln_kernel *kernel) {
    bool has_norm = kernel->product.norm.op != PLN_OP_NONE; /* which only the GEMV can compute */
    return has_norm || !pln_cuda_gemv_linear.refuses(card, kernel) ? &pln_cuda_gemv_linear
                                                                   : &pln_cuda_gemm_linear;
}

static const char *refuses(const pln_cuda_card *card, const pln_kernel *kernel) {
    return choose(card, kernel)->refuses(card, kernel);
}

static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    const pln_cuda_lowering *lowering = choose(card, kernel);
    return lowering->scratch_bytes ? lowering->scratch_bytes(card, kernel) : 0;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    if (pln_cuda_is_shallow(kernel)) /* which rests on addresses, and so is known only now */
        return pln_cuda_emit_shallow(recorder, kernel);
    return choose(recorder->card, kernel)->emit(recorder, kernel);
}

const pln_cuda_lowering pln_cuda_packed_linear = {refuses, scratch_bytes, emit};

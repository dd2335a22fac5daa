/* Which lowering runs each kernel. */
#include "backends/cuda/device/lowerings.h"

static bool is_plain_bf16(const pln_kernel *kernel, const pln_buffer *weight) {
    return kernel->precision == PLN_FAST && kernel->product.input_dtype == PLN_BF16 && weight &&
           weight->dtype == PLN_BF16 && weight->shape.rank == 2;
}

static const pln_cuda_lowering *choose_product(const pln_kernel *kernel) {
    bool is_packed = kernel->product.parts[0].weight->dtype == PLN_PACKED;
    for (int i = 0; i < kernel->product.part_count; i++) {
        const pln_part *part = &kernel->product.parts[i];
        if (is_plain_bf16(kernel, part->weight) || is_plain_bf16(kernel, part->up_weight))
            return &pln_cuda_plain_product;
        is_packed &= part->weight->dtype == PLN_PACKED &&
                     (!part->up_weight || part->up_weight->dtype == PLN_PACKED);
    }
    if (kernel->precision != PLN_FAST || !is_packed)
        return &pln_cuda_lower_f32_product;
    return kernel->phase == PLN_DECODE ? &pln_cuda_decode_linear : &pln_cuda_prefill_linear;
}

static const pln_cuda_lowering *choose_heads(const pln_kernel *kernel) {
    if (kernel->main.op != PLN_OP_CACHE_ATTENTION)
        return &pln_cuda_lower_heads;
    const pln_cache_layout *layout = &kernel->main.params.cache->layout;
    if (kernel->precision == PLN_FAST && kernel->phase == PLN_DECODE && layout->dtype != PLN_F32 &&
        layout->head_size % 8 == 0)
        return &pln_cuda_decode_attention;
    return &pln_cuda_lower_attention;
}

static const pln_cuda_lowering *const plain_lowerings[PLN_OP_COUNT] = {
    [PLN_OP_SOFTMAX] = &pln_cuda_lower_softmax,
    [PLN_OP_ATTENTION] = &pln_cuda_lower_attention,
    [PLN_OP_ROUTE] = &pln_cuda_lower_route,
    [PLN_OP_CONCAT] = &pln_cuda_lower_concat,
    [PLN_OP_GATHER_ROWS] = &pln_cuda_lower_gather_rows,
    [PLN_OP_SCATTER_ROWS] = &pln_cuda_lower_scatter_rows,
    [PLN_OP_SUM] = &pln_cuda_lower_line_sums,
    [PLN_OP_MEAN] = &pln_cuda_lower_line_sums,
    [PLN_OP_CUMSUM] = &pln_cuda_lower_line_sums,
    [PLN_OP_ARGMAX] = &pln_cuda_lower_argmax,
    [PLN_OP_TOP_K] = &pln_cuda_lower_top_k,
    [PLN_OP_PENALIZE] = &pln_cuda_lower_penalize,
    [PLN_OP_SAMPLE] = &pln_cuda_lower_sample,
    [PLN_OP_LOG_PROBABILITIES] = &pln_cuda_lower_log_probabilities,
    [PLN_OP_HADAMARD] = &pln_cuda_lower_hadamard,
    [PLN_OP_RESIZE_BILINEAR] = &pln_cuda_lower_resize,
    [PLN_OP_CUSTOM] = &pln_cuda_lower_custom,
};

const pln_cuda_lowering *pln_cuda_choose_lowering(const pln_kernel *kernel) {
    switch (kernel->kind) {
    case PLN_KERNEL_MAP:
        return &pln_cuda_lower_map;
    case PLN_KERNEL_NORM:
        return &pln_cuda_lower_norm;
    case PLN_KERNEL_EMBED:
        return &pln_cuda_lower_embed;
    case PLN_KERNEL_PRODUCT:
        return choose_product(kernel);
    case PLN_KERNEL_HEADS:
        return choose_heads(kernel);
    case PLN_KERNEL_EXPERTS:
        return &pln_cuda_lower_experts;
    case PLN_KERNEL_COMBINE:
        return &pln_cuda_lower_combine;
    case PLN_KERNEL_CONV:
        return &pln_cuda_lower_conv;
    case PLN_KERNEL_DELTA:
        return &pln_cuda_lower_delta;
    default:
        return plain_lowerings[kernel->main.op];
    }
}

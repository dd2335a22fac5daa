/* Which lowering runs each kernel. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/linear/linear_parts.h"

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
    return &pln_cuda_packed_linear;
}

static const pln_cuda_lowering *choose_heads(const pln_kernel *kernel) {
    if (kernel->main.op != PLN_OP_CACHE_ATTENTION)
        return &pln_cuda_lower_heads;
    return &pln_cuda_lower_attention;
}

static const pln_cuda_lowering *choose_plain(pln_op op) {
    static const pln_cuda_op *const files[] = {pln_cuda_reduction_ops, pln_cuda_row_ops,
                                               pln_cuda_transform_ops, pln_cuda_selection_ops,
                                               pln_cuda_custom_ops,    pln_cuda_collective_ops,
                                               pln_cuda_fetch_ops,     NULL};
    if (op == PLN_OP_ATTENTION)
        return &pln_cuda_lower_attention;
    if (op == PLN_OP_ROUTE)
        return &pln_cuda_lower_route;
    for (const pln_cuda_op *const *file = files; *file; file++) {
        for (const pln_cuda_op *row = *file; row->op != PLN_OP_NONE; row++) {
            if (row->op == op)
                return &row->lowering;
        }
    }
    return NULL;
}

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
        return choose_plain(kernel->main.op);
    }
}

const char *pln_cuda_slow_encoding(const pln_kernel *kernel) {
    if (kernel->kind != PLN_KERNEL_EXPERTS &&
        pln_cuda_choose_lowering(kernel) != &pln_cuda_packed_linear)
        return NULL;
    pln_cuda_linear linear = pln_cuda_linear_of(&kernel->product);
    for (const pln_cuda_part *part = linear.parts; part < linear.parts + linear.part_count;
         part++) {
        if (part->weight.bits < 16 && part->format <= PLN_LAST_GENERAL_FORMAT)
            return "the weight's encoding has no tuned code";
    }
    return NULL;
}

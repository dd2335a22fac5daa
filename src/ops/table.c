#include "ops/define.h"

const pln_op_info *pln_op_info_of(pln_op op) {
    static const pln_op_info *const groups[] = {
        pln_elementwise_ops, pln_norm_ops,       pln_product_ops,   pln_rope_ops,
        pln_attention_ops,   pln_layout_ops,     pln_reduction_ops, pln_selection_ops,
        pln_transform_ops,   pln_custom_ops,     pln_recurrent_ops, pln_experts_ops,
        pln_sampling_ops,    pln_collective_ops, pln_fetch_ops,
    };
    static const pln_op_info input = {.op = PLN_OP_INPUT, .name = "input"};
    static const pln_op_info none = {.name = "none"};
    for (size_t i = 0; i < sizeof groups / sizeof(pln_op_info *); i++) {
        const pln_op_info *info = pln_find_op(groups[i], op);
        if (info)
            return info;
    }
    return op == PLN_OP_INPUT ? &input : &none;
}

const char *pln_op_name(pln_op op) {
    return pln_op_info_of(op)->name;
}

size_t pln_reference_scratch_bytes(const pln_call *call) {
    const pln_op_info *info = pln_op_info_of(call->op);
    return info->scratch_bytes ? info->scratch_bytes(call) : 0;
}

void pln_reference_run(const pln_call *call, const pln_workspace *workspace) {
    const pln_op_info *info = pln_op_info_of(call->op);
    int64_t units = info->units(call);
    for (int64_t unit = 0; unit < units; unit++)
        info->reference(call, unit, workspace);
}

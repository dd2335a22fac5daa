#include "ops/define.h"

const pln_op_info *pln_find_op(const pln_op_info *rows, size_t size, pln_op op) {
    for (size_t i = 0; i < size / sizeof *rows; i++) {
        if (rows[i].op == op)
            return &rows[i];
    }
    return NULL;
}

const pln_op_info *pln_op_info_of(pln_op op) {
    static const pln_op_info *(*const groups[])(pln_op) = {
        pln_elementwise_op, pln_norm_op,      pln_product_op,   pln_rope_op,      pln_attention_op,
        pln_layout_op,      pln_reduction_op, pln_selection_op, pln_transform_op, pln_custom_op,
        pln_recurrent_op,   pln_experts_op,   pln_sampling_op,
    };
    static const pln_op_info input = {.op = PLN_OP_INPUT, .name = "input"};
    static const pln_op_info none = {.name = "none"};
    for (size_t i = 0; i < sizeof groups / sizeof *groups; i++) {
        const pln_op_info *info = groups[i](op);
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

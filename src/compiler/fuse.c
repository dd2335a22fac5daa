/* The order of the patterns, which settles who gets an op that several could take. */
#include "compiler/fuse.h"

#include "compiler/compile.h"

static void apply(pln_ir *ir, void (*pattern)(pln_ir *ir, int group)) {
    for (int group = 0; group < ir->op_count; group++)
        if (ir->groups[group].merged_into == PLN_NO_GROUP)
            pattern(ir, group);
}

void pln_ir_fuse(pln_ir *ir) {
    /* Before epilogues, which would make the gate an operand of one of its linears. */
    apply(ir, pln_fuse_gate);
    /* A bias joins its product before slices split it, and the slices are still lone ops. */
    apply(ir, pln_fuse_product_epilogue);
    pln_fuse_slices(ir);
    apply(ir, pln_fuse_epilogue);
    apply(ir, pln_fuse_sliced_operands);
    apply(ir, pln_fuse_sibling_linears);
    apply(ir, pln_fuse_heads);
    apply(ir, pln_fuse_combine);
    apply(ir, pln_fuse_delta);
    /* Only the adds that no epilogue took are left. */
    apply(ir, pln_fuse_residual_norm);
    if (ir->options.phase != PLN_DECODE)
        return;
    apply(ir, pln_fuse_route_prologue);
    /* By now all the plain linears that read a norm are one kernel. */
    apply(ir, pln_fuse_norm_prologue);
}

/* Launching shallow.cu. */
#include "backends/cuda/linear/linear_parts.h"
#include "backends/cuda/linear/shallow_arguments.h"

enum { DEEPEST = 256, SM_BLOCKS = 16 /* beyond these, a block takes more rows instead */ };

static bool has_f32_pairs(const pln_cuda_step *step) {
    return step->dtype == PLN_F32 && step->operand.address && step->operand.dtype == PLN_F32 &&
           step->operand.address % 8 == 0 && step->row_stride % 2 == 0 && step->column_stride == 1;
}

static bool is_usual(const pln_cuda_part *part) {
    const pln_cuda_step *last = &part->epilogue.steps[1];
    bool is_known =
        last->op == PLN_OP_ADD || last->op == PLN_OP_SILU_MUL || last->op == PLN_OP_GELU_TANH_MUL;
    bool has_usual_steps =
        part->epilogue.count == 1 || (part->epilogue.count == 2 && is_known && has_f32_pairs(last));
    return part->weight.code == PLN_CUDA_F32 && part->dtype == PLN_F32 && !part->gate &&
           part->has_addend && has_usual_steps && !part->skipped && part->columns % 2 == 0 &&
           part->output.dtype != PLN_F16 && part->output.address % 8 == 0;
}

static pln_cuda_linear linear_of(const pln_kernel *kernel) {
    pln_cuda_linear linear = pln_cuda_linear_of(&kernel->product);
    for (int i = 0; i < linear.part_count; i++) {
        pln_cuda_epilogue *epilogue = &linear.parts[i].epilogue;
        if (epilogue->count && epilogue->steps[epilogue->count - 1].op == PLN_OP_CAST)
            epilogue->count--; /* the store rounds just so */
    }
    return linear;
}

bool pln_cuda_is_shallow(const pln_kernel *kernel) {
    const pln_product_kernel *product = &kernel->product;
    int64_t depth = pln_cuda_columns(product->x);
    if (depth > DEEPEST || depth % 2 || product->norm.op != PLN_OP_NONE ||
        pln_cuda_linear_problem(product))
        return false;
    pln_cuda_linear linear = linear_of(kernel);
    bool is_shallow = linear.x.address % 4 == 0;
    for (int i = 0; i < linear.part_count; i++)
        is_shallow &= is_usual(&linear.parts[i]);
    return is_shallow;
}

pln_status pln_cuda_emit_shallow(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    pln_cuda_shallow args = {.linear = linear_of(kernel)};
    int64_t blocks = 0;
    for (int i = 0; i < args.linear.part_count; i++) {
        args.linear.parts[i].first = (int)blocks;
        blocks += pln_ceil_div(args.linear.parts[i].panels, PLN_SHALLOW_WARPS);
    }
    int64_t row_blocks =
        pln_ceil_div((int64_t)SM_BLOCKS * recorder->card->sm_count, pln_max(blocks, 1));
    args.block_rows =
        (int)pln_round_up(pln_ceil_div(args.linear.rows, row_blocks), PLN_SHALLOW_ROWS);
    return pln_cuda_emit(
        recorder,
        &(pln_cuda_launch){.module = "shallow",
                           .function = "shallow",
                           .grid = {blocks, pln_ceil_div(args.linear.rows, args.block_rows)},
                           .threads = PLN_SHALLOW_WARPS * 32,
                           .arguments = &args});
}

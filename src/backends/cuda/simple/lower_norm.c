/* Norms: rows are held in registers where they are aligned and short enough, else streamed. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/simple/norm.cu"

static const struct {
    const char *function;
    int longest, group_rows;
} holders[] = {
    {"norm_1024", 1024, 4},
    {"norm_2048", 2048, 2},
    {"norm_4096", 4096, 1},
    {"norm_8192", 8192, 1},
};

static bool is_in_quads(const pln_cuda_norm_arguments *args) {
    const pln_cuda_array arrays[] = {args->x,        args->residual,    args->sum,
                                     args->output,   args->norm.weight, args->norm.bias,
                                     args->norm.gate};
    bool result = args->length % 4 == 0 && pln_cuda_epilogue_is_in_quads(&args->epilogue);
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        result &= pln_cuda_starts_on_quad(arrays[i]);
    return result;
}

/* The epilogue without a multiplication by one f32 after an add, which then goes to `gain`. */
static pln_cuda_epilogue without_gain(pln_cuda_epilogue epilogue, const float **gain) {
    const pln_cuda_step *last = &epilogue.steps[pln_max(epilogue.count - 1, 0)];
    if (epilogue.count == 2 && epilogue.steps[0].op == PLN_OP_ADD && last->op == PLN_OP_MUL &&
        last->dtype == PLN_F32 && last->operand.dtype == PLN_F32 && !last->row_stride &&
        !last->column_stride) {
        *gain = (const float *)(uintptr_t)last->operand.address;
        epilogue.count--;
    }
    return epilogue;
}

/* The kernel for a usual norm, or NULL. */
static const char *find_usual(const pln_norm_kernel *norm, pln_cuda_norm_arguments *args) {
    const pln_buffer *weight = norm->norm.weight;
    pln_cuda_norm_arguments plain = *args;
    plain.epilogue = without_gain(args->epilogue, &args->gain);
    bool is_usual = norm->norm.op == PLN_OP_RMS_NORM && args->x.dtype == PLN_F32 && weight &&
                    weight->is_steady && weight->dtype == PLN_F32 && !norm->residual &&
                    !args->norm.bias.address && !args->norm.gate.address && is_in_quads(&plain) &&
                    args->output.dtype != PLN_F16 &&
                    pln_cuda_only_adds(&plain.epilogue, args->rows, args->length, &args->addend);
    if (!is_usual || args->length <= 512 || args->length > 8192)
        return NULL;
    return args->length <= 2048   ? "usual_norm_2048"
           : args->length <= 4096 ? "usual_norm_4096"
                                  : "usual_norm_8192";
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_norm_kernel *norm = &kernel->norm;
    pln_cuda_norm_arguments args = {.x = pln_cuda_array_of(norm->x),
                                    .residual = pln_cuda_array_of(norm->residual),
                                    .sum = pln_cuda_array_of(norm->sum),
                                    .output = pln_cuda_array_of(norm->output),
                                    .input_dtype = norm->input_dtype,
                                    .rows = pln_cuda_rows(norm->x),
                                    .length = pln_cuda_columns(norm->x),
                                    .group_shift = 5,
                                    .norm = pln_cuda_norm_of(&norm->norm),
                                    .epilogue = pln_cuda_epilogue_of(&norm->epilogue)};
    while (1 << args.group_shift < PLN_NORM_THREADS && 4 << args.group_shift < args.length)
        args.group_shift++;

    const char *usual = find_usual(norm, &args);
    if (usual)
        return pln_cuda_emit_blocks(recorder, "norm", usual, args.rows, PLN_NORM_THREADS, &args);
    for (size_t i = 0; i < sizeof holders / sizeof *holders; i++) {
        if (args.length > holders[i].longest || !is_in_quads(&args))
            continue;
        int block_rows = (PLN_NORM_THREADS >> args.group_shift) * holders[i].group_rows;
        return pln_cuda_emit_blocks(recorder, "norm", holders[i].function,
                                    pln_ceil_div(args.rows, block_rows), PLN_NORM_THREADS, &args);
    }
    return pln_cuda_emit_blocks(recorder, "norm", "norm_streamed", args.rows, PLN_NORM_THREADS,
                                &args);
}

const pln_cuda_lowering pln_cuda_lower_norm = {.emit = emit};

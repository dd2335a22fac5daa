#include "backends/cuda/linear/linear_parts.h"

#include "common/encodings.h"
#include "core/shape.h"

_Static_assert((int)PLN_LINEAR_PARTS == (int)PLN_MAX_PARTS, "every part must fit");

enum { MAX_EXTENT = 1 << 30 }; /* so that the kernels can count rows and columns in ints */

static bool have_one_layout(const pln_weight *a, const pln_weight *b) {
    return pln_encodings_pack_alike(&a->encoding, &b->encoding) &&
           a->encoding.multiplier == b->encoding.multiplier;
}

static int segments_of(const pln_buffer *weight) {
    if (weight->dtype != PLN_PACKED || weight->shape.rank != 2)
        return 1;
    const pln_weight *packed = weight->weight;
    return pln_linear_segments(packed->whole_rows ? packed->whole_rows : packed->rows,
                               packed->columns);
}

const char *pln_cuda_linear_problem(const pln_product_kernel *product) {
    if (product->input_dtype != PLN_BF16)
        return "the input is not rounded to bf16";
    if (pln_cuda_rows(product->x) > MAX_EXTENT || pln_cuda_columns(product->x) > MAX_EXTENT)
        return "the input has more than 2^30 rows or columns";
    for (int i = 0; i < product->part_count; i++) {
        const pln_part *part = &product->parts[i];
        if (part->columns > MAX_EXTENT)
            return "the weight has more than 2^30 rows";
        if (part->gate && !have_one_layout(part->weight->weight, part->up_weight->weight))
            return "the gate and up weights differ in encoding";
        if (part->gate && segments_of(part->weight) != segments_of(part->up_weight))
            return "the gate and up weights are summed in different orders";
    }
    return NULL;
}

static bool has_scales(const pln_cuda_weight *weight, pln_scale_type type) {
    if (pln_cuda_is_plain_scaled(weight->code) && weight->multiplier != 1)
        return false;
    return type == PLN_SCALE_FLOAT ? weight->scale_type <= PLN_SCALE_BF16
                                   : weight->scale_type == type;
}

static int format_of(const pln_cuda_weight *weight) {
    if (weight->offsets == PLN_CUDA_BIASES && weight->zero_point)
        return weight->code;
#define MATCH(NAME, CODE, BITS, SHIFT, SCALE_TYPE, OFFSETS)                                        \
    if (weight->code == PLN_CUDA_##CODE && weight->bits == (BITS) &&                               \
        weight->group_shift == (SHIFT) && has_scales(weight, PLN_SCALE_##SCALE_TYPE) &&            \
        weight->offsets == PLN_CUDA_##OFFSETS)                                                     \
        return PLN_FORMAT_##NAME;
    PLN_TUNED_FORMATS(MATCH)
    PLN_GEMV_FORMATS(MATCH)
#undef MATCH
    return weight->code;
}

static bool is_addend(const pln_cuda_step *step, pln_dtype dtype) {
    return step->op == PLN_OP_ADD && step->dtype == dtype && step->operand.dtype == dtype &&
           step->operand.address % 8 == 0 && step->row_stride % 2 == 0 && step->column_stride == 1;
}

static bool is_common(const pln_cuda_part *part) {
    int steps = part->epilogue.count;
    if (steps && part->epilogue.steps[steps - 1].op == PLN_OP_CAST)
        steps--; /* the store rounds just so */
    bool is_f32 =
        part->dtype == PLN_F32 && part->output.dtype != PLN_F16 &&
        (!part->gate || part->gate == PLN_OP_SILU_MUL || part->gate == PLN_OP_GELU_TANH_MUL);
    bool is_bf16 = part->dtype == PLN_BF16 && part->output.dtype == PLN_BF16 && !part->gate;
    return (is_f32 || is_bf16) && steps == part->has_addend && part->output.address % 8 == 0 &&
           part->columns % 2 == 0 && part->skipped % 2 == 0;
}

/* A plain weight is staged like a packed bf16 one. Its "address" counts rows of its tensor map. */
static pln_cuda_weight layout_of(const pln_buffer *weight, int64_t depth) {
    if (weight->dtype == PLN_PACKED)
        return pln_cuda_weight_of(weight->weight, weight->address);
    pln_cuda_weight layout =
        pln_cuda_weight_of(&(pln_weight){.encoding.dense = PLN_BF16, .columns = depth}, 0);
    layout.panel_bytes = PLN_PANEL_ROWS;
    return layout;
}

static void cut_into_segments(const pln_buffer *weight, int64_t depth, pln_cuda_part *part) {
    part->segments = segments_of(weight);
    int kblock_columns = part->weight.kblock_tiles * PLN_TILE_COLUMNS;
    int64_t columns = pln_round_up(pln_ceil_div(depth, part->segments), PLN_SEGMENT_ALIGNMENT);
    part->kblocks = (int)pln_ceil_div(depth, kblock_columns);
    part->segment_kblocks = (int)pln_min(columns / kblock_columns, part->kblocks);
}

static pln_cuda_part part_of(const pln_part *part, int64_t depth) {
    pln_cuda_part result = {
        .weight = layout_of(part->weight, depth),
        .skipped = (int)(part->first_column % PLN_PANEL_ROWS),
        .columns = (int)part->columns,
        .gate = part->gate,
        .gate_scalar = part->gate_scalar,
        .biases = {part->bias ? pln_buffer_data(part->bias) : NULL,
                   part->up_bias ? pln_buffer_data(part->up_bias) : NULL},
        .dtype = part->dtype,
        .output = pln_cuda_array_of(part->output),
        .epilogue = pln_cuda_epilogue_of(&part->epilogue),
    };
    int64_t offset = part->first_column / PLN_PANEL_ROWS * result.weight.panel_bytes;
    result.weight.address += offset;
    result.up_address = part->gate ? part->up_weight->address + offset : 0;
    result.panels = (int)pln_ceil_div(result.skipped + result.columns, PLN_PANEL_ROWS);
    cut_into_segments(part->weight, depth, &result);
    result.format = format_of(&result.weight);
    result.has_addend = result.epilogue.count && is_addend(&result.epilogue.steps[0], part->dtype);
    result.is_common = is_common(&result);
    return result;
}

pln_cuda_linear pln_cuda_linear_of(const pln_product_kernel *product) {
    pln_cuda_linear linear = {
        .x = pln_cuda_array_of(product->x),
        .rows = (int)pln_cuda_rows(product->x),
        .depth = (int)pln_cuda_columns(product->x),
        .part_count = product->part_count,
    };
    for (int i = 0; i < product->part_count; i++)
        linear.parts[i] = part_of(&product->parts[i], linear.depth);
    return linear;
}

const char *pln_cuda_kernel_for(const pln_cuda_linear *linear, bool is_gemm, bool has_own_formats) {
    int format = has_own_formats ? linear->parts[0].format : PLN_ANY_FORMAT;
    for (int i = 1; i < linear->part_count; i++)
        format = linear->parts[i].format == format ? format : PLN_ANY_FORMAT;
#define MATCH(NAME, FORMAT, ...)                                                                   \
    if (format == (FORMAT))                                                                        \
        return is_gemm ? "gemm" #NAME : "gemv" #NAME;
    PLN_OWN_FORMATS(MATCH, )
#undef MATCH
    return is_gemm ? "gemm" : "gemv";
}

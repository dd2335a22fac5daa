/* The Walsh-Hadamard transform, and resizing. */
#include "ops/define.h"
#include "ops/tent.h"

enum { MAX_HADAMARD_SIZE = 8192 };

/* Both references work on one row of doubles. */
static size_t row_scratch(const pln_call *call) {
    return (size_t)pln_shape_columns(&call->inputs[0]->shape) * sizeof(double);
}

static pln_status infer_hadamard(pln_draft *draft) {
    int64_t size = pln_shape_columns(&draft->inputs[0]->shape);
    if (size > MAX_HADAMARD_SIZE || (size & (size - 1)) != 0)
        return PLN_REFUSE("x's last axis is %" PRId64 ", expected a power of two up to %d", size,
                          MAX_HADAMARD_SIZE);
    return pln_infer_same(draft);
}

static void hadamard_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    int64_t size = pln_shape_columns(&call->inputs[0]->shape);
    double *values = workspace->scratch;
    for (int64_t i = 0; i < size; i++)
        values[i] = pln_get(call->inputs[0], row * size + i);
    for (int64_t bit = 1; bit < size; bit *= 2) {
        for (int64_t i = 0; i < size; i++) {
            if (i & bit)
                continue;
            double low = values[i], high = values[i + bit];
            values[i] = low + high;
            values[i + bit] = low - high;
        }
    }
    for (int64_t i = 0; i < size; i++)
        pln_set(call->outputs[0], row * size + i, values[i] / sqrt((double)size));
}

static pln_status infer_resize(pln_draft *draft) {
    const pln_buffer *x = draft->inputs[0];
    int64_t height = draft->outputs[0].shape.dims[0], width = draft->outputs[0].shape.dims[1];
    if (pln_expect_rank("x", x, 3, "[H, W, C]") ||
        pln_expect_range("height", height, 1, INT32_MAX) ||
        pln_expect_range("width", width, 1, INT32_MAX))
        return PLN_ERROR_ARGUMENT;
    draft->outputs[0] =
        (pln_buffer){.dtype = x->dtype, .shape = PLN_SHAPE(height, width, x->shape.dims[2])};
    return PLN_OK;
}

static void resize_pixel(const pln_call *call, int64_t pixel, const pln_workspace *workspace) {
    const pln_buffer *x = call->inputs[0], *out = call->outputs[0];
    int64_t channels = x->shape.dims[2], width = out->shape.dims[1];
    if (pln_shape_equal(&x->shape, &out->shape)) {
        pln_move(out, pixel * channels, x, pixel * channels, channels);
        return;
    }
    pln_tent down = pln_tent_at(call, 0, pixel / width),
             across = pln_tent_at(call, 1, pixel % width);
    double *sums = workspace->scratch, total = 0;
    memset(sums, 0, row_scratch(call));
    for (int64_t row = down.first; row <= down.last; row++) {
        for (int64_t column = across.first; column <= across.last; column++) {
            double weight = pln_tent_weight(&down, row) * pln_tent_weight(&across, column);
            int64_t start = (row * x->shape.dims[1] + column) * channels;
            for (int64_t c = 0; c < channels && weight > 0; c++)
                sums[c] += weight * pln_get(x, start + c);
            total += weight;
        }
    }
    for (int64_t c = 0; c < channels; c++)
        pln_set(out, pixel * channels + c, sums[c] / total);
}

const pln_op_info pln_transform_ops[] = {
    {PLN_OP_HADAMARD,
     "hadamard",
     {PLN_FLOATS("x")},
     .infer = infer_hadamard,
     .units = pln_input_rows,
     .reference = hadamard_row,
     .scratch_bytes = row_scratch},
    {PLN_OP_RESIZE_BILINEAR,
     "resize_bilinear",
     {PLN_FLOATS("x")},
     .infer = infer_resize,
     .units = pln_output_rows,
     .reference = resize_pixel,
     .scratch_bytes = row_scratch},
    {0},
};

pln_value pln_hadamard(pln_graph *g, pln_value x) {
    return PLN_RECORD(g, pln_transform_ops, PLN_OP_HADAMARD, .inputs = {x});
}

pln_value pln_resize_bilinear(pln_graph *g, pln_value x, int64_t height, int64_t width,
                              const pln_resize_options *options) {
    pln_resize_options given = options ? *options : (pln_resize_options){0};
    return PLN_RECORD(g, pln_transform_ops, PLN_OP_RESIZE_BILINEAR, .inputs = {x},
                      .output.shape = PLN_SHAPE(height, width),
                      .params.align_corners = given.align_corners, PLN_OPTIONS_TAIL(given));
}

#include "ops/define.h"

enum { X, POSITIONS, FREQUENCIES, AXES };

static pln_status infer_rope(pln_draft *draft) {
    const pln_buffer *const *in = draft->inputs;
    if (pln_expect_rank("x", in[X], 3, "[rows, heads, size]") ||
        pln_expect_rank("frequencies", in[FREQUENCIES], 1, "[pairs]") ||
        pln_expect_finite("amplitude", draft->params.scalar))
        return PLN_ERROR_ARGUMENT;
    int64_t rows = in[X]->shape.dims[0], pairs = in[FREQUENCIES]->shape.dims[0];
    if (2 * pairs > in[X]->shape.dims[2])
        return PLN_REFUSE("frequencies has %" PRId64 " pairs, too many for heads of size %" PRId64,
                          pairs, in[X]->shape.dims[2]);
    if (in[AXES] && pln_expect_rank("positions", in[POSITIONS], 2, "[axes, rows]"))
        return PLN_ERROR_ARGUMENT;
    pln_shape positions =
        in[AXES] ? PLN_SHAPE(in[POSITIONS]->shape.dims[0], rows) : PLN_SHAPE(rows);
    if (pln_expect_shape("positions", in[POSITIONS], positions) ||
        pln_expect_shape("axes", in[AXES], PLN_SHAPE(pairs)))
        return PLN_ERROR_ARGUMENT;
    if (draft->params.scalar == 0)
        draft->params.scalar = 1;
    return pln_infer_same(draft);
}

static int64_t rope_units(const pln_call *call) {
    return call->inputs[X]->shape.dims[0];
}

/* The product is rounded to f32, as it is where models are trained. */
static float angle_of(const pln_call *call, int64_t row, int64_t pair,
                      const pln_workspace *workspace) {
    const pln_buffer *const *in = call->inputs;
    int32_t axis = in[AXES] ? pln_integers(in[AXES])[pair] : 0;
    if (in[AXES] &&
        !pln_check_index(workspace, PLN_FAULT_ROPE_AXIS, axis, in[POSITIONS]->shape.dims[0]))
        return 0;
    int32_t position = pln_integers(in[POSITIONS])[axis * rope_units(call) + row];
    return (float)position * pln_get(in[FREQUENCIES], pair);
}

static void rope_row(const pln_call *call, int64_t row, const pln_workspace *workspace) {
    const pln_buffer *x = call->inputs[X], *out = call->outputs[0];
    int64_t heads = x->shape.dims[1], size = x->shape.dims[2];
    int64_t pairs = call->inputs[FREQUENCIES]->shape.dims[0];
    pln_move(out, row * heads * size, x, row * heads * size, heads * size);
    for (int64_t pair = 0; pair < pairs; pair++) {
        double angle = angle_of(call, row, pair, workspace);
        double cosine = cos(angle) * call->params.scalar, sine = sin(angle) * call->params.scalar;
        for (int64_t head = 0; head < heads; head++) {
            int64_t first =
                (row * heads + head) * size + (call->params.interleaved ? 2 * pair : pair);
            int64_t second = first + (call->params.interleaved ? 1 : pairs);
            double a = pln_get(x, first), b = pln_get(x, second);
            pln_set(out, first, a * cosine - b * sine);
            pln_set(out, second, b * cosine + a * sine);
        }
    }
}

const pln_op_info pln_rope_ops[] = {
    {PLN_OP_ROPE,
     "rope",
     {PLN_FLOATS("x"), PLN_INTEGERS("positions"), PLN_F32S("frequencies"),
      PLN_OPTIONAL_INTEGERS("axes")},
     .infer = infer_rope,
     .units = rope_units,
     .reference = rope_row,
     .kind = PLN_KERNEL_HEADS},
    {0},
};

pln_value pln_rope(pln_graph *g, pln_value x, pln_value positions, pln_value frequencies,
                   const pln_rope_options *options) {
    pln_rope_options given = options ? *options : (pln_rope_options){0};
    return PLN_RECORD(g, pln_rope_ops, PLN_OP_ROPE,
                      .inputs = {x, positions, frequencies, given.axes},
                      .params = {.scalar = given.amplitude, .interleaved = given.interleaved},
                      PLN_OPTIONS_TAIL(given));
}

#include "models/blocks/linear.h"

static pln_value adapt_all(pln_graph *g, pln_value x, pln_lora lora) {
    return pln_linear(g, pln_linear(g, x, pln_input(g, lora.down)), pln_input(g, lora.up));
}

/* A row's adapter is its one expert. A row with none gets zeros, and so keeps its bits. */
static pln_value adapt_each(pln_graph *g, pln_value x, pln_lora stacks, pln_value chosen,
                            pln_shape shape) {
    pln_value narrow = pln_expert_linear(g, x, pln_input(g, stacks.down), chosen);
    pln_value wide = pln_expert_linear(g, narrow, pln_input(g, stacks.up), chosen);
    wide = pln_reshape(g, wide, PLN_SHAPE(shape.dims[0], -1));
    bool is_padded = pln_tensor_shape(stacks.up).dims[1] > shape.dims[1];
    return is_padded ? pln_slice(g, wide, 1, 0, shape.dims[1]) : wide;
}

pln_value pln_project(const pln_pass *pass, pln_value x, pln_projection projection) {
    pln_graph *g = pass->g;
    pln_value y = pln_linear(g, x, pln_input(g, projection.weight));
    if (projection.bias)
        y = pln_add(g, y, pln_input(g, projection.bias));
    if (projection.adapter.down)
        y = pln_add(g, adapt_all(g, x, projection.adapter), y);
    if (projection.stacks.down && pass->adapters)
        y = pln_add(g, adapt_each(g, x, projection.stacks, *pass->adapters, pln_value_shape(g, y)),
                    y);
    return y;
}

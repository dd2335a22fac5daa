#include "models/blocks/linear.h"

static bool is_stack(const pln_tensor *matrices) {
    return pln_tensor_shape(matrices).rank == 3;
}

/* In a stack, a row's adapter is its one expert. */
static pln_value multiply(const pln_pass *pass, pln_value x, pln_tensor *matrices) {
    pln_graph *g = pass->g;
    if (!is_stack(matrices))
        return pln_linear(g, x, pln_input(g, matrices));
    pln_value chosen = pln_reshape(g, pass->adapters->chosen, PLN_SHAPE(-1, 1));
    return pln_expert_linear(g, x, pln_input(g, matrices), chosen);
}

static pln_value mask_for(const pln_pass *pass, int64_t ranks) {
    pln_pass_adapters *adapters = pass->adapters;
    if (!adapters->masks.index)
        adapters->masks = pln_gather_rows(pass->g, pln_input(pass->g, pass->network->adapter_masks),
                                          adapters->chosen);
    return pln_slice(pass->g, adapters->masks, 1, 0, ranks);
}

/* A x. A row that has chosen no named adapter gets zeros from those, and so keeps its bits. */
static pln_value narrow(const pln_pass *pass, pln_value x, pln_tensor *down, bool is_named) {
    pln_narrowed *latest = is_named ? &pass->adapters->latest_named : &pass->adapters->latest;
    if (latest->down == down && latest->x.index == x.index)
        return latest->result;
    pln_value result = multiply(pass, x, down);
    if (is_named && !is_stack(down))
        result = pln_mul(pass->g, result, mask_for(pass, pln_tensor_shape(down).dims[0]));
    *latest = (pln_narrowed){down, x, result};
    return result;
}

static pln_value adapt(const pln_pass *pass, pln_value x, pln_value y, pln_lora lora,
                       bool is_named) {
    pln_graph *g = pass->g;
    bool is_rounded = lora.first->rounded_down && pass->adapters->precision == PLN_FAST;
    pln_tensor *down = is_rounded ? lora.first->rounded_down : lora.first->down;
    pln_value wide = multiply(pass, narrow(pass, x, down, is_named), lora.up);
    if (is_stack(lora.up)) {
        pln_shape shape = pln_value_shape(g, y);
        wide = pln_reshape(g, wide, PLN_SHAPE(shape.dims[0], -1));
        if (pln_tensor_shape(lora.up).dims[1] > shape.dims[1])
            wide = pln_slice(g, wide, 1, 0, shape.dims[1]);
    }
    return pln_add(g, wide, y);
}

static pln_value sort_once(const pln_pass *pass, pln_value x, const pln_input_order *order) {
    if (!order)
        return x;
    pln_sorted_input *latest = pass->sorted;
    if (latest->order != order || latest->x.index != x.index)
        *latest = (pln_sorted_input){order, x, pln_sort_input(pass->g, x, order)};
    return latest->result;
}

pln_value pln_project(const pln_pass *pass, pln_value x, pln_projection projection) {
    pln_graph *g = pass->g;
    x = pln_gather_parts(pass, x, projection.inputs);
    pln_value sorted = sort_once(pass, x, projection.order); /* adapters take x as it is */
    pln_value y = pln_linear(g, sorted, pln_input(g, projection.weight));
    if (projection.bias)
        y = pln_add(g, y, pln_input(g, projection.bias));
    if (projection.adapter.up)
        y = adapt(pass, x, y, projection.adapter, false);
    if (projection.named.up && pass->adapters->chosen.index)
        y = adapt(pass, x, y, projection.named, true);
    return pln_gather_parts(pass, y, projection.outputs);
}

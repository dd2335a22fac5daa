#include "models/blocks/affine.h"

#include <stdio.h>
#include <string.h>

void pln_want_affine(pln_weight_list *list, const char *parent, const char *name, pln_shape shape,
                     pln_affine *affine) {
    char module[112], weight[128];
    snprintf(module, sizeof module, "%s.%s", parent, name);
    snprintf(weight, sizeof weight, "%s.weight", module);
    const pln_tensor_info *info = pln_expect_tensor(list, weight, shape);
    bool is_linear = shape.rank > 1;
    if (info)
        pln_want(list, (pln_wanted_weight){.info = info,
                                           .slot = &affine->weight,
                                           .packed = is_linear,
                                           .order = is_linear ? &affine->order : NULL});
    pln_want_weight(list, module, "bias", PLN_SHAPE(shape.dims[0]), &affine->bias);
}

pln_value pln_affine_linear(pln_graph *g, pln_value x, pln_affine affine) {
    x = pln_sort_input(g, x, affine.order);
    return pln_add(g, pln_linear(g, x, pln_input(g, affine.weight)), pln_input(g, affine.bias));
}

pln_value pln_affine_norm(pln_graph *g, pln_value x, pln_affine affine, float eps) {
    return pln_layer_norm(g, x, pln_input(g, affine.weight), pln_input(g, affine.bias), eps);
}

pln_activation pln_config_activation(pln_config config, const char *fallback) {
    static const struct {
        const char *name;
        pln_activation op;
    } known[] = {{"gelu", pln_gelu},
                 {"gelu_new", pln_gelu_tanh},
                 {"gelu_pytorch_tanh", pln_gelu_tanh},
                 {"silu", pln_silu}};
    const char *name = pln_config_text(config, "hidden_act", fallback);
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(known[i].name, name) == 0)
            return known[i].op;
    PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "hidden_act \"%.40s\" is not supported", name);
    return NULL;
}

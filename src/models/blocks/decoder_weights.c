/* The names and shapes of the weights in the blocks that decoders share. */
#include "models/blocks/decoder.h"

#include <stdio.h>

typedef struct module_name {
    char text[96];
} module_name;

static module_name in_layer(int layer, const char *module) {
    module_name name;
    snprintf(name.text, sizeof name.text, "model.layers.%d.%.60s", layer, module);
    return name;
}

void pln_want_vector(pln_network *network, int layer, const char *module, const char *member,
                     pln_shape shape, pln_tensor **slot) {
    module_name name = in_layer(layer, module);
    pln_want_values(&network->weights, name.text, member, shape, slot);
}

void pln_want_norm(pln_network *network, int layer, const char *module, int size,
                   pln_tensor **slot) {
    pln_want_vector(network, layer, module, "weight", PLN_SHAPE(size), slot);
}

void pln_want_projection(pln_network *network, int layer, const char *module, pln_shape shape,
                         bool has_bias, pln_projection *slot) {
    module_name name = in_layer(layer, module);
    pln_want_weight(&network->weights, name.text, "weight", shape, &slot->weight);
    if (has_bias)
        pln_want_weight(&network->weights, name.text, "bias", PLN_SHAPE(shape.dims[0]),
                        &slot->bias);
}

void pln_want_mlp(pln_network *network, int layer, const char *module, int experts, int size,
                  pln_mlp *slot) {
    int hidden = network->hidden_size;
    const struct {
        const char *name;
        int outputs, inputs;
        pln_projection *slot;
    } parts[] = {{"gate_proj", size, hidden, &slot->gate},
                 {"up_proj", size, hidden, &slot->up},
                 {"down_proj", hidden, size, &slot->down}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        char name[48];
        snprintf(name, sizeof name, "%.32s.%s", module, parts[i].name);
        pln_shape shape = experts ? PLN_SHAPE(experts, parts[i].outputs, parts[i].inputs)
                                  : PLN_SHAPE(parts[i].outputs, parts[i].inputs);
        pln_want_projection(network, layer, name, shape, network->mlp_bias, parts[i].slot);
    }
}

/* Each head of a gated q_proj is a query and then a gate. Taken apart at load, they are two plain
 * linears, and no step has to slice them. */
static void want_queries(pln_network *network, int index) {
    pln_layer *layer = &network->layers[index];
    int queries = network->heads * network->head_size, copies = network->gated_attention ? 2 : 1;
    pln_want_projection(network, index, "self_attn.q_proj",
                        PLN_SHAPE(copies * queries, network->hidden_size), network->qkv_bias,
                        &layer->query);
    if (!network->gated_attention)
        return;
    pln_want_alternating(&network->weights, &layer->query.weight, network->head_size,
                         &layer->output_gate.weight);
    if (network->qkv_bias)
        pln_want_alternating(&network->weights, &layer->query.bias, network->head_size,
                             &layer->output_gate.bias);
}

void pln_attention_list(pln_network *network, int index) {
    pln_layer *layer = &network->layers[index];
    int hidden = network->hidden_size, size = network->head_size;
    pln_shape keys = PLN_SHAPE(network->cache_heads * size, hidden);
    want_queries(network, index);
    pln_want_projection(network, index, "self_attn.k_proj", keys, network->qkv_bias, &layer->key);
    pln_want_projection(network, index, "self_attn.v_proj", keys, network->qkv_bias, &layer->value);
    if (network->head_norms) {
        pln_want_norm(network, index, "self_attn.q_norm", size, &layer->query_norm);
        pln_want_norm(network, index, "self_attn.k_norm", size, &layer->key_norm);
    }
    pln_want_projection(network, index, "self_attn.o_proj",
                        PLN_SHAPE(hidden, network->heads * size), network->output_bias,
                        &layer->output);
}

void pln_feed_forward_list(pln_network *network, int index) {
    pln_layer *layer = &network->layers[index];
    pln_want_norm(network, index, "post_attention_layernorm", network->hidden_size,
                  &layer->mlp_norm);
    if (layer->has_experts)
        pln_experts_list(network, index);
    else
        pln_want_mlp(network, index, "mlp", 0, network->mlp_size, &layer->mlp);
}

void pln_decoder_list_layer(pln_network *network, int index) {
    pln_want_norm(network, index, "input_layernorm", network->hidden_size,
                  &network->layers[index].attention_norm);
    pln_attention_list(network, index);
    pln_feed_forward_list(network, index);
}

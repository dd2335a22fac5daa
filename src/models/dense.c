/* The dense decoder's maths. Every value is f32: the compiler decides what may be rounded. */
#include "models/dense.h"

static pln_value project(pln_graph *g, pln_value x, pln_projection projection) {
    pln_value y = pln_linear(g, x, pln_input(g, projection.weight));
    return projection.bias ? pln_add(g, y, pln_input(g, projection.bias)) : y;
}

static pln_value norm(const pln_pass *pass, pln_value x, pln_tensor *weight) {
    return pln_rms_norm(pass->g, x, pln_input(pass->g, weight), pass->network->norm_eps, NULL);
}

static pln_value attention(const pln_pass *pass, int index, pln_value x, pln_value frequencies) {
    pln_graph *g = pass->g;
    const pln_network *network = pass->network;
    const pln_layer *layer = &network->layers[index];

    pln_value q = project(g, x, layer->query);
    pln_value k = project(g, x, layer->key);
    pln_value v = project(g, x, layer->value);
    q = pln_reshape(g, q, PLN_SHAPE(-1, network->heads, network->head_size));
    k = pln_reshape(g, k, PLN_SHAPE(-1, network->cache_heads, network->head_size));
    v = pln_reshape(g, v, PLN_SHAPE(-1, network->cache_heads, network->head_size));
    if (network->head_norms) {
        q = norm(pass, q, layer->query_norm);
        k = norm(pass, k, layer->key_norm);
    }
    if (!layer->no_rope) {
        pln_rope_options rope = {.amplitude = network->rope.amplitude};
        q = pln_rope(g, q, pass->rows.positions, frequencies, &rope);
        k = pln_rope(g, k, pass->rows.positions, frequencies, &rope);
    }
    pln_cache_write(g, pass->cache, index, pass->rows, k, v);
    pln_value mixed = pln_cache_attention(g, pass->cache, index, pass->rows, q,
                                          &(pln_attention_options){.window = layer->window});
    mixed = pln_reshape(g, mixed, PLN_SHAPE(-1, network->heads * network->head_size));
    return project(g, mixed, layer->output);
}

static pln_value mlp(pln_graph *g, const pln_layer *layer, pln_value x) {
    pln_value gate = project(g, x, layer->gate);
    pln_value up = project(g, x, layer->up);
    return project(g, pln_silu_mul(g, gate, up), layer->down);
}

pln_value pln_dense_body(const pln_pass *pass, pln_value tokens) {
    pln_graph *g = pass->g;
    const pln_network *network = pass->network;
    pln_value frequencies = pln_input(g, network->rope_frequencies);
    pln_value x = pln_embed(g, pln_input(g, network->embedding), tokens);
    for (int i = 0; i < network->layer_count; i++) {
        const pln_layer *layer = &network->layers[i];
        x = pln_add(g, x, attention(pass, i, norm(pass, x, layer->attention_norm), frequencies));
        x = pln_add(g, x, mlp(g, layer, norm(pass, x, layer->mlp_norm)));
    }
    return x;
}

pln_value pln_dense_head(const pln_pass *pass, pln_value hidden) {
    const pln_network *network = pass->network;
    pln_projection head = {.weight = network->tied ? network->embedding : network->head};
    return project(pass->g, norm(pass, hidden, network->final_norm), head);
}

/* The maths of the blocks that decoders share. */
#include "models/blocks/decoder.h"

pln_value pln_project(pln_graph *g, pln_value x, pln_projection projection) {
    pln_value y = pln_linear(g, x, pln_input(g, projection.weight));
    return projection.bias ? pln_add(g, y, pln_input(g, projection.bias)) : y;
}

pln_value pln_decoder_norm(const pln_pass *pass, pln_value x, pln_tensor *weight) {
    const pln_network *network = pass->network;
    return pln_rms_norm(pass->g, x, pln_input(pass->g, weight), network->norm_eps,
                        &(pln_norm_options){.one_plus_weight = network->offset_norms});
}

pln_value pln_decoder_embed(const pln_pass *pass, pln_value tokens) {
    const pln_image_rows *images = &pass->images;
    pln_value x = pln_embed(pass->g, pln_input(pass->g, pass->network->embedding), tokens);
    return images->planes ? pln_scatter_rows(pass->g, x, images->indices, images->features[0]) : x;
}

/* Text has one position on all three axes, so only a pass with images tells them apart. */
static pln_value rotate(const pln_pass *pass, const pln_layer *layer, pln_value heads) {
    pln_graph *g = pass->g;
    const pln_network *network = pass->network;
    bool has_own = layer->kind == PLN_LAYER_SLIDING && network->sliding_rope.pairs;
    const pln_rope_table *rope = has_own ? &network->sliding_rope : &network->rope;
    pln_rope_options options = {.amplitude = rope->amplitude};
    if (pass->images.planes)
        options.axes = pln_input(g, rope->axes_tensor);
    return pln_rope(g, heads, pass->rope_positions, pln_input(g, rope->tensor), &options);
}

pln_value pln_attention_block(const pln_pass *pass, const pln_layer *layer, pln_value x) {
    pln_graph *g = pass->g;
    const pln_network *network = pass->network;
    int heads = network->heads, size = network->head_size;

    pln_value q = pln_project(g, x, layer->query);
    pln_value k = pln_project(g, x, layer->key);
    pln_value v = pln_project(g, x, layer->value);
    pln_value gate = network->gated_attention ? pln_project(g, x, layer->output_gate) : PLN_NONE;
    q = pln_reshape(g, q, PLN_SHAPE(-1, heads, size));
    k = pln_reshape(g, k, PLN_SHAPE(-1, network->cache_heads, size));
    v = pln_reshape(g, v, PLN_SHAPE(-1, network->cache_heads, size));
    if (network->head_norms) {
        q = pln_decoder_norm(pass, q, layer->query_norm);
        k = pln_decoder_norm(pass, k, layer->key_norm);
    }
    if (!layer->no_rope) {
        q = rotate(pass, layer, q);
        k = rotate(pass, layer, k);
    }
    pln_cache *cache = pass->caches[layer->kind];
    pln_rows rows = pass->rows[layer->kind];
    pln_attention_options options = {.scale = network->score_scale,
                                     .window =
                                         layer->kind == PLN_LAYER_SLIDING ? network->window : 0};
    pln_cache_write(g, cache, layer->cache_layer, rows, k, v);
    pln_value mixed = pln_cache_attention(g, cache, layer->cache_layer, rows, q, &options);
    mixed = pln_reshape(g, mixed, PLN_SHAPE(-1, heads * size));
    if (network->gated_attention)
        mixed = pln_sigmoid_mul(g, gate, mixed);
    return pln_project(g, mixed, layer->output);
}

pln_value pln_mlp_block(const pln_pass *pass, const pln_mlp *mlp, pln_value x) {
    pln_graph *g = pass->g;
    pln_value gate = pln_project(g, x, mlp->gate);
    pln_value up = pln_project(g, x, mlp->up);
    pln_value gated =
        pass->network->gelu ? pln_gelu_tanh_mul(g, gate, up) : pln_silu_mul(g, gate, up);
    return pln_project(g, gated, mlp->down);
}

pln_value pln_add_feed_forward(const pln_pass *pass, int index, pln_value x) {
    const pln_layer *layer = &pass->network->layers[index];
    pln_value normed = pln_decoder_norm(pass, x, layer->mlp_norm);
    return pln_add(pass->g, x,
                   layer->has_experts ? pln_experts_block(pass, layer, normed)
                                      : pln_mlp_block(pass, &layer->mlp, normed));
}

pln_value pln_decoder_body(const pln_pass *pass, pln_value tokens) {
    pln_graph *g = pass->g;
    const pln_image_rows *images = &pass->images;
    pln_value x = pln_decoder_embed(pass, tokens);
    for (int i = 0; i < pass->network->layer_count; i++) {
        const pln_layer *layer = &pass->network->layers[i];
        pln_value normed = pln_decoder_norm(pass, x, layer->attention_norm);
        x = pln_add(g, x, pln_attention_block(pass, layer, normed));
        x = pln_add_feed_forward(pass, i, x);
        if (i + 1 < images->planes) /* features from inside the vision tower */
            x = pln_add(g, x, pln_gather_rows(g, images->features[i + 1], images->indices));
    }
    return x;
}

pln_value pln_network_head(const pln_pass *pass, pln_value hidden) {
    const pln_network *network = pass->network;
    pln_projection head = {.weight = network->tied ? network->embedding : network->head};
    pln_value logits =
        pln_project(pass->g, pln_decoder_norm(pass, hidden, network->final_norm), head);
    return network->logit_cap > 0 ? pln_soft_cap(pass->g, logits, network->logit_cap) : logits;
}

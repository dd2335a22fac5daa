#include "models/blocks/attention.h"

#include "common/arithmetic.h"

int pln_read_window(pln_config config, int usual) {
    const char *key = "sliding_window";
    return pln_config_count(config, key, pln_config_mentions(config, key) ? 0 : usual, INT32_MAX);
}

int pln_read_taps(pln_config config, const char *key, int usual) {
    enum { MAX_TAPS = 8 };
    int taps = pln_config_size(config, key, usual, MAX_TAPS);
    if (taps < 2)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "%s must be at least 2", key);
    return taps;
}

pln_cache_layer pln_declare_attention(pln_planner *p, int window) {
    pln_layer_kind kind = window ? PLN_LAYER_SLIDING : PLN_LAYER_FULL;
    pln_cache_plan *cache = &p->network->caches[kind];
    p->attention_kind = kind;
    cache->window = window;
    cache->layout = (pln_cache_layout){.layers = ++cache->layers,
                                       .heads = p->sizes[PLN_KV_HEADS],
                                       .head_size = p->sizes[PLN_HEAD]};
    uint64_t alive = 2 * ((uint64_t)p->sizes[PLN_QUERIES] + (uint64_t)p->sizes[PLN_KEYS]);
    pln_note_block(p, alive, alive);
    return (pln_cache_layer){kind, cache->layers - 1};
}

pln_cache_layer pln_declare_latent_attention(pln_planner *p, int latent_size) {
    pln_cache_layer layer = pln_declare_attention(p, 0);
    p->network->caches[layer.kind].layout.value_size = latent_size;
    uint64_t alive =
        2 * (uint64_t)p->sizes[PLN_HEADS] * (uint64_t)(p->sizes[PLN_HEAD] + latent_size);
    pln_note_block(p, alive, alive);
    return layer;
}

pln_cache_layer pln_declare_recurrent(pln_planner *p, pln_recurrence recurrence) {
    pln_recurrent_layout state = recurrence.state;
    pln_cache_plan *cache = &p->network->caches[PLN_LAYER_RECURRENT];
    p->recurrent = recurrence;
    cache->key_heads = recurrence.key_heads;
    cache->state = state;
    cache->state.layers = ++cache->layers;
    uint64_t alive = 2 * (uint64_t)state.channels + (uint64_t)state.heads * state.value_size;
    pln_note_block(p, alive, alive);
    return (pln_cache_layer){PLN_LAYER_RECURRENT, cache->layers - 1};
}

pln_cache_layer pln_reuse_attention(pln_planner *p, int layer, int window) {
    pln_layer_kind kind = window ? PLN_LAYER_SLIDING : PLN_LAYER_FULL;
    int count = p->network->caches[kind].layers;
    for (int i = layer; i > 0 && p->layers[i - 1].cached[kind] == count; i--)
        p->layers[i].stays_with_previous = true;
    return (pln_cache_layer){kind, count - 1};
}

int pln_cache_index(const pln_pass *pass, pln_cache_layer layer) {
    const pln_cache_plan *cache = &pass->network->caches[layer.kind];
    return (int)pln_min(layer.index - cache->first, cache->layers - 1);
}

static int64_t rows_of(const pln_pass *pass, pln_value x) {
    return pln_value_shape(pass->g, x).dims[0];
}

pln_value pln_split_heads(const pln_pass *pass, pln_value x, int size) {
    return pln_reshape(pass->g, x, PLN_SHAPE(rows_of(pass, x), -1, size));
}

pln_value pln_join_heads(const pln_pass *pass, pln_value heads) {
    return pln_reshape(pass->g, heads, PLN_SHAPE(rows_of(pass, heads), -1));
}

void pln_remember(const pln_pass *pass, pln_cache_layer layer, pln_value k, pln_value v) {
    pln_cache_write(pass->g, pass->caches[layer.kind], pln_cache_index(pass, layer),
                    pass->rows[layer.kind], k, v);
}

pln_value pln_recall(const pln_pass *pass, pln_cache_layer layer, pln_value q,
                     pln_attention_options options) {
    options.window = pass->network->caches[layer.kind].window;
    return pln_cache_attention(pass->g, pass->caches[layer.kind], pln_cache_index(pass, layer),
                               pass->rows[layer.kind], q, &options);
}

pln_value pln_attend(const pln_pass *pass, pln_cache_layer layer, pln_value q, pln_value k,
                     pln_value v, float scale) {
    pln_remember(pass, layer, k, v);
    return pln_join_heads(pass,
                          pln_recall(pass, layer, q, (pln_attention_options){.scale = scale}));
}

pln_value pln_convolve(const pln_pass *pass, pln_cache_layer layer, pln_value x, pln_tensor *taps) {
    pln_graph *g = pass->g;
    int count = pass->network->caches[layer.kind].state.taps;
    pln_value weight = pln_reshape(g, pln_input(g, taps), PLN_SHAPE(-1, count));
    return pln_causal_conv(g, pass->caches[layer.kind], pln_cache_index(pass, layer),
                           pass->slot_rows, x, weight);
}

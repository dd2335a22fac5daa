/* The settings that decoders share. */
#include "models/blocks/plan.h"

#include "common/arithmetic.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_VOCABULARY = 1 << 24 };

void *pln_new_model(pln_planner *p, size_t size, size_t layer_size) {
    pln_network *network = p->network;
    int layers = network->layer_count ? network->layer_count
                                      : pln_config_size(p->config, "num_hidden_layers",
                                                        PLN_REQUIRED, PLN_MAX_LAYERS);
    if (*p->config.status)
        return NULL;
    network->layer_count = layers;
    network->model = calloc(1, size + (size_t)layers * layer_size);
    if (!network->model)
        *p->config.status = pln_out_of_memory();
    return network->model;
}

static int size_or(int given, int otherwise) {
    return given ? given : otherwise;
}

/* Gemma's configs leave the size out, and MLX conversions of it leave out the table's padding. */
static int read_vocabulary(const pln_planner *p) {
    const pln_tensor_info *table =
        pln_checkpoint_find(p->network->weights.checkpoint, "model.embed_tokens.weight");
    int64_t rows = table && table->shape.rank == 2 ? table->shape.dims[0] : 0;
    int stored = rows <= MAX_VOCABULARY ? (int)rows : 0;
    int given =
        pln_config_size(p->config, "vocab_size", size_or(stored, PLN_REQUIRED), MAX_VOCABULARY);
    return pln_max(given, stored);
}

/* Null means as many as the heads, whatever the family's default. */
static int read_kv_heads(pln_config config, int heads, int usual) {
    const char *key = "num_key_value_heads";
    bool is_usual = usual && heads % usual == 0 && !pln_config_mentions(config, key);
    return pln_config_size(config, key, is_usual ? usual : heads, PLN_MAX_HEADS);
}

void pln_set_heads(pln_planner *p, int kv_heads, int size) {
    int heads = p->sizes[PLN_HEADS];
    if (heads % kv_heads)
        PLN_CONFIG_FAIL(p->config, PLN_ERROR_FORMAT,
                        "num_key_value_heads (%d) does not divide num_attention_heads (%d)",
                        kv_heads, heads);
    if (size < 2 || size % 2 || size > PLN_MAX_ATTENTION_HEAD)
        PLN_CONFIG_FAIL(p->config, PLN_ERROR_UNSUPPORTED,
                        "the head size is %d, and must be even and from 2 to %d", size,
                        PLN_MAX_ATTENTION_HEAD);
    p->sizes[PLN_KV_HEADS] = kv_heads;
    p->sizes[PLN_HEAD] = size;
    p->sizes[PLN_QUERIES] = heads * size;
    p->sizes[PLN_KEYS] = kv_heads * size;
}

void pln_read_sizes(pln_planner *p, pln_size_defaults defaults) {
    pln_network *network = p->network;
    pln_config config = p->config;
    network->vocabulary = read_vocabulary(p);
    network->hidden_size = pln_config_size(config, "hidden_size", PLN_REQUIRED, PLN_MAX_WIDTH);
    network->context_length = pln_config_size(config, "max_position_embeddings",
                                              defaults.context_length, PLN_MAX_CONTEXT_LENGTH);
    int heads = pln_config_size(config, "num_attention_heads",
                                size_or(defaults.heads, PLN_REQUIRED), PLN_MAX_HEADS);
    int kv_heads = read_kv_heads(config, heads, defaults.kv_heads);
    int size =
        pln_config_size(config, "head_dim",
                        size_or(defaults.head_size, network->hidden_size / heads), PLN_MAX_WIDTH);
    p->sizes[PLN_ONE] = 1;
    p->sizes[PLN_VOCABULARY] = network->vocabulary;
    p->sizes[PLN_HIDDEN] = network->hidden_size;
    p->sizes[PLN_HEADS] = heads;
    pln_set_heads(p, kv_heads, size);
}

bool pln_layer_has_type(pln_config config, int layer, const char *type, bool usual) {
    const pln_json *types = pln_json_get(config.json, "layer_types");
    if (!types)
        return usual;
    const char *given =
        pln_json_length(types) ? pln_json_as_text(pln_json_at(types, (size_t)layer)) : NULL;
    bool matches = given && strcmp(given, type) == 0;
    if (!matches && !(given && strcmp(given, "full_attention") == 0))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "layer_types[%d] is neither full_attention nor %s", layer, type);
    return matches;
}

void pln_require_activation(pln_config config, const char *key, const char *name,
                            const char *alias) {
    const char *given = pln_config_text(config, key, name);
    if (strcmp(given, name) != 0 && strcmp(given, alias) != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "%s is \"%.40s\", not \"%s\"", key, given,
                        name);
}

void pln_note_block(pln_planner *p, uint64_t fused, uint64_t unfused) {
    p->network->widest_fused = pln_max(p->network->widest_fused, fused);
    p->network->widest_unfused = pln_max(p->network->widest_unfused, unfused);
}

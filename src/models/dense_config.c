/* The dense decoder's settings and the names of its weights. */
#include "models/dense.h"

#include "support/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LAYERS = 1024, MAX_HEADS = 1024, MAX_WIDTH = 1 << 20, MAX_VOCABULARY = 1 << 24 };

static void read_sizes(pln_network *network, pln_config config, int default_head_size) {
    network->vocabulary = pln_config_size(config, "vocab_size", PLN_REQUIRED, MAX_VOCABULARY);
    network->hidden_size = pln_config_size(config, "hidden_size", PLN_REQUIRED, MAX_WIDTH);
    network->mlp_size = pln_config_size(config, "intermediate_size", PLN_REQUIRED, MAX_WIDTH);
    int heads = pln_config_size(config, "num_attention_heads", PLN_REQUIRED, MAX_HEADS);
    int cache_heads = pln_config_size(config, "num_key_value_heads", heads, MAX_HEADS);
    int size = default_head_size ? default_head_size : network->hidden_size / heads;
    size = pln_config_size(config, "head_dim", size, MAX_WIDTH);
    if (heads % cache_heads)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "num_key_value_heads (%d) does not divide num_attention_heads (%d)",
                        cache_heads, heads);
    if (size < 2 || size % 2 || size > PLN_MAX_HEAD_SIZE)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "the head size is %d, and must be even and from 2 to %d", size,
                        PLN_MAX_HEAD_SIZE);
    network->heads = heads;
    network->cache_heads = cache_heads;
    network->head_size = size;
}

/* Whether two matrices agree at points spread through them. A failure to read counts as a
 * difference, and loading then reports it. */
static bool look_alike(const pln_checkpoint *checkpoint, const pln_tensor_info *a,
                       const pln_tensor_info *b, const pln_network *network) {
    enum { SAMPLES = 8 };
    const pln_shape shapes[] = {a->shape, b->shape};
    for (size_t i = 0; i < 2; i++)
        if (shapes[i].rank != 2 || shapes[i].dims[1] != network->hidden_size)
            return false;
    size_t columns = (size_t)network->hidden_size;
    float *rows = malloc(2 * columns * sizeof *rows);
    bool alike = rows != NULL;
    for (int64_t i = 0; i < SAMPLES && alike; i++) {
        int64_t row = i * (network->vocabulary - 1) / (SAMPLES - 1);
        alike = !pln_checkpoint_read_rows(checkpoint, a->name, row, 1, PLN_F32, rows) &&
                !pln_checkpoint_read_rows(checkpoint, b->name, row, 1, PLN_F32, rows + columns);
        for (size_t column = 0; column < columns && alike; column++)
            alike = rows[column] == rows[columns + column];
    }
    free(rows);
    return alike;
}

/* Some tied checkpoints store the head as well. A copy is not worth its memory, but a head that
 * differs wins over the flag, as it does in transformers. */
static bool is_tied(const pln_network *network, pln_config config) {
    const pln_checkpoint *checkpoint = network->weights.checkpoint;
    const pln_tensor_info *head = pln_checkpoint_find(checkpoint, "lm_head.weight");
    const pln_tensor_info *table = pln_checkpoint_find(checkpoint, "model.embed_tokens.weight");
    if (!pln_config_flag(config, "tie_word_embeddings", !head) || *config.status)
        return false;
    return !head || !table || look_alike(checkpoint, head, table, network);
}

void pln_dense_configure(pln_network *network, pln_config config, pln_dense_defaults defaults) {
    int layers = pln_config_size(config, "num_hidden_layers", PLN_REQUIRED, MAX_LAYERS);
    read_sizes(network, config, defaults.head_size);
    network->norm_eps = (float)pln_config_number(config, "rms_norm_eps", 1e-6);
    const char *activation = pln_config_text(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "hidden_act is \"%.40s\", not \"silu\"",
                        activation);
    network->rope.pairs = network->head_size / 2;
    network->rope.context_length = pln_config_size(config, "max_position_embeddings",
                                                   defaults.context_length, PLN_MAX_CONTEXT_LENGTH);
    pln_rope_configure(&network->rope, config, defaults.rope_theta);
    network->tied = is_tied(network, config);
    if (*config.status)
        return;
    network->layers = calloc((size_t)layers, sizeof *network->layers);
    if (network->layers)
        network->layer_count = layers;
    else
        *config.status = pln_out_of_memory();
}

static bool is_sliding(pln_config config, const json_object *types, int layer) {
    json_object *entry = json_object_array_get_idx(types, (size_t)layer);
    const char *type =
        json_object_is_type(entry, json_type_string) ? json_object_get_string(entry) : "";
    bool sliding = strcmp(type, "sliding_attention") == 0;
    if (!sliding && strcmp(type, "full_attention") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "layer_types[%d] is neither full_attention nor sliding_attention", layer);
    return sliding;
}

void pln_dense_configure_windows(pln_network *network, pln_config config, int first_sliding) {
    int fallback = pln_config_mentions(config, "sliding_window") ? 0 : 4096; /* null is no window */
    int window = pln_config_count(config, "sliding_window", fallback, INT32_MAX);
    const json_object *types = pln_json_array(config.json, "layer_types");
    for (int i = 0; i < network->layer_count; i++)
        if (types ? is_sliding(config, types, i) : i >= first_sliding)
            network->layers[i].window = window;
}

/* Names the modules of one layer. */
typedef struct layer_names {
    pln_weight_list *list;
    int layer;
    char module[96];
} layer_names;

static const char *module_name(layer_names *names, const char *name) {
    snprintf(names->module, sizeof names->module, "model.layers.%d.%s", names->layer, name);
    return names->module;
}

static void want_norm(layer_names *names, const char *name, int size, pln_tensor **slot) {
    pln_want_weight(names->list, module_name(names, name), "weight", PLN_SHAPE(size), slot);
}

static void want_projection(layer_names *names, const char *name, int outputs, int inputs,
                            bool has_bias, pln_projection *slot) {
    const char *module = module_name(names, name);
    pln_want_weight(names->list, module, "weight", PLN_SHAPE(outputs, inputs), &slot->weight);
    if (has_bias)
        pln_want_weight(names->list, module, "bias", PLN_SHAPE(outputs), &slot->bias);
}

static void list_layer(pln_network *network, int index) {
    layer_names names = {.list = &network->weights, .layer = index};
    pln_layer *layer = &network->layers[index];
    int hidden = network->hidden_size, mlp = network->mlp_size, head = network->head_size;
    int queries = network->heads * head, keys = network->cache_heads * head;

    want_norm(&names, "input_layernorm", hidden, &layer->attention_norm);
    want_projection(&names, "self_attn.q_proj", queries, hidden, network->qkv_bias, &layer->query);
    want_projection(&names, "self_attn.k_proj", keys, hidden, network->qkv_bias, &layer->key);
    want_projection(&names, "self_attn.v_proj", keys, hidden, network->qkv_bias, &layer->value);
    if (network->head_norms) {
        want_norm(&names, "self_attn.q_norm", head, &layer->query_norm);
        want_norm(&names, "self_attn.k_norm", head, &layer->key_norm);
    }
    want_projection(&names, "self_attn.o_proj", hidden, queries, network->output_bias,
                    &layer->output);
    want_norm(&names, "post_attention_layernorm", hidden, &layer->mlp_norm);
    want_projection(&names, "mlp.gate_proj", mlp, hidden, network->mlp_bias, &layer->gate);
    want_projection(&names, "mlp.up_proj", mlp, hidden, network->mlp_bias, &layer->up);
    want_projection(&names, "mlp.down_proj", hidden, mlp, network->mlp_bias, &layer->down);
}

void pln_dense_list_weights(pln_network *network) {
    pln_weight_list *list = &network->weights;
    pln_shape table = PLN_SHAPE(network->vocabulary, network->hidden_size);
    pln_want_weight(list, "model.embed_tokens", "weight", table, &network->embedding);
    for (int i = 0; i < network->layer_count; i++)
        list_layer(network, i);
    pln_want_weight(list, "model.norm", "weight", PLN_SHAPE(network->hidden_size),
                    &network->final_norm);
    if (!network->tied)
        pln_want_weight(list, "lm_head", "weight", table, &network->head);
}

/* The settings that decoders share. */
#include "models/blocks/decoder.h"

#include "formats/checkpoint.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LAYERS = 1024, MAX_VOCABULARY = 1 << 24 };

static int size_or(int given, int otherwise) {
    return given ? given : otherwise;
}

/* Gemma's configs leave the size out, and MLX conversions of it leave out the table's padding. */
static int read_vocabulary(const pln_network *network, pln_config config) {
    const pln_tensor_info *table =
        pln_checkpoint_find(network->weights.checkpoint, "model.embed_tokens.weight");
    int64_t rows = table && table->shape.rank == 2 ? table->shape.dims[0] : 0;
    int stored = rows <= MAX_VOCABULARY ? (int)rows : 0;
    int given =
        pln_config_size(config, "vocab_size", size_or(stored, PLN_REQUIRED), MAX_VOCABULARY);
    return given > stored ? given : stored;
}

static void read_sizes(pln_network *network, pln_config config, pln_decoder_defaults defaults) {
    network->vocabulary = read_vocabulary(network, config);
    network->hidden_size = pln_config_size(config, "hidden_size", PLN_REQUIRED, PLN_MAX_WIDTH);
    bool may_lack_mlp = pln_json_get(config.json, "moe_intermediate_size");
    network->mlp_size =
        may_lack_mlp ? pln_config_count(config, "intermediate_size", 0, PLN_MAX_WIDTH)
                     : pln_config_size(config, "intermediate_size", PLN_REQUIRED, PLN_MAX_WIDTH);
    int heads = pln_config_size(config, "num_attention_heads",
                                size_or(defaults.heads, PLN_REQUIRED), PLN_MAX_HEADS);
    int cache_heads = pln_config_size(config, "num_key_value_heads",
                                      size_or(defaults.cache_heads, heads), PLN_MAX_HEADS);
    int size =
        pln_config_size(config, "head_dim",
                        size_or(defaults.head_size, network->hidden_size / heads), PLN_MAX_WIDTH);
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
    /* A multimodal checkpoint has the flag at its root, in its text_config, or in both. */
    pln_config root = {pln_checkpoint_config_json(checkpoint), config.status};
    const char *key = "tie_word_embeddings";
    bool at_root = pln_config_flag(root, key, pln_config_flag(config, key, !head));
    if (!(at_root || pln_config_flag(config, key, false)) || *config.status)
        return false;
    return !head || !table || look_alike(checkpoint, head, table, network);
}

static void check_activation(const pln_network *network, pln_config config) {
    const char *key = network->gelu ? "hidden_activation" : "hidden_act";
    const char *needed = network->gelu ? "gelu_pytorch_tanh" : "silu";
    const char *given = pln_config_text(config, key, needed);
    if (strcmp(given, needed) != 0 && strcmp(given, network->gelu ? "gelu_new" : "swish") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "%s is \"%.40s\", not \"%s\"", key, given,
                        needed);
}

void pln_decoder_configure(pln_network *network, pln_config config, pln_decoder_defaults defaults) {
    int layers = pln_config_size(config, "num_hidden_layers", PLN_REQUIRED, MAX_LAYERS);
    read_sizes(network, config, defaults);
    network->norm_eps = (float)pln_config_number(config, "rms_norm_eps", 1e-6);
    check_activation(network, config);
    network->rope.context_length = pln_config_size(config, "max_position_embeddings",
                                                   defaults.context_length, PLN_MAX_CONTEXT_LENGTH);
    pln_rope_configure(&network->rope, config, network->head_size, defaults.rope);
    network->tied = is_tied(network, config);
    if (*config.status)
        return;
    network->layers = calloc((size_t)layers, sizeof *network->layers);
    if (network->layers)
        network->layer_count = layers;
    else
        *config.status = pln_out_of_memory();
}

static bool has_type(pln_config config, const pln_json *types, int layer, const char *wanted) {
    pln_json *entry = pln_json_at(types, (size_t)layer);
    const char *type = pln_json_is(entry, PLN_JSON_STRING) ? pln_json_as_text(entry) : "";
    bool matches = strcmp(type, wanted) == 0;
    if (!matches && strcmp(type, "full_attention") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "layer_types[%d] is neither full_attention nor %s", layer, wanted);
    return matches;
}

void pln_decoder_configure_kinds(pln_network *network, pln_config config, pln_layer_kind kind,
                                 int first, int interval) {
    const char *type = kind == PLN_LAYER_RECURRENT ? "linear_attention" : "sliding_attention";
    const pln_json *types = pln_json_array(config.json, "layer_types");
    for (int i = 0; i < network->layer_count; i++)
        if (types ? has_type(config, types, i, type)
                  : i >= first && (interval == 0 || (i + 1) % interval != 0))
            network->layers[i].kind = kind;
}

void pln_decoder_configure_windows(pln_network *network, pln_config config, int first,
                                   int interval) {
    int fallback = pln_config_mentions(config, "sliding_window") ? 0 : 4096; /* null is no window */
    network->window = pln_config_count(config, "sliding_window", fallback, INT32_MAX);
    if (network->window)
        pln_decoder_configure_kinds(network, config, PLN_LAYER_SLIDING, first, interval);
}

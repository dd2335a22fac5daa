#include "models/families/bert.h"

#include "formats/checkpoint.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LAYERS = 1024, MAX_SIZE = 1 << 20, MAX_VOCABULARY = 1 << 24, MAX_POSITIONS = 1 << 14 };
enum { NAME_SIZE = 112 };

static void configure(pln_bert *bert, pln_config config, const char *type) {
    bool is_roberta = strcmp(type, "roberta") == 0;
    if (!is_roberta && strcmp(type, "bert") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "the model type \"%.40s\" gives no embeddings (these do: bert, roberta)",
                        type);
    bert->layer_count = pln_config_size(config, "num_hidden_layers", 12, MAX_LAYERS);
    bert->vocabulary =
        pln_config_size(config, "vocab_size", is_roberta ? 50265 : 30522, MAX_VOCABULARY);
    bert->hidden_size = pln_config_size(config, "hidden_size", 768, MAX_SIZE);
    bert->mlp_size = pln_config_size(config, "intermediate_size", 3072, MAX_SIZE);
    bert->heads = pln_config_size(config, "num_attention_heads", 12, MAX_LAYERS);
    bert->types = pln_config_size(config, "type_vocab_size", 2, MAX_SIZE);
    bert->positions = pln_config_size(config, "max_position_embeddings", 512, MAX_POSITIONS);
    bert->padding = is_roberta ? pln_config_count(config, "pad_token_id", 1, MAX_POSITIONS) : -1;
    bert->norm_eps = (float)pln_config_number(config, "layer_norm_eps", 1e-12);
    bert->activation = pln_config_activation(config, "gelu");
    if (bert->hidden_size % bert->heads)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "num_attention_heads must divide hidden_size");
    if (pln_bert_length(bert) < 1)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "pad_token_id leaves no position for a token");
    if (strcmp(pln_config_text(config, "position_embedding_type", "absolute"), "absolute") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "position_embedding_type must be absolute");
    if (pln_config_flag(config, "is_decoder", false))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "is_decoder must be false");
}

static bool has_tensor(const pln_bert *bert, const char *module, const char *member) {
    char name[2 * NAME_SIZE];
    snprintf(name, sizeof name, "%s.%s", module, member);
    return pln_checkpoint_find(bert->weights.checkpoint, name) != NULL;
}

/* Checkpoints that began in TensorFlow still say gamma and beta. */
static void want_norm(pln_bert *bert, const char *parent, const char *name, pln_affine *norm) {
    char module[NAME_SIZE];
    snprintf(module, sizeof module, "%s%s.LayerNorm", parent, name);
    bool is_old = has_tensor(bert, module, "gamma");
    pln_shape shape = PLN_SHAPE(bert->hidden_size);
    pln_want_weight(&bert->weights, module, is_old ? "gamma" : "weight", shape, &norm->weight);
    pln_want_weight(&bert->weights, module, is_old ? "beta" : "bias", shape, &norm->bias);
}

static void list_weights(pln_bert *bert, const char *type) {
    pln_weight_list *list = &bert->weights;
    int width = bert->hidden_size, inner = bert->mlp_size;
    char prefix[16] = "", module[NAME_SIZE / 2];
    if (has_tensor(bert, type, "embeddings.word_embeddings.weight")) /* saved with a head */
        snprintf(prefix, sizeof prefix, "%s.", type);

    snprintf(module, sizeof module, "%sembeddings", prefix);
    pln_want_weight(list, module, "word_embeddings.weight", PLN_SHAPE(bert->vocabulary, width),
                    &bert->token_table);
    pln_want_weight(list, module, "position_embeddings.weight", PLN_SHAPE(bert->positions, width),
                    &bert->position_table);
    pln_want_weight(list, module, "token_type_embeddings.weight", PLN_SHAPE(bert->types, width),
                    &bert->type_table);
    want_norm(bert, module, "", &bert->embedding_norm);
    for (int i = 0; i < bert->layer_count; i++) {
        pln_bert_layer *layer = &bert->layers[i];
        pln_shape square = PLN_SHAPE(width, width);
        snprintf(module, sizeof module, "%sencoder.layer.%d", prefix, i);
        pln_want_affine(list, module, "attention.self.query", square, &layer->query);
        pln_want_affine(list, module, "attention.self.key", square, &layer->key);
        pln_want_affine(list, module, "attention.self.value", square, &layer->value);
        pln_want_affine(list, module, "attention.output.dense", square, &layer->output);
        want_norm(bert, module, ".attention.output", &layer->attention_norm);
        pln_want_affine(list, module, "intermediate.dense", PLN_SHAPE(inner, width), &layer->up);
        pln_want_affine(list, module, "output.dense", PLN_SHAPE(width, inner), &layer->down);
        want_norm(bert, module, ".output", &layer->mlp_norm);
    }
}

pln_status pln_bert_plan(pln_bert *bert, const pln_checkpoint *checkpoint, pln_device *device) {
    pln_status status = PLN_OK;
    pln_config config = {pln_checkpoint_config_json(checkpoint), &status};
    const char *type = pln_config_text(config, "model_type", "");
    bert->weights = (pln_weight_list){.checkpoint = checkpoint, .device = device};
    configure(bert, config, type);
    if (status)
        return pln_fail(status, "config: %s", pln_last_error());
    bert->layers = calloc((size_t)bert->layer_count, sizeof *bert->layers);
    if (!bert->layers)
        return pln_out_of_memory();
    list_weights(bert, type);
    return bert->weights.status;
}

void pln_bert_free(pln_bert *bert) {
    pln_weight_list_free(&bert->weights);
    free(bert->layers);
}

void pln_bert_number_tokens(const pln_bert *bert, const int32_t *tokens, size_t count,
                            int32_t *positions) {
    int32_t latest = bert->padding;
    for (size_t i = 0; i < count; i++)
        positions[i] = tokens[i] == bert->padding ? bert->padding : ++latest;
}

/* Each text has its own products. Packed end to end for pln_attention, a text's sums would be
 * ordered by where it stood, and its bits would depend on its neighbours. */
static pln_value attention(pln_graph *g, const pln_bert *bert, const pln_bert_layer *layer,
                           pln_value x, pln_value mask) {
    pln_shape shape = pln_value_shape(g, x);
    int size = bert->hidden_size / bert->heads;
    pln_shape by_head = PLN_SHAPE(shape.dims[0], shape.dims[1], bert->heads, size);
    pln_value q = pln_reshape(g, pln_affine_linear(g, x, layer->query), by_head);
    pln_value k = pln_reshape(g, pln_affine_linear(g, x, layer->key), by_head);
    pln_value v = pln_reshape(g, pln_affine_linear(g, x, layer->value), by_head);
    q = pln_permute(g, q, PLN_AXES(0, 2, 1, 3));
    k = pln_permute(g, k, PLN_AXES(0, 2, 3, 1));
    v = pln_permute(g, v, PLN_AXES(0, 2, 1, 3));
    pln_value shares = pln_softmax(g, pln_matmul(g, q, k), mask, 1 / sqrtf((float)size));
    pln_value mixed = pln_permute(g, pln_matmul(g, shares, v), PLN_AXES(0, 2, 1, 3));
    return pln_affine_linear(g, pln_reshape(g, mixed, shape), layer->output);
}

pln_value pln_bert_record(pln_graph *g, const pln_bert *bert, pln_value tokens, pln_value positions,
                          pln_value mask) {
    pln_shape shape = pln_value_shape(g, tokens);
    mask = pln_reshape(g, mask, PLN_SHAPE(shape.dims[0], 1, 1, shape.dims[1]));
    pln_value first_type = pln_constant(g, PLN_I32, PLN_SHAPE(1), &(int32_t){0});
    pln_value x = pln_embed(g, pln_input(g, bert->token_table), tokens);
    x = pln_add(g, x, pln_embed(g, pln_input(g, bert->type_table), first_type));
    x = pln_add(g, x, pln_embed(g, pln_input(g, bert->position_table), positions));
    x = pln_affine_norm(g, x, bert->embedding_norm, bert->norm_eps);
    for (int i = 0; i < bert->layer_count; i++) {
        const pln_bert_layer *layer = &bert->layers[i];
        x = pln_add(g, x, attention(g, bert, layer, x, mask));
        x = pln_affine_norm(g, x, layer->attention_norm, bert->norm_eps);
        pln_value inner = bert->activation(g, pln_affine_linear(g, x, layer->up));
        x = pln_add(g, x, pln_affine_linear(g, inner, layer->down));
        x = pln_affine_norm(g, x, layer->mlp_norm, bert->norm_eps);
    }
    return x;
}

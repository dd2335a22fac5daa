/* BERT and its kin: encoders with learned positions and a norm after each residual add. */
#include "models/encoder_family.h"

#include "common/arithmetic.h"
#include "formats/checkpoint.h"
#include "models/blocks/affine.h"
#include "models/families/bert_gguf.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LAYERS = 1024, MAX_SIZE = 1 << 20, MAX_VOCABULARY = 1 << 24, MAX_POSITIONS = 1 << 14 };
enum { NAME_SIZE = 112 };

enum { DISTANCE_BUCKETS = 32 };

/* The families differ in their names, and in how they tell the model where a token stands. */
typedef struct bert_variant {
    const char *prefix; /* of the tensors, in a checkpoint that was saved with a head */
    int vocabulary;     /* if the config is silent */
    bool skips_padding; /* positions start after the padding token's id */
    bool has_distances; /* attention has a learned bias for each distance, and tokens no types */
    const char *query, *key, *value, *output, *attention_norm;
} bert_variant;

#define BERT_NAMES                                                                                 \
    "attention.self.query", "attention.self.key", "attention.self.value",                          \
        "attention.output.dense", ".attention.output"

static const bert_variant BERT = {"bert", 30522, false, false, BERT_NAMES};
static const bert_variant ROBERTA = {"roberta", 50265, true, false, BERT_NAMES};
static const bert_variant XLM_ROBERTA = {"roberta", 30522, true, false, BERT_NAMES};
static const bert_variant MPNET = {"mpnet",
                                   30527,
                                   true,
                                   true,
                                   "attention.attn.q",
                                   "attention.attn.k",
                                   "attention.attn.v",
                                   "attention.attn.o",
                                   ".attention"};

typedef struct bert_layer {
    pln_affine query, key, value, output, attention_norm, up, down, mlp_norm;
} bert_layer;

typedef struct bert_model {
    const bert_variant *variant;
    int layer_count, vocabulary, hidden_size, mlp_size, heads, types;
    int positions;   /* rows of the table */
    int32_t padding; /* RoBERTa numbers positions from this id on; -1 for BERT */
    float norm_eps;
    pln_activation activation;

    pln_weight_list *weights;
    pln_tensor *token_table, *position_table;
    pln_tensor *type_table, *distance_table; /* MPNet has the second in place of the first */
    pln_affine embedding_norm;
    pln_affine pooler, classifier; /* a reranker's */
    bert_layer layers[];
} bert_model;

static int longest_text(const bert_model *bert) {
    return bert->positions - (bert->padding + 1);
}

static void configure(bert_model *bert, pln_config config) {
    const bert_variant *variant = bert->variant;
    bert->layer_count = pln_config_size(config, "num_hidden_layers", 12, MAX_LAYERS);
    bert->vocabulary = pln_config_size(config, "vocab_size", variant->vocabulary, MAX_VOCABULARY);
    bert->hidden_size = pln_config_size(config, "hidden_size", 768, MAX_SIZE);
    bert->mlp_size = pln_config_size(config, "intermediate_size", 3072, MAX_SIZE);
    bert->heads = pln_config_size(config, "num_attention_heads", 12, MAX_LAYERS);
    bert->types =
        variant->has_distances ? 1 : pln_config_size(config, "type_vocab_size", 2, MAX_SIZE);
    bert->positions = pln_config_size(config, "max_position_embeddings", 512, MAX_POSITIONS);
    bert->padding = variant->skips_padding ? 1 : -1;
    if (variant->skips_padding && !variant->has_distances) /* MPNet's is 1, whatever it says */
        bert->padding = pln_config_count(config, "pad_token_id", 1, MAX_POSITIONS);
    bert->norm_eps = (float)pln_config_number(config, "layer_norm_eps", 1e-12);
    bert->activation = pln_config_activation(config, "gelu");
    if (bert->hidden_size % bert->heads)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "num_attention_heads must divide hidden_size");
    if (longest_text(bert) < 1)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "pad_token_id leaves no position for a token");
    if (strcmp(pln_config_text(config, "position_embedding_type", "absolute"), "absolute") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "position_embedding_type must be absolute");
    if (pln_config_flag(config, "is_decoder", false))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "is_decoder must be false");
    if (pln_config_flag(config, "is_causal", false))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "is_causal must be false");
    if (pln_config_size(config, "relative_attention_num_buckets", DISTANCE_BUCKETS, MAX_SIZE) !=
        DISTANCE_BUCKETS)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "relative_attention_num_buckets must be 32");
}

static bool has_tensor(const bert_model *bert, const char *module, const char *member) {
    char name[2 * NAME_SIZE];
    snprintf(name, sizeof name, "%s.%s", module, member);
    return pln_checkpoint_find(bert->weights->checkpoint, name) != NULL;
}

/* Checkpoints that began in TensorFlow still say gamma and beta. */
static void want_norm(bert_model *bert, const char *parent, const char *name, pln_affine *norm) {
    char module[NAME_SIZE];
    snprintf(module, sizeof module, "%s%s.LayerNorm", parent, name);
    bool is_old = has_tensor(bert, module, "gamma");
    pln_shape shape = PLN_SHAPE(bert->hidden_size);
    pln_want_weight(bert->weights, module, is_old ? "gamma" : "weight", shape, &norm->weight);
    pln_want_weight(bert->weights, module, is_old ? "beta" : "bias", shape, &norm->bias);
}

static void want_distances(bert_model *bert, const char *prefix) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%sencoder.relative_attention_bias.weight", prefix);
    const pln_tensor_info *info =
        pln_expect_tensor(bert->weights, name, PLN_SHAPE(DISTANCE_BUCKETS, bert->heads));
    if (info)
        pln_want(bert->weights, (pln_wanted_weight){.info = info, .slot = &bert->distance_table});
}

/* BERT keeps the first of the classifier's two linears as its pooler. */
static void want_classifier(bert_model *bert, const char *prefix) {
    pln_weight_list *list = bert->weights;
    const pln_tensor_info *last = pln_find_classifier(list->checkpoint);
    if (!list->status && last && last->shape.dims[0] != 1)
        list->status = pln_fail(PLN_ERROR_UNSUPPORTED,
                                "the classifier has %lld labels, and a reranker's has one",
                                (long long)last->shape.dims[0]);
    bool is_whole = has_tensor(bert, "classifier", "dense.weight");
    char pooler[NAME_SIZE / 2];
    snprintf(pooler, sizeof pooler, "%spooler", prefix);
    int width = bert->hidden_size;
    pln_want_affine(list, is_whole ? "classifier" : pooler, "dense", PLN_SHAPE(width, width),
                    &bert->pooler);
    const char *module = is_whole ? "classifier.out_proj" : "classifier";
    pln_want_weight(list, module, "weight", PLN_SHAPE(1, width), &bert->classifier.weight);
    pln_want_weight(list, module, "bias", PLN_SHAPE(1), &bert->classifier.bias);
}

static void list_weights(bert_model *bert, const char *prefix) {
    const bert_variant *variant = bert->variant;
    pln_weight_list *list = bert->weights;
    int width = bert->hidden_size, inner = bert->mlp_size;
    char module[NAME_SIZE / 2];
    snprintf(module, sizeof module, "%sembeddings", prefix);
    pln_want_weight(list, module, "word_embeddings.weight", PLN_SHAPE(bert->vocabulary, width),
                    &bert->token_table);
    pln_want_weight(list, module, "position_embeddings.weight", PLN_SHAPE(bert->positions, width),
                    &bert->position_table);
    if (variant->has_distances)
        want_distances(bert, prefix);
    else
        pln_want_weight(list, module, "token_type_embeddings.weight", PLN_SHAPE(bert->types, width),
                        &bert->type_table);
    want_norm(bert, module, "", &bert->embedding_norm);
    for (int i = 0; i < bert->layer_count; i++) {
        bert_layer *layer = &bert->layers[i];
        pln_shape square = PLN_SHAPE(width, width);
        snprintf(module, sizeof module, "%sencoder.layer.%d", prefix, i);
        pln_want_affine(list, module, variant->query, square, &layer->query);
        pln_want_affine(list, module, variant->key, square, &layer->key);
        pln_want_affine(list, module, variant->value, square, &layer->value);
        pln_want_affine(list, module, variant->output, square, &layer->output);
        want_norm(bert, module, variant->attention_norm, &layer->attention_norm);
        pln_want_affine(list, module, "intermediate.dense", PLN_SHAPE(inner, width), &layer->up);
        pln_want_affine(list, module, "output.dense", PLN_SHAPE(width, inner), &layer->down);
        want_norm(bert, module, ".output", &layer->mlp_norm);
    }
}

static pln_status plan(pln_encoder_network *network, bool with_classifier) {
    pln_status status = PLN_OK;
    bert_model sizes = {.variant = network->family->variant, .weights = &network->weights};
    configure(&sizes,
              (pln_config){pln_checkpoint_config_json(network->weights.checkpoint), &status});
    if (status)
        return pln_fail(status, "config: %s", pln_last_error());
    bert_model *bert = calloc(1, sizeof *bert + (size_t)sizes.layer_count * sizeof *bert->layers);
    if (!bert)
        return pln_out_of_memory();
    *bert = sizes;
    network->model = bert;
    network->vocabulary = bert->vocabulary;
    network->hidden_size = bert->hidden_size;
    network->types = bert->types;
    network->longest = longest_text(bert);
    char prefix[16] = "";
    if (has_tensor(bert, bert->variant->prefix, "embeddings.word_embeddings.weight"))
        snprintf(prefix, sizeof prefix, "%s.", bert->variant->prefix);
    list_weights(bert, prefix);
    if (with_classifier)
        want_classifier(bert, prefix);
    return bert->weights->status;
}

static void number_tokens(const void *model, const int32_t *tokens, size_t count,
                          int32_t *positions) {
    const bert_model *bert = model;
    int32_t latest = bert->padding;
    for (size_t i = 0; i < count; i++)
        positions[i] = tokens[i] == bert->padding ? bert->padding : ++latest;
}

/* Each text has its own products. Packed end to end for pln_attention, a text's sums would be
 * ordered by where it stood, and its bits would depend on its neighbours. */
static pln_value attention(pln_graph *g, const bert_model *bert, const bert_layer *layer,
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

/* T5's buckets: half for keys after the query. Of each half, eight are for the distances up to 7,
 * and the rest widen by the root of two. */
static int32_t distance_bucket(int64_t query, int64_t key) {
    int64_t distance = llabs(key - query);
    int32_t bucket = (int32_t)pln_min(distance, 8);
    while (bucket >= 8 && bucket < 15 && distance * distance >= 1 << bucket >> 1)
        bucket++;
    return bucket + (key > query ? DISTANCE_BUCKETS / 2 : 0);
}

/* Makes the i32 [length, length] from which MPNet takes its bias. The others need none. */
static pln_status new_buckets(const void *model, size_t length, pln_tensor **tensor) {
    const bert_model *bert = model;
    if (!bert->distance_table)
        return PLN_OK;
    int32_t *buckets = malloc(length * length * sizeof *buckets);
    if (!buckets)
        return pln_out_of_memory();
    for (size_t i = 0; i < length * length; i++)
        buckets[i] = distance_bucket((int64_t)(i / length), (int64_t)(i % length));
    pln_status status =
        pln_tensor_new(bert->weights->device, PLN_I32, PLN_SHAPE(length, length), buckets, tensor);
    free(buckets);
    return status;
}

/* [heads, length, length] */
static pln_value distance_bias(pln_graph *g, const bert_model *bert, pln_tensor *buckets) {
    pln_value bias = pln_embed(g, pln_input(g, bert->distance_table), pln_input(g, buckets));
    return pln_permute(g, bias, PLN_AXES(2, 0, 1));
}

static pln_value body(pln_graph *g, const void *model, pln_encoder_inputs inputs) {
    const bert_model *bert = model;
    pln_shape shape = pln_value_shape(g, inputs.tokens);
    pln_value mask = pln_reshape(g, inputs.mask, PLN_SHAPE(shape.dims[0], 1, 1, shape.dims[1]));
    pln_value x = pln_embed(g, pln_input(g, bert->token_table), inputs.tokens);
    if (bert->distance_table)
        mask = pln_add(g, mask, distance_bias(g, bert, inputs.table));
    else
        x = pln_add(g, x, pln_embed(g, pln_input(g, bert->type_table), inputs.types));
    x = pln_add(g, x, pln_embed(g, pln_input(g, bert->position_table), inputs.positions));
    x = pln_affine_norm(g, x, bert->embedding_norm, bert->norm_eps);
    for (int i = 0; i < bert->layer_count; i++) {
        const bert_layer *layer = &bert->layers[i];
        x = pln_add(g, x, attention(g, bert, layer, x, mask));
        x = pln_affine_norm(g, x, layer->attention_norm, bert->norm_eps);
        pln_value inner = bert->activation(g, pln_affine_linear(g, x, layer->up));
        x = pln_add(g, x, pln_affine_linear(g, inner, layer->down));
        x = pln_affine_norm(g, x, layer->mlp_norm, bert->norm_eps);
    }
    return x;
}

static pln_value classify(pln_graph *g, const void *model, pln_value x) {
    const bert_model *bert = model;
    x = pln_tanh(g, pln_affine_linear(g, x, bert->pooler));
    return pln_affine_linear(g, x, bert->classifier);
}

#define FUNCTIONS                                                                                  \
    .plan = plan, .number_tokens = number_tokens, .new_table = new_buckets, .body = body,          \
    .classify = classify

const pln_encoder_family pln_bert = {"bert", &BERT, FUNCTIONS, .gguf_architecture = "bert",
                                     .from_gguf = pln_bert_from_gguf};
const pln_encoder_family pln_roberta = {"roberta", &ROBERTA, FUNCTIONS};
const pln_encoder_family pln_xlm_roberta = {"xlm-roberta", &XLM_ROBERTA, FUNCTIONS};
const pln_encoder_family pln_camembert = {"camembert", &XLM_ROBERTA, FUNCTIONS};
const pln_encoder_family pln_mpnet = {"mpnet", &MPNET, FUNCTIONS};

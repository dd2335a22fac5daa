#include "formats/gguf/config.h"

#include <stdio.h>
#include <string.h>

enum { MAX_LIST = 1024 }; /* as many as there may be layers */

/* Keys under the architecture's name. */
static const pln_renaming SETTINGS[] = {
    {"vocab_size", "vocab_size"},
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.causal", "is_causal"},
    {"rope.freq_base", "rope_theta"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"nextn_predict_layers", "mtp_num_hidden_layers"},
    {0},
};

static const pln_renaming ROPE_SETTINGS[] = {
    {"rope.scale_linear", "factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_truncate", "truncate"},
    {0},
};

/* Keys under "tokenizer.ggml". */
static const pln_renaming TOKEN_IDS[] = {
    {"bos_token_id", "bos_token_id"},
    {"eos_token_id", "eos_token_id"},
    {"padding_token_id", "pad_token_id"},
    {0},
};

const char *pln_gguf_architecture(const pln_checkpoint *checkpoint) {
    return pln_gguf_string(pln_checkpoint_key(checkpoint, "general.architecture"), 0, NULL);
}

const pln_gguf_value *pln_gguf_key_under(const pln_checkpoint *checkpoint, const char *prefix,
                                         const char *name) {
    char key[PLN_MAX_NAME_BYTES + 2]; /* longer than any key, so a cut one matches none */
    (void)snprintf(key, sizeof key, "%s.%s", prefix, name);
    return pln_checkpoint_key(checkpoint, key);
}

const pln_gguf_value *pln_gguf_model_key(const pln_checkpoint *checkpoint, const char *name) {
    return pln_gguf_key_under(checkpoint, pln_gguf_architecture(checkpoint), name);
}

int64_t pln_gguf_size(const pln_checkpoint *checkpoint, const char *name) {
    int64_t size = 0;
    pln_gguf_integer(pln_gguf_model_key(checkpoint, name), 0, &size);
    return size > 0 && size <= INT32_MAX ? size : 0;
}

int64_t pln_setting_size(const pln_checkpoint *checkpoint, const char *key) {
    const pln_json *value = pln_json_get(checkpoint->config, key);
    int64_t size = pln_json_is(value, PLN_JSON_INTEGER) ? pln_json_as_integer(value) : 0;
    return size > 0 && size <= INT32_MAX ? size : 0;
}

static bool is_uniform(const pln_gguf_value *value) {
    double first = 0, each = 0;
    pln_gguf_number(value, 0, &first);
    for (size_t i = 1; pln_gguf_number(value, i, &each); i++)
        if (each != first)
            return false;
    return true;
}

static pln_status set_list(const pln_gguf_value *value, pln_json *target, const char *key) {
    pln_json *list = pln_json_new_array();
    PLN_TRY(pln_json_set(target, key, list));
    for (size_t i = 0; i < pln_gguf_count(value) && i < MAX_LIST; i++) {
        pln_json *number;
        PLN_TRY(pln_gguf_number_json(value, i, &number));
        if (number)
            PLN_TRY(pln_json_push(list, number));
    }
    return PLN_OK;
}

pln_status pln_gguf_copy_list(const pln_checkpoint *checkpoint, const char *name, pln_json *target,
                              const char *key) {
    const pln_gguf_value *value = pln_gguf_model_key(checkpoint, name);
    return value ? set_list(value, target, key) : PLN_OK;
}

pln_status pln_gguf_copy_numbers(const pln_checkpoint *checkpoint, const char *prefix,
                                 const pln_renaming *names, pln_json *target) {
    for (const pln_renaming *name = names; name->from; name++) {
        const pln_gguf_value *value = pln_gguf_key_under(checkpoint, prefix, name->from);
        if (pln_gguf_count(value) == 0)
            continue;
        if (!is_uniform(value)) {
            PLN_TRY(set_list(value, target, name->to));
            continue;
        }
        pln_json *number;
        PLN_TRY(pln_gguf_number_json(value, 0, &number));
        if (!number)
            return pln_fail(PLN_ERROR_FORMAT, "%s.%s must be a number", prefix, name->from);
        PLN_TRY(pln_json_set(target, name->to, number));
    }
    return PLN_OK;
}

pln_status pln_gguf_add_layer_types(pln_checkpoint *checkpoint, const char *usual,
                                    const pln_gguf_value *flags, int64_t interval) {
    int64_t layers = pln_setting_size(checkpoint, "num_hidden_layers");
    pln_json *types = pln_json_new_array();
    PLN_TRY(pln_json_set(checkpoint->config, "layer_types", types));
    for (int64_t i = 0; i < layers && i < MAX_LIST; i++) {
        int64_t is_usual = (i + 1) % interval;
        pln_gguf_integer(flags, (size_t)i, &is_usual);
        PLN_TRY(pln_json_push(types, pln_json_new_string(is_usual ? usual : "full_attention")));
    }
    return PLN_OK;
}

pln_status pln_gguf_rope_scaling(pln_checkpoint *checkpoint, pln_json **scaling) {
    *scaling = pln_json_object(checkpoint->config, "rope_scaling");
    if (*scaling)
        return PLN_OK;
    *scaling = pln_json_new_object();
    PLN_TRY(pln_json_set(checkpoint->config, "rope_scaling", *scaling));
    return pln_set_text(*scaling, "rope_type", "default");
}

static pln_status add_rope_scaling(pln_checkpoint *checkpoint, const char *architecture) {
    const char *type =
        pln_gguf_string(pln_gguf_model_key(checkpoint, "rope.scaling.type"), 0, NULL);
    double factor = 0;
    pln_gguf_number(pln_gguf_model_key(checkpoint, "rope.scale_linear"), 0, &factor);
    pln_gguf_number(pln_gguf_model_key(checkpoint, "rope.scaling.factor"), 0, &factor);
    if (!type)
        type = "linear";
    if (strcmp(type, "none") == 0 || (strcmp(type, "linear") == 0 && factor == 0))
        return PLN_OK;
    pln_json *scaling;
    PLN_TRY(pln_gguf_rope_scaling(checkpoint, &scaling));
    PLN_TRY(pln_set_text(scaling, "rope_type", type));
    return pln_gguf_copy_numbers(checkpoint, architecture, ROPE_SETTINGS, scaling);
}

pln_status pln_gguf_make_config(pln_checkpoint *checkpoint) {
    const char *architecture = pln_gguf_architecture(checkpoint);
    if (!architecture)
        return pln_fail(PLN_ERROR_FORMAT, "general.architecture is missing, or is not a string");
    pln_json *config = checkpoint->config = pln_json_new_object();
    if (!config)
        return pln_out_of_memory();
    PLN_TRY(pln_set_text(config, "model_type", architecture));
    PLN_TRY(pln_gguf_copy_numbers(checkpoint, architecture, SETTINGS, config));
    PLN_TRY(add_rope_scaling(checkpoint, architecture));
    return pln_gguf_copy_numbers(checkpoint, "tokenizer.ggml", TOKEN_IDS, config);
}

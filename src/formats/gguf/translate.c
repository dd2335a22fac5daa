/* Makes Hugging Face's config from the keys that llama.cpp's converter writes. A file of an
 * architecture that is not listed here opens too, under its own tensor names. */
#include "formats/gguf/gguf.h"

#include "support/try.h"

#include <stdio.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { MAX_LAYERS = 1024, GEMMA_27B_LAYERS = 62 };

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
    {"rope.freq_base", "rope_theta"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"nextn_predict_layers", "mtp_num_hidden_layers"},
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
};

static const pln_renaming ROPE_SETTINGS[] = {
    {"rope.scale_linear", "factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_truncate", "truncate"},
};

/* Keys under "tokenizer.ggml". */
static const pln_renaming TOKEN_IDS[] = {
    {"bos_token_id", "bos_token_id"},
    {"eos_token_id", "eos_token_id"},
    {"padding_token_id", "pad_token_id"},
};
static const char *const TURN_ENDS[] = {"eos_token_id", "eot_token_id", "eom_token_id"};

/* Keys under "general.sampling". */
static const pln_renaming SAMPLING[] = {
    {"temp", "temperature"},
    {"top_k", "top_k"},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"penalty_repeat", "repetition_penalty"},
};

static const pln_gguf_value *find_key(const pln_checkpoint *checkpoint, const char *prefix,
                                      const char *name) {
    char key[PLN_MAX_NAME_BYTES + 2]; /* longer than any key, so a cut one matches none */
    (void)snprintf(key, sizeof key, "%s.%s", prefix, name);
    return pln_checkpoint_key(checkpoint, key);
}

/* Copies the keys that hold one number. A list, with a number for each layer, is left out. */
static pln_status copy_numbers(const pln_checkpoint *checkpoint, const char *prefix,
                               const pln_renaming *names, size_t count, pln_json *target) {
    for (size_t i = 0; i < count; i++) {
        const pln_gguf_value *value = find_key(checkpoint, prefix, names[i].from);
        if (pln_gguf_count(value) != 1)
            continue;
        pln_json *number;
        pln_status status = pln_gguf_number_json(value, 0, &number);
        if (status == PLN_OK)
            status = number ? pln_json_set(target, names[i].to, number)
                            : pln_fail(PLN_ERROR_FORMAT, "%s.%s must be a number", prefix,
                                       names[i].from);
        if (status != PLN_OK)
            return status;
    }
    return PLN_OK;
}

static pln_status add_rope_scaling(pln_checkpoint *checkpoint, const char *prefix) {
    const char *type = pln_gguf_string(find_key(checkpoint, prefix, "rope.scaling.type"), 0, NULL);
    double factor = 0;
    pln_gguf_number(find_key(checkpoint, prefix, "rope.scale_linear"), 0, &factor);
    pln_gguf_number(find_key(checkpoint, prefix, "rope.scaling.factor"), 0, &factor);
    if (type ? strcmp(type, "none") == 0 : factor == 0)
        return PLN_OK;

    pln_json *scaling = pln_json_new_object();
    pln_status status = pln_json_set(checkpoint->config, "rope_scaling", scaling);
    if (status == PLN_OK)
        status = pln_json_set(scaling, "rope_type", pln_json_new_string(type ? type : "linear"));
    if (status == PLN_OK)
        status = copy_numbers(checkpoint, prefix, ROPE_SETTINGS, COUNT(ROPE_SETTINGS), scaling);
    return status;
}

/* *size stays 0 if the config does not tell. */
static pln_status find_head_size(const pln_json *config, int64_t *size) {
    int64_t hidden = 0, heads = 0;
    pln_status status = pln_json_get_integer(config, "hidden_size", 1, INT32_MAX, &hidden);
    if (status == PLN_OK)
        status = pln_json_get_integer(config, "num_attention_heads", 1, INT32_MAX, &heads);
    *size = heads ? hidden / heads : 0;
    return status == PLN_OK ? pln_json_get_integer(config, "head_dim", 1, INT32_MAX, size) : status;
}

static pln_status set_flag(pln_json *config, const char *key, bool value) {
    return pln_json_set(config, key, pln_json_new_bool(value));
}

/* Settings that GGUF leaves to be seen from the tensors. */
static pln_status add_implied_settings(pln_checkpoint *checkpoint) {
    pln_json *config = checkpoint->config;
    const pln_tensor_info *table = pln_checkpoint_find(checkpoint, "token_embd.weight");
    pln_status status =
        set_flag(config, "tie_word_embeddings", !pln_checkpoint_find(checkpoint, "output.weight"));
    if (status == PLN_OK && table)
        status = pln_json_set(config, "vocab_size", pln_json_new_integer(table->shape.dims[0]));
    if (status == PLN_OK && pln_checkpoint_find(checkpoint, "blk.0.attn_output.bias"))
        status = set_flag(config, "attention_bias", true);
    if (status == PLN_OK && pln_checkpoint_find(checkpoint, "blk.0.ffn_up.bias"))
        status = set_flag(config, "mlp_bias", true);
    return status;
}

static pln_status add_rotary_share(pln_checkpoint *checkpoint, const char *prefix, int64_t head) {
    int64_t rotated;
    if (head == 0 ||
        !pln_gguf_integer(find_key(checkpoint, prefix, "rope.dimension_count"), 0, &rotated))
        return PLN_OK;
    return pln_json_set(checkpoint->config, "partial_rotary_factor",
                        pln_json_new_real((double)rotated / (double)head, false));
}

/* 0 for a key that is absent or is no positive 32-bit integer. */
static int64_t find_size(const pln_checkpoint *checkpoint, const char *prefix, const char *name) {
    int64_t size = 0;
    pln_gguf_integer(find_key(checkpoint, prefix, name), 0, &size);
    return size > 0 && size <= INT32_MAX ? size : 0;
}

static pln_status set_size(pln_json *config, const char *key, int64_t value) {
    return pln_json_set(config, key, pln_json_new_integer(value));
}

/* Layers have the `usual` type where `flags` says so, or else all but every `interval`th. */
static pln_status add_layer_types(pln_json *config, int64_t layers, const char *usual,
                                  const pln_gguf_value *flags, int64_t interval) {
    pln_json *types = pln_json_new_array();
    PLN_TRY(pln_json_set(config, "layer_types", types));
    for (int64_t i = 0; i < layers && i < MAX_LAYERS; i++) {
        int64_t is_usual = (i + 1) % interval;
        pln_gguf_integer(flags, (size_t)i, &is_usual);
        PLN_TRY(pln_json_push(types, pln_json_new_string(is_usual ? usual : "full_attention")));
    }
    return PLN_OK;
}

/* No key says that the chosen experts' shares are renormalised. */
static pln_status add_qwen3_moe_settings(pln_checkpoint *checkpoint, const char *prefix) {
    (void)prefix;
    return set_flag(checkpoint->config, "norm_topk_prob", true);
}

/* No key holds the scale of the scores. It follows from the head size, except in the 27B model. */
static pln_status add_gemma_settings(pln_checkpoint *checkpoint, const char *prefix) {
    pln_json *config = checkpoint->config;
    int64_t layers = find_size(checkpoint, prefix, "block_count");
    int64_t heads = find_size(checkpoint, prefix, "attention.head_count");
    int64_t scalar = find_size(checkpoint, prefix, "attention.key_length");
    if (layers == GEMMA_27B_LAYERS && heads)
        scalar = find_size(checkpoint, prefix, "embedding_length") / heads;
    if (scalar)
        PLN_TRY(set_size(config, "query_pre_attn_scalar", scalar));
    int64_t causal = 1;
    pln_gguf_integer(find_key(checkpoint, prefix, "attention.causal"), 0, &causal);
    PLN_TRY(set_flag(config, "use_bidirectional_attention", !causal));

    const char *key = "attention.sliding_window_pattern"; /* an interval, or a flag a layer */
    const pln_gguf_value *pattern = find_key(checkpoint, prefix, key);
    int64_t interval = find_size(checkpoint, prefix, key);
    if (!find_size(checkpoint, prefix, "attention.sliding_window"))
        return add_layer_types(config, layers, NULL, NULL, 1);
    return add_layer_types(config, layers, "sliding_attention",
                           pln_gguf_count(pattern) > 1 ? pattern : NULL, interval ? interval : 6);
}

/* The converter tiles the value heads, and with them out_proj's columns. Those cannot be put back
 * across quantised blocks, so every tensor keeps that order and the config says so. */
static pln_status add_qwen3_5_settings(pln_checkpoint *checkpoint, const char *prefix) {
    pln_json *config = checkpoint->config;
    int64_t layers = find_size(checkpoint, prefix, "block_count") -
                     find_size(checkpoint, prefix, "nextn_predict_layers");
    int64_t heads = find_size(checkpoint, prefix, "ssm.time_step_rank");
    int64_t interval = find_size(checkpoint, prefix, "full_attention_interval");
    PLN_TRY(set_size(config, "num_hidden_layers", layers));
    PLN_TRY(set_flag(config, "linear_value_heads_tiled", true));
    if (heads)
        PLN_TRY(set_size(config, "linear_value_head_dim",
                         find_size(checkpoint, prefix, "ssm.inner_size") / heads));
    return add_layer_types(config, layers, "linear_attention",
                           find_key(checkpoint, prefix, "attention.recurrent_layers"),
                           interval ? interval : 4);
}

static const pln_architecture ARCHITECTURES[] = {
    {"llama", "llama", .interleaves_heads = true},
    {"gemma3", "gemma3_text", .offsets_norms = true, .norms_outputs = true,
     .add_settings = add_gemma_settings},
    {"qwen2", "qwen2", .add_settings = NULL},
    {"qwen3", "qwen3", .add_settings = NULL},
    {"qwen3moe", "qwen3_moe", .add_settings = add_qwen3_moe_settings},
    {"qwen3vl", "qwen3_vl_text", .add_settings = NULL},
    {"qwen3vlmoe", "qwen3_vl_moe_text", .add_settings = NULL},
    {"qwen35", "qwen3_5_text", .offsets_norms = true, .add_settings = add_qwen3_5_settings},
    {"qwen35moe", "qwen3_5_moe_text", .offsets_norms = true, .add_settings = add_qwen3_5_settings},
};

static pln_status translate_model(pln_checkpoint *checkpoint, const pln_architecture *known) {
    if (pln_checkpoint_key(checkpoint, "prism.hadamard.version"))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "weights with a Hadamard transform folded in are not supported");
    int64_t head;
    pln_status status = find_head_size(checkpoint->config, &head);
    if (status == PLN_OK)
        status = add_rotary_share(checkpoint, known->name, head);
    if (status == PLN_OK)
        status = add_implied_settings(checkpoint);
    if (status == PLN_OK && known->add_settings)
        status = known->add_settings(checkpoint, known->name);
    return status == PLN_OK ? pln_gguf_translate_tensors(checkpoint, known, head) : status;
}

static pln_status make_generation_config(pln_checkpoint *checkpoint) {
    pln_json *generation = checkpoint->generation = pln_json_new_object();
    if (!generation)
        return pln_out_of_memory();
    pln_json *ends = pln_json_new_array();
    pln_status status = pln_json_set(generation, "eos_token_id", ends);
    for (size_t i = 0; status == PLN_OK && i < COUNT(TURN_ENDS); i++) {
        int64_t id;
        if (pln_gguf_integer(find_key(checkpoint, "tokenizer.ggml", TURN_ENDS[i]), 0, &id))
            status = pln_json_push(ends, pln_json_new_integer(id));
    }
    if (status == PLN_OK)
        status =
            copy_numbers(checkpoint, "general.sampling", SAMPLING, COUNT(SAMPLING), generation);
    if (status == PLN_OK && pln_json_member_count(generation) > 1)
        status = set_flag(generation, "do_sample", true);
    return status;
}

static const pln_architecture *find_architecture(const char *name) {
    for (size_t i = 0; i < COUNT(ARCHITECTURES); i++) {
        if (strcmp(ARCHITECTURES[i].name, name) == 0)
            return &ARCHITECTURES[i];
    }
    return NULL;
}

static const char *model_type(const pln_checkpoint *checkpoint, const char *name) {
    int64_t experts = 0;
    pln_gguf_integer(pln_checkpoint_key(checkpoint, "llama.expert_count"), 0, &experts);
    if (strcmp(name, "llama") == 0 && experts > 0)
        return "mixtral";
    const pln_architecture *known = find_architecture(name);
    return known ? known->model_type : name;
}

pln_status pln_gguf_translate(pln_checkpoint *checkpoint) {
    const char *name =
        pln_gguf_string(pln_checkpoint_key(checkpoint, "general.architecture"), 0, NULL);
    if (!name)
        return pln_fail(PLN_ERROR_FORMAT, "general.architecture is missing, or is not a string");
    pln_json *config = checkpoint->config = pln_json_new_object();
    if (!config)
        return pln_out_of_memory();

    const pln_architecture *known = find_architecture(name);
    pln_status status =
        pln_json_set(config, "model_type", pln_json_new_string(model_type(checkpoint, name)));
    if (status == PLN_OK)
        status = copy_numbers(checkpoint, name, SETTINGS, COUNT(SETTINGS), config);
    if (status == PLN_OK)
        status = add_rope_scaling(checkpoint, name);
    if (status == PLN_OK)
        status = copy_numbers(checkpoint, "tokenizer.ggml", TOKEN_IDS, COUNT(TOKEN_IDS), config);
    if (status == PLN_OK && known)
        status = translate_model(checkpoint, known);
    if (status == PLN_OK && strcmp(name, "bert") == 0)
        status = pln_gguf_translate_bert(checkpoint);
    if (status == PLN_OK)
        status = make_generation_config(checkpoint);
    if (status != PLN_OK)
        return status;

    checkpoint->config_text = pln_checkpoint_copy_json(checkpoint, config);
    return checkpoint->config_text ? PLN_OK : pln_out_of_memory();
}

/* Undoes what llama.cpp's converter does to a model's settings, tensor names and row order. A file
 * of an architecture that is not listed here opens too, under its own names. */
#include "formats/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef struct architecture {
    const char *name, *model_type;
    bool interleaves_heads; /* the rows of Q and K are in the order of interleaved RoPE */
    bool renormalises_top_k;
} architecture;

static const architecture ARCHITECTURES[] = {
    {.name = "llama", .model_type = "llama", .interleaves_heads = true},
    {.name = "qwen2", .model_type = "qwen2"},
    {.name = "qwen3", .model_type = "qwen3"},
    {.name = "qwen3moe", .model_type = "qwen3_moe", .renormalises_top_k = true},
};

typedef struct renaming {
    const char *from, *to;
} renaming;

static const renaming MODEL_TENSORS[] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
};

/* Stacks of experts take MLX's names, as Hugging Face has none for gate and up apart. */
static const renaming LAYER_TENSORS[] = {
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "mlp.switch_mlp.gate_proj"},
    {"ffn_up_exps", "mlp.switch_mlp.up_proj"},
    {"ffn_down_exps", "mlp.switch_mlp.down_proj"},
};

/* Keys under the architecture's name. */
static const renaming SETTINGS[] = {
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
};

static const renaming ROPE_SETTINGS[] = {
    {"rope.scale_linear", "factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_truncate", "truncate"},
};

/* Keys under "tokenizer.ggml". */
static const renaming TOKEN_IDS[] = {
    {"bos_token_id", "bos_token_id"},
    {"eos_token_id", "eos_token_id"},
    {"padding_token_id", "pad_token_id"},
};
static const char *const TURN_ENDS[] = {"eos_token_id", "eot_token_id", "eom_token_id"};

/* Keys under "general.sampling". */
static const renaming SAMPLING[] = {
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
                               const renaming *names, size_t count, json_object *target) {
    for (size_t i = 0; i < count; i++) {
        const pln_gguf_value *value = find_key(checkpoint, prefix, names[i].from);
        if (pln_gguf_count(value) != 1)
            continue;
        json_object *number;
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

    json_object *scaling = json_object_new_object();
    pln_status status = pln_json_set(checkpoint->config, "rope_scaling", scaling);
    if (status == PLN_OK)
        status = pln_json_set(scaling, "rope_type", json_object_new_string(type ? type : "linear"));
    if (status == PLN_OK)
        status = copy_numbers(checkpoint, prefix, ROPE_SETTINGS, COUNT(ROPE_SETTINGS), scaling);
    return status;
}

/* *size stays 0 if the config does not tell. */
static pln_status find_head_size(const json_object *config, int64_t *size) {
    int64_t hidden = 0, heads = 0;
    pln_status status = pln_json_get_integer(config, "hidden_size", 1, INT32_MAX, &hidden);
    if (status == PLN_OK)
        status = pln_json_get_integer(config, "num_attention_heads", 1, INT32_MAX, &heads);
    *size = heads ? hidden / heads : 0;
    return status == PLN_OK ? pln_json_get_integer(config, "head_dim", 1, INT32_MAX, size) : status;
}

static pln_status set_flag(json_object *config, const char *key, bool value) {
    return pln_json_set(config, key, json_object_new_boolean(value));
}

/* Settings that GGUF leaves to be seen from the tensors. */
static pln_status add_implied_settings(pln_checkpoint *checkpoint, const architecture *known) {
    json_object *config = checkpoint->config;
    const pln_tensor_info *table = pln_checkpoint_find(checkpoint, "token_embd.weight");
    pln_status status =
        set_flag(config, "tie_word_embeddings", !pln_checkpoint_find(checkpoint, "output.weight"));
    if (status == PLN_OK && table)
        status = pln_json_set(config, "vocab_size", json_object_new_int64(table->shape.dims[0]));
    if (status == PLN_OK && pln_checkpoint_find(checkpoint, "blk.0.attn_output.bias"))
        status = set_flag(config, "attention_bias", true);
    if (status == PLN_OK && pln_checkpoint_find(checkpoint, "blk.0.ffn_up.bias"))
        status = set_flag(config, "mlp_bias", true);
    if (status == PLN_OK && known->renormalises_top_k)
        status = set_flag(config, "norm_topk_prob", true);
    return status;
}

static pln_status add_rotary_share(pln_checkpoint *checkpoint, const char *prefix, int64_t head) {
    int64_t rotated = head;
    pln_gguf_integer(find_key(checkpoint, prefix, "rope.dimension_count"), 0, &rotated);
    if (head == 0 || rotated == head)
        return PLN_OK;
    return pln_json_set(checkpoint->config, "partial_rotary_factor",
                        json_object_new_double((double)rotated / (double)head));
}

/* The new name for a name such as "attn_q.weight", without its suffix; or NULL. */
static const char *find_renaming(const renaming *names, size_t count, const char *name) {
    size_t stem = strcspn(name, ".");
    for (size_t i = 0; i < count; i++) {
        if (strlen(names[i].from) == stem && strncmp(names[i].from, name, stem) == 0)
            return names[i].to;
    }
    return NULL;
}

static pln_status mark_interleaved(pln_stored_tensor *tensor, int64_t head) {
    const pln_shape *shape = &tensor->info.shape;
    if (head < 2 || head % 2 != 0 || shape->dims[0] % head != 0 || shape->rank > 2 ||
        (shape->rank == 1 && tensor->blocks))
        return pln_fail(PLN_ERROR_FORMAT, "%s does not divide into heads of an even size, %" PRId64,
                        tensor->info.name, head);
    tensor->interleaved_head = head;
    return PLN_OK;
}

static pln_status translate_tensor(pln_checkpoint *checkpoint, const architecture *known,
                                   int64_t head, pln_stored_tensor *tensor) {
    const char *name = tensor->info.name, *layer = name + strnlen(name, strlen("blk."));
    int digits = strncmp(name, "blk.", strlen("blk.")) == 0 ? (int)strspn(layer, "0123456789") : 0;
    bool in_layer = digits > 0 && layer[digits] == '.';
    const char *rest = in_layer ? layer + digits + 1 : name;
    const char *stem = in_layer ? find_renaming(LAYER_TENSORS, COUNT(LAYER_TENSORS), rest)
                                : find_renaming(MODEL_TENSORS, COUNT(MODEL_TENSORS), rest);
    if (!stem)
        return PLN_OK;

    bool rotated = strcmp(stem, "self_attn.q_proj") == 0 || strcmp(stem, "self_attn.k_proj") == 0;
    pln_status status =
        rotated && known->interleaves_heads ? mark_interleaved(tensor, head) : PLN_OK;
    if (status != PLN_OK)
        return status;

    const char *suffix = rest + strcspn(rest, ".");
    char renamed[PLN_MAX_NAME_BYTES + 64];
    if (in_layer)
        (void)snprintf(renamed, sizeof renamed, "model.layers.%.*s.%s%s", digits, layer, stem,
                       suffix);
    else
        (void)snprintf(renamed, sizeof renamed, "%s%s", stem, suffix);
    tensor->info.name = pln_checkpoint_copy_text(checkpoint, renamed);
    return tensor->info.name ? PLN_OK : PLN_ERROR_MEMORY;
}

static pln_status translate_model(pln_checkpoint *checkpoint, const architecture *known) {
    int64_t head;
    pln_status status = find_head_size(checkpoint->config, &head);
    if (status == PLN_OK)
        status = add_rotary_share(checkpoint, known->name, head);
    if (status == PLN_OK)
        status = add_implied_settings(checkpoint, known);
    for (size_t i = 0; status == PLN_OK && i < pln_checkpoint_tensor_count(checkpoint); i++)
        status = translate_tensor(checkpoint, known, head, &pln_stored_tensors(checkpoint)[i]);
    return status;
}

static pln_status make_generation_config(pln_checkpoint *checkpoint) {
    json_object *generation = checkpoint->generation = json_object_new_object();
    if (!generation)
        return pln_out_of_memory();
    json_object *ends = json_object_new_array();
    pln_status status = pln_json_set(generation, "eos_token_id", ends);
    for (size_t i = 0; status == PLN_OK && i < COUNT(TURN_ENDS); i++) {
        int64_t id;
        if (pln_gguf_integer(find_key(checkpoint, "tokenizer.ggml", TURN_ENDS[i]), 0, &id))
            status = pln_json_push(ends, json_object_new_int64(id));
    }
    if (status == PLN_OK)
        status =
            copy_numbers(checkpoint, "general.sampling", SAMPLING, COUNT(SAMPLING), generation);
    if (status == PLN_OK && json_object_object_length(generation) > 1)
        status = set_flag(generation, "do_sample", true);
    return status;
}

static const architecture *find_architecture(const char *name) {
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
    const architecture *known = find_architecture(name);
    return known ? known->model_type : name;
}

pln_status pln_gguf_translate(pln_checkpoint *checkpoint) {
    const char *name =
        pln_gguf_string(pln_checkpoint_key(checkpoint, "general.architecture"), 0, NULL);
    if (!name)
        return pln_fail(PLN_ERROR_FORMAT, "general.architecture is missing, or is not a string");
    json_object *config = checkpoint->config = json_object_new_object();
    if (!config)
        return pln_out_of_memory();

    const architecture *known = find_architecture(name);
    pln_status status =
        pln_json_set(config, "model_type", json_object_new_string(model_type(checkpoint, name)));
    if (status == PLN_OK)
        status = copy_numbers(checkpoint, name, SETTINGS, COUNT(SETTINGS), config);
    if (status == PLN_OK)
        status = add_rope_scaling(checkpoint, name);
    if (status == PLN_OK)
        status = copy_numbers(checkpoint, "tokenizer.ggml", TOKEN_IDS, COUNT(TOKEN_IDS), config);
    if (status == PLN_OK && known)
        status = translate_model(checkpoint, known);
    if (status == PLN_OK)
        status = make_generation_config(checkpoint);
    if (status != PLN_OK)
        return status;

    const char *text =
        json_object_to_json_string_ext(config, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED);
    checkpoint->config_text = text ? pln_checkpoint_copy_text(checkpoint, text) : NULL;
    return checkpoint->config_text ? PLN_OK : pln_out_of_memory();
}

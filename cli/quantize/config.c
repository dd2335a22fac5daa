/* The config.json of a quantised folder. Families are named here only where mlx-lm reads their
 * settings otherwise than transformers does: Planish needs nothing here to quantise a new one. */
#include "quantize/config.h"

#include "support/try.h"
#include "terminal/messages.h"

#include <stdlib.h>
#include <string.h>

static pln_status add_encoding(pln_json *parent, const char *key, int bits, int group) {
    PLN_TRY(pln_json_set(parent, key, pln_json_new_object()));
    pln_json *section = pln_json_get(parent, key);
    PLN_TRY(pln_json_set(section, "group_size", pln_json_new_integer(group)));
    PLN_TRY(pln_json_set(section, "bits", pln_json_new_integer(bits)));
    return pln_json_set(section, "mode", pln_json_new_string("affine"));
}

/* A matrix with a group of its own is listed under its module's name. */
static pln_status add_quantization(pln_json *config, const quantize_plan *plan) {
    PLN_TRY(add_encoding(config, "quantization", plan->bits, plan->group));
    pln_json *section = pln_json_get(config, "quantization");
    for (const planned_tensor *t = plan->tensors; t < plan->tensors + plan->count; t++) {
        if (!t->group || t->group == plan->group)
            continue;
        char *module = strndup(t->name, strlen(t->name) - strlen(".weight"));
        pln_status status =
            module ? add_encoding(section, module, plan->bits, t->group) : pln_out_of_memory();
        free(module);
        PLN_TRY(status);
    }
    return pln_json_set(config, "quantization_config", pln_json_copy(section));
}

static pln_status set_if_absent(pln_json *config, const char *key, const pln_json *value) {
    if (!value || pln_json_get(config, key))
        return PLN_OK;
    return pln_json_set(config, key, pln_json_copy(value));
}

/* The N for which each Nth layer has full attention and no other has; else 0. */
static size_t full_attention_period(const pln_json *config) {
    const pln_json *types = pln_json_array(config, "layer_types");
    size_t period = 0;
    for (size_t i = 0; i < pln_json_length(types); i++) {
        const char *type = pln_json_as_text(pln_json_at(types, i));
        bool is_full = type && strcmp(type, "full_attention") == 0;
        if (is_full && !period)
            period = i + 1;
        if (period && is_full != ((i + 1) % period == 0))
            return 0;
    }
    return period;
}

static pln_status set_integer_if_absent(pln_json *config, const char *key, int64_t value) {
    return !value || pln_json_has(config, key)
               ? PLN_OK
               : pln_json_set(config, key, pln_json_new_integer(value));
}

static pln_status set_flag_if_absent(pln_json *config, const char *key, bool value) {
    return pln_json_has(config, key) ? PLN_OK : pln_json_set(config, key, pln_json_new_bool(value));
}

static bool is_type(const pln_json *config, const char *start) {
    const char *type = pln_json_string(config, "model_type");
    return type && strncmp(type, start, strlen(start)) == 0;
}

/* mlx-lm reads the full layers' sizes from older keys, and its defaults are the smallest model's.
 */
static pln_status add_gemma4_keys(pln_json *config) {
    const pln_json *full = pln_json_at(pln_json_object(config, "per_layer_config"), 0);
    PLN_TRY(set_if_absent(config, "global_head_dim", pln_json_get(full, "head_dim")));
    PLN_TRY(set_if_absent(config, "num_global_key_value_heads",
                          pln_json_get(full, "num_key_value_heads")));
    if (is_type(config, "gemma4_unified"))
        PLN_TRY(pln_json_set(config, "hidden_size_per_layer_input", pln_json_new_integer(0)));
    if (!pln_json_has(config, "num_kv_shared_layers"))
        PLN_TRY(pln_json_set(config, "num_kv_shared_layers", pln_json_new_integer(0)));
    return set_flag_if_absent(config, "use_double_wide_mlp", false);
}

/* Without head_dim, mlx-lm divides the width among the heads. */
static pln_status add_nemotron_keys(pln_json *config) {
    PLN_TRY(set_integer_if_absent(config, "head_dim", 128));
    return pln_json_set(config, "mamba_proj_bias",
                        pln_json_new_bool(pln_json_is_true(pln_json_get(config, "use_bias"))));
}

/* For some families mlx-lm reads a period in place of layer_types, or needs a key that transformers
 * has dropped or has a default for. */
static pln_status add_family_keys(pln_json *config) {
    int64_t period = (int64_t)full_attention_period(config);
    if (is_type(config, "gemma3"))
        return set_integer_if_absent(config, "sliding_window_pattern", period);
    if (is_type(config, "gemma4"))
        return add_gemma4_keys(config);
    if (is_type(config, "qwen3_5"))
        return set_integer_if_absent(config, "full_attention_interval", period);
    if (is_type(config, "qwen3_vl_moe"))
        return set_flag_if_absent(config, "norm_topk_prob", true);
    if (is_type(config, "nemotron_h"))
        return add_nemotron_keys(config);
    if (!is_type(config, "lfm2"))
        return PLN_OK;
    PLN_TRY(set_if_absent(config, "block_dim", pln_json_get(config, "hidden_size")));
    PLN_TRY(set_integer_if_absent(config, "block_multiple_of", 256));
    return set_integer_if_absent(config, "block_ffn_dim_multiplier", 1);
}

/* transformers 5 writes these settings under new names alone, which mlx-lm mostly overlooks. */
static pln_status add_older_keys(pln_json *config) {
    const pln_json *rope = pln_json_get(config, "rope_parameters");
    const pln_json *local = pln_json_get(rope, "sliding_attention");
    if (local)
        rope = pln_json_get(rope, "full_attention");
    const char *type = pln_json_string(rope, "rope_type");
    bool scaled = type && strcmp(type, "default") != 0;
    PLN_TRY(set_if_absent(config, "num_experts", pln_json_get(config, "num_local_experts")));
    PLN_TRY(set_if_absent(config, "rope_theta", pln_json_get(rope, "rope_theta")));
    PLN_TRY(set_if_absent(config, "rope_scaling", scaled ? rope : NULL));
    return set_if_absent(config, "rope_local_base_freq", pln_json_get(local, "rope_theta"));
}

/* mlx-lm runs these types under the name of another that computes the same. */
static pln_status rename_type(pln_json *config) {
    static const char *const NAMES[][2] = {{"ministral", "mistral"},
                                           {"qwen3_5_text", "qwen3_5"},
                                           {"qwen3_5_moe_text", "qwen3_5_moe"},
                                           {"gemma4_unified_text", "gemma4_text"}};
    const char *type = pln_json_string(config, "model_type");
    for (size_t i = 0; type && i < sizeof NAMES / sizeof *NAMES; i++)
        if (strcmp(type, NAMES[i][0]) == 0)
            return pln_json_set(config, "model_type", pln_json_new_string(NAMES[i][1]));
    return PLN_OK;
}

static pln_status spell_config(pln_json *config, const quantize_plan *plan, pln_bytes *text) {
    pln_json *nested = pln_json_object(config, "text_config");
    pln_json *text_model = nested ? nested : config;
    PLN_TRY(add_older_keys(text_model));
    PLN_TRY(add_family_keys(text_model));
    PLN_TRY(rename_type(config));
    if (nested && is_type(config, "gemma4")) /* mlx-lm looks for it only here */
        PLN_TRY(set_if_absent(config, "vocab_size", pln_json_get(nested, "vocab_size")));
    if (is_type(config, "lfm2") && !plan->is_tied)
        cli_note("mlx-lm will not load the result: it has no LFM2 with a head of its own");
    PLN_TRY(add_quantization(config, plan));
    /* mlx-lm and transformers default differently on tying, so say which it is. */
    PLN_TRY(pln_json_set(config, "tie_word_embeddings", pln_json_new_bool(plan->is_tied)));
    PLN_TRY(pln_json_set(text_model, "tie_word_embeddings", pln_json_new_bool(plan->is_tied)));
    PLN_TRY(pln_json_write(config, &pln_json_indented, text));
    return pln_bytes_append_byte(text, '\n');
}

pln_status quantize_write_config(const quantize_plan *plan, const staged_folder *folder) {
    const char *source = pln_checkpoint_config(plan->checkpoint);
    pln_json *config;
    PLN_TRY(pln_json_parse_object(source, strlen(source), "config.json", &config));
    pln_bytes text = {0};
    staged_file file;
    pln_status status = staged_file_open(folder, "config.json", &file);
    if (status == PLN_OK)
        status = spell_config(config, plan, &text);
    if (status == PLN_OK)
        status = staged_file_write(&file, 0, text.data, text.size);
    pln_bytes_free(&text);
    pln_json_free(config);
    return staged_file_close(&file, status);
}

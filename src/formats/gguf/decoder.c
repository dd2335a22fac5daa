/* What llama.cpp reads of any decoder, beyond the keys that have a plain counterpart in a config.
 */
#include "formats/gguf/config.h"

#include <stdio.h>
#include <string.h>

/* llama.cpp's defaults are the same for every architecture, and a family's own must not apply. */
static pln_status add_defaults(pln_checkpoint *checkpoint) {
    pln_json *config = checkpoint->config;
    int64_t hidden = 0, heads = 0, head = 0;
    PLN_TRY(pln_json_get_integer(config, "hidden_size", 1, INT32_MAX, &hidden));
    PLN_TRY(pln_json_get_integer(config, "num_attention_heads", 1, INT32_MAX, &heads));
    PLN_TRY(pln_json_get_integer(config, "head_dim", 1, INT32_MAX, &head));
    if (heads && hidden >= heads && !head)
        PLN_TRY(pln_set_size(config, "head_dim", hidden / heads));
    if (heads && !pln_json_has(config, "num_key_value_heads"))
        PLN_TRY(pln_set_size(config, "num_key_value_heads", heads));
    if (!pln_json_has(config, "rope_theta"))
        PLN_TRY(pln_set_size(config, "rope_theta", 10000));
    int64_t drafts = pln_setting_size(checkpoint, "mtp_num_hidden_layers");
    int64_t blocks = pln_setting_size(checkpoint, "num_hidden_layers");
    return drafts ? pln_set_size(config, "num_hidden_layers", blocks - drafts) : PLN_OK;
}

static bool have_biases(const pln_checkpoint *checkpoint, const char *const *stems) {
    for (; *stems; stems++) {
        char name[48];
        (void)snprintf(name, sizeof name, "blk.0.%s.bias", *stems);
        if (!pln_checkpoint_find(checkpoint, name))
            return false;
    }
    return true;
}

/* Settings that GGUF leaves to be seen from the tensors. */
static pln_status add_implied_settings(pln_checkpoint *checkpoint) {
    static const char *const attention[] = {"attn_q", "attn_k", "attn_v", "attn_output", NULL};
    static const char *const mlp[] = {"ffn_gate", "ffn_up", "ffn_down", NULL};
    pln_json *config = checkpoint->config;
    const pln_tensor_info *table = pln_checkpoint_find(checkpoint, "token_embd.weight");
    PLN_TRY(pln_set_flag(config, "tie_word_embeddings",
                         !pln_checkpoint_find(checkpoint, "output.weight")));
    if (table)
        PLN_TRY(pln_set_size(config, "vocab_size", table->shape.dims[0]));
    if (have_biases(checkpoint, attention))
        PLN_TRY(pln_set_flag(config, "attention_bias", true));
    return have_biases(checkpoint, mlp) ? pln_set_flag(config, "mlp_bias", true) : PLN_OK;
}

static pln_status add_rotary_share(pln_checkpoint *checkpoint) {
    int64_t head = pln_setting_size(checkpoint, "head_dim"), rotated;
    if (head == 0 ||
        !pln_gguf_integer(pln_gguf_model_key(checkpoint, "rope.dimension_count"), 0, &rotated))
        return PLN_OK;
    return pln_json_set(checkpoint->config, "partial_rotary_factor",
                        pln_json_new_real((double)rotated / (double)head, false));
}

/* No key names LongRoPE: its two tensors of factors do. A factor on the rotated heads is
 * LongRoPE's own, and under any other scaling it comes on top of that scaling's. */
static pln_status add_rope_factors(pln_checkpoint *checkpoint) {
    static const pln_renaming plain[] = {{"rope.scaling.attn_factor", "rope_amplitude"}, {0}};
    static const pln_renaming factor[] = {{"rope.scaling.attn_factor", "attention_factor"}, {0}};
    const char *architecture = pln_gguf_architecture(checkpoint);
    if (!pln_checkpoint_find(checkpoint, "rope_factors_long.weight"))
        return pln_gguf_copy_numbers(checkpoint, architecture, plain, checkpoint->config);

    int64_t trained = pln_gguf_size(checkpoint, "rope.scaling.original_context_length");
    pln_json *scaling;
    PLN_TRY(pln_gguf_rope_scaling(checkpoint, &scaling));
    PLN_TRY(pln_set_text(scaling, "rope_type", "longrope"));
    PLN_TRY(pln_set_size(scaling, "attention_factor", 1));
    PLN_TRY(pln_gguf_copy_numbers(checkpoint, architecture, factor, scaling));
    return pln_set_size(checkpoint->config, "original_max_position_embeddings",
                        trained ? trained : pln_gguf_size(checkpoint, "context_length"));
}

static pln_status add_rope_sections(pln_checkpoint *checkpoint) {
    if (!pln_gguf_model_key(checkpoint, "rope.dimension_sections"))
        return PLN_OK;
    pln_json *scaling;
    PLN_TRY(pln_gguf_rope_scaling(checkpoint, &scaling));
    return pln_gguf_copy_list(checkpoint, "rope.dimension_sections", scaling, "mrope_section");
}

pln_status pln_gguf_add_decoder_settings(pln_checkpoint *checkpoint) {
    if (pln_checkpoint_key(checkpoint, "prism.hadamard.version"))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "weights with a Hadamard transform folded in are not supported");
    PLN_TRY(add_defaults(checkpoint));
    PLN_TRY(add_implied_settings(checkpoint));
    PLN_TRY(add_rotary_share(checkpoint));
    PLN_TRY(add_rope_factors(checkpoint));
    return add_rope_sections(checkpoint);
}

pln_status pln_gguf_add_sliding_layers(pln_checkpoint *checkpoint, int64_t usual_interval) {
    if (!pln_gguf_size(checkpoint, "attention.sliding_window"))
        return pln_gguf_add_layer_types(checkpoint, NULL, NULL, 1);

    const char *key = "attention.sliding_window_pattern"; /* an interval, or a flag a layer */
    const pln_gguf_value *pattern = pln_gguf_model_key(checkpoint, key);
    int64_t interval = pln_gguf_size(checkpoint, key);
    return pln_gguf_add_layer_types(checkpoint, "sliding_attention",
                                    pln_gguf_count(pattern) > 1 ? pattern : NULL,
                                    interval ? interval : usual_interval);
}

pln_status pln_gguf_add_routing(pln_checkpoint *checkpoint) {
    static const pln_renaming keys[] = {
        {"expert_count", "n_routed_experts"},
        {"expert_weights_norm", "norm_topk_prob"},
        {"expert_weights_scale", "routed_scaling_factor"},
        {"expert_group_count", "n_group"},
        {"expert_group_used_count", "topk_group"},
        {0},
    };
    pln_json *config = checkpoint->config;
    PLN_TRY(pln_set_flag(config, "norm_topk_prob", false));
    PLN_TRY(pln_set_size(config, "routed_scaling_factor", 1));
    PLN_TRY(pln_set_size(config, "n_group", 1));
    return pln_gguf_copy_numbers(checkpoint, pln_gguf_architecture(checkpoint), keys, config);
}

pln_status pln_gguf_check_keys(const pln_checkpoint *checkpoint, const char *taken) {
    const char *architecture = pln_gguf_architecture(checkpoint);
    int64_t head = pln_setting_size(checkpoint, "head_dim");
    int64_t rotated = pln_gguf_size(checkpoint, "rope.dimension_count");
    const struct {
        const char *name;
        int64_t only;
    } fixed[] = {
        {"attention.value_length", head},
        {"attention.key_length_swa", head},
        {"attention.value_length_swa", head},
        {"rope.dimension_count_swa", rotated ? rotated : head},
        {"expert_group_count", 1},
    };
    for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++) {
        int64_t given = pln_gguf_size(checkpoint, fixed[i].name);
        if (given && given != fixed[i].only && !(taken && strstr(taken, fixed[i].name)))
            return pln_fail(PLN_ERROR_UNSUPPORTED, "%s.%s is %d, and only %d is supported here",
                            architecture, fixed[i].name, (int)given, (int)fixed[i].only);
    }
    const char *order =
        pln_gguf_string(pln_gguf_model_key(checkpoint, "rope.section_order"), 0, NULL);
    if (order && strcmp(order, "tyxz") != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "%s.rope.section_order is \"%.8s\", and only tyxz is supported",
                        architecture, order);
    return PLN_OK;
}

/* Undoes what llama.cpp's converter does to a model's tensors: their names, their order of rows,
 * the constants folded into them, and the joining of several into one. */
#include "formats/gguf/gguf.h"
#include "formats/view.h"

#include "support/try.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { NAME_SIZE = PLN_MAX_NAME_BYTES + 64 };

static const pln_renaming MODEL_TENSORS[] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
};

/* Stacks of experts take MLX's names, as Hugging Face has none for gate and up apart. */
static const pln_renaming LAYER_TENSORS[] = {
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "mlp.switch_mlp.gate_proj"},
    {"ffn_up_exps", "mlp.switch_mlp.up_proj"},
    {"ffn_down_exps", "mlp.switch_mlp.down_proj"},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
    {"attn_qkv", "linear_attn.in_proj_qkv"},
    {"attn_gate", "linear_attn.in_proj_z"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_conv1d", "linear_attn.conv1d"},
    {"ssm_a", "linear_attn.A_log"},
    {"ssm_dt", "linear_attn.dt_bias"},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj"},
};

typedef struct translation {
    pln_checkpoint *checkpoint;
    const pln_architecture *architecture;
    int64_t head;
} translation;

/* A name such as "blk.3.attn_q.weight", in parts. */
typedef struct tensor_name {
    long layer;       /* -1 outside the layers */
    const char *stem; /* runs on into the suffix */
    const char *suffix;
} tensor_name;

static tensor_name parse_name(const char *name) {
    tensor_name parts = {.layer = -1, .stem = name};
    const char *layer = name + strnlen(name, strlen("blk."));
    size_t digits = strncmp(name, "blk.", strlen("blk.")) == 0 ? strspn(layer, "0123456789") : 0;
    if (digits > 0 && digits < 10 && layer[digits] == '.') {
        parts.layer = strtol(layer, NULL, 10);
        parts.stem = layer + digits + 1;
    }
    parts.suffix = parts.stem + strcspn(parts.stem, ".");
    return parts;
}

static bool has_stem(tensor_name name, const char *stem) {
    size_t length = (size_t)(name.suffix - name.stem);
    return strlen(stem) == length && strncmp(stem, name.stem, length) == 0;
}

/* 0 if the config has no such positive size. */
static int64_t setting(const translation *t, const char *key) {
    pln_json *value = pln_json_get(t->checkpoint->config, key);
    int32_t size = pln_json_is(value, PLN_JSON_INTEGER) ? pln_json_as_int(value) : 0;
    return size > 0 ? size : 0;
}

static bool is_recurrent(const translation *t, long layer) {
    const pln_json *types = pln_json_array(t->checkpoint->config, "layer_types");
    const char *type = pln_json_as_text(pln_json_at(types, (size_t)layer));
    return type && strcmp(type, "linear_attention") == 0;
}

/* How a joined tensor comes apart. Its first part has the rows that the others leave. */
typedef struct joint {
    const char *stems[3];
    int count;
    int64_t later_rows; /* of each part but the first */
} joint;

static joint find_joint(const translation *t, tensor_name name, int64_t rows) {
    if (has_stem(name, "attn_qkv") && !is_recurrent(t, name.layer)) {
        int64_t heads = setting(t, "num_key_value_heads");
        heads = heads ? heads : setting(t, "num_attention_heads");
        return (joint){{"attn_q", "attn_k", "attn_v"}, 3, heads * t->head};
    }
    if (has_stem(name, "attn_qkv_gate"))
        return (joint){{"attn_qkv", "attn_gate"},
                       2,
                       setting(t, "linear_num_value_heads") * setting(t, "linear_value_head_dim")};
    if (has_stem(name, "ssm_beta_alpha"))
        return (joint){{"ssm_beta", "ssm_alpha"}, 2, rows / 2};
    if (has_stem(name, "ffn_gate_up_exps"))
        return (joint){{"ffn_gate_exps", "ffn_up_exps"}, 2, rows / 2};
    return (joint){0};
}

static pln_status split_if_joined(const translation *t, size_t index) {
    const pln_stored_tensor whole = pln_stored_tensors(t->checkpoint)[index];
    tensor_name name = parse_name(whole.info.name);
    int64_t end = pln_matrix_rows(&whole);
    joint parts = name.layer < 0 ? (joint){0} : find_joint(t, name, end);
    for (int i = parts.count - 1; i >= 0; i--) {
        pln_stored_tensor part = whole;
        int64_t rows = i ? parts.later_rows : end;
        end -= rows;
        PLN_TRY(pln_view_rows(&part, end, rows));
        char text[NAME_SIZE];
        (void)snprintf(text, sizeof text, "blk.%ld.%s%s", name.layer, parts.stems[i], name.suffix);
        PLN_TRY(pln_checkpoint_rename(t->checkpoint, &part.info, text));
        if (i)
            PLN_TRY(pln_checkpoint_add_tensor(t->checkpoint, &part));
        else
            pln_stored_tensors(t->checkpoint)[index] = part;
    }
    return PLN_OK;
}

static const char *find_stem(const translation *t, tensor_name name) {
    if (t->architecture->norms_outputs && has_stem(name, "ffn_norm"))
        return "pre_feedforward_layernorm";
    const pln_renaming *names = name.layer < 0 ? MODEL_TENSORS : LAYER_TENSORS;
    size_t count = name.layer < 0 ? COUNT(MODEL_TENSORS) : COUNT(LAYER_TENSORS);
    for (size_t i = 0; i < count; i++)
        if (has_stem(name, names[i].from))
            return names[i].to;
    return NULL;
}

static pln_status restore_arrangement(const translation *t, tensor_name name,
                                      pln_stored_tensor *tensor) {
    pln_shape *shape = &tensor->info.shape;
    if (t->architecture->interleaves_heads &&
        (has_stem(name, "attn_q") || has_stem(name, "attn_k")))
        return pln_view_interleaved(tensor, t->head);
    if (t->architecture->offsets_norms && pln_is_offset_norm(tensor->info.name))
        return pln_view_unfolded(tensor, PLN_FOLD_PLUS_ONE);
    if (has_stem(name, "ssm_a"))
        return pln_view_unfolded(tensor, PLN_FOLD_NEGATED_EXP);
    if (has_stem(name, "ssm_conv1d") && shape->rank == 2)
        *shape = PLN_SHAPE(shape->dims[0], 1, shape->dims[1]);
    if (has_stem(name, "ffn_gate_inp_shexp") && shape->rank == 1)
        *shape = PLN_SHAPE(1, shape->dims[0]);
    return PLN_OK;
}

static pln_status translate_tensor(const translation *t, pln_stored_tensor *tensor) {
    tensor_name name = parse_name(tensor->info.name);
    const char *stem = find_stem(t, name), *suffix = has_stem(name, "ssm_dt") ? "" : name.suffix;
    bool predicts_ahead =
        setting(t, "mtp_num_hidden_layers") > 0 && name.layer >= setting(t, "num_hidden_layers");
    char text[NAME_SIZE];
    if (predicts_ahead)
        (void)snprintf(text, sizeof text, "mtp.%s", tensor->info.name);
    else if (!stem)
        return PLN_OK;
    else if (name.layer >= 0)
        (void)snprintf(text, sizeof text, "model.layers.%ld.%s%s", name.layer, stem, suffix);
    else
        (void)snprintf(text, sizeof text, "%s%s", stem, suffix);
    PLN_TRY(pln_checkpoint_rename(t->checkpoint, &tensor->info, text));
    return predicts_ahead ? PLN_OK : restore_arrangement(t, name, tensor);
}

pln_status pln_gguf_translate_tensors(pln_checkpoint *checkpoint,
                                      const pln_architecture *architecture, int64_t head) {
    translation t = {checkpoint, architecture, head};
    for (size_t i = 0, count = pln_checkpoint_tensor_count(checkpoint); i < count; i++)
        PLN_TRY(split_if_joined(&t, i));
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++)
        PLN_TRY(translate_tensor(&t, &pln_stored_tensors(checkpoint)[i]));
    return PLN_OK;
}

/* The mmproj file of Gemma 4's tower. It may hold the audio tower too, which goes unused. */
#include "models/vision/gemma4.h"

#include "formats/gguf/config.h"
#include "models/vision/projector.h"

#include <stdio.h>
#include <string.h>

/* How names start. */
static const pln_renaming WITH_BLOCKS[] = {
    {"v.patch_embd.", "vision_tower.patch_embedder.input_proj."},
    {"v.position_embd.weight", "vision_tower.patch_embedder.position_embedding_table"},
    {"v.std_", "vision_tower.std_"},
    {"mm.input_projection.", "embed_vision.embedding_projection."},
    {0},
};
static const pln_renaming WITHOUT_BLOCKS[] = {
    {"v.patch_embd.", "vision_embedder.patch_dense."},
    {"v.position_embd.weight", "vision_embedder.pos_embedding"},
    {"v.patch_norm.1.", "vision_embedder.patch_ln1."},
    {"v.patch_norm.2.", "vision_embedder.patch_ln2."},
    {"v.patch_norm.3.", "vision_embedder.pos_norm."},
    {"mm.input_projection.", "embed_vision.embedding_projection."},
    {0},
};
static const pln_renaming IN_BLOCK[] = {
    {"ln1.", "input_layernorm."},
    {"attn_q.", "self_attn.q_proj."},
    {"attn_k.", "self_attn.k_proj."},
    {"attn_v.", "self_attn.v_proj."},
    {"attn_q_norm.", "self_attn.q_norm."},
    {"attn_k_norm.", "self_attn.k_norm."},
    {"attn_out.", "self_attn.o_proj."},
    {"attn_post_norm.", "post_attention_layernorm."},
    {"ln2.", "pre_feedforward_layernorm."},
    {"ffn_gate.", "mlp.gate_proj."},
    {"ffn_up.", "mlp.up_proj."},
    {"ffn_down.", "mlp.down_proj."},
    {"ffn_post_norm.", "post_feedforward_layernorm."},
    {0},
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static pln_status rename_tensor(pln_checkpoint *projector, pln_tensor_info *info, bool has_blocks) {
    if (starts_with(info->name, "a.") || starts_with(info->name, "mm.a."))
        return PLN_OK;
    const char *rest = info->name;
    int block = pln_number_after(info->name, "v.blk.", &rest);
    const pln_renaming *entry = block >= 0 ? IN_BLOCK : has_blocks ? WITH_BLOCKS : WITHOUT_BLOCKS;
    while (entry->from && !starts_with(rest, entry->from))
        entry++;
    if (!entry->from)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the tensor %s is not supported", info->name);
    char module[48] = "", text[PLN_MAX_NAME_BYTES + 160];
    if (block >= 0)
        (void)snprintf(module, sizeof module, "vision_tower.encoder.layers.%d.", block);
    (void)snprintf(text, sizeof text, "%s%s%s%s", module, entry->to,
                   block >= 0 && info->shape.rank == 2 ? "linear." : "",
                   rest + strlen(entry->from));
    const int64_t *dims = info->shape.dims;
    if (info->shape.rank == 4 && info->encoding.dense) /* the patch weight, as a convolution's */
        info->shape = PLN_SHAPE(dims[0], dims[1] * dims[2] * dims[3]);
    return pln_checkpoint_rename(projector, info, text);
}

static pln_status add_tower(pln_checkpoint *projector, bool has_blocks) {
    static const pln_renaming keys[] = {
        {"block_count", "num_hidden_layers"},
        {"embedding_length", "hidden_size"},
        {"embedding_length", "mm_embed_dim"},
        {"feed_forward_length", "intermediate_size"},
        {"attention.head_count", "num_attention_heads"},
        {"attention.head_count", "num_key_value_heads"},
        {"attention.layer_norm_epsilon", "rms_norm_eps"},
        {"patch_size", "patch_size"},
        {"projector.scale_factor", "pooling_kernel_size"},
        {0},
    };
    const pln_tensor_info *table = pln_checkpoint_find(projector, "v.position_embd.weight");
    const pln_tensor_info *head = pln_checkpoint_find(projector, "v.blk.0.attn_q_norm.weight");
    pln_json *tower;
    PLN_TRY(pln_add_object(projector->config, "vision_config", &tower));
    PLN_TRY(
        pln_set_text(tower, "model_type", has_blocks ? "gemma4_vision" : "gemma4_unified_vision"));
    PLN_TRY(pln_gguf_copy_numbers(projector, "clip.vision", keys, tower));
    if (table && table->shape.rank == 3)
        PLN_TRY(pln_set_size(tower, has_blocks ? "position_embedding_size" : "mm_posemb_size",
                             table->shape.dims[1]));
    if (head)
        PLN_TRY(pln_set_size(tower, "head_dim", pln_element_count(head->shape)));
    PLN_TRY(pln_set_flag(tower, "standardize", pln_checkpoint_find(projector, "v.std_bias")));
    return pln_set_flag(tower, "use_clipped_linears",
                        pln_checkpoint_find(projector, "v.blk.0.attn_q.input_min"));
}

/* The keys' mean and deviation go unread, since the processor does not apply them. */
pln_status pln_gemma4_translate_projector(pln_checkpoint *projector) {
    bool has_blocks = strcmp(pln_projector_type(projector), "gemma4v") == 0;
    PLN_TRY(add_tower(projector, has_blocks));
    for (size_t i = 0; i < pln_checkpoint_tensor_count(projector); i++)
        PLN_TRY(rename_tensor(projector, &pln_stored_tensors(projector)[i].info, has_blocks));
    return PLN_OK;
}

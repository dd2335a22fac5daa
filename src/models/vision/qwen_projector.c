/* The mmproj file of Qwen's tower. It has a patch weight for each of two frames. */
#include "models/vision/qwen.h"

#include "formats/gguf/config.h"
#include "formats/gguf/tensors.h"
#include "models/vision/projector.h"

#include <stdio.h>

#define DEEP_STACK "vision.is_deepstack_layers"

/* How many of the blocks before `end` feed the deep stack. */
static int deep_stack_before(const pln_checkpoint *projector, int end) {
    const pln_gguf_value *flags = pln_gguf_model_key(projector, DEEP_STACK);
    int count = 0;
    int64_t flag;
    for (int i = 0; i < end && pln_gguf_integer(flags, (size_t)i, &flag); i++)
        count += flag != 0;
    return count;
}

bool pln_qwen_projector_fits(const pln_checkpoint *projector, const pln_checkpoint *model) {
    return deep_stack_before(projector, PLN_MAX_TOWER_DEPTH) ==
           pln_gguf_size(model, "n_deepstack_layers");
}

static pln_status add_deep_stack(const pln_checkpoint *projector, pln_json *tower) {
    const pln_gguf_value *flags = pln_gguf_model_key(projector, DEEP_STACK);
    pln_json *blocks = pln_json_new_array();
    PLN_TRY(pln_json_set(tower, "deepstack_visual_indexes", blocks));
    int64_t flag;
    for (int i = 0; i < PLN_MAX_TOWER_DEPTH && pln_gguf_integer(flags, (size_t)i, &flag); i++)
        if (flag)
            PLN_TRY(pln_json_push(blocks, pln_json_new_integer(i)));
    return PLN_OK;
}

/* The converter gives the norms the text model's epsilon, which transformers does not use. */
static pln_status add_tower(pln_checkpoint *projector) {
    static const pln_renaming keys[] = {
        {"block_count", "depth"},
        {"embedding_length", "hidden_size"},
        {"feed_forward_length", "intermediate_size"},
        {"attention.head_count", "num_heads"},
        {"projection_dim", "out_hidden_size"},
        {"patch_size", "patch_size"},
        {"spatial_merge_size", "spatial_merge_size"},
        {0},
    };
    const pln_tensor_info *table = pln_checkpoint_find(projector, "v.position_embd.weight");
    pln_json *tower;
    PLN_TRY(pln_add_object(projector->config, "vision_config", &tower));
    PLN_TRY(pln_gguf_copy_numbers(projector, "clip.vision", keys, tower));
    if (table)
        PLN_TRY(pln_set_size(tower, "num_position_embeddings", table->shape.dims[0]));
    if (!pln_gguf_size(projector, "use_gelu"))
        PLN_TRY(pln_set_text(tower, "hidden_act",
                             pln_gguf_size(projector, "use_silu") ? "silu" : "quick_gelu"));
    return add_deep_stack(projector, tower);
}

static pln_status add_processor(pln_checkpoint *projector) {
    static const pln_renaming keys[] = {
        {"image_mean", "image_mean"},
        {"image_std", "image_std"},
        {"image_min_pixels", "min_pixels"},
        {"image_max_pixels", "max_pixels"},
        {0},
    };
    pln_json *processor;
    PLN_TRY(pln_add_object(projector->config, "image_processor", &processor));
    PLN_TRY(pln_set_size(processor, "min_pixels", PLN_USUAL_MIN_PIXELS));
    PLN_TRY(pln_set_size(processor, "max_pixels", PLN_USUAL_MAX_PIXELS));
    return pln_gguf_copy_numbers(projector, "clip.vision", keys, processor);
}

static const pln_renaming OUTSIDE[] = {
    {"v.patch_embd", "patch_embed.proj"},
    {"v.patch_embd.weight", "patch_embed.proj.weight"},
    {"v.position_embd", "pos_embed"},
    {"v.post_ln", "merger.norm"},
    {"mm.0", "merger.linear_fc1"},
    {"mm.2", "merger.linear_fc2"},
    {0},
};
static const pln_renaming IN_BLOCK[] = {
    {"ln1", "norm1"},
    {"attn_qkv", "attn.qkv"},
    {"attn_out", "attn.proj"},
    {"ln2", "norm2"},
    {"ffn_up", "mlp.linear_fc1"},
    {"ffn_down", "mlp.linear_fc2"},
    {0},
};
static const pln_renaming IN_DEEP_STACK[] = {
    {"norm", "norm"}, {"fc1", "linear_fc1"}, {"fc2", "linear_fc2"}, {0}};

static pln_status rename_tensor(pln_checkpoint *projector, pln_tensor_info *info) {
    const char *rest = info->name;
    int block = pln_number_after(info->name, "v.blk.", &rest);
    int deep = pln_number_after(info->name, "v.deepstack.", &rest);
    const pln_renaming *entry = block >= 0 ? IN_BLOCK : deep >= 0 ? IN_DEEP_STACK : OUTSIDE;
    pln_gguf_name name = pln_gguf_parse_name(rest);
    while (entry->from && !pln_gguf_has_stem(name, entry->from))
        entry++;
    if (!entry->from)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the tensor %s is not supported", info->name);
    char module[48] = "", text[PLN_MAX_NAME_BYTES + 96];
    if (block >= 0)
        (void)snprintf(module, sizeof module, "blocks.%d.", block);
    else if (deep >= 0)
        (void)snprintf(module, sizeof module, "deepstack_merger_list.%d.",
                       deep_stack_before(projector, deep));
    (void)snprintf(text, sizeof text, "visual.%s%s%s", module, entry->to, name.suffix);
    return pln_checkpoint_rename(projector, info, text);
}

pln_status pln_qwen_translate_projector(pln_checkpoint *projector) {
    PLN_TRY(add_tower(projector));
    PLN_TRY(add_processor(projector));
    for (size_t i = 0; i < pln_checkpoint_tensor_count(projector); i++)
        PLN_TRY(rename_tensor(projector, &pln_stored_tensors(projector)[i].info));
    return PLN_OK;
}

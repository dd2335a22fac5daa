#include "models/vision/projector.h"

#include "formats/gguf/config.h"
#include "formats/gguf/tensors.h"
#include "formats/listing.h"
#include "models/vision/vision.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEEP_STACK "vision.is_deepstack_layers"

enum { MAX_DEPTH = 1024, MAX_OPENED = 32 };

/* Finding the file */

static const char *text_key(const pln_checkpoint *checkpoint, const char *key) {
    const char *text = pln_gguf_string(pln_checkpoint_key(checkpoint, key), 0, NULL);
    return text ? text : "";
}

static bool same_name(const pln_checkpoint *a, const pln_checkpoint *b) {
    return strcasecmp(text_key(a, "general.name"), text_key(b, "general.name")) == 0;
}

/* How many of the blocks before `end` feed the deep stack. */
static int deep_stack_before(const pln_checkpoint *projector, int end) {
    const pln_gguf_value *flags = pln_gguf_model_key(projector, DEEP_STACK);
    int count = 0;
    int64_t flag;
    for (int i = 0; i < end && pln_gguf_integer(flags, (size_t)i, &flag); i++)
        count += flag != 0;
    return count;
}

static pln_status check_fit(const pln_checkpoint *projector, const pln_checkpoint *model,
                            const pln_family *family) {
    const char *type = text_key(projector, "clip.vision.projector_type");
    if (!*type)
        type = text_key(projector, "clip.projector_type");
    if (strcmp(pln_gguf_architecture(projector), "clip") != 0 ||
        strcmp(type, "qwen3vl_merger") != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s: the projector type \"%.40s\" is not supported",
                        projector->path, type);
    if (pln_gguf_size(projector, "vision.projection_dim") !=
            pln_setting_size(model, "hidden_size") ||
        deep_stack_before(projector, MAX_DEPTH) != pln_gguf_size(model, "n_deepstack_layers"))
        return pln_fail(PLN_ERROR_FORMAT, "%s was made for a model of another size than this %s",
                        projector->path, family->model_type);
    return PLN_OK;
}

typedef struct search {
    const pln_checkpoint *model;
    const pln_family *family;
    const char *folder;
    pln_listing listing;
} search;

static bool is_projector(const char *name) {
    return pln_ends_with(name, ".gguf") && strcasestr(name, "mmproj");
}

static pln_status open_entry(const search *s, size_t index, pln_checkpoint **checkpoint) {
    char *path = pln_path_join(s->folder, s->listing.names[index]);
    pln_status status =
        path ? pln_checkpoint_open_as_stored(path, NULL, checkpoint) : pln_out_of_memory();
    free(path);
    if (status == PLN_OK && !pln_gguf_architecture(*checkpoint))
        return pln_fail(PLN_ERROR_FORMAT, "%s is not a GGUF file", (*checkpoint)->path);
    return status;
}

/* A projector of the right size may yet be another model's, and would give fluent nonsense. One
 * that does not bear the model's name is taken only if no other model shares the folder. */
static pln_status check_owner(const search *s, const pln_checkpoint *projector) {
    for (size_t i = 0, opened = 0; i < s->listing.count; i++) {
        const char *name = s->listing.names[i];
        pln_shard_name part;
        if (!pln_ends_with(name, ".gguf") ||
            (pln_shard_name_parse(name, ".gguf", &part) && part.number > 1))
            continue;
        pln_checkpoint *other = NULL;
        pln_status status = opened++ < MAX_OPENED ? open_entry(s, i, &other) : PLN_ERROR_LIMIT;
        bool belongs =
            status == PLN_OK && same_name(other, is_projector(name) ? projector : s->model);
        pln_checkpoint_free(other);
        if (status == PLN_ERROR_MEMORY)
            return status;
        if (!belongs)
            return pln_fail(
                PLN_ERROR_UNSUPPORTED,
                "%s does not bear this model's name, and the folder holds other models: "
                "put the model and its mmproj file in a folder of their own",
                projector->path);
    }
    return PLN_OK;
}

/* Of several precisions, the first by name: BF16, F16, F32, Q8_0. */
static pln_status choose(const search *s, bool by_name, pln_checkpoint **projector) {
    pln_status status = pln_fail(PLN_ERROR_UNSUPPORTED,
                                 "the checkpoint takes no images: no mmproj file lies beside it");
    for (size_t i = 0, opened = 0; i < s->listing.count && opened < MAX_OPENED; i++) {
        if (!is_projector(s->listing.names[i]))
            continue;
        opened++;
        status = open_entry(s, i, projector);
        if (status == PLN_OK)
            status = check_fit(*projector, s->model, s->family);
        if (status == PLN_OK && by_name && !same_name(*projector, s->model))
            status = PLN_ERROR_UNSUPPORTED;
        if (status == PLN_OK)
            return by_name ? PLN_OK : check_owner(s, *projector);
        pln_checkpoint_free(*projector);
        *projector = NULL;
        if (status == PLN_ERROR_MEMORY)
            break;
    }
    return status;
}

static pln_status find(const pln_checkpoint *model, const pln_family *family,
                       pln_checkpoint **projector) {
    const char *slash = strrchr(model->path, '/');
    char *folder = slash ? strndup(model->path, (size_t)(slash + 1 - model->path)) : strdup(".");
    search s = {model, family, .folder = folder};
    pln_status status = folder ? pln_listing_read(folder, &s.listing) : pln_out_of_memory();
    if (status == PLN_OK) {
        status = choose(&s, true, projector);
        if (status != PLN_OK && status != PLN_ERROR_MEMORY)
            status = choose(&s, false, projector);
    }
    pln_listing_free(&s.listing);
    free(folder);
    return status;
}

/* The config */

static pln_status add_object(pln_json *config, const char *key, pln_json **object) {
    *object = pln_json_new_object();
    return pln_json_set(config, key, *object);
}

static pln_status add_deep_stack(const pln_checkpoint *projector, pln_json *tower) {
    const pln_gguf_value *flags = pln_gguf_model_key(projector, DEEP_STACK);
    pln_json *blocks = pln_json_new_array();
    PLN_TRY(pln_json_set(tower, "deepstack_visual_indexes", blocks));
    int64_t flag;
    for (int i = 0; i < MAX_DEPTH && pln_gguf_integer(flags, (size_t)i, &flag); i++)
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
    PLN_TRY(add_object(projector->config, "vision_config", &tower));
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
    PLN_TRY(add_object(projector->config, "image_processor", &processor));
    PLN_TRY(pln_set_size(processor, "min_pixels", PLN_USUAL_MIN_PIXELS));
    PLN_TRY(pln_set_size(processor, "max_pixels", PLN_USUAL_MAX_PIXELS));
    return pln_gguf_copy_numbers(projector, "clip.vision", keys, processor);
}

/* No key has its id. */
static pln_status add_image_token(const pln_checkpoint *model, pln_json *config) {
    const pln_gguf_value *tokens = pln_checkpoint_key(model, "tokenizer.ggml.tokens");
    for (size_t id = pln_gguf_count(tokens); id-- > 0;) {
        const char *text = pln_gguf_string(tokens, id, NULL);
        if (text && strcmp(text, "<|image_pad|>") == 0)
            return pln_set_size(config, "image_token_id", (int64_t)id);
    }
    return PLN_OK;
}

/* The tensors */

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

/* The number between a prefix and the next dot, with *rest after that dot; or -1. */
static int number_after(const char *name, const char *prefix, const char **rest) {
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    name += strlen(prefix);
    size_t digits = strspn(name, "0123456789");
    if (digits == 0 || digits > 4 || name[digits] != '.')
        return -1;
    *rest = name + digits + 1;
    return (int)strtol(name, NULL, 10);
}

static pln_status rename_tensor(pln_checkpoint *projector, pln_tensor_info *info) {
    const char *rest = info->name;
    int block = number_after(info->name, "v.blk.", &rest);
    int deep = number_after(info->name, "v.deepstack.", &rest);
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

static pln_status translate(pln_checkpoint *projector, const pln_checkpoint *model,
                            const pln_family *family) {
    PLN_TRY(pln_set_text(projector->config, "model_type", family->model_type));
    PLN_TRY(add_tower(projector));
    PLN_TRY(add_processor(projector));
    PLN_TRY(add_image_token(model, projector->config));
    for (size_t i = 0; i < pln_checkpoint_tensor_count(projector); i++)
        PLN_TRY(rename_tensor(projector, &pln_stored_tensors(projector)[i].info));
    return pln_checkpoint_sort(projector);
}

pln_status pln_open_projector(const pln_checkpoint *model, const pln_family *family,
                              pln_checkpoint **projector) {
    *projector = NULL;
    pln_status status = find(model, family, projector);
    if (status || !*projector)
        return status;
    return pln_in_context(translate(*projector, model, family), (*projector)->path);
}

/* The settings and weights of Gemma 4's tower. The fallbacks are transformers'. */
#include "models/vision/gemma4.h"

#include "common/arithmetic.h"
#include "models/family.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PATCH = 32, MAX_MERGE = 8, MAX_TOKENS = 1120, NAME_SIZE = 128 };

static void read_block_sizes(pln_vision *vision, pln_config config) {
    pln_gemma4_vision *tower = vision->tower;
    vision->hidden_size = pln_config_size(config, "hidden_size", 768, PLN_MAX_TOWER_WIDTH);
    tower->mlp_size = pln_config_size(config, "intermediate_size", 3072, PLN_MAX_TOWER_WIDTH);
    tower->heads = pln_config_size(config, "num_attention_heads", 12, PLN_MAX_HEADS);
    tower->kv_heads = pln_config_size(config, "num_key_value_heads", 12, PLN_MAX_HEADS);
    tower->head_size = pln_config_size(config, "head_dim", 64, 256);
    tower->table_size =
        pln_config_size(config, "position_embedding_size", 10240, PLN_MAX_TOWER_WIDTH);
    tower->is_clipped = pln_config_flag(config, "use_clipped_linears", false);
    tower->rope_theta = pln_read_axial_theta(config, 100);
    pln_require_activation(config, "hidden_activation", "gelu_pytorch_tanh", "gelu_new");
    if (tower->head_size % 4 || tower->heads % tower->kv_heads)
        PLN_CONFIG_FAIL(
            config, PLN_ERROR_UNSUPPORTED,
            "head_dim must be a multiple of 4, and num_key_value_heads divide the heads");
}

static void read_sizes(pln_vision *vision, pln_config config) {
    pln_gemma4_vision *tower = vision->tower;
    vision->patching.patch = pln_config_size(config, "patch_size", 16, MAX_PATCH);
    vision->patching.merge = pln_config_size(config, "pooling_kernel_size", 3, MAX_MERGE);
    tower->eps = (float)pln_config_number(config, "rms_norm_eps", 1e-6);
    tower->channels_first = vision->projector != NULL;
    tower->places_axis = tower->has_blocks || vision->projector;
    if (tower->has_blocks) {
        read_block_sizes(vision, config);
    } else {
        vision->hidden_size = pln_config_size(config, "mm_embed_dim", 3840, PLN_MAX_TOWER_WIDTH);
        tower->table_size = pln_config_size(config, "mm_posemb_size", 1120, PLN_MAX_TOWER_WIDTH);
    }
    vision->planes = 1;
    vision->plane_blocks[0] = vision->depth - 1;
}

static void read_processor(pln_vision *vision, pln_config config) {
    static const pln_normalisation none = {.spreads = {1, 1, 1}};
    const pln_gemma4_vision *tower = vision->tower;
    pln_patching *patching = &vision->patching;
    pln_check_processor(config, "Gemma4");
    pln_read_normalisation(vision, config, &none);
    if (pln_config_size(config, "patch_size", patching->patch, INT32_MAX) != patching->patch ||
        pln_config_size(config, "pooling_kernel_size", patching->merge, INT32_MAX) !=
            patching->merge)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "patch_size and pooling_kernel_size must be the vision_config's, %d and %d",
                        patching->patch, patching->merge);
    if (tower->has_blocks) {
        for (int c = 0; c < PLN_RGB; c++) { /* the tower takes pixels from -1 to 1 */
            vision->scales[c] *= 2;
            vision->shifts[c] = 2 * vision->shifts[c] - 1;
        }
    } else {
        *patching = (pln_patching){.patch = patching->patch * patching->merge, .merge = 1};
    }
    /* A thin image has all its tokens in a line, and each needs a place in the table. */
    patching->most_tokens = pln_max(pln_min(MAX_TOKENS, tower->table_size / patching->merge), 1);
    patching->usual_tokens = pln_config_size(config, "max_soft_tokens", 280, MAX_TOKENS);
}

static const pln_tensor_info *find(const pln_vision *vision, const char *parent, const char *name) {
    char whole[2 * NAME_SIZE];
    (void)snprintf(whole, sizeof whole, "%s.%s", parent, name);
    return pln_checkpoint_find(vision->weights.checkpoint, whole);
}

static void want_table(pln_vision *vision, const char *parent, const char *name) {
    pln_gemma4_vision *tower = vision->tower;
    pln_shape shape = PLN_SHAPE(2, 2, vision->hidden_size);
    shape.dims[tower->places_axis] = tower->table_size;
    char whole[NAME_SIZE];
    (void)snprintf(whole, sizeof whole, "%s.%s", parent, name);
    const pln_tensor_info *info = pln_expect_tensor(&vision->weights, whole, shape);
    if (info)
        pln_want(&vision->weights,
                 (pln_wanted_weight){.info = info, .slot = &tower->position_table});
}

static void want_linear(pln_vision *vision, const char *block, const char *name, pln_shape shape,
                        pln_clipped_linear *linear) {
    static const char *const bounds[] = {"input_min", "input_max", "output_min", "output_max"};
    const pln_gemma4_vision *tower = vision->tower;
    pln_weight_list *list = &vision->weights;
    char module[NAME_SIZE];
    (void)snprintf(module, sizeof module, "%.80s.%s", block, name);
    pln_want_weight(list, module, "linear.weight", shape, &linear->weight);
    for (int i = 0; tower->is_clipped && i < PLN_BOUNDS && !list->status; i++) {
        const pln_tensor_info *info = linear->stored_bounds[i] = find(vision, module, bounds[i]);
        if (!info || pln_element_count(info->shape) != 1)
            list->status = pln_fail(PLN_ERROR_FORMAT, "%s.%s is missing, or is not one number",
                                    module, bounds[i]);
    }
}

static void want_block(pln_vision *vision, const char *prefix, int index) {
    pln_gemma4_vision *tower = vision->tower;
    pln_gemma4_block *b = &tower->blocks[index];
    pln_weight_list *list = &vision->weights;
    int width = vision->hidden_size, inner = tower->mlp_size;
    int queries = tower->heads * tower->head_size, keys = tower->kv_heads * tower->head_size;
    pln_shape row = PLN_SHAPE(width), head = PLN_SHAPE(tower->head_size);
    char block[NAME_SIZE];
    (void)snprintf(block, sizeof block, "%s.encoder.layers.%d", prefix, index);
    pln_want_weight(list, block, "input_layernorm.weight", row, &b->before_attention);
    want_linear(vision, block, "self_attn.q_proj", PLN_SHAPE(queries, width), &b->linears[PLN_Q]);
    want_linear(vision, block, "self_attn.k_proj", PLN_SHAPE(keys, width), &b->linears[PLN_K]);
    want_linear(vision, block, "self_attn.v_proj", PLN_SHAPE(keys, width), &b->linears[PLN_V]);
    pln_want_weight(list, block, "self_attn.q_norm.weight", head, &b->q_norm);
    pln_want_weight(list, block, "self_attn.k_norm.weight", head, &b->k_norm);
    want_linear(vision, block, "self_attn.o_proj", PLN_SHAPE(width, queries), &b->linears[PLN_O]);
    pln_want_weight(list, block, "post_attention_layernorm.weight", row, &b->after_attention);
    pln_want_weight(list, block, "pre_feedforward_layernorm.weight", row, &b->before_mlp);
    want_linear(vision, block, "mlp.gate_proj", PLN_SHAPE(inner, width), &b->linears[PLN_GATE]);
    want_linear(vision, block, "mlp.up_proj", PLN_SHAPE(inner, width), &b->linears[PLN_UP]);
    want_linear(vision, block, "mlp.down_proj", PLN_SHAPE(width, inner), &b->linears[PLN_DOWN]);
    pln_want_weight(list, block, "post_feedforward_layernorm.weight", row, &b->after_mlp);
}

static void want_encoder(pln_vision *vision, const char *prefix, bool standardizes) {
    pln_gemma4_vision *tower = vision->tower;
    pln_weight_list *list = &vision->weights;
    int width = vision->hidden_size;
    pln_want_weight(list, prefix, "patch_embedder.input_proj.weight",
                    PLN_SHAPE(width, pln_patch_size(vision)), &tower->patch_embedding.weight);
    want_table(vision, prefix, "patch_embedder.position_embedding_table");
    for (int i = 0; i < vision->depth; i++)
        want_block(vision, prefix, i);
    if (standardizes) {
        pln_want_weight(list, prefix, "std_bias", PLN_SHAPE(width), &tower->mean);
        pln_want_weight(list, prefix, "std_scale", PLN_SHAPE(width), &tower->scale);
    }
}

static void want_embedder(pln_vision *vision, const char *prefix) {
    pln_gemma4_vision *tower = vision->tower;
    pln_weight_list *list = &vision->weights;
    int width = vision->hidden_size, size = pln_patch_size(vision);
    pln_want_affine(list, prefix, "patch_ln1", PLN_SHAPE(size), &tower->pixel_norm);
    pln_want_affine(list, prefix, "patch_dense", PLN_SHAPE(width, size), &tower->patch_embedding);
    pln_want_affine(list, prefix, "patch_ln2", PLN_SHAPE(width), &tower->patch_norm);
    want_table(vision, prefix, "pos_embedding");
    pln_want_affine(list, prefix, "pos_norm", PLN_SHAPE(width), &tower->placed_norm);
}

/* The first of these modules that has the member. MLX's are not under "model.". */
static const char *find_module(const pln_vision *vision, const char *const *modules,
                               const char *member) {
    for (; *modules; modules++) {
        if (find(vision, *modules, member))
            return *modules;
        if (find(vision, *modules + strlen("model."), member))
            return *modules + strlen("model.");
    }
    return NULL;
}

static pln_status want_weights(pln_vision *vision, bool standardizes) {
    static const char *const towers[] = {"model.vision_tower", "model.vision_embedder",
                                         "model.embed_vision", NULL};
    static const char *const ends[] = {"model.embed_vision",
                                       "model.embed_vision.multimodal_embedder", NULL};
    pln_gemma4_vision *tower = vision->tower;
    const char *prefix =
        find_module(vision, towers,
                    tower->has_blocks ? "patch_embedder.input_proj.weight" : "patch_dense.weight");
    const char *end = find_module(vision, ends, "embedding_projection.weight");
    if (!prefix || !end)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "the checkpoint takes no images: it was saved without its vision tower");
    if (tower->has_blocks)
        want_encoder(vision, prefix, standardizes);
    else
        want_embedder(vision, prefix);
    pln_want_weight(&vision->weights, end, "embedding_projection.weight",
                    PLN_SHAPE(vision->output_size, vision->hidden_size), &tower->projection);
    return PLN_OK;
}

static pln_status plan(pln_vision *vision, pln_config root, int text_hidden_size) {
    pln_config config = {pln_json_object(root.json, "vision_config"), root.status};
    const char *type =
        pln_config_text(config, "model_type", pln_config_text(root, "model_type", ""));
    bool has_blocks = !strstr(type, "unified");
    vision->depth =
        has_blocks ? pln_config_size(config, "num_hidden_layers", 16, PLN_MAX_TOWER_DEPTH) : 1;
    vision->output_size = text_hidden_size;
    pln_gemma4_vision *tower = vision->tower =
        calloc(1, sizeof *tower + (size_t)vision->depth * sizeof *tower->blocks);
    if (!tower)
        return pln_out_of_memory();
    tower->has_blocks = has_blocks;
    read_sizes(vision, config);
    bool standardizes = pln_config_flag(config, "standardize", false);
    PLN_TRY(pln_in_context(*config.status, "vision_config"));
    PLN_TRY(pln_read_processor(vision, read_processor));
    return want_weights(vision, standardizes);
}

static pln_status load_bounds(const pln_checkpoint *checkpoint, pln_clipped_linear *linear) {
    float *bounds = linear->bounds;
    for (int i = 0; i < PLN_BOUNDS; i++)
        PLN_TRY(pln_checkpoint_read_rows(checkpoint, linear->stored_bounds[i]->name, 0, 1, PLN_F32,
                                         &bounds[i]));
    if (bounds[PLN_INPUT_MIN] <= bounds[PLN_INPUT_MAX] &&
        bounds[PLN_OUTPUT_MIN] <= bounds[PLN_OUTPUT_MAX])
        return PLN_OK;
    return pln_fail(PLN_ERROR_FORMAT, "%s and the bounds beside it are out of order",
                    linear->stored_bounds[0]->name);
}

static pln_status load(pln_vision *vision) {
    pln_gemma4_vision *tower = vision->tower;
    for (int i = 0; tower->is_clipped && i < vision->depth; i++)
        for (int k = 0; k < PLN_BLOCK_LINEARS; k++)
            PLN_TRY(load_bounds(vision->weights.checkpoint, &tower->blocks[i].linears[k]));
    return PLN_OK;
}

const pln_tower_kind pln_gemma4_tower = {plan,
                                         load,
                                         .record = pln_gemma4_record,
                                         .projector_types = {"gemma4v", "gemma4uv"},
                                         .token_text = "<|image|>",
                                         .translate = pln_gemma4_translate_projector};

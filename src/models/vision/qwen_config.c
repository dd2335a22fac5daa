/* The settings of Qwen's tower: its sizes from config.json, and from the processor's file how an
 * image is scaled and normalised. The fallbacks are transformers'. */
#include "models/vision/qwen.h"

#include "support/try.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_HEADS = 1024, MAX_PATCH = 32 };

static void read_deep_stack(pln_vision *vision, pln_config config) {
    static const int usual[] = {8, 16, 24};
    pln_json *listed = pln_json_get(config.json, "deepstack_visual_indexes");
    size_t count = listed ? pln_json_length(listed) : sizeof usual / sizeof *usual;
    if (count >= PLN_MAX_PLANES || (listed && !pln_json_is(listed, PLN_JSON_ARRAY)))
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "deepstack_visual_indexes must be a list of at most %d blocks",
                        PLN_MAX_PLANES - 1);
    for (size_t i = 0, least = 0; i < count && !*config.status; i++) {
        pln_json *entry = pln_json_at(listed, i);
        int block = !listed                                ? usual[i]
                    : pln_json_is(entry, PLN_JSON_INTEGER) ? pln_json_as_int(entry)
                                                           : -1;
        if (block < (int)least)
            PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                            "deepstack_visual_indexes must hold rising block numbers");
        else if (block < vision->depth)
            vision->plane_blocks[vision->planes++] = block;
        least = (size_t)(block < vision->depth ? block + 1 : vision->depth);
    }
}

static void read_sizes(pln_vision *vision, pln_config config) {
    pln_qwen *qwen = vision->tower;
    vision->hidden_size = pln_config_size(config, "hidden_size", 1152, PLN_MAX_TOWER_WIDTH);
    qwen->mlp_size = pln_config_size(config, "intermediate_size", 4304, PLN_MAX_TOWER_WIDTH);
    qwen->heads = pln_config_size(config, "num_heads", 16, MAX_HEADS);
    vision->output_size = pln_config_size(config, "out_hidden_size", 3584, PLN_MAX_TOWER_WIDTH);
    vision->patching.patch = pln_config_size(config, "patch_size", 16, MAX_PATCH);
    vision->patching.merge = pln_config_size(config, "spatial_merge_size", 2, 8);
    qwen->frames = pln_config_size(config, "temporal_patch_size", 2, 8);
    qwen->activation = pln_config_activation(config, "gelu_pytorch_tanh");
    qwen->rope_theta = pln_read_axial_theta(config, 1e4);

    int positions = pln_config_size(config, "num_position_embeddings", 2304, PLN_MAX_TOWER_WIDTH);
    qwen->table_side = (int)sqrt(positions);
    if (qwen->table_side * qwen->table_side != positions)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "num_position_embeddings must be a square");
    if (vision->hidden_size % (4 * qwen->heads) || vision->hidden_size / qwen->heads > 256)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "hidden_size over num_heads must be a multiple of 4, up to 256");
    vision->planes = 1;
    vision->plane_blocks[0] = vision->depth - 1;
}

/* An area has had three spellings. */
static int read_area(pln_config config, const char *key, const char *edge, int fallback) {
    pln_config size = {pln_json_object(config.json, "size"), config.status};
    fallback =
        pln_config_size(size, edge, pln_config_size(size, key, fallback, INT32_MAX), INT32_MAX);
    return pln_config_size(config, key, fallback, INT32_MAX);
}

/* What every released checkpoint has, for a copy that was saved without its processor. */
static void assume_processor(pln_vision *vision) {
    vision->patching.min_pixels = PLN_USUAL_MIN_PIXELS;
    vision->patching.max_pixels = PLN_USUAL_MAX_PIXELS;
    for (int c = 0; c < PLN_RGB; c++) {
        vision->scales[c] = 2.0f / 255;
        vision->shifts[c] = -1;
    }
}

static void read_processor(pln_vision *vision, pln_config config) {
    static const pln_normalisation clip = {
        true, {0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};
    const pln_qwen *qwen = vision->tower;
    if (!config.json) {
        assume_processor(vision);
        return;
    }
    pln_patching *patching = &vision->patching;
    patching->min_pixels = read_area(config, "min_pixels", "shortest_edge", 56 * 56);
    patching->max_pixels = read_area(config, "max_pixels", "longest_edge", 28 * 28 * 1280);
    pln_read_normalisation(vision, config, &clip);
    pln_check_processor(config, "Qwen");
    if (pln_config_size(config, "patch_size", patching->patch, INT32_MAX) != patching->patch ||
        pln_config_size(config, "merge_size", patching->merge, INT32_MAX) != patching->merge)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "patch_size and merge_size must be the vision_config's, %d and %d",
                        patching->patch, patching->merge);
    if (pln_config_size(config, "temporal_patch_size", qwen->frames, INT32_MAX) != qwen->frames)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "temporal_patch_size must be the vision_config's, %d", qwen->frames);
}

pln_status pln_qwen_configure(pln_vision *vision, pln_config root, bool has_deep_stack) {
    pln_config config = {pln_json_object(root.json, "vision_config"), root.status};
    vision->depth = pln_config_size(config, "depth", 27, PLN_MAX_TOWER_DEPTH);
    vision->tower = calloc(1, sizeof(pln_qwen) + (size_t)vision->depth * sizeof(pln_qwen_block));
    if (!vision->tower)
        return pln_out_of_memory();
    read_sizes(vision, config);
    if (has_deep_stack)
        read_deep_stack(vision, config);
    PLN_TRY(pln_in_context(*config.status, "vision_config"));
    return pln_read_processor(vision, read_processor);
}

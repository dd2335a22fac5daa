/* A vision tower's settings: its sizes from config.json, and from the processor's file how an image
 * is scaled and normalised. The fallbacks are transformers'. */
#include "models/vision/vision.h"

#include "formats/checkpoint.h"
#include "models/families/table.h"
#include "support/try.h"

#include <math.h>
#include <string.h>

enum { MAX_DEPTH = 1024, MAX_SIZE = 1 << 20, MAX_PROCESSOR_BYTES = 1 << 20, BICUBIC = 3 };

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
            vision->mergers[vision->planes++].block = block;
        least = (size_t)(block < vision->depth ? block + 1 : vision->depth);
    }
}

static void read_sizes(pln_vision *vision, pln_config config) {
    vision->depth = pln_config_size(config, "depth", 27, MAX_DEPTH);
    vision->hidden_size = pln_config_size(config, "hidden_size", 1152, MAX_SIZE);
    vision->mlp_size = pln_config_size(config, "intermediate_size", 4304, MAX_SIZE);
    vision->heads = pln_config_size(config, "num_heads", 16, MAX_DEPTH);
    vision->output_size = pln_config_size(config, "out_hidden_size", 3584, MAX_SIZE);
    vision->patching.patch = pln_config_size(config, "patch_size", 16, PLN_MAX_PATCH);
    vision->patching.merge = pln_config_size(config, "spatial_merge_size", 2, 8);
    vision->frames = pln_config_size(config, "temporal_patch_size", 2, 8);
    vision->activation = pln_config_activation(config, "gelu_pytorch_tanh");
    pln_config rope = {pln_json_object(config.json, "rope_parameters"), config.status};
    vision->rope_theta = pln_config_positive(rope, "rope_theta", 1e4);
    if (strcmp(pln_config_text(rope, "rope_type", "axial"), "axial") != 0 &&
        strcmp(pln_config_text(rope, "rope_type", "axial"), "default") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "only the rope_type axial is supported");

    int positions = pln_config_size(config, "num_position_embeddings", 2304, MAX_SIZE);
    vision->table_side = (int)sqrt(positions);
    if (vision->table_side * vision->table_side != positions)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "num_position_embeddings must be a square");
    if (vision->hidden_size % (4 * vision->heads) || vision->hidden_size / vision->heads > 256)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "hidden_size over num_heads must be a multiple of 4, up to 256");
    vision->planes = 1;
    vision->mergers[0].block = vision->depth - 1;
}

static pln_status read_tower(pln_vision *vision, const pln_json *root) {
    pln_status status = PLN_OK;
    pln_config model = {root, &status}, tower = {pln_json_object(root, "vision_config"), &status};
    const char *type = pln_config_text(model, "model_type", "");
    const pln_family *family = pln_family_of_config(root);
    if (!family || !family->tower.image_token || strcmp(type, family->model_type) != 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "this %.40s model takes no images (those of Qwen3-VL and Qwen3.5 do)",
                        type);
    if (!tower.json)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "the checkpoint takes no images: its config has no vision_config");
    vision->image_token =
        pln_config_count(model, "image_token_id", family->tower.image_token, INT32_MAX);
    read_sizes(vision, tower);
    if (family->tower.has_deep_stack)
        read_deep_stack(vision, tower);
    return pln_in_context(status, "vision_config");
}

/* The setting is one number, or one for each channel. */
static double channel_setting(pln_config config, const char *key, size_t channel, double fallback) {
    pln_json *value = pln_json_get(config.json, key);
    if (!value)
        return fallback;
    if (pln_json_length(value) == PLN_RGB)
        value = pln_json_at(value, channel);
    if (pln_json_is_number(value) && isfinite(pln_json_as_number(value)))
        return pln_json_as_number(value);
    PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "%s must be one number or three", key);
    return fallback;
}

static void read_normalisation(pln_vision *vision, pln_config config) {
    static const double clip_means[] = {0.48145466, 0.4578275, 0.40821073};
    static const double clip_spreads[] = {0.26862954, 0.26130258, 0.27577711};
    bool rescales = pln_config_flag(config, "do_rescale", true);
    bool normalises = pln_config_flag(config, "do_normalize", true);
    double factor = rescales ? pln_config_positive(config, "rescale_factor", 1.0 / 255) : 1;
    for (size_t c = 0; c < PLN_RGB; c++) {
        double mean = normalises ? channel_setting(config, "image_mean", c, clip_means[c]) : 0;
        double spread = normalises ? channel_setting(config, "image_std", c, clip_spreads[c]) : 1;
        if (spread <= 0) {
            PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "image_std must be positive");
            return;
        }
        vision->scales[c] = (float)(factor / spread);
        vision->shifts[c] = (float)(-mean / spread);
    }
}

/* An area has had three spellings. */
static int read_area(pln_config config, const char *key, const char *edge, int fallback) {
    pln_config size = {pln_json_object(config.json, "size"), config.status};
    fallback =
        pln_config_size(size, edge, pln_config_size(size, key, fallback, INT32_MAX), INT32_MAX);
    return pln_config_size(config, key, fallback, INT32_MAX);
}

static void read_processor(pln_vision *vision, pln_config config) {
    pln_patching *patching = &vision->patching;
    patching->min_pixels = read_area(config, "min_pixels", "shortest_edge", 56 * 56);
    patching->max_pixels = read_area(config, "max_pixels", "longest_edge", 28 * 28 * 1280);
    read_normalisation(vision, config);
    if (pln_config_size(config, "patch_size", patching->patch, INT32_MAX) != patching->patch ||
        pln_config_size(config, "merge_size", patching->merge, INT32_MAX) != patching->merge)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "patch_size and merge_size must be the vision_config's, %d and %d",
                        patching->patch, patching->merge);
    if (pln_config_count(config, "resample", BICUBIC, INT32_MAX) != BICUBIC)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "resample must be 3, which is bicubic");
    if (!pln_config_flag(config, "do_resize", true))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "do_resize must be true");
    if (pln_config_size(config, "temporal_patch_size", vision->frames, INT32_MAX) != vision->frames)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "temporal_patch_size must be the vision_config's, %d", vision->frames);
    /* Qwen's own neither crops nor pads, whatever the file says. */
    const char *type = pln_config_text(config, "image_processor_type", "Qwen");
    if (strncmp(type, "Qwen", strlen("Qwen")) != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "the image_processor_type %.40s is not supported", type);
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

pln_status pln_vision_configure(pln_vision *vision, const pln_checkpoint *checkpoint) {
    PLN_TRY(read_tower(vision, pln_checkpoint_config_json(checkpoint)));
    if (vision->projector) {
        pln_status status = PLN_OK;
        const pln_json *root = pln_checkpoint_config_json(checkpoint);
        read_processor(vision, (pln_config){pln_json_object(root, "image_processor"), &status});
        return status;
    }
    const char *name = "processor_config.json";
    pln_json *file = NULL;
    pln_status status = pln_checkpoint_read_json(checkpoint, name, MAX_PROCESSOR_BYTES, &file);
    pln_config config = {pln_json_object(file, "image_processor"), &status};
    if (!status && !config.json) {
        pln_json_free(file);
        name = "preprocessor_config.json";
        status = pln_checkpoint_read_json(checkpoint, name, MAX_PROCESSOR_BYTES, &file);
        config.json = file;
    }
    if (status)
        return status;
    if (config.json)
        read_processor(vision, config);
    else
        assume_processor(vision);
    pln_json_free(file);
    return pln_in_context(status, name);
}

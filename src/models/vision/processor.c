#include "models/vision/processor.h"

#include "support/try.h"

#include <math.h>
#include <string.h>

enum { MAX_PROCESSOR_BYTES = 1 << 20, BICUBIC = 3 };

pln_status pln_read_processor(pln_vision *vision, void (*read)(pln_vision *, pln_config)) {
    const pln_checkpoint *checkpoint = vision->weights.checkpoint;
    pln_status status = PLN_OK;
    if (vision->projector) {
        const pln_json *root = pln_checkpoint_config_json(checkpoint);
        read(vision, (pln_config){pln_json_object(root, "image_processor"), &status});
        return status;
    }
    const char *name = "processor_config.json";
    pln_json *file = NULL;
    status = pln_checkpoint_read_json(checkpoint, name, MAX_PROCESSOR_BYTES, &file);
    pln_config config = {pln_json_object(file, "image_processor"), &status};
    if (!status && !config.json) {
        pln_json_free(file);
        name = "preprocessor_config.json";
        status = pln_checkpoint_read_json(checkpoint, name, MAX_PROCESSOR_BYTES, &file);
        config.json = file;
    }
    if (status)
        return status;
    read(vision, config);
    pln_json_free(file);
    return pln_in_context(status, name);
}

/* The makers' own processors neither crop nor pad, whatever the file says. */
void pln_check_processor(pln_config config, const char *maker) {
    if (pln_config_count(config, "resample", BICUBIC, INT32_MAX) != BICUBIC)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "resample must be 3, which is bicubic");
    if (!pln_config_flag(config, "do_resize", true))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "do_resize must be true");
    const char *type = pln_config_text(config, "image_processor_type", maker);
    if (strncmp(type, maker, strlen(maker)) != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "the image_processor_type %.40s is not supported", type);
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

void pln_read_normalisation(pln_vision *vision, pln_config config, const pln_normalisation *usual) {
    bool rescales = pln_config_flag(config, "do_rescale", true);
    bool normalises = pln_config_flag(config, "do_normalize", usual->is_on);
    double factor = rescales ? pln_config_positive(config, "rescale_factor", 1.0 / 255) : 1;
    for (size_t c = 0; c < PLN_RGB; c++) {
        double mean = normalises ? channel_setting(config, "image_mean", c, usual->means[c]) : 0;
        double spread = normalises ? channel_setting(config, "image_std", c, usual->spreads[c]) : 1;
        if (spread <= 0) {
            PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "image_std must be positive");
            return;
        }
        vision->scales[c] = (float)(factor / spread);
        vision->shifts[c] = (float)(-mean / spread);
    }
}

double pln_read_axial_theta(pln_config tower, double usual) {
    pln_config rope = {pln_json_object(tower.json, "rope_parameters"), tower.status};
    const char *type = pln_config_text(rope, "rope_type", "axial");
    if (strcmp(type, "axial") != 0 && strcmp(type, "default") != 0)
        PLN_CONFIG_FAIL(tower, PLN_ERROR_UNSUPPORTED, "only the rope_type axial is supported");
    return pln_config_positive(rope, "rope_theta", usual);
}

static pln_value by_channel(pln_graph *g, const pln_vision *vision, const float values[PLN_RGB]) {
    pln_value pixel = pln_constant(g, PLN_F32, PLN_SHAPE(1, PLN_RGB), values);
    return pln_reshape(g, pln_repeat(g, pixel, 0, pln_patch_size(vision) / PLN_RGB), PLN_SHAPE(-1));
}

pln_value pln_normalised_patches(const pln_vision_pass *pass) {
    pln_graph *g = pass->g;
    pln_value scales = by_channel(g, pass->vision, pass->vision->scales);
    pln_value shifts = by_channel(g, pass->vision, pass->vision->shifts);
    return pln_add(g, pln_mul(g, pass->input, scales), shifts);
}

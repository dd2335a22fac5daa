/* MLX's quantised weights. A layer's NAME.weight holds codes in 32-bit words, already in the bit
 * order of pln_weight_rows, beside NAME.scales and perhaps NAME.biases. The config gives the bits,
 * group size and mode, for the whole model and for any layer that differs. */
#include "formats/safetensors/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct mlx_mode {
    const char *name;
    pln_encoding encoding; /* affine's bits and group are defaults; the others' are fixed */
} mlx_mode;

static const mlx_mode MODES[] = {
    {"affine", {.bits = 4, .group = 64, .has_bias = true}},
    {"mxfp4", {PLN_E2M1_ENCODING, .group = 32, .scale_type = PLN_SCALE_E8M0}},
    {"nvfp4", {PLN_E2M1_ENCODING, .group = 16, .scale_type = PLN_SCALE_E4M3}},
    {"mxfp8", {.bits = 8, .code = PLN_CODE_E4M3, .group = 32, .scale_type = PLN_SCALE_E8M0}},
};

typedef struct mlx_layer {
    char name[PLN_MAX_NAME_BYTES + 1];
    pln_stored_tensor *codes, *scales, *biases;
} mlx_layer;

static const mlx_mode *find_mode(const char *name) {
    for (size_t i = 0; i < sizeof MODES / sizeof *MODES; i++) {
        if (strcmp(MODES[i].name, name) == 0)
            return &MODES[i];
    }
    return NULL;
}

static bool mode_allows(const mlx_mode *mode, int64_t bits, int64_t group) {
    if (!mode->encoding.has_bias)
        return bits == mode->encoding.bits && group == mode->encoding.group;
    return bits >= 2 && bits <= 8 && bits != 7 && (group == 32 || group == 64 || group == 128);
}

/* As in mlx-lm, a layer's own settings replace the model's whole, and inherit nothing. */
static pln_status apply_settings(pln_checkpoint *checkpoint, const pln_json *settings,
                                 pln_tensor_info *info) {
    const char *name = MODES[0].name;
    pln_status status = pln_json_get_string(settings, "mode", &name);
    if (status != PLN_OK)
        return status;
    const mlx_mode *mode = find_mode(name);
    if (!mode)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "MLX mode %s is not supported", name);

    int64_t bits = mode->encoding.bits, group = mode->encoding.group;
    status = pln_json_get_integer(settings, "bits", 1, INT32_MAX, &bits);
    if (status == PLN_OK)
        status = pln_json_get_integer(settings, "group_size", 1, INT32_MAX, &group);
    if (status != PLN_OK)
        return status;
    if (!mode_allows(mode, bits, group))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "MLX mode %s at %d bits in groups of %d is not supported", name, (int)bits,
                        (int)group);

    info->encoding = mode->encoding;
    info->encoding.bits = (int)bits;
    info->encoding.group = (int)group;
    char type[48];
    (void)snprintf(type, sizeof type, "affine%d/g%d", (int)bits, (int)group);
    info->type = mode->encoding.has_bias ? pln_checkpoint_copy_text(checkpoint, type) : mode->name;
    return info->type ? PLN_OK : PLN_ERROR_MEMORY;
}

static pln_status choose_scale_type(const mlx_layer *layer, pln_encoding *encoding) {
    const pln_tensor_info *scales = &layer->scales->info;
    if (!encoding->has_bias) {
        if (layer->biases || strcmp(scales->type, "u8") != 0)
            return pln_fail(PLN_ERROR_FORMAT, "%s needs scales of bytes, and no biases",
                            layer->codes->info.type);
        return PLN_OK;
    }
    pln_dtype dtype = scales->encoding.dense;
    if (!dtype || !layer->biases || layer->biases->info.encoding.dense != dtype)
        return pln_fail(PLN_ERROR_FORMAT, "%s needs scales and biases of one float dtype",
                        layer->codes->info.type);
    encoding->scale_type = pln_scale_type_of(dtype);
    return PLN_OK;
}

/* Turns the shape from words into elements. */
static pln_status unpack_shape(const mlx_layer *layer) {
    pln_tensor_info *info = &layer->codes->info;
    int last = info->shape.rank - 1, bits = info->encoding.bits, group = info->encoding.group;
    int64_t words = info->shape.dims[last];
    pln_shape groups = info->shape;
    groups.dims[last] = words * 32 / (bits * group);
    if (words * 32 % (bits * group) != 0 || !pln_has_shape(layer->scales, groups) ||
        (layer->biases && !pln_has_shape(layer->biases, groups)))
        return pln_fail(PLN_ERROR_FORMAT,
                        "rows of %" PRId64 " words and their scales do not fit the config's %d "
                        "bits in groups of %d",
                        words, bits, group);
    info->shape.dims[last] = words * 32 / bits;
    if (pln_element_count(info->shape) < 0)
        return pln_fail(PLN_ERROR_LIMIT, "the shape has more than 2^40 elements");
    return PLN_OK;
}

static pln_status join_layer(pln_checkpoint *checkpoint, const pln_json *settings,
                             const mlx_layer *layer) {
    if (!layer->scales)
        return pln_fail(PLN_ERROR_FORMAT, "the weight is packed, but has no scales");
    if (!settings)
        return pln_fail(PLN_ERROR_FORMAT,
                        "the weight is packed, but config.json has no quantization settings");
    const pln_json *own = pln_json_object(settings, layer->name);
    pln_stored_tensor *weight = layer->codes;
    pln_status status = apply_settings(checkpoint, own ? own : settings, &weight->info);
    if (status == PLN_OK)
        status = choose_scale_type(layer, &weight->info.encoding);
    if (status == PLN_OK)
        status = unpack_shape(layer);
    if (status != PLN_OK)
        return status;

    weight->scales = pln_take_part(weight, layer->scales);
    weight->biases = pln_take_part(weight, layer->biases);
    checkpoint->format = "mlx";
    return PLN_OK;
}

static pln_stored_tensor *find_part(const pln_checkpoint *checkpoint, const mlx_layer *layer,
                                    const char *part) {
    char name[sizeof layer->name + 32];
    (void)snprintf(name, sizeof name, "%s.%s", layer->name, part);
    return pln_checkpoint_find_stored(checkpoint, name);
}

static pln_status join_if_packed(pln_checkpoint *checkpoint, const pln_json *settings,
                                 pln_stored_tensor *tensor) {
    const pln_tensor_info *info = &tensor->info;
    if (!pln_ends_with(info->name, ".weight") || strcmp(info->type, "u32") != 0 ||
        info->shape.rank < 2)
        return PLN_OK;

    mlx_layer layer = {.codes = tensor};
    memcpy(layer.name, info->name, strlen(info->name) - strlen(".weight"));
    layer.scales = find_part(checkpoint, &layer, "scales");
    layer.biases = find_part(checkpoint, &layer, "biases");
    return pln_in_context(join_layer(checkpoint, settings, &layer), info->name);
}

pln_status pln_mlx_join_weights(pln_checkpoint *checkpoint, const pln_json *settings) {
    pln_stored_tensor *tensors = pln_stored_tensors(checkpoint);
    size_t count = pln_checkpoint_tensor_count(checkpoint);
    pln_status status = PLN_OK;
    for (size_t i = 0; status == PLN_OK && i < count; i++)
        status = join_if_packed(checkpoint, settings, &tensors[i]);
    pln_checkpoint_drop_joined(checkpoint);
    return status;
}

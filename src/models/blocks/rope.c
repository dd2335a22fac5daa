/* The arithmetic is in f32 wherever transformers' is: a frequency's last bit, times a position in
 * the tens of thousands, is an angle that shows in the logits. */
#include "models/blocks/rope.h"

#include <math.h>
#include <string.h>

#define TURN 6.283185307179586

static void scale_linear(pln_rope_table *rope, pln_config settings) {
    float factor = (float)pln_config_positive(settings, "factor", PLN_REQUIRED);
    for (int i = 0; i < rope->pairs; i++)
        rope->frequencies[i] /= factor;
}

/* Slows the pairs that turn too rarely to have been learnt, keeps the fast ones, and blends those
 * between. */
static void scale_llama3(pln_rope_table *rope, pln_config settings, int trained_length) {
    float factor = (float)pln_config_positive(settings, "factor", PLN_REQUIRED);
    float low = (float)pln_config_positive(settings, "low_freq_factor", PLN_REQUIRED);
    float high = (float)pln_config_positive(settings, "high_freq_factor", PLN_REQUIRED);
    for (int i = 0; i < rope->pairs; i++) {
        float frequency = rope->frequencies[i];
        float turns = (float)trained_length / ((float)TURN / frequency);
        if (turns <= low) {
            rope->frequencies[i] = frequency / factor;
        } else if (turns < high) {
            float kept = (turns - low) / (high - low);
            rope->frequencies[i] = (1 - kept) * frequency / factor + kept * frequency;
        }
    }
}

static double yarn_magnitude(double factor, double strength) {
    return factor <= 1 ? 1 : 0.1 * strength * log(factor) + 1;
}

static double yarn_amplitude(pln_config settings, double factor) {
    double own = pln_config_number(settings, "mscale", 0);
    double overall = pln_config_number(settings, "mscale_all_dim", 0);
    double implied = own > 0 && overall > 0
                         ? yarn_magnitude(factor, own) / yarn_magnitude(factor, overall)
                         : yarn_magnitude(factor, 1);
    return pln_config_positive(settings, "attention_factor", implied);
}

/* The index, not a whole number, of the pair that makes `turns` turns over `length` positions. */
static double pair_making(double turns, int length, int pairs, double theta) {
    return pairs * log(length / (turns * TURN)) / log(theta);
}

static void scale_yarn(pln_rope_table *rope, pln_config settings, int trained_length,
                       double theta) {
    double factor =
        pln_config_positive(settings, "factor", (double)rope->context_length / trained_length);
    double fast = pln_config_positive(settings, "beta_fast", 32);
    double slow = pln_config_positive(settings, "beta_slow", 1);
    double first = pair_making(fast, trained_length, rope->pairs, theta);
    double last = pair_making(slow, trained_length, rope->pairs, theta);
    if (pln_config_flag(settings, "truncate", true)) {
        first = floor(first);
        last = ceil(last);
    }
    first = fmax(first, 0);
    last = fmin(last, 2 * rope->pairs - 1);
    float span = (float)(last == first ? 0.001 : last - first);
    for (int i = 0; i < rope->pairs; i++) {
        float frequency = rope->frequencies[i];
        float slowed = fminf(fmaxf(((float)i - (float)first) / span, 0), 1);
        rope->frequencies[i] = frequency / (float)factor * slowed + frequency * (1 - slowed);
    }
    rope->amplitude = (float)yarn_amplitude(settings, factor);
    double extended = fmin(trained_length * factor, PLN_MAX_CONTEXT_LENGTH);
    rope->context_length = (int)fmax(rope->context_length, extended);
}

static bool is_sliding(const char *layer_type) {
    return layer_type && strcmp(layer_type, "sliding_attention") == 0;
}

/* Settings that do not name a layer type are for the layers of full attention. */
static pln_config find_settings(pln_config config, const char *layer_type) {
    bool scaled = pln_json_get(config.json, "rope_scaling") && !is_sliding(layer_type);
    const char *key = scaled ? "rope_scaling" : "rope_parameters";
    pln_config settings = {pln_json_object(config.json, key), config.status};
    if (!settings.json && pln_json_get(config.json, key))
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "%s must be an object", key);
    bool by_type = pln_json_get(settings.json, "full_attention") ||
                   pln_json_get(settings.json, "sliding_attention");
    if (by_type && !layer_type)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "this family does not take %s that differ by layer type", key);
    else if (by_type || is_sliding(layer_type))
        settings.json = pln_json_object(settings.json, layer_type);
    return settings;
}

/* Some settings may stand either beside the others or at the config's root. */
static double read_either(pln_config first, pln_config second, const char *key, double fallback) {
    return pln_config_positive(first, key, pln_config_positive(second, key, fallback));
}

static double read_theta(pln_config config, pln_config settings, pln_rope_defaults defaults) {
    const char *key = is_sliding(defaults.layer_type) ? "rope_local_base_freq" : "rope_theta";
    double theta = pln_config_positive(config, key, defaults.theta);
    if (defaults.layer_type) { /* rope_scaling may stand beside these, without a theta */
        const pln_json *all = pln_json_object(config.json, "rope_parameters");
        pln_config own = {pln_json_object(all, defaults.layer_type), config.status};
        theta = pln_config_positive(own, "rope_theta", theta);
    }
    theta = pln_config_positive(settings, "rope_theta", theta);
    if (theta <= 1)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "rope_theta must be above 1");
    return theta;
}

static int count_pairs(pln_config config, pln_config settings, int head_size, double usual) {
    double share = read_either(settings, config, "partial_rotary_factor", usual > 0 ? usual : 1);
    int turned = (int)(head_size * fmin(share, 1));
    if (share != 1 && usual == 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "this family does not take a partial_rotary_factor");
    if (share > 1 || turned < 2 || turned % 2)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "partial_rotary_factor must leave an even number of a head's %d elements",
                        head_size);
    return turned / 2;
}

/* The pairs take time, height and width in turn, and time alone once the others have had theirs. */
static void assign_axes(pln_rope_table *rope, pln_config settings, const int usual[3]) {
    const pln_json *sections = pln_json_get(settings.json, "mrope_section");
    for (int axis = 1; axis < 3; axis++) {
        pln_json *entry =
            pln_json_length(sections) >= 3 ? pln_json_at(sections, (size_t)axis) : NULL;
        if (sections && !pln_json_is(entry, PLN_JSON_INTEGER))
            PLN_CONFIG_FAIL(settings, PLN_ERROR_FORMAT, "mrope_section must hold three integers");
        int count = entry ? pln_json_as_int(entry) : usual[axis];
        for (int pair = axis; pair < rope->pairs && pair / 3 < count; pair += 3)
            rope->axes[pair] = axis;
    }
}

void pln_rope_configure(pln_rope_table *rope, pln_config config, int head_size,
                        pln_rope_defaults defaults) {
    pln_config settings = find_settings(config, defaults.layer_type);
    double theta = read_theta(config, settings, defaults);
    rope->pairs = count_pairs(config, settings, head_size, defaults.share);
    int trained_length =
        (int)fmin(ceil(read_either(config, settings, "original_max_position_embeddings",
                                   rope->context_length)),
                  PLN_MAX_CONTEXT_LENGTH);
    const char *type =
        pln_config_text(settings, "rope_type", pln_config_text(settings, "type", "default"));
    if (*config.status)
        return;

    if (defaults.sections[0])
        assign_axes(rope, settings, defaults.sections);
    rope->amplitude = 1;
    for (int i = 0; i < rope->pairs; i++) {
        double exponent = (float)i / (float)rope->pairs;
        rope->frequencies[i] = 1 / (float)pow(theta, exponent);
    }
    if (strcmp(type, "linear") == 0)
        scale_linear(rope, settings);
    else if (strcmp(type, "llama3") == 0)
        scale_llama3(rope, settings, trained_length);
    else if (strcmp(type, "yarn") == 0)
        scale_yarn(rope, settings, trained_length, theta);
    else if (strcmp(type, "default") != 0)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "the RoPE type \"%.40s\" is not one of default, linear, llama3 and yarn",
                        type);
}

pln_status pln_rope_apply_divisors(pln_rope_table *rope, const pln_checkpoint *checkpoint) {
    const pln_tensor_info *info = pln_checkpoint_find(checkpoint, "rope_freqs.weight");
    if (!info)
        return PLN_OK;
    if (info->shape.rank != 1 || info->shape.dims[0] != rope->pairs)
        return pln_fail(PLN_ERROR_FORMAT, "%s must hold %d numbers", info->name, rope->pairs);
    float divisors[PLN_MAX_HEAD_SIZE / 2];
    pln_status status = pln_checkpoint_read_rows(checkpoint, info->name, 0, 1, PLN_F32, divisors);
    for (int i = 0; i < rope->pairs && !status; i++) {
        if (!(divisors[i] > 0))
            return pln_fail(PLN_ERROR_FORMAT, "%s must hold positive numbers", info->name);
        rope->frequencies[i] /= divisors[i];
    }
    return status;
}

pln_status pln_rope_load(pln_rope_table *rope, pln_device *device) {
    if (rope->pairs == 0)
        return PLN_OK;
    pln_shape shape = PLN_SHAPE(rope->pairs);
    pln_status status = pln_tensor_new(device, PLN_F32, shape, rope->frequencies, &rope->tensor);
    return status ? status : pln_tensor_new(device, PLN_I32, shape, rope->axes, &rope->axes_tensor);
}

void pln_rope_free(pln_rope_table *rope) {
    pln_tensor_free(rope->tensor);
    pln_tensor_free(rope->axes_tensor);
}

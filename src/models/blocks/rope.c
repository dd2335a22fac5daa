/* The arithmetic is in f32 wherever transformers' is: a frequency's last bit, times a position in
 * the tens of thousands, is an angle that shows in the logits. */
#include "models/blocks/rope.h"

#include <math.h>
#include <string.h>

#define TURN 6.283185307179586

/* A table on the host. */
typedef struct spectrum {
    int pairs, context_length;
    float amplitude;
    float frequencies[PLN_MAX_ATTENTION_HEAD / 2];
    int32_t axes[PLN_MAX_ATTENTION_HEAD / 2];
} spectrum;

static void scale_linear(spectrum *rope, pln_config settings) {
    float factor = (float)pln_config_positive(settings, "factor", PLN_REQUIRED);
    for (int i = 0; i < rope->pairs; i++)
        rope->frequencies[i] /= factor;
}

/* Slows the pairs that turn too rarely to have been learnt, keeps the fast ones, and blends those
 * between. */
static void scale_llama3(spectrum *rope, pln_config settings, int trained_length) {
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

static void scale_yarn(spectrum *rope, pln_config settings, int trained_length, double theta) {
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
pln_config pln_rope_settings(pln_config config, const char *layer_type) {
    bool scaled =
        pln_json_is_true(pln_json_get(config.json, "rope_scaling")) && !is_sliding(layer_type);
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

static const char *type_of(pln_config settings, const char *usual) {
    return pln_config_text(settings, "rope_type", pln_config_text(settings, "type", usual));
}

double pln_rope_overall_magnitude(pln_config config) {
    pln_config settings = pln_rope_settings(config, NULL);
    if (strcmp(type_of(settings, "default"), "default") == 0)
        return 1;
    return yarn_magnitude(pln_config_positive(settings, "factor", 1),
                          pln_config_number(settings, "mscale_all_dim", 0));
}

/* Some settings may stand either beside the others or at the config's root. */
static double read_either(pln_config first, pln_config second, const char *key, double fallback) {
    return pln_config_positive(first, key, pln_config_positive(second, key, fallback));
}

static double read_theta(pln_config config, pln_config settings, pln_rope_defaults defaults) {
    const char *key = is_sliding(defaults.layer_type) ? "rope_local_base_freq" : "rope_theta";
    double theta = pln_config_positive(config, key, defaults.theta);
    if (defaults.proportion > 0 && !settings.json) /* that family's usual settings come whole */
        return defaults.theta;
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
static void assign_axes(spectrum *rope, pln_config settings, const int usual[3]) {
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

static float wavelength(const spectrum *rope, int pair, double theta) {
    return (float)pow(theta, (float)pair / (float)rope->pairs);
}

/* GGUF stores a scaling as a tensor with a divisor for each frequency. */
static void want_frequencies(pln_planner *p, const spectrum *rope, const char *divisors,
                             pln_tensor **slot) {
    pln_weight_list *list = &p->network->weights;
    if (*p->config.status)
        return;
    pln_shape shape = PLN_SHAPE(rope->pairs);
    const pln_tensor_info *info = divisors ? pln_expect_tensor(list, divisors, shape) : NULL;
    float *values = pln_want_computed(list, PLN_F32, shape, info, slot);
    if (values)
        memcpy(values, rope->frequencies, (size_t)rope->pairs * sizeof *values);
}

static void want_longrope_set(pln_planner *p, spectrum rope, pln_config settings, double theta,
                              const char *key, const char *tensor, pln_tensor **slot) {
    const pln_json *factors = pln_json_get(settings.json, key);
    if (!factors && pln_checkpoint_find(p->network->weights.checkpoint, tensor)) {
        want_frequencies(p, &rope, tensor, slot);
        return;
    }
    for (int i = 0; i < rope.pairs; i++) {
        float factor = (float)pln_json_as_number(pln_json_at(factors, (size_t)i));
        if (pln_json_length(factors) != (size_t)rope.pairs || !(factor > 0) || isinf(factor))
            PLN_CONFIG_FAIL(settings, PLN_ERROR_FORMAT, "%s must hold %d positive numbers", key,
                            rope.pairs);
        else
            rope.frequencies[i] = 1 / (factor * wavelength(&rope, i, theta));
    }
    want_frequencies(p, &rope, NULL, slot);
}

/* LongRoPE has one set of factors for sequences up to the trained length, and another for longer
 * ones. Changing sets on the way would change every earlier key, so a context keeps to one. */
static void want_longrope(pln_planner *p, spectrum *rope, pln_config settings, double theta,
                          pln_rope_table *table) {
    int trained = table->trained_length;
    double factor = pln_config_positive(settings, "factor", (double)rope->context_length / trained);
    double implied = factor > 1 && trained > 1 ? sqrt(1 + log(factor) / log(trained)) : 1;
    rope->amplitude = (float)pln_config_positive(settings, "attention_factor", implied);
    want_longrope_set(p, *rope, settings, theta, "short_factor", "rope_factors_short.weight",
                      &table->frequencies);
    want_longrope_set(p, *rope, settings, theta, "long_factor", "rope_factors_long.weight",
                      &table->long_frequencies);
    if (trained < rope->context_length)
        p->network->default_context_length = trained;
}

/* Only the fastest pairs turn, at the frequencies that they would have if all did. */
static void scale_proportional(spectrum *rope, pln_config settings, double usual) {
    double share = pln_config_number(settings, "partial_rotary_factor", settings.json ? 1 : usual);
    float factor = (float)pln_config_positive(settings, "factor", 1);
    if (share > 1)
        PLN_CONFIG_FAIL(settings, PLN_ERROR_FORMAT, "partial_rotary_factor must be at most 1");
    for (int i = 0; i < rope->pairs; i++)
        rope->frequencies[i] = i + 1 <= share * rope->pairs ? rope->frequencies[i] / factor : 0;
}

/* Dynamic scaling begins only beyond max_position_embeddings, where no context reaches. */
static void scale(spectrum *rope, pln_config settings, const char *type, int trained_length,
                  double theta) {
    if (strcmp(type, "linear") == 0)
        scale_linear(rope, settings);
    else if (strcmp(type, "llama3") == 0)
        scale_llama3(rope, settings, trained_length);
    else if (strcmp(type, "yarn") == 0)
        scale_yarn(rope, settings, trained_length, theta);
    else if (strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0)
        PLN_CONFIG_FAIL(settings, PLN_ERROR_UNSUPPORTED,
                        "the RoPE type \"%.40s\" is not one of default, dynamic, linear, llama3, "
                        "yarn, longrope and proportional",
                        type);
}

static int read_trained_length(const pln_planner *p, pln_config settings,
                               pln_rope_defaults defaults) {
    const char *key = "original_max_position_embeddings";
    double length = defaults.longrope_from
                        ? pln_config_positive(p->config, key, defaults.longrope_from)
                        : read_either(p->config, settings, key, p->network->context_length);
    return (int)fmin(ceil(length), PLN_MAX_CONTEXT_LENGTH);
}

static bool is_longrope(const char *type, pln_rope_defaults defaults) {
    return strcmp(type, "longrope") == 0 ||
           (defaults.longrope_from && (strcmp(type, "su") == 0 || strcmp(type, "yarn") == 0));
}

static void want_axes(pln_planner *p, spectrum *rope, pln_config settings, const int sections[3],
                      pln_tensor **slot) {
    assign_axes(rope, settings, sections);
    int32_t *axes = *settings.status ? NULL
                                     : pln_want_computed(&p->network->weights, PLN_I32,
                                                         PLN_SHAPE(rope->pairs), NULL, slot);
    if (axes)
        memcpy(axes, rope->axes, (size_t)rope->pairs * sizeof *axes);
}

void pln_want_rope(pln_planner *p, pln_rope_table *table, pln_rope_defaults defaults) {
    pln_config config = p->config, settings = pln_rope_settings(config, defaults.layer_type);
    double theta = read_theta(config, settings, defaults);
    const char *type =
        type_of(settings, defaults.proportion > 0 && !settings.json ? "proportional" : "default");
    bool is_proportional = strcmp(type, "proportional") == 0;
    int size = p->sizes[PLN_HEAD];
    spectrum rope = {.pairs = is_proportional ? size / 2
                                              : count_pairs(config, settings, size, defaults.share),
                     .context_length = p->network->context_length,
                     .amplitude = 1};
    table->trained_length = read_trained_length(p, settings, defaults);
    if (*config.status)
        return;

    for (int i = 0; i < rope.pairs; i++)
        rope.frequencies[i] = 1 / wavelength(&rope, i, theta);
    bool slides = is_sliding(defaults.layer_type);
    if (is_longrope(type, defaults)) {
        want_longrope(p, &rope, settings, theta, table);
    } else {
        const char *divisors = "rope_freqs.weight";
        bool is_stored = !slides && pln_checkpoint_find(p->network->weights.checkpoint, divisors);
        if (is_proportional)
            scale_proportional(&rope, settings, defaults.proportion);
        else
            scale(&rope, settings, type, table->trained_length, theta);
        want_frequencies(p, &rope, is_stored ? divisors : NULL, &table->frequencies);
    }
    if (defaults.sections[0])
        want_axes(p, &rope, settings, defaults.sections, &table->axes);
    table->amplitude = rope.amplitude * (float)pln_config_positive(config, "rope_amplitude", 1);
    if (!slides)
        p->network->context_length = rope.context_length;
}

/* Text has one position on all three axes, so only a pass with images tells them apart. */
pln_value pln_rotate(const pln_pass *pass, pln_value heads, const pln_rope_table *table) {
    pln_graph *g = pass->g;
    bool is_long = table->long_frequencies && pass->context_length > table->trained_length;
    pln_rope_options options = {.interleaved = table->interleaved, .amplitude = table->amplitude};
    if (pass->images.planes && table->axes)
        options.axes = pln_input(g, table->axes);
    pln_value frequencies = pln_input(g, is_long ? table->long_frequencies : table->frequencies);
    return pln_rope(g, heads, pass->rope_positions, frequencies, &options);
}

/* Llama, which SmolLM and SmolLM2 also are, and the families that differ from it in a detail. */
#include "models/blocks/decoder.h"

static void read_biases(pln_network *network, pln_config config) {
    network->qkv_bias = network->output_bias = pln_config_flag(config, "attention_bias", false);
    network->mlp_bias = pln_config_flag(config, "mlp_bias", false);
}

static void configure_llama(pln_network *network, pln_config config) {
    pln_decoder_configure(network, config,
                          (pln_decoder_defaults){.context_length = 2048, .rope.theta = 1e4});
    read_biases(network, config);
}

/* Mistral has a sliding window in every layer, and Ministral in those that layer_types names. */
static void configure_mistral(pln_network *network, pln_config config) {
    pln_decoder_configure(network, config,
                          (pln_decoder_defaults){.context_length = 131072, .rope.theta = 1e4});
    pln_decoder_configure_windows(network, config, 0, 0);
}

/* SmolLM3 leaves RoPE out of some layers. Despite its name, no_rope_layers has 0 for those. */
static void configure_smollm3(pln_network *network, pln_config config) {
    pln_decoder_configure(network, config,
                          (pln_decoder_defaults){.context_length = 32768, .rope.theta = 2e6});
    read_biases(network, config);
    if (pln_config_flag(config, "use_sliding_window", false))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "SmolLM3 does not take use_sliding_window");
    int interval = pln_config_size(config, "no_rope_layer_interval", 4, INT32_MAX);
    const pln_json *uses_rope = pln_json_array(config.json, "no_rope_layers");
    if (uses_rope && pln_json_length(uses_rope) < (size_t)network->layer_count)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT, "no_rope_layers needs an entry for each layer");
    for (int i = 0; i < network->layer_count; i++)
        network->layers[i].no_rope = uses_rope
                                         ? !pln_json_is_true(pln_json_at(uses_rope, (size_t)i))
                                         : (i + 1) % interval == 0;
}

const pln_family pln_llama = PLN_DECODER_FAMILY("llama", configure_llama);
const pln_family pln_mistral = PLN_DECODER_FAMILY("mistral", configure_mistral);
const pln_family pln_ministral = PLN_DECODER_FAMILY("ministral", configure_mistral);
const pln_family pln_smollm3 = PLN_DECODER_FAMILY("smollm3", configure_smollm3);

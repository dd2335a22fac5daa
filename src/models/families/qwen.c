/* Qwen2, with biases on Q, K and V; Qwen3, which norms each head of Q and K instead, dense or with
 * experts; and the text model of Qwen3-VL, which is Qwen3 with RoPE over three axes. */
#include "models/blocks/decoder.h"

static void configure_windows(pln_network *network, pln_config config, int first) {
    if (pln_config_flag(config, "use_sliding_window", false))
        pln_decoder_configure_windows(network, config, first, 0);
}

static int first_sliding(pln_config config) {
    return pln_config_count(config, "max_window_layers", 28, INT32_MAX);
}

static void configure_qwen2(pln_network *network, pln_config config) {
    pln_decoder_configure(network, config,
                          (pln_decoder_defaults){.context_length = 32768, .rope.theta = 1e4});
    configure_windows(network, config, first_sliding(config));
    network->qkv_bias = true;
}

static void configure_blocks(pln_network *network, pln_config config, int head_size, bool sees) {
    pln_decoder_defaults text = {.context_length = 32768, .rope.theta = 1e4};
    pln_decoder_defaults vision = {.context_length = 128000,
                                   .rope = {.theta = 5e5, .sections = {24, 20, 20}}};
    text.head_size = vision.head_size = head_size;
    pln_decoder_configure(network, config, sees ? vision : text);
    network->qkv_bias = network->output_bias = pln_config_flag(config, "attention_bias", false);
    network->head_norms = true;
}

static void configure_qwen3(pln_network *network, pln_config config) {
    configure_blocks(network, config, 128, false);
    configure_windows(network, config, first_sliding(config));
}

static void configure_qwen3_moe(pln_network *network, pln_config config) {
    configure_blocks(network, config, 0, false);
    configure_windows(network, config, 0);
    pln_experts_configure(network, config);
    network->experts.renormalize = pln_config_flag(config, "norm_topk_prob", false);
}

static void configure_qwen3_vl(pln_network *network, pln_config config) {
    configure_blocks(network, config, 128, true);
}

static void configure_qwen3_vl_moe(pln_network *network, pln_config config) {
    configure_blocks(network, config, 0, true);
    pln_experts_configure(network, config);
    network->experts.renormalize = true;
}

const pln_family pln_qwen2 = PLN_DECODER_FAMILY("qwen2", configure_qwen2);
const pln_family pln_qwen3 = PLN_DECODER_FAMILY("qwen3", configure_qwen3);
const pln_family pln_qwen3_moe = PLN_DECODER_FAMILY("qwen3_moe", configure_qwen3_moe);
const pln_family pln_qwen3_vl = PLN_DECODER_FAMILY("qwen3_vl", configure_qwen3_vl);
const pln_family pln_qwen3_vl_moe = PLN_DECODER_FAMILY("qwen3_vl_moe", configure_qwen3_vl_moe);

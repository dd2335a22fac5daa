/* Qwen2, with biases on Q, K and V, and Qwen3, which norms each head of Q and K instead. */
#include "models/dense.h"

static void configure_qwen(pln_network *network, pln_config config, int default_head_size) {
    pln_dense_defaults defaults = {
        .context_length = 32768, .head_size = default_head_size, .rope_theta = 1e4};
    pln_dense_configure(network, config, defaults);
    if (pln_config_flag(config, "use_sliding_window", false))
        pln_dense_configure_windows(network, config,
                                    pln_config_count(config, "max_window_layers", 28, INT32_MAX));
}

static void configure_qwen2(pln_network *network, pln_config config) {
    configure_qwen(network, config, 0);
    network->qkv_bias = true;
}

static void configure_qwen3(pln_network *network, pln_config config) {
    configure_qwen(network, config, 128);
    network->qkv_bias = network->output_bias = pln_config_flag(config, "attention_bias", false);
    network->head_norms = true;
}

const pln_family pln_qwen2 = PLN_DENSE_FAMILY("qwen2", configure_qwen2);
const pln_family pln_qwen3 = PLN_DENSE_FAMILY("qwen3", configure_qwen3);

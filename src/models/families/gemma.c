/* Gemma 3's text model. Most layers slide, with a RoPE of their own, and each half of a layer norms
 * its output as well as its input. */
#include "models/blocks/decoder.h"

#include <math.h>

static void configure(pln_network *network, pln_config config) {
    network->gelu = network->offset_norms = network->head_norms = true;
    network->end_of_turn = "<end_of_turn>"; /* GGUF files name only <eos> */
    pln_decoder_configure(network, config,
                          (pln_decoder_defaults){
                              .context_length = 131072,
                              .heads = 8,
                              .cache_heads = 4,
                              .head_size = 256,
                              .rope = {.theta = 1e6, .layer_type = "full_attention"},
                          });
    network->sliding_rope.context_length = network->rope.context_length;
    pln_rope_configure(&network->sliding_rope, config, network->head_size,
                       (pln_rope_defaults){.theta = 1e4, .layer_type = "sliding_attention"});
    pln_decoder_configure_windows(network, config, 0,
                                  pln_config_size(config, "sliding_window_pattern", 6, INT32_MAX));
    network->qkv_bias = network->output_bias = pln_config_flag(config, "attention_bias", false);
    network->score_scale =
        (float)(1 / sqrt(pln_config_positive(config, "query_pre_attn_scalar", 256)));
    network->logit_cap = (float)pln_config_number(config, "final_logit_softcapping", 0);
    if (pln_config_flag(config, "use_bidirectional_attention", false))
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED,
                        "use_bidirectional_attention is set: this is not a model for generation");
}

static void list_layer(pln_network *network, int index) {
    pln_layer *layer = &network->layers[index];
    int hidden = network->hidden_size;
    pln_want_norm(network, index, "input_layernorm", hidden, &layer->attention_norm);
    pln_attention_list(network, index);
    pln_want_norm(network, index, "post_attention_layernorm", hidden,
                  &layer->attention_output_norm);
    pln_want_norm(network, index, "pre_feedforward_layernorm", hidden, &layer->mlp_norm);
    pln_want_mlp(network, index, "mlp", 0, network->mlp_size, &layer->mlp);
    pln_want_norm(network, index, "post_feedforward_layernorm", hidden, &layer->mlp_output_norm);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    pln_graph *g = pass->g;
    const pln_network *network = pass->network;
    pln_value x = pln_scale(g, pln_decoder_embed(pass, tokens), sqrtf((float)network->hidden_size));
    for (int i = 0; i < network->layer_count; i++) {
        const pln_layer *layer = &network->layers[i];
        pln_value y = pln_decoder_norm(pass, x, layer->attention_norm);
        y = pln_attention_block(pass, layer, y);
        x = pln_add(g, x, pln_decoder_norm(pass, y, layer->attention_output_norm));
        y = pln_mlp_block(pass, &layer->mlp, pln_decoder_norm(pass, x, layer->mlp_norm));
        x = pln_add(g, x, pln_decoder_norm(pass, y, layer->mlp_output_norm));
    }
    return x;
}

const pln_family pln_gemma3 = {"gemma3", configure, list_layer, body};

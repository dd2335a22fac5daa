/* Qwen3.5, dense or with experts. Most layers mix tokens by the gated delta rule, which keeps a
 * state of fixed size. The others are attention, gated, with RoPE on a part of each head. */
#include "models/blocks/decoder.h"

#include <math.h>

enum { MAX_TAPS = 8 };

#define L2_EPS 1e-6f /* not the config's: transformers fixes it */

static void configure_delta(pln_delta_sizes *delta, pln_config config) {
    pln_recurrent_layout *state = &delta->state;
    delta->key_heads = pln_config_size(config, "linear_num_key_heads", 16, PLN_MAX_HEADS);
    delta->tiled_heads = pln_config_flag(config, "linear_value_heads_tiled", false);
    state->heads = pln_config_size(config, "linear_num_value_heads", 32, PLN_MAX_HEADS);
    state->key_size = pln_config_size(config, "linear_key_head_dim", 128, PLN_MAX_HEAD_SIZE);
    state->value_size = pln_config_size(config, "linear_value_head_dim", 128, PLN_MAX_HEAD_SIZE);
    state->taps = pln_config_size(config, "linear_conv_kernel_dim", 4, MAX_TAPS);
    state->channels = 2 * delta->key_heads * state->key_size + state->heads * state->value_size;
    if (state->taps < 2)
        PLN_CONFIG_FAIL(config, PLN_ERROR_UNSUPPORTED, "linear_conv_kernel_dim must be at least 2");
    if (state->heads % delta->key_heads)
        PLN_CONFIG_FAIL(config, PLN_ERROR_FORMAT,
                        "linear_num_key_heads (%d) does not divide linear_num_value_heads (%d)",
                        delta->key_heads, state->heads);
}

static void configure(pln_network *network, pln_config config) {
    network->offset_norms = network->head_norms = network->gated_attention = true;
    pln_decoder_configure(network, config,
                          (pln_decoder_defaults){
                              .context_length = 32768,
                              .head_size = 256,
                              .rope = {.theta = 1e4, .share = 0.25, .sections = {11, 11, 10}},
                          });
    pln_decoder_configure_kinds(network, config, PLN_LAYER_RECURRENT, 0,
                                pln_config_size(config, "full_attention_interval", 4, INT32_MAX));
    network->qkv_bias = network->output_bias = pln_config_flag(config, "attention_bias", false);
    configure_delta(&network->delta, config);
}

static void configure_moe(pln_network *network, pln_config config) {
    configure(network, config);
    pln_experts_configure(network, config);
    network->experts.renormalize = true;
    network->experts.shared_size =
        pln_config_size(config, "shared_expert_intermediate_size", 512, PLN_MAX_WIDTH);
}

static void list_delta(pln_network *network, int index) {
    pln_delta_weights *delta = &network->layers[index].delta;
    const pln_recurrent_layout *sizes = &network->delta.state;
    int hidden = network->hidden_size, values = sizes->heads * sizes->value_size;
    const struct {
        const char *name;
        pln_shape shape;
        pln_projection *slot;
    } linears[] = {
        {"linear_attn.in_proj_qkv", PLN_SHAPE(sizes->channels, hidden), &delta->qkv},
        {"linear_attn.in_proj_z", PLN_SHAPE(values, hidden), &delta->gate},
        {"linear_attn.in_proj_a", PLN_SHAPE(sizes->heads, hidden), &delta->decay},
        {"linear_attn.in_proj_b", PLN_SHAPE(sizes->heads, hidden), &delta->beta},
        {"linear_attn.out_proj", PLN_SHAPE(hidden, values), &delta->output},
    };
    for (size_t i = 0; i < sizeof linears / sizeof *linears; i++)
        pln_want_projection(network, index, linears[i].name, linears[i].shape, false,
                            linears[i].slot);
    pln_want_vector(network, index, "linear_attn.conv1d", "weight",
                    PLN_SHAPE(sizes->channels, 1, sizes->taps), &delta->convolution);
    pln_want_vector(network, index, "linear_attn", "dt_bias", PLN_SHAPE(sizes->heads),
                    &delta->decay_bias);
    pln_want_vector(network, index, "linear_attn", "A_log", PLN_SHAPE(sizes->heads),
                    &delta->decay_rate);
    pln_want_negated_exp(&network->weights, &delta->decay_rate);
    pln_want_norm(network, index, "linear_attn.norm", sizes->value_size, &delta->norm);
}

static void list_layer(pln_network *network, int index) {
    pln_layer *layer = &network->layers[index];
    pln_want_norm(network, index, "input_layernorm", network->hidden_size, &layer->attention_norm);
    (layer->kind == PLN_LAYER_RECURRENT ? list_delta : pln_attention_list)(network, index);
    pln_feed_forward_list(network, index);
}

static pln_value heads_at(pln_graph *g, pln_value x, int start, int heads, int size) {
    return pln_reshape(g, pln_slice(g, x, 1, start, heads * size), PLN_SHAPE(-1, heads, size));
}

static pln_value delta_block(const pln_pass *pass, const pln_layer *layer, pln_value x) {
    pln_graph *g = pass->g;
    pln_cache *cache = pass->caches[PLN_LAYER_RECURRENT];
    const pln_delta_weights *w = &layer->delta;
    const pln_delta_sizes *delta = &pass->network->delta;
    int heads = delta->state.heads, value_size = delta->state.value_size;
    int key_size = delta->state.key_size, keys = delta->key_heads * key_size;

    pln_value qkv = pln_project(g, x, w->qkv);
    pln_value gate = pln_project(g, x, w->gate);
    pln_value decay = pln_project(g, x, w->decay);
    pln_value beta = pln_sigmoid(g, pln_project(g, x, w->beta));
    decay = pln_softplus(g, pln_add(g, decay, pln_input(g, w->decay_bias)));
    decay = pln_mul(g, decay, pln_input(g, w->decay_rate));

    pln_value taps = pln_reshape(g, pln_input(g, w->convolution), PLN_SHAPE(-1, delta->state.taps));
    qkv = pln_silu(g, pln_causal_conv(g, cache, layer->cache_layer, pass->slot_rows, qkv, taps));
    pln_value q = pln_l2_norm(g, heads_at(g, qkv, 0, delta->key_heads, key_size), L2_EPS);
    pln_value k = pln_l2_norm(g, heads_at(g, qkv, keys, delta->key_heads, key_size), L2_EPS);
    pln_value v = heads_at(g, qkv, 2 * keys, heads, value_size);
    q = pln_scale(g, q, 1 / sqrtf((float)key_size));

    pln_value mixed =
        pln_gated_delta(g, cache, layer->cache_layer, pass->slot_rows, q, k, v, decay, beta,
                        &(pln_delta_options){.tiled_heads = delta->tiled_heads});
    gate = pln_reshape(g, gate, PLN_SHAPE(-1, heads, value_size));
    mixed = pln_gated_rms_norm(g, mixed, gate, pln_input(g, w->norm), pass->network->norm_eps);
    return pln_project(g, pln_reshape(g, mixed, PLN_SHAPE(-1, heads * value_size)), w->output);
}

static pln_value body(const pln_pass *pass, pln_value tokens) {
    pln_value x = pln_decoder_embed(pass, tokens);
    for (int i = 0; i < pass->network->layer_count; i++) {
        const pln_layer *layer = &pass->network->layers[i];
        pln_value y = pln_decoder_norm(pass, x, layer->attention_norm);
        y = (layer->kind == PLN_LAYER_RECURRENT ? delta_block : pln_attention_block)(pass, layer,
                                                                                     y);
        x = pln_add_feed_forward(pass, i, pln_add(pass->g, x, y));
    }
    return x;
}

const pln_family pln_qwen3_5 = {"qwen3_5", configure, list_layer, body};
const pln_family pln_qwen3_5_moe = {"qwen3_5_moe", configure_moe, list_layer, body};

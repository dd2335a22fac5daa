/* The blocks that decoders share, and the plainest way to stack them: Llama's pre-norm layers of
 * grouped attention and a gated MLP. Each block has settings, weights and maths. */
#ifndef PLANISH_MODELS_DECODER_H
#define PLANISH_MODELS_DECODER_H

#include "models/network.h"

enum { PLN_MAX_HEADS = 1024, PLN_MAX_WIDTH = 1 << 20 };

/* Settings */

/* What a family assumes when its config is silent. */
typedef struct pln_decoder_defaults {
    int context_length;
    int heads;       /* 0 where the config must say */
    int cache_heads; /* 0 for as many as the heads */
    int head_size;   /* 0 for the hidden size over the heads */
    pln_rope_defaults rope;
} pln_decoder_defaults;

/* Reads the sizes and RoPE, and makes the layers. After an error there are none. */
void pln_decoder_configure(pln_network *network, pln_config config, pln_decoder_defaults defaults);

/* Gives `kind` to the layers that layer_types does not call full_attention. Without that list, it
 * goes to those from `first` on, but for every `interval`th if that is not 0. */
void pln_decoder_configure_kinds(pln_network *network, pln_config config, pln_layer_kind kind,
                                 int first, int interval);

/* The same for sliding layers, if there is a sliding_window. */
void pln_decoder_configure_windows(pln_network *network, pln_config config, int first,
                                   int interval);

void pln_experts_configure(pln_network *network, pln_config config);

/* Weights. Names are those within a layer, such as "mlp.up_proj". */

void pln_want_vector(pln_network *network, int layer, const char *module, const char *member,
                     pln_shape shape, pln_tensor **slot);
void pln_want_norm(pln_network *network, int layer, const char *module, int size,
                   pln_tensor **slot);
void pln_want_projection(pln_network *network, int layer, const char *module, pln_shape shape,
                         bool has_bias, pln_projection *slot);

/* A stack of `experts` MLPs, or with 0 a plain one. */
void pln_want_mlp(pln_network *network, int layer, const char *module, int experts, int size,
                  pln_mlp *slot);

void pln_attention_list(pln_network *network, int index);
void pln_experts_list(pln_network *network, int index);
void pln_feed_forward_list(pln_network *network, int index); /* an MLP or experts */
void pln_decoder_list_layer(pln_network *network, int index);

/* Maths. Every value is f32: the compiler decides what may be rounded. */

pln_value pln_project(pln_graph *g, pln_value x, pln_projection projection);
pln_value pln_decoder_norm(const pln_pass *pass, pln_value x, pln_tensor *weight);

/* The tokens' embeddings, with images in their rows. */
pln_value pln_decoder_embed(const pln_pass *pass, pln_value tokens);

pln_value pln_attention_block(const pln_pass *pass, const pln_layer *layer, pln_value x);
pln_value pln_mlp_block(const pln_pass *pass, const pln_mlp *mlp, pln_value x);
pln_value pln_experts_block(const pln_pass *pass, const pln_layer *layer, pln_value x);

/* The second half of a pre-norm layer: x plus its MLP or experts. */
pln_value pln_add_feed_forward(const pln_pass *pass, int index, pln_value x);

pln_value pln_decoder_body(const pln_pass *pass, pln_value tokens);

#define PLN_DECODER_FAMILY(model_type, configure)                                                  \
    { model_type, configure, pln_decoder_list_layer, pln_decoder_body }

#endif

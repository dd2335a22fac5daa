/* How a layer remembers earlier tokens: declaring its place in a cache, and attending over it. */
#ifndef PLANISH_MODELS_ATTENTION_H
#define PLANISH_MODELS_ATTENTION_H

#include "models/blocks/linear.h"

typedef struct pln_cache_layer {
    pln_layer_kind kind;
    int index; /* among the layers of its kind */
} pln_cache_layer;

/* The config's sliding_window: `usual` if the key is absent, and 0, for none, if it is null. */
int pln_read_window(pln_config config, int usual);

/* The taps of a causal convolution. */
int pln_read_taps(pln_config config, const char *key, int usual);

/* Adds a layer to a cache. Attention has the plan's present heads, and a window of 0 sees every
 * position. The layers of one kind must agree. */
pln_cache_layer pln_declare_attention(pln_planner *p, int window);
pln_cache_layer pln_declare_latent_attention(pln_planner *p, int latent_size); /* as its values */
pln_cache_layer pln_declare_recurrent(pln_planner *p, pln_recurrence recurrence);

/* For a layer that reads the cache of the last one of its kind. The index is -1 if there is none.
 */
pln_cache_layer pln_reuse_attention(pln_planner *p, int layer, int window);

/* Where a layer is in the rank's own cache. A multi-token head's comes last there too. */
int pln_cache_index(const pln_pass *pass, pln_cache_layer layer);

/* [rows, heads * size] as [rows, heads, size], and back. */
pln_value pln_split_heads(const pln_pass *pass, pln_value x, int size);
pln_value pln_join_heads(const pln_pass *pass, pln_value heads);

/* The first stores k and v. The second gives each query's attention over what its sequence has
 * stored, within the layer's window. */
void pln_remember(const pln_pass *pass, pln_cache_layer layer, pln_value k, pln_value v);
pln_value pln_recall(const pln_pass *pass, pln_cache_layer layer, pln_value q,
                     pln_attention_options options);

/* Both, with the heads joined. A scale of 0 is the usual 1 / sqrt(head size). */
pln_value pln_attend(const pln_pass *pass, pln_cache_layer layer, pln_value q, pln_value k,
                     pln_value v, float scale);

/* A causal convolution of x [rows, channels] by f32 taps [channels, 1, taps]. */
pln_value pln_convolve(const pln_pass *pass, pln_cache_layer layer, pln_value x, pln_tensor *taps);

#endif

/* The frequencies of rotary position embeddings, from a config's RoPE settings. */
#ifndef PLANISH_MODELS_ROPE_H
#define PLANISH_MODELS_ROPE_H

#include <planish/checkpoint.h>

#include "models/config.h"

enum { PLN_MAX_HEAD_SIZE = 256, PLN_MAX_CONTEXT_LENGTH = 1 << 24 };

typedef struct pln_rope_table {
    int pairs;
    float frequencies[PLN_MAX_HEAD_SIZE / 2];
    float amplitude;
    int context_length; /* the config's, or more where the scaling extends it */
} pln_rope_table;

/* Reads rope_parameters or rope_scaling. The caller sets `pairs` and `context_length` first. */
void pln_rope_configure(pln_rope_table *rope, pln_config config, double default_theta);

/* Divides the frequencies by the checkpoint's rope_freqs.weight, if it has one: that is how GGUF
 * stores Llama 3's scaling. */
pln_status pln_rope_apply_divisors(pln_rope_table *rope, const pln_checkpoint *checkpoint);

#endif

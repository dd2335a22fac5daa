/* The frequencies of rotary position embeddings, from a config's RoPE settings. */
#ifndef PLANISH_MODELS_ROPE_H
#define PLANISH_MODELS_ROPE_H

#include <planish/checkpoint.h>

#include "models/blocks/config.h"

enum { PLN_MAX_HEAD_SIZE = 256, PLN_MAX_CONTEXT_LENGTH = 1 << 24 };

typedef struct pln_rope_table {
    int pairs;
    float frequencies[PLN_MAX_HEAD_SIZE / 2];
    float amplitude;
    int context_length;                  /* the config's, or more where the scaling extends it */
    int32_t axes[PLN_MAX_HEAD_SIZE / 2]; /* which of time, height and width turns each pair */
    pln_tensor *tensor, *axes_tensor;    /* the frequencies and the axes, once loaded */
} pln_rope_table;

/* What a family assumes when its config is silent. A field left zero is a setting it refuses. */
typedef struct pln_rope_defaults {
    double theta;
    double share;           /* of each head that turns */
    int sections[3];        /* pairs for each axis of an image's positions */
    const char *layer_type; /* which entry to take of settings that differ by layer type */
} pln_rope_defaults;

/* Reads rope_parameters or rope_scaling. The caller sets `context_length` first. */
void pln_rope_configure(pln_rope_table *rope, pln_config config, int head_size,
                        pln_rope_defaults defaults);

/* Makes the tensors, unless there are no pairs. */
pln_status pln_rope_load(pln_rope_table *rope, pln_device *device);
void pln_rope_free(pln_rope_table *rope);

/* Divides the frequencies by the checkpoint's rope_freqs.weight, if it has one: that is how GGUF
 * stores Llama 3's scaling. */
pln_status pln_rope_apply_divisors(pln_rope_table *rope, const pln_checkpoint *checkpoint);

#endif

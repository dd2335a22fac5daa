/* Rotary position embeddings, from a config's RoPE settings. */
#ifndef PLANISH_MODELS_ROPE_H
#define PLANISH_MODELS_ROPE_H

#include "models/blocks/plan.h"

typedef struct pln_rope_table {
    float amplitude;
    bool interleaved;             /* a pair is two neighbours; the family sets this */
    int trained_length;           /* the context before any scaling */
    pln_tensor *frequencies;      /* f32 [pairs] */
    pln_tensor *long_frequencies; /* LongRoPE's, for a context beyond that length; or NULL */
    pln_tensor *axes;             /* which of time, height and width turns each pair; or NULL */
} pln_rope_table;

/* What a family assumes when its config is silent. A field left zero is a setting it refuses. */
typedef struct pln_rope_defaults {
    double theta;
    double share;           /* of each head that turns */
    double proportion;      /* of its pairs, if the usual type is "proportional" */
    int sections[3];        /* pairs for each axis of an image's positions */
    const char *layer_type; /* which entry to take of settings that differ by layer type */

    /* For a family whose only scaling is LongRoPE, once also called su and yarn: the length that it
     * was trained at. */
    int longrope_from;
} pln_rope_defaults;

/* The config's rope_scaling or rope_parameters, for layers of one type or, with NULL, for all. */
pln_config pln_rope_settings(pln_config config, const char *layer_type);

/* What YaRN's mscale_all_dim makes of the length of queries and keys, beyond the amplitude. */
double pln_rope_overall_magnitude(pln_config config);

/* Lists the table's tensors, after pln_read_sizes. Scaling may change the network's context
 * lengths. */
void pln_want_rope(pln_planner *p, pln_rope_table *table, pln_rope_defaults defaults);

/* Turns heads [rows, heads, size] by their rows' positions. */
pln_value pln_rotate(const pln_pass *pass, pln_value heads, const pln_rope_table *table);

#endif

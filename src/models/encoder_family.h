/* What the engine knows of an encoder: a model whose tokens all see each other, and so has no
 * cache. */
#ifndef PLANISH_MODELS_ENCODER_FAMILY_H
#define PLANISH_MODELS_ENCODER_FAMILY_H

#include <planish/ops.h>

#include "models/weights.h"

typedef struct pln_encoder_family pln_encoder_family;

typedef struct pln_encoder_network {
    const pln_encoder_family *family;
    int vocabulary, hidden_size;
    int types;   /* of token; 1 where there is no table for them */
    int longest; /* the most tokens in a text */
    pln_weight_list weights;
    void *model; /* the family's own, in one allocation */
} pln_encoder_network;

/* Each value is [texts, length]. */
typedef struct pln_encoder_inputs {
    pln_value tokens, positions, types; /* i32 */
    pln_value mask;                     /* f32: minus infinity at padding, and zero elsewhere */
    pln_tensor *table;                  /* from new_table */
} pln_encoder_inputs;

struct pln_encoder_family {
    const char *model_type;
    const void *variant; /* tells apart the families that share their functions */

    /* Reads the config, fills in the network and lists its weights. */
    pln_status (*plan)(pln_encoder_network *network, bool with_classifier);
    void (*number_tokens)(const void *model, const int32_t *tokens, size_t count,
                          int32_t *positions);
    /* Makes a constant that `body` needs for texts of this length, if it needs one. */
    pln_status (*new_table)(const void *model, size_t length, pln_tensor **table);
    /* Gives f32 [texts, length, hidden]. */
    pln_value (*body)(pln_graph *g, const void *model, pln_encoder_inputs inputs);
    /* The first tokens' vectors [texts, hidden] to logits [texts, 1]. */
    pln_value (*classify)(pln_graph *g, const void *model, pln_value x);

    /* If set, gives a GGUF file of this architecture Hugging Face's names and config. */
    const char *gguf_architecture;
    pln_status (*from_gguf)(pln_checkpoint *checkpoint);
};

/* Plans into a zeroed network, which must not move afterwards. Free it whatever this returns. */
pln_status pln_encoder_network_plan(pln_encoder_network *network, const pln_encoder_family *family,
                                    const pln_checkpoint *checkpoint, pln_device *device,
                                    bool with_classifier);
void pln_encoder_network_free(pln_encoder_network *network);

/* The last linear of a classifier, on whatever model; or NULL. */
const pln_tensor_info *pln_find_classifier(const pln_checkpoint *checkpoint);

#endif

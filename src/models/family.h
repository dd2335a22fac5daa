/* A family is one architecture, in one file of families/: its structs, its table of weights, what
 * it reads of the config, and its maths. This header is all that such a file needs. */
#ifndef PLANISH_MODELS_FAMILY_H
#define PLANISH_MODELS_FAMILY_H

#include "models/blocks/attention.h"
#include "models/blocks/ends.h"
#include "models/blocks/mlp.h"
#include "models/blocks/own.h"
#include "models/blocks/rope.h"

enum { PLN_MAX_LAYER_TABLES = 6 };

/* How a family's GGUF files differ from what its tables and the common keys say. */
typedef struct pln_gguf_dialect {
    const char *architecture; /* general.architecture */
    const char *model_type;   /* for the config, if it is not the family's own */

    /* Adds the family's own settings to the config, and takes apart its own joined tensors, which
     * still have GGUF's names. May be NULL. */
    pln_status (*translate)(pln_checkpoint *checkpoint);
    const char *with_experts; /* a second architecture of the same dialect; or NULL */
    const char *own_keys;     /* those that it applies, of the ones that others refuse; or NULL */
} pln_gguf_dialect;

/* What a family with a vision tower assumes of it (vision/vision.h). */
typedef struct pln_tower_defaults {
    const struct pln_tower_kind *kind; /* NULL for a family without one */
    int image_token;
} pln_tower_defaults;

/* A multi-token head: one more layer, which some checkpoints have for guessing tokens ahead. A row
 * takes what the model's last norm gave at a position, and the token after that, to logits for the
 * one after both. To guess further, what its own last norm gave is fed back. */
typedef struct pln_draft_head {
    const pln_weight_spec *weights; /* beside its layer's; the checkpoint has a head if the first */
    const char *layer_prefix;       /* of that layer, whose number is 0 */
    void (*plan)(pln_planner *p);   /* its layer must be one of full attention */
    pln_value (*record)(const pln_pass *pass, pln_value normed, pln_value next_tokens);
} pln_draft_head;

typedef struct pln_family {
    const char *model_type; /* as config.json has it; the same with "_text" is accepted too */

    /* Reads the config, declares the caches and lists the weights. */
    void (*plan)(pln_planner *p);
    pln_value (*body)(const pln_pass *pass, pln_value tokens);
    pln_value (*head)(const pln_pass *pass, pln_value hidden);

    /* Every table that `plan` may list, so that a GGUF file's tensors can be named by them. */
    const pln_weight_spec *ends, *layers[PLN_MAX_LAYER_TABLES];
    const char *layer_prefix; /* of the names in those, if it is not "model.layers." */
    pln_gguf_dialect gguf;

    /* Undoes what a converter did to a folder's tensors. May be NULL. */
    pln_status (*translate_folder)(pln_checkpoint *checkpoint);
    pln_tower_defaults tower;
    const pln_draft_head *draft_head; /* or NULL */

    bool reads_per_layer_config; /* which any other family refuses */

    /* A type that only wraps a text model has nothing but this: the type to assume of a text_config
     * that names none. */
    const char *wraps;
} pln_family;

static inline const char *pln_layer_prefix(const pln_family *family) {
    return family->layer_prefix ? family->layer_prefix : "model.layers.";
}

#endif

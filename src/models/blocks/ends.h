/* The two ends of a decoder: the embedding, and the last norm with the head. */
#ifndef PLANISH_MODELS_ENDS_H
#define PLANISH_MODELS_ENDS_H

#include "models/blocks/linear.h"

typedef struct pln_ends {
    pln_projection embedding;
    pln_tensor *norm;
    pln_projection head; /* no weight when tied to the embedding */
} pln_ends;

/* Under the usual names, and the same where GGUF holds one plus the norm's weight. */
extern const pln_weight_spec PLN_ENDS[], PLN_ENDS_ONE_PLUS[];

/* Decides whether the head is tied, and lists the table. */
void pln_want_ends(pln_planner *p, const pln_weight_spec *table, pln_ends *ends);

/* The tokens' embeddings, with images in their rows. */
pln_value pln_embed_tokens(const pln_pass *pass, const pln_ends *ends, pln_value tokens);

pln_value pln_logits(const pln_pass *pass, const pln_ends *ends, pln_value normed);

#endif

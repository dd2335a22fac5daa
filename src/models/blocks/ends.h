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

/* Decides whether the head is tied, and lists the table, whose first row is the embedding. */
void pln_want_ends(pln_planner *p, const pln_weight_spec *table, pln_ends *ends);

/* Notes that a step reads only one row of this table. */
void pln_note_looked_up(pln_planner *p, const pln_projection *table);

/* The tokens' rows of a table, whichever ranks hold them. */
pln_value pln_look_up(const pln_pass *pass, pln_projection table, pln_value tokens);

/* The tokens' embeddings, with images in their rows; and the second half of that. */
pln_value pln_embed_tokens(const pln_pass *pass, const pln_ends *ends, pln_value tokens);
pln_value pln_insert_images(const pln_pass *pass, pln_value x);

pln_value pln_logits(const pln_pass *pass, const pln_ends *ends, pln_value normed);

#endif

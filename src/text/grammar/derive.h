/* Derivatives of terms, and the searches that rest on them. */
#ifndef PLANISH_TEXT_GRAMMAR_DERIVE_H
#define PLANISH_TEXT_GRAMMAR_DERIVE_H

#include "text/grammar/term.h"

/* Gives a term its edges, which cover every symbol in order. False on failure. */
bool pln_term_derive(pln_terms *terms, pln_term term);

static inline pln_edge pln_edge_at(const pln_terms *terms, pln_term term, size_t index) {
    return ((const pln_edge *)terms->edges.data)[pln_node(terms, term)->edges + index];
}

/* What may follow one symbol. */
pln_term pln_term_after(pln_terms *terms, pln_term term, uint32_t symbol);

/* The same texts, but PLN_NOTHING as soon as none is left: a model that is let into a dead end can
 * never finish. Whoever makes an intersection or a complement trims it,
 * and keeps none that holds a rule. */
pln_term pln_term_trim(pln_terms *terms, pln_term term);

static inline bool pln_terms_overlap(pln_terms *terms, pln_term a, pln_term b) {
    return pln_term_trim(terms, pln_term_and(terms, a, b)) != PLN_NOTHING;
}

/* Whether every rule matches some text, unlike an object that must hold another like itself. */
bool pln_rules_can_end(pln_terms *terms);

#endif

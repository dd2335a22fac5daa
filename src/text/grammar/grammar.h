/* What a reply's constraint needs of grammars, beyond the public header. */
#ifndef PLANISH_TEXT_GRAMMAR_GRAMMAR_H
#define PLANISH_TEXT_GRAMMAR_GRAMMAR_H

#include "support/json.h"
#include "text/grammar/derive.h"

#include <planish/grammar.h>

#define PLN_MAX_SCHEMA_BYTES (1 << 20)

struct pln_grammar {
    pln_terms terms;
    pln_term root;
    bool may_start_with_newline;
};

/* Trims the root, frees the terms that only served to make it, and checks that some text matches.
 * It passes on an earlier failure. */
pln_status pln_grammar_finish(pln_grammar *grammar, pln_term root);

/* Makes a token that is not a control token a symbol of its own too. Call it before any mask. */
void pln_constraint_add_marker(pln_constraint *constraint, int32_t id);

/* After `tokens` tokens, wherever this marker may come, nothing else may. */
void pln_constraint_hurry(pln_constraint *constraint, int32_t marker, size_t tokens);

#endif

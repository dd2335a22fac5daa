/* A JSON Schema as a term for its valid values, in JSON or in a tool call's own notation. */
#ifndef PLANISH_TEXT_GRAMMAR_SCHEMA_H
#define PLANISH_TEXT_GRAMMAR_SCHEMA_H

#include "support/json.h"
#include "text/grammar/characters.h"

/* How values are written. */
typedef struct pln_notation {
    pln_term null, yes, no;

    pln_spelling spelling;
    pln_term quote;   /* on both sides of a string */
    pln_term strings; /* what may stand between the quotes at all */

    /* An object is: open, members, close. A member is: first or between, key, colon, value, after.
     * An array has the same `first` and `between`. */
    pln_term open, first, between, colon, after, close;
    pln_term open_array, close_array;
    bool sorts_keys;
    const struct pln_notation *keys, *members, *items;
} pln_notation;

/* Fills in JSON, which points to itself. White space is bounded, so that a model cannot stall. */
void pln_notation_json(pln_terms *terms, pln_notation *notation);

/* The valid values that have one of some types (see keywords.h). A NULL schema allows all. The term
 * is trimmed, but its rules are yet to be checked with pln_rules_can_end. */
pln_term pln_schema_term(pln_terms *terms, const pln_json *schema, const pln_notation *notation,
                         unsigned types);

#endif

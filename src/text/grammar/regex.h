/* Regular expressions in ECMAScript's syntax, which is JSON Schema's, as terms. */
#ifndef PLANISH_TEXT_GRAMMAR_REGEX_H
#define PLANISH_TEXT_GRAMMAR_REGEX_H

#include "text/grammar/characters.h"

/* Texts that the expression matches whole. The term is not trimmed. */
pln_term pln_regex_whole(pln_terms *terms, pln_spelling spelling, pln_substring source);

/* Texts that hold a match somewhere. Whatever follows the match goes unchecked, so intersect this
 * with a term for characters. */
pln_term pln_regex_within(pln_terms *terms, pln_spelling spelling, pln_substring source);

#endif

/* The values of JSON Schema's "format". */
#ifndef PLANISH_TEXT_GRAMMAR_FORMAT_H
#define PLANISH_TEXT_GRAMMAR_FORMAT_H

#include "text/grammar/characters.h"

/* The strings of a format; not trimmed. `has_pattern` says that a "pattern" stands beside it. */
pln_term pln_format_term(pln_terms *terms, pln_spelling spelling, const char *name,
                         bool has_pattern);

/* Whether it speaks of how a number is stored, and so says nothing of strings. */
bool pln_format_is_numeric(const char *name);

#endif

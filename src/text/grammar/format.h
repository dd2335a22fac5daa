/* The values of JSON Schema's "format". */
#ifndef PLANISH_TEXT_GRAMMAR_FORMAT_H
#define PLANISH_TEXT_GRAMMAR_FORMAT_H

#include "text/grammar/characters.h"

/* The strings of a format; not trimmed. One that is not known is taken to be defined by a
 * pattern, if the string has one: Zod names each of its patterns so. */
pln_term pln_format_term(pln_terms *terms, pln_spelling spelling, const char *name,
                         bool has_pattern);

#endif

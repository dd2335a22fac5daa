/* The characters that \p{...} stands for. */
#ifndef PLANISH_TEXT_GRAMMAR_UNICODE_H
#define PLANISH_TEXT_GRAMMAR_UNICODE_H

#include "text/tokenizer/substring.h"

typedef struct pln_characters {
    int32_t low, high;
} pln_characters;

/* Appends the pln_characters of a category, a script or a binary property; none if it is unknown.
 */
pln_status pln_unicode_property(pln_substring name, pln_bytes *ranges);

#endif

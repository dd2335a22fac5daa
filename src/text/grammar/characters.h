/* Terms for characters, whose symbols are the bytes that spell them. */
#ifndef PLANISH_TEXT_GRAMMAR_CHARACTERS_H
#define PLANISH_TEXT_GRAMMAR_CHARACTERS_H

#include "text/grammar/term.h"
#include "text/tokenizer/substring.h"

#define PLN_LAST_CHARACTER 0x10FFFF

typedef enum pln_spelling {
    PLN_SPELL_UTF8,
    /* As inside a JSON string. Printable ASCII has no \u form, which no writer uses. */
    PLN_SPELL_JSON,
} pln_spelling;

/* One character from `low` to `high`, in any of its spellings. */
pln_term pln_term_characters(pln_terms *terms, pln_spelling spelling, int32_t low, int32_t high);

static inline pln_term pln_term_any_character(pln_terms *terms, pln_spelling spelling) {
    return pln_term_characters(terms, spelling, 0, PLN_LAST_CHARACTER);
}

/* A valid UTF-8 text: in its shortest spelling, to ask for it; and in all, to rule it out. */
pln_term pln_term_spelt(pln_terms *terms, pln_spelling spelling, pln_substring text);
pln_term pln_term_however_spelt(pln_terms *terms, pln_spelling spelling, pln_substring text);

#endif

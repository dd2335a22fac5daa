/* Reading a regular expression: what its two files share. */
#ifndef PLANISH_TEXT_GRAMMAR_REGEX_READER_H
#define PLANISH_TEXT_GRAMMAR_REGEX_READER_H

#include "text/grammar/characters.h"

typedef struct pln_regex_reader {
    pln_terms *terms;
    pln_spelling spelling;
    pln_substring source; /* valid UTF-8 */
    size_t at;
    pln_bytes ranges; /* of the set being read */
    bool ignores_case, dot_is_any;
} pln_regex_reader;

/* The next byte, or -1 at the end and after a failure. */
static inline int pln_regex_peek(const pln_regex_reader *r) {
    bool has_more = r->at < r->source.length && r->terms->status == PLN_OK;
    return has_more ? (uint8_t)r->source.data[r->at] : -1;
}

/* Passes the text if it comes next. */
bool pln_regex_accept(pln_regex_reader *r, const char *text);

/* For a malformed expression, and for a feature that no term can express. Both give PLN_NOTHING. */
pln_term pln_regex_malformed(pln_regex_reader *r, const char *problem);
pln_term pln_regex_refuse(pln_regex_reader *r, const char *feature);

/* Reads what stands for one character: itself, an escape, a dot or a class in brackets. */
pln_term pln_regex_read_set(pln_regex_reader *r);

/* ECMAScript's \w. */
pln_term pln_regex_word_character(pln_terms *terms, pln_spelling spelling);

#endif

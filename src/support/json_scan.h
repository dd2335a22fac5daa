/* JSON's words, one at a time. json.h builds its trees with these; a reader of a table too large
 * for a tree calls them itself. */
#ifndef PLANISH_SUPPORT_JSON_SCAN_H
#define PLANISH_SUPPORT_JSON_SCAN_H

#include "support/json.h"

/* Set `text` and `size`, and leave the rest zero. Free `scratch` afterwards. */
typedef struct pln_json_scanner {
    const char *text;
    size_t size, at;
    bool is_strict;              /* see pln_json_parse_strict */
    bool refuses_lone_surrogate; /* which otherwise reads as U+FFFD */
    pln_bytes scratch;
} pln_json_scanner;

/* Passes white space, and gives the next byte, or 0 at the end. */
static inline char pln_json_peek(pln_json_scanner *s) {
    for (; s->at < s->size; s->at++) {
        char byte = s->text[s->at];
        if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t')
            return byte;
    }
    return 0;
}

/* Passes the mark if it comes next. */
static inline bool pln_json_accept(pln_json_scanner *s, char mark) {
    bool found = pln_json_peek(s) == mark;
    s->at += found;
    return found;
}

/* Fails with the problem and the byte at which the scanner stands. */
pln_status pln_json_refuse(const pln_json_scanner *s, const char *problem);
pln_status pln_json_expect(pln_json_scanner *s, char mark);

/* Passes true, false, null, nan or infinity, in any case unless the scanner is strict. */
bool pln_json_accept_word(pln_json_scanner *s, const char *word);

/* The string lies in the text, or in `unescaped` if it has escapes. It has no final zero. */
pln_status pln_json_scan_string(pln_json_scanner *s, pln_bytes *unescaped, pln_json_text *string);

typedef struct pln_json_number {
    bool is_real;      /* written with a point or an exponent */
    bool is_saturated; /* an integer beyond 64 bits */
    int64_t integer;
    double real; /* set for an integer too */
} pln_json_number;

pln_status pln_json_scan_number(pln_json_scanner *s, pln_json_number *number);

/* Passes a member's value or an item without checking it, which is left to whatever reads it. An
 * array or an object has at most *entries entries. */
pln_status pln_json_skip_value(pln_json_scanner *s, size_t *entries);

#endif

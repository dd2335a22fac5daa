/* Python's strings, held as valid UTF-8. Each byte remembers whether it came from the caller's
 * messages, so that the tokenizer can tell the template's control tokens from pasted ones. */
#ifndef PLANISH_TEXT_TEMPLATE_TEXT_H
#define PLANISH_TEXT_TEMPLATE_TEXT_H

#include "common/arithmetic.h"
#include "text/template/run.h"

#include <string.h>

/* A string being built, in the run's memory. Start from {0}. */
typedef struct jinja_text {
    char *bytes;
    bool *foreign;
    size_t length, capacity;
} jinja_text;

/* Never changes, and has no final NUL. */
typedef struct jinja_string {
    const char *bytes;
    const bool *foreign; /* one flag a byte, or NULL if all are the template's own */
    size_t length;
    jinja_text *growing; /* a text that starts with this string and may be appended to, or NULL */
} jinja_string;

#define JINJA_NOT_FOUND SIZE_MAX

static inline jinja_string string_of(const char *text) {
    return (jinja_string){.bytes = text, .length = strlen(text)};
}

static inline jinja_string finished(const jinja_text *text) {
    return (jinja_string){text->bytes ? text->bytes : "", text->foreign, text->length, NULL};
}

static inline jinja_string substring(jinja_string s, size_t begin, size_t end) {
    return (jinja_string){s.bytes + begin, s.foreign ? s.foreign + begin : NULL, end - begin, NULL};
}

static inline bool holds_at(jinja_string s, size_t at, jinja_string part) {
    return part.length <= s.length - at && memcmp(s.bytes + at, part.bytes, part.length) == 0;
}

static inline bool spells(jinja_string s, const char *word) {
    return s.length == strlen(word) && holds_at(s, 0, string_of(word));
}

/* How much of a string to quote in a message, for "%.*s". */
static inline int quoted_length(jinja_string s) {
    size_t length = pln_min(s.length, 400);
    while (length < s.length && (s.bytes[length] & 0xc0) == 0x80)
        length--;
    return (int)length;
}

/* Copies outside text into the run; invalid UTF-8 is an error. */
jinja_string pln_jinja_import(jinja_run *run, const char *bytes, size_t length, bool foreign);

void pln_jinja_append(jinja_run *run, jinja_text *text, jinja_string s);
void pln_jinja_append_character(jinja_run *run, jinja_text *text, int32_t c, bool foreign);

static inline void append_word(jinja_run *run, jinja_text *text, const char *word) {
    pln_jinja_append(run, text, string_of(word));
}

jinja_string pln_jinja_concatenate(jinja_run *run, jinja_string left, jinja_string right);

/* The character at byte *at, which moves past it; and the one before *at, which moves onto it. */
int32_t pln_jinja_next_character(jinja_string s, size_t *at);
int32_t pln_jinja_previous_character(jinja_string s, size_t *at);

size_t pln_jinja_count_characters(jinja_run *run, jinja_string s);

/* The byte where character `index` starts, or the length if there are too few. */
size_t pln_jinja_character_offset(jinja_run *run, jinja_string s, size_t index);

bool pln_jinja_is_space(int32_t c);

/* The first match at or after byte `from`, or the last match of all; or JINJA_NOT_FOUND. */
size_t pln_jinja_find(jinja_run *run, jinja_string s, jinja_string part, size_t from);
size_t pln_jinja_find_last(jinja_run *run, jinja_string s, jinja_string part);

typedef enum jinja_side { JINJA_LEFT = 1, JINJA_RIGHT = 2, JINJA_BOTH_SIDES = 3 } jinja_side;

/* Strips any of `characters`, or white space if that is NULL. */
jinja_string pln_jinja_strip(jinja_run *run, jinja_string s, jinja_side sides,
                             const jinja_string *characters);

typedef enum jinja_case {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZED,
    JINJA_TITLE_METHOD, /* a word starts after anything but a letter */
    JINJA_TITLE_FILTER, /* a word starts after a space, a hyphen or an opening bracket */
} jinja_case;

jinja_string pln_jinja_change_case(jinja_run *run, jinja_string s, jinja_case style);

/* As HTML. */
jinja_string pln_jinja_escape(jinja_run *run, jinja_string s);

#endif

/* Borrowed stretches of UTF-8, and the few things that every stage does with them. */
#ifndef PLANISH_TEXT_TOKENIZER_SUBSTRING_H
#define PLANISH_TEXT_TOKENIZER_SUBSTRING_H

#include "support/bytes.h"
#include "support/try.h"

#include <planish/base.h>
#include <string.h>
#include <utf8proc.h>

/* SentencePiece's stand-in for a space, U+2581. */
#define PLN_SPACE_MARK "\xE2\x96\x81"

typedef struct pln_substring {
    const char *data;
    size_t length;
} pln_substring;

static inline pln_substring pln_substring_of(const char *text) {
    return (pln_substring){text, strlen(text)};
}

static inline pln_substring pln_substring_of_buffer(const pln_bytes *buffer) {
    return (pln_substring){buffer->data ? buffer->data : "", buffer->size};
}

static inline pln_substring pln_substring_cut(pln_substring text, size_t begin, size_t end) {
    return (pln_substring){text.data + begin, end - begin};
}

static inline bool pln_substring_starts_with(pln_substring text, pln_substring head) {
    return text.length >= head.length && memcmp(text.data, head.data, head.length) == 0;
}

static inline pln_status pln_substring_append(pln_bytes *buffer, pln_substring text) {
    return pln_bytes_append(buffer, text.data, text.length);
}

/* Appends `text` with each `from`, which is not empty, changed to `to`. */
pln_status pln_substring_replace(pln_bytes *buffer, pln_substring text, pln_substring from,
                                 pln_substring to);

/* How many leading bytes are valid UTF-8. */
size_t pln_substring_valid_length(pln_substring text);

/* Read the character after, or before, byte *at of valid UTF-8, and move *at across it. */
int32_t pln_substring_next(pln_substring text, size_t *at);
int32_t pln_substring_previous(pln_substring text, size_t *at);

pln_status pln_append_character(pln_bytes *buffer, int32_t character);

/* Unicode's White_Space property. */
bool pln_is_white_space(int32_t character);

/* Byte-level vocabularies spell each byte as a printable character below this one. */
#define PLN_BYTE_CHARACTERS 0x144
int32_t pln_byte_to_character(uint8_t byte);
int pln_character_to_byte(int32_t character); /* -1 if it stands for none */

#endif

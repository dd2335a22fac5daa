/* Borrowed stretches of UTF-8, and the few things that every stage does with them. */
#ifndef PLANISH_TEXT_TOKENIZER_SLICE_H
#define PLANISH_TEXT_TOKENIZER_SLICE_H

#include "support/bytes.h"
#include "support/try.h"

#include <planish/base.h>
#include <string.h>
#include <utf8proc.h>

/* SentencePiece's stand-in for a space, U+2581. */
#define PLN_SPACE_MARK "\xE2\x96\x81"

typedef struct pln_slice {
    const char *data;
    size_t length;
} pln_slice;

static inline pln_slice pln_slice_of(const char *text) {
    return (pln_slice){text, strlen(text)};
}

static inline pln_slice pln_slice_of_buffer(const pln_bytes *buffer) {
    return (pln_slice){buffer->data ? buffer->data : "", buffer->size};
}

static inline pln_slice pln_slice_cut(pln_slice text, size_t begin, size_t end) {
    return (pln_slice){text.data + begin, end - begin};
}

static inline bool pln_slice_starts_with(pln_slice text, pln_slice head) {
    return text.length >= head.length && memcmp(text.data, head.data, head.length) == 0;
}

static inline pln_status pln_slice_append(pln_bytes *buffer, pln_slice text) {
    return pln_bytes_append(buffer, text.data, text.length);
}

/* Appends `text` with each `from`, which is not empty, changed to `to`. */
pln_status pln_slice_replace(pln_bytes *buffer, pln_slice text, pln_slice from, pln_slice to);

/* How many leading bytes are valid UTF-8. */
size_t pln_slice_valid_length(pln_slice text);

/* Read the character after, or before, byte *at of valid UTF-8, and move *at across it. */
int32_t pln_slice_next(pln_slice text, size_t *at);
int32_t pln_slice_previous(pln_slice text, size_t *at);

pln_status pln_append_character(pln_bytes *buffer, int32_t character);

/* Unicode's White_Space property. */
bool pln_is_white_space(int32_t character);

/* Byte-level vocabularies spell each byte as a printable character below this one. */
#define PLN_BYTE_CHARACTERS 0x144
int32_t pln_byte_to_character(uint8_t byte);
int pln_character_to_byte(int32_t character); /* -1 if it stands for none */

#endif

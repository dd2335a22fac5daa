/* Tokens as text, which remembers where its markers were tokens.
 *
 * A marker is a control token, or an added one in brackets, such as <think>. A model can also spell
 * "<think>" out of ordinary tokens, as when it quotes a file, and no search here finds that. */
#ifndef PLANISH_TEXT_REPLY_TRANSCRIPT_H
#define PLANISH_TEXT_REPLY_TRANSCRIPT_H

#include "text/tokenizer/pattern.h"

/* Finds the first marker that is spelt at or after byte `from`. Returns its id, or -1. */
int32_t pln_next_marker(const pln_tokenizer *tokenizer, pln_substring text, size_t from,
                        pln_range *where);

/* The marker with just this spelling, which may be NULL; or -1. */
int32_t pln_marker_id(const pln_tokenizer *tokenizer, const char *spelling);

bool pln_is_marker(const pln_tokenizer *tokenizer, int32_t id);

typedef struct pln_transcript {
    const pln_tokenizer *tokenizer; /* which the decoder keeps alive */
    pln_decoder *decoder;
    pln_bytes text;      /* valid UTF-8 */
    pln_bytes is_marker; /* for each of its bytes */
} pln_transcript;

/* Takes a zeroed transcript, which the caller frees whatever this returns. */
pln_status pln_transcript_start(pln_transcript *transcript, const pln_tokenizer *tokenizer);
void pln_transcript_free(pln_transcript *transcript);

pln_status pln_transcript_add(pln_transcript *transcript, int32_t id);

/* Adds what is left of an unfinished character. */
pln_status pln_transcript_flush(pln_transcript *transcript);

static inline pln_substring pln_transcript_text(const pln_transcript *transcript, pln_range range) {
    return pln_substring_cut(pln_substring_of_buffer(&transcript->text), range.begin, range.end);
}

/* Whether each marker that the range spells was a token. */
bool pln_transcript_is_genuine(const pln_transcript *transcript, pln_range range);

/* Where a text first stands within a range, or the range's end. */
size_t pln_transcript_find(const pln_transcript *transcript, pln_range within,
                           pln_substring wanted);

static inline bool pln_is_space(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

pln_substring pln_without_space(pln_substring text);

#endif

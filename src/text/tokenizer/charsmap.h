/* SentencePiece's precompiled normaliser: a 32-bit size, a double-array trie of that many bytes
 * over the texts to replace, and their replacements, each ending in a zero byte. */
#ifndef PLANISH_TEXT_TOKENIZER_CHARSMAP_H
#define PLANISH_TEXT_TOKENIZER_CHARSMAP_H

#include "text/tokenizer/substring.h"

pln_status pln_charsmap_check(const pln_bytes *map);

/* Appends the normal form of valid UTF-8, by a map that has been checked. */
pln_status pln_charsmap_apply(const pln_bytes *map, pln_substring text, pln_bytes *out);

#endif

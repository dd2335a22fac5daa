/* What the fuzzers do with a tokenizer that has loaded. */
#ifndef PLANISH_FUZZ_TOKENIZER_HARNESS_H
#define PLANISH_FUZZ_TOKENIZER_HARNESS_H

#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

static void decode(const pln_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    char *text;
    size_t length;
    if (pln_tokenizer_decode(tokenizer, ids, count, NULL, &text, &length) != PLN_OK)
        return;
    if (pln_substring_valid_length((pln_substring){text, length}) != length)
        abort();
    pln_free(text);
}

static void exercise_tokenizer(const pln_tokenizer *tokenizer, pln_substring text) {
    pln_range plain = {text.length / 4, text.length / 2};
    for (size_t ranges = 0; ranges <= 1; ranges++) {
        int32_t *ids;
        size_t count;
        if (pln_tokenizer_encode_guarded(tokenizer, text.data, text.length, &plain, ranges, NULL,
                                         &ids, &count) == PLN_OK)
            decode(tokenizer, ids, count);
        pln_free(ids);
    }
    int32_t any_ids[32] = {0};
    for (size_t i = 0; i < 32 && i < text.length; i++)
        any_ids[i] = (uint8_t)text.data[i] % 64 - 1;
    decode(tokenizer, any_ids, 32);
}

#endif

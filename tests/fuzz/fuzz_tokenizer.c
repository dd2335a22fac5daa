/* An input is a tokenizer.json, then a zero byte, then a text to encode and decode with it. */
#include "text/tokenizer/pipeline.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void decode(const pln_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    char *text;
    size_t length;
    if (pln_tokenizer_decode(tokenizer, ids, count, NULL, &text, &length) != PLN_OK)
        return;
    if (pln_slice_valid_length((pln_slice){text, length}) != length)
        abort();
    free(text);
}

static void exercise(const pln_tokenizer *tokenizer, pln_slice text) {
    pln_range plain = {text.length / 4, text.length / 2};
    for (size_t ranges = 0; ranges <= 1; ranges++) {
        int32_t *ids;
        size_t count;
        if (pln_tokenizer_encode_guarded(tokenizer, text.data, text.length, &plain, ranges, NULL,
                                         &ids, &count) == PLN_OK)
            decode(tokenizer, ids, count);
        free(ids);
    }
    int32_t any_ids[32] = {0};
    for (size_t i = 0; i < 32 && i < text.length; i++)
        any_ids[i] = (uint8_t)text.data[i] % 64 - 1;
    decode(tokenizer, any_ids, 32);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pln_slice input = {(const char *)data, size};
    size_t json_length = strnlen(input.data, size);
    pln_tokenizer *tokenizer = pln_tokenizer_new();
    if (tokenizer &&
        pln_tokenizer_read_json(tokenizer, pln_slice_cut(input, 0, json_length)) == PLN_OK)
        exercise(tokenizer, pln_slice_cut(input, json_length + (json_length < size), size));
    pln_tokenizer_free(tokenizer);
    return 0;
}

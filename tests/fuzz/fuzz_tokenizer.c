/* An input is a tokenizer.json, then a zero byte, then a text to encode and decode with it. */
#include "tokenizer_harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pln_substring input = {(const char *)data, size};
    size_t json_length = strnlen(input.data, size);
    pln_tokenizer *tokenizer = pln_tokenizer_new();
    if (tokenizer && pln_tokenizer_read_json(tokenizer, pln_substring_cut(input, 0, json_length),
                                             NULL) == PLN_OK)
        exercise_tokenizer(tokenizer,
                           pln_substring_cut(input, json_length + (json_length < size), size));
    pln_tokenizer_free(tokenizer);
    return 0;
}

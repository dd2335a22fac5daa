/* The input is a GGUF file. Its tokenizer, if it has one, encodes the value of the key "text". */
#include "checkpoint_harness.h"
#include "tokenizer_harness.h"

#include "formats/checkpoint.h"

static void read_elements(const pln_gguf_value *value) {
    for (size_t i = 0; i <= pln_gguf_count(value); i++) {
        double number;
        size_t length;
        const char *text = pln_gguf_string(value, i, &length);
        REQUIRE(!text || text[length] == '\0');
        REQUIRE((text || pln_gguf_number(value, i, &number)) == (i < pln_gguf_count(value)));
    }
}

static void use_tokenizer(const pln_checkpoint *checkpoint) {
    pln_tokenizer *tokenizer;
    if (pln_tokenizer_load(checkpoint, &tokenizer) != PLN_OK) {
        REQUIRE(!tokenizer && strstr(pln_last_error(), scratch));
        return;
    }
    pln_substring text = {0};
    text.data = pln_gguf_string(pln_checkpoint_key(checkpoint, "text"), 0, &text.length);
    if (text.data)
        exercise_tokenizer(tokenizer, text);
    pln_tokenizer_free(tokenizer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char path[PATH_BYTES];
    write_scratch("model.gguf", data, size, path);
    pln_checkpoint *checkpoint = open_and_walk(path);
    for (size_t i = 0; i < pln_checkpoint_metadata_count(checkpoint); i++)
        read_elements(pln_checkpoint_key(checkpoint, pln_checkpoint_metadata_key(checkpoint, i)));
    if (checkpoint)
        use_tokenizer(checkpoint);
    pln_checkpoint_free(checkpoint);
    (void)unlink(path);
    return 0;
}

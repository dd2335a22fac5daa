/* The input is a GGUF file. */
#include "checkpoint_harness.h"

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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char path[PATH_BYTES];
    write_scratch("model.gguf", data, size, path);
    pln_checkpoint *checkpoint = open_and_walk(path);
    for (size_t i = 0; i < pln_checkpoint_metadata_count(checkpoint); i++)
        read_elements(pln_checkpoint_key(checkpoint, pln_checkpoint_metadata_key(checkpoint, i)));
    pln_checkpoint_free(checkpoint);
    (void)unlink(path);
    return 0;
}

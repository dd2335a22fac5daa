/* The input is config.json, the shard index and a safetensors header, each ended by a zero byte,
 * then the tensors' data. An empty index is left out. The header's length is filled in here, so
 * that a header which grows or shrinks still parses; with an empty header, the data is the file. */
#include "checkpoint_harness.h"
#include "sections.h"

static void write_weights(bytes header, bytes data, char *path) {
    uint64_t length = header.size;
    size_t prefix = header.size ? sizeof length : 0;
    uint8_t *file = malloc(sizeof length + header.size + data.size);
    REQUIRE(file);
    memcpy(file, &length, sizeof length);
    memcpy(file + prefix, header.data, header.size);
    memcpy(file + prefix + header.size, data.data, data.size);
    write_scratch("model-00001-of-00001.safetensors", file, prefix + header.size + data.size, path);
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bytes rest = {data, size};
    bytes config = take_section(&rest);
    bytes index = take_section(&rest);
    bytes header = take_section(&rest);

    char paths[3][PATH_BYTES] = {""};
    write_scratch("config.json", config.data, config.size, paths[0]);
    write_weights(header, rest, paths[1]);
    if (index.size)
        write_scratch("model.safetensors.index.json", index.data, index.size, paths[2]);
    pln_checkpoint_free(open_and_walk(scratch));
    for (int i = 0; i < 3; i++)
        (void)unlink(paths[i]);
    return 0;
}

/* The steps of opening a GGUF checkpoint. */
#ifndef PLANISH_FORMATS_GGUF_H
#define PLANISH_FORMATS_GGUF_H

#include "formats/contents.h"

/* Opens the file at the checkpoint's path, with the other parts if it is split. The tensors keep
 * their names, and the config has the settings that every architecture shares. */
pln_status pln_gguf_open(pln_checkpoint *checkpoint);

/* Reads a header from front to back. After its first failure it gives zeros, so that callers can
 * read several fields and look at the status once. Its messages leave the file unnamed. */
typedef struct pln_gguf_reader {
    const pln_file *file;
    pln_bytes start; /* as much of the file's start as has been needed */
    size_t position, limit;
    pln_status status;
} pln_gguf_reader;

/* The next `count` items of `size` bytes, valid until the next call; NULL after a failure. */
const char *pln_gguf_take(pln_gguf_reader *reader, uint64_t count, size_t size);
uint32_t pln_gguf_take_u32(pln_gguf_reader *reader);
uint64_t pln_gguf_take_u64(pln_gguf_reader *reader);

/* A key's or a tensor's name, which the checkpoint owns; NULL after a failure. */
const char *pln_gguf_take_name(pln_gguf_reader *reader, pln_checkpoint *checkpoint);

/* Reads `count` keys and their values into the empty array `keys`, sorted. With `listed`, they
 * become the checkpoint's metadata too. */
pln_status pln_gguf_read_keys(pln_gguf_reader *reader, uint64_t count, pln_checkpoint *checkpoint,
                              bool listed, pln_bytes *keys);
const pln_gguf_value *pln_gguf_find(const pln_bytes *keys, const char *key);

/* An element as JSON, in *json; NULL if it is a string. A float gets the fewest digits
 * that name it, so that an epsilon of 1e-5 reads as it did in the config that it came from. */
pln_status pln_gguf_number_json(const pln_gguf_value *value, size_t index, pln_json **json);

#endif

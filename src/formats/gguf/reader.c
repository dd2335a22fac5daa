/* Bounded reading of a GGUF header, whose length nothing states. */
#include "formats/gguf/gguf.h"

#include <stdlib.h>
#include <string.h>

enum { READ_AHEAD_BYTES = 1 << 20 };

static pln_status fetch_up_to(pln_gguf_reader *reader, size_t end) {
    pln_bytes *start = &reader->start;
    end = reader->file->size - end < READ_AHEAD_BYTES ? (size_t)reader->file->size
                                                      : end + READ_AHEAD_BYTES;
    pln_status status = pln_bytes_reserve(start, end - start->size);
    if (status == PLN_OK)
        status = pln_file_read_at(reader->file, start->size, start->data + start->size,
                                  end - start->size);
    if (status == PLN_OK)
        pln_bytes_set_size(start, end);
    return status;
}

const char *pln_gguf_take(pln_gguf_reader *reader, uint64_t count, size_t size) {
    if (reader->status != PLN_OK)
        return NULL;
    size_t position = reader->position;
    if (count > (reader->limit - position) / size)
        reader->status = pln_fail(PLN_ERROR_LIMIT, "the header passes the limit of %d bytes",
                                  PLN_MAX_GGUF_HEADER_BYTES);
    else if (position + count * size > reader->file->size)
        reader->status = pln_fail(PLN_ERROR_FORMAT, "the file is cut short, inside its header");
    else if (position + count * size > reader->start.size)
        reader->status = fetch_up_to(reader, position + (size_t)count * size);
    if (reader->status != PLN_OK)
        return NULL;
    reader->position += (size_t)count * size;
    return reader->start.data + position;
}

static uint64_t take_unsigned(pln_gguf_reader *reader, size_t size) {
    uint64_t number = 0;
    const char *bytes = pln_gguf_take(reader, 1, size);
    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

uint32_t pln_gguf_take_u32(pln_gguf_reader *reader) {
    return (uint32_t)take_unsigned(reader, sizeof(uint32_t));
}

uint64_t pln_gguf_take_u64(pln_gguf_reader *reader) {
    return take_unsigned(reader, sizeof(uint64_t));
}

const char *pln_gguf_take_name(pln_gguf_reader *reader, pln_checkpoint *checkpoint) {
    uint64_t length = pln_gguf_take_u64(reader);
    if (length > PLN_MAX_NAME_BYTES)
        reader->status = pln_fail(PLN_ERROR_LIMIT, "a name in the header is longer than %d bytes",
                                  PLN_MAX_NAME_BYTES);
    const char *bytes = pln_gguf_take(reader, length, 1);
    if (!bytes)
        return NULL;
    if (length == 0 || memchr(bytes, 0, (size_t)length)) {
        reader->status =
            pln_fail(PLN_ERROR_FORMAT, "a name in the header is empty or holds a zero byte");
        return NULL;
    }
    const char *name = pln_checkpoint_own(checkpoint, strndup(bytes, (size_t)length));
    if (!name)
        reader->status = PLN_ERROR_MEMORY;
    return name;
}

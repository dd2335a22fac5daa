/* A growable array of bytes. Start from {0}. */
#ifndef PLANISH_SUPPORT_BYTES_H
#define PLANISH_SUPPORT_BYTES_H

#include <planish/base.h>

/* Once any call has succeeded, `data` is from malloc and has a zero byte after its `size` bytes.
 * A call that fails leaves the buffer as it was. */
typedef struct pln_bytes {
    char *data;
    size_t size;
    size_t capacity; /* not counting the zero byte */
} pln_bytes;

/* Makes room for `extra` bytes beyond the size. */
pln_status pln_bytes_reserve(pln_bytes *buffer, size_t extra);

/* `bytes` must not point into the buffer. */
pln_status pln_bytes_append(pln_bytes *buffer, const void *bytes, size_t size);
pln_status pln_bytes_append_text(pln_bytes *buffer, const char *text);
pln_status pln_bytes_append_byte(pln_bytes *buffer, char byte);

/* Not for floats, which printf writes in the host's locale. */
pln_status pln_bytes_printf(pln_bytes *buffer, const char *format, ...) PLN_PRINTF(2);

/* Sets the size, to at most the capacity: to cut the buffer, or to keep bytes written into room
 * that was reserved. */
void pln_bytes_set_size(pln_bytes *buffer, size_t size);

/* Leaves the buffer empty and fit for reuse. */
void pln_bytes_free(pln_bytes *buffer);

/* Sets the message for a failed allocation. Inline, so that analysers see what it returns. */
static inline pln_status pln_out_of_memory(void) {
    pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    return PLN_ERROR_MEMORY;
}

#endif

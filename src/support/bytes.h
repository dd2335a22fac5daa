/* A growable array of bytes. Start from {0}. */
#ifndef PLANISH_SUPPORT_BUFFER_H
#define PLANISH_SUPPORT_BUFFER_H

#include <planish/base.h>

/* Once any call has succeeded, `data` is from malloc and has a zero byte after its `size` bytes.
 * A call that fails leaves the buffer as it was. */
typedef struct pln_buffer {
    char *data;
    size_t size;
    size_t capacity; /* not counting the zero byte */
} pln_buffer;

/* Makes room for `extra` bytes beyond the size. */
pln_status pln_buffer_reserve(pln_buffer *buffer, size_t extra);

/* `bytes` must not point into the buffer. */
pln_status pln_buffer_append(pln_buffer *buffer, const void *bytes, size_t size);
pln_status pln_buffer_append_text(pln_buffer *buffer, const char *text);
pln_status pln_buffer_append_byte(pln_buffer *buffer, char byte);

/* Not for floats, which printf writes in the host's locale. */
pln_status pln_buffer_printf(pln_buffer *buffer, const char *format, ...) PLN_PRINTF(2);

/* Sets the size, to at most the capacity: to cut the buffer, or to keep bytes written into room
 * that was reserved. */
void pln_buffer_set_size(pln_buffer *buffer, size_t size);

/* Leaves the buffer empty and fit for reuse. */
void pln_buffer_free(pln_buffer *buffer);

/* Sets the message for a failed allocation. Inline, so that analysers see what it returns. */
static inline pln_status pln_out_of_memory(void) {
    pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    return PLN_ERROR_MEMORY;
}

#endif

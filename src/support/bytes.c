#include "support/bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 63 };

pln_status pln_buffer_reserve(pln_buffer *buffer, size_t extra) {
    if (buffer->data && extra <= buffer->capacity - buffer->size)
        return PLN_OK;
    if (extra > SIZE_MAX / 4 || buffer->size > SIZE_MAX / 4)
        return pln_out_of_memory();

    size_t capacity = buffer->capacity ? buffer->capacity * 2 : FIRST_CAPACITY;
    if (capacity < buffer->size + extra)
        capacity = buffer->size + extra;
    char *data = realloc(buffer->data, capacity + 1);
    if (!data)
        return pln_out_of_memory();
    data[buffer->size] = '\0';
    buffer->data = data;
    buffer->capacity = capacity;
    return PLN_OK;
}

pln_status pln_buffer_append(pln_buffer *buffer, const void *bytes, size_t size) {
    pln_status status = pln_buffer_reserve(buffer, size);
    if (status != PLN_OK || size == 0)
        return status;
    memcpy(buffer->data + buffer->size, bytes, size);
    pln_buffer_set_size(buffer, buffer->size + size);
    return PLN_OK;
}

pln_status pln_buffer_append_text(pln_buffer *buffer, const char *text) {
    return pln_buffer_append(buffer, text, strlen(text));
}

pln_status pln_buffer_append_byte(pln_buffer *buffer, char byte) {
    return pln_buffer_append(buffer, &byte, 1);
}

pln_status pln_buffer_printf(pln_buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        return pln_out_of_memory();

    pln_status status = pln_buffer_reserve(buffer, (size_t)length);
    if (status != PLN_OK)
        return status;
    va_start(arguments, format);
    (void)vsnprintf(buffer->data + buffer->size, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)length;
    return PLN_OK;
}

void pln_buffer_set_size(pln_buffer *buffer, size_t size) {
    if (!buffer->data || size > buffer->capacity)
        return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

void pln_buffer_free(pln_buffer *buffer) {
    free(buffer->data);
    *buffer = (pln_buffer){0};
}

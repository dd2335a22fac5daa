#include "support/bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 63 };

pln_status pln_bytes_reserve(pln_bytes *buffer, size_t extra) {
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

pln_status pln_bytes_append(pln_bytes *buffer, const void *bytes, size_t size) {
    pln_status status = pln_bytes_reserve(buffer, size);
    if (status != PLN_OK || size == 0)
        return status;
    memcpy(buffer->data + buffer->size, bytes, size);
    pln_bytes_set_size(buffer, buffer->size + size);
    return PLN_OK;
}

pln_status pln_bytes_append_text(pln_bytes *buffer, const char *text) {
    return pln_bytes_append(buffer, text, strlen(text));
}

pln_status pln_bytes_append_byte(pln_bytes *buffer, char byte) {
    return pln_bytes_append(buffer, &byte, 1);
}

pln_status pln_bytes_printf(pln_bytes *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        return pln_out_of_memory();

    pln_status status = pln_bytes_reserve(buffer, (size_t)length);
    if (status != PLN_OK)
        return status;
    va_start(arguments, format);
    (void)vsnprintf(buffer->data + buffer->size, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)length;
    return PLN_OK;
}

void pln_bytes_set_size(pln_bytes *buffer, size_t size) {
    if (!buffer->data || size > buffer->capacity)
        return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

void pln_bytes_free(pln_bytes *buffer) {
    free(buffer->data);
    *buffer = (pln_bytes){0};
}

/* An input as several files, each ended by a zero byte. */
#ifndef PLANISH_FUZZ_SECTIONS_H
#define PLANISH_FUZZ_SECTIONS_H

#include <stdint.h>
#include <string.h>

typedef struct bytes {
    const uint8_t *data;
    size_t size;
} bytes;

static bytes take_section(bytes *rest) {
    const uint8_t *end = memchr(rest->data, 0, rest->size);
    bytes section = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    size_t taken = section.size + (end != NULL);
    *rest = (bytes){rest->data + taken, rest->size - taken};
    return section;
}

#endif

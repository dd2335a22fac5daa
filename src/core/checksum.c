#include "core/checksum.h"

uint64_t pln_checksum(uint64_t seed, const void *data, size_t size) {
    uint64_t sum = seed ^ 0xcbf29ce484222325U;
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ ((const uint8_t *)data)[i]) * 0x100000001b3U;
    return sum;
}

#include "support/siphash.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

static inline uint64_t rotate(uint64_t x, int bits) {
    return x << bits | x >> (64 - bits);
}

static inline void mix(uint64_t v[4], int rounds) {
    while (rounds--) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

static inline void absorb(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    mix(v, 2);
    v[0] ^= word;
}

static uint64_t squeeze(uint64_t v[4]) {
    mix(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

pln_digest pln_siphash(pln_digest key, const void *data, size_t size) {
    uint64_t v[4] = {key.low ^ 0x736f6d6570736575, key.high ^ 0x646f72616e646f6d ^ 0xee,
                     key.low ^ 0x6c7967656e657261, key.high ^ 0x7465646279746573};
    const uint8_t *bytes = data;
    size_t left = size;
    for (uint64_t word; left >= sizeof word; bytes += sizeof word, left -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        absorb(v, word);
    }
    uint64_t last = (uint64_t)size << 56;
    for (size_t i = 0; i < left; i++)
        last |= (uint64_t)bytes[i] << 8 * i;
    absorb(v, last);
    v[2] ^= 0xee;
    uint64_t low = squeeze(v);
    v[1] ^= 0xdd;
    return (pln_digest){low, squeeze(v)};
}

pln_status pln_secret_key(pln_digest *key) {
    if (getentropy(key, sizeof *key) == 0)
        return PLN_OK;
    return pln_fail(PLN_ERROR_IO, "the system gives no random numbers: %s", strerror(errno));
}

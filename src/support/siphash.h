/* SipHash-2-4 with 128 bits of output. Without the key, nobody can find two inputs that collide. */
#ifndef PLANISH_SUPPORT_SIPHASH_H
#define PLANISH_SUPPORT_SIPHASH_H

#include <planish/base.h>

typedef struct pln_digest {
    uint64_t low, high;
} pln_digest;

pln_digest pln_siphash(pln_digest key, const void *data, size_t size);

/* A key from the operating system's random numbers. */
pln_status pln_secret_key(pln_digest *key);

#endif

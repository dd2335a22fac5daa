/* FNV-1a, which notices damage and differences but is no defence against forgery. */
#ifndef PLANISH_CORE_CHECKSUM_H
#define PLANISH_CORE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* The seed is 0, or whatever else the sum should depend on. */
uint64_t pln_checksum(uint64_t seed, const void *data, size_t size);

#endif

/* GGUF's tensor types, and how each one's blocks become the public weight encoding. */
#ifndef PLANISH_FORMATS_BLOCKS_H
#define PLANISH_FORMATS_BLOCKS_H

#include "formats/contents.h"

/* Stores one block's codes, scales and biases as block number `index` of `rows`. */
typedef void pln_block_unpacker(const uint8_t *block, const pln_weight_rows *rows, size_t index);

/* Those of small_blocks.c. */
pln_block_unpacker pln_unpack_iq1_s, pln_unpack_iq1_m, pln_unpack_iq2_xxs, pln_unpack_iq2_xs,
    pln_unpack_iq2_s, pln_unpack_iq3_xxs, pln_unpack_iq3_s, pln_unpack_tq1_0, pln_unpack_tq2_0;

typedef struct pln_block_type {
    const char *name;
    int elements, bytes;        /* of a block; 0 for a type that is known only by name */
    pln_block_unpacker *unpack; /* NULL for plain floats */
    pln_encoding encoding;
} pln_block_type;

/* NULL for a number that names no type. */
const pln_block_type *pln_block_type_of(uint32_t id);

#endif

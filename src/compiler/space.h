/* Index spaces, and moving strided reads between spaces with the same elements in the same order.
 */
#ifndef PLANISH_COMPILER_SPACE_H
#define PLANISH_COMPILER_SPACE_H

#include "core/kernel.h"

typedef struct pln_space {
    int rank;
    int64_t sizes[PLN_MAX_SPACE_RANK];
} pln_space;

pln_space pln_map_space(const pln_map_kernel *map);

/* A buffer as [rows, last axis]: the space of every kind but maps. */
pln_space pln_row_space(const pln_buffer *buffer);

/* Whether index i of the space reads element i, for every element of the buffer. */
bool pln_access_is_whole(const pln_access *access, const pln_space *space);

/* These restate reads in another space. They fail if an axis of `to` would need two strides. */
bool pln_access_move(pln_access *access, const pln_space *from, const pln_space *to);
bool pln_epilogue_move(pln_epilogue *epilogue, const pln_space *from, const pln_space *to);

/* Splits the map's axes until each lies within one axis of `other`, if that can be done. */
bool pln_map_refine(pln_map_kernel *map, const pln_space *other);

/* Drops axes of size 1, and joins neighbours that every read steps through evenly. */
void pln_map_simplify(pln_map_kernel *map);

#endif

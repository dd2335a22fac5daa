/* Comparing weight encodings, for both libraries. */
#ifndef PLANISH_COMMON_ENCODINGS_H
#define PLANISH_COMMON_ENCODINGS_H

#include <planish/weight.h>
#include <string.h>

/* Whether two weights' bytes mean the same, but for a multiplier. */
static inline bool pln_encodings_pack_alike(const pln_encoding *a, const pln_encoding *b) {
    return a->dense == b->dense && a->bits == b->bits && a->group == b->group &&
           a->code == b->code && a->zero_point == b->zero_point && a->scale_type == b->scale_type &&
           a->has_bias == b->has_bias && a->has_zero_points == b->has_zero_points &&
           memcmp(a->table, b->table, sizeof a->table) == 0;
}

#endif

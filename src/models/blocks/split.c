#include "models/blocks/split.h"

#include "common/arithmetic.h"

enum { ROW_UNIT = 16 }; /* the rows that back ends pack together */

pln_cut pln_cut_heads(int size, int heads, int groups, int ranks) {
    if (ranks < 2 || heads / groups < pln_ceil_div(ranks, groups))
        return (pln_cut){0};
    return (pln_cut){.size = size, .unit = size / heads, .groups = groups, .tiles = 1};
}

pln_cut pln_cut_rows(int size, int ranks) {
    int units = (int)pln_ceil_div(size, ROW_UNIT);
    if (ranks < 2 || units < ranks)
        return (pln_cut){0};
    return (pln_cut){.size = size, .unit = ROW_UNIT, .groups = units, .tiles = 1};
}

static pln_row_range even_part(int64_t count, int64_t part, int64_t parts) {
    int64_t first = count * part / parts;
    return (pln_row_range){first, count * (part + 1) / parts - first};
}

pln_row_range pln_cut_groups(pln_cut cut, int rank, int ranks) {
    if (cut.groups >= ranks)
        return even_part(cut.groups, rank, ranks);
    /* The last group whose even part of the ranks starts no later than this one. */
    return (pln_row_range){((int64_t)(rank + 1) * cut.groups - 1) / ranks, 1};
}

pln_row_range pln_cut_part(pln_cut cut, int rank, int ranks) {
    int64_t in_group = pln_ceil_div(cut.size, cut.unit) / cut.groups;
    pln_row_range groups = pln_cut_groups(cut, rank, ranks);
    pln_row_range units = {0, groups.count * in_group};
    if (cut.groups < ranks) {
        pln_row_range peers = even_part(ranks, groups.first, cut.groups);
        units = even_part(in_group, rank - peers.first, peers.count);
    }
    int64_t first = (groups.first * in_group + units.first) * cut.unit;
    return (pln_row_range){first, pln_min(units.count * cut.unit, cut.size - first)};
}

/* Pairs of numbers, kept in order. Each call takes logarithmic time. Start from {0}. */
#ifndef PLANISH_CORE_ORDERED_H
#define PLANISH_CORE_ORDERED_H

#include <planish/base.h>

/* Entries are ordered by key, and those of one key by value. */
typedef struct pln_pair {
    uint64_t key, value;
} pln_pair;

typedef struct pln_ordered {
    struct pln_ordered_node *nodes; /* node 0 stands for none */
    uint32_t root, used, capacity, first_unused;
} pln_ordered;

/* Makes room for `count` entries in all. False if memory ran out. */
bool pln_ordered_reserve(pln_ordered *map, size_t count);
void pln_ordered_free(pln_ordered *map);

/* An entry that is added must be new and have room, and one that is removed must be there. */
void pln_ordered_add(pln_ordered *map, pln_pair entry);
void pln_ordered_remove(pln_ordered *map, pln_pair entry);

/* Finds the first entry whose key is at least `key`. */
bool pln_ordered_first_from(const pln_ordered *map, uint64_t key, pln_pair *entry);

#endif

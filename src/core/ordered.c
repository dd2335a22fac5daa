/* A treap: a search tree that is also a heap, by priorities that look random, and so is shallow. */
#include "core/ordered.h"

#include "common/arithmetic.h"

#include <stdlib.h>

typedef struct pln_ordered_node {
    pln_pair entry;
    uint32_t lower, higher; /* `lower` also links the unused nodes */
} node;

static uint32_t priority(uint32_t index) {
    index = (index ^ (index >> 16)) * 0x9e3779b1u;
    index = (index ^ (index >> 15)) * 0x85ebca6bu;
    return index ^ (index >> 16);
}

static bool precedes(pln_pair a, pln_pair b) {
    return a.key != b.key ? a.key < b.key : a.value < b.value;
}

bool pln_ordered_reserve(pln_ordered *map, size_t count) {
    if (count <= map->capacity)
        return true;
    size_t capacity = pln_max(count, 2 * (size_t)map->capacity);
    node *nodes =
        capacity < UINT32_MAX ? realloc(map->nodes, (capacity + 1) * sizeof *nodes) : NULL;
    if (!nodes)
        return false;
    map->nodes = nodes;
    map->capacity = (uint32_t)capacity;
    return true;
}

void pln_ordered_free(pln_ordered *map) {
    free(map->nodes);
    *map = (pln_ordered){0};
}

static uint32_t *link_towards(node *parent, pln_pair entry) {
    return precedes(entry, parent->entry) ? &parent->lower : &parent->higher;
}

/* The new node goes where its priority belongs, and parts the tree that stood there. */
void pln_ordered_add(pln_ordered *map, pln_pair entry) {
    node *nodes = map->nodes;
    uint32_t added = map->first_unused ? map->first_unused : ++map->used;
    if (map->first_unused)
        map->first_unused = nodes[added].lower;
    uint32_t *link = &map->root;
    while (*link && priority(*link) > priority(added))
        link = link_towards(&nodes[*link], entry);
    uint32_t rest = *link, *lower = &nodes[added].lower, *higher = &nodes[added].higher;
    *link = added;
    nodes[added].entry = entry;
    while (rest) {
        uint32_t **side = precedes(entry, nodes[rest].entry) ? &higher : &lower;
        **side = rest;
        *side = link_towards(&nodes[rest], entry);
        rest = **side;
    }
    *lower = *higher = 0;
}

/* The node's two trees are merged in its place. */
void pln_ordered_remove(pln_ordered *map, pln_pair entry) {
    node *nodes = map->nodes;
    uint32_t *link = &map->root;
    while (precedes(entry, nodes[*link].entry) || precedes(nodes[*link].entry, entry))
        link = link_towards(&nodes[*link], entry);
    uint32_t removed = *link, lower = nodes[removed].lower, higher = nodes[removed].higher;
    while (lower && higher) {
        uint32_t *side = priority(lower) > priority(higher) ? &lower : &higher;
        *link = *side;
        link = link_towards(&nodes[*side], entry);
        *side = *link;
    }
    *link = lower ? lower : higher;
    nodes[removed].lower = map->first_unused;
    map->first_unused = removed;
}

bool pln_ordered_first_from(const pln_ordered *map, uint64_t key, pln_pair *entry) {
    bool is_found = false;
    for (uint32_t index = map->root; index;) {
        const node *here = &map->nodes[index];
        if (here->entry.key >= key) {
            *entry = here->entry;
            is_found = true;
        }
        index = here->entry.key >= key ? here->lower : here->higher;
    }
    return is_found;
}

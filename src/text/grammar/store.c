/* Where terms are kept: each once, within limits, and until nothing holds it. */
#include "text/grammar/term.h"

#include "support/try.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WORK (1 << 24)
#define MAX_STORE_BYTES (64 << 20)

pln_term pln_terms_fail(pln_terms *terms, pln_status status, const char *format, ...) {
    if (terms->status != PLN_OK)
        return PLN_NOTHING;
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    terms->status = pln_fail(status, "%s", message);
    return PLN_NOTHING;
}

size_t pln_terms_bytes(const pln_terms *terms) {
    return terms->nodes.size + terms->operands.size + terms->edges.size + terms->rows.size;
}

bool pln_terms_spend(pln_terms *terms, size_t work) {
    terms->work += work;
    if (terms->work > MAX_WORK)
        pln_terms_fail(terms, PLN_ERROR_LIMIT,
                       "the grammar is too intricate: it takes over %d steps", MAX_WORK);
    else if (pln_terms_bytes(terms) > MAX_STORE_BYTES)
        pln_terms_fail(terms, PLN_ERROR_LIMIT, "the grammar is too large: it takes over %d MiB",
                       MAX_STORE_BYTES >> 20);
    return terms->status == PLN_OK;
}

bool pln_terms_append(pln_terms *terms, pln_bytes *array, const void *item, size_t size) {
    if (terms->status == PLN_OK && size > 0)
        terms->status = pln_bytes_append(array, item, size);
    return terms->status == PLN_OK;
}

/* A rule is known by its number alone, since its operand changes. */
static size_t identifying_operands(const pln_term_node *node) {
    return node->kind == PLN_TERM_RULE ? 0 : node->operand_count;
}

static size_t hash_of(const pln_term_node *node, const pln_term *operands) {
    const uint64_t odd = 0x9E3779B97F4A7C15u;
    uint64_t hash = ((uint64_t)node->low << 32 | node->high) * odd + node->kind;
    hash += (uint64_t)(uint16_t)node->place << 8;
    for (size_t i = 0; i < identifying_operands(node); i++)
        hash = (hash ^ hash >> 29 ^ (uint64_t)operands[i] << 16) * odd;
    return (size_t)((hash ^ hash >> 29) * odd >> 32);
}

static bool is_same(const pln_terms *terms, pln_term term, const pln_term_node *node,
                    const pln_term *operands) {
    const pln_term_node *held = pln_node(terms, term);
    if (held->kind != node->kind || held->low != node->low || held->high != node->high ||
        held->scale != node->scale || held->place != node->place ||
        held->operand_count != node->operand_count)
        return false;
    for (size_t i = 0; i < identifying_operands(node); i++)
        if (pln_operands(terms, term)[i] != operands[i])
            return false;
    return true;
}

static pln_term *slot_of(const pln_terms *terms, const pln_term_node *node,
                         const pln_term *operands) {
    for (size_t at = hash_of(node, operands);; at++) {
        pln_term *slot = &terms->slots[at & (terms->slot_count - 1)];
        if (!*slot || is_same(terms, *slot, node, operands))
            return slot;
    }
}

static void fill_slots(pln_terms *terms) {
    memset(terms->slots, 0, terms->slot_count * sizeof *terms->slots);
    for (pln_term term = PLN_EMPTY; term < pln_term_count(terms); term++)
        *slot_of(terms, pln_node(terms, term), pln_operands(terms, term)) = term;
}

static pln_status grow_slots(pln_terms *terms) {
    size_t count = 256;
    while (count < 4 * pln_term_count(terms))
        count *= 2;
    pln_term *slots = malloc(count * sizeof *slots);
    if (!slots)
        return pln_out_of_memory();
    free(terms->slots);
    terms->slots = slots;
    terms->slot_count = count;
    fill_slots(terms);
    return PLN_OK;
}

pln_term pln_terms_intern(pln_terms *terms, pln_term_node node, const pln_term *operands) {
    if (terms->status == PLN_OK && 2 * pln_term_count(terms) >= terms->slot_count)
        terms->status = grow_slots(terms);
    if (!pln_terms_spend(terms, 1 + node.operand_count))
        return PLN_NOTHING;
    pln_term *slot = slot_of(terms, &node, operands);
    if (*slot)
        return *slot;
    node.operands = (uint32_t)(terms->operands.size / sizeof *operands);
    if (pln_terms_append(terms, &terms->operands, operands,
                         node.operand_count * sizeof *operands) &&
        pln_terms_append(terms, &terms->nodes, &node, sizeof node))
        *slot = (pln_term)pln_term_count(terms) - 1;
    return *slot;
}

static pln_status start_with(pln_terms *terms, const void *nodes, size_t node_bytes,
                             const void *operands, size_t operand_bytes) {
    PLN_TRY(pln_bytes_append(&terms->nodes, nodes, node_bytes));
    PLN_TRY(pln_bytes_append(&terms->operands, operands, operand_bytes));
    PLN_TRY(pln_bytes_reserve(&terms->stack, 256));
    return grow_slots(terms);
}

pln_status pln_terms_start(pln_terms *terms) {
    static const pln_term nothing = PLN_NOTHING;
    static const pln_term_node constants[] = {
        [PLN_NOTHING] = {.kind = PLN_TERM_UNION},
        [PLN_EMPTY] = {.kind = PLN_TERM_SEQUENCE, .nullable = true},
        [PLN_ANYTHING] = {.kind = PLN_TERM_COMPLEMENT, .nullable = true, .operand_count = 1},
    };
    return terms->status = start_with(terms, constants, sizeof constants, &nothing, sizeof nothing);
}

static void forget_derivatives(pln_terms *terms) {
    for (pln_term term = 0; term < pln_term_count(terms); term++) {
        pln_term_node *node = pln_node(terms, term);
        node->edge_count = node->row = node->search = 0;
    }
    terms->searches = 0;
    pln_bytes_free(&terms->edges);
    pln_bytes_free(&terms->rows);
}

pln_status pln_terms_copy(pln_terms *terms, const pln_terms *source) {
    terms->status = start_with(terms, source->nodes.data, source->nodes.size, source->operands.data,
                               source->operands.size);
    forget_derivatives(terms);
    return terms->status;
}

void pln_terms_free(pln_terms *terms) {
    pln_bytes_free(&terms->nodes);
    pln_bytes_free(&terms->operands);
    pln_bytes_free(&terms->edges);
    pln_bytes_free(&terms->rows);
    pln_bytes_free(&terms->stack);
    free(terms->slots);
    *terms = (pln_terms){0};
}

typedef struct marking {
    pln_term *kept; /* for each term: whether it stays, and then its new number */
    pln_term *queue;
    size_t queued;
} marking;

static void keep(marking *m, pln_term term) {
    if (!m->kept[term])
        m->queue[m->queued++] = term;
    m->kept[term] = true;
}

/* The survivors keep their order, so sorted operands stay sorted, and all moves are downwards. */
static void compact(pln_terms *terms, pln_term *kept) {
    size_t nodes = 0, operands = 0;
    for (pln_term term = 0; term < pln_term_count(terms); term++) {
        if (!kept[term])
            continue;
        pln_term_node node = *pln_node(terms, term);
        memmove((pln_term *)terms->operands.data + operands, pln_operands(terms, term),
                node.operand_count * sizeof(pln_term));
        node.operands = (uint32_t)operands;
        operands += node.operand_count;
        kept[term] = (pln_term)nodes++;
        *pln_node(terms, kept[term]) = node;
    }
    terms->nodes.size = nodes * sizeof(pln_term_node);
    terms->operands.size = operands * sizeof(pln_term);
    for (pln_term *operand = (pln_term *)terms->operands.data; operands-- > 0; operand++)
        *operand = kept[*operand];
}

pln_status pln_terms_collect(pln_terms *terms, pln_term *roots, size_t count) {
    marking m = {.kept = calloc(2 * pln_term_count(terms), sizeof(pln_term))};
    if (!m.kept)
        return pln_out_of_memory();
    m.queue = m.kept + pln_term_count(terms);
    for (pln_term constant = PLN_NOTHING; constant <= PLN_ANYTHING; constant++)
        keep(&m, constant);
    for (size_t i = 0; i < count; i++)
        keep(&m, roots[i]);
    for (size_t at = 0; at < m.queued; at++)
        for (size_t i = 0; i < pln_node(terms, m.queue[at])->operand_count; i++)
            keep(&m, pln_operands(terms, m.queue[at])[i]);
    compact(terms, m.kept);
    for (size_t i = 0; i < count; i++)
        roots[i] = m.kept[roots[i]];
    free(m.kept);
    forget_derivatives(terms);
    fill_slots(terms);
    return PLN_OK;
}

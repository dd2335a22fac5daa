/* A term's edges follow from its operands' edges, so all its derivatives are made in one sweep over
 * the symbols. Terms nest as deeply as the text does, so no walk here recurses on operands. */
#include "text/grammar/derive.h"

#include "common/arithmetic.h"

#include <stdlib.h>

static size_t edge_total(const pln_terms *terms) {
    return terms->edges.size / sizeof(pln_edge);
}

/* Adds to the edges that began at `first`, lengthening the latest if it leads to the same term. */
static void add_edge(pln_terms *terms, size_t first, uint32_t last, pln_term target) {
    pln_edge *edges = (pln_edge *)terms->edges.data;
    if (edge_total(terms) > first && edges[edge_total(terms) - 1].target == target)
        edges[edge_total(terms) - 1].last = last;
    else
        pln_terms_append(terms, &terms->edges, &(pln_edge){last, target}, sizeof(pln_edge));
}

/* How many of its operands the first symbol can fall in. */
static size_t leading_operands(const pln_terms *terms, pln_term term) {
    const pln_term_node *node = pln_node(terms, term);
    if (node->kind == PLN_TERM_SEQUENCE && node->operand_count > 0)
        return pln_node(terms, pln_operands(terms, term)[0])->nullable ? 2 : 1;
    return node->kind == PLN_TERM_DISTINCT ? 1 : node->operand_count;
}

/* (a b) c becomes a (b c). What is being matched so stays at the top, with what waits for it as one
 * tail, like a stack, and a step costs the same at any depth. */
static pln_term continue_with(pln_terms *terms, pln_term head, pln_term tail) {
    if (pln_node(terms, head)->kind != PLN_TERM_SEQUENCE || head == PLN_EMPTY)
        return pln_term_then(terms, head, tail);
    pln_term a = pln_operands(terms, head)[0], b = pln_operands(terms, head)[1];
    return pln_term_then(terms, a, pln_term_then(terms, b, tail));
}

static pln_term one_repeat_fewer(pln_terms *terms, pln_term term) {
    const pln_term_node *node = pln_node(terms, term);
    return pln_term_repeat(terms, pln_operands(terms, term)[0], node->low - (node->low > 0),
                           node->high - (node->high != PLN_UNBOUNDED));
}

/* The derivative of a term, from those of its leading operands, which are on the stack. */
static pln_term combine(pln_terms *terms, pln_term term, size_t mark) {
    const pln_term_kind kind = pln_node(terms, term)->kind;
    if (kind == PLN_TERM_UNION)
        return pln_term_union(terms, mark);
    if (kind == PLN_TERM_INTERSECTION)
        return pln_term_intersection(terms, mark);
    size_t count = pln_terms_mark(terms) - mark;
    pln_term first = count > 0 ? pln_terms_stack(terms)[mark] : PLN_NOTHING;
    pln_term second = count > 1 ? pln_terms_stack(terms)[mark + 1] : PLN_NOTHING;
    pln_terms_drop(terms, mark);
    if (kind == PLN_TERM_COMPLEMENT)
        return pln_term_not(terms, first);
    if (first == PLN_NOTHING)
        return second;
    if (kind == PLN_TERM_SEQUENCE)
        return pln_term_or(terms, continue_with(terms, first, pln_operands(terms, term)[1]),
                           second);
    if (kind == PLN_TERM_REPEAT)
        return continue_with(terms, first, one_repeat_fewer(terms, term));
    if (kind == PLN_TERM_DISTINCT)
        return pln_term_entry_after(terms, term, first);
    return kind == PLN_TERM_TRIMMED ? pln_term_trim(terms, first) : first;
}

/* Walks the operands' edges side by side, with a cursor for each on the stack. */
static void sweep(pln_terms *terms, pln_term term, size_t first_edge) {
    const size_t count = leading_operands(terms, term), cursors = pln_terms_mark(terms);
    for (size_t i = 0; i < count; i++)
        pln_terms_push(terms, 0);
    for (uint32_t symbol = 0; pln_terms_spend(terms, count);) {
        uint32_t last = PLN_LAST_SYMBOL;
        for (size_t i = 0; i < count; i++) {
            pln_term operand = pln_operands(terms, term)[i];
            uint32_t *cursor = &pln_terms_stack(terms)[cursors + i];
            *cursor += pln_edge_at(terms, operand, *cursor).last < symbol;
            pln_edge edge = pln_edge_at(terms, operand, *cursor);
            last = (uint32_t)pln_min(last, edge.last);
            pln_terms_push(terms, edge.target);
        }
        add_edge(terms, first_edge, last, combine(terms, term, cursors + count));
        if (last == PLN_LAST_SYMBOL)
            break;
        symbol = last + 1;
    }
    pln_terms_drop(terms, cursors);
}

/* The leading operands have their edges. */
static void make_edges(pln_terms *terms, pln_term term) {
    const pln_term_node node = *pln_node(terms, term);
    if (node.kind == PLN_TERM_RULE && pln_operands(terms, term)[0] == PLN_EMPTY)
        pln_terms_fail(terms, PLN_ERROR_UNSUPPORTED,
                       "\"enum\" and \"const\" cannot be enforced beside a recursive \"$ref\"");
    /* Searches make edges too, so they are done before ours begin. */
    if (node.kind == PLN_TERM_TRIMMED) {
        pln_term whole = pln_operands(terms, term)[0];
        for (size_t i = 0; i < pln_node(terms, whole)->edge_count; i++)
            pln_term_trim(terms, pln_edge_at(terms, whole, i).target);
    }

    const size_t first = edge_total(terms);
    if (node.kind == PLN_TERM_RANGE) {
        if (node.low > 0)
            add_edge(terms, first, node.low - 1, PLN_NOTHING);
        add_edge(terms, first, node.high, PLN_EMPTY);
        if (node.high < PLN_LAST_SYMBOL)
            add_edge(terms, first, PLN_LAST_SYMBOL, PLN_NOTHING);
    } else if (node.kind == PLN_TERM_MULTIPLE) {
        for (uint32_t byte = '-' - 1; byte <= '9'; byte++)
            add_edge(terms, first, byte, pln_term_multiple_after(terms, node, (char)byte));
        add_edge(terms, first, PLN_LAST_SYMBOL, PLN_NOTHING);
    } else {
        sweep(terms, term, first);
    }
    if (terms->status == PLN_OK) {
        pln_node(terms, term)->edges = (uint32_t)first;
        pln_node(terms, term)->edge_count = (uint32_t)(edge_total(terms) - first);
    }
}

bool pln_term_derive(pln_terms *terms, pln_term term) {
    if (pln_node(terms, term)->edge_count > 0)
        return terms->status == PLN_OK;
    const size_t mark = pln_terms_mark(terms);
    pln_terms_push(terms, term);
    while (terms->status == PLN_OK && pln_terms_mark(terms) > mark) {
        const size_t height = pln_terms_mark(terms);
        pln_term top = pln_terms_stack(terms)[height - 1];
        if (pln_node(terms, top)->edge_count > 0) {
            pln_terms_drop(terms, height - 1);
            continue;
        }
        for (size_t i = 0; i < leading_operands(terms, top); i++)
            if (pln_node(terms, pln_operands(terms, top)[i])->edge_count == 0)
                pln_terms_push(terms, pln_operands(terms, top)[i]);
        if (terms->status == PLN_OK && pln_terms_mark(terms) == height)
            make_edges(terms, top);
    }
    pln_terms_drop(terms, mark);
    return terms->status == PLN_OK;
}

pln_term pln_term_after(pln_terms *terms, pln_term term, uint32_t symbol) {
    if (!pln_term_derive(terms, term))
        return PLN_NOTHING;
    size_t index = 0;
    while (pln_edge_at(terms, term, index).last < symbol)
        index++;
    return pln_edge_at(terms, term, index).target;
}

static pln_term_fate fate_of(const pln_terms *terms, pln_term term) {
    const pln_term_node *node = pln_node(terms, term);
    if (term == PLN_NOTHING)
        return PLN_FATE_DEAD;
    return node->nullable || !node->has_dead_ends ? PLN_FATE_ALIVE : node->fate;
}

/* The search's queue is on the stack, in pairs: a term, and where its parent is. */
static void enqueue(pln_terms *terms, pln_term term, size_t parent, uint32_t search) {
    const pln_term pair[] = {term, (pln_term)parent};
    if (pln_node(terms, term)->search != search)
        pln_terms_append(terms, &terms->stack, pair, sizeof pair);
    pln_node(terms, term)->search = search;
}

/* Queues the derivatives of the term at `at`, unless it finds one alive. */
static bool leads_to_life(pln_terms *terms, size_t at, uint32_t search) {
    pln_term term = pln_terms_stack(terms)[at];
    if (!pln_term_derive(terms, term))
        return false;
    size_t count = pln_node(terms, term)->edge_count;
    for (size_t i = 0; i < count && pln_terms_spend(terms, 1); i++) {
        pln_term next = pln_edge_at(terms, term, i).target;
        if (fate_of(terms, next) == PLN_FATE_ALIVE)
            return true;
        if (fate_of(terms, next) == PLN_FATE_UNKNOWN)
            enqueue(terms, next, at, search);
    }
    return false;
}

/* Breadth first, since the shortest ending is the quickest to find. If there is one, the terms on
 * the way to it are alive; if not, all that the search met are dead. */
static void settle_fate(pln_terms *terms, pln_term term) {
    const size_t mark = pln_terms_mark(terms);
    const uint32_t search = ++terms->searches;
    enqueue(terms, term, mark, search);
    size_t at = mark;
    while (at < pln_terms_mark(terms) && !leads_to_life(terms, at, search))
        at += 2;
    const pln_term *queue = pln_terms_stack(terms);
    if (at < pln_terms_mark(terms)) {
        for (; at != mark; at = queue[at + 1])
            pln_node(terms, queue[at])->fate = PLN_FATE_ALIVE;
        pln_node(terms, term)->fate = PLN_FATE_ALIVE;
    } else if (terms->status == PLN_OK) {
        for (at = mark; at < pln_terms_mark(terms); at += 2)
            pln_node(terms, queue[at])->fate = PLN_FATE_DEAD;
    }
    pln_terms_drop(terms, mark);
}

pln_term pln_term_trim(pln_terms *terms, pln_term term) {
    if (!pln_node(terms, term)->has_dead_ends)
        return term;
    if (fate_of(terms, term) == PLN_FATE_UNKNOWN)
        settle_fate(terms, term);
    if (fate_of(terms, term) != PLN_FATE_ALIVE)
        return PLN_NOTHING;
    pln_term_node node = {.kind = PLN_TERM_TRIMMED,
                          .nullable = pln_node(terms, term)->nullable,
                          .needs_witness = pln_node(terms, term)->needs_witness,
                          .operand_count = 1};
    return pln_terms_intern(terms, node, &term);
}

static bool can_end(const pln_terms *terms, pln_term term, const bool *ends) {
    const pln_term_node *node = pln_node(terms, term);
    size_t ending = 0;
    for (size_t i = 0; i < node->operand_count; i++)
        ending += ends[pln_operands(terms, term)[i]];
    if (node->nullable || node->has_dead_ends || node->kind == PLN_TERM_TRIMMED)
        return true;
    if (node->kind == PLN_TERM_DISTINCT)
        return ends[pln_operands(terms, term)[PLN_DISTINCT_REST]];
    return node->kind == PLN_TERM_UNION ? ending > 0 : ending == node->operand_count;
}

bool pln_rules_can_end(pln_terms *terms) {
    const size_t count = pln_term_count(terms);
    bool *ends = calloc(count, sizeof *ends), all_end = false;
    if (!ends && terms->status == PLN_OK)
        terms->status = pln_out_of_memory();
    /* Only a rule comes before its operand, so few passes settle everything. */
    for (bool progress = ends; progress && !all_end && pln_terms_spend(terms, count);) {
        progress = false;
        all_end = true;
        for (pln_term term = PLN_EMPTY; term < count; term++) {
            if (ends[term])
                continue;
            ends[term] = can_end(terms, term, ends);
            progress |= ends[term];
            all_end &= ends[term] || pln_node(terms, term)->kind != PLN_TERM_RULE;
        }
    }
    free(ends);
    return all_end;
}

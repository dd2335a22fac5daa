/* Making terms. Each maker simplifies, and sorts what has no order, so that derivatives come back
 * to terms seen before: that is what keeps the automaton of a regular expression finite. */
#include "text/grammar/term.h"

#include <stdlib.h>
#include <string.h>

pln_term pln_term_range(pln_terms *terms, uint32_t low, uint32_t high) {
    if (low > high)
        return PLN_NOTHING;
    return pln_terms_intern(
        terms, (pln_term_node){.kind = PLN_TERM_RANGE, .low = low, .high = high}, NULL);
}

pln_term pln_term_bytes(pln_terms *terms, const char *bytes, size_t length) {
    pln_term rest = PLN_EMPTY;
    while (length-- > 0) {
        uint8_t byte = (uint8_t)bytes[length];
        rest = pln_term_then(terms, pln_term_range(terms, byte, byte), rest);
    }
    return rest;
}

pln_term pln_term_text(pln_terms *terms, const char *text) {
    return pln_term_bytes(terms, text, strlen(text));
}

pln_term pln_term_then(pln_terms *terms, pln_term first, pln_term second) {
    if (first == PLN_NOTHING || second == PLN_NOTHING)
        return PLN_NOTHING;
    if (first == PLN_EMPTY || second == PLN_EMPTY)
        return first == PLN_EMPTY ? second : first;
    const pln_term_node *a = pln_node(terms, first), *b = pln_node(terms, second);
    pln_term_node node = {.kind = PLN_TERM_SEQUENCE,
                          .nullable = a->nullable && b->nullable,
                          .has_dead_ends = a->has_dead_ends || b->has_dead_ends,
                          .needs_witness = a->needs_witness,
                          .operand_count = 2};
    return pln_terms_intern(terms, node, (pln_term[]){first, second});
}

pln_term pln_term_chain(pln_terms *terms, const pln_term *parts, size_t count) {
    pln_term rest = PLN_EMPTY;
    while (count-- > 0)
        rest = pln_term_then(terms, parts[count], rest);
    return rest;
}

pln_term pln_term_sequence(pln_terms *terms, size_t mark) {
    pln_term all =
        pln_term_chain(terms, pln_terms_stack(terms) + mark, pln_terms_mark(terms) - mark);
    pln_terms_drop(terms, mark);
    return all;
}

static int compare_terms(const void *a, const void *b) {
    pln_term x = *(const pln_term *)a, y = *(const pln_term *)b;
    return (x > y) - (x < y);
}

/* Leaves the list in order, without repeats or the `neutral` term, and gives its length. */
static size_t tidy(pln_term *list, size_t count, pln_term neutral) {
    size_t kept = 0, distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (list[i] != neutral)
            list[kept++] = list[i];
    if (kept > 1)
        qsort(list, kept, sizeof *list, compare_terms);
    for (size_t i = 0; i < kept; i++)
        if (i == 0 || list[i] != list[i - 1])
            list[distinct++] = list[i];
    return distinct;
}

/* Replaces each operand that is itself of this kind by its own operands. */
static void flatten(pln_terms *terms, size_t mark, pln_term_kind kind, pln_term neutral) {
    for (size_t at = mark, end = pln_terms_mark(terms); at < end; at++) {
        pln_term term = pln_terms_stack(terms)[at];
        const pln_term_node *node = pln_node(terms, term);
        if (node->kind != kind || !pln_terms_spend(terms, node->operand_count))
            continue;
        pln_terms_stack(terms)[at] = neutral;
        pln_terms_append(terms, &terms->stack, pln_operands(terms, term),
                         node->operand_count * sizeof term);
    }
}

/* A union or an intersection, which are each other's mirror. */
static pln_term join(pln_terms *terms, size_t mark, pln_term_kind kind) {
    const bool is_union = kind == PLN_TERM_UNION;
    const pln_term neutral = is_union ? PLN_NOTHING : PLN_ANYTHING;
    const pln_term absorbing = is_union ? PLN_ANYTHING : PLN_NOTHING;
    flatten(terms, mark, kind, neutral);
    pln_term *list = pln_terms_stack(terms) + mark;
    size_t count = tidy(list, pln_terms_mark(terms) - mark, neutral);
    pln_terms_drop(terms, mark);
    if (terms->status != PLN_OK)
        return PLN_NOTHING;
    if (count < 2)
        return count ? list[0] : neutral;

    pln_term_node node = {.kind = kind,
                          .nullable = !is_union,
                          .has_dead_ends = !is_union,
                          .operand_count = (uint32_t)count};
    for (size_t i = 0; i < count; i++) {
        if (list[i] == absorbing)
            return absorbing;
        if (pln_node(terms, list[i])->nullable == is_union)
            node.nullable = is_union;
        node.has_dead_ends |= pln_node(terms, list[i])->has_dead_ends;
        node.needs_witness |= is_union && pln_node(terms, list[i])->needs_witness;
    }
    if (!is_union && list[0] == PLN_EMPTY)
        return node.nullable ? PLN_EMPTY : PLN_NOTHING;
    return pln_terms_intern(terms, node, list);
}

pln_term pln_term_union(pln_terms *terms, size_t mark) {
    return join(terms, mark, PLN_TERM_UNION);
}

pln_term pln_term_intersection(pln_terms *terms, size_t mark) {
    return join(terms, mark, PLN_TERM_INTERSECTION);
}

static pln_term join_two(pln_terms *terms, pln_term a, pln_term b, pln_term_kind kind) {
    size_t mark = pln_terms_mark(terms);
    pln_terms_push(terms, a);
    pln_terms_push(terms, b);
    return join(terms, mark, kind);
}

pln_term pln_term_or(pln_terms *terms, pln_term a, pln_term b) {
    if (a == PLN_NOTHING || b == PLN_NOTHING)
        return a == PLN_NOTHING ? b : a;
    return join_two(terms, a, b, PLN_TERM_UNION);
}

pln_term pln_term_and(pln_terms *terms, pln_term a, pln_term b) {
    return join_two(terms, a, b, PLN_TERM_INTERSECTION);
}

pln_term pln_term_not(pln_terms *terms, pln_term term) {
    if (pln_node(terms, term)->kind == PLN_TERM_COMPLEMENT)
        return pln_operands(terms, term)[0];
    pln_term_node node = {.kind = PLN_TERM_COMPLEMENT,
                          .nullable = !pln_node(terms, term)->nullable,
                          .has_dead_ends = true,
                          .operand_count = 1};
    return pln_terms_intern(terms, node, &term);
}

pln_term pln_term_repeat(pln_terms *terms, pln_term term, uint32_t least, uint32_t most) {
    if (least > most || (term == PLN_NOTHING && least > 0))
        return PLN_NOTHING;
    if (most == 0 || term == PLN_NOTHING || term == PLN_EMPTY)
        return PLN_EMPTY;
    if (least == 1 && most == 1)
        return term;
    if (pln_node(terms, term)->nullable)
        least = 0;
    pln_term_node node = {.kind = PLN_TERM_REPEAT,
                          .nullable = least == 0,
                          .has_dead_ends = pln_node(terms, term)->has_dead_ends,
                          .low = least,
                          .high = most,
                          .operand_count = 1};
    return pln_terms_intern(terms, node, &term);
}

/* `high` is the divisor, and `low` the remainder of the digits so far. `place` counts those after
 * the point, and is -1 before it. */
static pln_term multiple_at(pln_terms *terms, pln_term_node from, uint32_t remainder, int place) {
    uint64_t final = remainder;
    for (int missing = from.scale - (place < 0 ? 0 : place); missing > 0; missing--)
        final = final * 10 % from.high;
    pln_term_node node = {.kind = PLN_TERM_MULTIPLE,
                          .nullable = final == 0,
                          .has_dead_ends = true,
                          .scale = from.scale,
                          .place = (int16_t)place,
                          .low = remainder,
                          .high = from.high};
    return pln_terms_intern(terms, node, NULL);
}

pln_term pln_term_multiple(pln_terms *terms, uint32_t divisor, int scale) {
    return multiple_at(terms, (pln_term_node){.high = divisor, .scale = (int16_t)scale}, 0, -1);
}

pln_term pln_term_multiple_after(pln_terms *terms, pln_term_node multiple, char byte) {
    if (byte == '-' || byte == '.')
        return multiple_at(terms, multiple, multiple.low, byte == '.' ? 0 : -1);
    if (byte < '0' || byte > '9' || (multiple.place == multiple.scale && byte != '0'))
        return PLN_NOTHING;
    if (multiple.place == multiple.scale)
        return multiple_at(terms, multiple, multiple.low, multiple.place);
    uint64_t remainder = (10 * (uint64_t)multiple.low + (uint64_t)(byte - '0')) % multiple.high;
    return multiple_at(terms, multiple, (uint32_t)remainder,
                       multiple.place < 0 ? -1 : multiple.place + 1);
}

pln_term pln_term_entry(pln_terms *terms, pln_entry_stage stage, uint32_t least, uint32_t most,
                        const pln_term *operands) {
    const pln_term ahead = operands[PLN_DISTINCT_AHEAD];
    if (ahead == PLN_NOTHING || (ahead == PLN_EMPTY && stage == PLN_ENTRY_BEGUN))
        return PLN_NOTHING;
    pln_term_node node = {.kind = PLN_TERM_DISTINCT,
                          .nullable = stage == PLN_ENTRY_ENDED && pln_node(terms, ahead)->nullable,
                          .needs_witness = stage != PLN_ENTRY_AHEAD,
                          .place = (int16_t)stage,
                          .low = least,
                          .high = most,
                          .operand_count = PLN_DISTINCT_OPERANDS};
    return pln_terms_intern(terms, node, operands);
}

pln_term pln_term_entry_after(pln_terms *terms, pln_term entry, pln_term ahead) {
    const pln_term_node node = *pln_node(terms, entry);
    if (node.place == PLN_ENTRY_ENDED)
        return ahead;
    pln_term operands[PLN_DISTINCT_OPERANDS];
    memcpy(operands, pln_operands(terms, entry), sizeof operands);
    operands[PLN_DISTINCT_AHEAD] = ahead;
    const pln_term longer = pln_term_entry(terms, PLN_ENTRY_BEGUN, node.low, node.high, operands);
    if (!pln_node(terms, ahead)->nullable)
        return longer;
    operands[PLN_DISTINCT_AHEAD] = operands[PLN_DISTINCT_SEQUEL];
    return pln_term_or(terms, longer,
                       pln_term_entry(terms, PLN_ENTRY_ENDED, node.low, node.high, operands));
}

pln_term pln_term_rule(pln_terms *terms) {
    /* Until it is defined it holds PLN_EMPTY, which no body can be. A collection may have left a
     * rule with the number that we try. */
    pln_term_node node = {.kind = PLN_TERM_RULE, .operand_count = 1};
    const pln_term fresh = (pln_term)pln_term_count(terms);
    for (node.low = fresh;; node.low++) {
        pln_term rule = pln_terms_intern(terms, node, (pln_term[]){PLN_EMPTY});
        if (rule == fresh || rule == PLN_NOTHING)
            return rule;
    }
}

void pln_term_define(pln_terms *terms, pln_term rule, pln_term body) {
    if (terms->status == PLN_OK)
        pln_operands(terms, rule)[0] = body;
}

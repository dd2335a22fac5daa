#include "text/grammar/distinct.h"

#include "common/arithmetic.h"
#include "text/grammar/derive.h"

#include <string.h>

#define MAX_DEPTH 256

/* Whether a trimmed term matches that many texts. The queue has a term for each of some beginnings,
 * none of which begins another, so each stands for a text of its own. */
static bool has_texts(pln_terms *terms, pln_term term, size_t wanted) {
    const size_t mark = pln_terms_mark(terms);
    size_t at = mark, ended = 0, known = term != PLN_NOTHING;
    if (known)
        pln_terms_push(terms, term);
    while (known < wanted && at < pln_terms_mark(terms) &&
           pln_term_derive(terms, term = pln_terms_stack(terms)[at++])) {
        ended += pln_node(terms, term)->nullable;
        uint64_t first = 0;
        for (size_t i = 0; i < pln_node(terms, term)->edge_count; i++) {
            const pln_edge edge = pln_edge_at(terms, term, i);
            const size_t copies = edge.target ? pln_min(edge.last + 1ull - first, wanted) : 0;
            for (size_t n = 0; n < copies && pln_terms_spend(terms, 1); n++)
                pln_terms_push(terms, edge.target);
            first = edge.last + 1ull;
        }
        known = ended + pln_terms_mark(terms) - at;
    }
    pln_terms_drop(terms, mark);
    return known >= wanted;
}

/* What may follow an entry's text, whichever it was. It leads up to a symbol that no token has. */
static pln_term safe_sequel(pln_terms *terms, pln_distinct list, pln_term texts) {
    pln_term onward = PLN_NOTHING;
    if (list.most > 1 && has_texts(terms, texts, 2)) {
        const pln_term quoted = pln_term_trim(
            terms, pln_term_and(terms, texts, pln_term_then(terms, list.quote, PLN_ANYTHING)));
        onward =
            PLN_CHAIN(terms, list.between, has_texts(terms, quoted, 2) ? list.quote : PLN_EMPTY,
                      pln_term_range(terms, PLN_LAST_SYMBOL, PLN_LAST_SYMBOL));
    }
    return pln_term_then(terms, list.rest,
                         list.least > 1 ? onward : pln_term_optional(terms, onward));
}

/* The caller knows that there are enough texts, if there are any. */
static pln_term entries(pln_terms *terms, pln_distinct list) {
    if (list.most == 0)
        return PLN_NOTHING;
    const pln_term texts = pln_term_trim(terms, list.texts);
    const pln_term operands[PLN_DISTINCT_OPERANDS] = {
        [PLN_DISTINCT_AHEAD] = texts,      [PLN_DISTINCT_SEQUEL] = safe_sequel(terms, list, texts),
        [PLN_DISTINCT_BEHIND] = PLN_EMPTY, [PLN_DISTINCT_TEXTS] = list.texts,
        [PLN_DISTINCT_REST] = list.rest,   [PLN_DISTINCT_BETWEEN] = list.between,
        [PLN_DISTINCT_QUOTE] = list.quote};
    return pln_term_entry(terms, PLN_ENTRY_AHEAD, list.least, list.most, operands);
}

pln_term pln_term_distinct(pln_terms *terms, pln_distinct list) {
    if (list.rest == PLN_NOTHING || list.least > list.most ||
        !has_texts(terms, pln_term_trim(terms, list.texts), list.least))
        return PLN_NOTHING;
    return entries(terms, list);
}

static pln_term reversed(pln_terms *terms, pln_term symbols) {
    pln_term text = PLN_EMPTY;
    for (; pln_node(terms, symbols)->operand_count == 2; symbols = pln_operands(terms, symbols)[1])
        text = pln_term_then(terms, pln_operands(terms, symbols)[0], text);
    return pln_term_then(terms, symbols, text);
}

static pln_term witness_entry(pln_terms *terms, pln_term term, uint32_t symbol) {
    const pln_term_node node = *pln_node(terms, term);
    pln_term own[PLN_DISTINCT_OPERANDS];
    memcpy(own, pln_operands(terms, term), sizeof own);
    own[PLN_DISTINCT_BEHIND] =
        pln_term_then(terms, pln_term_range(terms, symbol, symbol), own[PLN_DISTINCT_BEHIND]);
    if (node.place == PLN_ENTRY_BEGUN)
        return pln_term_entry(terms, PLN_ENTRY_BEGUN, node.low, node.high, own);
    const pln_term taken = reversed(terms, own[PLN_DISTINCT_BEHIND]);
    const pln_distinct others = {
        pln_term_and(terms, own[PLN_DISTINCT_TEXTS], pln_term_not(terms, taken)),
        own[PLN_DISTINCT_REST],
        own[PLN_DISTINCT_BETWEEN],
        own[PLN_DISTINCT_QUOTE],
        node.low - (node.low > 0),
        node.high - (node.high != PLN_UNBOUNDED)};
    const pln_term more = pln_term_then(terms, others.between, entries(terms, others));
    return pln_term_then(terms, others.rest, others.least ? more : pln_term_optional(terms, more));
}

/* An entry that has begun is at the head of its sequence, so few terms lie above it. */
static pln_term witness(pln_terms *terms, pln_term term, uint32_t symbol, int depth) {
    const pln_term_node node = *pln_node(terms, term);
    if (!node.needs_witness || !pln_terms_spend(terms, node.operand_count))
        return term;
    if (node.kind == PLN_TERM_DISTINCT)
        return witness_entry(terms, term, symbol);
    if (depth == MAX_DEPTH)
        return pln_terms_fail(terms, PLN_ERROR_LIMIT, "open choices nest more than %d deep",
                              MAX_DEPTH);
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; i < node.operand_count; i++)
        pln_terms_push(terms, witness(terms, pln_operands(terms, term)[i], symbol, depth + 1));
    if (node.kind == PLN_TERM_SEQUENCE)
        return pln_term_sequence(terms, mark);
    const pln_term any = pln_term_union(terms, mark);
    return node.kind == PLN_TERM_TRIMMED ? pln_term_trim(terms, any) : any;
}

pln_term pln_term_witness(pln_terms *terms, pln_term term, uint32_t symbol) {
    return witness(terms, term, symbol, 0);
}

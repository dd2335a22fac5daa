/* A mask comes from walking the vocabulary's trie and the term's derivatives together, and leaving
 * a branch as soon as the derivative is PLN_NOTHING. Between JSON's values that leaves at once.
 * Inside a string it would visit the whole trie, so there the plain tokens are taken wholesale. */
#include "text/grammar/mask.h"

#include "common/arithmetic.h"

#include <stdlib.h>

enum { ROW = 256, NODES_WORTH_KEEPING = 2000, MAX_FRONTIER = 64 };

pln_status pln_masker_start(pln_masker *masker, const pln_tokenizer *tokenizer) {
    PLN_TRY(pln_tokenizer_table(tokenizer, &masker->table));
    const size_t words = masker->table->words;
    masker->markers = malloc((2 * words + masker->table->longest + 1) * sizeof(uint32_t));
    if (!masker->markers)
        return pln_out_of_memory();
    masker->mask = masker->markers + words;
    masker->path = masker->mask + words;
    memcpy(masker->markers, masker->table->control, words * sizeof(uint32_t));
    return PLN_OK;
}

void pln_masker_free(pln_masker *masker) {
    free(masker->markers);
    for (size_t i = 0; i < PLN_KEPT_MASKS; i++)
        free(masker->kept[i]);
}

void pln_masker_forget(pln_masker *masker) {
    memset(masker->kept_for, 0, sizeof masker->kept_for);
}

/* Where a term's row starts, plus one; 0 on failure. */
static uint32_t make_row(pln_terms *terms, pln_term term) {
    if (!pln_term_derive(terms, term))
        return 0;
    pln_term row[ROW];
    for (uint32_t byte = 0, index = 0; byte < ROW; index++) {
        const pln_edge edge = pln_edge_at(terms, term, index);
        for (const uint32_t last = (uint32_t)pln_min(edge.last, ROW - 1); byte <= last; byte++)
            row[byte] = edge.target;
    }
    const uint32_t start = (uint32_t)(terms->rows.size / sizeof *row);
    if (pln_terms_append(terms, &terms->rows, row, sizeof row))
        pln_node(terms, term)->row = start + 1;
    return pln_node(terms, term)->row;
}

static inline uint32_t row_of(pln_terms *terms, pln_term term) {
    const uint32_t row = pln_node(terms, term)->row;
    return row ? row : make_row(terms, term);
}

/* Walks the nodes from `at` to `end`, and returns how many it visited. */
static size_t walk(pln_masker *masker, pln_terms *terms, const pln_trie_node *nodes, uint32_t at,
                   uint32_t end) {
    uint32_t *path = masker->path, *mask = masker->mask;
    size_t visited = 0;
    for (; at < end; visited++) {
        const pln_trie_node node = nodes[at++];
        const pln_term next =
            ((const pln_term *)terms->rows.data)[path[node.depth] - 1 + node.byte];
        if (next == PLN_NOTHING) {
            at = node.after;
            continue;
        }
        pln_mask_set(mask, node.token);
        if (at != node.after && !(path[node.depth + 1] = row_of(terms, next)))
            break;
    }
    return visited;
}

/* The terms that plain texts of one length lead to. */
typedef struct frontier {
    pln_term terms[MAX_FRONTIER];
    size_t count;
    bool has_loss, overflows; /* some such text leads nowhere; or to more terms than fit */
} frontier;

typedef struct byte_range {
    uint8_t low, high;
} byte_range;

/* Every plain character, as ranges of bytes that end with an empty one. */
static const byte_range plain_forms[][5] = {
    {{' ', '!'}},
    {{'#', '['}},
    {{']', 0x7F}},
    {{0xC2, 0xDF}, {0x80, 0xBF}},
    {{0xE0, 0xE0}, {0xA0, 0xBF}, {0x80, 0xBF}},
    {{0xE1, 0xEC}, {0x80, 0xBF}, {0x80, 0xBF}},
    {{0xED, 0xED}, {0x80, 0x9F}, {0x80, 0xBF}},
    {{0xEE, 0xEF}, {0x80, 0xBF}, {0x80, 0xBF}},
    {{0xF0, 0xF0}, {0x90, 0xBF}, {0x80, 0xBF}, {0x80, 0xBF}},
    {{0xF1, 0xF3}, {0x80, 0xBF}, {0x80, 0xBF}, {0x80, 0xBF}},
    {{0xF4, 0xF4}, {0x80, 0x8F}, {0x80, 0xBF}, {0x80, 0xBF}},
};

static bool holds(const frontier *f, pln_term term) {
    for (size_t i = 0; i < f->count; i++)
        if (f->terms[i] == term)
            return true;
    return false;
}

static bool is_mixed(const frontier *f) {
    return f->overflows || (f->has_loss && f->count > 0);
}

static void advance(pln_terms *terms, pln_term term, const byte_range *form, frontier *next) {
    if (term == PLN_NOTHING) {
        next->has_loss = true;
    } else if (form->high == 0) {
        next->overflows |= next->count == MAX_FRONTIER;
        if (!next->overflows && !holds(next, term))
            next->terms[next->count++] = term;
    } else if (pln_term_derive(terms, term)) {
        for (size_t index = 0; !is_mixed(next); index++) {
            const pln_edge edge = pln_edge_at(terms, term, index);
            if (edge.last >= form->low)
                advance(terms, edge.target, form + 1, next);
            if (edge.last >= form->high)
                break;
        }
    }
}

/* The length up to which every plain text fits, provided that no longer one does; else 0. */
static size_t plain_room(pln_terms *terms, pln_term term) {
    frontier both[2] = {{.terms = {term}, .count = 1}};
    for (size_t length = 0; length < PLN_MAX_PLAIN_CHARACTERS; length++) {
        frontier *now = &both[length % 2], *next = &both[1 - length % 2];
        next->count = 0;
        for (size_t i = 0; i < now->count; i++)
            for (size_t form = 0; form < sizeof plain_forms / sizeof *plain_forms; form++)
                advance(terms, now->terms[i], plain_forms[form], next);
        if (next->has_loss || next->overflows)
            return is_mixed(next) ? 0 : length;
        bool is_new = false;
        for (size_t i = 0; i < next->count; i++)
            is_new |= !holds(now, next->terms[i]);
        if (!is_new)
            break;
    }
    return PLN_MAX_PLAIN_CHARACTERS;
}

static size_t add_text(pln_masker *masker, pln_terms *terms, pln_term term) {
    const pln_token_table *table = masker->table;
    const size_t room = plain_room(terms, term);
    const pln_token_trie *trie = room > 0 ? &table->not_plain : &table->all;
    memcpy(masker->mask, table->plain + room * table->words, table->words * sizeof(uint32_t));
    masker->path[0] = row_of(terms, term);
    size_t visited = 0;
    for (uint32_t byte = 0, index = 0; byte < ROW && terms->status == PLN_OK; index++) {
        const pln_edge edge = pln_edge_at(terms, term, index);
        const uint32_t end = (uint32_t)pln_min(edge.last, ROW - 1) + 1;
        if (edge.target != PLN_NOTHING)
            visited += walk(masker, terms, trie->nodes, trie->first[byte], trie->first[end]);
        byte = end;
    }
    masker->mask[table->size / 32] &= ~(1u << table->size % 32);
    return visited;
}

static void add_markers(pln_masker *masker, const pln_terms *terms, pln_term term) {
    size_t index = 0;
    for (uint32_t word = 0; word < masker->table->words; word++) {
        if (!masker->markers[word])
            continue;
        masker->mask[word] &= ~masker->markers[word];
        for (uint32_t id = 32 * word; id < 32 * word + 32; id++) {
            while (pln_edge_at(terms, term, index).last < PLN_FIRST_MARKER + id)
                index++;
            if (pln_mask_has(masker->markers, id) && pln_edge_at(terms, term, index).target)
                pln_mask_set(masker->mask, id);
        }
    }
}

/* A bound that no one token can reach does not bear on the mask. Without it, all the steps through
 * a long bounded string share one. */
static pln_term without_far_bound(const pln_masker *masker, pln_terms *terms, pln_term term) {
    const bool has_tail = pln_node(terms, term)->kind == PLN_TERM_SEQUENCE && term != PLN_EMPTY;
    const pln_term head = has_tail ? pln_operands(terms, term)[0] : term;
    const pln_term tail = has_tail ? pln_operands(terms, term)[1] : PLN_EMPTY;
    const pln_term_node node = *pln_node(terms, head);
    if (node.kind != PLN_TERM_REPEAT || node.high < masker->table->longest)
        return term;
    return pln_term_then(
        terms, pln_term_repeat(terms, pln_operands(terms, head)[0], node.low, PLN_UNBOUNDED), tail);
}

pln_status pln_masker_fill(pln_masker *masker, pln_terms *terms, pln_term term) {
    const size_t bytes = masker->table->words * sizeof(uint32_t);
    term = without_far_bound(masker, terms, term);
    PLN_TRY(terms->status);
    for (size_t i = 0; i < PLN_KEPT_MASKS; i++)
        if (masker->kept_for[i] == term) {
            memcpy(masker->mask, masker->kept[i], bytes);
            return PLN_OK;
        }
    const size_t visited = add_text(masker, terms, term);
    PLN_TRY(terms->status);
    add_markers(masker, terms, term);
    if (visited < NODES_WORTH_KEEPING)
        return PLN_OK;
    const size_t slot = masker->kept_count++ % PLN_KEPT_MASKS;
    if (!masker->kept[slot] && !(masker->kept[slot] = malloc(bytes)))
        return pln_out_of_memory();
    memcpy(masker->kept[slot], masker->mask, bytes);
    masker->kept_for[slot] = term;
    return PLN_OK;
}

/* A constraint is a term for each token accepted so far: what may follow it. Each has its own copy
 * of the grammar's terms, so deriving needs no lock. */
#include "text/grammar/grammar.h"

#include "common/arithmetic.h"
#include "support/reserved.h"
#include "text/grammar/distinct.h"
#include "text/grammar/mask.h"

#include <stdlib.h>

/* Derivatives are only a cache, which a bounded string fills with terms that never come back. */
#define BYTES_BETWEEN_COLLECTIONS (4 << 20)

struct pln_constraint {
    pln_tokenizer *tokenizer;
    pln_terms terms;
    size_t collected_bytes; /* what the latest collection left */
    pln_masker masker;
    pln_bytes end_tokens, tokens; /* of int32_t */
    pln_bytes states;             /* of pln_term: before each token, and after the last */
    int32_t hurried_marker;
    size_t hurry_after;
};

void pln_constraint_free(pln_constraint *constraint) {
    if (!constraint)
        return;
    pln_terms_free(&constraint->terms);
    pln_masker_free(&constraint->masker);
    pln_bytes_free(&constraint->end_tokens);
    pln_bytes_free(&constraint->tokens);
    pln_bytes_free(&constraint->states);
    pln_tokenizer_free(constraint->tokenizer);
    free(constraint);
}

static size_t count_of(const pln_bytes *ids) {
    return ids->size / sizeof(int32_t);
}

static int32_t id_at(const pln_bytes *ids, size_t index) {
    return ((const int32_t *)ids->data)[index];
}

static pln_status add_end_tokens(pln_constraint *c, const pln_constraint_options *options) {
    const int32_t own[] = {pln_tokenizer_named(c->tokenizer, "eos_token"),
                           pln_tokenizer_named(c->tokenizer, "eot_token"),
                           pln_tokenizer_named(c->tokenizer, "eom_token")};
    const int32_t *ids = options->end_token_count ? options->end_tokens : own;
    const size_t count = ids == own ? sizeof own / sizeof *own : options->end_token_count;
    for (size_t i = 0; i < count; i++)
        if (ids[i] >= 0)
            PLN_TRY(pln_bytes_append(&c->end_tokens, &ids[i], sizeof *ids));
    if (c->end_tokens.size == 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "a constraint needs an end token, and there is none");
    return PLN_OK;
}

static pln_status start(pln_constraint *c, const pln_grammar *grammar,
                        const pln_constraint_options *options) {
    PLN_TRY(add_end_tokens(c, options));
    PLN_TRY(pln_terms_copy(&c->terms, &grammar->terms));
    c->collected_bytes = pln_terms_bytes(&c->terms);
    c->hurry_after = SIZE_MAX;
    PLN_TRY(pln_masker_start(&c->masker, c->tokenizer));
    return pln_bytes_append(&c->states, &grammar->root, sizeof grammar->root);
}

pln_status pln_constraint_new(const pln_grammar *grammar, const pln_tokenizer *tokenizer,
                              const pln_constraint_options *options, pln_constraint **constraint) {
    const pln_constraint_options chosen = options ? *options : (pln_constraint_options){0};
    if (constraint)
        *constraint = NULL;
    if (!grammar || !tokenizer || !constraint || (chosen.end_token_count && !chosen.end_tokens))
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_constraint_new: an argument is NULL");
    PLN_TRY(PLN_CHECK_TAIL(pln_constraint_options, &chosen));
    pln_constraint *c = calloc(1, sizeof *c);
    if (!c)
        return pln_out_of_memory();
    c->tokenizer = pln_tokenizer_retain(tokenizer);
    pln_status status = start(c, grammar, &chosen);
    if (status == PLN_OK)
        *constraint = c;
    else
        pln_constraint_free(c);
    return status;
}

static pln_status copy_into(pln_constraint *c, const pln_constraint *source) {
    PLN_TRY(pln_terms_copy(&c->terms, &source->terms));
    c->collected_bytes = source->collected_bytes;
    c->hurried_marker = source->hurried_marker;
    c->hurry_after = source->hurry_after;
    PLN_TRY(pln_masker_start(&c->masker, c->tokenizer));
    memcpy(c->masker.markers, source->masker.markers, c->masker.table->words * sizeof(uint32_t));
    PLN_TRY(pln_bytes_append(&c->end_tokens, source->end_tokens.data, source->end_tokens.size));
    PLN_TRY(pln_bytes_append(&c->tokens, source->tokens.data, source->tokens.size));
    return pln_bytes_append(&c->states, source->states.data, source->states.size);
}

pln_status pln_constraint_copy(const pln_constraint *constraint, pln_constraint **copy) {
    if (copy)
        *copy = NULL;
    if (!constraint || !copy)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_constraint_copy: an argument is NULL");
    pln_constraint *c = calloc(1, sizeof *c);
    if (!c)
        return pln_out_of_memory();
    c->tokenizer = pln_tokenizer_retain(constraint->tokenizer);
    pln_status status = copy_into(c, constraint);
    if (status == PLN_OK)
        *copy = c;
    else
        pln_constraint_free(c);
    return status;
}

size_t pln_constraint_bytes(const pln_constraint *constraint) {
    if (!constraint)
        return 0;
    const size_t masks = 2 + pln_min(constraint->masker.kept_count, PLN_KEPT_MASKS);
    return pln_terms_bytes(&constraint->terms) + constraint->terms.slot_count * sizeof(pln_term) +
           masks * constraint->masker.table->words * sizeof(uint32_t) + constraint->tokens.size +
           constraint->states.size;
}

void pln_constraint_add_marker(pln_constraint *constraint, int32_t id) {
    pln_mask_set(constraint->masker.markers, (uint32_t)id);
}

void pln_constraint_hurry(pln_constraint *constraint, int32_t marker, size_t tokens) {
    constraint->hurried_marker = marker;
    constraint->hurry_after = tokens;
}

size_t pln_constraint_length(const pln_constraint *constraint) {
    return constraint ? count_of(&constraint->tokens) : 0;
}

static pln_term latest(const pln_constraint *c) {
    return ((const pln_term *)c->states.data)[count_of(&c->tokens)];
}

bool pln_constraint_is_complete(const pln_constraint *constraint) {
    return constraint && pln_node(&constraint->terms, latest(constraint))->nullable;
}

/* Readies the terms for a call, and gives what may come next. */
static pln_status begin(pln_constraint *c, pln_term *state) {
    pln_terms *terms = &c->terms;
    terms->status = PLN_OK;
    terms->work = 0;
    pln_terms_drop(terms, 0);
    if (pln_terms_bytes(terms) > c->collected_bytes + BYTES_BETWEEN_COLLECTIONS) {
        PLN_TRY(pln_terms_collect(terms, (pln_term *)c->states.data, count_of(&c->tokens) + 1));
        pln_masker_forget(&c->masker);
        c->collected_bytes = pln_terms_bytes(terms);
    }
    *state = latest(c);
    if (count_of(&c->tokens) >= c->hurry_after) {
        const uint32_t marker = PLN_FIRST_MARKER + (uint32_t)c->hurried_marker;
        const pln_term rest = pln_term_after(terms, *state, marker);
        if (rest != PLN_NOTHING)
            *state = pln_term_then(terms, pln_term_range(terms, marker, marker), rest);
    }
    return terms->status;
}

pln_status pln_constraint_mask(pln_constraint *constraint, uint32_t *mask, size_t words) {
    if (!constraint || !mask)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_constraint_mask: an argument is NULL");
    pln_term state;
    PLN_TRY(begin(constraint, &state));
    PLN_TRY(pln_masker_fill(&constraint->masker, &constraint->terms, state));
    const size_t filled = pln_min(words, constraint->masker.table->words);
    memcpy(mask, constraint->masker.mask, filled * sizeof *mask);
    memset(mask + filled, 0, (words - filled) * sizeof *mask);
    for (size_t i = 0; i < count_of(&constraint->end_tokens); i++) {
        const uint32_t id = (uint32_t)id_at(&constraint->end_tokens, i);
        if (id / 32 >= words)
            continue;
        mask[id / 32] &= ~(1u << id % 32);
        if (pln_node(&constraint->terms, state)->nullable)
            pln_mask_set(mask, id);
    }
    for (size_t word = 0; word < words; word++)
        if (mask[word])
            return PLN_OK;
    return pln_fail(PLN_ERROR_UNSUPPORTED, "the vocabulary has no token for what must come next");
}

static pln_term after_symbol(pln_constraint *c, pln_term state, uint32_t symbol) {
    return pln_term_witness(&c->terms, pln_term_after(&c->terms, state, symbol), symbol);
}

static pln_term after_token(pln_constraint *c, pln_term state, int32_t id) {
    const pln_token_table *table = c->masker.table;
    for (size_t i = 0; i < count_of(&c->end_tokens); i++)
        if (id_at(&c->end_tokens, i) == id)
            return pln_node(&c->terms, state)->nullable ? PLN_EMPTY : PLN_NOTHING;
    if ((uint32_t)id >= table->size)
        return PLN_NOTHING;
    if (pln_mask_has(c->masker.markers, (uint32_t)id))
        return after_symbol(c, state, PLN_FIRST_MARKER + (uint32_t)id);
    const pln_substring bytes = pln_token_bytes(table, (uint32_t)id);
    for (size_t i = 0; i < bytes.length; i++)
        state = after_symbol(c, state, (uint8_t)bytes.data[i]);
    return bytes.length > 0 ? state : PLN_NOTHING;
}

pln_status pln_constraint_accept(pln_constraint *constraint, int32_t id) {
    if (!constraint)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_constraint_accept: the constraint is NULL");
    pln_term state;
    PLN_TRY(begin(constraint, &state));
    state = after_token(constraint, state, id);
    PLN_TRY(constraint->terms.status);
    if (state == PLN_NOTHING)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "the constraint does not allow token %d after %zu tokens", id,
                        pln_constraint_length(constraint));
    PLN_TRY(pln_bytes_reserve(&constraint->tokens, sizeof id));
    PLN_TRY(pln_bytes_append(&constraint->states, &state, sizeof state));
    return pln_bytes_append(&constraint->tokens, &id, sizeof id);
}

pln_status pln_constraint_rollback(pln_constraint *constraint, size_t count) {
    if (!constraint || count > pln_constraint_length(constraint))
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_constraint_rollback: %zu tokens, of %zu accepted",
                        count, pln_constraint_length(constraint));
    constraint->tokens.size -= count * sizeof(int32_t);
    constraint->states.size -= count * sizeof(pln_term);
    return PLN_OK;
}

pln_status pln_constraint_fill_mask(void *constraint, const int32_t *reply, size_t count,
                                    uint32_t *mask, size_t words) {
    pln_constraint *c = constraint;
    if (!c || (count > 0 && !reply))
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_constraint_fill_mask: an argument is NULL");
    size_t same = pln_min(count, pln_constraint_length(c));
    if (same > 0 && memcmp(reply, c->tokens.data, same * sizeof *reply) != 0)
        for (same = 0; reply[same] == id_at(&c->tokens, same);)
            same++;
    PLN_TRY(pln_constraint_rollback(c, pln_constraint_length(c) - same));
    for (; same < count; same++)
        PLN_TRY(pln_constraint_accept(c, reply[same]));
    return pln_constraint_mask(c, mask, words);
}

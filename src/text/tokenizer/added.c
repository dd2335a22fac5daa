#include "text/tokenizer/added.h"

enum { MAX_TOKENS = 1 << 17, MAX_BYTES = 4 << 20 };

/* Nodes are numbered from 1, so that 0 means none. Siblings form a tree that branches on each bit
 * of the byte in turn, so that finding one takes at most nine steps. */
typedef struct node {
    int32_t child, siblings[2];
    char byte;
    bool ends_token;
    pln_added_token token;
} node;

static node *node_at(const pln_added_set *set, int32_t number) {
    return (node *)set->nodes.data + (number - 1);
}

/* The link to a node's child for this byte, which holds 0 if there is none. */
static int32_t *link_to_child(const pln_added_set *set, int32_t parent, char byte) {
    int32_t *link = &node_at(set, parent)->child;
    for (unsigned bits = (uint8_t)byte; *link && node_at(set, *link)->byte != byte; bits >>= 1)
        link = &node_at(set, *link)->siblings[bits & 1];
    return link;
}

/* Parent 0 is the root. */
static int32_t child_of(const pln_added_set *set, int32_t parent, char byte) {
    return parent ? *link_to_child(set, parent, byte) : set->first[(uint8_t)byte];
}

static pln_status add_child(pln_added_set *set, int32_t parent, char byte) {
    int32_t number = (int32_t)(set->nodes.size / sizeof(node)) + 1;
    PLN_TRY(pln_bytes_append(&set->nodes, &(node){.byte = byte}, sizeof(node)));
    int32_t *link = parent ? link_to_child(set, parent, byte) : &set->first[(uint8_t)byte];
    *link = number;
    return PLN_OK;
}

pln_status pln_added_insert(pln_added_set *set, pln_substring spelling, pln_added_token token) {
    set->bytes += spelling.length;
    if (++set->tokens > MAX_TOKENS || set->bytes > MAX_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "the added tokens are more than %d, or hold over %d bytes",
                        MAX_TOKENS, MAX_BYTES);
    int32_t at = 0;
    for (size_t i = 0; i < spelling.length; i++) {
        if (!child_of(set, at, spelling.data[i]))
            PLN_TRY(add_child(set, at, spelling.data[i]));
        at = child_of(set, at, spelling.data[i]);
    }
    if (at) {
        node_at(set, at)->ends_token = true;
        node_at(set, at)->token = token;
    }
    return PLN_OK;
}

const pln_added_token *pln_added_next(const pln_added_set *set, pln_added_filter *sees,
                                      pln_substring text, size_t from, pln_range *where) {
    const pln_added_token *found = NULL;
    for (size_t begin = from; begin < text.length && !found; begin++) {
        int32_t at = 0;
        for (size_t i = begin; i < text.length && (at = child_of(set, at, text.data[i])); i++) {
            const node *reached = node_at(set, at);
            if (reached->ends_token && sees(&reached->token)) {
                found = &reached->token;
                *where = (pln_range){begin, i + 1};
            }
        }
    }
    return found;
}

const pln_added_token *pln_added_find(const pln_added_set *set, pln_substring spelling) {
    int32_t at = 0;
    for (size_t i = 0; i < spelling.length; i++) {
        at = child_of(set, at, spelling.data[i]);
        if (!at)
            return NULL;
    }
    return at && node_at(set, at)->ends_token ? &node_at(set, at)->token : NULL;
}

/* Symbols by category, but alphabetic. */
static bool is_enclosed_letter(int32_t character) {
    return (character >= 0x24B6 && character <= 0x24E9) ||
           (character >= 0x1F130 && character <= 0x1F189 && (character - 0x1F130) % 32 < 26);
}

static bool is_word_character(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    bool is_joiner = character == 0x200C || character == 0x200D;
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter(character);
}

static bool touches_word(pln_substring text, pln_range where) {
    return (where.begin > 0 && is_word_character(pln_substring_previous(text, &where.begin))) ||
           (where.end < text.length && is_word_character(pln_substring_next(text, &where.end)));
}

bool pln_added_claim(const pln_added_token *token, pln_substring text, size_t floor,
                     pln_range *where) {
    if (token->single_word && touches_word(text, *where))
        return false;
    size_t at = where->begin;
    while (token->lstrip && at > floor && pln_is_white_space(pln_substring_previous(text, &at)))
        where->begin = at;
    at = where->end;
    while (token->rstrip && at < text.length && pln_is_white_space(pln_substring_next(text, &at)))
        where->end = at;
    return true;
}

void pln_added_free(pln_added_set *set) {
    pln_bytes_free(&set->nodes);
}

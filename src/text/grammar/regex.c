/* Most of an expression becomes a term as it is read. An assertion cannot: what $ or (?=x) allows
 * depends on all that follows it. So whatever holds one stays a small tree, and becomes a term at
 * the end, from right to left. Then (?=x) before the rest is just that rest intersected with x.
 * \b depends on what went before too, so there is a rest for each kind of character before it. */
#include "text/grammar/regex.h"

#include "text/grammar/regex_reader.h"

#define MAX_REGEX_BYTES 65536
#define MAX_NESTING 64
#define MAX_TREES 512
#define MAX_REPEATS 1000000000

/* A term, or TREE plus the index of a tree. */
typedef uint32_t piece;
#define TREE 0x80000000u

typedef enum tree_kind {
    THEN,
    EITHER,
    AHEAD,
    NOT_AHEAD,
    START,
    END,
    BOUNDARY,
    NO_BOUNDARY
} tree_kind;

typedef struct tree {
    tree_kind kind;
    piece a, b;
} tree;

/* How much text the expression has matched, by the place where the parser stands. */
typedef enum consumed { NONE, PERHAPS_SOME, SOME } consumed;

typedef struct parser {
    pln_regex_reader reader;
    pln_terms *terms;
    consumed consumed;
    int depth;
    pln_bytes trees;
} parser;

static tree tree_of(const parser *p, piece x) {
    return ((const tree *)p->trees.data)[x - TREE];
}

static piece new_tree(parser *p, tree_kind kind, piece a, piece b) {
    size_t index = p->trees.size / sizeof(tree);
    if (index == MAX_TREES)
        pln_terms_fail(p->terms, PLN_ERROR_LIMIT, "there are too many anchors and lookaheads");
    bool added = pln_terms_append(p->terms, &p->trees, &(tree){kind, a, b}, sizeof(tree));
    return added ? TREE + (piece)index : PLN_NOTHING;
}

static piece then(parser *p, piece a, piece b) {
    if (a < TREE && b < TREE)
        return pln_term_then(p->terms, a, b);
    if (a < TREE && tree_of(p, b).kind == THEN && tree_of(p, b).a < TREE) {
        ((tree *)p->trees.data)[b - TREE].a = pln_term_then(p->terms, a, tree_of(p, b).a);
        return b;
    }
    return b == PLN_EMPTY ? a : new_tree(p, THEN, a, b);
}

static piece read_alternatives(parser *p);

static bool skip_group_name(pln_regex_reader *r) {
    if (!pln_regex_accept(r, "?<") && !pln_regex_accept(r, "?P<"))
        return false;
    if (pln_regex_peek(r) == '=' || pln_regex_peek(r) == '!')
        pln_regex_refuse(r, "a lookbehind");
    while (pln_regex_peek(r) >= 0 && !pln_regex_accept(r, ">"))
        r->at++;
    return true;
}

/* After "(?": Rust's and Python's flags, which Pydantic passes on. */
static void read_flags(pln_regex_reader *r) {
    for (bool is_on = true;;) {
        if (pln_regex_accept(r, "i"))
            r->ignores_case = is_on;
        else if (pln_regex_accept(r, "s"))
            r->dot_is_any = is_on;
        else if (pln_regex_accept(r, "-"))
            is_on = false;
        else
            return;
    }
}

static piece read_group(parser *p) {
    pln_regex_reader *r = &p->reader;
    const consumed before = p->consumed;
    const bool ignored_case = r->ignores_case, dot_was_any = r->dot_is_any;
    tree_kind kind = pln_regex_accept(r, "?=")   ? AHEAD
                     : pln_regex_accept(r, "?!") ? NOT_AHEAD
                                                 : THEN;
    if (kind == THEN && !skip_group_name(r) && pln_regex_accept(r, "?")) {
        read_flags(r);
        if (pln_regex_accept(r, ")")) /* they last until the end of the group around them */
            return PLN_EMPTY;
        if (!pln_regex_accept(r, ":"))
            return pln_regex_refuse(r, "a group with flags other than i and s");
    }
    if (++p->depth > MAX_NESTING)
        return pln_terms_fail(p->terms, PLN_ERROR_LIMIT, "groups nest more than %d deep",
                              MAX_NESTING);
    piece inside = read_alternatives(p);
    p->depth--;
    r->ignores_case = ignored_case;
    r->dot_is_any = dot_was_any;
    if (!pln_regex_accept(r, ")"))
        return pln_regex_malformed(r, "a group is not closed");
    if (kind == THEN)
        return inside;
    p->consumed = before;
    return new_tree(p, kind, inside, PLN_EMPTY);
}

static bool read_count(pln_regex_reader *r, uint32_t *count) {
    uint64_t value = 0;
    const size_t start = r->at;
    for (; pln_regex_peek(r) >= '0' && pln_regex_peek(r) <= '9'; r->at++)
        if ((value = 10 * value + (uint64_t)(pln_regex_peek(r) - '0')) > MAX_REPEATS)
            pln_terms_fail(r->terms, PLN_ERROR_LIMIT, "a repeat count is above %d", MAX_REPEATS);
    if (r->at > start)
        *count = (uint32_t)value;
    return r->at > start;
}

/* A brace that starts no count is a character. */
static bool read_quantifier(pln_regex_reader *r, uint32_t *least, uint32_t *most) {
    const size_t start = r->at;
    *least = pln_regex_peek(r) == '+';
    *most = pln_regex_peek(r) == '?' ? 1 : PLN_UNBOUNDED;
    if (pln_regex_accept(r, "*") || pln_regex_accept(r, "+") || pln_regex_accept(r, "?"))
        return true;
    if (!pln_regex_accept(r, "{"))
        return false;
    bool has_count = read_count(r, least);
    if (pln_regex_accept(r, ","))
        has_count |= read_count(r, most);
    else
        *most = *least;
    if (has_count && pln_regex_accept(r, "}"))
        return true;
    r->at = start;
    return false;
}

static piece read_atom(parser *p) {
    pln_regex_reader *r = &p->reader;
    uint32_t least, most;
    if (pln_regex_accept(r, "("))
        return read_group(p);
    if (pln_regex_accept(r, "$") || pln_regex_accept(r, "\\z") || pln_regex_accept(r, "\\Z"))
        return new_tree(p, END, PLN_EMPTY, PLN_EMPTY);
    if (pln_regex_accept(r, "^") || pln_regex_accept(r, "\\A")) {
        if (p->consumed == PERHAPS_SOME)
            return pln_regex_refuse(r, "a ^ after something optional");
        return p->consumed == SOME ? PLN_NOTHING : new_tree(p, START, PLN_EMPTY, PLN_EMPTY);
    }
    const bool is_boundary = pln_regex_accept(r, "\\b");
    if (is_boundary || pln_regex_accept(r, "\\B"))
        return new_tree(p, is_boundary ? BOUNDARY : NO_BOUNDARY, PLN_EMPTY, PLN_EMPTY);
    if (read_quantifier(r, &least, &most))
        return pln_regex_malformed(r, "there is nothing to repeat");
    p->consumed = SOME;
    return pln_regex_read_set(r);
}

static piece read_repeat(parser *p) {
    pln_regex_reader *r = &p->reader;
    const consumed before = p->consumed;
    uint32_t least, most;
    piece atom = read_atom(p);
    if (!read_quantifier(r, &least, &most))
        return atom;
    if (least > most)
        return pln_regex_malformed(r, "a repeat's counts run backwards");
    if (pln_regex_peek(r) == '+')
        return pln_regex_refuse(r, "a possessive repeat");
    pln_regex_accept(r, "?"); /* laziness changes which match is found, not whether one is */
    if (least == 0 && p->consumed != before)
        p->consumed = PERHAPS_SOME;
    if (atom < TREE)
        return pln_term_repeat(p->terms, atom, least, most);
    if (most != 1)
        return pln_regex_refuse(r, "a repeated anchor, boundary or lookahead");
    return least == 1 ? atom : new_tree(p, EITHER, atom, PLN_EMPTY);
}

static piece read_sequence(parser *p) {
    const size_t mark = pln_terms_mark(p->terms);
    for (int next; (next = pln_regex_peek(&p->reader)) >= 0 && next != '|' && next != ')';)
        pln_terms_push(p->terms, read_repeat(p));
    piece rest = PLN_EMPTY;
    for (size_t at = pln_terms_mark(p->terms); at-- > mark;)
        rest = then(p, pln_terms_stack(p->terms)[at], rest);
    pln_terms_drop(p->terms, mark);
    return rest;
}

static piece read_alternatives(parser *p) {
    const size_t mark = pln_terms_mark(p->terms);
    const consumed before = p->consumed;
    piece trees = PLN_NOTHING;
    unsigned outcomes = 0;
    do {
        p->consumed = before;
        piece branch = read_sequence(p);
        outcomes |= 1u << p->consumed;
        if (branch < TREE)
            pln_terms_push(p->terms, branch);
        else
            trees = trees ? new_tree(p, EITHER, trees, branch) : branch;
    } while (pln_regex_accept(&p->reader, "|"));
    if (outcomes != 1u << p->consumed)
        p->consumed = PERHAPS_SOME;
    pln_term plain = pln_term_union(p->terms, mark);
    return plain && trees ? new_tree(p, EITHER, plain, trees) : plain | trees;
}

/* What may follow: where no word character went before, and where one did. */
typedef struct sequel {
    pln_term after[2];
} sequel;

enum { OTHER, WORD };

static sequel either_way(pln_term rest) {
    return (sequel){{rest, rest}};
}

static pln_term word_character(const parser *p) {
    return pln_regex_word_character(p->terms, p->reader.spelling);
}

static sequel term_followed_by(parser *p, pln_term x, sequel rest) {
    pln_terms *terms = p->terms;
    if (rest.after[OTHER] == rest.after[WORD])
        return either_way(pln_term_then(terms, x, rest.after[OTHER]));
    const pln_term any = pln_term_star(terms, pln_term_any_character(terms, p->reader.spelling));
    const pln_term ends_in_word = pln_term_then(terms, any, word_character(p));
    const pln_term others = pln_term_not(terms, pln_term_optional(terms, ends_in_word));
    const pln_term some =
        pln_term_or(terms, pln_term_then(terms, pln_term_and(terms, x, others), rest.after[OTHER]),
                    pln_term_then(terms, pln_term_and(terms, x, ends_in_word), rest.after[WORD]));
    if (!pln_node(terms, x)->nullable)
        return either_way(some);
    return (sequel){
        {pln_term_or(terms, some, rest.after[OTHER]), pln_term_or(terms, some, rest.after[WORD])}};
}

/* What an assertion asks of the text after it. */
static sequel asserted(parser *p, tree t, bool at_start);

/* A piece and all that follows it. */
static sequel followed_by(parser *p, piece x, sequel rest, bool at_start) {
    if (x < TREE)
        return term_followed_by(p, x, rest);
    const tree t = tree_of(p, x);
    if (t.kind == THEN)
        return followed_by(p, t.a, followed_by(p, t.b, rest, at_start), at_start);
    const bool is_either = t.kind == EITHER;
    const sequel a = is_either ? followed_by(p, t.a, rest, at_start) : asserted(p, t, at_start);
    const sequel b = is_either ? followed_by(p, t.b, rest, at_start) : rest;
    for (int i = OTHER; i <= WORD; i++)
        rest.after[i] = (is_either ? pln_term_or : pln_term_and)(p->terms, a.after[i], b.after[i]);
    return rest;
}

static sequel asserted(parser *p, tree t, bool at_start) {
    pln_terms *terms = p->terms;
    if (t.kind == START)
        return either_way(at_start ? PLN_ANYTHING : PLN_NOTHING);
    if (t.kind == END)
        return either_way(PLN_EMPTY);
    sequel ahead;
    if (t.kind == BOUNDARY || t.kind == NO_BOUNDARY) {
        ahead.after[OTHER] = pln_term_then(terms, word_character(p), PLN_ANYTHING);
        ahead.after[WORD] = pln_term_not(terms, ahead.after[OTHER]);
    } else {
        ahead = followed_by(p, t.a, either_way(PLN_ANYTHING), at_start);
    }
    if (t.kind == BOUNDARY || t.kind == AHEAD)
        return ahead;
    return (sequel){
        {pln_term_not(terms, ahead.after[OTHER]), pln_term_not(terms, ahead.after[WORD])}};
}

static pln_term compile(pln_terms *terms, pln_spelling spelling, pln_substring source,
                        bool is_whole) {
    if (source.length > MAX_REGEX_BYTES)
        return pln_terms_fail(terms, PLN_ERROR_LIMIT, "it is longer than %d bytes",
                              MAX_REGEX_BYTES);
    if (pln_substring_valid_length(source) != source.length)
        return pln_terms_fail(terms, PLN_ERROR_FORMAT, "it is not valid UTF-8");
    parser p = {.reader = {.terms = terms, .spelling = spelling, .source = source}, .terms = terms};
    piece all = read_alternatives(&p);
    if (pln_regex_peek(&p.reader) >= 0)
        pln_regex_malformed(&p.reader, "a ) closes no group");
    pln_term term =
        followed_by(&p, all, either_way(is_whole ? PLN_EMPTY : PLN_ANYTHING), true).after[OTHER];
    if (!is_whole) {
        pln_term skipped =
            pln_term_repeat(terms, pln_term_any_character(terms, spelling), 1, PLN_UNBOUNDED);
        const sequel later = followed_by(&p, all, either_way(PLN_ANYTHING), false);
        term = pln_term_or(terms, term, term_followed_by(&p, skipped, later).after[OTHER]);
    }
    pln_bytes_free(&p.trees);
    pln_bytes_free(&p.reader.ranges);
    return terms->status == PLN_OK ? term : PLN_NOTHING;
}

pln_term pln_regex_whole(pln_terms *terms, pln_spelling spelling, pln_substring source) {
    return compile(terms, spelling, source, true);
}

pln_term pln_regex_within(pln_terms *terms, pln_spelling spelling, pln_substring source) {
    return compile(terms, spelling, source, false);
}

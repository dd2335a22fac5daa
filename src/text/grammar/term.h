/* Terms: regular expressions with intersection, complement and recursive rules.
 *
 * Every grammar is a term, and so is every state of a match. The derivative of a term by a symbol
 * (Brzozowski, 1964) is the term for what may follow that symbol, so matching is taking one
 * derivative after another. Equal terms are stored once, and each remembers its derivatives: an
 * automaton grows as it is walked, and a bound such as {1,100000} costs nothing in advance.
 *
 * A failure sticks in `status`, and every call then gives PLN_NOTHING, so callers check once. */
#ifndef PLANISH_TEXT_GRAMMAR_TERM_H
#define PLANISH_TEXT_GRAMMAR_TERM_H

#include "support/bytes.h"

typedef uint32_t pln_term;

enum {
    PLN_NOTHING,  /* matches no text */
    PLN_EMPTY,    /* matches the empty text */
    PLN_ANYTHING, /* matches every text */
};

/* A symbol is a byte, or a token that is not text, such as <|im_end|>: this plus its id. */
#define PLN_FIRST_MARKER 256u
#define PLN_LAST_SYMBOL UINT32_MAX
#define PLN_UNBOUNDED UINT32_MAX

typedef enum pln_term_kind {
    PLN_TERM_RANGE,    /* one symbol from `low` to `high` */
    PLN_TERM_SEQUENCE, /* of two operands, or of none */
    PLN_TERM_UNION,
    PLN_TERM_INTERSECTION,
    PLN_TERM_COMPLEMENT,
    PLN_TERM_REPEAT,   /* from `low` to `high` times */
    PLN_TERM_RULE,     /* its operand, which may hold the rule itself; `low` tells rules apart */
    PLN_TERM_TRIMMED,  /* its operand, without dead ends */
    PLN_TERM_MULTIPLE, /* the rest of a decimal number: see pln_term_multiple */
    PLN_TERM_DISTINCT, /* from `low` to `high` entries that differ: see distinct.h */
} pln_term_kind;

/* What a search has learnt: whether some text matches. */
typedef enum pln_term_fate { PLN_FATE_UNKNOWN, PLN_FATE_ALIVE, PLN_FATE_DEAD } pln_term_fate;

typedef struct pln_term_node {
    uint8_t kind, fate;
    bool nullable;      /* it matches the empty text */
    bool has_dead_ends; /* it, or a derivative, may match nothing and yet not be PLN_NOTHING */
    bool needs_witness; /* it starts with a PLN_TERM_DISTINCT that has begun */
    int16_t scale, place;
    uint32_t low, high;
    uint32_t operands, operand_count;
    uint32_t edges, edge_count; /* none until it is derived */
    uint32_t row;               /* 0 until a mask has needed one */
    uint32_t search;            /* the latest that queued it */
} pln_term_node;

/* The derivative by each symbol after the previous edge's, up to `last`. */
typedef struct pln_edge {
    uint32_t last;
    pln_term target;
} pln_edge;

typedef struct pln_terms {
    pln_status status;
    size_t work;        /* since the caller last zeroed it */
    pln_bytes nodes;    /* of pln_term_node */
    pln_bytes operands; /* of pln_term */
    pln_bytes edges;    /* of pln_edge */
    pln_bytes rows;     /* of pln_term[256]: derivatives by byte, for speed */
    pln_bytes stack;    /* of pln_term */
    pln_term *slots;    /* open addressing; 0 is a free one */
    size_t slot_count;
    uint32_t searches;
} pln_terms;

/* Both take a zeroed store, which the caller frees whatever they return. */
pln_status pln_terms_start(pln_terms *terms);
pln_status pln_terms_copy(pln_terms *terms, const pln_terms *source);
void pln_terms_free(pln_terms *terms);

size_t pln_terms_bytes(const pln_terms *terms);

/* Forgets every derivative, and every term that the roots do not hold. Renumbers the roots. */
pln_status pln_terms_collect(pln_terms *terms, pln_term *roots, size_t count);

/* Keeps the first failure, and gives PLN_NOTHING. */
pln_term pln_terms_fail(pln_terms *terms, pln_status status, const char *format, ...) PLN_PRINTF(3);

/* These return whether all is still well. Work is counted so that no input takes long. */
bool pln_terms_spend(pln_terms *terms, size_t work);
bool pln_terms_append(pln_terms *terms, pln_bytes *array, const void *item, size_t size);

/* Lent until the next term is made. */
static inline pln_term_node *pln_node(const pln_terms *terms, pln_term term) {
    return (pln_term_node *)terms->nodes.data + term;
}

static inline size_t pln_term_count(const pln_terms *terms) {
    return terms->nodes.size / sizeof(pln_term_node);
}

static inline pln_term *pln_operands(const pln_terms *terms, pln_term term) {
    return (pln_term *)terms->operands.data + pln_node(terms, term)->operands;
}

/* A list of operands is built on a stack: note its height, push them, and give that mark. */

static inline size_t pln_terms_mark(const pln_terms *terms) {
    return terms->stack.size / sizeof(pln_term);
}

static inline pln_term *pln_terms_stack(const pln_terms *terms) {
    return (pln_term *)terms->stack.data;
}

static inline void pln_terms_drop(pln_terms *terms, size_t mark) {
    terms->stack.size = mark * sizeof(pln_term);
}

static inline void pln_terms_push(pln_terms *terms, pln_term term) {
    pln_terms_append(terms, &terms->stack, &term, sizeof term);
}

/* The one term that is like `node` and has these operands, which are not in `terms->operands`. */
pln_term pln_terms_intern(pln_terms *terms, pln_term_node node, const pln_term *operands);

/* Making terms */

pln_term pln_term_range(pln_terms *terms, uint32_t low, uint32_t high);
pln_term pln_term_bytes(pln_terms *terms, const char *bytes, size_t length);
pln_term pln_term_text(pln_terms *terms, const char *text);
pln_term pln_term_then(pln_terms *terms, pln_term first, pln_term second);
pln_term pln_term_or(pln_terms *terms, pln_term a, pln_term b);
pln_term pln_term_and(pln_terms *terms, pln_term a, pln_term b);
pln_term pln_term_not(pln_terms *terms, pln_term term);
pln_term pln_term_repeat(pln_terms *terms, pln_term term, uint32_t least, uint32_t most);

static inline pln_term pln_term_optional(pln_terms *terms, pln_term term) {
    return pln_term_or(terms, PLN_EMPTY, term);
}

static inline pln_term pln_term_star(pln_terms *terms, pln_term term) {
    return pln_term_repeat(terms, term, 0, PLN_UNBOUNDED);
}

/* Of what was pushed since the mark, which they drop. */
pln_term pln_term_sequence(pln_terms *terms, size_t mark);
pln_term pln_term_union(pln_terms *terms, size_t mark);
pln_term pln_term_intersection(pln_terms *terms, size_t mark);

/* Of the terms listed. */
pln_term pln_term_chain(pln_terms *terms, const pln_term *parts, size_t count);
#define PLN_CHAIN(terms, ...)                                                                      \
    pln_term_chain(terms, (pln_term[]){__VA_ARGS__},                                               \
                   sizeof((pln_term[]){__VA_ARGS__}) / sizeof(pln_term))

/* Texts whose digits make a multiple of divisor / 10^scale. It does not check their form. */
pln_term pln_term_multiple(pln_terms *terms, uint32_t divisor, int scale);
pln_term pln_term_multiple_after(pln_terms *terms, pln_term_node multiple, char byte);

/* A PLN_TERM_DISTINCT's operands, and its `place`. */
enum {
    PLN_DISTINCT_AHEAD,  /* what is left of this entry's text; once that has ended, the sequel */
    PLN_DISTINCT_SEQUEL, /* what may follow any such text */
    PLN_DISTINCT_BEHIND, /* its symbols so far, last first */
    PLN_DISTINCT_TEXTS,  /* this and the others are as in pln_distinct */
    PLN_DISTINCT_REST,
    PLN_DISTINCT_BETWEEN,
    PLN_DISTINCT_QUOTE,
    PLN_DISTINCT_OPERANDS,
};
typedef enum pln_entry_stage { PLN_ENTRY_AHEAD, PLN_ENTRY_BEGUN, PLN_ENTRY_ENDED } pln_entry_stage;

pln_term pln_term_entry(pln_terms *terms, pln_entry_stage stage, uint32_t least, uint32_t most,
                        const pln_term *operands);

/* From the derivative of its first operand. */
pln_term pln_term_entry_after(pln_terms *terms, pln_term entry, pln_term ahead);

/* A rule stands for a body that is given later. That must not match the empty text, have dead
 * ends, or start with the rule. */
pln_term pln_term_rule(pln_terms *terms);
void pln_term_define(pln_terms *terms, pln_term rule, pln_term body);

#endif

/* The codebooks, in which one index stands for several neighbouring weights.
 *
 * A run of eight weights has one index, or one for each half. An entry gives each weight a digit of
 * three bits. With the weight's sign above it, that is a 4-bit code into the encoding's `table`. So
 * a back end stores only the indices and the signs, and once it has looked a run up, it goes on as
 * for PLN_CODE_TABLE. */
#ifndef PLANISH_CORE_CODEBOOK_H
#define PLANISH_CORE_CODEBOOK_H

#include <planish/weight.h>

enum {
    PLN_RUN_COLUMNS = 8,
    /* The public word of a run. */
    PLN_INDEX_FIELD_BITS = 12,
    PLN_SIGNS_SHIFT = 24,
    /* Only IQ1's index has this bit. It is no part of the entry's number, but adds 4 to each digit,
     * so that the table is half the size. */
    PLN_SHIFT_BIT = 11,
    PLN_MOST_ENTRIES = 1 << PLN_SHIFT_BIT,
    PLN_CODEBOOKS = PLN_CODE_TERNARY - PLN_CODE_IQ1 + 1,
};

/* Each one's name, and the first three members of its pln_codebook. */
#define PLN_CODEBOOK_SHAPES(X)                                                                     \
    X(IQ1, 12, 1, false)                                                                           \
    X(IQ2_XXS, 8, 1, true)                                                                         \
    X(IQ2_XS, 9, 1, true)                                                                          \
    X(IQ2_S, 10, 1, true)                                                                          \
    X(IQ3_XXS, 8, 2, true)                                                                         \
    X(IQ3_S, 9, 2, true)                                                                           \
    X(TERNARY, 7, 2, false)

typedef struct pln_codebook {
    int index_bits, indices; /* in a run */
    bool has_signs;
    int8_t table[16];
} pln_codebook;

static inline bool pln_is_codebook(pln_code code) {
    return code >= PLN_CODE_IQ1;
}

const pln_codebook *pln_codebook_of(pln_code code);

/* The bits that a run needs. */
static inline int pln_run_bits(const pln_codebook *book) {
    return book->indices * book->index_bits + (book->has_signs ? PLN_RUN_COLUMNS : 0);
}

static inline int pln_codebook_size(const pln_codebook *book) {
    return book->index_bits > PLN_SHIFT_BIT ? PLN_MOST_ENTRIES : 1 << book->index_bits;
}

static inline uint32_t pln_run_index(const pln_codebook *book, uint32_t run, int which) {
    return run >> which * PLN_INDEX_FIELD_BITS & ((1U << book->index_bits) - 1);
}

/* Every entry's digits, a nibble each from the lowest. The array lasts as long as the library. */
const uint32_t *pln_codebook_entries(pln_code code);

/* The signs in a run's public word, each at the bottom of a nibble. */
uint32_t pln_spread_signs(uint32_t run);

/* A run's public word, as eight 4-bit codes into the table. */
uint32_t pln_expand_run(pln_code code, uint32_t run);

#endif

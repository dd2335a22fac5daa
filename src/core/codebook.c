#include "core/codebook.h"

#include <pthread.h>

#include "core/grids.h"

#define BOOK(code) [PLN_CODE_##code - PLN_CODE_IQ1]

#define IQ1_TABLE -7, 1, 9, [4] = -9, -1, 7
#define IQ2_XXS_TABLE 8, 25, 43, [8] = -8, -25, -43
#define IQ2_XS_TABLE IQ2_XXS_TABLE
#define IQ2_S_TABLE IQ2_XXS_TABLE
#define IQ3_XXS_TABLE 4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62
#define IQ3_S_TABLE 1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15
#define TERNARY_TABLE -1, 0, 1

#define DEFINE(name, ...) BOOK(name) = {__VA_ARGS__, {name##_TABLE}},
static const pln_codebook BOOKS[PLN_CODEBOOKS] = {PLN_CODEBOOK_SHAPES(DEFINE)};

static const uint16_t *const GRIDS[PLN_CODEBOOKS] = {
    BOOK(IQ1) = PLN_IQ1_S_GRID,   BOOK(IQ2_XXS) = PLN_IQ2_XXS_GRID, BOOK(IQ2_XS) = PLN_IQ2_XS_GRID,
    BOOK(IQ2_S) = PLN_IQ2_S_GRID, BOOK(IQ3_XXS) = PLN_IQ3_XXS_GRID, BOOK(IQ3_S) = PLN_IQ3_S_GRID,
};

static uint32_t entries[PLN_CODEBOOKS][PLN_MOST_ENTRIES];

const pln_codebook *pln_codebook_of(pln_code code) {
    return &BOOKS[code - PLN_CODE_IQ1];
}

/* Eight fields of two bits, or of one, each moved to the bottom of a nibble. */
static uint32_t spread_pairs(uint32_t x) {
    x = (x | x << 8) & 0x00ff00ff;
    x = (x | x << 4) & 0x0f0f0f0f;
    return (x | x << 2) & 0x33333333;
}

static uint32_t spread_bits(uint32_t x) {
    x = (x | x << 12) & 0x000f000f;
    x = (x | x << 6) & 0x03030303;
    return (x | x << 3) & 0x11111111;
}

static uint32_t in_base_three(uint32_t x) {
    return x % 3 | x / 3 % 3 << 4 | x / 9 % 3 << 8 | x / 27 % 3 << 12;
}

static void fill_entries(void) {
    for (int book = 0; book < PLN_CODEBOOKS; book++) {
        const uint16_t *grid = GRIDS[book];
        for (int i = 0; i < pln_codebook_size(&BOOKS[book]); i++)
            entries[book][i] = !grid                      ? in_base_three((uint32_t)i)
                               : BOOKS[book].indices == 1 ? spread_pairs(grid[i])
                                                          : grid[i];
    }
}

const uint32_t *pln_codebook_entries(pln_code code) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_entries);
    return entries[code - PLN_CODE_IQ1];
}

uint32_t pln_spread_signs(uint32_t run) {
    return spread_bits(run >> PLN_SIGNS_SHIFT);
}

uint32_t pln_expand_run(pln_code code, uint32_t run) {
    const pln_codebook *book = pln_codebook_of(code);
    const uint32_t *table = pln_codebook_entries(code);
    uint32_t index = pln_run_index(book, run, 0);
    uint32_t digits = table[index % PLN_MOST_ENTRIES] | (index >> PLN_SHIFT_BIT) * 0x44444444;
    if (book->indices == 2)
        digits |= table[pln_run_index(book, run, 1)] << 16;
    return book->has_signs ? digits | pln_spread_signs(run) << 3 : digits;
}

#include "text/grammar/characters.h"

#include "common/arithmetic.h"

#include <stdio.h>

enum { FIRST_SURROGATE = 0xD800, FIRST_LOW_SURROGATE = 0xDC00, LAST_SURROGATE = 0xDFFF };
enum { FIRST_ASTRAL = 0x10000 };

static const char escaped[] = "\"\\\b\f\n\r\t/", escape_letters[] = "\"\\bfnrt/";

/* UTF-8, \u escapes and surrogate pairs all write a number as digits of some bits each. */
typedef struct numeral {
    int places, bits;
    pln_term (*digit)(pln_terms *terms, int places, int place, uint32_t low, uint32_t high);
} numeral;

/* The digits from `place` on, of the numbers from `low` to `high`. */
static pln_term numerals(pln_terms *terms, const numeral *n, int place, uint32_t low,
                         uint32_t high) {
    if (place == n->places)
        return PLN_EMPTY;
    const uint32_t unit = 1u << n->bits * (n->places - 1 - place);
    const uint32_t first = low / unit, last = high / unit;
    uint32_t split = high;
    if (first != last && low % unit != 0)
        split = first * unit + unit - 1;
    else if (first != last && high % unit != unit - 1)
        split = last * unit - 1;
    if (split != high)
        return pln_term_or(terms, numerals(terms, n, place, low, split),
                           numerals(terms, n, place, split + 1, high));
    return pln_term_then(terms, n->digit(terms, n->places, place, first, last),
                         numerals(terms, n, place + 1, low % unit, high % unit));
}

static pln_term utf8_digit(pln_terms *terms, int places, int place, uint32_t low, uint32_t high) {
    static const uint32_t leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    uint32_t base = place == 0 ? leads[places] : 0x80;
    return pln_term_range(terms, base + low, base + high);
}

static pln_term hex_digit(pln_terms *terms, int places, int place, uint32_t low, uint32_t high) {
    (void)places, (void)place;
    pln_term digit = pln_term_range(terms, '0' + low, '0' + (uint32_t)pln_min(high, 9));
    for (const char *a = "aA"; *a && high > 9; a++) {
        uint32_t base = (uint32_t)*a - 10;
        pln_term letter = pln_term_range(terms, base + (uint32_t)pln_max(low, 10), base + high);
        digit = pln_term_or(terms, digit, letter);
    }
    return digit;
}

static pln_term unicode_escape(pln_terms *terms, uint32_t low, uint32_t high) {
    return pln_term_then(terms, pln_term_text(terms, "\\u"),
                         numerals(terms, &(numeral){4, 4, hex_digit}, 0, low, high));
}

static pln_term surrogate(pln_terms *terms, int places, int place, uint32_t low, uint32_t high) {
    (void)places;
    uint32_t base = place == 0 ? FIRST_SURROGATE : FIRST_LOW_SURROGATE;
    return unicode_escape(terms, base + low, base + high);
}

/* The stretches of characters that are spelt alike. */
static const struct {
    int32_t low, high;
    int bytes;
    bool must_escape, has_unicode_escape;
} stretches[] = {
    {0, 0x1F, 1, true, true},
    {' ', '!', 1, false, false},
    {'"', '"', 1, true, false},
    {'#', '[', 1, false, false},
    {'\\', '\\', 1, true, false},
    {']', '~', 1, false, false},
    {0x7F, 0x7F, 1, false, true},
    {0x80, 0x7FF, 2, false, true},
    {0x800, FIRST_SURROGATE - 1, 3, false, true},
    {LAST_SURROGATE + 1, FIRST_ASTRAL - 1, 3, false, true},
    {FIRST_ASTRAL, PLN_LAST_CHARACTER, 4, false, true},
};

pln_term pln_term_characters(pln_terms *terms, pln_spelling spelling, int32_t low, int32_t high) {
    const bool is_json = spelling == PLN_SPELL_JSON;
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; i < sizeof stretches / sizeof *stretches; i++) {
        uint32_t from = (uint32_t)pln_max(low, stretches[i].low);
        uint32_t to = (uint32_t)pln_min(high, stretches[i].high);
        if (from > to)
            continue;
        const numeral utf8 = {stretches[i].bytes, 6, utf8_digit}, pair = {2, 10, surrogate};
        if (!is_json || !stretches[i].must_escape)
            pln_terms_push(terms, numerals(terms, &utf8, 0, from, to));
        if (is_json && from >= FIRST_ASTRAL)
            pln_terms_push(terms,
                           numerals(terms, &pair, 0, from - FIRST_ASTRAL, to - FIRST_ASTRAL));
        else if (is_json && stretches[i].has_unicode_escape)
            pln_terms_push(terms, unicode_escape(terms, from, to));
    }
    for (size_t i = 0; is_json && escaped[i]; i++)
        if (low <= escaped[i] && escaped[i] <= high)
            pln_terms_push(terms, pln_term_bytes(terms, (char[]){'\\', escape_letters[i]}, 2));
    return pln_term_union(terms, mark);
}

pln_term pln_term_spelt(pln_terms *terms, pln_spelling spelling, pln_substring text) {
    pln_term rest = PLN_EMPTY;
    for (size_t at = text.length; at-- > 0;) {
        const uint8_t byte = (uint8_t)text.data[at];
        const char *escape = byte && byte != '/' ? strchr(escaped, byte) : NULL;
        char spelt[8] = {(char)byte};
        int length = 1;
        if (spelling == PLN_SPELL_JSON && escape)
            length = snprintf(spelt, sizeof spelt, "\\%c", escape_letters[escape - escaped]);
        else if (spelling == PLN_SPELL_JSON && byte < ' ')
            length = snprintf(spelt, sizeof spelt, "\\u%04x", byte);
        rest = pln_term_then(terms, pln_term_bytes(terms, spelt, (size_t)length), rest);
    }
    return rest;
}

pln_term pln_term_however_spelt(pln_terms *terms, pln_spelling spelling, pln_substring text) {
    pln_term rest = PLN_EMPTY;
    for (size_t at = text.length; at > 0;) {
        int32_t character = pln_substring_previous(text, &at);
        rest =
            pln_term_then(terms, pln_term_characters(terms, spelling, character, character), rest);
    }
    return rest;
}

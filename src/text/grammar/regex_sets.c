/* The parts of a regular expression that stand for one character. */
#include "text/grammar/regex_reader.h"

#include "common/arithmetic.h"
#include "text/grammar/unicode.h"

#include <stdlib.h>

typedef pln_characters range;

enum { A_SET = -1 }; /* what was read is not one character, and its ranges have been added */

static const range digits[] = {{'0', '9'}};
static const range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
static const range spaces[] = {
    {'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
    {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};

bool pln_regex_accept(pln_regex_reader *r, const char *text) {
    pln_substring rest = pln_substring_cut(r->source, r->at, r->source.length);
    bool found =
        r->terms->status == PLN_OK && pln_substring_starts_with(rest, pln_substring_of(text));
    r->at += found ? strlen(text) : 0;
    return found;
}

pln_term pln_regex_malformed(pln_regex_reader *r, const char *problem) {
    return pln_terms_fail(r->terms, PLN_ERROR_FORMAT, "%s, at byte %zu", problem, r->at);
}

pln_term pln_regex_refuse(pln_regex_reader *r, const char *feature) {
    return pln_terms_fail(r->terms, PLN_ERROR_UNSUPPORTED, "%s cannot be enforced, at byte %zu",
                          feature, r->at);
}

static size_t range_count(const pln_regex_reader *r) {
    return r->ranges.size / sizeof(range);
}

static void add(pln_regex_reader *r, int32_t low, int32_t high) {
    if (low <= high)
        pln_terms_append(r->terms, &r->ranges, &(range){low, high}, sizeof(range));
}

static int compare_ranges(const void *a, const void *b) {
    return ((const range *)a)->low - ((const range *)b)->low;
}

/* Replaces the ranges from `first` on by the gaps between them. */
static void invert(pln_regex_reader *r, size_t first) {
    size_t count = range_count(r);
    if (count > first)
        qsort((range *)r->ranges.data + first, count - first, sizeof(range), compare_ranges);
    r->ranges.size = first * sizeof(range);
    int32_t next = 0;
    for (size_t i = first; i < count; i++) {
        range held = ((range *)r->ranges.data)[i];
        if (next < held.low) {
            ((range *)r->ranges.data)[range_count(r)] = (range){next, held.low - 1};
            r->ranges.size += sizeof(range);
        }
        next = held.high < next ? next : held.high + 1;
    }
    add(r, next, PLN_LAST_CHARACTER);
}

static int32_t add_set(pln_regex_reader *r, const range *set, size_t bytes, bool inverted) {
    size_t first = range_count(r);
    pln_terms_append(r->terms, &r->ranges, set, bytes);
    if (inverted)
        invert(r, first);
    return A_SET;
}

/* With (?i), gives the ranges from `first` on their other cases. Do it before inverting them. */
static void add_other_cases(pln_regex_reader *r, size_t first) {
    enum { LAST_CASED = 0x1E943 };
    for (size_t i = first, end = range_count(r); r->ignores_case && i < end; i++) {
        const range held = ((range *)r->ranges.data)[i];
        const int32_t last = (int32_t)pln_min(held.high, LAST_CASED);
        for (int32_t at = held.low; at <= last && pln_terms_spend(r->terms, 1); at++) {
            const int32_t cases[] = {utf8proc_tolower(at), utf8proc_toupper(at)};
            /* Not the dotless i or the sharp s, which do not come back. */
            const int32_t other = cases[cases[0] == at];
            if ((other < held.low || other > held.high) &&
                (utf8proc_tolower(other) == at || utf8proc_toupper(other) == at))
                add(r, other, other);
        }
    }
}

/* Reads {L}, {Script=Greek} and their like, or the L of \pL. */
static int32_t read_property(pln_regex_reader *r, bool inverted) {
    const size_t first = range_count(r);
    const bool has_braces = pln_regex_accept(r, "{");
    const size_t start = r->at;
    while (pln_regex_peek(r) >= 0 && pln_regex_peek(r) < 0x80 &&
           (has_braces ? pln_regex_peek(r) != '}' : r->at == start))
        r->at++;
    const pln_substring name = pln_substring_cut(r->source, start, r->at);
    if ((!has_braces || pln_regex_accept(r, "}")) &&
        pln_terms_spend(r->terms, PLN_LAST_CHARACTER / 4))
        r->terms->status = pln_unicode_property(name, &r->ranges);
    if (range_count(r) == first)
        pln_regex_refuse(r, "a \\p that names no Unicode category, script or property");
    if (inverted) {
        add_other_cases(r, first);
        invert(r, first);
    }
    return A_SET;
}

static int32_t read_hex(pln_regex_reader *r, int least, int most) {
    int32_t value = 0;
    int count = 0;
    for (; count < most; count++, r->at++) {
        int byte = pln_regex_peek(r), letter = byte | 0x20;
        if ((byte < '0' || byte > '9') && (letter < 'a' || letter > 'f'))
            break;
        value = 16 * value + (byte <= '9' ? byte - '0' : letter - 'a' + 10);
    }
    if (count >= least && value <= PLN_LAST_CHARACTER)
        return value;
    pln_regex_malformed(r, "a hexadecimal escape is wrong");
    return 0;
}

static int32_t read_code(pln_regex_reader *r, int digit_count) {
    if (!pln_regex_accept(r, "{"))
        return read_hex(r, digit_count, digit_count);
    int32_t value = read_hex(r, 1, 6);
    if (!pln_regex_accept(r, "}"))
        pln_regex_malformed(r, "a brace is not closed");
    return value;
}

static int32_t read_unicode(pln_regex_reader *r) {
    int32_t high = read_code(r, 4);
    size_t after_first = r->at;
    int32_t low = high >> 10 == 0xD800 >> 10 && pln_regex_accept(r, "\\u") ? read_code(r, 4) : 0;
    if (low >> 10 == 0xDC00 >> 10)
        return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
    r->at = after_first;
    return high;
}

static bool is_letter(int32_t character) {
    return (character | 0x20) >= 'a' && (character | 0x20) <= 'z';
}

static int32_t read_escape(pln_regex_reader *r, bool in_class) {
    static const char letters[] = "tnvfr", controls[] = "\t\n\v\f\r";
    if (pln_regex_peek(r) < 0)
        return (int32_t)pln_regex_malformed(r, "a backslash comes last");
    const int32_t letter = pln_substring_next(r->source, &r->at);
    if (letter == 'd' || letter == 'D')
        return add_set(r, digits, sizeof digits, letter == 'D');
    if (letter == 'w' || letter == 'W')
        return add_set(r, word, sizeof word, letter == 'W');
    if (letter == 's' || letter == 'S')
        return add_set(r, spaces, sizeof spaces, letter == 'S');
    if (letter == 'p' || letter == 'P')
        return read_property(r, letter == 'P');
    if (letter == 'x' || letter == 'u')
        return letter == 'x' ? read_code(r, 2) : read_unicode(r);
    if (letter == 'c' && is_letter(pln_regex_peek(r)))
        return r->source.data[r->at++] % 32;
    if (letter == 'b' && in_class)
        return '\b';
    if (letter == '0' && (pln_regex_peek(r) < '0' || pln_regex_peek(r) > '9'))
        return 0;
    if (is_letter(letter) && strchr(letters, letter))
        return controls[strchr(letters, letter) - letters];
    if (letter == 'k' || (letter >= '0' && letter <= '9'))
        pln_regex_refuse(r, "a backreference");
    else if (is_letter(letter))
        pln_regex_refuse(r, (char[]){'\\', (char)letter, 0});
    return letter;
}

static int32_t read_member(pln_regex_reader *r, bool in_class) {
    if (pln_regex_accept(r, "\\"))
        return read_escape(r, in_class);
    if (in_class && (pln_regex_accept(r, "[:") || pln_regex_accept(r, "&&"))) {
        /* Other dialects give these a meaning; "[:" alone is only two characters. */
        if (r->source.data[r->at - 1] == '&' || is_letter(pln_regex_peek(r)))
            pln_regex_refuse(r, "a class within a class");
        r->at -= 2;
    }
    return pln_regex_peek(r) < 0 ? 0 : pln_substring_next(r->source, &r->at);
}

static void read_class(pln_regex_reader *r) {
    const bool inverted = pln_regex_accept(r, "^");
    while (pln_regex_peek(r) >= 0 && pln_regex_peek(r) != ']') {
        int32_t low = read_member(r, true), high = low;
        if (low != A_SET && pln_regex_accept(r, "-")) {
            high = pln_regex_peek(r) == ']' ? A_SET : read_member(r, true);
            if (high == A_SET) {
                add(r, '-', '-');
                high = low;
            }
        }
        if (low > high)
            pln_regex_malformed(r, "a range runs backwards");
        if (low != A_SET)
            add(r, low, high);
    }
    if (!pln_regex_accept(r, "]"))
        pln_regex_malformed(r, "a class is not closed");
    add_other_cases(r, 0);
    if (inverted)
        invert(r, 0);
}

static pln_term any_of(pln_terms *terms, pln_spelling spelling, const range *set, size_t count) {
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; i < count && terms->status == PLN_OK; i++)
        pln_terms_push(terms, pln_term_characters(terms, spelling, set[i].low, set[i].high));
    return pln_term_union(terms, mark);
}

pln_term pln_regex_word_character(pln_terms *terms, pln_spelling spelling) {
    return any_of(terms, spelling, word, sizeof word / sizeof *word);
}

pln_term pln_regex_read_set(pln_regex_reader *r) {
    r->ranges.size = 0;
    if (pln_regex_accept(r, "[")) {
        read_class(r);
    } else if (pln_regex_accept(r, ".")) {
        add_set(r, line_ends, r->dot_is_any ? 0 : sizeof line_ends, true);
    } else {
        int32_t character = read_member(r, false);
        if (character != A_SET)
            add(r, character, character);
        add_other_cases(r, 0);
    }
    return any_of(r->terms, r->spelling, (const range *)r->ranges.data, range_count(r));
}

/* PCRE2 has Unicode's tables, but shows them only by matching. So we let it search every character.
 */
#include "text/grammar/unicode.h"

#include "text/tokenizer/pattern.h"

#include <stdio.h>

enum { MAX_NAME_BYTES = 48, BLOCK = 0x800, SURROGATES = 0xD800, CHARACTERS = 0x110000 };

/* It knows categories only by their short names. */
static const char *const long_names[][2] = {
    {"Letter", "L"},
    {"Lowercase_Letter", "Ll"},
    {"Uppercase_Letter", "Lu"},
    {"Mark", "M"},
    {"Number", "N"},
    {"Decimal_Number", "Nd"},
    {"digit", "Nd"},
    {"Punctuation", "P"},
    {"Symbol", "S"},
    {"Currency_Symbol", "Sc"},
    {"Separator", "Z"},
    {"Space_Separator", "Zs"},
};

static pln_status compile(const char *prefix, const char *name, pln_pattern **pattern) {
    char source[2 * MAX_NAME_BYTES];
    (void)snprintf(source, sizeof source, "\\p{%s%s}+", prefix, name);
    const pln_status status = pln_pattern_compile(pln_substring_of(source), 0, pattern);
    return status == PLN_ERROR_MEMORY ? status : PLN_OK;
}

/* A bare script's name takes in, for PCRE2 alone, what is merely used with that script. */
static pln_status find_pattern(const char *name, pln_pattern **pattern) {
    for (size_t i = 0; i < sizeof long_names / sizeof *long_names; i++)
        if (strcmp(name, long_names[i][0]) == 0)
            return compile("", long_names[i][1], pattern);
    if (strlen(name) > 2)
        PLN_TRY(compile("sc:", name, pattern));
    return *pattern ? PLN_OK : compile("", name, pattern);
}

static pln_status add_range(pln_bytes *ranges, size_t first_byte, pln_characters found) {
    pln_characters *last =
        ranges->size > first_byte ? (pln_characters *)(ranges->data + ranges->size) - 1 : NULL;
    if (!last || last->high + 1 != found.low)
        return pln_bytes_append(ranges, &found, sizeof found);
    last->high = found.high;
    return PLN_OK;
}

static pln_status search(const pln_pattern *pattern, pln_matcher *matcher, pln_bytes *ranges) {
    const size_t first_byte = ranges->size;
    utf8proc_uint8_t text[4 * BLOCK];
    for (int32_t first = 0; first < CHARACTERS; first += BLOCK) {
        size_t length = 0;
        for (int32_t i = 0; i < BLOCK && first != SURROGATES; i++)
            length += (size_t)utf8proc_encode_char(first + i, text + length);
        pln_scan scan = {.pattern = pattern, matcher, {(const char *)text, length}};
        for (;;) {
            PLN_TRY(pln_scan_next(&scan));
            if (scan.done)
                break;
            if (scan.is_match)
                PLN_TRY(
                    add_range(ranges, first_byte,
                              (pln_characters){
                                  pln_substring_next(scan.text, &(size_t){scan.segment.begin}),
                                  pln_substring_previous(scan.text, &(size_t){scan.segment.end})}));
        }
    }
    return PLN_OK;
}

pln_status pln_unicode_property(pln_substring name, pln_bytes *ranges) {
    char word[MAX_NAME_BYTES + 1] = "";
    if (name.length > MAX_NAME_BYTES)
        return PLN_OK;
    memcpy(word, name.data, name.length);
    pln_pattern *pattern = NULL;
    pln_matcher matcher = {0};
    pln_status status = find_pattern(word, &pattern);
    if (pattern)
        status = search(pattern, &matcher, ranges);
    pln_matcher_free(&matcher);
    pln_pattern_free(pattern);
    return status;
}

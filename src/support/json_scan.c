#include "support/json_scan.h"

#include "common/arithmetic.h"
#include "support/try.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

pln_status pln_json_refuse(const pln_json_scanner *s, const char *problem) {
    pln_fail(PLN_ERROR_FORMAT, "invalid JSON at byte %zu: %s", s->at,
             s->at < s->size ? problem : "the text is cut short");
    return PLN_ERROR_FORMAT;
}

pln_status pln_json_expect(pln_json_scanner *s, char mark) {
    if (pln_json_accept(s, mark))
        return PLN_OK;
    char problem[] = "expected ?";
    problem[sizeof problem - 2] = mark;
    return pln_json_refuse(s, problem);
}

/* Passes the very next byte if it is this one. */
static bool take(pln_json_scanner *s, char byte) {
    bool found = s->at < s->size && s->text[s->at] == byte;
    s->at += found;
    return found;
}

bool pln_json_accept_word(pln_json_scanner *s, const char *word) {
    char lower = s->is_strict ? 0 : 0x20; /* so that Python's True is read too */
    size_t length = 0;
    for (; word[length]; length++)
        if (s->at + length == s->size || (s->text[s->at + length] | lower) != word[length])
            return false;
    s->at += length;
    return true;
}

/* Strings */

/* The UTF-16 unit that a \uXXXX at the scanner names, or -1. */
static int32_t escaped_unit(const pln_json_scanner *s) {
    char digits[5] = {0};
    if (s->size - s->at < 6 || memcmp(s->text + s->at, "\\u", 2) != 0)
        return -1;
    memcpy(digits, s->text + s->at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (int32_t)strtol(digits, NULL, 16) : -1;
}

/* Passes an escape, and gives its character, a lone surrogate, or -1 if it is bad. */
static int32_t take_escape(pln_json_scanner *s) {
    static const char letters[8] = {'"', '\\', '/', 'b', 'f', 'n', 'r', 't'};
    const char *letter =
        s->size - s->at < 2 ? NULL : memchr(letters, s->text[s->at + 1], sizeof letters);
    if (letter) {
        s->at += 2;
        return "\"\\/\b\f\n\r\t"[letter - letters];
    }
    int32_t unit = escaped_unit(s);
    if (unit < 0)
        return -1;
    s->at += 6;
    int32_t low = unit >= 0xD800 && unit <= 0xDBFF ? escaped_unit(s) : -1;
    if (low < 0xDC00 || low > 0xDFFF)
        return unit;
    s->at += 6;
    return 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
}

static pln_status append_escape(pln_json_scanner *s, pln_bytes *unescaped) {
    int32_t character = take_escape(s);
    bool is_whole = utf8proc_codepoint_valid(character);
    if (character < 0 || (!is_whole && s->refuses_lone_surrogate))
        return pln_json_refuse(s, "a string has a bad escape");
    uint8_t bytes[4];
    utf8proc_ssize_t size = utf8proc_encode_char(is_whole ? character : 0xFFFD, bytes);
    return pln_bytes_append(unescaped, bytes, (size_t)size);
}

static pln_status check_characters(pln_json_scanner *s, size_t start) {
    const uint8_t *text = (const uint8_t *)s->text;
    for (size_t at = start; at < s->at;) {
        int32_t character = text[at];
        utf8proc_ssize_t size =
            character < 0x80
                ? 1
                : utf8proc_iterate(text + at, (utf8proc_ssize_t)(s->at - at), &character);
        if (size < 0 || character < ' ') {
            s->at = at;
            return pln_json_refuse(s, size < 0 ? "a string is not UTF-8"
                                               : "a string holds a bare control character");
        }
        at += (size_t)size;
    }
    return PLN_OK;
}

/* Passes the bytes before the next quote or escape. */
static pln_status take_plain(pln_json_scanner *s, pln_json_text *plain) {
    size_t start = s->at, at = start;
    while (at < s->size && s->text[at] != '"' && s->text[at] != '\\')
        at++;
    s->at = at;
    *plain = (pln_json_text){s->text + start, at - start};
    return s->is_strict ? check_characters(s, start) : PLN_OK;
}

pln_status pln_json_scan_string(pln_json_scanner *s, pln_bytes *unescaped, pln_json_text *string) {
    *string = (pln_json_text){"", 0};
    if (!pln_json_accept(s, '"'))
        return pln_json_refuse(s, "expected a string in double quotes");
    PLN_TRY(take_plain(s, string));
    if (take(s, '"'))
        return PLN_OK;
    pln_bytes_set_size(unescaped, 0);
    PLN_TRY(pln_bytes_append(unescaped, string->data, string->size));
    while (!take(s, '"')) {
        PLN_TRY(append_escape(s, unescaped));
        PLN_TRY(take_plain(s, string));
        PLN_TRY(pln_bytes_append(unescaped, string->data, string->size));
    }
    *string = (pln_json_text){unescaped->data, unescaped->size};
    return PLN_OK;
}

/* Numbers */

typedef struct digit_run {
    size_t start, count;
    uint64_t value; /* or the most that was allowed, if it does not fit */
    bool fits;
} digit_run;

static digit_run take_digits(pln_json_scanner *s, uint64_t most) {
    digit_run run = {.start = s->at, .fits = true};
    size_t at = s->at;
    for (; at < s->size && s->text[at] >= '0' && s->text[at] <= '9'; at++) {
        unsigned digit = (unsigned)(s->text[at] - '0');
        run.fits = run.fits && run.value <= (most - digit) / 10;
        run.value = run.fits ? run.value * 10 + digit : most;
    }
    s->at = at;
    run.count = at - run.start;
    return run;
}

/* strtod gets no decimal point, which would follow the locale. */
static pln_status scale(pln_json_scanner *s, digit_run whole, digit_run decimals, int64_t exponent,
                        double *magnitude) {
    pln_bytes_set_size(&s->scratch, 0);
    PLN_TRY(pln_bytes_append(&s->scratch, s->text + whole.start, whole.count));
    PLN_TRY(pln_bytes_append(&s->scratch, s->text + decimals.start, decimals.count));
    PLN_TRY(pln_bytes_printf(&s->scratch, "e%" PRId64, exponent - (int64_t)decimals.count));
    *magnitude = strtod(s->scratch.data, NULL);
    return PLN_OK;
}

/* Carries on after the whole part. */
static pln_status scan_magnitude(pln_json_scanner *s, digit_run whole, double *magnitude) {
    bool has_point = take(s, '.');
    digit_run decimals = has_point ? take_digits(s, UINT64_MAX) : (digit_run){0};
    if (has_point && !decimals.count && s->is_strict)
        return pln_json_refuse(s, "expected a digit after the point");
    if (!take(s, 'e') && !take(s, 'E'))
        return scale(s, whole, decimals, 0, magnitude);
    bool is_small = !take(s, '+') && take(s, '-');
    digit_run power = take_digits(s, INT64_MAX / 2);
    if (!power.count)
        return pln_json_refuse(s, "expected an exponent");
    return scale(s, whole, decimals, is_small ? -(int64_t)power.value : (int64_t)power.value,
                 magnitude);
}

pln_status pln_json_scan_number(pln_json_scanner *s, pln_json_number *number) {
    *number = (pln_json_number){0};
    bool is_negative = pln_json_accept(s, '-');
    digit_run whole = take_digits(s, (uint64_t)INT64_MAX + is_negative);
    if (!whole.count)
        return pln_json_refuse(s, "expected a value");
    if (s->is_strict && whole.count > 1 && s->text[whole.start] == '0') {
        s->at = whole.start;
        return pln_json_refuse(s, "a number starts with a zero");
    }
    number->integer = (int64_t)(is_negative ? -whole.value : whole.value);
    number->real = (double)number->integer;
    number->is_real = s->at < s->size && (s->text[s->at] == '.' || (s->text[s->at] | 0x20) == 'e');
    number->is_saturated = !whole.fits && !number->is_real;
    if (!number->is_real && whole.fits)
        return PLN_OK;
    PLN_TRY(scan_magnitude(s, whole, &number->real));
    number->real = is_negative ? -number->real : number->real;
    return PLN_OK;
}

pln_status pln_json_skip_value(pln_json_scanner *s, size_t *entries) {
    const char *text = s->text;
    size_t commas = 0, at = s->at;
    for (size_t depth = 0; at < s->size; at++) {
        char byte = text[at];
        if (byte == '"') {
            for (at++; at < s->size && text[at] != '"'; at++)
                at += text[at] == '\\';
        } else if (byte == '[' || byte == '{') {
            depth++;
        } else if (byte == ']' || byte == '}' || byte == ',') {
            if (depth == 0)
                break;
            commas += byte == ',' && depth == 1;
            depth -= byte != ',';
        }
    }
    *entries = commas + 1;
    s->at = pln_min(at, s->size);
    return at < s->size ? PLN_OK : pln_json_refuse(s, "expected a value");
}

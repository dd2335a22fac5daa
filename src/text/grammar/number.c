#include "text/grammar/number.h"

#include "support/json_writer.h"
#include "text/grammar/regex.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_DIGITS 400 /* enough for any double */
#define MAX_DIVISOR 100000

/* Written out in full. There is no zero at either end, but for a whole part that is just 0. */
typedef struct decimal {
    bool is_negative;
    int whole, count; /* digits before the point, and in all */
    char digits[MAX_DIGITS + 1];
} decimal;

/* From a JSON number whose exponent, if it has one, is negative. */
static decimal read_decimal(pln_terms *terms, const char *text) {
    decimal d = {.is_negative = *text == '-'};
    text += d.is_negative;
    const size_t length = strcspn(text, "e");
    const long shift = text[length] ? -strtol(text + length + 1, NULL, 10) : 0;
    if (length + (size_t)shift > MAX_DIGITS) {
        pln_terms_fail(terms, PLN_ERROR_LIMIT, "a number has more than %d digits", MAX_DIGITS);
        return d;
    }
    d.whole = (int)strspn(text, "0123456789");
    while (d.count < shift)
        d.digits[d.count++] = '0';
    for (size_t i = 0; i < length; i++)
        if (text[i] != '.')
            d.digits[d.count++] = text[i];
    while (d.count > d.whole && d.digits[d.count - 1] == '0')
        d.digits[--d.count] = 0;
    d.is_negative &= strcmp(d.digits, "0") != 0;
    return d;
}

/* An integer is taken exactly, and anything else as the double that a validator would hold. */
static decimal decimal_of(pln_terms *terms, const pln_json *integer, double real) {
    char whole[MAX_DIGITS] = "0";
    pln_json_writer w = {0};
    if (integer)
        pln_json_put_value(&w, NULL, integer);
    else if (!isfinite(real))
        pln_terms_fail(terms, PLN_ERROR_LIMIT, "a number is beyond the range of a double");
    else if (real == floor(real))
        (void)snprintf(whole, sizeof whole, "%.0f", real);
    else
        pln_json_put_double(&w, NULL, real);
    if (terms->status == PLN_OK)
        terms->status = w.status;
    decimal d = read_decimal(terms, w.text.data && !w.status ? w.text.data : whole);
    pln_bytes_free(&w.text);
    return d;
}

static decimal decimal_of_value(pln_terms *terms, const pln_json *value) {
    return decimal_of(terms, pln_json_is(value, PLN_JSON_INTEGER) ? value : NULL,
                      pln_json_as_number(value));
}

static pln_term regex(pln_terms *terms, const char *source) {
    return pln_regex_whole(terms, PLN_SPELL_UTF8, pln_substring_of(source));
}

/* Minus zero is left out, so that a sign always says which side of zero a number is on. So is
 * an exponent above 99, which a reader may take for infinity. */
pln_term pln_number_any(pln_terms *terms, pln_number_form form) {
    static const char *const forms[] = {
        [PLN_NUMBER_INTEGER] = "0|-?[1-9]\\d*",
        [PLN_NUMBER_DECIMAL] = "(0|-?[1-9]\\d*)(\\.\\d+)?|-0\\.0*[1-9]\\d*",
        [PLN_NUMBER_ANY] = "-?(0|[1-9]\\d*)(\\.\\d+)?([eE](-\\d{1,3}|\\+?0?\\d{1,2}))?",
    };
    return regex(terms, forms[form]);
}

pln_term pln_number_exactly(pln_terms *terms, const pln_json *value) {
    const decimal d = decimal_of_value(terms, value);
    return PLN_CHAIN(terms, pln_term_text(terms, d.is_negative ? "-" : ""),
                     pln_term_bytes(terms, d.digits, (size_t)d.whole),
                     pln_term_text(terms, d.count > d.whole ? "." : ""),
                     pln_term_text(terms, d.digits + d.whole));
}

/* Unsigned numbers above the size of `d`: those with a longer whole part, and those that match its
 * digits up to some place and have a greater one there. */
static pln_term magnitudes_above(pln_terms *terms, const decimal *d, bool or_equal) {
    const pln_term digit = pln_term_range(terms, '0', '9'), point = pln_term_text(terms, ".");
    pln_term rest = or_equal ? PLN_ANYTHING : regex(terms, "\\.?0*[1-9]\\d*");
    for (int at = d->count; at-- > 0;) {
        const uint32_t own = (uint32_t)d->digits[at];
        const uint32_t whole_left = at < d->whole ? (uint32_t)(d->whole - 1 - at) : 0;
        pln_term greater =
            PLN_CHAIN(terms, pln_term_range(terms, own + 1, '9'),
                      pln_term_repeat(terms, digit, whole_left, whole_left), PLN_ANYTHING);
        rest = pln_term_or(terms, greater,
                           pln_term_then(terms, pln_term_range(terms, own, own), rest));
        if (at == d->whole)
            rest = pln_term_then(terms, point, rest);
    }
    const uint32_t longer = (uint32_t)d->whole + 1;
    return pln_term_or(
        terms, rest,
        pln_term_then(terms, pln_term_repeat(terms, digit, longer, longer), PLN_ANYTHING));
}

static pln_term numbers_above(pln_terms *terms, const decimal *d, bool or_equal) {
    if (!d->is_negative)
        return magnitudes_above(terms, d, or_equal);
    pln_term too_low = magnitudes_above(terms, d, !or_equal);
    return pln_term_not(terms, pln_term_then(terms, pln_term_text(terms, "-"), too_low));
}

pln_term pln_number_bounded(pln_terms *terms, pln_number_form form, const pln_json *bound,
                            bool is_upper, bool is_exclusive) {
    decimal d = decimal_of_value(terms, bound);
    /* 0.99999999999999999 is below 1, but whoever reads it gets 1. */
    if (is_exclusive && form != PLN_NUMBER_INTEGER) {
        double toward = is_upper ? -INFINITY : INFINITY;
        d = decimal_of(terms, NULL, nextafter(pln_json_as_number(bound), toward));
        is_exclusive = false;
    }
    return is_upper ? pln_term_not(terms, numbers_above(terms, &d, is_exclusive))
                    : numbers_above(terms, &d, !is_exclusive);
}

pln_term pln_number_multiple_of(pln_terms *terms, const pln_json *unit) {
    const decimal d = decimal_of_value(terms, unit);
    const unsigned long long divisor = strtoull(d.digits, NULL, 10);
    if (d.is_negative || divisor == 0)
        return pln_terms_fail(terms, PLN_ERROR_FORMAT, "\"multipleOf\" must be above zero");
    if (divisor > MAX_DIVISOR)
        return pln_terms_fail(terms, PLN_ERROR_LIMIT,
                              "the digits of \"multipleOf\" make a number above %d", MAX_DIVISOR);
    return pln_term_multiple(terms, (uint32_t)divisor, d.count - d.whole);
}

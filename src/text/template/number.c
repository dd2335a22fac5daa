/* Numbers to and from text. The C library sees only digits and exponents, never a decimal point,
 * which would follow the host's locale. */
#include "text/template/value.h"

#include "support/real.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DIGITS = 400 };

typedef struct digits {
    char text[MAX_DIGITS + 1];
    int count;
} digits;

static bool digit_at(jinja_string s, size_t at) {
    return at < s.length && s.bytes[at] >= '0' && s.bytes[at] <= '9';
}

static bool skip(jinja_string s, size_t *at, char c) {
    bool found = *at < s.length && s.bytes[*at] == c;
    *at += found;
    return found;
}

static bool skip_sign(jinja_string s, size_t *at) {
    return !skip(s, at, '+') && skip(s, at, '-');
}

/* Adds a run of digits, which single underscores may part, and returns how many. */
static int scan_digits(jinja_string s, size_t *at, digits *found) {
    int before = found->count;
    while (digit_at(s, *at) && found->count < MAX_DIGITS) {
        found->text[found->count++] = s.bytes[(*at)++];
        if (digit_at(s, *at + 1))
            skip(s, at, '_');
    }
    return found->count - before;
}

static double scaled(const digits *mantissa, int64_t exponent) {
    char text[MAX_DIGITS + 32];
    (void)snprintf(text, sizeof text, "%.*se%" PRId64, mantissa->count, mantissa->text, exponent);
    return strtod(text, NULL);
}

jinja_value pln_jinja_parse_int(jinja_run *run, jinja_string s) {
    digits found = {0};
    size_t at = 0;
    int sign = skip_sign(s, &at) ? -1 : 1;
    if (!scan_digits(s, &at, &found) || at != s.length)
        return JINJA_NO_VALUE;
    int64_t number = 0;
    for (int i = 0; i < found.count && pln_jinja_spend(run, 1); i++)
        if (__builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, sign * (found.text[i] - '0'), &number))
            return JINJA_REFUSE(run, "an integer does not fit 64 bits");
    return int_value(number);
}

jinja_value pln_jinja_parse_float(jinja_run *run, jinja_string s) {
    digits mantissa = {0};
    size_t at = 0;
    double sign = skip_sign(s, &at) ? -1 : 1;
    scan_digits(s, &at, &mantissa);
    int64_t exponent = skip(s, &at, '.') ? -scan_digits(s, &at, &mantissa) : 0;
    if (!mantissa.count || !pln_jinja_spend(run, 8 + (size_t)mantissa.count))
        return JINJA_NO_VALUE;
    if (skip(s, &at, 'e') || skip(s, &at, 'E')) {
        jinja_value power = pln_jinja_parse_int(run, substring(s, at, s.length));
        if (!power.kind || __builtin_add_overflow(exponent, power.integer, &exponent))
            return JINJA_NO_VALUE;
    } else if (at != s.length) {
        return JINJA_NO_VALUE;
    }
    return float_value(sign * scaled(&mantissa, exponent));
}

void pln_jinja_append_number(jinja_run *run, jinja_text *text, jinja_value number) {
    if (is_integer(number)) {
        char buffer[24];
        (void)snprintf(buffer, sizeof buffer, "%" PRId64, number.integer);
        pln_jinja_spend(run, 2);
        append_word(run, text, buffer);
    } else if (isnan(number.real)) {
        append_word(run, text, "nan");
    } else if (isinf(number.real)) {
        append_word(run, text, number.real < 0 ? "-inf" : "inf");
    } else if (pln_jinja_spend(run, JINJA_STEPS_A_REAL)) {
        char buffer[PLN_REAL_BYTES];
        pln_spell_real(number.real, false, buffer);
        append_word(run, text, buffer);
    }
}

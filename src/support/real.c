/* The C library's decimal point follows the host's locale, so only digits and exponents are taken
 * from it and given to it. */
#include "support/real.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct decimal {
    char digits[DBL_DECIMAL_DIG + 1];
    int count;
    int exponent; /* the first digit's power of ten */
} decimal;

static decimal rounded(double magnitude, int count) {
    char text[PLN_REAL_BYTES];
    (void)snprintf(text, sizeof text, "%.*e", count - 1, magnitude);
    decimal d = {0};
    const char *c = text;
    for (; *c && *c != 'e'; c++)
        if (*c >= '0' && *c <= '9' && d.count < DBL_DECIMAL_DIG)
            d.digits[d.count++] = *c;
    d.exponent = *c ? (int)strtol(c + 1, NULL, 10) : 0;
    return d;
}

static double read_back(const decimal *d, bool is_single) {
    char text[PLN_REAL_BYTES];
    (void)snprintf(text, sizeof text, "%se%d", d->digits, d->exponent - d->count + 1);
    return is_single ? strtof(text, NULL) : strtod(text, NULL);
}

/* Up to DBL_DIG digits survive a trip through a normal double, so a shorter spelling shows there as
 * zeros at the end, and the search can start there. */
static decimal shortest(double magnitude, bool is_single) {
    bool is_normal = magnitude >= (is_single ? FLT_MIN : DBL_MIN);
    for (int count = !is_normal ? 1 : is_single ? FLT_DIG : DBL_DIG;; count++) {
        decimal d = rounded(magnitude, count);
        double nearest = read_back(&d, is_single);
        if (count == DBL_DECIMAL_DIG || nearest == magnitude)
            return d;
        /* Values lie twice as far apart above a power of two, so the next digits up may do. */
        int power;
        if (frexp(magnitude, &power) == 0.5 && nearest < magnitude && d.digits[count - 1] < '9') {
            d.digits[count - 1]++;
            if (read_back(&d, is_single) == magnitude)
                return d;
        }
    }
}

double pln_spell_real(double value, bool is_single, char text[PLN_REAL_BYTES]) {
    static const char zeros[] = "0000000000000000";
    value = is_single ? (float)value : value;
    decimal d = shortest(fabs(value), is_single);
    while (d.count > 1 && d.digits[d.count - 1] == '0')
        d.digits[--d.count] = '\0';

    const char *sign = signbit(value) ? "-" : "";
    int whole = d.exponent + 1;
    if (d.exponent < -4 || d.exponent >= 16)
        (void)snprintf(text, PLN_REAL_BYTES, "%s%c%s%se%+03d", sign, d.digits[0],
                       d.count > 1 ? "." : "", d.digits + 1, d.exponent);
    else if (whole <= 0)
        (void)snprintf(text, PLN_REAL_BYTES, "%s0.%.*s%s", sign, -whole, zeros, d.digits);
    else if (whole >= d.count)
        (void)snprintf(text, PLN_REAL_BYTES, "%s%s%.*s.0", sign, d.digits, whole - d.count, zeros);
    else
        (void)snprintf(text, PLN_REAL_BYTES, "%s%.*s.%s", sign, whole, d.digits, d.digits + whole);
    return is_single ? copysign(read_back(&d, false), value) : value;
}

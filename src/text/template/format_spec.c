/* Python's format specifications: [[fill]align][sign][#][0][width][grouping][.precision][type]. */
#include "text/template/format_spec.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_WIDTH = 1 << 20, MAX_PRECISION = 100, MAX_DIGITS = 320 + MAX_PRECISION };

char pln_jinja_take_one_of(jinja_string s, size_t *at, const char *choices) {
    if (*at == s.length || !s.bytes[*at] || !strchr(choices, s.bytes[*at]))
        return 0;
    return s.bytes[(*at)++];
}

static int take_count(jinja_run *run, jinja_string s, size_t *at) {
    int count = 0;
    for (char digit; !run->status && (digit = pln_jinja_take_one_of(s, at, "0123456789"));) {
        count = 10 * count + (digit - '0');
        if (count > MAX_WIDTH)
            pln_jinja_fail(run, PLN_ERROR_LIMIT, "a format is wider than %d", MAX_WIDTH);
    }
    return count;
}

void pln_jinja_read_sizes(jinja_run *run, jinja_string s, size_t *at, jinja_spec *spec) {
    spec->width = take_count(run, s, at);
    spec->grouping = pln_jinja_take_one_of(s, at, ",_");
    spec->precision = pln_jinja_take_one_of(s, at, ".") ? take_count(run, s, at) : -1;
}

jinja_spec pln_jinja_parse_spec(jinja_run *run, jinja_string s) {
    jinja_spec spec = {0};
    size_t at = 0;
    if (s.length)
        pln_jinja_next_character(s, &at);
    spec.fill = substring(s, 0, at);
    spec.align = pln_jinja_take_one_of(s, &at, "<>^=");
    if (!spec.align) {
        spec.fill.length = at = 0;
        spec.align = pln_jinja_take_one_of(s, &at, "<>^=");
    }
    spec.sign = pln_jinja_take_one_of(s, &at, "+- ");
    spec.alternate = pln_jinja_take_one_of(s, &at, "#");
    spec.zeros = pln_jinja_take_one_of(s, &at, "0");
    pln_jinja_read_sizes(run, s, &at, &spec);
    spec.type = pln_jinja_take_one_of(s, &at, "sbdoxXeEfFgG%");
    if (at < s.length)
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, "the format '%.*s' is not supported",
                       quoted_length(s), s.bytes);
    return spec;
}

static void append_fill(jinja_run *run, jinja_text *text, const jinja_spec *spec, size_t count) {
    jinja_string fill = spec->fill.length ? spec->fill : string_of(spec->zeros ? "0" : " ");
    while (count-- && pln_jinja_spend(run, 1))
        pln_jinja_append(run, text, fill);
}

/* `head` is a number's sign and base, which the alignment '=' keeps before the fill. */
static void append_padded(jinja_run *run, jinja_text *text, const jinja_spec *spec, int align,
                          const char *head, jinja_string body) {
    size_t width = (size_t)spec->width;
    size_t length = width ? strlen(head) + pln_jinja_count_characters(run, body) : 0;
    size_t spare = width > length ? width - length : 0;
    size_t before = align == '>' ? spare : align == '^' ? spare / 2 : 0;
    size_t within = align == '=' ? spare : 0;
    append_fill(run, text, spec, before);
    append_word(run, text, head);
    append_fill(run, text, spec, within);
    pln_jinja_append(run, text, body);
    append_fill(run, text, spec, spare - before - within);
}

static void write_integer(char *digits, uint64_t magnitude, const jinja_spec *spec) {
    unsigned base = spec->type == 'b' ? 2 : spec->type == 'o' ? 8 : spec->type == 'd' ? 10 : 16;
    int count = 1;
    for (uint64_t rest = magnitude; rest >= base; rest /= base)
        count++;
    digits[count] = '\0';
    for (; count-- > 0; magnitude /= base)
        digits[count] =
            (spec->type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[magnitude % base];
}

/* printf writes the decimal point of the host's locale, which may be several bytes. */
static void mend_decimal_point(char *digits) {
    char *point = digits + strspn(digits, "0123456789");
    size_t length = strcspn(point, "0123456789eEinIN");
    if (length) {
        *point = '.';
        memmove(point + 1, point + length, strlen(point + length) + 1);
    }
}

static void write_real(char *digits, double magnitude, const jinja_spec *spec) {
    int precision = spec->precision < 0 ? 6 : spec->precision;
    char kind = (char)(spec->type | 0x20); /* in lower case */
    if (kind == 'e')
        (void)snprintf(digits, MAX_DIGITS, "%.*e", precision, magnitude);
    else if (kind == 'g')
        (void)snprintf(digits, MAX_DIGITS, "%.*g", precision, magnitude);
    else
        (void)snprintf(digits, MAX_DIGITS, "%.*f", precision, magnitude * (kind == '%' ? 100 : 1));
    mend_decimal_point(digits);
    for (char *c = digits; kind != spec->type && *c; c++)
        if (*c >= 'a' && *c <= 'z')
            *c = (char)(*c - 'a' + 'A');
}

static jinja_string grouped(jinja_run *run, jinja_string digits, char separator) {
    size_t whole = 0;
    while (pln_jinja_take_one_of(digits, &whole, "0123456789"))
        continue;
    jinja_text text = {0};
    for (size_t at = 0; at < digits.length; at++) {
        if (separator && at > 0 && at < whole && (whole - at) % 3 == 0)
            pln_jinja_append_character(run, &text, separator, false);
        pln_jinja_append(run, &text, substring(digits, at, at + 1));
    }
    return finished(&text);
}

static jinja_string digits_of(jinja_run *run, jinja_value number, const jinja_spec *spec) {
    char digits[MAX_DIGITS];
    if (!spec->type)
        return grouped(run, pln_jinja_str(run, float_value(fabs(number.real))), spec->grouping);
    if (strchr("bdoxX", spec->type))
        write_integer(digits,
                      number.integer < 0 ? -(uint64_t)number.integer : (uint64_t)number.integer,
                      spec);
    else
        write_real(digits, fabs(real_of(number)), spec);
    pln_jinja_spend(run, 32);
    return pln_jinja_concatenate(run, grouped(run, string_of(digits), spec->grouping),
                                 string_of(spec->type == '%' ? "%" : ""));
}

static bool suits_number(const jinja_spec *spec, jinja_value number) {
    if (spec->grouping && spec->zeros) /* Python would group the zeros too */
        return false;
    if (!spec->type)
        return spec->precision < 0 && !spec->alternate;
    if (strchr("bdoxX", spec->type))
        return is_integer(number) && spec->precision < 0 && (!spec->grouping || spec->type == 'd');
    return spec->type != 's' && !spec->alternate && spec->precision <= MAX_PRECISION;
}

static void append_number(jinja_run *run, jinja_text *text, jinja_value number, jinja_spec spec) {
    if (!spec.type && is_integer(number))
        spec.type = 'd';
    if (!suits_number(&spec, number)) {
        pln_jinja_wrong_type(run, "apply this format to", number);
        return;
    }
    char head[4] = "", *end = head;
    if (signbit(real_of(number)) && !isnan(real_of(number)))
        *end++ = '-';
    else if (spec.sign && spec.sign != '-')
        *end++ = spec.sign;
    if (spec.alternate && spec.type != 'd') {
        *end++ = '0';
        *end = spec.type;
    }
    int usual = spec.zeros ? '=' : '>';
    append_padded(run, text, &spec, spec.align ? spec.align : usual, head,
                  digits_of(run, number, &spec));
}

void pln_jinja_append_formatted(jinja_run *run, jinja_text *text, jinja_value v, jinja_spec spec) {
    if (run->status)
        return;
    if (is_number(v)) {
        append_number(run, text, v, spec);
    } else if (v.kind != JINJA_STRING || (spec.type && spec.type != 's') || spec.sign ||
               spec.alternate || spec.grouping || spec.align == '=') {
        pln_jinja_wrong_type(run, "apply this format to", v);
    } else {
        jinja_string s = v.string;
        if (spec.precision >= 0)
            s = substring(s, 0, pln_jinja_character_offset(run, s, (size_t)spec.precision));
        append_padded(run, text, &spec, spec.align ? spec.align : '<', "", s);
    }
}

/* Python's two ways to fill a format string. */
#include "text/template/format_spec.h"

#include <math.h>

static jinja_string format_of(jinja_run *run, jinja_value subject) {
    if (subject.markup) /* it would escape each value */
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, "a format that is marked safe is not supported");
    return pln_jinja_str(run, subject);
}

static jinja_value converted(jinja_run *run, char conversion, jinja_value v) {
    if (conversion == 's')
        return string_value(pln_jinja_str(run, v));
    return conversion == 'r' ? string_value(pln_jinja_repr(run, v)) : v;
}

/* format % arguments */

static jinja_spec read_directive(jinja_run *run, jinja_string format, size_t *at) {
    jinja_spec spec = {0};
    for (char flag; (flag = pln_jinja_take_one_of(format, at, "-+ #0"));) {
        if (flag == '-')
            spec.align = '<';
        else if (flag == '+' || (flag == ' ' && !spec.sign))
            spec.sign = flag;
        spec.alternate |= flag == '#';
        spec.zeros |= flag == '0';
    }
    spec.zeros &= !spec.align;
    pln_jinja_read_sizes(run, format, at, &spec);
    spec.type = pln_jinja_take_one_of(format, at, "srdioxXeEfFgG");
    if (!spec.type || spec.grouping)
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, "a format has a %% that is not supported");
    return spec;
}

static void append_directive(jinja_run *run, jinja_text *text, jinja_value v, jinja_spec spec) {
    if (spec.type == 's' || spec.type == 'r') {
        v = converted(run, spec.type, v);
        spec = (jinja_spec){
            .align = spec.align ? '<' : '>', .width = spec.width, .precision = spec.precision};
    } else if (spec.type == 'd' || spec.type == 'i') {
        spec.type = 'd';
        if (v.kind == JINJA_FLOAT && fabs(v.real) < 0x1p63)
            v = int_value((int64_t)v.real);
    }
    pln_jinja_append_formatted(run, text, v, spec);
}

/* Passes the "(name)" of "%(name)s", and gives what it names. */
static jinja_value take_named(jinja_run *run, jinja_string format, size_t *at, jinja_value dict) {
    size_t begin = *at, end = pln_jinja_find(run, format, string_of(")"), begin);
    if (end == JINJA_NOT_FOUND || dict.kind != JINJA_DICT)
        return JINJA_NO_VALUE;
    *at = end + 1;
    return pln_jinja_lookup(run, dict.list, string_value(substring(format, begin, end)));
}

jinja_value pln_jinja_format_percent(jinja_run *run, jinja_value subject, jinja_value arguments) {
    jinja_string format = format_of(run, subject);
    jinja_list values =
        arguments.kind == JINJA_TUPLE ? arguments.list : (jinja_list){&arguments, 1, 1};
    jinja_text text = {0};
    size_t used = 0;
    for (size_t at = 0; at < format.length && pln_jinja_spend(run, 1);) {
        if (format.bytes[at++] != '%' || pln_jinja_take_one_of(format, &at, "%")) {
            pln_jinja_append(run, &text, substring(format, at - 1, at));
            continue;
        }
        jinja_value value = JINJA_NO_VALUE;
        if (pln_jinja_take_one_of(format, &at, "("))
            value = take_named(run, format, &at, arguments);
        else if (used < values.count)
            value = values.items[used++];
        if (!value.kind)
            return JINJA_RAISE(run, "too few values for a format");
        append_directive(run, &text, value, read_directive(run, format, &at));
    }
    if (used < values.count && arguments.kind != JINJA_DICT)
        return JINJA_RAISE(run, "too many values for a format");
    return string_value(finished(&text));
}

/* format.format(...) */

typedef struct fields {
    jinja_list positional, keywords;
    int64_t next; /* the index of the next {} */
} fields;

/* Passes the bytes before any of `ends`. */
static jinja_string take_until(jinja_string s, size_t *at, const char *ends) {
    size_t begin = *at;
    while (*at < s.length && !(s.bytes[*at] && strchr(ends, s.bytes[*at])))
        ++*at;
    return substring(s, begin, *at);
}

static jinja_value key_of(jinja_run *run, jinja_string name) {
    size_t digits = 0;
    while (pln_jinja_take_one_of(name, &digits, "0123456789"))
        continue;
    return digits && digits == name.length ? pln_jinja_parse_int(run, name) : string_value(name);
}

static jinja_value member_of(jinja_run *run, jinja_value v, jinja_value key) {
    if (v.kind == JINJA_DICT || v.kind == JINJA_NAMESPACE) {
        jinja_value found = pln_jinja_lookup(run, v.kind == JINJA_DICT ? v.list : *v.shared, key);
        return found.kind ? found : undefined_value(string_of("member"));
    }
    bool is_item = is_indexed(v) && key.kind == JINJA_INT && (size_t)key.integer < v.list.count;
    return is_item ? v.list.items[key.integer] : JINJA_NO_VALUE;
}

/* Passes a field's name, such as "0", "user.name" or "[1]", and gives its value. */
static jinja_value take_field(jinja_run *run, jinja_string field, size_t *at, fields *given) {
    jinja_string name = take_until(field, at, ".[!:");
    jinja_value key = name.length ? key_of(run, name) : int_value(given->next++);
    jinja_value v = key.kind == JINJA_INT
                        ? member_of(run, list_value(JINJA_TUPLE, given->positional), key)
                        : pln_jinja_lookup(run, given->keywords, key);
    for (char opening; v.kind && (opening = pln_jinja_take_one_of(field, at, ".["));) {
        name = take_until(field, at, opening == '[' ? "]" : ".[!:");
        if (opening == '[' && !pln_jinja_take_one_of(field, at, "]"))
            return JINJA_NO_VALUE;
        v = member_of(run, v, opening == '[' ? key_of(run, name) : string_value(name));
    }
    return v;
}

static jinja_string fill_braces(jinja_run *run, jinja_string format, fields *given);

static void append_field(jinja_run *run, jinja_text *text, jinja_string field, fields *given) {
    size_t at = 0;
    jinja_value v = take_field(run, field, &at, given);
    if (v.kind && pln_jinja_take_one_of(field, &at, "!")) {
        char conversion = pln_jinja_take_one_of(field, &at, "sr");
        v = conversion ? converted(run, conversion, v) : JINJA_NO_VALUE;
    }
    if (!v.kind || (at < field.length && !pln_jinja_take_one_of(field, &at, ":"))) {
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, "cannot fill {%.*s} in a format",
                       quoted_length(field), field.bytes);
        return;
    }
    jinja_string spec = fill_braces(run, substring(field, at, field.length), given);
    if (spec.length)
        pln_jinja_append_formatted(run, text, v, pln_jinja_parse_spec(run, spec));
    else
        pln_jinja_append(run, text, pln_jinja_str(run, v));
}

/* The brace that closes the one at `at`. A field's specification may hold fields. */
static size_t closing_brace(jinja_run *run, jinja_string format, size_t at) {
    for (int64_t depth = 0; at < format.length && pln_jinja_spend(run, 1); at++) {
        depth += (format.bytes[at] == '{') - (format.bytes[at] == '}');
        if (depth <= 0)
            return depth ? JINJA_NOT_FOUND : at;
    }
    return JINJA_NOT_FOUND;
}

static jinja_string fill_braces(jinja_run *run, jinja_string format, fields *given) {
    jinja_text text = {0};
    if (!pln_jinja_enter(run))
        return finished(&text);
    for (size_t at = 0; at < format.length && pln_jinja_spend(run, 1); at++) {
        char c = format.bytes[at];
        bool brace = c == '{' || c == '}';
        if (!brace || (at + 1 < format.length && format.bytes[at + 1] == c)) {
            pln_jinja_append(run, &text, substring(format, at, at + 1));
            at += brace;
            continue;
        }
        size_t end = closing_brace(run, format, at);
        if (end == JINJA_NOT_FOUND) {
            pln_jinja_fail(run, PLN_ERROR_FORMAT, "a format has an unmatched brace");
            break;
        }
        append_field(run, &text, substring(format, at + 1, end), given);
        at = end;
    }
    leave(run);
    return finished(&text);
}

jinja_value pln_jinja_format_braces(jinja_run *run, jinja_value subject, jinja_list positional,
                                    jinja_list keywords) {
    return string_value(
        fill_braces(run, format_of(run, subject), &(fields){positional, keywords, 0}));
}

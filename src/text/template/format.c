/* Python's two ways to fill a format string. */
#include "text/template/value.h"

static jinja_string convert(jinja_run *run, char conversion, jinja_value v) {
    if (conversion == 's')
        return pln_jinja_str(run, v);
    if (conversion == 'r')
        return pln_jinja_repr(run, v);
    if (conversion != 'd')
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, "a format may hold only %%s, %%r and %%d");
    return pln_jinja_str(run, int_value(pln_jinja_expect_integer(run, v)));
}

jinja_value pln_jinja_format_percent(jinja_run *run, jinja_string format, jinja_value arguments) {
    jinja_list values =
        arguments.kind == JINJA_TUPLE ? arguments.list : (jinja_list){&arguments, 1, 1};
    jinja_text text = {0};
    size_t used = 0;
    for (size_t at = 0; at < format.length && pln_jinja_spend(run, 1); at++) {
        bool directive = format.bytes[at] == '%';
        if (directive && ++at == format.length)
            return JINJA_RAISE(run, "a format ends with %%");
        if (!directive || format.bytes[at] == '%')
            pln_jinja_append(run, &text, substring(format, at, at + 1));
        else if (used < values.count)
            pln_jinja_append(run, &text, convert(run, format.bytes[at], values.items[used++]));
        else
            return JINJA_RAISE(run, "too few values for a format");
    }
    if (used < values.count)
        return JINJA_RAISE(run, "too many values for a format");
    return string_value(finished(&text));
}

/* What goes in {}, {0} or {name}. */
static jinja_value field_value(jinja_run *run, jinja_string field, jinja_list positional,
                               jinja_list keywords, int64_t *next) {
    jinja_value index = field.length ? pln_jinja_parse_int(run, field) : int_value((*next)++);
    jinja_value found = pln_jinja_lookup(run, keywords, string_value(field));
    if (index.kind && index.integer >= 0 && (size_t)index.integer < positional.count)
        found = positional.items[index.integer];
    if (!found.kind)
        return JINJA_REFUSE(run, "cannot fill {%.*s} in a format", quoted_length(field),
                            field.bytes);
    return found;
}

jinja_value pln_jinja_format_braces(jinja_run *run, jinja_string format, jinja_list positional,
                                    jinja_list keywords) {
    jinja_text text = {0};
    int64_t next = 0;
    for (size_t at = 0; at < format.length && pln_jinja_spend(run, 1); at++) {
        char c = format.bytes[at];
        bool brace = c == '{' || c == '}';
        if (!brace || (at + 1 < format.length && format.bytes[at + 1] == c)) {
            pln_jinja_append(run, &text, substring(format, at, at + 1));
            at += brace;
            continue;
        }
        size_t end = pln_jinja_find(run, format, string_of("}"), at);
        if (end == at || end == JINJA_NOT_FOUND)
            return JINJA_RAISE(run, "a format has an unmatched brace");
        jinja_string field = substring(format, at + 1, end);
        jinja_value value = field_value(run, field, positional, keywords, &next);
        pln_jinja_append(run, &text, pln_jinja_str(run, value));
        at = end;
    }
    return string_value(finished(&text));
}

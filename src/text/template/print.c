/* Values as text: Python's str and repr. */
#include "text/template/value.h"

#include <stdio.h>
#include <utf8proc.h>

/* Appends a backslash, a letter and `width` hexadecimal digits. */
static void append_code(jinja_run *run, jinja_text *text, char letter, int width, int32_t code) {
    char buffer[16];
    (void)snprintf(buffer, sizeof buffer, "\\%c%0*x", letter, width, (unsigned)code);
    pln_jinja_spend(run, 2);
    append_word(run, text, buffer);
}

/* Appends a backslash and the letter that stands for `c`, if `c` is among `characters`. */
static bool append_short_escape(jinja_run *run, jinja_text *text, int32_t c, const char *characters,
                                const char *letters) {
    const char *found = c > 0 && c < 0x80 ? strchr(characters, c) : NULL;
    if (found)
        append_word(run, text, (const char[]){'\\', letters[found - characters], 0});
    return found != NULL;
}

static bool is_printable(int32_t c) {
    utf8proc_category_t category = utf8proc_category(c);
    return c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void append_python_string(jinja_run *run, jinja_text *text, jinja_string s) {
    bool doubled = memchr(s.bytes, '\'', s.length) && !memchr(s.bytes, '"', s.length);
    const char *quote = doubled ? "\"" : "'";
    append_word(run, text, quote);
    for (size_t at = 0; at < s.length && pln_jinja_spend(run, 1);) {
        size_t begin = at;
        int32_t c = pln_jinja_next_character(s, &at);
        if (append_short_escape(run, text, c, doubled ? "\\\n\r\t" : "\\\n\r\t'", "\\nrt'"))
            continue;
        if (is_printable(c))
            pln_jinja_append(run, text, substring(s, begin, at));
        else if (c < 0x100)
            append_code(run, text, 'x', 2, c);
        else
            append_code(run, text, c < 0x10000 ? 'u' : 'U', c < 0x10000 ? 4 : 8, c);
    }
    append_word(run, text, quote);
}

static void append_repr(jinja_run *run, jinja_text *text, jinja_value v);

static void append_python_items(jinja_run *run, jinja_text *text, jinja_list list, const char *open,
                                const char *close, bool keyed) {
    if (!pln_jinja_enter(run))
        return;
    append_word(run, text, open);
    for (size_t i = 0; i < list.count && pln_jinja_spend(run, 1); i++) {
        append_word(run, text, i == 0 ? "" : keyed && i % 2 ? ": " : ", ");
        append_repr(run, text, list.items[i]);
    }
    append_word(run, text, close);
    leave(run);
}

static void append_repr(jinja_run *run, jinja_text *text, jinja_value v) {
    switch (v.kind) {
    case JINJA_UNDEFINED:
        append_word(run, text, "Undefined");
        break;
    case JINJA_NONE:
        append_word(run, text, "None");
        break;
    case JINJA_BOOL:
        append_word(run, text, v.integer ? "True" : "False");
        break;
    case JINJA_INT:
    case JINJA_FLOAT:
        pln_jinja_append_number(run, text, v);
        break;
    case JINJA_STRING:
        append_python_string(run, text, v.string);
        break;
    case JINJA_LIST:
        append_python_items(run, text, v.list, "[", "]", false);
        break;
    case JINJA_TUPLE:
        append_python_items(run, text, v.list, "(", v.list.count == 1 ? ",)" : ")", false);
        break;
    case JINJA_DICT:
        append_python_items(run, text, v.list, "{", "}", true);
        break;
    case JINJA_NAMESPACE:
        append_python_items(run, text, *v.shared, "<Namespace {", "}>", true);
        break;
    default:
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, "cannot print %s", pln_jinja_type_name(v));
    }
}

jinja_string pln_jinja_repr(jinja_run *run, jinja_value v) {
    jinja_text text = {0};
    append_repr(run, &text, v);
    return finished(&text);
}

jinja_string pln_jinja_str(jinja_run *run, jinja_value v) {
    if (v.kind == JINJA_STRING)
        return v.string;
    return v.kind == JINJA_UNDEFINED ? string_of("") : pln_jinja_repr(run, v);
}

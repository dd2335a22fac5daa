/* Values as text: Python's str, repr and json.dumps. */
#include "text/template/value.h"

#include <math.h>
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

typedef struct json_writer {
    jinja_run *run;
    const jinja_json_style *style;
    jinja_text text;
    int level;
} json_writer;

static void write_string(json_writer *w, jinja_string s) {
    append_word(w->run, &w->text, "\"");
    for (size_t at = 0; at < s.length && pln_jinja_spend(w->run, 1);) {
        size_t begin = at;
        int32_t c = pln_jinja_next_character(s, &at);
        if (append_short_escape(w->run, &w->text, c, "\"\\\n\r\t\b\f", "\"\\nrtbf"))
            continue;
        if (c >= ' ' && (c <= '~' || !w->style->ascii)) {
            pln_jinja_append(w->run, &w->text, substring(s, begin, at));
        } else if (c < 0x10000) {
            append_code(w->run, &w->text, 'u', 4, c);
        } else {
            append_code(w->run, &w->text, 'u', 4, 0xd800 + ((c - 0x10000) >> 10));
            append_code(w->run, &w->text, 'u', 4, 0xdc00 + (c & 0x3ff));
        }
    }
    append_word(w->run, &w->text, "\"");
}

static void write_scalar(json_writer *w, jinja_value v) {
    if (v.kind == JINJA_NONE)
        append_word(w->run, &w->text, "null");
    else if (v.kind == JINJA_BOOL)
        append_word(w->run, &w->text, v.integer ? "true" : "false");
    else if (v.kind == JINJA_FLOAT && !isfinite(v.real))
        append_word(w->run, &w->text, v.real > 0 ? "Infinity" : v.real < 0 ? "-Infinity" : "NaN");
    else if (is_number(v))
        pln_jinja_append_number(w->run, &w->text, v);
    else
        pln_jinja_wrong_type(w->run, "make JSON of", v);
}

static void write_key(json_writer *w, jinja_value key) {
    if (key.kind == JINJA_STRING) {
        write_string(w, key.string);
    } else {
        append_word(w->run, &w->text, "\"");
        write_scalar(w, key);
        append_word(w->run, &w->text, "\"");
    }
    pln_jinja_append(w->run, &w->text, w->style->after_key);
}

static void break_line(json_writer *w) {
    if (!w->style->indent)
        return;
    append_word(w->run, &w->text, "\n");
    for (int i = 0; i < w->level && pln_jinja_spend(w->run, 1); i++)
        pln_jinja_append(w->run, &w->text, *w->style->indent);
}

static void write_value(json_writer *w, jinja_value v);

static void write_container(json_writer *w, jinja_value v) {
    bool keyed = v.kind == JINJA_DICT;
    jinja_list items = keyed ? pln_jinja_pairs(w->run, v.list) : v.list;
    if (keyed && w->style->sort_keys)
        items = pln_jinja_sort(w->run, items, pln_jinja_iterate(w->run, v), false);
    append_word(w->run, &w->text, keyed ? "{" : "[");
    w->level++;
    for (size_t i = 0; i < items.count && pln_jinja_spend(w->run, 1); i++) {
        if (i > 0)
            pln_jinja_append(w->run, &w->text, w->style->after_item);
        break_line(w);
        if (keyed)
            write_key(w, items.items[i].list.items[0]);
        write_value(w, keyed ? items.items[i].list.items[1] : items.items[i]);
    }
    w->level--;
    if (items.count)
        break_line(w);
    append_word(w->run, &w->text, keyed ? "}" : "]");
}

static void write_value(json_writer *w, jinja_value v) {
    if (!pln_jinja_enter(w->run))
        return;
    if (v.kind == JINJA_STRING)
        write_string(w, v.string);
    else if (v.kind == JINJA_LIST || v.kind == JINJA_TUPLE || v.kind == JINJA_DICT)
        write_container(w, v);
    else
        write_scalar(w, v);
    leave(w->run);
}

jinja_string pln_jinja_json(jinja_run *run, jinja_value v, const jinja_json_style *style) {
    json_writer writer = {.run = run, .style = style};
    write_value(&writer, v);
    return finished(&writer.text);
}

#include "support/json_writer.h"

#include "support/json_value.h"
#include "support/real.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

static const pln_json_style compact = {.after_item = {",", 1}, .after_key = {":", 1}};
const pln_json_style pln_json_spaced = {.after_item = {", ", 2}, .after_key = {": ", 2}};
const pln_json_style pln_json_indented = {{"  ", 2}, {",", 1}, .after_key = {": ", 2}};

static const pln_json_style *style_of(const pln_json_writer *w) {
    return w->style ? w->style : &compact;
}

static void append(pln_json_writer *w, const char *bytes, size_t size) {
    if (!w->status)
        w->status = pln_bytes_append(&w->text, bytes, size);
}

static void break_line(pln_json_writer *w) {
    pln_json_text indent = style_of(w)->indent;
    if (!indent.data)
        return;
    append(w, "\n", 1);
    for (int level = 0; level < w->depth; level++)
        append(w, indent.data, indent.size);
}

/* Writes what comes before a value. */
static void begin_value(pln_json_writer *w, const char *key) {
    if (w->depth > 0 && !w->has_key) {
        if (w->has_entry)
            append(w, style_of(w)->after_item.data, style_of(w)->after_item.size);
        break_line(w);
    }
    if (key) {
        append(w, "\"", 1);
        pln_json_put_characters(w, key, strlen(key));
        pln_json_close_key(w);
    }
    w->has_entry = true;
    w->has_key = false;
}

void pln_json_put_between(pln_json_writer *w, const char *text) {
    append(w, text, strlen(text));
}

void pln_json_put_written(pln_json_writer *w, const char *key, const char *json, size_t size) {
    begin_value(w, key);
    append(w, json, size);
}

static void put_word(pln_json_writer *w, const char *key, const char *word) {
    pln_json_put_written(w, key, word, strlen(word));
}

/* Containers */

static void open_container(pln_json_writer *w, const char *key, const char *bracket) {
    put_word(w, key, bracket);
    w->depth++;
    w->has_entry = false;
}

static void close_container(pln_json_writer *w, const char *bracket) {
    w->depth--;
    if (w->has_entry)
        break_line(w);
    append(w, bracket, 1);
    w->has_entry = true;
}

void pln_json_open_object(pln_json_writer *w, const char *key) {
    open_container(w, key, "{");
}

void pln_json_close_object(pln_json_writer *w) {
    close_container(w, "}");
}

void pln_json_open_array(pln_json_writer *w, const char *key) {
    open_container(w, key, "[");
}

void pln_json_close_array(pln_json_writer *w) {
    close_container(w, "]");
}

/* Strings */

static void append_escape(pln_json_writer *w, int32_t c) {
    static const char characters[7] = {'"', '\\', '\n', '\r', '\t', '\b', '\f'};
    const char *found = c < 0x80 ? memchr(characters, c, sizeof characters) : NULL;
    char text[24];
    if (found)
        (void)snprintf(text, sizeof text, "\\%c", "\"\\nrtbf"[found - characters]);
    else if (c < 0x10000)
        (void)snprintf(text, sizeof text, "\\u%04x", (unsigned)c);
    else
        (void)snprintf(text, sizeof text, "\\u%04x\\u%04x",
                       0xd800 + ((unsigned)(c - 0x10000) >> 10), 0xdc00 + ((unsigned)c & 0x3ff));
    append(w, text, strlen(text));
}

void pln_json_put_characters(pln_json_writer *w, const char *bytes, size_t size) {
    int32_t last_plain = style_of(w)->is_ascii ? '~' : INT32_MAX;
    size_t written = 0;
    for (size_t at = 0; at < size;) {
        int32_t c = (uint8_t)bytes[at];
        utf8proc_ssize_t length = c < 0x80 ? 1
                                           : utf8proc_iterate((const uint8_t *)bytes + at,
                                                              (utf8proc_ssize_t)(size - at), &c);
        size_t next = at + (length > 0 ? (size_t)length : 1);
        if (length < 0 || c < ' ' || c == '"' || c == '\\' || c > last_plain) {
            append(w, bytes + written, at - written);
            append_escape(w, length < 0 ? 0xFFFD : c);
            written = next;
        }
        at = next;
    }
    if (written < size)
        append(w, bytes + written, size - written);
}

void pln_json_open_string(pln_json_writer *w, const char *key) {
    put_word(w, key, "\"");
}

void pln_json_close_string(pln_json_writer *w) {
    append(w, "\"", 1);
}

void pln_json_close_key(pln_json_writer *w) {
    pln_json_close_string(w);
    append(w, style_of(w)->after_key.data, style_of(w)->after_key.size);
    w->has_key = true;
}

void pln_json_put_string(pln_json_writer *w, const char *key, const char *bytes, size_t size) {
    pln_json_open_string(w, key);
    pln_json_put_characters(w, bytes, size);
    pln_json_close_string(w);
}

void pln_json_put_text(pln_json_writer *w, const char *key, const char *text) {
    if (text)
        pln_json_put_string(w, key, text, strlen(text));
    else
        pln_json_put_null(w, key);
}

/* Words and numbers */

void pln_json_put_null(pln_json_writer *w, const char *key) {
    put_word(w, key, "null");
}

void pln_json_put_bool(pln_json_writer *w, const char *key, bool value) {
    put_word(w, key, value ? "true" : "false");
}

/* Without printf, because a server writes several for every token. */
void pln_json_put_integer(pln_json_writer *w, const char *key, int64_t value) {
    char text[20], *end = text + sizeof text, *first = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--first = '-';
    pln_json_put_written(w, key, first, (size_t)(end - first));
}

static void put_real(pln_json_writer *w, const char *key, double value, bool is_single) {
    char text[PLN_REAL_BYTES];
    if (isfinite(value)) {
        pln_spell_real(value, is_single, text);
        put_word(w, key, text);
    } else {
        put_word(w, key, style_of(w)->allows_nan ? pln_json_unreal_word(value) : "null");
    }
}

void pln_json_put_double(pln_json_writer *w, const char *key, double value) {
    put_real(w, key, value, false);
}

void pln_json_put_float(pln_json_writer *w, const char *key, float value) {
    put_real(w, key, value, true);
}

/* Trees */

static void put_entries(pln_json_writer *w, const char *key, const pln_json *container) {
    bool is_object = container->kind == PLN_JSON_OBJECT;
    open_container(w, key, is_object ? "{" : "[");
    for (size_t i = 0; i < container->count; i++)
        pln_json_put_value(w, container->entries[i].key, container->entries[i].value);
    close_container(w, is_object ? "}" : "]");
}

void pln_json_put_value(pln_json_writer *w, const char *key, const pln_json *value) {
    if (!value)
        pln_json_put_null(w, key);
    else if (value->kind == PLN_JSON_BOOL)
        pln_json_put_bool(w, key, value->integer != 0);
    else if (value->kind == PLN_JSON_INTEGER && !value->is_saturated)
        pln_json_put_integer(w, key, value->integer);
    else if (pln_json_is_number(value))
        put_word(w, key, value->text);
    else if (value->kind == PLN_JSON_STRING)
        pln_json_put_string(w, key, value->text, value->count);
    else
        put_entries(w, key, value);
}

pln_status pln_json_write(const pln_json *value, const pln_json_style *style, pln_bytes *text) {
    pln_json_writer w = {.style = style, .text = *text};
    pln_json_put_value(&w, NULL, value);
    *text = w.text;
    return w.status;
}

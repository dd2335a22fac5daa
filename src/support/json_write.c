/* JSON values as text. */
#include "support/json_value.h"
#include "support/try.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REAL_BYTES = 48 };

/* Returns what the text reads back as. */
static double spell_shortest(double value, bool is_single, char text[REAL_BYTES]) {
    char local[REAL_BYTES];
    for (int digits = 7; digits <= 17; digits++) {
        (void)snprintf(local, sizeof local, "%.*g", digits, value);
        if (is_single ? strtof(local, NULL) == (float)value : strtod(local, NULL) == value)
            break;
    }
    /* Those two agree on the host's decimal mark, which may be several bytes long. */
    size_t length = 0;
    for (const char *c = local; *c; c++) {
        if (strchr("0123456789e+-", *c))
            text[length++] = *c;
        else if (length > 0 && text[length - 1] != '.')
            text[length++] = '.';
    }
    text[length] = '\0';
    return strtod(local, NULL);
}

pln_json *pln_json_new_real(double value, bool is_single) {
    char digits[REAL_BYTES];
    const char *text = isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
    if (isfinite(value)) {
        value = spell_shortest(value, is_single, digits);
        text = digits;
    }
    pln_json *made = pln_json_new(PLN_JSON_REAL, text, strlen(text));
    if (made)
        made->real = value;
    return made;
}

static pln_status write_string(const char *bytes, size_t size, pln_bytes *text) {
    PLN_TRY(pln_bytes_append_byte(text, '"'));
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == '"' || bytes[i] == '\\')
            PLN_TRY(pln_bytes_append_byte(text, '\\'));
        PLN_TRY((uint8_t)bytes[i] < ' ' ? pln_bytes_printf(text, "\\u%04x", bytes[i])
                                        : pln_bytes_append_byte(text, bytes[i]));
    }
    return pln_bytes_append_byte(text, '"');
}

static pln_status write_value(const pln_json *value, int indent, pln_bytes *text);

static pln_status write_entries(const pln_json *container, const char brackets[2], int indent,
                                pln_bytes *text) {
    PLN_TRY(pln_bytes_append_byte(text, brackets[0]));
    for (size_t i = 0; i < container->count; i++) {
        const pln_json_entry *entry = &container->entries[i];
        PLN_TRY(pln_bytes_printf(text, "%s\n%*s", i ? "," : "", indent + 2, ""));
        if (entry->key) {
            PLN_TRY(write_string(entry->key, strlen(entry->key), text));
            PLN_TRY(pln_bytes_append_text(text, ": "));
        }
        PLN_TRY(write_value(entry->value, indent + 2, text));
    }
    if (container->count)
        PLN_TRY(pln_bytes_printf(text, "\n%*s", indent, ""));
    return pln_bytes_append_byte(text, brackets[1]);
}

static pln_status write_value(const pln_json *value, int indent, pln_bytes *text) {
    switch (pln_json_kind_of(value)) {
    case PLN_JSON_BOOL:
        return pln_bytes_append_text(text, value->integer ? "true" : "false");
    case PLN_JSON_INTEGER:
        return pln_bytes_printf(text, "%" PRId64, value->integer);
    case PLN_JSON_REAL:
        return pln_bytes_append_text(text, value->text);
    case PLN_JSON_STRING:
        return write_string(value->text, value->count, text);
    case PLN_JSON_ARRAY:
        return write_entries(value, "[]", indent, text);
    case PLN_JSON_OBJECT:
        return write_entries(value, "{}", indent, text);
    default:
        return pln_bytes_append_text(text, "null");
    }
}

pln_status pln_json_write(const pln_json *value, pln_bytes *text) {
    return write_value(value, 0, text);
}

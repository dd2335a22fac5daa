/* Text to JSON values. */
#include "support/file.h"
#include "support/json_scan.h"
#include "support/json_value.h"
#include "support/try.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A value of two bytes takes 64 once parsed, so a text's size alone is a poor bound. */
enum { MOST_OBJECTS = 1 << 17, MOST_MARKS = 1000000 };

/* Bounds the parsed size by counting the punctuation outside strings: one mark comes before each
 * key and each value. */
static pln_status check_counts(const char *text, size_t size, const char *name) {
    size_t objects = 0, marks = 0;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"') {
            for (i++; i < size && text[i] != '"'; i++)
                i += text[i] == '\\';
        } else {
            objects += text[i] == '{';
            marks += text[i] == '{' || text[i] == '[' || text[i] == ':' || text[i] == ',';
        }
    }
    if (objects > MOST_OBJECTS || marks > MOST_MARKS)
        return pln_fail(PLN_ERROR_LIMIT,
                        "%s: the JSON has more than %d objects or %d keys and values", name,
                        MOST_OBJECTS, MOST_MARKS);
    return PLN_OK;
}

static pln_status made(pln_json *new_value, pln_json **value) {
    *value = new_value;
    return new_value ? PLN_OK : PLN_ERROR_MEMORY;
}

/* These leave in *value, on failure too, whatever is to be freed. */
static pln_status read_value(pln_json_scanner *s, int depth, pln_json **value);

static pln_status read_number(pln_json_scanner *s, pln_json **value) {
    size_t start = s->at;
    if (!s->is_strict) {
        if (pln_json_accept_word(s, "nan"))
            return made(pln_json_new_real(NAN, false), value);
        bool is_negative = pln_json_accept(s, '-');
        if (pln_json_accept_word(s, "infinity"))
            return made(pln_json_new_real(is_negative ? -INFINITY : INFINITY, false), value);
        s->at = start;
    }
    pln_json_number number;
    PLN_TRY(pln_json_scan_number(s, &number));
    size_t spelled = number.is_real || number.is_saturated ? s->at - start : 0;
    pln_json_kind kind = number.is_real ? PLN_JSON_REAL : PLN_JSON_INTEGER;
    PLN_TRY(made(pln_json_new(kind, s->text + start, spelled), value));
    (*value)->is_saturated = number.is_saturated;
    if (number.is_real)
        (*value)->real = number.real;
    else
        (*value)->integer = number.integer;
    return PLN_OK;
}

static pln_status read_key(pln_json_scanner *s, char **key) {
    pln_json_text text;
    if (pln_json_peek(s) != '"')
        return pln_json_refuse(s, "expected a key in double quotes");
    PLN_TRY(pln_json_scan_string(s, &s->scratch, &text));
    if (memchr(text.data, 0, text.size)) /* cut short, it could pass for another */
        return pln_json_refuse(s, "a key holds a zero character");
    if (!pln_json_accept(s, ':'))
        return pln_json_refuse(s, "expected a colon");
    *key = strndup(text.data, text.size);
    return *key ? PLN_OK : pln_out_of_memory();
}

static pln_status index_object(pln_json_scanner *s, pln_json *object) {
    size_t written = object->count;
    PLN_TRY(pln_json_index(object));
    if (!s->is_strict || object->count == written)
        return PLN_OK;
    s->at--;
    return pln_json_refuse(s, "the object that ends here repeats a key");
}

static pln_status read_entries(pln_json_scanner *s, pln_json_kind kind, int depth,
                               pln_json **value) {
    if (depth == PLN_JSON_MAX_DEPTH)
        return pln_fail(PLN_ERROR_LIMIT, "the JSON nests more than %d deep", PLN_JSON_MAX_DEPTH);
    PLN_TRY(made(pln_json_new(kind, "", 0), value));
    pln_json *container = *value;
    bool is_object = kind == PLN_JSON_OBJECT;
    char end = is_object ? '}' : ']';
    for (bool is_parted = true; !pln_json_accept(s, end);) {
        if (!is_parted)
            return pln_json_refuse(s,
                                   is_object ? "expected a comma or }" : "expected a comma or ]");
        PLN_TRY(pln_json_append(container, (pln_json_entry){0}));
        pln_json_entry *entry = &container->entries[container->count - 1];
        if (is_object)
            PLN_TRY(read_key(s, &entry->key));
        PLN_TRY(read_value(s, depth + 1, &entry->value));
        is_parted = pln_json_accept(s, ',');
        if (is_parted && s->is_strict && pln_json_peek(s) == end)
            return pln_json_refuse(s, "a comma trails");
    }
    return is_object ? index_object(s, container) : PLN_OK;
}

static pln_status read_value(pln_json_scanner *s, int depth, pln_json **value) {
    if (pln_json_accept(s, '{'))
        return read_entries(s, PLN_JSON_OBJECT, depth, value);
    if (pln_json_accept(s, '['))
        return read_entries(s, PLN_JSON_ARRAY, depth, value);
    if (pln_json_peek(s) == '"') {
        pln_json_text text;
        PLN_TRY(pln_json_scan_string(s, &s->scratch, &text));
        return made(pln_json_new(PLN_JSON_STRING, text.data, text.size), value);
    }
    if (pln_json_accept_word(s, "true"))
        return made(pln_json_new_bool(true), value);
    if (pln_json_accept_word(s, "false"))
        return made(pln_json_new_bool(false), value);
    return pln_json_accept_word(s, "null") ? PLN_OK : read_number(s, value);
}

static pln_status read_text(pln_json_scanner *s, pln_json **value) {
    pln_json_peek(s);
    if (s->at == s->size)
        return pln_fail(PLN_ERROR_FORMAT, "invalid JSON: the text is empty");
    PLN_TRY(read_value(s, 0, value));
    pln_json_peek(s);
    return s->at == s->size ? PLN_OK : pln_json_refuse(s, "text after the end");
}

static pln_status parse(pln_json_scanner s, const char *name, pln_json **value) {
    *value = NULL;
    PLN_TRY(check_counts(s.text, s.size, name));
    if (s.size >= 3 && memcmp(s.text, "\xef\xbb\xbf", 3) == 0)
        s.at = 3;
    pln_status status = read_text(&s, value);
    pln_bytes_free(&s.scratch);
    if (status != PLN_OK) {
        pln_json_free(*value);
        *value = NULL;
    }
    return pln_in_context(status, name);
}

pln_status pln_json_parse(const char *text, size_t size, const char *name, pln_json **value) {
    return parse((pln_json_scanner){.text = text, .size = size}, name, value);
}

pln_status pln_json_parse_strict(const char *text, size_t size, const char *name,
                                 pln_json **value) {
    return parse((pln_json_scanner){.text = text, .size = size, .is_strict = true}, name, value);
}

pln_status pln_json_parse_object(const char *text, size_t size, const char *name,
                                 pln_json **object) {
    pln_status status = pln_json_parse(text, size, name, object);
    if (status != PLN_OK || pln_json_is(*object, PLN_JSON_OBJECT))
        return status;
    pln_json_free(*object);
    *object = NULL;
    return pln_fail(PLN_ERROR_FORMAT, "%s: the JSON is not an object", name);
}

pln_status pln_json_read_object(const char *path, size_t limit, pln_json **object) {
    *object = NULL;
    pln_bytes text = {0};
    pln_status status = pln_file_read_text(path, limit, &text);
    if (status == PLN_OK)
        status = pln_json_parse_object(text.data, text.size, path, object);
    pln_bytes_free(&text);
    return status;
}

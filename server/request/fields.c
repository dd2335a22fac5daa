#include "server/request/fields.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES_A_VALUE = 96 }; /* in a tree, beside its text */

static size_t count_values(const pln_json *value) {
    size_t count = 1;
    for (size_t i = 0; i < pln_json_length(value) + pln_json_member_count(value); i++)
        count += count_values(pln_json_at(value, i));
    return count;
}

bool server_parse_body(server_fields *f, const char *text, size_t size) {
    if (!server_check(f->error, pln_json_parse_strict(text, size, "the body", &f->body), NULL) ||
        !server_hold(f->allowance, count_values(f->body) * BYTES_A_VALUE, f->error))
        return false;
    return pln_json_is(f->body, PLN_JSON_OBJECT) ||
           server_fail(f->error, 400, NULL, "the body must be a JSON object");
}

static bool is_among(const char *key, const char *const *keys, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return false;
}

static bool is_known(const server_fields *f, const pln_json *object, const char *key) {
    for (size_t i = 0; i < f->known_count; i++)
        if (f->known[i].object == object && strcmp(f->known[i].key, key) == 0)
            return true;
    return false;
}

bool server_refuse_unknown(server_fields *f, const char *const *ignored, size_t ignored_count) {
    for (size_t n = 0; n <= f->settings_count; n++) {
        const pln_json *object = n ? f->settings[n - 1] : f->body;
        for (size_t i = 0; i < pln_json_member_count(object) && !f->error->status; i++) {
            const char *key = pln_json_key_at(object, i);
            if (pln_json_at(object, i) && !is_known(f, object, key) &&
                !is_among(key, ignored, ignored_count))
                server_refuse(
                    f->error, key,
                    "this field is unknown here (if it is harmless, start the server with "
                    "--ignore-field)");
        }
    }
    return !f->error->status;
}

const pln_json *server_field(server_fields *f, const pln_json *object, const char *key) {
    const pln_json *value = pln_json_get(object, key);
    bool is_checked = object == f->body;
    for (size_t i = 0; i < f->settings_count; i++)
        is_checked |= object == f->settings[i];
    if (value && is_checked && f->known_count < SERVER_MAX_KNOWN_FIELDS)
        f->known[f->known_count++] = (server_known_field){object, key};
    return value;
}

const pln_json *server_field_of(server_fields *f, const pln_json *object, const char *key,
                                pln_json_kind kind) {
    static const char *const names[] = {[PLN_JSON_BOOL] = "true or false",
                                        [PLN_JSON_STRING] = "a string",
                                        [PLN_JSON_ARRAY] = "a list",
                                        [PLN_JSON_OBJECT] = "an object"};
    const pln_json *value = server_field(f, object, key);
    if (!value || pln_json_is(value, kind))
        return value;
    server_refuse(f->error, key, "must be %s", names[kind]);
    return NULL;
}

const pln_json *server_needed(server_fields *f, const pln_json *object, const char *key,
                              pln_json_kind kind) {
    const pln_json *value = server_field_of(f, object, key, kind);
    if (!value)
        server_refuse(f->error, key, "this field is required");
    return value;
}

const pln_json *server_checked_object(server_fields *f, const char *key) {
    const pln_json *object = server_field_of(f, f->body, key, PLN_JSON_OBJECT);
    if (object && f->settings_count < SERVER_MAX_SETTINGS)
        f->settings[f->settings_count++] = object;
    return object;
}

const char *server_item_text(server_fields *f, const pln_json *item, const char *key) {
    const char *text = pln_json_as_text(item);
    if (text && strlen(text) == pln_json_text_size(item))
        return text;
    server_refuse(f->error, key, text ? "may not hold a zero character" : "must hold strings");
    return "";
}

const char *server_text(server_fields *f, const pln_json *object, const char *key) {
    const pln_json *value = server_field_of(f, object, key, PLN_JSON_STRING);
    return value ? server_item_text(f, value, key) : NULL;
}

const char *server_needed_text(server_fields *f, const pln_json *object, const char *key) {
    return server_item_text(f, server_needed(f, object, key, PLN_JSON_STRING), key);
}

bool server_flag(server_fields *f, const pln_json *object, const char *key, bool absent) {
    const pln_json *value = server_field_of(f, object, key, PLN_JSON_BOOL);
    return value ? pln_json_is_true(value) : absent;
}

int64_t server_integer(server_fields *f, const pln_json *object, const char *key, int64_t least,
                       int64_t most, int64_t absent) {
    int64_t integer = absent;
    if (server_field(f, object, key) && pln_json_get_integer(object, key, least, most, &integer))
        server_refuse(f->error, key, "must be an integer from %" PRId64 " to %" PRId64, least,
                      most);
    return integer;
}

double server_number(server_fields *f, const pln_json *object, const char *key, double least,
                     double most, double absent) {
    const pln_json *value = server_field(f, object, key);
    double number = pln_json_as_number(value);
    if (pln_json_is_number(value) && number >= least && number <= most)
        return number;
    if (value)
        server_refuse(f->error, key, "must be a number from %g to %g", least, most);
    return absent;
}

int server_word(server_fields *f, const pln_json *object, const char *key, const char *const *words,
                int absent) {
    const char *word = server_text(f, object, key);
    if (!word)
        return absent;
    for (int i = 0; words[i]; i++)
        if (strcmp(word, words[i]) == 0)
            return i;
    char allowed[256] = "";
    for (int i = 0; words[i]; i++)
        (void)snprintf(allowed + strlen(allowed), sizeof allowed - strlen(allowed), "%s%s",
                       i ? ", " : "", words[i]);
    server_refuse(f->error, key, "\"%.60s\" is not supported here; use one of: %s", word, allowed);
    return absent;
}

void server_ignore(server_fields *f, const char *const *keys) {
    for (; *keys; keys++)
        server_field(f, f->body, *keys);
}

static bool is_spelled(server_fields *f, const pln_json *value, const char *json) {
    char *end;
    if (pln_json_is_number(value))
        return pln_json_as_number(value) == (double)strtol(json, &end, 10) && !*end;
    pln_bytes text = {0};
    bool is_same = server_check(f->error, pln_json_write(value, NULL, &text), NULL) &&
                   strcmp(text.data, json) == 0;
    pln_bytes_free(&text);
    return is_same;
}

void server_refuse_unsupported(server_fields *f, const server_unsupported *table) {
    for (; table->key; table++) {
        const pln_json *value = server_field(f, f->body, table->key);
        if (value && !is_spelled(f, value, table->neutral))
            server_refuse(f->error, table->key, "this is not supported, and may only be %s",
                          table->neutral);
    }
}

int32_t *server_token_ids(server_fields *f, const pln_json *list, const char *key, int vocabulary) {
    int32_t *ids = server_allocate(f->error, pln_json_length(list), sizeof *ids);
    for (size_t i = 0; ids && i < pln_json_length(list); i++) {
        const pln_json *id = pln_json_at(list, i);
        ids[i] = pln_json_as_int(id);
        if (!pln_json_is(id, PLN_JSON_INTEGER) || ids[i] < 0 || ids[i] >= vocabulary) {
            server_refuse(f->error, key, "item %zu is no token id from 0 to %d", i, vocabulary - 1);
            free(ids);
            return NULL;
        }
    }
    return ids;
}

static bool is_one_input(const pln_json *inputs) {
    return !pln_json_is(inputs, PLN_JSON_ARRAY) || pln_json_is_number(pln_json_at(inputs, 0));
}

size_t server_input_count(const pln_json *inputs) {
    return is_one_input(inputs) ? inputs != NULL : pln_json_length(inputs);
}

const pln_json *server_input_at(const pln_json *inputs, size_t index) {
    return is_one_input(inputs) ? inputs : pln_json_at(inputs, index);
}

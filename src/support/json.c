#include "support/json.h"

#include "support/file.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

/* json-c takes about 800 bytes for an empty object, so a small text could fill the memory,
 * and take seconds to refuse. */
enum { MOST_OBJECTS = 1 << 17, MOST_MARKS = 1000000 };

/* Bounds the parsed size by counting the punctuation outside strings: one mark comes before each
 * key and each value. */
pln_status pln_json_count(const char *text, size_t size, const char *name, pln_json_tally *tally) {
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"') {
            for (i++; i < size && text[i] != '"'; i++)
                i += text[i] == '\\';
        } else if (text[i] == '\'' || text[i] == '/') {
            /* json-c would take these as strings and comments, which can hide a quote. */
            return pln_fail(PLN_ERROR_FORMAT, "%s: invalid JSON at byte %zu: unexpected character",
                            name, i);
        } else {
            tally->objects += text[i] == '{';
            tally->marks += text[i] == '{' || text[i] == '[' || text[i] == ':' || text[i] == ',';
        }
    }
    if (tally->objects > MOST_OBJECTS || tally->marks > MOST_MARKS)
        return pln_fail(PLN_ERROR_LIMIT,
                        "%s: the JSON has more than %d objects or %d keys and values", name,
                        MOST_OBJECTS, MOST_MARKS);
    return PLN_OK;
}

static bool is_blank(const char *text, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (text[i] != ' ' && text[i] != '\t' && text[i] != '\r' && text[i] != '\n')
            return false;
    }
    return true;
}

static pln_status run_tokener(json_tokener *tokener, const char *text, size_t size,
                              const char *name, json_object **value) {
    *value = json_tokener_parse_ex(tokener, text, (int)size);
    size_t end = json_tokener_get_parse_end(tokener);
    /* A number at the very end is not complete until the tokener sees a zero byte. */
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        *value = json_tokener_parse_ex(tokener, "", 1);

    enum json_tokener_error error = json_tokener_get_error(tokener);
    if (error == json_tokener_error_depth)
        return pln_fail(PLN_ERROR_LIMIT, "%s: the JSON nests more than %d deep", name,
                        PLN_JSON_MAX_DEPTH);
    if (error != json_tokener_success)
        return pln_fail(PLN_ERROR_FORMAT, "%s: invalid JSON at byte %zu: %s", name, end,
                        json_tokener_error_desc(error));
    if (end < size && !is_blank(text + end, size - end))
        return pln_fail(PLN_ERROR_FORMAT, "%s: invalid JSON at byte %zu: text after the end", name,
                        end);
    return PLN_OK;
}

pln_status pln_json_parse(const char *text, size_t size, const char *name, json_object **value) {
    *value = NULL;
    if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0) {
        text += 3;
        size -= 3;
    }
    if (size >= INT_MAX)
        return pln_fail(PLN_ERROR_LIMIT, "%s: the JSON is longer than 2 GB", name);
    if (is_blank(text, size))
        return pln_fail(PLN_ERROR_FORMAT, "%s: invalid JSON: the text is empty", name);
    pln_status status = pln_json_count(text, size, name, &(pln_json_tally){0});
    if (status != PLN_OK)
        return status;

    json_tokener *tokener = json_tokener_new_ex(PLN_JSON_MAX_DEPTH);
    if (!tokener)
        return pln_out_of_memory();
    status = run_tokener(tokener, text, size, name, value);
    json_tokener_free(tokener);
    if (status != PLN_OK) {
        json_object_put(*value);
        *value = NULL;
    }
    return status;
}

pln_status pln_json_parse_object(const char *text, size_t size, const char *name,
                                 json_object **object) {
    pln_status status = pln_json_parse(text, size, name, object);
    if (status != PLN_OK || json_object_is_type(*object, json_type_object))
        return status;
    json_object_put(*object);
    *object = NULL;
    return pln_fail(PLN_ERROR_FORMAT, "%s: the JSON is not an object", name);
}

pln_status pln_json_read_object(const char *path, size_t limit, json_object **object) {
    *object = NULL;
    pln_buffer text = {0};
    pln_status status = pln_file_read_text(path, limit, &text);
    if (status == PLN_OK)
        status = pln_json_parse_object(text.data, text.size, path, object);
    pln_buffer_free(&text);
    return status;
}

json_object *pln_json_get(const json_object *object, const char *key) {
    json_object *member = NULL;
    return json_object_object_get_ex(object, key, &member) ? member : NULL;
}

static json_object *member_of_type(const json_object *object, const char *key, json_type type) {
    json_object *member = pln_json_get(object, key);
    return json_object_is_type(member, type) ? member : NULL;
}

json_object *pln_json_object(const json_object *object, const char *key) {
    return member_of_type(object, key, json_type_object);
}

json_object *pln_json_array(const json_object *object, const char *key) {
    return member_of_type(object, key, json_type_array);
}

const char *pln_json_string(const json_object *object, const char *key) {
    return json_object_get_string(member_of_type(object, key, json_type_string));
}

size_t pln_json_length(const json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

/* Configs write some integers as 4096.0. */
static bool is_whole(const json_object *value) {
    if (!json_object_is_type(value, json_type_double))
        return json_object_is_type(value, json_type_int);
    double number = json_object_get_double(value);
    return fabs(number) < 0x1p53 && number == (double)(int64_t)number;
}

pln_status pln_json_get_integer(const json_object *object, const char *key, int64_t least,
                                int64_t most, int64_t *value) {
    const json_object *member = pln_json_get(object, key);
    if (!member)
        return PLN_OK;
    if (!is_whole(member))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be an integer", key);
    int64_t integer = json_object_get_int64(member);
    if (integer < least || integer > most)
        return pln_fail(PLN_ERROR_FORMAT,
                        "%s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64, key, integer,
                        least, most);
    *value = integer;
    return PLN_OK;
}

pln_status pln_json_get_number(const json_object *object, const char *key, double *value) {
    const json_object *member = pln_json_get(object, key);
    if (!member)
        return PLN_OK;
    bool numeric =
        json_object_is_type(member, json_type_int) || json_object_is_type(member, json_type_double);
    if (!numeric || !isfinite(json_object_get_double(member)))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be a finite number", key);
    *value = json_object_get_double(member);
    return PLN_OK;
}

pln_status pln_json_get_bool(const json_object *object, const char *key, bool *value) {
    const json_object *member = pln_json_get(object, key);
    if (!member)
        return PLN_OK;
    if (!json_object_is_type(member, json_type_boolean))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be true or false", key);
    *value = json_object_get_boolean(member);
    return PLN_OK;
}

pln_status pln_json_get_string(const json_object *object, const char *key, const char **value) {
    json_object *member = pln_json_get(object, key);
    if (!member)
        return PLN_OK;
    if (!json_object_is_type(member, json_type_string))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be a string", key);
    *value = json_object_get_string(member);
    return PLN_OK;
}

pln_status pln_json_set(json_object *object, const char *key, json_object *value) {
    if (value && json_object_object_add(object, key, value) == 0)
        return PLN_OK;
    json_object_put(value);
    return pln_out_of_memory();
}

pln_status pln_json_push(json_object *array, json_object *value) {
    if (value && json_object_array_add(array, value) == 0)
        return PLN_OK;
    json_object_put(value);
    return pln_out_of_memory();
}

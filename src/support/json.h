/* JSON as Python writes it, through json-c. Release a parsed value with json_object_put. */
#ifndef PLANISH_SUPPORT_JSON_H
#define PLANISH_SUPPORT_JSON_H

#include <planish/base.h>

#include <json-c/json.h>

enum { PLN_JSON_MAX_DEPTH = 64 };

typedef struct pln_json_tally {
    size_t objects, marks;
} pln_json_tally;

/* Adds a text to the tally, and fails once that passes what one text may hold. Parsing does this
 * for each text alone; call it first to make several share the limits. */
pln_status pln_json_count(const char *text, size_t size, const char *name, pln_json_tally *tally);

/* Parses one value, with or without a byte-order mark. Infinity and NaN are numbers, and an integer
 * beyond 64 bits saturates. `name` stands for the text in messages. JSON's null is NULL. */
pln_status pln_json_parse(const char *text, size_t size, const char *name, json_object **value);

/* The same for a text, or a file of at most `limit` bytes, that must hold an object. */
pln_status pln_json_parse_object(const char *text, size_t size, const char *name,
                                 json_object **object);
pln_status pln_json_read_object(const char *path, size_t limit, json_object **object);

/* A member, or NULL if it is absent or null, or if `object` is NULL or no object. */
json_object *pln_json_get(const json_object *object, const char *key);

/* Lenient getters: NULL also for a member of another type. */
json_object *pln_json_object(const json_object *object, const char *key);
json_object *pln_json_array(const json_object *object, const char *key);
const char *pln_json_string(const json_object *object, const char *key);

/* 0 for what is no array. */
size_t pln_json_length(const json_object *array);

/* Strict getters. An absent or null member leaves *value, the default, alone. One of another type,
 * or outside [least, most], is an error that names the key; the caller adds the file. */
pln_status pln_json_get_integer(const json_object *object, const char *key, int64_t least,
                                int64_t most, int64_t *value);
pln_status pln_json_get_number(const json_object *object, const char *key, double *value);
pln_status pln_json_get_bool(const json_object *object, const char *key, bool *value);
pln_status pln_json_get_string(const json_object *object, const char *key, const char **value);

/* Add a value that was just made, and take it over even on failure. NULL means that making it ran
 * out of memory. */
pln_status pln_json_set(json_object *object, const char *key, json_object *value);
pln_status pln_json_push(json_object *array, json_object *value);

#endif

/* JSON as trees; json_writer.h writes it. The common C libraries will not do: they refuse NaN, or
 * crash or drop members when an allocation fails.
 *
 * JSON's null is NULL, and whatever reads a value takes NULL, or a value of another kind. */
#ifndef PLANISH_SUPPORT_JSON_H
#define PLANISH_SUPPORT_JSON_H

#include "support/bytes.h"

enum { PLN_JSON_MAX_DEPTH = 64 };

typedef enum pln_json_kind {
    PLN_JSON_NULL,
    PLN_JSON_BOOL,
    PLN_JSON_INTEGER,
    PLN_JSON_REAL,
    PLN_JSON_STRING,
    PLN_JSON_ARRAY,
    PLN_JSON_OBJECT,
} pln_json_kind;

typedef struct pln_json pln_json;

typedef struct pln_json_text {
    const char *data;
    size_t size;
} pln_json_text;

void pln_json_free(pln_json *value);

/* Parsing */

/* Parses one value, with or without a byte-order mark. Infinity and NaN are numbers, an integer
 * beyond 64 bits saturates, a comma may trail, and a repeated key takes its last value. `name`
 * stands for the text in messages. */
pln_status pln_json_parse(const char *text, size_t size, const char *name, pln_json **value);

/* For what comes from a network: RFC 8259 and no more. Strings are UTF-8 with no bare control
 * character, and no key is repeated. A lone surrogate still reads as U+FFFD, because JavaScript
 * writes one wherever it cuts a string inside a character. */
pln_status pln_json_parse_strict(const char *text, size_t size, const char *name, pln_json **value);

/* As pln_json_parse, for a text, or a file of at most `limit` bytes, that must hold an object. */
pln_status pln_json_parse_object(const char *text, size_t size, const char *name,
                                 pln_json **object);
pln_status pln_json_read_object(const char *path, size_t limit, pln_json **object);

/* Reading a value */

pln_json_kind pln_json_kind_of(const pln_json *value);

static inline bool pln_json_is(const pln_json *value, pln_json_kind kind) {
    return pln_json_kind_of(value) == kind;
}

static inline bool pln_json_is_number(const pln_json *value) {
    return pln_json_is(value, PLN_JSON_INTEGER) || pln_json_is(value, PLN_JSON_REAL);
}

/* A number or a bool as these types, cut to their range; 0 for anything else. */
int64_t pln_json_as_integer(const pln_json *value);
int32_t pln_json_as_int(const pln_json *value);
double pln_json_as_number(const pln_json *value);

/* Whether an integer was beyond 64 bits. */
bool pln_json_is_saturated(const pln_json *value);

/* As in Python: false for null, zero and what is empty. */
bool pln_json_is_true(const pln_json *value);

/* A string's bytes, which may hold a zero and end with one; else NULL and 0. */
const char *pln_json_as_text(const pln_json *value);
size_t pln_json_text_size(const pln_json *value);

/* The items of an array, or the members of an object, in their order; else 0. */
size_t pln_json_length(const pln_json *array);
size_t pln_json_member_count(const pln_json *object);

/* An item or a member's value, and a member's key; NULL beyond the last. */
pln_json *pln_json_at(const pln_json *container, size_t index);
const char *pln_json_key_at(const pln_json *object, size_t index);

/* Reading a member */

/* NULL if it is absent or null; pln_json_has tells which. */
pln_json *pln_json_get(const pln_json *object, const char *key);
bool pln_json_has(const pln_json *object, const char *key);

/* Lenient getters: NULL also for a member of another kind. */
pln_json *pln_json_object(const pln_json *object, const char *key);
pln_json *pln_json_array(const pln_json *object, const char *key);
const char *pln_json_string(const pln_json *object, const char *key);

/* Strict getters. An absent or null member leaves *value, the default, alone. One of another kind,
 * or outside [least, most], is an error that names the key; the caller adds the file. */
pln_status pln_json_get_integer(const pln_json *object, const char *key, int64_t least,
                                int64_t most, int64_t *value);
pln_status pln_json_get_number(const pln_json *object, const char *key, double *value);
pln_status pln_json_get_bool(const pln_json *object, const char *key, bool *value);
pln_status pln_json_get_string(const pln_json *object, const char *key, const char **value);

/* Building */

/* These give NULL, with the message set, if memory runs out. A real is rounded to the fewest digits
 * that tell it from its neighbours, as a float if `is_single`. */
pln_json *pln_json_new_bool(bool value);
pln_json *pln_json_new_integer(int64_t value);
pln_json *pln_json_new_real(double value, bool is_single);
pln_json *pln_json_new_string(const char *text);
pln_json *pln_json_new_array(void);
pln_json *pln_json_new_object(void);
pln_json *pln_json_copy(const pln_json *value); /* not of null */

/* Add a value that was just made, and take it over even on failure. NULL means that making it ran
 * out of memory. Setting sorts the keys again, so it is for small objects. */
pln_status pln_json_set(pln_json *object, const char *key, pln_json *value);
pln_status pln_json_push(pln_json *array, pln_json *value);

#endif

/* Reading a request's fields. A field that is null counts as absent. One that is wrong fails the
 * request by name, and reads as absent, so a dialect reads straight through and checks nothing. */
#ifndef SERVER_FIELDS_H
#define SERVER_FIELDS_H

#include "server/request/limits.h"
#include "support/json_writer.h"

enum { SERVER_MAX_KNOWN_FIELDS = 96, SERVER_MAX_SETTINGS = 4 };

typedef struct server_known_field {
    const pln_json *object;
    const char *key;
} server_known_field;

/* Set `error` and `allowance`, parse, and free `body` afterwards. */
typedef struct server_fields {
    server_error *error;
    server_allowance *allowance;
    pln_json *body;
    const pln_json *settings[SERVER_MAX_SETTINGS];
    server_known_field known[SERVER_MAX_KNOWN_FIELDS]; /* those that a dialect has asked for */
    size_t settings_count, known_count;
} server_fields;

bool server_parse_body(server_fields *f, const char *text, size_t size);

/* Refuses any field of the body or its settings that was not asked for and is not in `ignored`,
 * since it might have changed the answer. */
bool server_refuse_unknown(server_fields *f, const char *const *ignored, size_t ignored_count);

/* `object` is the body or anything inside it, and may be NULL. */
const pln_json *server_field(server_fields *f, const pln_json *object, const char *key);
const pln_json *server_field_of(server_fields *f, const pln_json *object, const char *key,
                                pln_json_kind kind);
const pln_json *server_needed(server_fields *f, const pln_json *object, const char *key,
                              pln_json_kind kind);

/* An object of the body, or NULL, whose own fields must be asked for too. */
const pln_json *server_checked_object(server_fields *f, const char *key);

/* A string with no zero character. The first gives NULL if it is absent; the second gives "". */
const char *server_text(server_fields *f, const pln_json *object, const char *key);
const char *server_needed_text(server_fields *f, const pln_json *object, const char *key);

/* The same for an item of the list `key`. */
const char *server_item_text(server_fields *f, const pln_json *item, const char *key);

bool server_flag(server_fields *f, const pln_json *object, const char *key, bool absent);
int64_t server_integer(server_fields *f, const pln_json *object, const char *key, int64_t least,
                       int64_t most, int64_t absent);
double server_number(server_fields *f, const pln_json *object, const char *key, double least,
                     double most, double absent);

/* Lists of names end with NULL. Gives the index of the field's word among them. */
int server_word(server_fields *f, const pln_json *object, const char *key, const char *const *words,
                int absent);

/* Fields of the body that cannot change the answer. */
void server_ignore(server_fields *f, const char *const *keys);

/* Fields of the body that are not supported, each with the JSON of the value that asks for
 * nothing. The table ends with {0}. */
typedef struct server_unsupported {
    const char *key, *neutral;
} server_unsupported;

void server_refuse_unsupported(server_fields *f, const server_unsupported *table);

/* A list of token ids below `vocabulary`, which the caller frees; NULL on failure. */
int32_t *server_token_ids(server_fields *f, const pln_json *list, const char *key, int vocabulary);

/* For a field that is one input or a list of them, where an input is a text or a list of ids. */
size_t server_input_count(const pln_json *inputs);
const pln_json *server_input_at(const pln_json *inputs, size_t index);

#endif

/* Writing JSON as it comes, with no tree. The first failure sticks, so check `status` once, at the
 * end:
 *
 *     pln_json_writer w = {0};
 *     pln_json_open_object(&w, NULL);
 *     pln_json_put_text(&w, "name", name);
 *     pln_json_close_object(&w);
 *     ... w.status, w.text ...
 *     pln_bytes_free(&w.text);
 *
 * `key` is NULL for an array's item and for the outermost value. Bytes that are not UTF-8 are
 * written as U+FFFD. */
#ifndef PLANISH_SUPPORT_JSON_WRITER_H
#define PLANISH_SUPPORT_JSON_WRITER_H

#include "support/json.h"

/* The arguments of Python's json.dumps. */
typedef struct pln_json_style {
    pln_json_text indent; /* with no data, everything is on one line */
    pln_json_text after_item, after_key;
    bool is_ascii;
    bool allows_nan; /* and Infinity; otherwise they are written as null */
} pln_json_style;

/* Python's default, and its indent=2. */
extern const pln_json_style pln_json_spaced, pln_json_indented;

typedef struct pln_json_writer {
    const pln_json_style *style; /* NULL for no white space */
    pln_bytes text;              /* the caller may empty it between calls */
    pln_status status;
    int depth;
    bool has_entry, has_key; /* the open container, and its latest member */
} pln_json_writer;

void pln_json_open_object(pln_json_writer *w, const char *key);
void pln_json_close_object(pln_json_writer *w);
void pln_json_open_array(pln_json_writer *w, const char *key);
void pln_json_close_array(pln_json_writer *w);

void pln_json_put_null(pln_json_writer *w, const char *key);
void pln_json_put_bool(pln_json_writer *w, const char *key, bool value);
void pln_json_put_integer(pln_json_writer *w, const char *key, int64_t value);

/* In the fewest digits that read back as the same double, or float. */
void pln_json_put_double(pln_json_writer *w, const char *key, double value);
void pln_json_put_float(pln_json_writer *w, const char *key, float value);

/* A NULL `text` is written as null. */
void pln_json_put_text(pln_json_writer *w, const char *key, const char *text);
void pln_json_put_string(pln_json_writer *w, const char *key, const char *bytes, size_t size);

/* A string in parts, each of whole characters. Closed as a key, it names the value that is next
 * put, whose own `key` is NULL. */
void pln_json_open_string(pln_json_writer *w, const char *key);
void pln_json_put_characters(pln_json_writer *w, const char *bytes, size_t size);
void pln_json_close_string(pln_json_writer *w);
void pln_json_close_key(pln_json_writer *w);

/* A tree, whose numbers keep their spelling; and a value that is JSON already. */
void pln_json_put_value(pln_json_writer *w, const char *key, const pln_json *value);
void pln_json_put_written(pln_json_writer *w, const char *key, const char *json, size_t size);

/* Text between outermost values, such as a newline. */
void pln_json_put_between(pln_json_writer *w, const char *text);

/* Appends a whole tree to `text`. */
pln_status pln_json_write(const pln_json *value, const pln_json_style *style, pln_bytes *text);

#endif

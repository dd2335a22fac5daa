/* The inside of a JSON value, for the files that make and write them. */
#ifndef PLANISH_SUPPORT_JSON_VALUE_H
#define PLANISH_SUPPORT_JSON_VALUE_H

#include "support/json.h"

typedef struct pln_json_entry {
    char *key; /* NULL in an array */
    pln_json *value;
} pln_json_entry;

struct pln_json {
    pln_json_kind kind;
    bool is_saturated;
    size_t count; /* of entries, or of the bytes of `text` */
    union {
        int64_t integer; /* or a bool */
        double real;
        pln_json_entry *entries; /* room for a power of two of them */
    };
    pln_json_entry **by_key; /* an object's entries, sorted */
    char text[];             /* a string, or a real or a saturated integer as it is written */
};

/* A value that is all zeros but for its kind and text; NULL, with the message set, on failure. */
pln_json *pln_json_new(pln_json_kind kind, const char *text, size_t size);

/* Takes the entry over, even on failure. An object must then be indexed before it is read. */
pln_status pln_json_append(pln_json *container, pln_json_entry entry);

/* Sorts an object's keys. A repeated one keeps its first place and its last value. */
pln_status pln_json_index(pln_json *object);

/* Python's word for a value that is not finite. */
const char *pln_json_unreal_word(double value);

#endif

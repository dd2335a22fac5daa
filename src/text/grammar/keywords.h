/* What can be told of a JSON Schema without making terms for it. */
#ifndef PLANISH_TEXT_GRAMMAR_KEYWORDS_H
#define PLANISH_TEXT_GRAMMAR_KEYWORDS_H

#include "support/json.h"

/* Sets of types are sums of these. "number" is the two kinds of number together. */
enum {
    PLN_TYPE_NULL = 1,
    PLN_TYPE_BOOLEAN = 2,
    PLN_TYPE_INTEGER = 4,
    PLN_TYPE_FRACTION = 8,
    PLN_TYPE_STRING = 16,
    PLN_TYPE_ARRAY = 32,
    PLN_TYPE_OBJECT = 64,
    PLN_TYPE_NUMBER = PLN_TYPE_INTEGER | PLN_TYPE_FRACTION,
    PLN_TYPE_CONTAINER = PLN_TYPE_ARRAY | PLN_TYPE_OBJECT,
    PLN_TYPE_ANY = 127,
};

/* Refuses a keyword that is not enforced, or whose value is of the wrong kind. *has_own_rules says
 * whether any asks something of the value itself, and not only through other schemas. */
pln_status pln_schema_check(const pln_json *schema, bool *has_own_rules, size_t *work);

typedef struct pln_keyword_use {
    unsigned about; /* the types of the values that can break it */
    bool is_plain;  /* a bound, a pattern or a list, whose opposite can be enforced too */
} pln_keyword_use;

pln_keyword_use pln_keyword_use_of(const char *keyword);

/* The schemas of an array's first items. Before draft 2020-12 they were a list under "items". */
const pln_json *pln_schema_tuple(const pln_json *schema);

unsigned pln_type_of(const pln_json *value);

/* The one value of a schema's "const", or else those of its "enum". */
size_t pln_listed_count(const pln_json *listing);
const pln_json *pln_listed_at(const pln_json *listing, size_t index);

/* What the schema's own "type" allows. */
unsigned pln_schema_own_types(const pln_json *schema);

/* At least the types that a valid value can have; or its member can, unless `key` is NULL. */
unsigned pln_schema_types(const pln_json *root, const pln_json *schema, const char *key);

/* Whether both schemas list their values, and none is in both lists. */
bool pln_schema_constants_differ(const pln_json *root, const pln_json *a, const pln_json *b,
                                 size_t *work);

/* Whether no value can satisfy two of a "oneOf"'s branches, so that it is as good as "anyOf".
 * That may hold only for objects that have a member *tag, which is otherwise NULL. It adds
 * what finding out cost to *work. */
bool pln_schema_excludes_overlap(const pln_json *root, const pln_json *branches, const char **tag,
                                 size_t *work);

#endif

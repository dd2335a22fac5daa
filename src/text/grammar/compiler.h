/* Compiling a schema: what its files share.
 *
 * A value must satisfy several schemas at once, which "allOf", "$ref" and the like bring together.
 * Rather than merge them into one, the compiler keeps a list of these demands, and asks each what
 * it says of a length, a member or an item. A list that comes up again within itself is a rule. */
#ifndef PLANISH_TEXT_GRAMMAR_COMPILER_H
#define PLANISH_TEXT_GRAMMAR_COMPILER_H

#include "text/grammar/derive.h"
#include "text/grammar/keywords.h"
#include "text/grammar/schema.h"

/* One of the three is set. */
typedef struct pln_demand {
    const pln_json *schema;   /* its own keywords; its links have been followed */
    const pln_json *branches; /* one of these */
    const char *member;       /* an object has this one */
} pln_demand;

/* A stretch of the compiler's stack of demands. */
typedef struct pln_demands {
    size_t first, count;
} pln_demands;

/* Where a value stands. */
typedef struct pln_place {
    const pln_notation *notation;
    unsigned types;
    unsigned lookalikes; /* a string without quotes must not read as a value of these types */
} pln_place;

enum { PLN_SCHEMA_BUCKETS = 1024 };

typedef struct pln_schema_compiler {
    pln_terms *terms;
    const pln_json *root;
    pln_bytes stack;    /* of pln_demand */
    int depth, nesting; /* of calls, and of objects and arrays */
    bool has_said_where;
    const char *impossible; /* the latest required property that no value can fill */

    pln_bytes results, result_demands;
    size_t buckets[PLN_SCHEMA_BUCKETS];
} pln_schema_compiler;

static inline pln_demand pln_demand_at(const pln_schema_compiler *c, pln_demands list, size_t i) {
    return ((const pln_demand *)c->stack.data)[list.first + i];
}

/* A keyword's value in one of the demands, or NULL. */
static inline const pln_json *pln_keyword(const pln_schema_compiler *c, pln_demands list, size_t i,
                                          const char *keyword) {
    return pln_json_get(pln_demand_at(c, list, i).schema, keyword);
}

/* To compile a value: start a list, add its schemas, and give it to pln_schema_value, which drops
 * it. A NULL schema is JSON's null, which is none. */
pln_demands pln_demands_start(const pln_schema_compiler *c);
void pln_demands_add(pln_schema_compiler *c, pln_demands *list, const pln_json *schema);
pln_term pln_schema_value(pln_schema_compiler *c, pln_demands list, pln_place place);

/* The tightest of the demands' bounds on a count. */
typedef struct pln_counts {
    uint32_t least, most;
} pln_counts;

pln_counts pln_demands_counts(pln_schema_compiler *c, pln_demands list, const char *least,
                              const char *most);

/* Strings that hold a match, with the pattern named in any failure. */
pln_term pln_schema_pattern(pln_schema_compiler *c, pln_spelling spelling, pln_substring pattern);

/* The values of one type. The lists hold no branches. */
pln_term pln_schema_number(pln_schema_compiler *c, pln_demands list, unsigned types);
pln_term pln_schema_string(pln_schema_compiler *c, pln_demands list, pln_place place);
pln_term pln_schema_array(pln_schema_compiler *c, pln_demands list, const pln_notation *notation);
pln_term pln_schema_object(pln_schema_compiler *c, pln_demands list, const pln_notation *notation);

/* One value. */
pln_term pln_schema_literal(pln_terms *terms, const pln_json *value, const pln_notation *notation);

#endif

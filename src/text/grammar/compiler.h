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

#include <string.h>

/* What a demand asks of a value. One about members or items is met by any value of another type. */
typedef enum pln_demand_kind {
    PLN_FOLLOWS,        /* the schema's own keywords; its links have been followed */
    PLN_HAS_MEMBER,     /* `name` */
    PLN_LACKS_MEMBER,   /* `name` */
    PLN_BREAKS_KEYWORD, /* the schema's plain keyword `name` */
    PLN_BREAKS_MEMBER,  /* it has the member `name`, which breaks the schema */
    PLN_BREAKS_ITEM,    /* likewise for the item `index` */

    /* These can be met in several ways. */
    PLN_ANY_OF,  /* `schema` is a list */
    PLN_ONE_OF,  /* likewise */
    PLN_IF,      /* the schema's "if", "then" and "else" */
    PLN_DEPENDS, /* with the member `name`, it follows the schema, or has a list's members */
    PLN_NOT,     /* as PLN_BREAKS, where the keyword stands */
    PLN_BREAKS,  /* the schema */
    PLN_AVOIDS,  /* the same, for another branch of a "oneOf" */
} pln_demand_kind;

typedef struct pln_demand {
    pln_demand_kind kind;
    const pln_json *schema;
    const char *name;
    const pln_json *owner; /* the nearest schema that led here and speaks of what is unevaluated */
    size_t index;
} pln_demand;

static inline bool pln_is_same_demand(pln_demand a, pln_demand b) {
    return a.kind == b.kind && a.schema == b.schema && a.name == b.name && a.owner == b.owner &&
           a.index == b.index;
}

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
    const char *impossible;  /* the latest required property that no value can fill */
    const char *unbreakable; /* the latest keyword that a value had no way to break */

    pln_bytes results, result_demands;
    size_t buckets[PLN_SCHEMA_BUCKETS];
} pln_schema_compiler;

static inline pln_demand pln_demand_at(const pln_schema_compiler *c, pln_demands list, size_t i) {
    return ((const pln_demand *)c->stack.data)[list.first + i];
}

/* The schema that one of the demands follows, or NULL; and a keyword's value in it. */
static inline const pln_json *pln_followed(const pln_schema_compiler *c, pln_demands list,
                                           size_t i) {
    return pln_demand_at(c, list, i).kind == PLN_FOLLOWS ? pln_demand_at(c, list, i).schema : NULL;
}

static inline const pln_json *pln_keyword(const pln_schema_compiler *c, pln_demands list, size_t i,
                                          const char *keyword) {
    return pln_json_get(pln_followed(c, list, i), keyword);
}

static inline bool pln_breaks(pln_demand demand, const char *keyword) {
    return demand.kind == PLN_BREAKS_KEYWORD && strcmp(demand.name, keyword) == 0;
}

/* demands.c. To compile a value: start a list, add its schemas, and give it to pln_schema_value,
 * which drops it. A NULL schema is JSON's null, which is none. */

pln_demands pln_demands_start(const pln_schema_compiler *c);
void pln_demands_push(pln_schema_compiler *c, pln_demands *list, pln_demand demand);
void pln_demands_add_for(pln_schema_compiler *c, pln_demands *list, const pln_json *schema,
                         const pln_json *owner);

static inline void pln_demands_add(pln_schema_compiler *c, pln_demands *list,
                                   const pln_json *schema) {
    pln_demands_add_for(c, list, schema, NULL);
}

/* These fail the compiler, and give false or NULL, if they must. Undo a descent with `depth--`. */
bool pln_demands_check(pln_schema_compiler *c, const pln_json *schema, bool *has_own_rules);
const pln_json *pln_demands_referent(pln_schema_compiler *c, const char *reference);
bool pln_demands_descend(pln_schema_compiler *c);

/* The other files */

pln_term pln_schema_value(pln_schema_compiler *c, pln_demands list, pln_place place);

/* The same, by each way to meet one of the demands. */
pln_term pln_schema_choice(pln_schema_compiler *c, pln_demands list, size_t index, pln_place place);

/* The tightest of the demands' bounds on a count. */
typedef struct pln_counts {
    uint32_t least, most;
} pln_counts;

pln_counts pln_demands_counts(pln_schema_compiler *c, pln_demands list, const char *least,
                              const char *most);

/* Strings that hold a match, with the pattern named in any failure. */
pln_term pln_schema_pattern(pln_schema_compiler *c, pln_spelling spelling, pln_substring pattern);

/* The values of one type. The lists hold no choices. */
pln_term pln_schema_number(pln_schema_compiler *c, pln_demands list, unsigned types);
pln_term pln_schema_string(pln_schema_compiler *c, pln_demands list, pln_place place);
pln_term pln_schema_array(pln_schema_compiler *c, pln_demands list, const pln_notation *notation);
pln_term pln_schema_object(pln_schema_compiler *c, pln_demands list, const pln_notation *notation);

/* The scalars that an "enum" or a "const" lists, in every spelling. */
pln_term pln_schema_unwanted(pln_terms *terms, pln_demand broken, const pln_notation *notation);

/* Scalars in one spelling each, so that two of them are equal only if their texts are. */
pln_term pln_schema_one_spelling(pln_terms *terms, const pln_notation *notation);

/* One value. */
pln_term pln_schema_literal(pln_terms *terms, const pln_json *value, const pln_notation *notation);

#endif

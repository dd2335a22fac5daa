#include "text/grammar/keywords.h"

#include "text/grammar/references.h"

#include <math.h>
#include <string.h>

enum { MAX_DEPTH = 32, MAX_VISITS = 4096, MAX_COMPARISONS = 1 << 22 };

enum { SCHEMA = PLN_TYPE_OBJECT | PLN_TYPE_BOOLEAN, COUNT = PLN_TYPE_INTEGER };

typedef enum role { LINK, RULE } role;

/* A LINK only brings in other schemas. */
static const struct {
    const char *name;
    role role;
    unsigned types; /* of its own value */
    pln_keyword_use use;
} keywords[] = {
    {"type", RULE, PLN_TYPE_STRING | PLN_TYPE_ARRAY, {PLN_TYPE_ANY, true}},
    {"enum", RULE, PLN_TYPE_ARRAY, {PLN_TYPE_ANY, true}},
    {"const", RULE, PLN_TYPE_ANY, {PLN_TYPE_ANY, true}},
    {"properties", RULE, PLN_TYPE_OBJECT, {PLN_TYPE_OBJECT, false}},
    {"patternProperties", RULE, PLN_TYPE_OBJECT, {PLN_TYPE_OBJECT, false}},
    {"required", RULE, PLN_TYPE_ARRAY, {PLN_TYPE_OBJECT, false}},
    {"additionalProperties", RULE, SCHEMA, {PLN_TYPE_OBJECT, false}},
    {"unevaluatedProperties", RULE, SCHEMA, {PLN_TYPE_OBJECT, false}},
    {"propertyNames", RULE, SCHEMA, {PLN_TYPE_OBJECT, false}},
    {"minProperties", RULE, COUNT, {PLN_TYPE_OBJECT, true}},
    {"maxProperties", RULE, COUNT, {PLN_TYPE_OBJECT, true}},
    {"items", RULE, SCHEMA | PLN_TYPE_ARRAY, {PLN_TYPE_ARRAY, false}},
    {"prefixItems", RULE, PLN_TYPE_ARRAY, {PLN_TYPE_ARRAY, false}},
    {"additionalItems", RULE, SCHEMA, {PLN_TYPE_ARRAY, false}},
    {"unevaluatedItems", RULE, SCHEMA, {PLN_TYPE_ARRAY, false}},
    {"minItems", RULE, COUNT, {PLN_TYPE_ARRAY, true}},
    {"maxItems", RULE, COUNT, {PLN_TYPE_ARRAY, true}},
    {"uniqueItems", RULE, PLN_TYPE_BOOLEAN, {PLN_TYPE_ARRAY, false}},
    {"minLength", RULE, COUNT, {PLN_TYPE_STRING, true}},
    {"maxLength", RULE, COUNT, {PLN_TYPE_STRING, true}},
    {"pattern", RULE, PLN_TYPE_STRING, {PLN_TYPE_STRING, true}},
    {"format", RULE, PLN_TYPE_STRING, {PLN_TYPE_STRING, false}},
    {"minimum", RULE, PLN_TYPE_NUMBER, {PLN_TYPE_NUMBER, true}},
    {"maximum", RULE, PLN_TYPE_NUMBER, {PLN_TYPE_NUMBER, true}},
    {"exclusiveMinimum", RULE, PLN_TYPE_NUMBER | PLN_TYPE_BOOLEAN, {PLN_TYPE_NUMBER, true}},
    {"exclusiveMaximum", RULE, PLN_TYPE_NUMBER | PLN_TYPE_BOOLEAN, {PLN_TYPE_NUMBER, true}},
    {"multipleOf", RULE, PLN_TYPE_NUMBER, {PLN_TYPE_NUMBER, true}},
    /* Pydantic leaves its own names on a field that has a validator, or is a union. */
    {"ge", RULE, PLN_TYPE_NUMBER, {PLN_TYPE_NUMBER, false}},
    {"le", RULE, PLN_TYPE_NUMBER, {PLN_TYPE_NUMBER, false}},
    {"gt", RULE, PLN_TYPE_NUMBER, {PLN_TYPE_NUMBER, false}},
    {"lt", RULE, PLN_TYPE_NUMBER, {PLN_TYPE_NUMBER, false}},
    {"multiple_of", RULE, PLN_TYPE_NUMBER, {PLN_TYPE_NUMBER, false}},
    {"$ref", LINK, PLN_TYPE_STRING, {PLN_TYPE_ANY, false}},
    {"allOf", LINK, PLN_TYPE_ARRAY, {PLN_TYPE_ANY, false}},
    {"anyOf", LINK, PLN_TYPE_ARRAY, {PLN_TYPE_ANY, false}},
    {"oneOf", LINK, PLN_TYPE_ARRAY, {PLN_TYPE_ANY, false}},
    {"not", LINK, SCHEMA, {PLN_TYPE_ANY, false}},
    {"if", LINK, SCHEMA, {PLN_TYPE_ANY, false}},
    {"then", LINK, SCHEMA, {PLN_TYPE_ANY, false}},
    {"else", LINK, SCHEMA, {PLN_TYPE_ANY, false}},
    {"dependentRequired", LINK, PLN_TYPE_OBJECT, {PLN_TYPE_OBJECT, false}},
    {"dependentSchemas", LINK, PLN_TYPE_OBJECT, {PLN_TYPE_OBJECT, false}},
    {"dependencies", LINK, PLN_TYPE_OBJECT, {PLN_TYPE_OBJECT, false}},
};

enum { KEYWORDS = sizeof keywords / sizeof *keywords };

/* These ask nothing of a value. */
static const char *const notes[] = {"$schema",
                                    "$id",
                                    "id",
                                    "$anchor",
                                    "$defs",
                                    "definitions",
                                    "$comment",
                                    "title",
                                    "description",
                                    "default",
                                    "examples",
                                    "example",
                                    "deprecated",
                                    "readOnly",
                                    "writeOnly",
                                    "contentEncoding",
                                    "contentMediaType",
                                    "contentSchema",
                                    "discriminator",
                                    "nullable",
                                    "externalDocs",
                                    "markdownDescription",
                                    "errorMessage",
                                    "enumNames",
                                    "enumDescriptions",
                                    "propertyOrdering"};

static size_t find_keyword(const char *name) {
    size_t k = 0;
    while (k < KEYWORDS && strcmp(name, keywords[k].name) != 0)
        k++;
    return k;
}

static bool is_note(const char *name) {
    for (size_t i = 0; i < sizeof notes / sizeof *notes; i++)
        if (strcmp(name, notes[i]) == 0)
            return true;
    return strncmp(name, "x-", 2) == 0;
}

pln_keyword_use pln_keyword_use_of(const char *keyword) {
    const size_t k = find_keyword(keyword);
    return k < KEYWORDS ? keywords[k].use : (pln_keyword_use){0};
}

const pln_json *pln_schema_tuple(const pln_json *schema) {
    const pln_json *items = pln_json_array(schema, "items");
    return items ? items : pln_json_array(schema, "prefixItems");
}

unsigned pln_type_of(const pln_json *value) {
    static const unsigned types[] = {
        [PLN_JSON_NULL] = PLN_TYPE_NULL,       [PLN_JSON_BOOL] = PLN_TYPE_BOOLEAN,
        [PLN_JSON_INTEGER] = PLN_TYPE_INTEGER, [PLN_JSON_REAL] = PLN_TYPE_INTEGER,
        [PLN_JSON_STRING] = PLN_TYPE_STRING,   [PLN_JSON_ARRAY] = PLN_TYPE_ARRAY,
        [PLN_JSON_OBJECT] = PLN_TYPE_OBJECT,
    };
    double number = pln_json_as_number(value);
    return number != floor(number) ? PLN_TYPE_FRACTION : types[pln_json_kind_of(value)];
}

static unsigned type_named(const pln_json *name) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", PLN_TYPE_NULL},       {"boolean", PLN_TYPE_BOOLEAN},
                 {"integer", PLN_TYPE_INTEGER}, {"number", PLN_TYPE_NUMBER},
                 {"string", PLN_TYPE_STRING},   {"array", PLN_TYPE_ARRAY},
                 {"object", PLN_TYPE_OBJECT}};
    for (size_t i = 0; pln_json_as_text(name) && i < sizeof names / sizeof *names; i++)
        if (strcmp(pln_json_as_text(name), names[i].name) == 0)
            return names[i].types;
    return 0;
}

unsigned pln_schema_own_types(const pln_json *schema) {
    const pln_json *type = pln_json_get(schema, "type");
    unsigned types = type ? type_named(type) : PLN_TYPE_ANY;
    for (size_t i = 0; i < pln_json_length(type); i++)
        types |= type_named(pln_json_at(type, i));
    return types;
}

static bool holds_only_names(const pln_json *list, size_t *work) {
    for (size_t i = 0; i < pln_json_length(list); i++, ++*work) {
        const char *text = pln_json_as_text(pln_json_at(list, i));
        if (!text || strlen(text) != pln_json_text_size(pln_json_at(list, i)))
            return false;
    }
    return true;
}

static bool is_well_formed(const char *key, const pln_json *value, unsigned types, size_t *work) {
    if (!(pln_type_of(value) & types) || (types == COUNT && pln_json_as_number(value) < 0))
        return false;
    if (strcmp(key, "required") == 0)
        return holds_only_names(value, work);
    for (size_t i = 0; strncmp(key, "depend", 6) == 0 && i < pln_json_member_count(value); i++)
        if (!holds_only_names(pln_json_at(value, i), work))
            return false;
    const bool is_type = strcmp(key, "type") == 0;
    for (size_t i = 0; is_type && i < pln_json_length(value); i++, ++*work)
        if (!type_named(pln_json_at(value, i)))
            return false;
    return !is_type || pln_json_is(value, PLN_JSON_ARRAY) || type_named(value);
}

pln_status pln_schema_check(const pln_json *schema, bool *has_own_rules, size_t *work) {
    *has_own_rules = false;
    for (size_t i = 0; i < pln_json_member_count(schema); i++) {
        const char *key = pln_json_key_at(schema, i);
        const size_t k = find_keyword(key);
        if (k == KEYWORDS && is_note(key))
            continue;
        if (k == KEYWORDS)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "the keyword \"%.80s\" cannot be enforced", key);
        if (!is_well_formed(key, pln_json_at(schema, i), keywords[k].types, work))
            return pln_fail(PLN_ERROR_FORMAT, "the value of \"%s\" is not valid", key);
        *has_own_rules |= keywords[k].role == RULE;
    }
    return PLN_OK;
}

static const pln_json *referent(const pln_json *root, const pln_json *schema) {
    const char *reference = pln_json_string(schema, "$ref");
    return reference ? pln_schema_resolve(root, reference) : NULL;
}

/* Giving up is safe, since any type is never too few. */
typedef struct type_search {
    const pln_json *root;
    int visits, depth;
} type_search;

static unsigned types_of(type_search *s, const pln_json *schema, const char *key);

static unsigned direct_types(type_search *s, const pln_json *schema, const char *key) {
    if (key) {
        const pln_json *member = pln_json_get(pln_json_get(schema, "properties"), key);
        if (!member && !pln_json_has(schema, "patternProperties"))
            member = pln_json_get(schema, "additionalProperties");
        return types_of(s, member, NULL);
    }
    const pln_json *values = pln_json_array(schema, "enum");
    unsigned listed = values ? 0 : PLN_TYPE_ANY;
    for (size_t i = 0; i < pln_json_length(values); i++)
        listed |= pln_type_of(pln_json_at(values, i));
    s->visits += (int)(pln_json_length(values) / 16);
    if (pln_json_has(schema, "const"))
        listed &= pln_type_of(pln_json_get(schema, "const"));
    return listed & pln_schema_own_types(schema);
}

static unsigned types_of_any(type_search *s, const pln_json *branches, const char *key) {
    unsigned types = branches ? 0 : PLN_TYPE_ANY;
    for (size_t i = 0; i < pln_json_length(branches) && types != PLN_TYPE_ANY; i++)
        types |= types_of(s, pln_json_at(branches, i), key);
    return types;
}

static unsigned types_of(type_search *s, const pln_json *schema, const char *key) {
    if (pln_json_is(schema, PLN_JSON_BOOL) && !pln_json_is_true(schema))
        return 0;
    if (!schema || s->depth == MAX_DEPTH || ++s->visits > MAX_VISITS)
        return PLN_TYPE_ANY;
    s->depth++;
    unsigned types = direct_types(s, schema, key) & types_of(s, referent(s->root, schema), key) &
                     types_of_any(s, pln_json_array(schema, "anyOf"), key) &
                     types_of_any(s, pln_json_array(schema, "oneOf"), key);
    const pln_json *all = pln_json_array(schema, "allOf");
    for (size_t i = 0; i < pln_json_length(all) && s->visits <= MAX_VISITS; i++)
        types &= types_of(s, pln_json_at(all, i), key);
    s->depth--;
    /* OpenAPI's way to allow null, which transformers uses for a tool's optional argument. */
    return !key && pln_json_is_true(pln_json_get(schema, "nullable")) ? types | PLN_TYPE_NULL
                                                                      : types;
}

unsigned pln_schema_types(const pln_json *root, const pln_json *schema, const char *key) {
    return types_of(&(type_search){.root = root}, schema, key);
}

/* The first of a schema and those that it refers to which has either keyword. */
static const pln_json *holder(const pln_json *root, const pln_json *schema, const char *keyword,
                              const char *other) {
    for (int depth = 0; schema && depth < MAX_DEPTH; depth++, schema = referent(root, schema))
        if (pln_json_has(schema, keyword) || pln_json_has(schema, other))
            return schema;
    return NULL;
}

static const pln_json *properties_of(const pln_json *root, const pln_json *schema) {
    return pln_json_get(holder(root, schema, "properties", "properties"), "properties");
}

/* The schema whose "const" or "enum" lists a branch's values, or those of its member `tag`. */
static const pln_json *listing_of(const pln_json *root, const pln_json *branch, const char *tag) {
    return holder(root, tag ? pln_json_get(properties_of(root, branch), tag) : branch, "const",
                  "enum");
}

size_t pln_listed_count(const pln_json *listing) {
    return pln_json_has(listing, "const") ? 1 : pln_json_length(pln_json_get(listing, "enum"));
}

const pln_json *pln_listed_at(const pln_json *listing, size_t index) {
    return pln_json_has(listing, "const") ? pln_json_get(listing, "const")
                                          : pln_json_at(pln_json_get(listing, "enum"), index);
}

static bool surely_differ(const pln_json *a, const pln_json *b) {
    if (pln_type_of(a) != pln_type_of(b))
        return true;
    if (pln_json_is(a, PLN_JSON_STRING))
        return strcmp(pln_json_as_text(a), pln_json_as_text(b)) != 0;
    return pln_json_as_number(a) != pln_json_as_number(b);
}

typedef struct overlap_search {
    const pln_json *root, *branches;
    long effort;
} overlap_search;

static bool lists_differ(overlap_search *s, const pln_json *a, const pln_json *b, const char *tag) {
    a = listing_of(s->root, a, tag);
    b = listing_of(s->root, b, tag);
    for (size_t i = 0; i < pln_listed_count(a); i++)
        for (size_t j = 0; j < pln_listed_count(b); j++)
            if (--s->effort < 0 || !surely_differ(pln_listed_at(a, i), pln_listed_at(b, j)))
                return false;
    return a && b;
}

bool pln_schema_constants_differ(const pln_json *root, const pln_json *a, const pln_json *b,
                                 size_t *work) {
    overlap_search s = {root, NULL, MAX_COMPARISONS};
    const bool differ = lists_differ(&s, a, b, NULL);
    *work += (size_t)(MAX_COMPARISONS - s.effort);
    return differ;
}

static unsigned branch_types(overlap_search *s, const pln_json *branch) {
    type_search search = {.root = s->root};
    unsigned types = types_of(&search, branch, NULL);
    s->effort -= 8 * search.visits;
    return types;
}

static bool all_differ(overlap_search *s, const char *tag) {
    for (size_t i = 0; i < pln_json_length(s->branches); i++) {
        const pln_json *a = pln_json_at(s->branches, i);
        const unsigned types = branch_types(s, a);
        for (size_t j = 0; j < i; j++) {
            const pln_json *b = pln_json_at(s->branches, j);
            const unsigned shared = types & branch_types(s, b);
            bool differ = !shared || lists_differ(s, a, b, NULL) ||
                          (tag && shared == PLN_TYPE_OBJECT && lists_differ(s, a, b, tag));
            if (!differ || --s->effort < 0)
                return false;
        }
    }
    return true;
}

bool pln_schema_excludes_overlap(const pln_json *root, const pln_json *branches, const char **tag,
                                 size_t *work) {
    overlap_search s = {root, branches, MAX_COMPARISONS};
    const pln_json *properties = NULL;
    for (size_t i = 0; !properties && i < pln_json_length(branches); i++)
        properties = properties_of(root, pln_json_at(branches, i));
    bool differ = all_differ(&s, *tag = NULL);
    for (size_t i = 0; !differ && i < pln_json_member_count(properties) && s.effort > 0; i++)
        differ = all_differ(&s, *tag = pln_json_key_at(properties, i));
    *work += (size_t)(MAX_COMPARISONS - s.effort);
    return differ;
}

/* From a list of demands to a term: trying each type, and finding recursion. */
#include "text/grammar/compiler.h"

#include "text/grammar/regex.h"

/* A list that has been compiled for a place, or is being. */
typedef struct result {
    pln_demands list; /* in result_demands */
    pln_place place;
    pln_term term; /* until it is done, its rule, if it has come up again */
    bool is_done;
    int nesting;
    size_t next; /* in its bucket, from 1 */
} result;

void pln_notation_json(pln_terms *terms, pln_notation *notation) {
    pln_term space = pln_regex_whole(terms, PLN_SPELL_UTF8, pln_substring_of(" ?|\\n[ \\t]{0,40}"));
    *notation = (pln_notation){
        .null = pln_term_text(terms, "null"),
        .yes = pln_term_text(terms, "true"),
        .no = pln_term_text(terms, "false"),
        .spelling = PLN_SPELL_JSON,
        .quote = pln_term_text(terms, "\""),
        .strings = PLN_ANYTHING,
        .open = pln_term_text(terms, "{"),
        .first = space,
        .between = pln_term_then(terms, pln_term_text(terms, ","), space),
        .colon = pln_regex_whole(terms, PLN_SPELL_UTF8, pln_substring_of(": ?")),
        .after = PLN_EMPTY,
        .close = pln_term_then(terms, space, pln_term_text(terms, "}")),
        .open_array = pln_term_text(terms, "["),
        .close_array = pln_term_then(terms, space, pln_term_text(terms, "]")),
        .keys = notation,
        .members = notation,
        .items = notation,
    };
}

static pln_term scalars_of(pln_schema_compiler *c, pln_demands list, pln_place place) {
    pln_terms *terms = c->terms;
    const pln_notation *notation = place.notation;
    const size_t mark = pln_terms_mark(terms);
    if (place.types & PLN_TYPE_NULL)
        pln_terms_push(terms, notation->null);
    if (place.types & PLN_TYPE_BOOLEAN)
        pln_terms_push(terms, pln_term_or(terms, notation->yes, notation->no));
    if (place.types & PLN_TYPE_NUMBER)
        pln_terms_push(terms, pln_schema_number(c, list, place.types));
    if (place.types & PLN_TYPE_STRING)
        pln_terms_push(terms, pln_schema_string(c, list, place));
    return pln_term_union(terms, mark);
}

static pln_term containers_of(pln_schema_compiler *c, pln_demands list, pln_place place) {
    pln_term arrays = PLN_NOTHING, objects = PLN_NOTHING;
    c->nesting++;
    if (place.types & PLN_TYPE_ARRAY)
        arrays = pln_schema_array(c, list, place.notation);
    if (place.types & PLN_TYPE_OBJECT)
        objects = pln_schema_object(c, list, place.notation);
    c->nesting--;
    return pln_term_or(c->terms, arrays, objects);
}

/* The values that a schema's "enum" and "const" allow, if it has either; else PLN_ANYTHING. */
static pln_term listed_values(pln_terms *terms, const pln_json *schema, pln_place *place) {
    pln_term allowed = PLN_ANYTHING;
    const pln_json *values = pln_json_array(schema, "enum");
    if (values) {
        const size_t mark = pln_terms_mark(terms);
        unsigned types = 0;
        for (size_t i = 0; i < pln_json_length(values) && terms->status == PLN_OK; i++) {
            types |= pln_type_of(pln_json_at(values, i));
            pln_terms_push(terms,
                           pln_schema_literal(terms, pln_json_at(values, i), place->notation));
        }
        allowed = pln_term_union(terms, mark);
        place->types &= types;
    }
    if (!pln_json_has(schema, "const"))
        return allowed;
    const pln_json *value = pln_json_get(schema, "const");
    place->types &= pln_type_of(value);
    return pln_term_and(terms, allowed, pln_schema_literal(terms, value, place->notation));
}

/* An array or an object in an "enum" is tried against the other keywords now, once. An intersection
 * that lasted might come to hold itself, through a rule, and its search would have no end. */
static pln_term listed_containers(pln_terms *terms, const pln_json *listing, pln_term listed,
                                  pln_term containers, const pln_notation *notation) {
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; containers != PLN_NOTHING && i < pln_listed_count(listing); i++) {
        const pln_term literal = pln_schema_literal(terms, pln_listed_at(listing, i), notation);
        if (pln_terms_overlap(terms, literal, listed) &&
            pln_terms_overlap(terms, literal, containers))
            pln_terms_push(terms, literal);
    }
    return pln_term_union(terms, mark);
}

/* A schema is broken last, when most is known of the value. Gives the count if there is no choice.
 */
static size_t next_choice(const pln_schema_compiler *c, pln_demands list) {
    size_t breaking = list.count;
    for (size_t i = list.count; i-- > 0;)
        breaking = pln_demand_at(c, list, i).kind >= PLN_BREAKS ? i : breaking;
    for (size_t i = 0; i < list.count; i++)
        if (pln_demand_at(c, list, i).kind >= PLN_ANY_OF &&
            pln_demand_at(c, list, i).kind < PLN_BREAKS)
            return i;
    return breaking;
}

static pln_term compile(pln_schema_compiler *c, pln_demands list, pln_place place) {
    pln_terms *terms = c->terms;
    for (size_t i = 0; i < list.count; i++) {
        const pln_json *schema = pln_followed(c, list, i);
        place.types &= pln_json_is(schema, PLN_JSON_BOOL) ? 0 : pln_schema_own_types(schema);
    }
    if (!place.types)
        return PLN_NOTHING;
    const size_t choice = next_choice(c, list);
    if (choice < list.count)
        return pln_schema_choice(c, list, choice, place);
    pln_term listed = PLN_ANYTHING;
    const pln_json *listing = NULL;
    for (size_t i = 0; i < list.count; i++) {
        const pln_demand demand = pln_demand_at(c, list, i);
        const pln_json *schema = pln_followed(c, list, i);
        listed = pln_term_and(terms, listed, listed_values(terms, schema, &place));
        listing = pln_listed_count(schema) > 0 ? schema : listing;
        if (pln_breaks(demand, "enum") || pln_breaks(demand, "const"))
            listed = pln_term_and(
                terms, listed,
                pln_term_not(terms, pln_schema_unwanted(terms, demand, place.notation)));
    }
    const pln_term scalars =
        pln_term_trim(terms, pln_term_and(terms, listed, scalars_of(c, list, place)));
    pln_term containers = containers_of(c, list, place);
    if (listing)
        containers = listed_containers(terms, listing, listed, containers, place.notation);
    return pln_term_or(terms, scalars, containers);
}

static result *result_at(const pln_schema_compiler *c, size_t number) {
    return (result *)c->results.data + number - 1;
}

static bool is_result_for(const pln_schema_compiler *c, const result *r, pln_demands list,
                          pln_place place) {
    if (r->list.count != list.count || r->place.notation != place.notation ||
        r->place.types != place.types || r->place.lookalikes != place.lookalikes)
        return false;
    for (size_t i = 0; i < list.count; i++)
        if (!pln_is_same_demand(((const pln_demand *)c->result_demands.data)[r->list.first + i],
                                pln_demand_at(c, list, i)))
            return false;
    return true;
}

static size_t *bucket_of(pln_schema_compiler *c, pln_demands list) {
    uint64_t hash = 0;
    for (size_t i = 0; i < list.count; i++) {
        pln_demand d = pln_demand_at(c, list, i);
        hash = (hash + (uintptr_t)d.schema + (uintptr_t)d.name + d.kind) * 0x9E3779B97F4A7C15u;
    }
    return &c->buckets[(hash >> 40) % PLN_SCHEMA_BUCKETS];
}

static pln_term recall(pln_schema_compiler *c, result *r) {
    if (!r->is_done && r->nesting == c->nesting)
        return pln_terms_fail(c->terms, PLN_ERROR_FORMAT, "a \"$ref\" runs in a circle");
    if (!r->is_done && !r->term)
        r->term = pln_term_rule(c->terms);
    return r->term;
}

static pln_term compile_once(pln_schema_compiler *c, pln_demands list, pln_place place) {
    size_t *bucket = bucket_of(c, list);
    for (size_t number = *bucket; number; number = result_at(c, number)->next)
        if (pln_terms_spend(c->terms, 1) && is_result_for(c, result_at(c, number), list, place))
            return recall(c, result_at(c, number));

    result fresh = {.list = {c->result_demands.size / sizeof(pln_demand), list.count},
                    .place = place,
                    .nesting = c->nesting,
                    .next = *bucket};
    for (size_t i = 0; i < list.count; i++) {
        pln_demand demand = pln_demand_at(c, list, i);
        pln_terms_append(c->terms, &c->result_demands, &demand, sizeof demand);
    }
    if (!pln_terms_spend(c->terms, 64 + 8 * list.count) ||
        !pln_terms_append(c->terms, &c->results, &fresh, sizeof fresh))
        return PLN_NOTHING;
    const size_t number = *bucket = c->results.size / sizeof fresh;
    const pln_term term = compile(c, list, place);
    result *r = result_at(c, number);
    if (r->term)
        pln_term_define(c->terms, r->term, term);
    r->is_done = true;
    return r->term = term;
}

pln_term pln_schema_value(pln_schema_compiler *c, pln_demands list, pln_place place) {
    pln_term term = PLN_NOTHING;
    if (pln_demands_descend(c)) {
        term = compile_once(c, list, place);
        c->depth--;
    }
    c->stack.size = list.first * sizeof(pln_demand);
    return term;
}

pln_term pln_schema_term(pln_terms *terms, const pln_json *schema, const pln_notation *notation,
                         unsigned types) {
    pln_schema_compiler c = {.terms = terms, .root = schema};
    pln_demands list = {0};
    if (schema)
        pln_demands_add(&c, &list, schema);
    pln_term term = pln_schema_value(&c, list, (pln_place){.notation = notation, .types = types});
    if (term == PLN_NOTHING && c.impossible)
        pln_terms_fail(terms, PLN_ERROR_ARGUMENT,
                       "nothing can satisfy the required property \"%.80s\"", c.impossible);
    pln_bytes_free(&c.stack);
    pln_bytes_free(&c.results);
    pln_bytes_free(&c.result_demands);
    return term;
}

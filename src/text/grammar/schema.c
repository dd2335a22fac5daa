/* From a list of demands to a term: following links, trying each branch, and finding recursion. */
#include "text/grammar/compiler.h"

#include "text/grammar/regex.h"

#define MAX_DEPTH 200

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

pln_demands pln_demands_start(const pln_schema_compiler *c) {
    return (pln_demands){.first = c->stack.size / sizeof(pln_demand)};
}

static bool is_same_demand(pln_demand a, pln_demand b) {
    return a.schema == b.schema && a.branches == b.branches && a.member == b.member;
}

static void push(pln_schema_compiler *c, pln_demands *list, pln_demand demand) {
    for (size_t i = 0; i < list->count; i++)
        if (is_same_demand(pln_demand_at(c, *list, i), demand))
            return;
    if (pln_terms_spend(c->terms, 1 + list->count))
        list->count += pln_terms_append(c->terms, &c->stack, &demand, sizeof demand);
}

static bool descend(pln_schema_compiler *c) {
    if (c->depth == MAX_DEPTH)
        pln_terms_fail(c->terms, PLN_ERROR_LIMIT,
                       "its parts and references nest more than %d deep, or run in a circle",
                       MAX_DEPTH);
    c->depth += c->terms->status == PLN_OK;
    return c->terms->status == PLN_OK;
}

static void add_reference(pln_schema_compiler *c, pln_demands *list, const char *reference) {
    const pln_json *referent = pln_schema_resolve(c->root, reference);
    if (referent)
        pln_demands_add(c, list, referent);
    else
        pln_terms_fail(c->terms, PLN_ERROR_UNSUPPORTED,
                       "the \"$ref\" \"%.200s\" is no pointer to a part of this schema", reference);
}

static void add_exclusive_branches(pln_schema_compiler *c, pln_demands *list,
                                   const pln_json *branches) {
    const char *tag;
    if (!pln_schema_excludes_overlap(c->root, branches, &tag, &c->terms->work))
        pln_terms_fail(
            c->terms, PLN_ERROR_UNSUPPORTED,
            "the keyword \"oneOf\" cannot be enforced unless its branches differ in type "
            "or in a constant; \"anyOf\" can");
    push(c, list, (pln_demand){.branches = branches});
    if (tag)
        push(c, list, (pln_demand){.member = tag});
}

void pln_demands_add(pln_schema_compiler *c, pln_demands *list, const pln_json *schema) {
    bool has_own_rules = !pln_json_is_true(schema);
    if (!pln_terms_spend(c->terms, 8 + 16 * pln_json_member_count(schema)) || !descend(c))
        return;
    if (pln_json_is(schema, PLN_JSON_OBJECT))
        c->terms->status = pln_schema_check(c->root, schema, &has_own_rules);
    else if (!pln_json_is(schema, PLN_JSON_BOOL))
        pln_terms_fail(c->terms, PLN_ERROR_FORMAT, "a schema must be an object or a boolean");
    pln_terms_spend(c->terms, pln_json_length(pln_json_get(schema, "required")));
    if (has_own_rules)
        push(c, list, (pln_demand){.schema = schema});
    if (pln_json_string(schema, "$ref"))
        add_reference(c, list, pln_json_string(schema, "$ref"));
    const pln_json *all = pln_json_array(schema, "allOf");
    for (size_t i = 0; i < pln_json_length(all) && c->terms->status == PLN_OK; i++)
        pln_demands_add(c, list, pln_json_at(all, i));
    if (pln_json_array(schema, "anyOf"))
        push(c, list, (pln_demand){.branches = pln_json_array(schema, "anyOf")});
    if (pln_json_array(schema, "oneOf") && c->terms->status == PLN_OK)
        add_exclusive_branches(c, list, pln_json_array(schema, "oneOf"));
    c->depth--;
}

static pln_term each_branch(pln_schema_compiler *c, pln_demands list, size_t choice,
                            pln_place place) {
    const pln_json *branches = pln_demand_at(c, list, choice).branches;
    const size_t mark = pln_terms_mark(c->terms);
    for (size_t b = 0; b < pln_json_length(branches) && c->terms->status == PLN_OK; b++) {
        pln_demands chosen = pln_demands_start(c);
        for (size_t i = 0; i < list.count; i++)
            if (i == choice)
                pln_demands_add(c, &chosen, pln_json_at(branches, b));
            else
                push(c, &chosen, pln_demand_at(c, list, i));
        pln_terms_push(c->terms, pln_schema_value(c, chosen, place));
    }
    return pln_term_union(c->terms, mark);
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

static bool allows_nothing(const pln_json *schema) {
    const pln_json *negated = pln_json_get(schema, "not");
    return pln_json_is(schema, PLN_JSON_BOOL) || pln_json_is(negated, PLN_JSON_OBJECT) ||
           pln_json_is_true(negated);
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

static pln_term compile(pln_schema_compiler *c, pln_demands list, pln_place place) {
    pln_terms *terms = c->terms;
    for (size_t i = 0; i < list.count; i++)
        if (pln_demand_at(c, list, i).branches)
            return each_branch(c, list, i, place);
    pln_term listed = PLN_ANYTHING;
    const pln_json *listing = NULL;
    for (size_t i = 0; i < list.count; i++) {
        const pln_json *schema = pln_demand_at(c, list, i).schema;
        place.types &= allows_nothing(schema) ? 0 : pln_schema_own_types(schema);
        listed = pln_term_and(terms, listed, listed_values(terms, schema, &place));
        listing = pln_listed_count(schema) > 0 ? schema : listing;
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
        if (!is_same_demand(((const pln_demand *)c->result_demands.data)[r->list.first + i],
                            pln_demand_at(c, list, i)))
            return false;
    return true;
}

static size_t *bucket_of(pln_schema_compiler *c, pln_demands list) {
    uint64_t hash = 0;
    for (size_t i = 0; i < list.count; i++) {
        pln_demand d = pln_demand_at(c, list, i);
        hash = (hash + (uintptr_t)d.schema + (uintptr_t)d.branches) * 0x9E3779B97F4A7C15u;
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
        if (is_result_for(c, result_at(c, number), list, place))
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
    if (descend(c)) {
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

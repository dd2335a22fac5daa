/* From a schema to a list of demands, by following its links. */
#include "text/grammar/compiler.h"

#include "text/grammar/references.h"

#define MAX_DEPTH 200

pln_demands pln_demands_start(const pln_schema_compiler *c) {
    return (pln_demands){.first = c->stack.size / sizeof(pln_demand)};
}

void pln_demands_push(pln_schema_compiler *c, pln_demands *list, pln_demand demand) {
    if (!pln_terms_spend(c->terms, 1 + list->count))
        return;
    for (size_t i = 0; i < list->count; i++)
        if (pln_is_same_demand(pln_demand_at(c, *list, i), demand))
            return;
    list->count += pln_terms_append(c->terms, &c->stack, &demand, sizeof demand);
}

bool pln_demands_descend(pln_schema_compiler *c) {
    if (c->depth == MAX_DEPTH)
        pln_terms_fail(c->terms, PLN_ERROR_LIMIT,
                       "its parts and references nest more than %d deep, or run in a circle",
                       MAX_DEPTH);
    c->depth += c->terms->status == PLN_OK;
    return c->terms->status == PLN_OK;
}

bool pln_demands_check(pln_schema_compiler *c, const pln_json *schema, bool *has_own_rules) {
    *has_own_rules = !pln_json_is_true(schema);
    if (!pln_terms_spend(c->terms, 8 + 16 * pln_json_member_count(schema)))
        return false;
    if (pln_json_is(schema, PLN_JSON_OBJECT))
        c->terms->status = pln_schema_check(schema, has_own_rules, &c->terms->work);
    else if (!pln_json_is(schema, PLN_JSON_BOOL))
        pln_terms_fail(c->terms, PLN_ERROR_FORMAT, "a schema must be an object or a boolean");
    return c->terms->status == PLN_OK;
}

const pln_json *pln_demands_referent(pln_schema_compiler *c, const char *reference) {
    const pln_json *referent = pln_schema_resolve(c->root, reference);
    if (!referent)
        pln_terms_fail(c->terms, PLN_ERROR_UNSUPPORTED,
                       "the \"$ref\" \"%.200s\" names no part of this schema", reference);
    return referent;
}

static void add_exclusive_branches(pln_schema_compiler *c, pln_demands *list,
                                   const pln_json *branches, const pln_json *owner) {
    const char *tag;
    const bool differ = pln_schema_excludes_overlap(c->root, branches, &tag, &c->terms->work);
    pln_demands_push(
        c, list,
        (pln_demand){differ ? PLN_ANY_OF : PLN_ONE_OF, .schema = branches, .owner = owner});
    if (differ && tag)
        pln_demands_push(c, list, (pln_demand){PLN_HAS_MEMBER, .name = tag});
}

static void add_choices(pln_schema_compiler *c, pln_demands *list, const pln_json *schema,
                        const pln_json *owner) {
    static const char *const dependencies[] = {"dependentRequired", "dependentSchemas",
                                               "dependencies"};
    const pln_json *any = pln_json_array(schema, "anyOf");
    if (any)
        pln_demands_push(c, list, (pln_demand){PLN_ANY_OF, .schema = any, .owner = owner});
    if (pln_json_array(schema, "oneOf"))
        add_exclusive_branches(c, list, pln_json_array(schema, "oneOf"), owner);
    if (pln_json_has(schema, "if"))
        pln_demands_push(c, list, (pln_demand){PLN_IF, .schema = schema, .owner = owner});
    if (pln_json_has(schema, "not"))
        pln_demands_push(c, list, (pln_demand){PLN_NOT, .schema = pln_json_get(schema, "not")});
    for (size_t i = 0; i < sizeof dependencies / sizeof *dependencies; i++) {
        const pln_json *all = pln_json_get(schema, dependencies[i]);
        for (size_t k = 0; k < pln_json_member_count(all); k++)
            pln_demands_push(c, list,
                             (pln_demand){PLN_DEPENDS, .schema = pln_json_at(all, k),
                                          pln_json_key_at(all, k), owner});
    }
}

void pln_demands_add_for(pln_schema_compiler *c, pln_demands *list, const pln_json *schema,
                         const pln_json *owner) {
    bool has_own_rules;
    if (!pln_demands_check(c, schema, &has_own_rules) || !pln_demands_descend(c))
        return;
    if (has_own_rules)
        pln_demands_push(c, list, (pln_demand){PLN_FOLLOWS, .schema = schema, .owner = owner});
    if (pln_json_has(schema, "unevaluatedProperties") || pln_json_has(schema, "unevaluatedItems"))
        owner = schema;
    const char *reference = pln_json_string(schema, "$ref");
    if (reference)
        pln_demands_add_for(c, list, pln_demands_referent(c, reference), owner);
    const pln_json *all = pln_json_array(schema, "allOf");
    for (size_t i = 0; i < pln_json_length(all) && c->terms->status == PLN_OK; i++)
        pln_demands_add_for(c, list, pln_json_at(all, i), owner);
    if (c->terms->status == PLN_OK)
        add_choices(c, list, schema, owner);
    c->depth--;
}

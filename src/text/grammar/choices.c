/* Demands that can be met in several ways, each of which is compiled, and the terms joined.
 *
 * To break a schema is such a demand, since any one keyword will do. A way that no term describes
 * is left out, which is safe: fewer values can be written. Only if none is left is that an error.
 */
#include "text/grammar/compiler.h"

/* The demand at `index` in a list, and how it has been met so far: as terms on the stack. */
typedef struct choice {
    pln_schema_compiler *c;
    pln_demands list;
    size_t index;
    pln_demand demand;
    pln_place place;
} choice;

/* A way takes the choice's own place in the list, so that members keep their order. */
static pln_demands begin_way(const choice *x) {
    pln_demands way = pln_demands_start(x->c);
    for (size_t i = 0; i < x->index; i++)
        pln_demands_push(x->c, &way, pln_demand_at(x->c, x->list, i));
    return way;
}

static pln_term end_way(const choice *x, pln_demands way, unsigned types) {
    for (size_t i = x->index + 1; i < x->list.count; i++)
        pln_demands_push(x->c, &way, pln_demand_at(x->c, x->list, i));
    pln_place place = x->place;
    place.types &= types;
    const pln_term term = pln_schema_value(x->c, way, place);
    pln_terms_push(x->c->terms, term);
    return term;
}

static void try_demand(const choice *x, unsigned types, pln_demand demand) {
    if (!(types & x->place.types))
        return;
    pln_demands way = begin_way(x);
    pln_demands_push(x->c, &way, demand);
    end_way(x, way, types);
}

/* Breaking a schema */

static bool is_named(const choice *x, const char *name) {
    for (size_t i = 0; i < x->list.count; i++) {
        const pln_demand d = pln_demand_at(x->c, x->list, i);
        const pln_json *required = pln_keyword(x->c, x->list, i, "required");
        if (pln_json_has(pln_keyword(x->c, x->list, i, "properties"), name) ||
            (d.kind != PLN_LACKS_MEMBER && d.name && strcmp(d.name, name) == 0))
            return true;
        for (size_t k = 0; k < pln_json_length(required); k++)
            if (strcmp(pln_json_as_text(pln_json_at(required, k)), name) == 0)
                return true;
        pln_terms_spend(x->c->terms, 1 + pln_json_length(required));
    }
    return false;
}

/* The ways of many branches would multiply. So to keep out of another branch of a "oneOf", an
 * object takes one that costs it next to nothing: it writes its tag, or leaves out a stranger's
 * member. */
static bool try_easy_way(const choice *x) {
    const pln_json *schema = x->demand.schema, *required = pln_json_get(schema, "required");
    const pln_json *properties = pln_json_get(schema, "properties");
    for (size_t k = 0; k < pln_json_member_count(properties); k++)
        for (size_t i = 0; i < x->list.count && pln_terms_spend(x->c->terms, 1); i++) {
            const char *name = pln_json_key_at(properties, k);
            const pln_json *own = pln_json_get(pln_keyword(x->c, x->list, i, "properties"), name);
            if (pln_schema_constants_differ(x->c->root, own, pln_json_at(properties, k),
                                            &x->c->terms->work)) {
                try_demand(x, PLN_TYPE_OBJECT, (pln_demand){PLN_HAS_MEMBER, .name = name});
                return true;
            }
        }
    for (size_t k = 0; k < pln_json_length(required) && x->c->terms->status == PLN_OK; k++) {
        const char *name = pln_json_as_text(pln_json_at(required, k));
        if (!is_named(x, name)) {
            try_demand(x, PLN_TYPE_OBJECT, (pln_demand){PLN_LACKS_MEMBER, .name = name});
            return true;
        }
    }
    return false;
}

static void push_breaking(const choice *x, pln_demands *way, const pln_json *schema) {
    pln_demands_push(x->c, way, (pln_demand){x->demand.kind, .schema = schema});
}

static void try_breaking(const choice *x, const pln_json *schema) {
    try_demand(x, PLN_TYPE_ANY, (pln_demand){x->demand.kind, .schema = schema});
}

static void try_breaking_all(const choice *x, const pln_json *branches) {
    pln_demands way = begin_way(x);
    for (size_t i = 0; i < pln_json_length(branches); i++)
        push_breaking(x, &way, pln_json_at(branches, i));
    end_way(x, way, PLN_TYPE_ANY);
}

static void try_breaking_outcome(const choice *x, const char *keyword, const pln_json *outcome) {
    const pln_json *condition = pln_json_get(x->demand.schema, "if");
    if (!condition)
        return;
    pln_demands way = begin_way(x);
    if (strcmp(keyword, "then") == 0)
        pln_demands_add(x->c, &way, condition);
    else
        push_breaking(x, &way, condition);
    push_breaking(x, &way, outcome);
    end_way(x, way, PLN_TYPE_ANY);
}

/* These give false if the keyword is not theirs. */
static bool try_breaking_link(const choice *x, const char *keyword, const pln_json *value) {
    if (strcmp(keyword, "$ref") == 0) {
        try_breaking(x, pln_demands_referent(x->c, pln_json_as_text(value)));
    } else if (strcmp(keyword, "allOf") == 0) {
        for (size_t i = 0; i < pln_json_length(value); i++)
            try_breaking(x, pln_json_at(value, i));
    } else if (strcmp(keyword, "anyOf") == 0 || strcmp(keyword, "oneOf") == 0) {
        try_breaking_all(x, value);
        return strcmp(keyword, "anyOf") == 0;
    } else if (strcmp(keyword, "not") == 0) {
        pln_demands way = begin_way(x);
        pln_demands_add(x->c, &way, value);
        end_way(x, way, PLN_TYPE_ANY);
    } else if (strcmp(keyword, "then") == 0 || strcmp(keyword, "else") == 0) {
        try_breaking_outcome(x, keyword, value);
    } else {
        return strcmp(keyword, "if") == 0;
    }
    return true;
}

/* With a member that the other demands name, and this schema does not. */
static void try_additional_members(const choice *x, const pln_json *additional) {
    const pln_json *own = pln_json_get(x->demand.schema, "properties");
    for (size_t i = 0; i < x->list.count; i++) {
        const pln_json *named = pln_keyword(x->c, x->list, i, "properties");
        for (size_t k = 0; k < pln_json_member_count(named); k++)
            if (!pln_json_has(own, pln_json_key_at(named, k)))
                try_demand(x, PLN_TYPE_OBJECT,
                           (pln_demand){PLN_BREAKS_MEMBER, .schema = additional,
                                        pln_json_key_at(named, k)});
    }
}

static bool try_breaking_container(const choice *x, const char *keyword, const pln_json *value) {
    const pln_json *schema = x->demand.schema, *tuple = pln_schema_tuple(schema);
    if (strcmp(keyword, "required") == 0) {
        for (size_t k = 0; k < pln_json_length(value); k++)
            try_demand(
                x, PLN_TYPE_OBJECT,
                (pln_demand){PLN_LACKS_MEMBER, .name = pln_json_as_text(pln_json_at(value, k))});
    } else if (strcmp(keyword, "properties") == 0) {
        for (size_t k = 0; k < pln_json_member_count(value); k++)
            try_demand(x, PLN_TYPE_OBJECT,
                       (pln_demand){PLN_BREAKS_MEMBER, .schema = pln_json_at(value, k),
                                    pln_json_key_at(value, k)});
    } else if (value == tuple) {
        for (size_t i = 0; i < pln_json_length(tuple); i++)
            try_demand(x, PLN_TYPE_ARRAY,
                       (pln_demand){PLN_BREAKS_ITEM, .schema = pln_json_at(tuple, i), .index = i});
    } else {
        /* These two are only some of the ways. */
        if (strcmp(keyword, "items") == 0)
            try_demand(
                x, PLN_TYPE_ARRAY,
                (pln_demand){PLN_BREAKS_ITEM, .schema = value, .index = pln_json_length(tuple)});
        if (strcmp(keyword, "additionalProperties") == 0 &&
            !pln_json_has(schema, "patternProperties"))
            try_additional_members(x, value);
        return false;
    }
    return true;
}

static void try_breaking_keyword(const choice *x, const char *keyword, const pln_json *value) {
    const pln_json *schema = x->demand.schema;
    const pln_keyword_use use = pln_keyword_use_of(keyword);
    unsigned types = use.about;
    if (strcmp(keyword, "type") == 0)
        types &= ~pln_schema_own_types(schema);
    if (!(types & x->place.types) || try_breaking_link(x, keyword, value) ||
        try_breaking_container(x, keyword, value))
        return;
    unsigned lost = use.is_plain ? 0 : types;
    if (strcmp(keyword, "const") == 0)
        lost = pln_type_of(value) & PLN_TYPE_CONTAINER;
    for (size_t i = 0; strcmp(keyword, "enum") == 0 && i < pln_json_length(value); i++)
        lost |= pln_type_of(pln_json_at(value, i)) & PLN_TYPE_CONTAINER;
    if (lost & x->place.types)
        x->c->unbreakable = keyword;
    try_demand(x, types & ~lost, (pln_demand){PLN_BREAKS_KEYWORD, .schema = schema, keyword});
}

static void try_each_fault(choice x) {
    const pln_json *schema = x.demand.schema;
    bool has_own_rules;
    if (!pln_demands_check(x.c, schema, &has_own_rules))
        return;
    if (pln_json_is(schema, PLN_JSON_BOOL) && has_own_rules)
        end_way(&x, begin_way(&x), PLN_TYPE_ANY);
    if (x.demand.kind == PLN_AVOIDS &&
        (x.place.types & pln_schema_own_types(schema) & PLN_TYPE_OBJECT) && try_easy_way(&x))
        x.place.types &= ~(unsigned)PLN_TYPE_OBJECT;
    for (size_t i = 0; i < pln_json_member_count(schema) && x.c->terms->status == PLN_OK; i++)
        try_breaking_keyword(&x, pln_json_key_at(schema, i), pln_json_at(schema, i));
}

/* The keywords that choose */

/* Ends a way that breaks some schema because `keyword` says so. */
static void end_breaking_way(const choice *x, pln_demands way, const char *keyword) {
    pln_schema_compiler *c = x->c;
    const char *before = c->unbreakable;
    c->unbreakable = NULL;
    if (end_way(x, way, PLN_TYPE_ANY) == PLN_NOTHING && c->unbreakable)
        pln_terms_fail(c->terms, PLN_ERROR_UNSUPPORTED,
                       "the keyword \"%.80s\" cannot be enforced inside this \"%s\", where a value "
                       "must break it",
                       c->unbreakable, keyword);
    c->unbreakable = before;
}

static void try_each_branch(const choice *x) {
    const pln_json *branches = x->demand.schema;
    for (size_t b = 0; b < pln_json_length(branches) && x->c->terms->status == PLN_OK; b++) {
        pln_demands way = begin_way(x);
        pln_demands_add_for(x->c, &way, pln_json_at(branches, b), x->demand.owner);
        if (x->demand.kind == PLN_ANY_OF) {
            end_way(x, way, PLN_TYPE_ANY);
            continue;
        }
        for (size_t other = 0; other < pln_json_length(branches); other++)
            if (other != b)
                pln_demands_push(x->c, &way,
                                 (pln_demand){PLN_AVOIDS, .schema = pln_json_at(branches, other)});
        end_breaking_way(x, way, "oneOf");
    }
}

static void try_condition(const choice *x) {
    const pln_json *schema = x->demand.schema, *owner = x->demand.owner;
    const pln_json *condition = pln_json_get(schema, "if");
    const pln_json *then = pln_json_get(schema, "then"), *otherwise = pln_json_get(schema, "else");
    pln_demands way = begin_way(x);
    if (otherwise || owner) /* or else whatever follows "then" is valid */
        pln_demands_add_for(x->c, &way, condition, owner);
    if (then)
        pln_demands_add_for(x->c, &way, then, owner);
    end_way(x, way, PLN_TYPE_ANY);

    way = begin_way(x);
    if (then)
        pln_demands_push(x->c, &way, (pln_demand){PLN_BREAKS, .schema = condition});
    if (otherwise)
        pln_demands_add_for(x->c, &way, otherwise, owner);
    end_breaking_way(x, way, "if");
}

static void try_dependency(const choice *x) {
    const pln_demand d = x->demand;
    try_demand(x, PLN_TYPE_ANY, (pln_demand){PLN_LACKS_MEMBER, .name = d.name});
    pln_demands way = begin_way(x);
    pln_demands_push(x->c, &way, (pln_demand){PLN_HAS_MEMBER, .name = d.name});
    if (!pln_json_is(d.schema, PLN_JSON_ARRAY))
        pln_demands_add_for(x->c, &way, d.schema, d.owner);
    for (size_t i = 0; i < pln_json_length(d.schema); i++)
        pln_demands_push(
            x->c, &way,
            (pln_demand){PLN_HAS_MEMBER, .name = pln_json_as_text(pln_json_at(d.schema, i))});
    end_way(x, way, PLN_TYPE_OBJECT);
}

pln_term pln_schema_choice(pln_schema_compiler *c, pln_demands list, size_t index,
                           pln_place place) {
    const choice x = {c, list, index, pln_demand_at(c, list, index), place};
    const size_t mark = pln_terms_mark(c->terms);
    if (x.demand.kind == PLN_ANY_OF || x.demand.kind == PLN_ONE_OF) {
        try_each_branch(&x);
    } else if (x.demand.kind == PLN_IF) {
        try_condition(&x);
    } else if (x.demand.kind == PLN_DEPENDS) {
        try_dependency(&x);
    } else if (x.demand.kind == PLN_NOT) {
        pln_demands way = begin_way(&x);
        pln_demands_push(c, &way, (pln_demand){PLN_BREAKS, .schema = x.demand.schema});
        end_breaking_way(&x, way, "not");
    } else {
        try_each_fault(x);
    }
    return pln_term_union(c->terms, mark);
}

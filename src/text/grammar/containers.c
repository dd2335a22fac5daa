/* Terms for a schema's arrays and objects. An object's members come in the order in which the
 * schema lists them, and any others after those: allowing every order would take a state for every
 * subset of them. */
#include "text/grammar/compiler.h"

#include "common/arithmetic.h"
#include "text/grammar/distinct.h"

#include <stdlib.h>

#define MAX_PATTERNS 6

/* Any number of like entries. If there are `texts`, each starts with another of them. */
typedef struct entry {
    pln_term texts, rest, quote;
} entry;

/* What may follow `written` entries, if every further one is like `e`. */
static pln_term further_entries(pln_terms *terms, const pln_notation *n, entry e, pln_counts counts,
                                uint32_t written) {
    if (written > counts.most)
        return PLN_NOTHING;
    const uint32_t least = counts.least - (uint32_t)pln_min(counts.least, written);
    const uint32_t most = counts.most == PLN_UNBOUNDED ? PLN_UNBOUNDED : counts.most - written;
    if (!e.texts && (written > 0 || most == 0))
        return pln_term_repeat(terms, pln_term_then(terms, n->between, e.rest), least, most);
    pln_term some = e.texts ? pln_term_distinct(terms, (pln_distinct){e.texts, e.rest, n->between,
                                                                      e.quote, least, most})
                            : pln_term_then(terms, e.rest, further_entries(terms, n, e, counts, 1));
    some = pln_term_then(terms, written > 0 ? n->between : n->first, some);
    return least == 0 ? pln_term_optional(terms, some) : some;
}

/* Whether demand `i` is the schema `owner`, or one that it led to, and so evaluates for it. */
static bool serves(const pln_schema_compiler *c, pln_demands list, size_t i,
                   const pln_json *owner) {
    return pln_followed(c, list, i) == owner || pln_demand_at(c, list, i).owner == owner;
}

static const pln_json *item_schema(const pln_json *schema, size_t index) {
    if (index < pln_json_length(pln_schema_tuple(schema)))
        return pln_json_at(pln_schema_tuple(schema), index);
    return pln_json_get(schema, pln_json_array(schema, "items") ? "additionalItems" : "items");
}

static bool is_item_evaluated(pln_schema_compiler *c, pln_demands list, size_t index,
                              const pln_json *owner) {
    for (size_t i = 0; i < list.count && pln_terms_spend(c->terms, 1); i++) {
        const pln_json *schema = pln_followed(c, list, i);
        if (serves(c, list, i, owner) &&
            (item_schema(schema, index) ||
             (schema != owner && pln_json_has(schema, "unevaluatedItems"))))
            return true;
    }
    return false;
}

static pln_demands item_demands(pln_schema_compiler *c, pln_demands list, size_t index) {
    pln_demands demands = pln_demands_start(c);
    for (size_t i = 0; i < list.count && pln_terms_spend(c->terms, 1); i++) {
        const pln_demand d = pln_demand_at(c, list, i);
        const pln_json *schema = pln_followed(c, list, i), *own = item_schema(schema, index);
        if (own || index < pln_json_length(pln_schema_tuple(schema)))
            pln_demands_add(c, &demands, own);
        if (pln_json_has(schema, "unevaluatedItems") && !is_item_evaluated(c, list, index, schema))
            pln_demands_add(c, &demands, pln_json_get(schema, "unevaluatedItems"));
        if (d.kind == PLN_BREAKS_ITEM && d.index == index)
            pln_demands_push(c, &demands, (pln_demand){PLN_BREAKS, .schema = d.schema});
    }
    return demands;
}

static pln_term item(pln_schema_compiler *c, pln_demands list, size_t index, const pln_notation *n,
                     unsigned types) {
    return pln_schema_value(c, item_demands(c, list, index),
                            (pln_place){.notation = n->items, .types = types});
}

/* An array or an object has too many spellings to tell it from another by its text. Where items may
 * be anything at all, those of a set are scalars. */
static entry unique_item(pln_schema_compiler *c, pln_demands list, const pln_notation *n,
                         size_t tuple) {
    pln_terms *terms = c->terms;
    const pln_demands demands = item_demands(c, list, SIZE_MAX);
    const bool is_free = demands.count == 0;
    c->stack.size = demands.first * sizeof(pln_demand);
    const unsigned scalars = PLN_TYPE_ANY & ~PLN_TYPE_CONTAINER;
    if (tuple > 0 || (!is_free && item(c, list, SIZE_MAX, n, PLN_TYPE_CONTAINER) != PLN_NOTHING))
        pln_terms_fail(
            terms, PLN_ERROR_UNSUPPORTED,
            "the keyword \"uniqueItems\" cannot be enforced in a tuple, or on items that "
            "are arrays or objects");
    const pln_term texts = pln_term_and(terms, item(c, list, SIZE_MAX, n, scalars),
                                        pln_schema_one_spelling(terms, n->items));
    return (entry){texts, texts ? PLN_EMPTY : PLN_NOTHING, n->items->quote};
}

pln_term pln_schema_array(pln_schema_compiler *c, pln_demands list, const pln_notation *notation) {
    pln_terms *terms = c->terms;
    pln_counts counts = pln_demands_counts(c, list, "minItems", "maxItems");
    size_t tuple = 0;
    bool is_set = false;
    for (size_t i = 0; i < list.count; i++) {
        const pln_demand d = pln_demand_at(c, list, i);
        const size_t needed = d.kind == PLN_BREAKS_ITEM ? d.index + 1 : 0;
        counts.least = (uint32_t)pln_max(counts.least, needed);
        tuple = pln_max(tuple, pln_json_length(pln_schema_tuple(pln_followed(c, list, i))));
        tuple = pln_max(tuple, needed);
        is_set |= pln_json_is_true(pln_keyword(c, list, i, "uniqueItems")) && counts.most > 1;
    }
    if (counts.least > counts.most)
        return PLN_NOTHING;
    tuple = pln_min(tuple, counts.most);
    const entry others = is_set ? unique_item(c, list, notation, tuple)
                                : (entry){.rest = item(c, list, SIZE_MAX, notation, PLN_TYPE_ANY)};
    pln_term rest = further_entries(terms, notation, others, counts, (uint32_t)tuple);
    for (size_t i = tuple; i-- > 0 && terms->status == PLN_OK;) {
        rest = PLN_CHAIN(terms, i == 0 ? notation->first : notation->between,
                         item(c, list, i, notation, PLN_TYPE_ANY), rest);
        if (i >= counts.least)
            rest = pln_term_optional(terms, rest);
    }
    return PLN_CHAIN(terms, notation->open_array, rest, notation->close_array);
}

typedef struct member {
    const char *name;
    bool is_required;
    pln_term term;
} member;

typedef struct object {
    pln_schema_compiler *c;
    pln_demands list;
    const pln_notation *notation;
    pln_bytes members;               /* those with names */
    pln_term names;                  /* what any key may be */
    pln_term patterns[MAX_PATTERNS]; /* of every demand's "patternProperties", in order */
    size_t pattern_count;
} object;

static size_t member_count(const object *o) {
    return o->members.size / sizeof(member);
}

static member *member_at(const object *o, size_t index) {
    return (member *)o->members.data + index;
}

static void name_member(object *o, const char *name, bool is_required) {
    if (!pln_terms_spend(o->c->terms, 1 + member_count(o) / 4))
        return;
    for (size_t i = 0; i < member_count(o); i++)
        if (strcmp(member_at(o, i)->name, name) == 0) {
            member_at(o, i)->is_required |= is_required;
            return;
        }
    pln_terms_append(o->c->terms, &o->members, &(member){name, is_required, 0}, sizeof(member));
}

static int compare_members(const void *a, const void *b) {
    return strcmp(((const member *)a)->name, ((const member *)b)->name);
}

static void name_members(object *o) {
    for (size_t i = 0; i < o->list.count; i++) {
        const pln_json *properties = pln_keyword(o->c, o->list, i, "properties");
        for (size_t k = 0; k < pln_json_member_count(properties); k++)
            name_member(o, pln_json_key_at(properties, k), false);
    }
    for (size_t i = 0; i < o->list.count; i++) {
        const pln_json *required = pln_keyword(o->c, o->list, i, "required");
        for (size_t k = 0; k < pln_json_length(required); k++)
            name_member(o, pln_json_as_text(pln_json_at(required, k)), true);
        const pln_demand d = pln_demand_at(o->c, o->list, i);
        if (d.kind == PLN_HAS_MEMBER || d.kind == PLN_LACKS_MEMBER || d.kind == PLN_BREAKS_MEMBER)
            name_member(o, d.name, d.kind != PLN_LACKS_MEMBER);
    }
    if (o->notation->sorts_keys && member_count(o) > 1)
        qsort(o->members.data, member_count(o), sizeof(member), compare_members);
}

/* Keys are compared with their quotes on, as "propertyNames" gives them. */
static pln_term in_quotes(const object *o, pln_term contents) {
    return PLN_CHAIN(o->c->terms, o->notation->keys->quote, contents, o->notation->keys->quote);
}

static void describe_keys(object *o) {
    pln_schema_compiler *c = o->c;
    const pln_notation *keys = o->notation->keys;
    pln_demands demands = pln_demands_start(c);
    for (size_t i = 0; i < o->list.count; i++) {
        if (pln_keyword(c, o->list, i, "propertyNames"))
            pln_demands_add(c, &demands, pln_keyword(c, o->list, i, "propertyNames"));
        const pln_json *patterns = pln_keyword(c, o->list, i, "patternProperties");
        for (size_t k = 0; k < pln_json_member_count(patterns); k++) {
            pln_substring source = pln_substring_of(pln_json_key_at(patterns, k));
            if (o->pattern_count == MAX_PATTERNS)
                pln_terms_fail(c->terms, PLN_ERROR_LIMIT,
                               "\"patternProperties\" has more than %d patterns", MAX_PATTERNS);
            else
                o->patterns[o->pattern_count++] =
                    in_quotes(o, pln_schema_pattern(c, keys->spelling, source));
        }
    }
    o->names =
        pln_schema_value(c, demands, (pln_place){.notation = keys, .types = PLN_TYPE_STRING});
}

static bool is_member_evaluated(object *o, const char *name, unsigned matches,
                                const pln_json *owner) {
    for (size_t i = 0; i < o->list.count && pln_terms_spend(o->c->terms, 1); i++) {
        const pln_json *schema = pln_followed(o->c, o->list, i);
        bool is_described = (name && pln_json_has(pln_json_get(schema, "properties"), name)) ||
                            pln_json_has(schema, "additionalProperties") ||
                            (schema != owner && pln_json_has(schema, "unevaluatedProperties"));
        const pln_json *patterns = pln_json_get(schema, "patternProperties");
        for (size_t k = 0; k < pln_json_member_count(patterns); k++, matches >>= 1)
            is_described |= matches & 1;
        if (is_described && serves(o->c, o->list, i, owner))
            return true;
    }
    return false;
}

/* A member whose key matches the patterns in a set of bits. `name` is NULL for the unnamed. */
static pln_term member_term(object *o, pln_term key, const char *name, const unsigned matches) {
    pln_schema_compiler *c = o->c;
    const pln_notation *n = o->notation;
    pln_demands demands = pln_demands_start(c);
    unsigned later = matches;
    for (size_t i = 0; i < o->list.count && pln_terms_spend(c->terms, 1); i++) {
        const pln_demand d = pln_demand_at(c, o->list, i);
        const pln_json *properties = pln_keyword(c, o->list, i, "properties");
        const pln_json *patterns = pln_keyword(c, o->list, i, "patternProperties");
        const pln_json *unevaluated = pln_keyword(c, o->list, i, "unevaluatedProperties");
        bool is_described = name && pln_json_has(properties, name);
        if (is_described)
            pln_demands_add(c, &demands, pln_json_get(properties, name));
        for (size_t k = 0; k < pln_json_member_count(patterns); k++, later >>= 1)
            if (later & 1) {
                pln_demands_add(c, &demands, pln_json_at(patterns, k));
                is_described = true;
            }
        if (!is_described && pln_keyword(c, o->list, i, "additionalProperties"))
            pln_demands_add(c, &demands, pln_keyword(c, o->list, i, "additionalProperties"));
        if (unevaluated && !is_member_evaluated(o, name, matches, d.schema))
            pln_demands_add(c, &demands, unevaluated);
        if (d.kind == PLN_BREAKS_MEMBER && name && strcmp(d.name, name) == 0)
            pln_demands_push(c, &demands, (pln_demand){PLN_BREAKS, .schema = d.schema});
    }
    pln_place place = {.notation = n->members, .types = PLN_TYPE_ANY};
    if (n->members->quote == PLN_EMPTY && demands.count > 0)
        place.lookalikes = pln_schema_types(c->root, c->root, name ? name : "") & ~PLN_TYPE_STRING;
    return PLN_CHAIN(c->terms, key, n->colon, pln_schema_value(c, demands, place), n->after);
}

static pln_term named_member(object *o, const char *name) {
    pln_schema_compiler *c = o->c;
    for (size_t i = 0; i < o->list.count; i++)
        if (pln_demand_at(c, o->list, i).kind == PLN_LACKS_MEMBER &&
            strcmp(pln_demand_at(c, o->list, i).name, name) == 0)
            return PLN_NOTHING;
    pln_term key =
        in_quotes(o, pln_term_spelt(c->terms, o->notation->keys->spelling, pln_substring_of(name)));
    if (!pln_terms_overlap(c->terms, key, o->names))
        return PLN_NOTHING;
    unsigned matches = 0;
    for (size_t k = 0; k < o->pattern_count; k++)
        matches |= (unsigned)pln_terms_overlap(c->terms, key, o->patterns[k]) << k;
    pln_term term = member_term(o, key, name, matches);
    if (c->terms->status != PLN_OK && c->terms->status != PLN_ERROR_MEMORY && !c->has_said_where) {
        pln_fail(c->terms->status, "property \"%.80s\": %s", name, pln_last_error());
        c->has_said_where = true;
    }
    return term;
}

static pln_term keys_without_names(object *o) {
    pln_terms *terms = o->c->terms;
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; i < member_count(o) && terms->status == PLN_OK; i++)
        pln_terms_push(terms, pln_term_however_spelt(terms, o->notation->keys->spelling,
                                                     pln_substring_of(member_at(o, i)->name)));
    return pln_term_and(terms, o->names,
                        pln_term_not(terms, in_quotes(o, pln_term_union(terms, mark))));
}

/* Any member without a name. Its value depends on which patterns its key matches. */
static pln_term unnamed_member(object *o) {
    pln_terms *terms = o->c->terms;
    pln_term any = PLN_NOTHING, unnamed = PLN_NOTHING;
    for (unsigned matches = 0; matches < 1u << o->pattern_count; matches++) {
        pln_term rest = member_term(o, PLN_EMPTY, NULL, matches);
        if (rest == PLN_NOTHING)
            continue;
        pln_term key = unnamed = unnamed ? unnamed : keys_without_names(o);
        for (size_t k = 0; k < o->pattern_count; k++)
            key = pln_term_and(terms, key,
                               matches >> k & 1 ? o->patterns[k]
                                                : pln_term_not(terms, o->patterns[k]));
        any = pln_term_or(terms, any, pln_term_then(terms, pln_term_trim(terms, key), rest));
    }
    return any;
}

/* Where a count has to be reached, no key may come twice. */
static entry unnamed_members(object *o, pln_counts counts) {
    pln_terms *terms = o->c->terms;
    const pln_notation *keys = o->notation->keys;
    if (counts.least < 2 || o->pattern_count > 0)
        return (entry){.rest = unnamed_member(o)};
    const pln_term texts =
        pln_term_and(terms, keys_without_names(o), pln_schema_one_spelling(terms, keys));
    return (entry){texts, texts ? member_term(o, PLN_EMPTY, NULL, 0) : PLN_NOTHING, keys->quote};
}

/* From the last member back, keeps on the stack what may follow for each count of members written
 * so far. Counts above `top` need not be told apart. */
static pln_term all_members(object *o, pln_counts counts, entry unnamed) {
    pln_terms *terms = o->c->terms;
    const pln_notation *n = o->notation;
    const size_t telling = counts.most != PLN_UNBOUNDED ? (size_t)counts.most + 1 : counts.least;
    const size_t top = pln_min(member_count(o), pln_max(telling, 1)), mark = pln_terms_mark(terms);
    /* Where unnamed members may repeat a key, together they can be counted on for only one. */
    for (uint32_t written = 0; written <= top; written++)
        pln_terms_push(terms, !unnamed.texts && counts.least > written + 1
                                  ? PLN_NOTHING
                                  : further_entries(terms, n, unnamed, counts, written));
    for (size_t i = member_count(o); i-- > 0 && terms->status == PLN_OK;) {
        const member *m = member_at(o, i);
        if (m->is_required && m->term == PLN_NOTHING)
            o->c->impossible = m->name;
        for (size_t written = 0; written <= pln_min(i, top); written++) {
            pln_term without =
                m->is_required ? PLN_NOTHING : pln_terms_stack(terms)[mark + written];
            pln_term with = PLN_CHAIN(terms, written ? n->between : n->first, m->term,
                                      pln_terms_stack(terms)[mark + pln_min(written + 1, top)]);
            pln_term either = pln_term_or(terms, with, without);
            pln_terms_stack(terms)[mark + written] = either;
        }
    }
    pln_term all = terms->status == PLN_OK ? pln_terms_stack(terms)[mark] : PLN_NOTHING;
    pln_terms_drop(terms, mark);
    return all;
}

pln_term pln_schema_object(pln_schema_compiler *c, pln_demands list, const pln_notation *notation) {
    pln_terms *terms = c->terms;
    object o = {.c = c, .list = list, .notation = notation};
    const pln_counts counts = pln_demands_counts(c, list, "minProperties", "maxProperties");
    if (counts.least > counts.most)
        return PLN_NOTHING;
    name_members(&o);
    describe_keys(&o);
    for (size_t i = 0; i < member_count(&o) && terms->status == PLN_OK; i++)
        member_at(&o, i)->term = named_member(&o, member_at(&o, i)->name);
    const entry unnamed = unnamed_members(&o, counts);
    if (!unnamed.texts && unnamed.rest && counts.least > member_count(&o) + 1)
        pln_terms_fail(terms, PLN_ERROR_UNSUPPORTED,
                       "the keyword \"minProperties\" cannot be enforced when it asks for two or "
                       "more members that only \"patternProperties\" describes");
    pln_term members = all_members(&o, counts, unnamed);
    pln_bytes_free(&o.members);
    return PLN_CHAIN(terms, notation->open, members, notation->close);
}

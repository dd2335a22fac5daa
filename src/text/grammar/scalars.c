/* Terms for a schema's numbers, its strings and the values that it spells out. */
#include "text/grammar/compiler.h"

#include "common/arithmetic.h"
#include "text/grammar/format.h"
#include "text/grammar/number.h"
#include "text/grammar/regex.h"

#define MAX_LEAST 100000

pln_counts pln_demands_counts(pln_schema_compiler *c, pln_demands list, const char *least,
                              const char *most) {
    int64_t low = 0, high = PLN_UNBOUNDED;
    for (size_t i = 0; i < list.count; i++) {
        low = pln_max(low, pln_json_as_integer(pln_keyword(c, list, i, least)));
        if (pln_keyword(c, list, i, most))
            high = pln_min(high, pln_json_as_integer(pln_keyword(c, list, i, most)));
    }
    if (low > MAX_LEAST)
        pln_terms_fail(c->terms, PLN_ERROR_LIMIT, "\"%s\" is above %d", least, MAX_LEAST);
    return (pln_counts){(uint32_t)low, (uint32_t)high};
}

/* Draft 4's exclusive keyword is a flag on the other; later drafts' is a bound itself. */
static void push_bounds(pln_terms *terms, const pln_json *schema, pln_number_form form,
                        bool is_upper) {
    const pln_json *bound = pln_json_get(schema, is_upper ? "maximum" : "minimum");
    const pln_json *exclusive =
        pln_json_get(schema, is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
    const bool is_flagged = pln_json_is(exclusive, PLN_JSON_BOOL) && pln_json_is_true(exclusive);
    if (bound)
        pln_terms_push(terms, pln_number_bounded(terms, form, bound, is_upper, is_flagged));
    if (pln_json_is_number(exclusive))
        pln_terms_push(terms, pln_number_bounded(terms, form, exclusive, is_upper, true));
}

pln_term pln_schema_number(pln_schema_compiler *c, pln_demands list, unsigned types) {
    pln_terms *terms = c->terms;
    pln_number_form form = types & PLN_TYPE_FRACTION ? PLN_NUMBER_DECIMAL : PLN_NUMBER_INTEGER;
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; i < list.count; i++) {
        const pln_json *schema = pln_demand_at(c, list, i).schema;
        push_bounds(terms, schema, form, false);
        push_bounds(terms, schema, form, true);
        if (pln_json_has(schema, "multipleOf"))
            pln_terms_push(terms,
                           pln_number_multiple_of(terms, pln_json_get(schema, "multipleOf")));
    }
    if (form == PLN_NUMBER_DECIMAL && pln_terms_mark(terms) == mark)
        form = PLN_NUMBER_ANY;
    pln_terms_push(terms, pln_number_any(terms, form));
    return pln_term_trim(terms, pln_term_intersection(terms, mark));
}

static pln_substring text_of_string(const pln_json *string) {
    return (pln_substring){pln_json_as_text(string), pln_json_text_size(string)};
}

pln_term pln_schema_pattern(pln_schema_compiler *c, pln_spelling spelling, pln_substring pattern) {
    if (c->terms->status != PLN_OK)
        return PLN_NOTHING;
    pln_term term = pln_regex_within(c->terms, spelling, pattern);
    if (c->terms->status != PLN_OK && c->terms->status != PLN_ERROR_MEMORY)
        pln_fail(c->terms->status, "the pattern \"%.100s\": %s", pattern.data, pln_last_error());
    return term;
}

/* Texts that a reader of strings without quotes would take for a value of these types. */
static pln_term lookalikes(pln_terms *terms, pln_place place) {
    const pln_notation *n = place.notation;
    const pln_substring number = pln_substring_of("-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?");
    const struct {
        unsigned types;
        pln_term term;
    } kinds[] = {
        {PLN_TYPE_NULL, n->null},
        {PLN_TYPE_BOOLEAN, pln_term_or(terms, n->yes, n->no)},
        {PLN_TYPE_NUMBER, pln_regex_whole(terms, PLN_SPELL_UTF8, number)},
        {PLN_TYPE_ARRAY, pln_term_then(terms, n->open_array, PLN_ANYTHING)},
        {PLN_TYPE_OBJECT, pln_term_then(terms, n->open, PLN_ANYTHING)},
    };
    pln_term all = PLN_NOTHING;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (place.lookalikes & kinds[i].types)
            all = pln_term_or(terms, all, kinds[i].term);
    return all;
}

pln_term pln_schema_string(pln_schema_compiler *c, pln_demands list, pln_place place) {
    pln_terms *terms = c->terms;
    const pln_notation *n = place.notation;
    const pln_counts length = pln_demands_counts(c, list, "minLength", "maxLength");
    const size_t mark = pln_terms_mark(terms);
    pln_term character = pln_term_any_character(terms, n->spelling);
    pln_terms_push(terms, pln_term_repeat(terms, character, length.least, length.most));
    pln_terms_push(terms, n->strings);
    if (place.lookalikes)
        pln_terms_push(terms, pln_term_not(terms, lookalikes(terms, place)));
    for (size_t i = 0; i < list.count; i++) {
        const pln_json *pattern = pln_keyword(c, list, i, "pattern");
        const char *format = pln_json_as_text(pln_keyword(c, list, i, "format"));
        if (pattern)
            pln_terms_push(terms, pln_schema_pattern(c, n->spelling, text_of_string(pattern)));
        if (format && !pln_format_is_numeric(format))
            pln_terms_push(terms, pln_format_term(terms, n->spelling, format, pattern));
    }
    pln_term contents = pln_term_trim(terms, pln_term_intersection(terms, mark));
    return PLN_CHAIN(terms, n->quote, contents, n->quote);
}

static pln_term quoted(pln_terms *terms, pln_substring text, const pln_notation *n) {
    return PLN_CHAIN(terms, n->quote, pln_term_spelt(terms, n->spelling, text), n->quote);
}

static pln_term literal_container(pln_terms *terms, const pln_json *value, const pln_notation *n) {
    const bool is_array = pln_json_is(value, PLN_JSON_ARRAY);
    const size_t count = pln_json_length(value) + pln_json_member_count(value);
    const size_t mark = pln_terms_mark(terms);
    pln_terms_push(terms, is_array ? n->open_array : n->open);
    for (size_t i = 0; i < count && terms->status == PLN_OK; i++) {
        pln_term entry =
            pln_schema_literal(terms, pln_json_at(value, i), is_array ? n->items : n->members);
        if (!is_array)
            entry = PLN_CHAIN(terms,
                              quoted(terms, pln_substring_of(pln_json_key_at(value, i)), n->keys),
                              n->colon, entry, n->after);
        pln_terms_push(terms, pln_term_then(terms, i == 0 ? n->first : n->between, entry));
    }
    pln_terms_push(terms, is_array ? n->close_array : n->close);
    return pln_term_sequence(terms, mark);
}

pln_term pln_schema_literal(pln_terms *terms, const pln_json *value, const pln_notation *notation) {
    if (!value)
        return notation->null;
    if (pln_json_is(value, PLN_JSON_BOOL))
        return pln_json_is_true(value) ? notation->yes : notation->no;
    if (pln_json_is_number(value))
        return pln_number_exactly(terms, value);
    if (pln_json_is(value, PLN_JSON_STRING))
        return quoted(terms, text_of_string(value), notation);
    return literal_container(terms, value, notation);
}

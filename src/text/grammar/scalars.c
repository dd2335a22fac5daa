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
        const pln_demand d = pln_demand_at(c, list, i);
        if (pln_breaks(d, least))
            high = pln_min(high, pln_json_as_integer(pln_json_get(d.schema, least)) - 1);
        if (pln_breaks(d, most))
            low = pln_max(low, pln_json_as_int(pln_json_get(d.schema, most)) + (int64_t)1);
    }
    if (low > MAX_LEAST)
        pln_terms_fail(c->terms, PLN_ERROR_LIMIT, "\"%s\" is above %d", least, MAX_LEAST);
    return high < 0 ? (pln_counts){1, 0} : (pln_counts){(uint32_t)low, (uint32_t)high};
}

static const struct {
    const char *keyword;
    const char *flag; /* in draft 4, what makes it exclusive */
    bool is_upper, is_exclusive;
} bounds[] = {
    {"minimum", "exclusiveMinimum", false, false},
    {"maximum", "exclusiveMaximum", true, false},
    {"exclusiveMinimum", NULL, false, true},
    {"exclusiveMaximum", NULL, true, true},
    {"ge", NULL, false, false},
    {"le", NULL, true, false},
    {"gt", NULL, false, true},
    {"lt", NULL, true, true},
};

static pln_term regex(pln_terms *terms, const char *source) {
    return pln_regex_whole(terms, PLN_SPELL_UTF8, pln_substring_of(source));
}

/* Integers, and fractions so short that each is read as a double of its own, which is no integer.
 */
#define INTEGER "0|-?[1-9]\\d*"
#define SHORT_FRACTION "-?(?=.{3,16}$)(0|[1-9]\\d*)\\.\\d*[1-9]"

static void push_followed(pln_terms *terms, const pln_json *schema, pln_number_form form) {
    for (size_t b = 0; b < sizeof bounds / sizeof *bounds; b++) {
        const pln_json *bound = pln_json_get(schema, bounds[b].keyword);
        const pln_json *flag = bounds[b].flag ? pln_json_get(schema, bounds[b].flag) : NULL;
        const bool is_flagged = pln_json_is(flag, PLN_JSON_BOOL) && pln_json_is_true(flag);
        if (pln_json_is_number(bound))
            pln_terms_push(terms, pln_number_bounded(terms, form, bound, bounds[b].is_upper,
                                                     bounds[b].is_exclusive || is_flagged));
    }
    if (pln_json_has(schema, "multipleOf"))
        pln_terms_push(terms, pln_number_multiple_of(terms, pln_json_get(schema, "multipleOf")));
    if (pln_json_has(schema, "multiple_of"))
        pln_terms_push(terms, pln_number_multiple_of(terms, pln_json_get(schema, "multiple_of")));
}

/* A number that must differ from others has one spelling, as they have. */
static void push_broken(pln_terms *terms, pln_demand d, pln_number_form form, unsigned types) {
    const pln_json *value = pln_json_get(d.schema, d.name);
    for (size_t b = 0; b < sizeof bounds / sizeof *bounds; b++)
        if (pln_breaks(d, bounds[b].keyword)) {
            pln_terms_push(terms, !pln_json_is_number(value)
                                      ? PLN_NOTHING
                                      : pln_number_bounded(terms, form, value, !bounds[b].is_upper,
                                                           !bounds[b].is_exclusive));
            return;
        }
    if (pln_breaks(d, "multipleOf"))
        pln_terms_push(terms, pln_term_not(terms, pln_number_multiple_of(terms, value)));
    if (!pln_breaks(d, "type") || !(types & PLN_TYPE_INTEGER))
        pln_terms_push(terms, regex(terms, types & PLN_TYPE_INTEGER ? INTEGER "|" SHORT_FRACTION
                                                                    : SHORT_FRACTION));
}

pln_term pln_schema_number(pln_schema_compiler *c, pln_demands list, unsigned types) {
    pln_terms *terms = c->terms;
    pln_number_form form = types & PLN_TYPE_FRACTION ? PLN_NUMBER_DECIMAL : PLN_NUMBER_INTEGER;
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; i < list.count; i++) {
        push_followed(terms, pln_followed(c, list, i), form);
        if (pln_demand_at(c, list, i).kind == PLN_BREAKS_KEYWORD)
            push_broken(terms, pln_demand_at(c, list, i), form, types);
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
    const struct {
        unsigned types;
        pln_term term;
    } kinds[] = {
        {PLN_TYPE_NULL, n->null},
        {PLN_TYPE_BOOLEAN, pln_term_or(terms, n->yes, n->no)},
        {PLN_TYPE_NUMBER, regex(terms, "-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?")},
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
    bool has_pattern = false;
    for (size_t i = 0; i < list.count; i++) {
        const pln_demand d = pln_demand_at(c, list, i);
        if (!pln_keyword(c, list, i, "pattern") && !pln_breaks(d, "pattern"))
            continue;
        const pln_term matches =
            pln_schema_pattern(c, n->spelling, text_of_string(pln_json_get(d.schema, "pattern")));
        pln_terms_push(terms, d.kind == PLN_FOLLOWS ? matches : pln_term_not(terms, matches));
        has_pattern |= d.kind == PLN_FOLLOWS;
    }
    for (size_t i = 0; i < list.count; i++) {
        const char *format = pln_json_as_text(pln_keyword(c, list, i, "format"));
        if (format)
            pln_terms_push(terms, pln_format_term(terms, n->spelling, format, has_pattern));
    }
    pln_term contents = pln_term_trim(terms, pln_term_intersection(terms, mark));
    return PLN_CHAIN(terms, n->quote, contents, n->quote);
}

static pln_term quoted(pln_terms *terms, pln_substring text, const pln_notation *n) {
    return PLN_CHAIN(terms, n->quote, pln_term_spelt(terms, n->spelling, text), n->quote);
}

pln_term pln_schema_unwanted(pln_terms *terms, pln_demand broken, const pln_notation *n) {
    const pln_json *listed = pln_json_get(broken.schema, broken.name);
    const bool is_one = pln_breaks(broken, "const");
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; i < (is_one ? 1 : pln_json_length(listed)) && !terms->status; i++) {
        const pln_json *value = is_one ? listed : pln_json_at(listed, i);
        if (pln_json_is(value, PLN_JSON_STRING))
            pln_terms_push(
                terms, PLN_CHAIN(terms, n->quote,
                                 pln_term_however_spelt(terms, n->spelling, text_of_string(value)),
                                 n->quote));
        else if (!(pln_type_of(value) & PLN_TYPE_CONTAINER))
            pln_terms_push(terms, pln_schema_literal(terms, value, n));
    }
    return pln_term_union(terms, mark);
}

pln_term pln_schema_one_spelling(pln_terms *terms, const pln_notation *n) {
    /* As pln_term_spelt writes them. */
    const pln_term contents =
        n->spelling == PLN_SPELL_JSON
            ? regex(terms, "([^\\\\]|\\\\([\"\\\\bfnrt]|u00(0[0-7bef]|1[\\da-f])))*")
            : PLN_ANYTHING;
    return pln_term_or(terms, PLN_CHAIN(terms, n->quote, contents, n->quote),
                       regex(terms, "null|true|false|" INTEGER "|" SHORT_FRACTION));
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

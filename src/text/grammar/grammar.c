#include "text/grammar/grammar.h"

#include "text/grammar/keywords.h"
#include "text/grammar/references.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"

#include <stdlib.h>

void pln_grammar_free(pln_grammar *grammar) {
    if (!grammar)
        return;
    pln_terms_free(&grammar->terms);
    free(grammar);
}

pln_status pln_grammar_finish(pln_grammar *grammar, pln_term root) {
    pln_terms *terms = &grammar->terms;
    grammar->root = pln_term_trim(terms, root);
    grammar->may_start_with_newline = pln_term_after(terms, grammar->root, '\n') != PLN_NOTHING;
    PLN_TRY(terms->status);
    if (grammar->root == PLN_NOTHING)
        return pln_fail(PLN_ERROR_ARGUMENT, "nothing can satisfy it");
    PLN_TRY(pln_terms_collect(terms, &grammar->root, 1));
    if (!pln_rules_can_end(terms))
        pln_terms_fail(terms, PLN_ERROR_ARGUMENT, "a recursive \"$ref\" has no way to end");
    return terms->status;
}

static pln_status start(const char *function, const void *source, pln_grammar **grammar) {
    if (grammar)
        *grammar = NULL;
    if (!source || !grammar) {
        pln_fail(PLN_ERROR_ARGUMENT, "%s: an argument is NULL", function);
        return PLN_ERROR_ARGUMENT;
    }
    *grammar = calloc(1, sizeof **grammar);
    pln_status status = *grammar ? pln_terms_start(&(*grammar)->terms) : pln_out_of_memory();
    if (status != PLN_OK) {
        pln_grammar_free(*grammar);
        *grammar = NULL;
    }
    return status;
}

static pln_status finish(pln_grammar **grammar, pln_term root, const char *name) {
    pln_status status = pln_grammar_finish(*grammar, root);
    if (status != PLN_OK) {
        pln_grammar_free(*grammar);
        *grammar = NULL;
    }
    return pln_in_context(status, name);
}

static pln_term schema_term(pln_terms *terms, const char *text, size_t length) {
    if (length > PLN_MAX_SCHEMA_BYTES)
        return pln_terms_fail(terms, PLN_ERROR_LIMIT, "it is longer than %d bytes",
                              PLN_MAX_SCHEMA_BYTES);
    pln_json *schema = NULL;
    terms->status = pln_json_parse_strict(text, length, "its JSON", &schema);
    if (!schema)
        return pln_terms_fail(terms, PLN_ERROR_FORMAT, "it must be an object or a boolean");
    terms->status = pln_schema_link(schema);
    pln_notation json;
    pln_notation_json(terms, &json);
    pln_term term = pln_schema_term(terms, schema, &json, PLN_TYPE_ANY);
    pln_json_free(schema);
    return term;
}

pln_status pln_grammar_from_schema(const char *schema, size_t length, pln_grammar **grammar) {
    PLN_TRY(start(__func__, schema, grammar));
    return finish(grammar, schema_term(&(*grammar)->terms, schema, length), "the schema");
}

pln_status pln_grammar_from_regex(const char *regex, size_t length, pln_grammar **grammar) {
    PLN_TRY(start(__func__, regex, grammar));
    pln_term term =
        pln_regex_whole(&(*grammar)->terms, PLN_SPELL_UTF8, (pln_substring){regex, length});
    return finish(grammar, term, "the regular expression");
}

pln_status pln_grammar_from_choices(const char *const *choices, size_t count,
                                    pln_grammar **grammar) {
    PLN_TRY(start(__func__, count ? (const void *)choices : "", grammar));
    pln_terms *terms = &(*grammar)->terms;
    for (size_t i = 0; i < count && terms->status == PLN_OK; i++) {
        if (choices[i] &&
            pln_substring_valid_length(pln_substring_of(choices[i])) == strlen(choices[i]))
            pln_terms_push(terms, pln_term_text(terms, choices[i]));
        else
            pln_terms_fail(terms, PLN_ERROR_ARGUMENT, "number %zu is not UTF-8 text", i + 1);
    }
    return finish(grammar, pln_term_union(terms, 0), "the list of choices");
}

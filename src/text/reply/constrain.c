/* The grammar of a whole reply: free reasoning, and then an answer or calls in the model's dialect.
 */
#include "text/grammar/grammar.h"
#include "text/grammar/keywords.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema.h"
#include "text/reply/setup.h"

typedef struct builder {
    const pln_reply_setup *setup;
    pln_terms *terms;
    pln_bytes markers;                          /* of int32_t: those that the grammar speaks of */
    pln_notation json, arguments, keys, values; /* they point to each other */
} builder;

/* A text with its markers as tokens. */
static pln_term slice_term(builder *b, pln_substring text) {
    const size_t mark = pln_terms_mark(b->terms);
    pln_range where;
    size_t at = 0;
    for (int32_t id; (id = pln_next_marker(b->setup->tokenizer, text, at, &where)) >= 0;
         at = where.end) {
        const uint32_t symbol = PLN_FIRST_MARKER + (uint32_t)id;
        pln_terms_push(b->terms, pln_term_bytes(b->terms, text.data + at, where.begin - at));
        pln_terms_push(b->terms, pln_term_range(b->terms, symbol, symbol));
        pln_terms_append(b->terms, &b->markers, &id, sizeof id);
    }
    pln_terms_push(b->terms, pln_term_bytes(b->terms, text.data + at, text.length - at));
    return pln_term_sequence(b->terms, mark);
}

static pln_term literal(builder *b, const char *text) {
    return slice_term(b, pln_substring_of(text ? text : ""));
}

static pln_term regex(builder *b, const char *source) {
    return pln_regex_whole(b->terms, PLN_SPELL_UTF8, pln_substring_of(source));
}

/* Whatever does not hold the text, apart from its white space. */
static pln_term avoiding(builder *b, const char *text) {
    if (!text)
        return PLN_ANYTHING;
    const pln_term avoided = slice_term(b, pln_without_space(pln_substring_of(text)));
    return pln_term_not(b->terms, PLN_CHAIN(b->terms, PLN_ANYTHING, avoided, PLN_ANYTHING));
}

/* The same for strings, which hold no marker anyway. */
static pln_term strings_without(builder *b, pln_term strings, const char *text) {
    pln_range where;
    if (!text || pln_next_marker(b->setup->tokenizer, pln_substring_of(text), 0, &where) >= 0)
        return strings;
    return pln_term_and(b->terms, strings, avoiding(b, text));
}

static void use_bare_keys(builder *b, const char *form) {
    b->keys = b->json;
    b->keys.spelling = PLN_SPELL_UTF8;
    b->keys.quote = PLN_EMPTY;
    b->keys.strings = pln_term_and(b->terms, b->json.strings, regex(b, form));
    b->arguments.keys = &b->keys;
}

#define WORD "[^\\s\\0:=,(){}\\[\\]<>'\"]+"

static void use_pythons_words(builder *b) {
    b->values.null = regex(b, "None|null");
    b->values.yes = regex(b, "[Tt]rue");
    b->values.no = regex(b, "[Ff]alse");
    b->arguments.members = &b->values;
}

static void use_tags(builder *b, const pln_dialect *d) {
    use_pythons_words(b);
    use_bare_keys(b, "[^<>\\s\\0]([^<>\\n\\0]*[^<>\\s\\0])?");
    b->values.spelling = PLN_SPELL_UTF8;
    b->values.quote = PLN_EMPTY;
    b->arguments.open = b->arguments.close = PLN_EMPTY;
    b->arguments.first = b->arguments.between = literal(b, d->key_open);
    b->arguments.colon = literal(b, d->key_close);
    b->arguments.after = literal(b, d->value_close);
}

/* At every depth, and with keys in the order in which the template writes them. */
static void use_quotes(builder *b, const pln_dialect *d) {
    pln_notation *n = &b->arguments;
    use_bare_keys(b, WORD);
    n->spelling = PLN_SPELL_UTF8;
    n->quote = literal(b, d->quote);
    n->first = PLN_EMPTY;
    n->between = literal(b, ",");
    n->colon = literal(b, ":");
    n->close = literal(b, "}");
    n->close_array = literal(b, "]");
    n->sorts_keys = true;
    n->members = n->items = n;
}

static void use_python(builder *b) {
    use_pythons_words(b);
    use_bare_keys(b, WORD);
    b->arguments.open = literal(b, "(");
    b->arguments.first = PLN_EMPTY;
    b->arguments.between = literal(b, ", ");
    b->arguments.colon = literal(b, "=");
    b->arguments.close = literal(b, ")");
}

static void choose_notation(builder *b, const pln_dialect *d) {
    pln_notation_json(b->terms, &b->json);
    const char *const endings[] = {d->close ? d->close : d->open, d->value_close, d->quote};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        b->json.strings = strings_without(b, b->json.strings, endings[i]);
    b->arguments = b->values = b->json;
    if (d->syntax == PLN_ARGUMENTS_TAGS)
        use_tags(b, d);
    else if (d->syntax == PLN_ARGUMENTS_QUOTED)
        use_quotes(b, d);
    else if (d->syntax == PLN_ARGUMENTS_PYTHON)
        use_python(b);
}

static pln_term arguments_of(builder *b, pln_tool tool, pln_term any) {
    if (!b->setup->must_call && !tool.is_strict)
        return any;
    if (!tool.parameters)
        return pln_term_then(b->terms, b->arguments.open, b->arguments.close);
    pln_term arguments = pln_schema_term(b->terms, tool.parameters, &b->arguments, PLN_TYPE_OBJECT);
    if (arguments == PLN_NOTHING)
        pln_terms_fail(b->terms, PLN_ERROR_ARGUMENT, "no object can satisfy its schema");
    if (b->terms->status != PLN_OK)
        pln_fail(b->terms->status, "the tool \"%.80s\": %s", tool.name, pln_last_error());
    return arguments;
}

static pln_term one_call(builder *b, const pln_dialect *d) {
    pln_terms *terms = b->terms;
    const char *only = b->setup->options.tool_name;
    const pln_spelling spelling = d->syntax == PLN_CALL_IS_JSON ? PLN_SPELL_JSON : PLN_SPELL_UTF8;
    const pln_term any = pln_schema_term(terms, NULL, &b->arguments, PLN_TYPE_OBJECT);
    pln_term after_name = literal(b, d->after_name);
    if (pln_marker_id(b->setup->tokenizer, d->id_open) >= 0) {
        pln_term id = pln_term_then(terms, literal(b, d->id_open), regex(b, "[a-zA-Z0-9]{9}"));
        after_name = pln_term_then(terms, pln_term_optional(terms, id), after_name);
    }
    const size_t mark = pln_terms_mark(terms);
    for (size_t i = 0; i < pln_json_length(b->setup->tools) && terms->status == PLN_OK; i++) {
        const pln_tool tool = pln_tool_at(b->setup, i);
        if (!tool.name || (only && strcmp(tool.name, only) != 0))
            continue;
        const pln_term arguments = arguments_of(b, tool, any);
        pln_terms_push(
            terms, PLN_CHAIN(terms, pln_term_spelt(terms, spelling, pln_substring_of(tool.name)),
                             after_name, arguments));
    }
    const pln_term tools = pln_term_union(terms, mark);
    return PLN_CHAIN(terms, literal(b, d->lead), tools, literal(b, d->tail));
}

static pln_term calls(builder *b, const pln_dialect *d) {
    pln_terms *terms = b->terms;
    const pln_reply_options *options = &b->setup->options;
    const uint32_t more =
        d->is_single || options->single_call || options->tool_name ? 0 : PLN_UNBOUNDED;
    choose_notation(b, d);
    const pln_term call = one_call(b, d), line_break = regex(b, "\\n?");
    const pln_term others = pln_term_repeat(
        terms, pln_term_then(terms, literal(b, d->separator), call), 0, d->separator ? more : 0);
    const pln_term open = pln_term_or(
        terms, literal(b, d->open), d->optional_open ? literal(b, d->optional_open) : PLN_NOTHING);
    const pln_term block =
        PLN_CHAIN(terms, open, literal(b, d->list_open), call, others, literal(b, d->list_close),
                  literal(b, d->close), d->close ? line_break : PLN_EMPTY);
    return pln_term_then(terms, block, pln_term_repeat(terms, block, 0, d->separator ? 0 : more));
}

/* Text in which the parser finds no reasoning and no call. */
static pln_term free_text(builder *b) {
    pln_terms *terms = b->terms;
    const pln_reasoning_style *style = &b->setup->style;
    const pln_dialect *d = b->setup->dialect;
    if (style->text_open)
        return pln_term_star(terms, pln_term_range(terms, 0, PLN_FIRST_MARKER - 1));
    pln_term text = pln_term_and(terms, avoiding(b, style->open), avoiding(b, style->close));
    if (d)
        text = pln_term_and(terms, text, avoiding(b, d->open ? d->open : d->optional_open));
    if (d && d->is_unmarked && b->setup->may_call) {
        pln_term like_a_call = regex(b, "[\\s\\x85]*\\{[\\s\\x85]*\"(name|type)\"");
        text = pln_term_and(terms, text,
                            pln_term_not(terms, pln_term_then(terms, like_a_call, PLN_ANYTHING)));
    }
    return pln_term_trim(terms, text);
}

static pln_term after_reasoning(builder *b, pln_term answer) {
    pln_terms *terms = b->terms;
    const pln_reply_setup *s = b->setup;
    const pln_dialect *d = s->may_call ? s->dialect : NULL;
    const pln_term called = d ? calls(b, d) : PLN_NOTHING;
    if (s->must_call)
        return called;
    const pln_term text = answer ? answer : free_text(b);
    const pln_term opening =
        s->stage == PLN_STAGE_ANSWER ? PLN_EMPTY : literal(b, s->style.text_open);
    const bool may_lead_in = d && !answer && !d->is_unmarked && !s->style.text_open;
    return pln_term_or(terms, pln_term_then(terms, opening, text),
                       pln_term_then(terms, may_lead_in ? text : PLN_EMPTY, called));
}

static pln_term whole_reply(builder *b, pln_term answer) {
    pln_terms *terms = b->terms;
    const pln_reply_setup *s = b->setup;
    const pln_term rest = after_reasoning(b, answer);
    if (!s->style.open)
        return rest;
    const pln_term thought = pln_term_trim(terms, avoiding(b, s->style.close));
    const pln_term open = literal(b, s->style.open);
    const pln_term gap = s->style.resume           ? literal(b, s->style.resume)
                         : pln_reply_allows_gap(s) ? regex(b, "\\n{0,2}")
                                                   : PLN_EMPTY;
    const pln_term reasoned = PLN_CHAIN(terms, thought, literal(b, s->style.close), gap, rest);
    if (s->stage == PLN_STAGE_FRESH)
        return pln_term_or(terms, rest, pln_term_then(terms, open, reasoned));
    return s->stage == PLN_STAGE_REASONING ? reasoned : rest;
}

static pln_status constrain(const pln_reply_setup *s, pln_grammar *grammar, pln_bytes *markers,
                            pln_constraint **constraint) {
    const pln_reply_options *options = &s->options;
    const int32_t close = pln_marker_id(s->tokenizer, s->style.close);
    const bool hurries =
        options->max_reasoning_tokens && s->style.open && s->stage != PLN_STAGE_ANSWER;
    if (hurries && close < 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "this model's reasoning cannot be limited, since no one token ends it");
    pln_terms *terms = &grammar->terms;
    PLN_TRY(options->answer ? pln_terms_copy(terms, &options->answer->terms)
                            : pln_terms_start(terms));
    builder b = {.setup = s, .terms = terms};
    const pln_term root = whole_reply(&b, options->answer ? options->answer->root : PLN_NOTHING);
    *markers = b.markers;
    PLN_TRY(pln_grammar_finish(grammar, root));
    const pln_constraint_options ends = {options->end_tokens, options->end_token_count, {0}};
    PLN_TRY(pln_constraint_new(grammar, s->tokenizer, &ends, constraint));
    for (size_t i = 0; i < markers->size / sizeof(int32_t); i++)
        pln_constraint_add_marker(*constraint, ((const int32_t *)markers->data)[i]);
    if (hurries)
        pln_constraint_hurry(*constraint, close, options->max_reasoning_tokens);
    return PLN_OK;
}

pln_status pln_reply_constraint_new(const pln_chat_template *chat, const pln_reply_options *options,
                                    pln_constraint **constraint) {
    if (constraint)
        *constraint = NULL;
    if (!chat || !constraint)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_reply_constraint_new: an argument is NULL");
    pln_reply_setup setup = {0};
    pln_grammar grammar = {0};
    pln_bytes markers = {0};
    pln_status status = pln_reply_set_up(&setup, chat, options);
    if (status == PLN_OK && setup.is_constrained)
        status = constrain(&setup, &grammar, &markers, constraint);
    pln_bytes_free(&markers);
    pln_terms_free(&grammar.terms);
    pln_reply_setup_free(&setup);
    return status;
}

#include "text/reply/setup.h"

#include "support/reserved.h"
#include "text/chat_facts.h"
#include "text/grammar/grammar.h"
#include "text/grammar/keywords.h"
#include "text/grammar/references.h"

#define MAX_TOOLS 1024

void pln_reply_setup_free(pln_reply_setup *setup) {
    pln_json_free(setup->response_template);
    pln_json_free(setup->tools);
}

pln_tool pln_tool_at(const pln_reply_setup *setup, size_t index) {
    const pln_json *tool = pln_json_at(setup->tools, index);
    const pln_json *function = pln_json_object(tool, "function");
    if (!function)
        function = tool;
    const pln_json *parameters = pln_json_get(function, "parameters");
    return (pln_tool){pln_json_string(function, "name"),
                      parameters ? parameters : pln_json_get(function, "input_schema"),
                      pln_json_is_true(pln_json_get(function, "strict"))};
}

pln_tool pln_tool_named(const pln_reply_setup *setup, pln_substring name) {
    for (size_t i = 0; i < pln_json_length(setup->tools); i++) {
        const pln_tool tool = pln_tool_at(setup, i);
        if (tool.name && strlen(tool.name) == name.length &&
            memcmp(tool.name, name.data, name.length) == 0)
            return tool;
    }
    return (pln_tool){0};
}

unsigned pln_argument_types(pln_tool tool, const char *key) {
    const unsigned types = pln_schema_types(tool.parameters, tool.parameters, key);
    return types ? types : PLN_TYPE_ANY;
}

bool pln_reply_allows_gap(const pln_reply_setup *setup) {
    return !setup->options.answer || !setup->options.answer->may_start_with_newline;
}

static pln_status check_options(const pln_reply_options *options) {
    PLN_TRY(PLN_CHECK_TAIL(pln_reply_options, options));
    if ((options->prompt_count && !options->prompt) || (options->stop_count && !options->stop) ||
        (options->end_token_count && !options->end_tokens))
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_reply_options: a list is NULL");
    if ((unsigned)options->tool_choice > PLN_TOOL_CHOICE_REQUIRED)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_reply_options: tool_choice is %d",
                        (int)options->tool_choice);
    if (options->tool_name && options->tool_choice == PLN_TOOL_CHOICE_NONE)
        return pln_fail(PLN_ERROR_ARGUMENT, "a tool is named, but calls are forbidden");
    return PLN_OK;
}

static pln_status read_tools(pln_reply_setup *s, bool *has_any, bool *has_strict) {
    const pln_reply_options *options = &s->options;
    if (options->tools) {
        if (pln_substring_valid_length(pln_substring_of(options->tools)) != strlen(options->tools))
            return pln_fail(PLN_ERROR_FORMAT, "the tools are not valid UTF-8");
        PLN_TRY(pln_json_parse(options->tools, strlen(options->tools), "the tools", &s->tools));
        if (!pln_json_is(s->tools, PLN_JSON_ARRAY))
            return pln_fail(PLN_ERROR_ARGUMENT, "the tools are not a JSON list");
    }
    if (pln_json_length(s->tools) > MAX_TOOLS)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d tools", MAX_TOOLS);
    for (size_t i = 0; i < pln_json_length(s->tools); i++) {
        const pln_tool tool = pln_tool_at(s, i);
        PLN_TRY(pln_schema_link((pln_json *)tool.parameters)); /* which is our own copy */
        *has_any |= tool.name != NULL;
        *has_strict |= tool.name && tool.is_strict;
    }
    s->must_call = options->tool_name || options->tool_choice == PLN_TOOL_CHOICE_REQUIRED;
    s->may_call = *has_any && options->tool_choice != PLN_TOOL_CHOICE_NONE;
    if (s->must_call && !s->may_call)
        return pln_fail(PLN_ERROR_ARGUMENT, "a call is required, but there are no tools");
    if (options->tool_name && !pln_tool_named(s, pln_substring_of(options->tool_name)).name)
        return pln_fail(PLN_ERROR_ARGUMENT, "no tool is called \"%.80s\"", options->tool_name);
    return PLN_OK;
}

/* A response template's own markers serve, if they are plain texts. */
static pln_reasoning_style style_of(const pln_reply_setup *s, const char *source) {
    const pln_reasoning_style *known = pln_find_reasoning_style(source, s->tokenizer);
    const pln_json *field = pln_json_get(pln_json_get(s->response_template, "fields"), "thinking");
    const char *open = pln_json_string(field, "open"), *close = pln_json_string(field, "close");
    if (known || !open || !close || !*open || !*close)
        return known ? *known : (pln_reasoning_style){0};
    return (pln_reasoning_style){.open = open, .close = close};
}

static size_t marker_count(const pln_tokenizer *tokenizer, const char *text) {
    size_t count = 0;
    for (pln_range where = {0};
         pln_next_marker(tokenizer, pln_substring_of(text), where.end, &where) >= 0;)
        count++;
    return count;
}

/* Takes the last place in the text where a marker stands, if it is later than *latest. */
static bool is_later(const pln_transcript *tail, const char *marker, size_t *latest) {
    const pln_substring wanted = pln_without_space(pln_substring_of(marker));
    bool found = false;
    for (size_t at; wanted.length > 0; *latest = at + wanted.length, found = true)
        if ((at = pln_transcript_find(tail, (pln_range){*latest, tail->text.size}, wanted)) ==
            tail->text.size)
            break;
    return found;
}

/* Only the prompt's last markers count: any before them belong to another turn, or to a user. */
static pln_status find_stage(pln_reply_setup *s, pln_transcript *tail) {
    const int32_t *prompt = s->options.prompt;
    const size_t wanted = marker_count(s->tokenizer, s->style.open);
    size_t start = s->options.prompt_count, latest = 0;
    for (size_t seen = 0; start > 0 && (seen < wanted || seen == 0);)
        seen += pln_is_marker(s->tokenizer, prompt[--start]);
    PLN_TRY(pln_transcript_start(tail, s->tokenizer));
    for (; start < s->options.prompt_count; start++)
        PLN_TRY(pln_transcript_add(tail, prompt[start]));
    if (is_later(tail, s->style.open, &latest))
        s->stage = PLN_STAGE_REASONING;
    if (is_later(tail, s->style.text_open ? s->style.text_open : s->style.close, &latest))
        s->stage = PLN_STAGE_ANSWER;
    const pln_substring rest = pln_transcript_text(tail, (pln_range){latest, tail->text.size});
    s->follows_marker = s->stage != PLN_STAGE_FRESH && pln_without_space(rest).length == 0;
    return PLN_OK;
}

pln_status pln_reply_set_up(pln_reply_setup *s, const pln_chat_template *chat,
                            const pln_reply_options *options) {
    s->options = options ? *options : (pln_reply_options){0};
    options = &s->options;
    PLN_TRY(check_options(options));
    const pln_chat_facts facts = pln_chat_template_facts(chat, options->tools != NULL);
    if (!(s->tokenizer = facts.tokenizer))
        return pln_fail(PLN_ERROR_ARGUMENT, "the chat template has no tokenizer");
    if (facts.response_template && !(s->response_template = pln_json_copy(facts.response_template)))
        return pln_out_of_memory();
    bool has_tools = false, has_strict = false;
    PLN_TRY(read_tools(s, &has_tools, &has_strict));

    s->style = style_of(s, facts.source);
    s->dialect = has_tools ? pln_find_dialect(facts.source, s->tokenizer) : NULL;
    if (!s->dialect && s->must_call)
        s->dialect = &pln_plain_dialect;
    const bool limits_calls = !s->may_call || s->must_call || has_strict || options->single_call;
    s->is_constrained = options->answer || (s->dialect && limits_calls) ||
                        (s->style.open && options->max_reasoning_tokens);
    if (s->may_call && !s->dialect && (limits_calls || s->is_constrained) &&
        pln_json_has(pln_json_get(s->response_template, "fields"), "tool_calls"))
        return pln_fail(
            PLN_ERROR_UNSUPPORTED,
            "this model's calls can be read, by its response_template, but not constrained");
    if (!s->style.open)
        return PLN_OK;
    pln_transcript tail = {0};
    pln_status status = find_stage(s, &tail);
    pln_transcript_free(&tail);
    return status;
}

/* Small conversations show what a template takes. What it does not goes into the messages' text,
 * where the dialect's markers are ours, and so become tokens, while the caller's words stay text.
 */
#include "text/chat_tools.h"

#include "support/siphash.h"
#include "text/chat_values.h"
#include "text/template/evaluate.h"

#define MARK "9081726354"
#define USER "{\"role\": \"user\", \"content\": \"Hello\"}"
#define TOOLS(name)                                                                                \
    "[{\"type\": \"function\", \"function\": {\"name\": \"" name "\", \"description\": \"A\", "    \
    "\"parameters\": {\"type\": \"object\", \"required\": [\"a\"], "                               \
    "\"properties\": {\"a\": {\"type\": \"string\", \"description\": \"A\"}}}}}]"
#define CALLED(id)                                                                                 \
    "[" USER ", {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"" id      \
    "\", \"type\": \"function\", \"function\": {\"name\": \"f\", \"arguments\": {\"a\": \"" MARK   \
    "\"}}}]}, {\"role\": \"tool\", \"name\": \"f\", \"tool_call_id\": \"" id                       \
    "\", \"content\": \"B\"}]"

enum { ID_LETTERS = 9 }; /* Mistral's templates refuse any other length */

static bool shows_mark(jinja_run *run, const pln_chat_job *job, const char *messages,
                       const char *tools) {
    jinja_run trial = {.status = run->status};
    const pln_chat_options options = {.tools = tools, .variables = job->options.variables};
    jinja_list variables = pln_chat_variables(&trial, pln_chat_messages_from_json(&trial, messages),
                                              job->tokenizer, &options);
    jinja_string prompt = pln_jinja_render(&trial, job->statements, variables);
    bool shows =
        !trial.status && pln_jinja_find(&trial, prompt, string_of(MARK), 0) != JINJA_NOT_FOUND;
    if (trial.status == PLN_ERROR_MEMORY)
        run->status = trial.status;
    pln_jinja_release(&trial);
    return shows;
}

static jinja_list list_in(jinja_run *run, jinja_value dict, const char *name) {
    jinja_value found = member(run, dict, name);
    return found.kind == JINJA_LIST ? found.list : (jinja_list){0};
}

/* Ids */

/* The same id always gives the same, so a prompt's start stays as the prefix cache has it. */
static jinja_value with_short_id(jinja_run *run, jinja_value dict, const char *name) {
    jinja_value id = member(run, dict, name);
    if (id.kind != JINJA_STRING || id.string.length == ID_LETTERS)
        return dict;
    uint64_t hash = pln_siphash((pln_digest){0}, id.string.bytes, id.string.length).low;
    char letters[ID_LETTERS];
    for (size_t i = 0; i < ID_LETTERS; i++, hash /= 26)
        letters[i] = (char)('a' + hash % 26);
    return with_member(run, dict, name,
                       string_value(pln_jinja_import(run, letters, ID_LETTERS, true)));
}

static jinja_value with_short_ids(jinja_run *run, jinja_value message) {
    jinja_list calls = list_in(run, message, "tool_calls"), renamed = {0};
    for (size_t i = 0; i < calls.count; i++)
        pln_jinja_push(run, &renamed, with_short_id(run, calls.items[i], "id"));
    if (calls.count)
        message = with_member(run, message, "tool_calls", list_value(JINJA_LIST, renamed));
    return with_short_id(run, message, "tool_call_id");
}

/* Calls */

static void append_part(jinja_run *run, jinja_text *text, const char *part) {
    append_word(run, text, part ? part : "");
}

static jinja_string as_json(jinja_run *run, jinja_value value) {
    const jinja_json_style style = {.after_item = string_of(", "), .after_key = string_of(": ")};
    return pln_jinja_json(run, value, &style);
}

static void append_arguments(jinja_run *run, jinja_text *text, const pln_dialect *d,
                             jinja_value arguments) {
    if (d->syntax != PLN_ARGUMENTS_PYTHON) {
        pln_jinja_append(run, text,
                         arguments.kind == JINJA_STRING ? arguments.string
                         : is_given(arguments)          ? as_json(run, arguments)
                                                        : string_of("{}"));
        return;
    }
    append_word(run, text, "(");
    for (size_t i = 0; arguments.kind == JINJA_DICT && i + 1 < arguments.list.count; i += 2) {
        jinja_value value = arguments.list.items[i + 1];
        append_word(run, text, i ? ", " : "");
        pln_jinja_append(run, text, pln_jinja_str(run, arguments.list.items[i]));
        append_word(run, text, "=");
        pln_jinja_append(run, text,
                         value.kind == JINJA_STRING ? as_json(run, value)
                                                    : pln_jinja_repr(run, value));
    }
    if (arguments.kind == JINJA_STRING)
        pln_jinja_append(run, text, arguments.string);
    append_word(run, text, ")");
}

static void append_calls(jinja_run *run, jinja_text *text, const pln_dialect *d, jinja_list calls) {
    for (size_t i = 0; i < calls.count && !run->status; i++) {
        jinja_value function = member(run, calls.items[i], "function");
        function = function.kind ? function : calls.items[i];
        const bool opens = i == 0 || !d->separator, closes = i + 1 == calls.count || !d->separator;
        append_part(run, text, opens ? d->open : d->separator);
        append_part(run, text, opens ? d->list_open : NULL);
        append_part(run, text, d->lead);
        pln_jinja_append(run, text, pln_jinja_expect_string(run, member(run, function, "name")));
        append_part(run, text, d->after_name);
        append_arguments(run, text, d, member(run, function, "arguments"));
        append_part(run, text, d->tail);
        append_part(run, text, closes ? d->list_close : NULL);
        append_part(run, text, closes ? d->close : NULL);
    }
}

/* A content that is in parts gets one more. */
static jinja_value with_text_added(jinja_run *run, jinja_value message, const char *gap,
                                   jinja_string more) {
    jinja_value content = member(run, message, "content");
    if (content.kind == JINJA_LIST) {
        jinja_value part = list_value(JINJA_DICT, (jinja_list){0});
        jinja_list parts = {0};
        pln_jinja_extend(run, &parts, content.list);
        part = with_member(run, part, "type", word_value("text"));
        pln_jinja_push(run, &parts, with_member(run, part, "text", string_value(more)));
        return with_member(run, message, "content", list_value(JINJA_LIST, parts));
    }
    jinja_text text = {0};
    if (pln_jinja_is_true(content)) {
        pln_jinja_append(run, &text, pln_jinja_expect_string(run, content));
        append_word(run, &text, gap);
    }
    pln_jinja_append(run, &text, more);
    return with_member(run, message, "content", string_value(finished(&text)));
}

static jinja_value with_calls_in_text(jinja_run *run, const pln_dialect *d, jinja_value message) {
    jinja_text calls = {0};
    jinja_list others = {0};
    append_calls(run, &calls, d, list_in(run, message, "tool_calls"));
    if (!calls.length)
        return message;
    for (size_t i = 0; i + 1 < message.list.count; i += 2)
        if (!pln_jinja_equal(run, message.list.items[i], word_value("tool_calls")))
            pln_jinja_extend(run, &others, (jinja_list){message.list.items + i, 2, 2});
    return with_text_added(run, list_value(JINJA_DICT, others), "", finished(&calls));
}

static jinja_list fit_calls(jinja_run *run, const pln_chat_job *job, const pln_dialect *d,
                            jinja_list messages) {
    bool has_calls = false;
    for (size_t i = 0; i < messages.count; i++)
        has_calls |= list_in(run, messages.items[i], "tool_calls").count > 0;
    const char *tools = job->options.tools ? TOOLS("f") : NULL;
    if (!has_calls || shows_mark(run, job, CALLED("call_1"), tools))
        return messages;
    const bool wants_short_ids = shows_mark(run, job, CALLED("abcdefghi"), tools);
    jinja_list fitted = {0};
    for (size_t i = 0; i < messages.count; i++)
        pln_jinja_push(run, &fitted,
                       wants_short_ids ? with_short_ids(run, messages.items[i])
                                       : with_calls_in_text(run, d, messages.items[i]));
    return fitted;
}

/* Tools */

static jinja_string describe(jinja_run *run, const pln_dialect *d, jinja_list tools) {
    jinja_text text = {0};
    append_word(run, &text, "You may call these tools:\n");
    for (size_t i = 0; i < tools.count; i++) {
        pln_jinja_append(run, &text, as_json(run, tools.items[i]));
        append_word(run, &text, "\n");
    }
    const jinja_value empty = list_value(JINJA_DICT, (jinja_list){0});
    jinja_value example = with_member(run, empty, "name", word_value("TOOL"));
    example = with_member(run, example, "arguments",
                          with_member(run, empty, "PARAMETER", word_value("VALUE")));
    append_word(run, &text, "\nWrite a call as:\n");
    append_calls(run, &text, d, (jinja_list){&example, 1, 1});
    return finished(&text);
}

/* Phi-4-mini's template reads them from the system message, as a text. */
static jinja_value with_tools_member(jinja_run *run, jinja_value system, jinja_list tools) {
    jinja_list functions = {0};
    for (size_t i = 0; i < tools.count; i++) {
        jinja_value function = member(run, tools.items[i], "function");
        pln_jinja_push(run, &functions, function.kind ? function : tools.items[i]);
    }
    return with_member(run, system, "tools",
                       string_value(as_json(run, list_value(JINJA_LIST, functions))));
}

static jinja_list fit_tools(jinja_run *run, pln_chat_job *job, const pln_dialect *d,
                            jinja_list messages) {
    if (!job->options.tools || !messages.count ||
        shows_mark(run, job, "[" USER "]", TOOLS("f" MARK)))
        return messages;
    const jinja_list tools = pln_chat_tools_from_json(run, job->options.tools);
    if (!tools.count)
        return messages;
    job->options.tools = NULL;
    const bool has_system =
        pln_jinja_equal(run, member(run, messages.items[0], "role"), word_value("system"));
    jinja_value system = messages.items[0];
    if (!has_system) {
        system = list_value(JINJA_DICT, (jinja_list){0});
        system = with_member(run, system, "role", word_value("system"));
        system = with_member(run, system, "content", word_value(""));
    }
    const bool takes_member = shows_mark(
        run, job, "[{\"role\": \"system\", \"content\": \"A\", \"tools\": \"" MARK "\"}, " USER "]",
        NULL);
    jinja_list fitted = {0};
    pln_jinja_push(run, &fitted,
                   takes_member ? with_tools_member(run, system, tools)
                                : with_text_added(run, system, "\n\n", describe(run, d, tools)));
    pln_jinja_extend(run, &fitted,
                     (jinja_list){messages.items + has_system, messages.count - has_system, 0});
    return fitted;
}

jinja_list pln_chat_fit_tools(jinja_run *run, pln_chat_job *job, const pln_dialect *dialect,
                              jinja_list messages) {
    /* Every template that asks for another syntax writes it itself. */
    if (dialect->syntax == PLN_ARGUMENTS_TAGS || dialect->syntax == PLN_ARGUMENTS_QUOTED)
        return messages;
    return fit_tools(run, job, dialect, fit_calls(run, job, dialect, messages));
}

#include "text/chat_values.h"

#include "support/json.h"
#include "text/tokenizer/tokenizer.h"

static jinja_value foreign_string(jinja_run *run, const char *text, size_t length) {
    return string_value(pln_jinja_import(run, text, length, true));
}

static void set(jinja_run *run, jinja_list *dict, const char *name, jinja_value value) {
    pln_jinja_store(run, dict, word_value(name), value);
}

/* Some templates build a control token from the role, as '<|' + role + '|>'. */
static void trust_plain_role(jinja_run *run, jinja_list *message) {
    jinja_value role = pln_jinja_lookup(run, *message, word_value("role"));
    if (role.kind != JINJA_STRING)
        return;
    for (size_t at = 0; at < role.string.length; at++) {
        char c = role.string.bytes[at];
        if ((c < 'a' || c > 'z') && c != '_')
            return;
    }
    role.string.foreign = NULL;
    set(run, message, "role", role);
}

static void check_reserved(jinja_run *run, const uint64_t *reserved, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof *reserved; i++) {
        if (reserved[i])
            pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "a reserved field is not zero");
    }
}

/* Content in parts, as the templates of models that take images read it. */
static jinja_value with_images(jinja_run *run, jinja_value text, size_t images) {
    jinja_list parts = {0};
    for (size_t i = 0; i <= images && !run->status; i++) {
        jinja_list part = {0};
        set(run, &part, "type", word_value(i < images ? "image" : "text"));
        if (i == images)
            set(run, &part, "text", text);
        pln_jinja_push(run, &parts, list_value(JINJA_DICT, part));
    }
    return list_value(JINJA_LIST, parts);
}

static jinja_value message_value(jinja_run *run, const pln_message *message) {
    jinja_list dict = {0};
    check_reserved(run, message->reserved, sizeof message->reserved);
    if (!message->role || !message->content) {
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "the role or the content is NULL");
        return JINJA_NO_VALUE;
    }
    set(run, &dict, "role", foreign_string(run, message->role, strlen(message->role)));
    jinja_value text = foreign_string(run, message->content, strlen(message->content));
    set(run, &dict, "content",
        message->image_count ? with_images(run, text, message->image_count) : text);
    trust_plain_role(run, &dict);
    return list_value(JINJA_DICT, dict);
}

jinja_value pln_chat_messages(jinja_run *run, const pln_message *messages, size_t count) {
    jinja_list list = {0};
    for (size_t i = 0; messages && i < count && !run->status; i++) {
        pln_jinja_push(run, &list, message_value(run, &messages[i]));
        if (run->status)
            pln_fail(run->status, "message %zu: %s", i + 1, pln_last_error());
    }
    return list_value(JINJA_LIST, list);
}

static jinja_value from_json(jinja_run *run, pln_json *json);

static jinja_value from_json_object(jinja_run *run, pln_json *object) {
    jinja_list dict = {0};
    for (size_t i = 0; i < pln_json_member_count(object) && !run->status; i++) {
        const char *key = pln_json_key_at(object, i);
        pln_jinja_push(run, &dict, foreign_string(run, key, strlen(key)));
        pln_jinja_push(run, &dict, from_json(run, pln_json_at(object, i)));
    }
    return list_value(JINJA_DICT, dict);
}

/* The JSON parser has bounded the depth. */
static jinja_value from_json(jinja_run *run, pln_json *json) {
    jinja_list list = {0};
    switch (pln_json_kind_of(json)) {
    case PLN_JSON_BOOL:
        return bool_value(pln_json_is_true(json));
    case PLN_JSON_INTEGER:
        if (pln_json_is_saturated(json))
            return JINJA_REFUSE(run, "an integer does not fit 64 bits");
        return int_value(pln_json_as_integer(json));
    case PLN_JSON_REAL:
        return float_value(pln_json_as_number(json));
    case PLN_JSON_STRING:
        return foreign_string(run, pln_json_as_text(json), pln_json_text_size(json));
    case PLN_JSON_OBJECT:
        return from_json_object(run, json);
    case PLN_JSON_ARRAY:
        for (size_t i = 0; i < pln_json_length(json) && !run->status; i++)
            pln_jinja_push(run, &list, from_json(run, pln_json_at(json, i)));
        return list_value(JINJA_LIST, list);
    default:
        return none_value();
    }
}

static jinja_value parse(jinja_run *run, const char *text, const char *name) {
    pln_json *json = NULL;
    if (!run->status)
        run->status = pln_json_parse(text, strlen(text), name, &json);
    if (run->status)
        return JINJA_NO_VALUE;
    jinja_value value = from_json(run, json);
    pln_json_free(json);
    if (run->status)
        pln_fail(run->status, "%s: %s", name, pln_last_error());
    return value;
}

static jinja_list parse_objects(jinja_run *run, const char *text, const char *name) {
    jinja_value value = parse(run, text, name);
    bool valid = value.kind == JINJA_LIST;
    for (size_t i = 0; valid && i < value.list.count; i++)
        valid = value.list.items[i].kind == JINJA_DICT;
    if (!valid)
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "%s must be a JSON list of objects", name);
    return valid ? value.list : (jinja_list){0};
}

jinja_value pln_chat_messages_from_json(jinja_run *run, const char *json) {
    jinja_list messages = parse_objects(run, json ? json : "[]", "the messages");
    for (size_t i = 0; i < messages.count; i++) {
        if (pln_jinja_lookup(run, messages.items[i].list, word_value("role")).kind != JINJA_STRING)
            pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "message %zu has no role", i + 1);
        trust_plain_role(run, &messages.items[i].list);
    }
    return list_value(JINJA_LIST, messages);
}

jinja_list pln_chat_tools_from_json(jinja_run *run, const char *json) {
    return parse_objects(run, json, "the tools");
}

static void set_special_tokens(jinja_run *run, jinja_list *dict, const pln_tokenizer *tokenizer) {
    size_t count;
    const pln_token_name *names = pln_tokenizer_names(tokenizer, &count);
    for (size_t i = 0; i < count; i++) {
        const char *token = pln_tokenizer_spelling(tokenizer, names[i].id);
        if (token)
            set(run, dict, names[i].name,
                string_value(pln_jinja_import(run, token, strlen(token), false)));
    }
}

static void set_callers_variables(jinja_run *run, jinja_list *dict, const char *json) {
    jinja_value given = parse(run, json, "the variables");
    if (given.kind == JINJA_DICT)
        pln_jinja_update(run, dict, given.list);
    else
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "the variables must be a JSON object");
}

jinja_list pln_chat_variables(jinja_run *run, jinja_value messages, const pln_tokenizer *tokenizer,
                              const pln_chat_options *options) {
    check_reserved(run, options->reserved, sizeof options->reserved);
    if ((unsigned)options->thinking > PLN_THINKING_OFF)
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "%d is no pln_thinking", (int)options->thinking);
    if (!pln_jinja_is_true(messages))
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "there are no messages");

    jinja_list dict = {0};
    set(run, &dict, "tools", none_value());
    set(run, &dict, "documents", none_value());
    if (tokenizer)
        set_special_tokens(run, &dict, tokenizer);
    if (options->variables)
        set_callers_variables(run, &dict, options->variables);
    set(run, &dict, "messages", messages);
    set(run, &dict, "add_generation_prompt", bool_value(!options->no_generation_prompt));
    if (options->tools)
        set(run, &dict, "tools",
            list_value(JINJA_LIST, pln_chat_tools_from_json(run, options->tools)));
    if (options->thinking)
        set(run, &dict, "enable_thinking", bool_value(options->thinking == PLN_THINKING_ON));
    return dict;
}

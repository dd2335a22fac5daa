#include "commands/batch_line.h"

#include "support/try.h"

#include <limits.h>
#include <string.h>

/* A misspelt setting must not pass for one that was applied. */
static pln_status check_keys(const pln_json *object) {
    static const char *const known[] = {
        "id",    "prompt",     "messages",    "system", "images", "seed",          "stop",
        "top_k", "max_tokens", "temperature", "top_p",  "min_p",  "repeat_penalty"};
    for (size_t i = 0; i < pln_json_member_count(object); i++) {
        const char *key = pln_json_key_at(object, i);
        size_t at = 0;
        while (at < sizeof known / sizeof *known && strcmp(known[at], key) != 0)
            at++;
        if (at == sizeof known / sizeof *known)
            return pln_fail(PLN_ERROR_FORMAT,
                            "\"%.40s\" is no key of a batch; your own data can go under \"id\"",
                            key);
    }
    return PLN_OK;
}

static pln_status check_text(const pln_json *value, const char *key) {
    const char *text = pln_json_as_text(value);
    if (text && strlen(text) == pln_json_text_size(value))
        return PLN_OK;
    return pln_fail(PLN_ERROR_FORMAT, "%s must be text, with no zero byte", key);
}

/* One text or a list of them, which replaces those that were there. */
static pln_status read_texts(const pln_json *object, const char *key, cli_texts *texts) {
    const pln_json *value = pln_json_get(object, key);
    bool is_list = pln_json_is(value, PLN_JSON_ARRAY);
    size_t count = is_list ? pln_json_length(value) : 1;
    if (!value)
        return PLN_OK;
    if (count > CLI_MAX_TEXTS)
        return pln_fail(PLN_ERROR_LIMIT, "%s may hold at most %d", key, CLI_MAX_TEXTS);
    for (texts->count = 0; texts->count < count; texts->count++) {
        const pln_json *item = is_list ? pln_json_at(value, texts->count) : value;
        PLN_TRY(check_text(item, key));
        texts->items[texts->count] = pln_json_as_text(item);
    }
    return PLN_OK;
}

static pln_status read_number(const pln_json *object, const char *key, double most, float *number) {
    double value = *number;
    PLN_TRY(pln_json_get_number(object, key, &value));
    if (pln_json_get(object, key) && !(value >= 0 && value <= most))
        return pln_fail(PLN_ERROR_FORMAT, "%s must be from 0 to %d", key, (int)most);
    *number = (float)value;
    return PLN_OK;
}

static pln_status read_settings(const pln_json *object, cli_reply_settings *settings) {
    pln_sampling *sampling = &settings->sampling;
    int64_t max_tokens = settings->max_tokens, top_k = sampling->top_k, seed = -1;
    PLN_TRY(pln_json_get_integer(object, "max_tokens", 1, INT_MAX, &max_tokens));
    PLN_TRY(pln_json_get_integer(object, "top_k", 0, INT_MAX, &top_k));
    PLN_TRY(pln_json_get_integer(object, "seed", 0, INT64_MAX, &seed));
    settings->max_tokens = (int)max_tokens;
    sampling->top_k = (int)top_k;
    settings->seed = seed < 0 ? settings->seed : (uint64_t)seed;
    PLN_TRY(read_number(object, "temperature", 100, &sampling->temperature));
    PLN_TRY(read_number(object, "top_p", 1, &sampling->top_p));
    PLN_TRY(read_number(object, "min_p", 1, &sampling->min_p));
    PLN_TRY(read_number(object, "repeat_penalty", 100, &sampling->repeat_penalty));
    if (pln_json_get(object, "system")) {
        PLN_TRY(check_text(pln_json_get(object, "system"), "system"));
        settings->system = pln_json_string(object, "system");
    }
    return read_texts(object, "stop", &settings->stop);
}

static pln_status encode_messages(const cli_model *model, const pln_json *messages,
                                  cli_batch_line *line) {
    const cli_reply_settings *settings = &line->settings;
    if (settings->raw || settings->system)
        return pln_fail(PLN_ERROR_ARGUMENT, "messages cannot go with %s",
                        settings->raw ? "--raw" : "a system message from elsewhere");
    const pln_chat_template *chat;
    PLN_TRY(pln_model_chat_template(model->model, &chat));
    pln_chat_options options = {.thinking =
                                    settings->no_think ? PLN_THINKING_OFF : PLN_THINKING_DEFAULT};
    pln_bytes text = {0};
    pln_status status = pln_json_write(messages, NULL, &text);
    if (!status)
        status = pln_chat_encode_json(chat, text.data, &options, &line->ids, &line->count);
    pln_bytes_free(&text);
    return status;
}

pln_status cli_read_batch_line(const cli_model *model, const pln_json *json, cli_batch_line *line) {
    const pln_json *prompt = pln_json_as_text(json) ? json : pln_json_get(json, "prompt");
    const pln_json *messages = pln_json_get(json, "messages");
    cli_texts image_paths = {0};
    if (!prompt == !messages)
        return pln_fail(PLN_ERROR_FORMAT,
                        "a line must be a string, or an object with either prompt or messages");
    PLN_TRY(check_keys(json));
    PLN_TRY(read_settings(json, &line->settings));
    PLN_TRY(read_texts(json, "images", &image_paths));
    PLN_TRY(cli_add_images(&line->images, &image_paths));
    PLN_TRY(cli_check_images(model, &line->images));
    if (messages)
        return encode_messages(model, messages, line);
    PLN_TRY(check_text(prompt, "prompt"));
    if (line->settings.raw && line->settings.system)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "system needs the chat template, which --raw leaves out");
    return cli_encode_prompt(model, &line->settings, pln_json_as_text(prompt), line->images.count,
                             &line->ids, &line->count);
}

void cli_free_batch_line(cli_batch_line *line) {
    cli_keep_images(&line->images, 0);
    pln_free(line->ids);
}

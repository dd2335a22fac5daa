#include <planish/chat.h>

#include "text/chat_facts.h"
#include "text/chat_fit.h"
#include "text/chat_source.h"
#include "text/chat_tools.h"
#include "text/chat_values.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

typedef struct parsed_template {
    bool present;
    jinja_run memory; /* holds the tree */
    const jinja_node *statements;
} parsed_template;

struct pln_chat_template {
    pln_tokenizer *tokenizer;
    pln_chat_sources sources;
    parsed_template templates[PLN_CHAT_USES];
};

void pln_chat_template_free(pln_chat_template *chat) {
    if (!chat)
        return;
    for (int use = 0; use < PLN_CHAT_USES; use++)
        pln_jinja_release(&chat->templates[use].memory);
    pln_chat_sources_free(&chat->sources);
    pln_tokenizer_free(chat->tokenizer);
    free(chat);
}

static pln_status parse(parsed_template *parsed, const pln_bytes *source) {
    size_t mark = strncmp(source->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    parsed->present = true;
    parsed->statements = pln_jinja_parse(&parsed->memory, source->data + mark, source->size - mark);
    return parsed->memory.status;
}

/* Takes the sources over, and passes on `status`, that of finding them. */
static pln_status from_sources(pln_status status, pln_chat_sources *sources,
                               const pln_tokenizer *tokenizer, pln_chat_template **result) {
    pln_chat_template *chat = status ? NULL : calloc(1, sizeof *chat);
    if (!status && !chat)
        status = pln_out_of_memory();
    for (int use = 0; use < PLN_CHAT_USES; use++)
        if (!status && sources->text[use].data)
            status = parse(&chat->templates[use], &sources->text[use]);
    if (status) {
        pln_chat_sources_free(sources);
        pln_chat_template_free(chat);
        return status;
    }
    chat->tokenizer = tokenizer ? pln_tokenizer_retain(tokenizer) : NULL;
    chat->sources = *sources;
    *result = chat;
    return PLN_OK;
}

pln_status pln_chat_template_new(const char *source, const pln_tokenizer *tokenizer,
                                 pln_chat_template **chat) {
    if (chat)
        *chat = NULL;
    if (!source || !chat)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_chat_template_new: an argument is NULL");
    pln_chat_sources sources = {0};
    pln_status found = pln_bytes_append_text(&sources.text[PLN_CHAT_DEFAULT], source);
    pln_status status = from_sources(found, &sources, tokenizer, chat);
    return status ? pln_fail(status, "chat template: %s", pln_last_error()) : PLN_OK;
}

pln_status pln_chat_template_load(const pln_checkpoint *checkpoint, const pln_tokenizer *tokenizer,
                                  pln_chat_template **chat) {
    if (chat)
        *chat = NULL;
    if (!checkpoint || !tokenizer || !chat)
        return pln_fail(PLN_ERROR_ARGUMENT, "pln_chat_template_load: an argument is NULL");
    pln_chat_sources sources = {0};
    pln_status found = pln_chat_find_sources(checkpoint, &sources);
    pln_status status = from_sources(found, &sources, tokenizer, chat);
    if (status && !found)
        pln_fail(status, "%s: the chat template in %s: %s", pln_checkpoint_path(checkpoint),
                 sources.origin, pln_last_error());
    return status;
}

static pln_chat_use use_for(const pln_chat_template *chat, bool has_tools) {
    return has_tools && chat->templates[PLN_CHAT_TOOL_USE].present ? PLN_CHAT_TOOL_USE
                                                                   : PLN_CHAT_DEFAULT;
}

pln_chat_facts pln_chat_template_facts(const pln_chat_template *chat, bool has_tools) {
    const char *source = chat->sources.text[use_for(chat, has_tools)].data;
    return (pln_chat_facts){chat->tokenizer, source ? source : "", chat->sources.response_template};
}

static jinja_string render(jinja_run *run, const pln_chat_template *chat, jinja_value messages,
                           const pln_chat_options *options) {
    const pln_chat_options defaults = {0};
    if (!options)
        options = &defaults;
    const parsed_template *chosen = &chat->templates[use_for(chat, options->tools != NULL)];
    if (!chosen->present)
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, "the only chat template is for use with tools");
    if (run->status)
        return string_of("");
    pln_chat_job job = {chosen->statements, chat->tokenizer, *options};
    const char *source = pln_chat_template_facts(chat, options->tools != NULL).source;
    const pln_dialect *dialect =
        options->fit_tools && chat->tokenizer ? pln_find_dialect(source, chat->tokenizer) : NULL;
    if (dialect)
        messages.list = pln_chat_fit_tools(run, &job, dialect, messages.list);
    jinja_string prompt = pln_chat_fit_and_render(run, &job, messages.list);
    if (options->allow_control_tokens)
        prompt.foreign = NULL;
    return prompt;
}

/* This and render_ids release the run. */
static pln_status render_text(jinja_run *run, const pln_chat_template *chat, jinja_value messages,
                              const pln_chat_options *options, char **text, size_t *length) {
    pln_bytes copy = {0};
    if (chat && text) {
        jinja_string prompt = render(run, chat, messages, options);
        if (!run->status)
            run->status = pln_bytes_append(&copy, prompt.bytes, prompt.length);
    } else {
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "pln_chat_render: an argument is NULL");
    }
    if (text)
        *text = copy.data;
    if (length)
        *length = copy.size;
    pln_jinja_release(run);
    return run->status;
}

/* Counts the runs of foreign bytes, and stores them if `ranges` is not NULL. */
static size_t find_foreign(jinja_string s, pln_range *ranges) {
    size_t count = 0;
    for (size_t at = 0; s.foreign && at < s.length; at++) {
        if (!s.foreign[at])
            continue;
        size_t begin = at;
        while (at < s.length && s.foreign[at])
            at++;
        if (ranges)
            ranges[count] = (pln_range){begin, at};
        count++;
    }
    return count;
}

/* Gemma 4's template writes one token for an image, and its processor puts that between two marks.
 */
static pln_status mark_images(const pln_tokenizer *tokenizer, int32_t **ids, size_t *count) {
    int32_t open = pln_tokenizer_find(tokenizer, "<|image>"),
            close = pln_tokenizer_find(tokenizer, "<image|>");
    int32_t image = pln_tokenizer_find(tokenizer, "<|image|>");
    if (open < 0 || close < 0 || image < 0)
        return PLN_OK;
    int32_t *plain = *ids, *marked = *ids = malloc((3 * *count + 1) * sizeof *marked);
    size_t plain_count = *count;
    bool is_open = false;
    *count = 0;
    for (size_t i = 0; marked && i < plain_count; i++) {
        is_open = plain[i] == open || (is_open && plain[i] == image);
        bool needs_marks = plain[i] == image && !is_open;
        if (needs_marks)
            marked[(*count)++] = open;
        marked[(*count)++] = plain[i];
        if (needs_marks)
            marked[(*count)++] = close;
    }
    free(plain);
    return marked ? PLN_OK : pln_out_of_memory();
}

static void encode(jinja_run *run, const pln_tokenizer *tokenizer, jinja_string prompt,
                   int32_t **ids, size_t *count) {
    /* The template writes BOS itself if the model wants one. */
    const pln_encode_options bare = {.bare = true};
    pln_range *plain = pln_jinja_allocate(run, find_foreign(prompt, NULL), sizeof *plain);
    if (plain)
        run->status = pln_tokenizer_encode_guarded(tokenizer, prompt.bytes, prompt.length, plain,
                                                   find_foreign(prompt, plain), &bare, ids, count);
    if (!run->status)
        run->status = mark_images(tokenizer, ids, count);
}

static pln_status render_ids(jinja_run *run, const pln_chat_template *chat, jinja_value messages,
                             const pln_chat_options *options, int32_t **ids, size_t *count) {
    if (ids)
        *ids = NULL;
    if (count)
        *count = 0;
    if (!chat || !ids || !count)
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "pln_chat_encode: an argument is NULL");
    else if (!chat->tokenizer)
        pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "pln_chat_encode: the template has no tokenizer");
    else
        encode(run, chat->tokenizer, render(run, chat, messages, options), ids, count);
    pln_jinja_release(run);
    return run->status;
}

pln_status pln_chat_render(const pln_chat_template *chat, const pln_message *messages,
                           size_t message_count, const pln_chat_options *options, char **text,
                           size_t *length) {
    jinja_run run = {0};
    jinja_value list = pln_chat_messages(&run, messages, message_count);
    return render_text(&run, chat, list, options, text, length);
}

pln_status pln_chat_encode(const pln_chat_template *chat, const pln_message *messages,
                           size_t message_count, const pln_chat_options *options, int32_t **ids,
                           size_t *count) {
    jinja_run run = {0};
    jinja_value list = pln_chat_messages(&run, messages, message_count);
    return render_ids(&run, chat, list, options, ids, count);
}

pln_status pln_chat_render_json(const pln_chat_template *chat, const char *messages,
                                const pln_chat_options *options, char **text, size_t *length) {
    jinja_run run = {0};
    jinja_value list = pln_chat_messages_from_json(&run, messages);
    return render_text(&run, chat, list, options, text, length);
}

pln_status pln_chat_encode_json(const pln_chat_template *chat, const char *messages,
                                const pln_chat_options *options, int32_t **ids, size_t *count) {
    jinja_run run = {0};
    jinja_value list = pln_chat_messages_from_json(&run, messages);
    return render_ids(&run, chat, list, options, ids, count);
}

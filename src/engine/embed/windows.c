#include "engine/embed/windows.h"

#include "support/try.h"

static pln_status find_prompt(const pln_sentence_settings *settings, const char *name,
                              const char **prompt) {
    const pln_json *prompts = pln_json_object(settings->model_config, "prompts");
    if (!name)
        name = pln_json_string(settings->model_config, "default_prompt_name");
    *prompt = name ? pln_json_string(prompts, name) : "";
    if (!*prompt) {
        pln_fail(PLN_ERROR_ARGUMENT, "the checkpoint has no prompt named \"%.40s\"", name);
        for (size_t i = 0; i < pln_json_member_count(prompts); i++)
            pln_fail(PLN_ERROR_ARGUMENT, "%s%s%.40s", pln_last_error(), i ? ", " : "; it has ",
                     pln_json_key_at(prompts, i));
        return PLN_ERROR_ARGUMENT;
    }
    if (**prompt && settings->pools_without_prompt)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "include_prompt is false, and leaving a prompt out of the pooling is not "
                        "supported");
    return PLN_OK;
}

pln_status pln_windows_start(pln_windows *windows, const pln_encoder *encoder,
                             const pln_embedding_options *options) {
    *windows = (pln_windows){.encoder = encoder};
    pln_embedding_options *own = &windows->options;
    if (options)
        *own = *options;
    PLN_TRY(PLN_CHECK_TAIL(pln_embedding_options, own));
    if ((unsigned)own->long_texts > PLN_LONG_SPLIT)
        return pln_fail(PLN_ERROR_ARGUMENT, "%d is no pln_long_texts", (int)own->long_texts);
    if (!own->long_texts)
        own->long_texts = encoder->long_texts ? encoder->long_texts : PLN_LONG_REFUSE;
    return find_prompt(&encoder->settings, own->prompt_name, &windows->prompt);
}

void pln_windows_free(pln_windows *windows) {
    pln_bytes_free(&windows->tokens);
    pln_bytes_free(&windows->types);
    pln_bytes_free(&windows->list);
}

pln_status pln_windows_encode(const pln_windows *windows, const char *prompt, const char *text,
                              bool bare, int32_t **ids, size_t *count) {
    *ids = NULL;
    *count = 0;
    if (!text)
        return pln_fail(PLN_ERROR_ARGUMENT, "it is NULL");
    pln_bytes whole = {0};
    pln_status status = pln_bytes_append_text(&whole, prompt);
    if (!status)
        status = pln_bytes_append_text(&whole, text);
    if (!status)
        status = pln_tokenizer_encode(windows->encoder->tokenizer, whole.data, whole.size,
                                      &(pln_encode_options){.bare = bare}, ids, count);
    pln_bytes_free(&whole);
    return status;
}

pln_ids pln_windows_shorten(const pln_windows *windows, pln_ids ids, size_t count) {
    return pln_ids_part(ids, windows->encoder->settings.cuts_left ? ids.count - count : 0, count);
}

pln_status pln_windows_append(pln_windows *windows, pln_ids ids, int32_t type) {
    PLN_TRY(pln_check_tokens(ids.items, ids.count, windows->encoder->vocabulary));
    for (size_t i = 0; i < ids.count; i++) {
        PLN_TRY(pln_bytes_append(&windows->tokens, &ids.items[i], sizeof *ids.items));
        PLN_TRY(pln_bytes_append(&windows->types, &type, sizeof type));
    }
    return PLN_OK;
}

pln_status pln_windows_close(pln_windows *windows, size_t text) {
    const pln_text_window *last =
        windows->count ? pln_window_at(windows, windows->count - 1) : NULL;
    pln_text_window window = {.text = text, .first = last ? last->first + last->count : 0};
    window.count = windows->tokens.size / sizeof(int32_t) - window.first;
    if (!window.count)
        return pln_fail(PLN_ERROR_ARGUMENT, "it has no tokens");
    PLN_TRY(pln_bytes_append(&windows->list, &window, sizeof window));
    windows->count++;
    return PLN_OK;
}

pln_status pln_windows_refuse(const pln_windows *windows, size_t count) {
    return pln_fail(PLN_ERROR_LIMIT, "%s %zu tokens, and the limit is %d",
                    windows->encoder->classifies ? "with the query it has" : "it has", count,
                    windows->encoder->settings.max_tokens);
}

pln_status pln_in_text(const pln_windows *windows, pln_status status, size_t text) {
    if (status)
        pln_fail(status, "text %zu: %s", windows->options.texts_before + text + 1,
                 pln_last_error());
    return status;
}

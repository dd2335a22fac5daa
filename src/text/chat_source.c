#include "text/chat_source.h"

#include "text/template/run.h"

#include <string.h>

/* tokenizer_config.json lists every added token, so it can be large. */
enum { MAX_CONFIG_BYTES = 16 << 20 };

static const struct {
    const char *name, *file, *key;
} places[PLN_CHAT_USES] = {
    {"default", "chat_template.jinja", "tokenizer.chat_template"},
    {"tool_use", "additional_chat_templates/tool_use.jinja", "tokenizer.chat_template.tool_use"},
};

static bool found_any(const pln_chat_sources *sources) {
    return sources->text[PLN_CHAT_DEFAULT].data || sources->text[PLN_CHAT_TOOL_USE].data;
}

static pln_status find_in_gguf(const pln_checkpoint *checkpoint, pln_chat_sources *sources) {
    pln_status status = PLN_OK;
    sources->origin = places[PLN_CHAT_DEFAULT].key;
    for (int use = 0; use < PLN_CHAT_USES && !status; use++) {
        size_t size;
        const char *text =
            pln_gguf_string(pln_checkpoint_key(checkpoint, places[use].key), 0, &size);
        if (text)
            status = pln_bytes_append(&sources->text[use], text, size);
    }
    return status;
}

static pln_status find_in_files(const pln_checkpoint *checkpoint, pln_chat_sources *sources) {
    pln_status status = PLN_OK;
    sources->origin = places[PLN_CHAT_DEFAULT].file;
    for (int use = 0; use < PLN_CHAT_USES && !status; use++)
        status = pln_checkpoint_read_file(checkpoint, places[use].file, JINJA_MAX_SOURCE,
                                          &sources->text[use]);
    return status;
}

/* The entry is one template, a list of {"name", "template"}, or an object from names to texts. */
static pln_json *named_template(pln_json *entry, int use) {
    if (pln_json_is(entry, PLN_JSON_OBJECT))
        return pln_json_get(entry, places[use].name);
    if (!pln_json_is(entry, PLN_JSON_ARRAY))
        return use == PLN_CHAT_DEFAULT ? entry : NULL;
    for (size_t i = pln_json_length(entry); i-- > 0;) {
        pln_json *item = pln_json_at(entry, i);
        const char *name = pln_json_string(item, "name");
        if (name && strcmp(name, places[use].name) == 0)
            return pln_json_get(item, "template");
    }
    return NULL;
}

static pln_status find_in_json(const pln_checkpoint *checkpoint, const char *file,
                               pln_chat_sources *sources) {
    pln_json *json = NULL;
    pln_status status = pln_checkpoint_read_json(checkpoint, file, MAX_CONFIG_BYTES, &json);
    sources->origin = file;
    for (int use = 0; use < PLN_CHAT_USES && !status; use++) {
        pln_json *text = named_template(pln_json_get(json, "chat_template"), use);
        if (pln_json_is(text, PLN_JSON_STRING))
            status = pln_bytes_append(&sources->text[use], pln_json_as_text(text),
                                      pln_json_text_size(text));
        else if (text)
            status = pln_fail(PLN_ERROR_FORMAT, "%s: %s: chat_template is not text",
                              pln_checkpoint_path(checkpoint), file);
    }
    pln_json_free(json);
    return status;
}

static pln_status find_response_template(const pln_checkpoint *checkpoint,
                                         pln_chat_sources *sources) {
    pln_json *json = NULL;
    pln_status status =
        pln_checkpoint_read_json(checkpoint, "tokenizer_config.json", MAX_CONFIG_BYTES, &json);
    const pln_json *found = pln_json_get(json, "response_template");
    if (found && !(sources->response_template = pln_json_copy(found)))
        status = pln_out_of_memory();
    pln_json_free(json);
    return status;
}

void pln_chat_sources_free(pln_chat_sources *sources) {
    for (int use = 0; use < PLN_CHAT_USES; use++)
        pln_bytes_free(&sources->text[use]);
    pln_json_free(sources->response_template);
}

pln_status pln_chat_find_sources(const pln_checkpoint *checkpoint, pln_chat_sources *sources) {
    pln_status status = find_in_gguf(checkpoint, sources);
    if (!status && !found_any(sources))
        status = find_in_files(checkpoint, sources);
    if (!status && !found_any(sources))
        status = find_in_json(checkpoint, "tokenizer_config.json", sources);
    if (!status && !found_any(sources))
        status = find_in_json(checkpoint, "chat_template.json", sources);
    if (!status && !found_any(sources))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s has no chat template",
                        pln_checkpoint_path(checkpoint));
    for (int use = 0; use < PLN_CHAT_USES && !status; use++)
        if (sources->text[use].data && !sources->text[use].size)
            status = pln_fail(PLN_ERROR_FORMAT, "%s: %s: the chat template \"%s\" is empty",
                              pln_checkpoint_path(checkpoint), sources->origin, places[use].name);
    return status ? status : find_response_template(checkpoint, sources);
}

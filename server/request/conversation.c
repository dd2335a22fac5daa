#include "server/request/conversation.h"

#include "common/arithmetic.h"
#include "support/base64.h"

#include <string.h>
#include <strings.h>

static bool check(server_conversation *c, pln_status status) {
    return server_check(c->fields->error, status, NULL);
}

/* Writing a message */

static void put_text_part(pln_json_writer *w, const pln_bytes *text, size_t begin, size_t end) {
    if (begin == end)
        return;
    pln_json_open_object(w, NULL);
    pln_json_put_text(w, "type", "text");
    pln_json_put_string(w, "text", text->data + begin, end - begin);
    pln_json_close_object(w);
}

static void put_content(pln_json_writer *w, const server_message *m) {
    if (!m->image_count && !m->text.size && m->calls.depth) {
        pln_json_put_null(w, "content");
    } else if (!m->image_count) {
        pln_json_put_string(w, "content", m->text.data, m->text.size);
    } else {
        pln_json_open_array(w, "content");
        size_t written = 0;
        for (size_t i = 0; i < m->image_count; written = m->image_places[i++]) {
            put_text_part(w, &m->text, written, m->image_places[i]);
            pln_json_open_object(w, NULL);
            pln_json_put_text(w, "type", "image");
            pln_json_close_object(w);
        }
        put_text_part(w, &m->text, written, m->text.size);
        pln_json_close_array(w);
    }
}

static void put_message(pln_json_writer *w, server_message *m) {
    static const char *const roles[] = {NULL, "system", "user", "assistant", "tool"};
    pln_json_open_object(w, NULL);
    pln_json_put_text(w, "role", roles[m->role]);
    put_content(w, m);
    if (m->name)
        pln_json_put_text(w, "name", m->name);
    if (m->call_id)
        pln_json_put_text(w, "tool_call_id", m->call_id);
    if (m->reasoning.size)
        pln_json_put_string(w, "reasoning_content", m->reasoning.data, m->reasoning.size);
    /* gpt-oss's template has its own word, and refuses it beside both a text and a call. */
    if (m->reasoning.size && !(m->text.size && m->calls.depth))
        pln_json_put_string(w, "thinking", m->reasoning.data, m->reasoning.size);
    if (m->calls.depth) {
        pln_json_close_array(&m->calls);
        pln_json_put_written(w, "tool_calls", m->calls.text.data, m->calls.text.size);
    }
    pln_json_close_object(w);
}

static void clear_message(server_message *m) {
    pln_bytes_free(&m->text);
    pln_bytes_free(&m->reasoning);
    pln_bytes_free(&m->calls.text);
    *m = (server_message){0};
}

static void end_message(server_conversation *c) {
    if (!c->messages.depth)
        pln_json_open_array(&c->messages, NULL);
    if (c->last.role)
        put_message(&c->messages, &c->last);
    check(c, c->last.calls.status);
    clear_message(&c->last);
}

/* Gathering one */

#define RESULT "The tool gave:"

static void append(server_conversation *c, pln_bytes *to, const char *separator,
                   pln_json_text text) {
    if (to->size)
        check(c, pln_bytes_append_text(to, separator));
    check(c, pln_bytes_append(to, text.data, text.size));
}

static pln_json_text text_of(const pln_json *string) {
    return (pln_json_text){pln_json_as_text(string), pln_json_text_size(string)};
}

void server_begin_message(server_conversation *c, server_role role) {
    server_turns takes = c->model->turns;
    bool is_opening = !c->messages.has_entry && c->last.role <= SERVER_SYSTEM;
    if (role == SERVER_SYSTEM && !(is_opening ? takes.system : takes.late_system))
        role = SERVER_USER;
    if (role != c->last.role || (role != SERVER_SYSTEM && takes.repeats))
        end_message(c);
    c->last.role = role;
    c->last.separator = "\n\n";
}

void server_begin_result(server_conversation *c, const char *call_id) {
    if (!c->model->turns.tools) {
        server_begin_message(c, SERVER_USER);
        append(c, &c->last.text, c->last.separator, (pln_json_text){RESULT, strlen(RESULT)});
        c->last.separator = " ";
        c->last.has_result = true;
        return;
    }
    end_message(c);
    c->last = (server_message){.role = SERVER_TOOL, .separator = " ", .call_id = call_id};
    for (size_t back = 1; back <= pln_min(c->call_count, SERVER_RECENT_CALLS); back++) {
        size_t slot = (c->call_count - back) % SERVER_RECENT_CALLS;
        if (!c->last.name && strcmp(c->recent_calls[slot].id, call_id) == 0)
            c->last.name = c->recent_calls[slot].tool;
    }
}

void server_add_text(server_conversation *c, const pln_json *text) {
    if (!pln_json_text_size(text))
        return;
    append(c, &c->last.text, c->last.separator, text_of(text));
    c->last.separator = "\n";
}

void server_add_reasoning(server_conversation *c, const pln_json *text) {
    if (pln_json_text_size(text))
        append(c, &c->last.reasoning, "\n", text_of(text));
}

/* Templates want an object. A client may hand back a string that holds none, which then stays so.
 */
static void put_arguments(server_conversation *c, pln_json_writer *w, const pln_json *arguments) {
    pln_json *parsed = NULL;
    size_t size = pln_json_text_size(arguments);
    if (size && pln_json_parse_strict(pln_json_as_text(arguments), size, "arguments", &parsed) ==
                    PLN_ERROR_MEMORY)
        check(c, PLN_ERROR_MEMORY);
    if (pln_json_is_true(arguments))
        pln_json_put_value(w, "arguments",
                           pln_json_is(parsed, PLN_JSON_OBJECT) ? parsed : arguments);
    else
        pln_json_put_written(w, "arguments", "{}", 2);
    pln_json_free(parsed);
}

static void put_function(server_conversation *c, pln_json_writer *w, const char *key,
                         const char *tool, const pln_json *arguments) {
    pln_json_open_object(w, key);
    pln_json_put_text(w, "name", tool);
    put_arguments(c, w, arguments);
    pln_json_close_object(w);
}

/* As the model wrote it, for a template that would leave it out. */
static void add_call_as_text(server_conversation *c, const char *tool, const pln_json *arguments) {
    pln_json_writer w = {.style = &pln_json_spaced};
    put_function(c, &w, NULL, tool, arguments);
    if (check(c, w.status))
        append(c, &c->last.text, "\n", (pln_json_text){w.text.data, w.text.size});
    pln_bytes_free(&w.text);
}

void server_add_call(server_conversation *c, const char *id, const char *tool,
                     const pln_json *arguments) {
    if (c->last.role != SERVER_ASSISTANT)
        server_refuse(c->fields->error, "role", "only the assistant calls tools");
    if (!c->model->turns.tools) {
        add_call_as_text(c, tool, arguments);
        return;
    }
    pln_json_writer *w = &c->last.calls;
    if (!w->depth)
        pln_json_open_array(w, NULL);
    pln_json_open_object(w, NULL);
    pln_json_put_text(w, "id", id);
    pln_json_put_text(w, "type", "function");
    put_function(c, w, "function", tool, arguments);
    pln_json_close_object(w);

    size_t slot = c->call_count++ % SERVER_RECENT_CALLS;
    c->recent_calls[slot].id = id;
    c->recent_calls[slot].tool = tool;
}

/* Images */

static pln_status decode_image(const char *base64, pln_image **image) {
    pln_bytes file = {0};
    pln_status status = pln_base64_decode(base64, strlen(base64), &file);
    if (!status)
        status = pln_image_decode(file.data, file.size, NULL, image);
    pln_bytes_free(&file);
    return status;
}

void server_add_image(server_conversation *c, const char *base64, const char *field) {
    server_error *error = c->fields->error;
    if (c->model->info.image_token < 0)
        server_refuse(error, field, "%s takes no images", c->model->name);
    if (c->image_count == SERVER_MAX_IMAGES)
        server_refuse(error, field, "a request may have at most %d images", SERVER_MAX_IMAGES);
    pln_image *image = NULL;
    if (error->status || !server_check(error, decode_image(base64, &image), field))
        return;
    c->images[c->image_count++] = image;
    c->last.image_places[c->last.image_count++] = c->last.text.size;
    c->last.separator = "";
    server_hold(c->fields->allowance,
                3 * (uint64_t)pln_image_width(image) * (uint64_t)pln_image_height(image), error);
}

void server_add_image_url(server_conversation *c, const char *url, const char *field) {
    const char *comma = strchr(url, ',');
    if (strncasecmp(url, "data:", 5) == 0 && comma && comma - url >= 12 &&
        strncasecmp(comma - 7, ";base64", 7) == 0)
        server_add_image(c, comma + 1, field);
    else
        server_refuse(c->fields->error, field,
                      "must be a data: URL in base64, since the server fetches nothing");
}

void server_end_conversation(server_conversation *c) {
    end_message(c);
    pln_json_close_array(&c->messages);
    check(c, c->messages.status);
}

void server_free_conversation(server_conversation *c) {
    clear_message(&c->last);
    pln_bytes_free(&c->messages.text);
    for (size_t i = 0; i < c->image_count; i++)
        pln_image_free(c->images[i]);
}

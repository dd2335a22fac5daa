/* A conversation in any dialect becomes the one list of messages that chat templates read. */
#ifndef SERVER_CONVERSATION_H
#define SERVER_CONVERSATION_H

#include "server/request/fields.h"
#include "server/request/model.h"

typedef enum server_role {
    SERVER_NO_ROLE,
    SERVER_SYSTEM,
    SERVER_USER,
    SERVER_ASSISTANT,
    SERVER_TOOL,
} server_role;

/* The message that is being gathered. Its pointers are into the request's body. */
typedef struct server_message {
    server_role role;
    pln_bytes text, reasoning;
    const char *separator; /* what parts the next text from that before it */
    size_t image_count;
    size_t image_places[SERVER_MAX_IMAGES]; /* in the text */
    pln_json_writer calls;
    const char *name, *call_id;
    bool has_result; /* of a tool, as text */
} server_message;

enum { SERVER_RECENT_CALLS = 128 };

/* Set `fields` and `model`, and leave the rest zero. Failures go to the fields' error. */
typedef struct server_conversation {
    server_fields *fields;
    const server_model *model;
    pln_json_writer messages;
    server_message last;
    pln_image *images[SERVER_MAX_IMAGES];
    size_t image_count;

    /* Clients name a result by its call's id, and some templates by its tool. */
    struct {
        const char *id, *tool;
    } recent_calls[SERVER_RECENT_CALLS];
    size_t call_count;
} server_conversation;

/* Starts a message. It joins the one before where the template could not take it alone. */
void server_begin_message(server_conversation *c, server_role role);
void server_begin_result(server_conversation *c, const char *call_id);

/* These add to the last message. `text` is a JSON string, or NULL for none. */
void server_add_text(server_conversation *c, const pln_json *text);
void server_add_reasoning(server_conversation *c, const pln_json *text);
void server_add_image(server_conversation *c, const char *base64, const char *field);
void server_add_image_url(server_conversation *c, const char *url, const char *field);

/* `arguments` is an object, or a string that holds one. */
void server_add_call(server_conversation *c, const char *id, const char *tool,
                     const pln_json *arguments);

/* Completes `messages`. */
void server_end_conversation(server_conversation *c);
void server_free_conversation(server_conversation *c);

#endif

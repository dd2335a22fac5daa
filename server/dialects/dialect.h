/* A dialect reads its kind of body into the one request, and writes the one reply in its form. */
#ifndef SERVER_DIALECT_H
#define SERVER_DIALECT_H

#include "server/reply/reply.h"

typedef struct server_dialect {
    void (*read)(server_request *request);
    void (*write_whole)(server_reply *reply);
    const server_streamer *streamer;
} server_dialect;

extern const server_dialect server_chat;        /* OpenAI's /v1/chat/completions */
extern const server_dialect server_completions; /* /v1/completions */
extern const server_dialect server_responses;   /* /v1/responses */
extern const server_dialect server_messages;    /* Anthropic's /v1/messages */

/* The readers of the dialects that take two files. */
void server_read_chat(server_request *r);
void server_read_responses(server_request *r);
void server_read_messages(server_request *r);

/* For /tokenize, which takes a plain prompt or the messages of a chat. */
void server_read_tokenize(server_request *r);

#endif

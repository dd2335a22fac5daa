/* What the dialects write alike. */
#ifndef SERVER_WRITING_H
#define SERVER_WRITING_H

#include "server/reply/reply.h"

/* Each writes a whole object. */
void server_put_openai_error(pln_json_writer *w, const server_error *error);
void server_put_anthropic_error(pln_json_writer *w, const server_error *error);

/* A server-sent event whose data is an object. A `type`, unless it is NULL, names the event and is
 * the object's first member. */
pln_json_writer *server_open_event(server_reply *reply, const char *type);
void server_close_event(server_reply *reply);

/* Opens an object whose first member is its type. */
void server_open_typed(pln_json_writer *w, const char *key, const char *type);

/* The reply's id after a prefix. */
void server_put_id(pln_json_writer *w, const char *key, const char *prefix,
                   const server_reply *reply);

static inline void server_put_count(pln_json_writer *w, const char *key, size_t count) {
    pln_json_put_integer(w, key, (int64_t)count);
}

static inline void server_put_bytes(pln_json_writer *w, const char *key, const pln_bytes *text) {
    pln_json_put_string(w, key, text->data, text->size);
}

static inline void server_put_empty_list(pln_json_writer *w, const char *key) {
    pln_json_put_written(w, key, "[]", 2);
}

/* A token's bytes, which are none for an id that the vocabulary lacks. */
pln_json_text server_token_bytes(const pln_tokenizer *tokenizer, int32_t token);

/* Adds a token to an open string. Part of a character is spelled as OpenAI does: bytes:\xe2\x80. */
void server_put_token_characters(pln_json_writer *w, pln_json_text token);
void server_put_token(pln_json_writer *w, const char *key, pln_json_text token);

/* JSON has no minus infinity, so that is -9999, as OpenAI has it. NaN is null. */
void server_put_logprob(pln_json_writer *w, const char *key, float logprob);

/* A list of {token, logprob, bytes, top_logprobs}. */
void server_put_scores(server_reply *reply, const char *key, const server_choice *choice,
                       server_range range);

#endif

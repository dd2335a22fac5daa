/* What a client asks a language model for, whatever its dialect. A dialect fills this in from the
 * body, and server_prepare turns it into token ids. Its texts lie in the body's tree. */
#ifndef SERVER_REQUEST_H
#define SERVER_REQUEST_H

#include "server/request/conversation.h"

typedef struct server_prompt {
    const int32_t *ids;
    size_t count;
    size_t length;            /* with images expanded */
    int32_t *given, *encoded; /* the ids are one of these */
    char *decoded;            /* of given ids that are to be echoed */
    pln_json_text echo;
} server_prompt;

typedef struct server_request {
    server_fields *fields; /* where failures go too */
    const server_model *model;
    const char *adapter; /* the one that it names in the model's place; or NULL */

    /* A conversation, */
    server_conversation conversation;
    pln_json_writer tools; /* as the template reads them */
    size_t tool_count;
    const char *tool_name;
    pln_tool_choice tool_choice;
    pln_thinking thinking;
    const char *reasoning_effort;
    size_t max_reasoning_tokens;
    const pln_json *variables;
    bool single_call;
    bool no_generation_prompt;
    bool continues_last_message;

    /* or else plain prompts. */
    bool is_bare; /* without what the tokenizer puts around a text */
    bool echoes;
    const pln_json *inputs; /* see server_input_at */

    /* What to generate from each. */
    size_t n;
    size_t max_tokens; /* 0 for the model's own limit */
    pln_sampling sampling;
    uint64_t seed;
    const char *stop[SERVER_MAX_STOPS];
    size_t stop_count;
    pln_logit_bias *biases;
    size_t bias_count;
    pln_grammar *answer;
    const char *cache_salt;
    bool no_reply;
    bool only_counts; /* nothing, so a prompt need not fit the context */
    bool ignore_end;

    /* What to send back. */
    bool streams, streams_usage;
    bool logprobs;
    int top_logprobs;

    /* Made by server_prepare. */
    server_prompt *prompts;
    size_t prompt_count;
} server_request;

/* Starts with the model's defaults, and `seed` for a client that gives none. */
void server_request_start(server_request *r, server_fields *fields, const server_model *model,
                          uint64_t seed);
void server_request_free(server_request *r);

static inline const char *server_answering_name(const server_request *r) {
    return r->adapter ? r->adapter : r->model->name;
}

static inline bool server_is_chat(const server_request *r) {
    return !r->inputs;
}

/* For dialects. Each reads from the body, under the names that all of them use. */
void server_read_sampling(server_request *r);
void server_read_stops(server_request *r, const char *key);

/* `strict` holds a call's arguments to `parameters`. `description` and `parameters` may be NULL. */
void server_add_tool(server_request *r, const char *name, const pln_json *description,
                     const pln_json *parameters, bool strict);

/* Call it after the last tool and the tool choice have been read, and before any message. */
void server_end_tools(server_request *r);

/* The answer must follow the schema, or be any JSON object if that is NULL. */
void server_require_json(server_request *r, const pln_json *schema, const char *field);

/* Takes over a grammar that was just made with this status. */
void server_require(server_request *r, pln_status made, pln_grammar *grammar, const char *field);

#endif

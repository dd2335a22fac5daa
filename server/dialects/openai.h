/* What OpenAI's three dialects have in common. */
#ifndef SERVER_OPENAI_H
#define SERVER_OPENAI_H

#include "server/dialects/dialect.h"
#include "server/dialects/writing.h"

/* Sampling, and the fields that cannot change an answer. */
void server_read_openai_basics(server_request *r);

/* Those, and what chat and completions share: n, stop, logit_bias, formats and stream_options. */
void server_read_completion_basics(server_request *r);

/* `function` has the name, description, parameters and strict. */
void server_read_function(server_request *r, const pln_json *function);

/* tool_choice and parallel_tool_calls. A tool's name is under `nest`, unless that is NULL. */
void server_read_tool_choice(server_request *r, const char *nest);

/* {"type": "json_schema"} and its like. The schema is under `nest`, unless that is NULL. */
void server_read_format(server_request *r, const pln_json *format, const char *nest,
                        const char *field);

void server_read_effort(server_request *r, const pln_json *object, const char *key);
server_role server_read_role(server_request *r, const pln_json *message);

/* For chat and completions, whose replies and chunks have one outline. The first leaves `choices`
 * open, and the second closes it. */
void server_put_completion_head(server_reply *reply, const char *object);
void server_put_completion_usage(server_reply *reply);
void server_put_finish_reason(pln_json_writer *w, const server_choice *choice, bool is_last);
void server_end_completion_stream(server_reply *reply, const char *object);
void server_fail_completion_stream(server_reply *reply, const server_error *error);

#endif

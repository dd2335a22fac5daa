/* A conversation and its options, as the values that a template reads. Whatever comes from the
 * caller is marked foreign, so that it cannot spell a control token. */
#ifndef PLANISH_TEXT_CHAT_VALUES_H
#define PLANISH_TEXT_CHAT_VALUES_H

#include <planish/chat.h>

#include "text/template/value.h"

jinja_value pln_chat_messages(jinja_run *run, const pln_message *messages, size_t count);
jinja_value pln_chat_messages_from_json(jinja_run *run, const char *json);

/* The dict that transformers would render with. `tokenizer` may be NULL. */
jinja_list pln_chat_variables(jinja_run *run, jinja_value messages, const pln_tokenizer *tokenizer,
                              const pln_chat_options *options);

#endif

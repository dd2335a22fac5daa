/* A conversation and its options, as the values that a template reads. Whatever comes from the
 * caller is marked foreign, so that it cannot spell a control token. */
#ifndef PLANISH_TEXT_CHAT_VALUES_H
#define PLANISH_TEXT_CHAT_VALUES_H

#include <planish/chat.h>

#include "text/template/value.h"

static inline jinja_value member(jinja_run *run, jinja_value dict, const char *name) {
    return dict.kind == JINJA_DICT ? pln_jinja_lookup(run, dict.list, word_value(name))
                                   : JINJA_NO_VALUE;
}

static inline jinja_value with_member(jinja_run *run, jinja_value dict, const char *name,
                                      jinja_value v) {
    jinja_list copy = {0};
    pln_jinja_extend(run, &copy, dict.list);
    pln_jinja_store(run, &copy, word_value(name), v);
    return list_value(JINJA_DICT, copy);
}

jinja_value pln_chat_messages(jinja_run *run, const pln_message *messages, size_t count);
jinja_value pln_chat_messages_from_json(jinja_run *run, const char *json);
jinja_list pln_chat_tools_from_json(jinja_run *run, const char *json);

/* The dict that transformers would render with. `tokenizer` may be NULL. */
jinja_list pln_chat_variables(jinja_run *run, jinja_value messages, const pln_tokenizer *tokenizer,
                              const pln_chat_options *options);

#endif

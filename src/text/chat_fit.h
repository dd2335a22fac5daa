/* Making sure that a template loses nothing of a conversation. */
#ifndef PLANISH_TEXT_CHAT_FIT_H
#define PLANISH_TEXT_CHAT_FIT_H

#include <planish/chat.h>

#include "text/template/syntax.h"

/* All that a rendering takes, but the messages. */
typedef struct pln_chat_job {
    const jinja_node *statements;
    const pln_tokenizer *tokenizer; /* or NULL */
    pln_chat_options options;
} pln_chat_job;

/* Renders the messages, after changing any content that is null or in parts to a string if the
 * template wants that. Fails the run if the template leaves out the tools, their calls, an image,
 * or a message that is neither the user's nor the model's. */
jinja_string pln_chat_fit_and_render(jinja_run *run, const pln_chat_job *job, jinja_list messages);

#endif

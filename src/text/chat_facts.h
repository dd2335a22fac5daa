/* What a chat template can tell of the replies to its prompts. */
#ifndef PLANISH_TEXT_CHAT_FACTS_H
#define PLANISH_TEXT_CHAT_FACTS_H

#include "support/json.h"

#include <planish/chat.h>

/* The template owns them all. */
typedef struct pln_chat_facts {
    const pln_tokenizer *tokenizer;    /* or NULL */
    const char *source;                /* of the Jinja template that would be rendered */
    const pln_json *response_template; /* or NULL */
} pln_chat_facts;

pln_chat_facts pln_chat_template_facts(const pln_chat_template *chat, bool has_tools);

#endif

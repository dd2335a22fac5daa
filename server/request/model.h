/* The language model that is served, as far as a request's own thread may see it. */
#ifndef SERVER_MODEL_H
#define SERVER_MODEL_H

#include <planish/lm.h>

/* Which turns a chat template writes faithfully. Clients send them all to any model. */
typedef struct server_turns {
    bool system;      /* a system message at the start */
    bool late_system; /* and one after the user's */
    bool repeats;     /* two of the user's in a row */
    bool tools;       /* and with them, calls and their results */
} server_turns;

typedef struct server_model {
    const char *name;
    pln_model_info info; /* with the context's length */
    const pln_context *context;
    const pln_tokenizer *tokenizer;
    const pln_chat_template *chat; /* NULL for a base model */
    char why_no_chat[256];
    server_turns turns;
    pln_thinking thinking; /* where a request does not say */
} server_model;

/* Finds out by rendering each. */
server_turns server_find_turns(const pln_chat_template *chat);

#endif

/* What a reply's parser and its constraint both start from, so that they agree. */
#ifndef PLANISH_TEXT_REPLY_SETUP_H
#define PLANISH_TEXT_REPLY_SETUP_H

#include "support/json.h"
#include "text/reply/dialect.h"
#include "text/reply/transcript.h"

#include <planish/reply.h>

/* Where the prompt leaves the reply. */
typedef enum pln_reply_stage {
    PLN_STAGE_FRESH,     /* it may reason, or answer at once */
    PLN_STAGE_REASONING, /* which the prompt has opened */
    PLN_STAGE_ANSWER,    /* the prompt has closed the reasoning */
} pln_reply_stage;

typedef struct pln_reply_setup {
    pln_reply_options options; /* its pointers are the caller's */
    const pln_tokenizer *tokenizer;
    pln_json *response_template; /* or NULL */
    pln_reasoning_style style;   /* all NULL if the model does not reason */
    const pln_dialect *dialect;  /* or NULL */
    pln_json *tools;
    bool may_call, must_call;
    bool is_constrained;
    pln_reply_stage stage;
    bool follows_marker; /* the prompt ends with the marker of that stage, and white space */
} pln_reply_setup;

/* Takes a zeroed setup, which the caller frees whatever this returns. */
pln_status pln_reply_set_up(pln_reply_setup *setup, const pln_chat_template *chat,
                            const pln_reply_options *options);
void pln_reply_setup_free(pln_reply_setup *setup);

typedef struct pln_tool {
    const char *name; /* NULL if it is no function, as a server's own web search is not */
    const pln_json *parameters;
    bool is_strict;
} pln_tool;

pln_tool pln_tool_at(const pln_reply_setup *setup, size_t index);
pln_tool pln_tool_named(const pln_reply_setup *setup, pln_substring name);

/* The types that an argument may have, for all that is known of it. */
unsigned pln_argument_types(pln_tool tool, const char *key);

/* Whether line breaks may part the reasoning from the answer, which they then are not part of. */
bool pln_reply_allows_gap(const pln_reply_setup *setup);

#endif

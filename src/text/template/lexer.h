#ifndef PLANISH_TEXT_TEMPLATE_LEXER_H
#define PLANISH_TEXT_TEMPLATE_LEXER_H

#include "text/template/value.h"

typedef enum jinja_token_kind {
    JINJA_TOKEN_END,       /* of the source, or after an error */
    JINJA_TOKEN_TEXT,      /* outside tags, with white space already trimmed */
    JINJA_TOKEN_PRINT,     /* {{ */
    JINJA_TOKEN_STATEMENT, /* {% */
    JINJA_TOKEN_CLOSE,     /* }} or %} */
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_SYMBOL,
    JINJA_TOKEN_LITERAL,
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    int line;
    jinja_string spelling;
    jinja_value literal;
    const struct jinja_token *next; /* the end is its own successor */
} jinja_token;

/* Splits a template as Jinja does with trim_blocks and lstrip_blocks. NULL on failure. */
const jinja_token *pln_jinja_tokenize(jinja_run *run, jinja_string source);

#endif

/* A parsed template. */
#ifndef PLANISH_TEXT_TEMPLATE_SYNTAX_H
#define PLANISH_TEXT_TEMPLATE_SYNTAX_H

#include "text/template/value.h"

/* Each comment spells the construct with the node's fields in capitals. */
typedef enum jinja_node_kind {
    NODE_LITERAL,   /* LITERAL */
    NODE_NAME,      /* NAME */
    NODE_LIST,      /* [ITEMS] */
    NODE_TUPLE,     /* (ITEMS) */
    NODE_DICT,      /* {ITEMS}, keys and values by turns */
    NODE_ATTRIBUTE, /* LEFT.NAME */
    NODE_ITEM,      /* LEFT[RIGHT] */
    NODE_SLICE,     /* LEFT[ITEMS], always three */
    NODE_KEYWORD,   /* NAME=RIGHT, as an argument, or as a parameter where RIGHT may be NULL */
    NODE_SPREAD,    /* *RIGHT, as an argument */
    NODE_MERGE,     /* **RIGHT, as an argument */
    NODE_CALL,      /* LEFT(ITEMS) */
    NODE_FILTER,    /* LEFT|NAME(ITEMS) */
    NODE_TEST,      /* LEFT is NAME(ITEMS) */
    NODE_NOT,       /* not RIGHT */
    NODE_SIGN,      /* OP RIGHT */
    NODE_BINARY,    /* LEFT OP RIGHT */
    NODE_COMPARE,   /* LEFT ITEMS, each a NODE_BINARY without its LEFT: a < b <= c */
    NODE_AND,       /* LEFT and RIGHT */
    NODE_OR,        /* LEFT or RIGHT */
    NODE_CHOICE,    /* LEFT if CONDITION else OTHERWISE */
    NODE_CAPTURE,   /* what BODY prints, as a string */
    NODE_MACRO,     /* NAME(ITEMS) BODY, as a value that a NODE_SET names */

    NODE_PRINT,    /* {{ RIGHT }}, or plain text */
    NODE_IF,       /* {% if CONDITION %} BODY {% else %} OTHERWISE */
    NODE_FOR,      /* {% for LEFT in RIGHT if CONDITION %} BODY {% else %} OTHERWISE */
    NODE_SET,      /* {% set LEFT = RIGHT %} */
    NODE_BREAK,    /* {% break %} */
    NODE_CONTINUE, /* {% continue %} */
} jinja_node_kind;

typedef struct jinja_node {
    jinja_node_kind kind;
    int line;
    jinja_operator op;
    jinja_string name;
    jinja_value literal;
    struct jinja_node *left, *right, *condition, *items, *body, *otherwise;
    struct jinja_node *next; /* among ITEMS, or the next statement */
} jinja_node;

/* Parses `length` bytes into the run's memory. Returns the first statement, if there is any. */
const jinja_node *pln_jinja_parse(jinja_run *run, const char *source, size_t length);

#endif

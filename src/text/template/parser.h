/* What the parsers of expressions and of statements share. After an error the parser sees only the
 * end of the source, so every loop stops, and the tree is thrown away. */
#ifndef PLANISH_TEXT_TEMPLATE_PARSER_H
#define PLANISH_TEXT_TEMPLATE_PARSER_H

#include "text/template/lexer.h"
#include "text/template/syntax.h"

typedef struct jinja_parser {
    jinja_run *run;
    const jinja_token *token;
    bool in_loop;
    jinja_node spare; /* stands in for nodes that could not be allocated */
} jinja_parser;

static inline bool sees_kind(const jinja_parser *p, jinja_token_kind kind) {
    return !p->run->status && p->token->kind == kind;
}

/* Whether the next token is this name or symbol. */
static inline bool sees(const jinja_parser *p, const char *spelling) {
    return (sees_kind(p, JINJA_TOKEN_NAME) || sees_kind(p, JINJA_TOKEN_SYMBOL)) &&
           spells(p->token->spelling, spelling);
}

static inline void advance(jinja_parser *p) {
    p->token = p->token->next;
    p->run->line = p->token->line;
}

static inline bool take(jinja_parser *p, const char *spelling) {
    bool found = sees(p, spelling);
    if (found)
        advance(p);
    return found;
}

/* Links a node at *tail, and returns the new tail. */
static inline jinja_node **link_node(jinja_node **tail, jinja_node *node) {
    *tail = node;
    return &node->next;
}

/* Never NULL. */
jinja_node *pln_jinja_node(jinja_parser *p, jinja_node_kind kind);

/* Fails with "expected WANTED, found ...". */
void pln_jinja_unexpected(jinja_parser *p, const char *wanted);
void pln_jinja_expect(jinja_parser *p, const char *spelling);
jinja_string pln_jinja_expect_name(jinja_parser *p);

/* Steps through a bracketed list: true while another item comes before `close`. */
bool pln_jinja_another_item(jinja_parser *p, const char *close, bool first);

typedef jinja_node *jinja_parse_function(jinja_parser *p);

jinja_parse_function pln_jinja_parse_expression;
jinja_parse_function pln_jinja_parse_or;      /* an expression that leaves `if` alone */
jinja_parse_function pln_jinja_parse_postfix; /* a primary with its dots, brackets and calls */

/* One element, or a tuple of them if there are commas. */
jinja_node *pln_jinja_parse_tuple(jinja_parser *p, jinja_parse_function *element);

/* What follows a bar. */
jinja_node *pln_jinja_parse_filter(jinja_parser *p, jinja_node *subject);

#endif

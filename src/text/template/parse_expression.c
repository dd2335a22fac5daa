/* Expressions, by recursive descent with Jinja's precedences. */
#include "text/template/parser.h"

#include <stdio.h>

jinja_node *pln_jinja_node(jinja_parser *p, jinja_node_kind kind) {
    jinja_node *node = pln_jinja_allocate(p->run, 1, sizeof *node);
    if (!node)
        node = &p->spare;
    *node = (jinja_node){.kind = kind, .line = p->token->line};
    return node;
}

void pln_jinja_unexpected(jinja_parser *p, const char *wanted) {
    jinja_string found = p->token->spelling;
    if (p->token->kind == JINJA_TOKEN_END)
        pln_jinja_fail(p->run, PLN_ERROR_FORMAT, "expected %s before the end", wanted);
    else
        pln_jinja_fail(p->run, PLN_ERROR_FORMAT, "expected %s, found '%.*s'", wanted,
                       quoted_length(found), found.bytes);
}

void pln_jinja_expect(jinja_parser *p, const char *spelling) {
    if (take(p, spelling))
        return;
    char quoted[32];
    (void)snprintf(quoted, sizeof quoted, "'%s'", spelling);
    pln_jinja_unexpected(p, quoted);
}

jinja_string pln_jinja_expect_name(jinja_parser *p) {
    jinja_string name = p->token->spelling;
    if (!sees_kind(p, JINJA_TOKEN_NAME))
        pln_jinja_unexpected(p, "a name");
    advance(p);
    return name;
}

bool pln_jinja_another_item(jinja_parser *p, const char *close, bool first) {
    if (!first && !take(p, ",")) {
        pln_jinja_expect(p, close);
        return false;
    }
    return !take(p, close) && !p->run->status;
}

static jinja_node *new_node(jinja_parser *p, jinja_node_kind kind, jinja_node *left,
                            jinja_node *right) {
    jinja_node *node = pln_jinja_node(p, kind);
    node->left = left;
    node->right = right;
    return node;
}

static jinja_node *new_literal(jinja_parser *p, jinja_value value) {
    jinja_node *node = pln_jinja_node(p, NODE_LITERAL);
    node->literal = value;
    return node;
}

/* Every cycle of calls in this file passes through here. */
static jinja_node *nested(jinja_parser *p, jinja_parse_function *parse) {
    if (!pln_jinja_enter(p->run))
        return &p->spare;
    jinja_node *node = parse(p);
    leave(p->run);
    return node;
}

static jinja_node *parse_literal(jinja_parser *p) {
    jinja_value value = p->token->literal;
    advance(p);
    for (; value.kind == JINJA_STRING && p->token->literal.kind == JINJA_STRING; advance(p))
        value.string = pln_jinja_concatenate(p->run, value.string, p->token->literal.string);
    /* Threads share the tree, so no rendering may grow a literal in place. */
    if (value.kind == JINJA_STRING)
        value.string.growing = NULL;
    return new_literal(p, value);
}

static jinja_node *parse_collection(jinja_parser *p, jinja_node_kind kind, const char *close) {
    jinja_node *node = pln_jinja_node(p, kind), **tail = &node->items;
    for (bool first = true; pln_jinja_another_item(p, close, first); first = false) {
        tail = link_node(tail, pln_jinja_parse_expression(p));
        if (kind == NODE_DICT) {
            pln_jinja_expect(p, ":");
            tail = link_node(tail, pln_jinja_parse_expression(p));
        }
    }
    return node;
}

static jinja_node *parse_parentheses(jinja_parser *p) {
    jinja_node *node = sees(p, ")") ? pln_jinja_node(p, NODE_TUPLE)
                                    : pln_jinja_parse_tuple(p, pln_jinja_parse_expression);
    pln_jinja_expect(p, ")");
    return node;
}

static jinja_node *parse_primary(jinja_parser *p) {
    if (sees_kind(p, JINJA_TOKEN_LITERAL))
        return parse_literal(p);
    if (take(p, "true") || take(p, "True"))
        return new_literal(p, bool_value(true));
    if (take(p, "false") || take(p, "False"))
        return new_literal(p, bool_value(false));
    if (take(p, "none") || take(p, "None"))
        return new_literal(p, none_value());
    if (take(p, "("))
        return parse_parentheses(p);
    if (take(p, "["))
        return parse_collection(p, NODE_LIST, "]");
    if (take(p, "{"))
        return parse_collection(p, NODE_DICT, "}");
    if (!sees_kind(p, JINJA_TOKEN_NAME))
        pln_jinja_unexpected(p, "an expression");
    jinja_node *node = pln_jinja_node(p, NODE_NAME);
    node->name = pln_jinja_expect_name(p);
    return node;
}

static jinja_node *parse_argument(jinja_parser *p) {
    if (take(p, "**"))
        return new_node(p, NODE_MERGE, NULL, pln_jinja_parse_expression(p));
    if (take(p, "*"))
        return new_node(p, NODE_SPREAD, NULL, pln_jinja_parse_expression(p));
    if (!sees_kind(p, JINJA_TOKEN_NAME) || !spells(p->token->next->spelling, "="))
        return pln_jinja_parse_expression(p);
    jinja_node *keyword = pln_jinja_node(p, NODE_KEYWORD);
    keyword->name = pln_jinja_expect_name(p);
    advance(p);
    keyword->right = pln_jinja_parse_expression(p);
    return keyword;
}

/* After the opening parenthesis. */
static jinja_node *parse_arguments(jinja_parser *p, jinja_node *call) {
    jinja_node **tail = &call->items;
    for (bool first = true; pln_jinja_another_item(p, ")", first); first = false)
        tail = link_node(tail, parse_argument(p));
    return call;
}

static jinja_node *parse_slice_bound(jinja_parser *p) {
    return sees(p, ":") || sees(p, "]") ? new_literal(p, none_value())
                                        : pln_jinja_parse_expression(p);
}

static jinja_node *parse_subscript(jinja_parser *p, jinja_node *subject) {
    jinja_node *first = sees(p, ":") ? parse_slice_bound(p) : pln_jinja_parse_expression(p);
    jinja_node *node;
    if (take(p, ":")) {
        node = new_node(p, NODE_SLICE, subject, NULL);
        jinja_node **tail = link_node(link_node(&node->items, first), parse_slice_bound(p));
        link_node(tail, take(p, ":") ? parse_slice_bound(p) : new_literal(p, none_value()));
    } else {
        node = new_node(p, NODE_ITEM, subject, first);
    }
    pln_jinja_expect(p, "]");
    return node;
}

static jinja_node *parse_attribute(jinja_parser *p, jinja_node *subject) {
    if (p->token->literal.kind == JINJA_INT)
        return new_node(p, NODE_ITEM, subject, parse_literal(p));
    jinja_node *node = new_node(p, NODE_ATTRIBUTE, subject, NULL);
    node->name = pln_jinja_expect_name(p);
    return node;
}

jinja_node *pln_jinja_parse_postfix(jinja_parser *p) {
    for (jinja_node *node = parse_primary(p);;) {
        if (take(p, "."))
            node = parse_attribute(p, node);
        else if (take(p, "["))
            node = parse_subscript(p, node);
        else if (take(p, "("))
            node = parse_arguments(p, new_node(p, NODE_CALL, node, NULL));
        else
            return node;
    }
}

jinja_node *pln_jinja_parse_filter(jinja_parser *p, jinja_node *subject) {
    jinja_node *node = new_node(p, NODE_FILTER, subject, NULL);
    node->name = pln_jinja_expect_name(p);
    return take(p, "(") ? parse_arguments(p, node) : node;
}

/* A test's one argument needs no parentheses: `x is divisibleby 3`. */
static bool sees_bare_argument(const jinja_parser *p) {
    if (sees_kind(p, JINJA_TOKEN_NAME))
        return !sees(p, "else") && !sees(p, "or") && !sees(p, "and");
    return sees_kind(p, JINJA_TOKEN_LITERAL) || sees(p, "[") || sees(p, "{");
}

static jinja_node *parse_test(jinja_parser *p, jinja_node *subject) {
    bool negated = take(p, "not");
    jinja_node *node = new_node(p, NODE_TEST, subject, NULL);
    node->name = pln_jinja_expect_name(p);
    if (take(p, "("))
        parse_arguments(p, node);
    else if (sees_bare_argument(p))
        node->items = pln_jinja_parse_postfix(p);
    return negated ? new_node(p, NODE_NOT, NULL, node) : node;
}

static jinja_node *parse_signed(jinja_parser *p) {
    bool negative = take(p, "-");
    if (!negative && !take(p, "+"))
        return pln_jinja_parse_postfix(p);
    jinja_node *node = new_node(p, NODE_SIGN, NULL, nested(p, parse_signed));
    node->op = negative ? JINJA_SUBTRACT : JINJA_ADD;
    return node;
}

static jinja_node *parse_filtered(jinja_parser *p) {
    for (jinja_node *node = parse_signed(p);;) {
        if (take(p, "|"))
            node = pln_jinja_parse_filter(p, node);
        else if (take(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

typedef enum precedence { COMPARISON, SUM, JOIN, PRODUCT, POWER, OPERAND } precedence;

static bool take_operator(jinja_parser *p, precedence level, jinja_operator *op) {
    static const struct {
        const char *spelling;
        precedence level;
        jinja_operator op;
    } operators[] = {
        {"==", COMPARISON, JINJA_EQUAL},
        {"!=", COMPARISON, JINJA_UNEQUAL},
        {"<", COMPARISON, JINJA_LESS},
        {"<=", COMPARISON, JINJA_AT_MOST},
        {">", COMPARISON, JINJA_GREATER},
        {">=", COMPARISON, JINJA_AT_LEAST},
        {"in", COMPARISON, JINJA_IN},
        {"not", COMPARISON, JINJA_NOT_IN},
        {"+", SUM, JINJA_ADD},
        {"-", SUM, JINJA_SUBTRACT},
        {"~", JOIN, JINJA_JOIN},
        {"*", PRODUCT, JINJA_MULTIPLY},
        {"/", PRODUCT, JINJA_DIVIDE},
        {"//", PRODUCT, JINJA_FLOOR_DIVIDE},
        {"%", PRODUCT, JINJA_MODULO},
        {"**", POWER, JINJA_POWER},
    };
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++) {
        if (operators[i].level == level && take(p, operators[i].spelling)) {
            *op = operators[i].op;
            if (*op == JINJA_NOT_IN)
                pln_jinja_expect(p, "in");
            return true;
        }
    }
    return false;
}

static jinja_node *parse_arithmetic(jinja_parser *p, precedence level) {
    if (level == OPERAND)
        return parse_filtered(p);
    jinja_node *node = parse_arithmetic(p, level + 1);
    for (jinja_operator op; take_operator(p, level, &op); node->op = op)
        node = new_node(p, NODE_BINARY, node, parse_arithmetic(p, level + 1));
    return node;
}

static jinja_node *parse_comparison(jinja_parser *p) {
    jinja_node *first = parse_arithmetic(p, SUM), *links = NULL, **tail = &links;
    for (jinja_operator op; take_operator(p, COMPARISON, &op);) {
        jinja_node *link = new_node(p, NODE_BINARY, NULL, parse_arithmetic(p, SUM));
        link->op = op;
        tail = link_node(tail, link);
    }
    if (!links)
        return first;
    jinja_node *node = new_node(p, NODE_COMPARE, first, NULL);
    node->items = links;
    return node;
}

static jinja_node *parse_not(jinja_parser *p) {
    return take(p, "not") ? new_node(p, NODE_NOT, NULL, nested(p, parse_not)) : parse_comparison(p);
}

static jinja_node *parse_and(jinja_parser *p) {
    jinja_node *node = parse_not(p);
    while (take(p, "and"))
        node = new_node(p, NODE_AND, node, parse_not(p));
    return node;
}

jinja_node *pln_jinja_parse_or(jinja_parser *p) {
    jinja_node *node = parse_and(p);
    while (take(p, "or"))
        node = new_node(p, NODE_OR, node, parse_and(p));
    return node;
}

static jinja_node *parse_choice(jinja_parser *p) {
    jinja_node *node = pln_jinja_parse_or(p);
    while (take(p, "if")) {
        node = new_node(p, NODE_CHOICE, node, NULL);
        node->condition = pln_jinja_parse_or(p);
        node->otherwise = take(p, "else") ? pln_jinja_parse_expression(p) : NULL;
    }
    return node;
}

jinja_node *pln_jinja_parse_expression(jinja_parser *p) {
    return nested(p, parse_choice);
}

jinja_node *pln_jinja_parse_tuple(jinja_parser *p, jinja_parse_function *element) {
    jinja_node *first = element(p);
    if (!sees(p, ","))
        return first;
    jinja_node *tuple = pln_jinja_node(p, NODE_TUPLE), **tail = link_node(&tuple->items, first);
    while (take(p, ",") && !sees(p, ")") && !sees(p, "in") && !sees_kind(p, JINJA_TOKEN_CLOSE))
        tail = link_node(tail, element(p));
    return tuple;
}

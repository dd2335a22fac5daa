/* Statements. Each parser starts after its keyword and stops before the %} of its last tag. */
#include "text/template/parser.h"

static void expect_close(jinja_parser *p) {
    if (!sees_kind(p, JINJA_TOKEN_CLOSE))
        pln_jinja_unexpected(p, "the end of the tag");
    advance(p);
}

static jinja_node *parse_statements(jinja_parser *p);

/* From the end of one tag to the keyword of the tag that ends or continues its block. */
static jinja_node *parse_body(jinja_parser *p) {
    take(p, ":");
    expect_close(p);
    return parse_statements(p);
}

/* A body that is rendered apart, which break and continue cannot leave. */
static jinja_node *parse_sealed_body(jinja_parser *p, const char *end) {
    bool in_loop = p->in_loop;
    p->in_loop = false;
    jinja_node *body = parse_body(p);
    p->in_loop = in_loop;
    pln_jinja_expect(p, end);
    return body;
}

static jinja_node *new_print(jinja_parser *p, jinja_node *expression) {
    jinja_node *node = pln_jinja_node(p, NODE_PRINT);
    node->right = expression;
    return node;
}

static jinja_node *parse_if(jinja_parser *p) {
    jinja_node *first = NULL, **tail = &first;
    do {
        jinja_node *branch = *tail = pln_jinja_node(p, NODE_IF);
        branch->condition = pln_jinja_parse_tuple(p, pln_jinja_parse_or);
        branch->body = parse_body(p);
        tail = &branch->otherwise;
    } while (take(p, "elif"));
    if (take(p, "else"))
        *tail = parse_body(p);
    pln_jinja_expect(p, "endif");
    return first;
}

static bool is_assignable(const jinja_node *target) {
    if (target->kind == NODE_ATTRIBUTE)
        return target->left->kind == NODE_NAME;
    if (target->kind != NODE_TUPLE)
        return target->kind == NODE_NAME;
    for (const jinja_node *item = target->items; item; item = item->next) {
        if (!is_assignable(item))
            return false;
    }
    return true;
}

static jinja_node *parse_target(jinja_parser *p) {
    jinja_node *target = pln_jinja_parse_tuple(p, pln_jinja_parse_postfix);
    if (!p->run->status && !is_assignable(target))
        pln_jinja_fail(p->run, PLN_ERROR_FORMAT, "can assign only to names and to namespaces");
    return target;
}

static jinja_node *parse_for(jinja_parser *p) {
    jinja_node *node = pln_jinja_node(p, NODE_FOR);
    node->left = parse_target(p);
    pln_jinja_expect(p, "in");
    node->right = pln_jinja_parse_tuple(p, pln_jinja_parse_or);
    node->condition = take(p, "if") ? pln_jinja_parse_expression(p) : NULL;
    if (sees(p, "recursive"))
        pln_jinja_fail(p->run, PLN_ERROR_UNSUPPORTED, "recursive loops are not supported");
    bool in_loop = p->in_loop;
    p->in_loop = true;
    node->body = parse_body(p);
    p->in_loop = in_loop;
    node->otherwise = take(p, "else") ? parse_body(p) : NULL;
    pln_jinja_expect(p, "endfor");
    return node;
}

/* Filters, if any, and then the body that they apply to. */
static jinja_node *parse_capture(jinja_parser *p, bool filtered, const char *end) {
    jinja_node *capture = pln_jinja_node(p, NODE_CAPTURE), *result = capture;
    for (; filtered; filtered = take(p, "|"))
        result = pln_jinja_parse_filter(p, result);
    capture->body = parse_sealed_body(p, end);
    return result;
}

static jinja_node *parse_set(jinja_parser *p) {
    jinja_node *node = pln_jinja_node(p, NODE_SET);
    node->left = parse_target(p);
    node->right = take(p, "=") ? pln_jinja_parse_tuple(p, pln_jinja_parse_expression)
                               : parse_capture(p, take(p, "|"), "endset");
    return node;
}

static jinja_node *parse_filter_block(jinja_parser *p) {
    return new_print(p, parse_capture(p, true, "endfilter"));
}

/* transformers marks the assistant's text for training with this tag; it prints its body. */
static jinja_node *parse_generation(jinja_parser *p) {
    return new_print(p, parse_capture(p, false, "endgeneration"));
}

/* After the opening parenthesis. */
static jinja_node *parse_parameters(jinja_parser *p) {
    jinja_node *parameters = NULL, **tail = &parameters;
    for (bool first = true; pln_jinja_another_item(p, ")", first); first = false) {
        jinja_node *parameter = pln_jinja_node(p, NODE_KEYWORD);
        parameter->name = pln_jinja_expect_name(p);
        parameter->right = take(p, "=") ? pln_jinja_parse_expression(p) : NULL;
        tail = link_node(tail, parameter);
    }
    return parameters;
}

static jinja_node *parse_macro(jinja_parser *p) {
    jinja_node *node = pln_jinja_node(p, NODE_SET), *macro = pln_jinja_node(p, NODE_MACRO);
    jinja_node *target = pln_jinja_node(p, NODE_NAME);
    target->name = macro->name = pln_jinja_expect_name(p);
    pln_jinja_expect(p, "(");
    macro->items = parse_parameters(p);
    macro->body = parse_sealed_body(p, "endmacro");
    node->left = target;
    node->right = macro;
    return node;
}

/* A call block is a call with one more argument: its body, as a macro named `caller`. */
static jinja_node *parse_call_block(jinja_parser *p) {
    jinja_node *keyword = pln_jinja_node(p, NODE_KEYWORD), *macro = pln_jinja_node(p, NODE_MACRO);
    keyword->name = macro->name = string_of("caller");
    keyword->right = macro;
    macro->items = take(p, "(") ? parse_parameters(p) : NULL;
    jinja_node *call = pln_jinja_parse_expression(p);
    if (call->kind != NODE_CALL)
        pln_jinja_unexpected(p, "a call");
    macro->body = parse_sealed_body(p, "endcall");
    keyword->next = call->items;
    call->items = keyword;
    return new_print(p, call);
}

static jinja_node *parse_jump(jinja_parser *p, jinja_node_kind kind) {
    if (!p->in_loop)
        pln_jinja_fail(p->run, PLN_ERROR_FORMAT, "break or continue outside a loop");
    return pln_jinja_node(p, kind);
}

static jinja_node *parse_tag(jinja_parser *p) {
    static const struct {
        const char *keyword;
        jinja_parse_function *parse;
    } tags[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"macro", parse_macro},
        {"call", parse_call_block},
        {"filter", parse_filter_block},
        {"generation", parse_generation},
    };
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++) {
        if (take(p, tags[i].keyword))
            return tags[i].parse(p);
    }
    if (take(p, "break"))
        return parse_jump(p, NODE_BREAK);
    if (take(p, "continue"))
        return parse_jump(p, NODE_CONTINUE);
    jinja_string name = pln_jinja_expect_name(p);
    pln_jinja_fail(p->run, PLN_ERROR_UNSUPPORTED, "the tag '%.*s' is not supported",
                   quoted_length(name), name.bytes);
    return &p->spare;
}

static bool sees_end_of_body(const jinja_parser *p) {
    return sees(p, "else") || sees(p, "elif") || holds_at(p->token->spelling, 0, string_of("end"));
}

static jinja_node *parse_statements(jinja_parser *p) {
    jinja_node *first = NULL, **tail = &first;
    if (!pln_jinja_enter(p->run))
        return NULL;
    while (!p->run->status && p->token->kind != JINJA_TOKEN_END) {
        const jinja_token *start = p->token;
        advance(p);
        if (start->kind == JINJA_TOKEN_TEXT) {
            jinja_node *text = pln_jinja_node(p, NODE_LITERAL);
            text->literal = string_value(start->spelling);
            tail = link_node(tail, new_print(p, text));
            continue;
        }
        if (start->kind == JINJA_TOKEN_PRINT)
            tail =
                link_node(tail, new_print(p, pln_jinja_parse_tuple(p, pln_jinja_parse_expression)));
        else if (sees_end_of_body(p))
            break;
        else
            tail = link_node(tail, parse_tag(p));
        expect_close(p);
    }
    leave(p->run);
    return first;
}

const jinja_node *pln_jinja_parse(jinja_run *run, const char *source, size_t length) {
    if (length > JINJA_MAX_SOURCE)
        pln_jinja_fail(run, PLN_ERROR_LIMIT, "longer than %d bytes", JINJA_MAX_SOURCE);
    const jinja_token *tokens =
        pln_jinja_tokenize(run, pln_jinja_import(run, source, length, false));
    if (!tokens)
        return NULL;
    jinja_parser parser = {.run = run, .token = tokens};
    const jinja_node *first = parse_statements(&parser);
    jinja_string stray = parser.token->spelling;
    if (parser.token->kind != JINJA_TOKEN_END)
        pln_jinja_fail(run, PLN_ERROR_FORMAT, "'%.*s' is in no block", quoted_length(stray),
                       stray.bytes);
    return run->status ? NULL : first;
}

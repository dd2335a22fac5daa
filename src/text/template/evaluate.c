/* Expressions to values. */
#include "text/template/evaluate.h"

#include "text/template/builtins.h"

static jinja_value find_variable(jinja_run *run, jinja_scope *scope, jinja_string name) {
    for (; scope && pln_jinja_spend(run, 1); scope = scope->parent) {
        jinja_value found = pln_jinja_lookup(run, scope->variables, string_value(name));
        scope->was_read |= found.kind != JINJA_ABSENT;
        if (found.kind)
            return found;
    }
    const jinja_builtin *function = pln_jinja_find_function(run, name);
    if (function)
        return (jinja_value){.kind = JINJA_FUNCTION, .function = {function, NULL}};
    return undefined_value(name);
}

static jinja_arguments evaluate_items(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_arguments values = {0};
    for (const jinja_node *item = node->items; item && !run->status; item = item->next) {
        bool marked =
            item->kind == NODE_KEYWORD || item->kind == NODE_SPREAD || item->kind == NODE_MERGE;
        jinja_value value = pln_jinja_evaluate(run, scope, marked ? item->right : item);
        if (!marked)
            pln_jinja_push(run, &values.positional, value);
        else if (item->kind == NODE_KEYWORD)
            pln_jinja_store(run, &values.keywords, string_value(item->name), value);
        else if (item->kind == NODE_SPREAD)
            pln_jinja_extend(run, &values.positional, pln_jinja_iterate(run, value));
        else if (value.kind == JINJA_DICT)
            pln_jinja_update(run, &values.keywords, value.list);
        else
            pln_jinja_wrong_type(run, "take keywords from", value);
    }
    run->line = node->line;
    return values;
}

static jinja_value evaluate_collection(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_list items = evaluate_items(run, scope, node).positional, dict = {0};
    if (node->kind != NODE_DICT)
        return list_value(node->kind == NODE_LIST ? JINJA_LIST : JINJA_TUPLE, items);
    for (size_t i = 0; i + 1 < items.count; i += 2)
        pln_jinja_store(run, &dict, items.items[i], items.items[i + 1]);
    return list_value(JINJA_DICT, dict);
}

static jinja_value call_macro(jinja_run *run, jinja_value macro, jinja_arguments given) {
    const jinja_node *definition = macro.macro.definition;
    jinja_scope *scope = pln_jinja_scope(run, macro.macro.scope);
    if (!scope)
        return JINJA_NO_VALUE;
    jinja_value caller = pln_jinja_lookup(run, given.keywords, word_value("caller"));
    if (caller.kind)
        pln_jinja_store(run, &scope->variables, word_value("caller"), caller);
    size_t position = 0, keywords_used = caller.kind != JINJA_ABSENT;
    for (const jinja_node *parameter = definition->items; parameter && !run->status;
         parameter = parameter->next) {
        jinja_value name = string_value(parameter->name), value;
        if (position < given.positional.count) {
            value = given.positional.items[position++];
        } else {
            value = pln_jinja_lookup(run, given.keywords, name);
            keywords_used += value.kind != JINJA_ABSENT;
        }
        if (!value.kind)
            value = parameter->right ? pln_jinja_evaluate(run, scope, parameter->right)
                                     : undefined_value(parameter->name);
        pln_jinja_store(run, &scope->variables, name, value);
    }
    if (position < given.positional.count || keywords_used < given.keywords.count / 2)
        return JINJA_RAISE(run, "macro '%.*s' is given an argument that it does not take",
                           quoted_length(definition->name), definition->name.bytes);
    return string_value(pln_jinja_capture(run, scope, definition->body));
}

static jinja_value evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value left = pln_jinja_evaluate(run, scope, node->left);
    jinja_arguments given = evaluate_items(run, scope, node);
    if (node->kind == NODE_FILTER)
        return pln_jinja_apply_filter(run, node->name, left, given);
    if (node->kind == NODE_TEST)
        return bool_value(pln_jinja_apply_test(run, node->name, left, given));
    if (left.kind == JINJA_MACRO)
        return call_macro(run, left, given);
    if (left.kind != JINJA_FUNCTION)
        return pln_jinja_wrong_type(run, "call", left);
    jinja_value self = left.function.self ? *left.function.self : JINJA_NO_VALUE;
    return pln_jinja_call(run, left.function.builtin, self, given);
}

static jinja_value evaluate_access(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value subject = pln_jinja_evaluate(run, scope, node->left);
    if (node->kind == NODE_ATTRIBUTE)
        return pln_jinja_attribute(run, subject, node->name);
    if (node->kind == NODE_ITEM)
        return pln_jinja_item(run, subject, pln_jinja_evaluate(run, scope, node->right));
    jinja_list bounds = evaluate_items(run, scope, node).positional;
    if (bounds.count < 3)
        return JINJA_NO_VALUE;
    return pln_jinja_slice(run, subject, bounds.items[0], bounds.items[1], bounds.items[2]);
}

static jinja_value evaluate_unary(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value operand = pln_jinja_evaluate(run, scope, node->right);
    if (node->kind == NODE_NOT)
        return bool_value(!pln_jinja_is_true(operand));
    if (!is_number(operand))
        return pln_jinja_wrong_type(run, "put a sign on", operand);
    jinja_value sign = int_value(node->op == JINJA_SUBTRACT ? -1 : 1);
    return pln_jinja_operate(run, JINJA_MULTIPLY, sign, operand);
}

static jinja_value evaluate_binary(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value left = pln_jinja_evaluate(run, scope, node->left);
    if (node->kind != NODE_BINARY && pln_jinja_is_true(left) == (node->kind == NODE_OR))
        return left;
    jinja_value right = pln_jinja_evaluate(run, scope, node->right);
    return node->kind == NODE_BINARY ? pln_jinja_operate(run, node->op, left, right) : right;
}

static jinja_value evaluate_comparison(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value left = pln_jinja_evaluate(run, scope, node->left);
    for (const jinja_node *link = node->items; link; link = link->next) {
        jinja_value right = pln_jinja_evaluate(run, scope, link->right);
        if (!pln_jinja_is_true(pln_jinja_operate(run, link->op, left, right)))
            return bool_value(false);
        left = right;
    }
    return bool_value(true);
}

static jinja_value evaluate_choice(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    bool truth = pln_jinja_is_true(pln_jinja_evaluate(run, scope, node->condition));
    const jinja_node *chosen = truth ? node->left : node->otherwise;
    return chosen ? pln_jinja_evaluate(run, scope, chosen) : undefined_value(string_of("else"));
}

static jinja_value evaluate_leaf(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    switch (node->kind) {
    case NODE_NAME:
        return find_variable(run, scope, node->name);
    case NODE_CAPTURE:
        return string_value(pln_jinja_capture(run, pln_jinja_scope(run, scope), node->body));
    case NODE_MACRO:
        return (jinja_value){.kind = JINJA_MACRO, .macro = {node, scope}};
    default:
        return node->literal;
    }
}

jinja_value pln_jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *expression) {
    /* A table, not a switch, so that deep recursion holds only the small frames that it needs. */
    static jinja_value (*const evaluators[])(jinja_run *, jinja_scope *, const jinja_node *) = {
        [NODE_LITERAL] = evaluate_leaf,       [NODE_NAME] = evaluate_leaf,
        [NODE_CAPTURE] = evaluate_leaf,       [NODE_MACRO] = evaluate_leaf,
        [NODE_LIST] = evaluate_collection,    [NODE_TUPLE] = evaluate_collection,
        [NODE_DICT] = evaluate_collection,    [NODE_ATTRIBUTE] = evaluate_access,
        [NODE_ITEM] = evaluate_access,        [NODE_SLICE] = evaluate_access,
        [NODE_CALL] = evaluate_call,          [NODE_FILTER] = evaluate_call,
        [NODE_TEST] = evaluate_call,          [NODE_NOT] = evaluate_unary,
        [NODE_SIGN] = evaluate_unary,         [NODE_BINARY] = evaluate_binary,
        [NODE_AND] = evaluate_binary,         [NODE_OR] = evaluate_binary,
        [NODE_COMPARE] = evaluate_comparison, [NODE_CHOICE] = evaluate_choice,
    };
    if (!pln_jinja_enter(run))
        return JINJA_NO_VALUE;
    run->line = expression->line;
    jinja_value result = evaluators[expression->kind](run, scope, expression);
    leave(run);
    return run->status ? JINJA_NO_VALUE : result;
}

/* Statements to text. */
#include "text/template/evaluate.h"

jinja_scope *pln_jinja_scope(jinja_run *run, jinja_scope *parent) {
    jinja_scope *scope = pln_jinja_allocate(run, 1, sizeof *scope);
    if (scope)
        scope->parent = parent;
    return scope;
}

static void unpack(jinja_run *run, jinja_scope *scope, const jinja_node *tuple, jinja_value v) {
    jinja_list items = pln_jinja_iterate(run, v);
    const jinja_node *target = tuple->items;
    size_t used = 0;
    for (; target && used < items.count; target = target->next)
        pln_jinja_assign(run, scope, target, items.items[used++]);
    if (target || used < items.count)
        pln_jinja_fail(run, PLN_ERROR_FORMAT, "too %s values to unpack", target ? "few" : "many");
}

void pln_jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value v) {
    if (!pln_jinja_enter(run))
        return;
    if (target->kind == NODE_NAME) {
        pln_jinja_store(run, &scope->variables, string_value(target->name), v);
    } else if (target->kind == NODE_TUPLE) {
        unpack(run, scope, target, v);
    } else {
        jinja_value owner = pln_jinja_evaluate(run, scope, target->left);
        run->changes++;
        if (owner.kind == JINJA_NAMESPACE)
            pln_jinja_store(run, owner.shared, string_value(target->name), v);
        else
            pln_jinja_wrong_type(run, "set an attribute of", owner);
    }
    leave(run);
}

static jinja_flow execute_one(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                              jinja_text *output) {
    switch (node->kind) {
    case NODE_IF: {
        bool truth = pln_jinja_is_true(pln_jinja_evaluate(run, scope, node->condition));
        return pln_jinja_execute(run, scope, truth ? node->body : node->otherwise, output);
    }
    case NODE_FOR:
        return pln_jinja_execute_for(run, scope, node, output);
    case NODE_BREAK:
        return JINJA_FLOW_BREAK;
    case NODE_CONTINUE:
        return JINJA_FLOW_CONTINUE;
    default:
        break;
    }
    jinja_value value = pln_jinja_evaluate(run, scope, node->right);
    if (node->kind == NODE_SET)
        pln_jinja_assign(run, scope, node->left, value);
    else
        pln_jinja_append(run, output, pln_jinja_str(run, value));
    return JINJA_FLOW_ON;
}

jinja_flow pln_jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements,
                             jinja_text *output) {
    jinja_flow flow = JINJA_FLOW_ON;
    if (!scope || !pln_jinja_enter(run))
        return flow;
    for (const jinja_node *node = statements; node && !flow && !run->status; node = node->next)
        flow = execute_one(run, scope, node, output);
    leave(run);
    return flow;
}

jinja_string pln_jinja_capture(jinja_run *run, jinja_scope *scope, const jinja_node *statements) {
    jinja_text output = {0};
    pln_jinja_execute(run, scope, statements, &output);
    return finished(&output);
}

jinja_string pln_jinja_render(jinja_run *run, const jinja_node *statements, jinja_list variables) {
    jinja_scope *scope = pln_jinja_scope(run, NULL);
    if (scope)
        scope->variables = variables;
    return pln_jinja_capture(run, scope, statements);
}

/* The for statement and its `loop` variable. */
#include "text/template/builtins.h"
#include "text/template/evaluate.h"

typedef struct jinja_loop {
    const jinja_node *node;
    jinja_scope *condition_scope;
    jinja_list source;
    size_t examined; /* items of the source that have met the condition or failed it */
    jinja_list kept;
    size_t index;
    jinja_value last_seen; /* by `changed`: a tuple, or absent before its first call */
} jinja_loop;

/* Whether the loop has an item `index`. The condition is tried no sooner than it must be, since it
 * may read a namespace that the body changes. */
static bool reaches(jinja_run *run, jinja_loop *loop, size_t index) {
    while (index >= loop->kept.count && loop->examined < loop->source.count && !run->status) {
        jinja_value item = loop->source.items[loop->examined++];
        pln_jinja_assign(run, loop->condition_scope, loop->node->left, item);
        if (pln_jinja_is_true(
                pln_jinja_evaluate(run, loop->condition_scope, loop->node->condition)))
            pln_jinja_push(run, &loop->kept, item);
    }
    return index < loop->kept.count && !run->status;
}

static int64_t total(jinja_run *run, jinja_loop *loop) {
    reaches(run, loop, SIZE_MAX);
    return (int64_t)loop->kept.count;
}

jinja_value pln_jinja_loop_attribute(jinja_run *run, jinja_loop *loop, jinja_string name) {
    int64_t index = (int64_t)loop->index;
    run->changes++; /* the loop does, and a namespace may have kept it */
    if (spells(name, "index") || spells(name, "index0"))
        return int_value(index + spells(name, "index"));
    if (spells(name, "revindex") || spells(name, "revindex0"))
        return int_value(total(run, loop) - index - spells(name, "revindex0"));
    if (spells(name, "depth") || spells(name, "depth0"))
        return int_value(spells(name, "depth"));
    if (spells(name, "first"))
        return bool_value(index == 0);
    if (spells(name, "last"))
        return bool_value(!reaches(run, loop, loop->index + 1));
    if (spells(name, "length"))
        return int_value(total(run, loop));
    if (spells(name, "previtem") && index > 0)
        return loop->kept.items[index - 1];
    if (spells(name, "nextitem") && reaches(run, loop, loop->index + 1))
        return loop->kept.items[index + 1];
    return JINJA_NO_VALUE;
}

static jinja_value cycle(jinja_run *run, const jinja_call *call) {
    jinja_list choices = call->given.positional;
    if (!choices.count || call->given.keywords.count)
        return JINJA_RAISE(run, "loop.cycle takes one or more values, and no keywords");
    run->changes++;
    return choices.items[call->self.loop->index % choices.count];
}

static jinja_value changed(jinja_run *run, const jinja_call *call) {
    if (call->given.keywords.count)
        return JINJA_RAISE(run, "loop.changed takes no keywords");
    jinja_loop *loop = call->self.loop;
    jinja_value before = loop->last_seen;
    run->changes++;
    loop->last_seen = list_value(JINJA_TUPLE, call->given.positional);
    return bool_value(!before.kind || !pln_jinja_equal(run, before, loop->last_seen));
}

const jinja_builtin *pln_jinja_find_loop_method(jinja_run *run, jinja_string name) {
    static const jinja_builtin methods[] = {
        {"changed", changed, NULL, 0},
        {"cycle", cycle, NULL, 0},
        {0},
    };
    return pln_jinja_find_builtin(run, methods, name);
}

jinja_flow pln_jinja_execute_for(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                 jinja_text *output) {
    jinja_list items = pln_jinja_iterate(run, pln_jinja_evaluate(run, scope, node->right));
    jinja_loop *loop = pln_jinja_allocate(run, 1, sizeof *loop);
    jinja_scope *inner = pln_jinja_scope(run, scope);
    if (!loop || !inner)
        return JINJA_FLOW_ON;
    if (node->condition)
        *loop = (jinja_loop){node, pln_jinja_scope(run, scope), .source = items};
    else
        loop->kept = items;

    /* Jinja runs `else` unless some turn reached the end of the body. */
    bool completed_a_turn = false;
    jinja_flow flow = JINJA_FLOW_ON;
    for (size_t i = 0; flow != JINJA_FLOW_BREAK && reaches(run, loop, i); i++) {
        loop->index = i;
        inner->variables.count = 0; /* what one turn sets, the next does not see */
        pln_jinja_assign(run, inner, node->left, loop->kept.items[i]);
        pln_jinja_store(run, &inner->variables, word_value("loop"),
                        (jinja_value){.kind = JINJA_LOOP, .loop = loop});
        const size_t changes = run->changes, printed = output->length;
        inner->was_read = false;
        flow = pln_jinja_execute(run, inner, node->body, output);
        completed_a_turn |= flow == JINJA_FLOW_ON;
        /* A turn that did nothing, and never looked at its item, is how all later ones would go.
         * Templates that do without `break` end a search so, as Gemma 4's does for each message. */
        if (!inner->was_read && run->changes == changes && output->length == printed &&
            !node->condition && node->left->kind == NODE_NAME)
            break;
    }
    if (completed_a_turn || !node->otherwise)
        return JINJA_FLOW_ON;
    return pln_jinja_execute(run, pln_jinja_scope(run, scope), node->otherwise, output);
}

/* Running a parsed template. */
#ifndef PLANISH_TEXT_TEMPLATE_EVALUATE_H
#define PLANISH_TEXT_TEMPLATE_EVALUATE_H

#include "text/template/syntax.h"

/* Renders a template with a dict of variables. The tree is only read, so threads may share it. */
jinja_string pln_jinja_render(jinja_run *run, const jinja_node *statements, jinja_list variables);

/* Loops, macros and captured blocks have scopes of their own; `if` has none. */
typedef struct jinja_scope {
    struct jinja_scope *parent;
    jinja_list variables; /* a dict */
    bool was_read;        /* one of them, since a loop last cleared this */
} jinja_scope;

/* How a run of statements ended. */
typedef enum jinja_flow { JINJA_FLOW_ON, JINJA_FLOW_BREAK, JINJA_FLOW_CONTINUE } jinja_flow;

/* evaluate.c */

jinja_value pln_jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *expression);

/* execute.c */

/* In the run's memory, because a macro may outlive the block that defined it. NULL on failure. */
jinja_scope *pln_jinja_scope(jinja_run *run, jinja_scope *parent);

void pln_jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value v);
jinja_flow pln_jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements,
                             jinja_text *output);

/* What the statements print. */
jinja_string pln_jinja_capture(jinja_run *run, jinja_scope *scope, const jinja_node *statements);

/* loop.c */

jinja_flow pln_jinja_execute_for(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                 jinja_text *output);

/* loop.index and its like; absent for any other name. */
jinja_value pln_jinja_loop_attribute(jinja_run *run, struct jinja_loop *loop, jinja_string name);

#endif

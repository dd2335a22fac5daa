/* The functions, methods, filters and tests that a template may call. There are no others: a
 * template has no way to reach a file or the host program. */
#ifndef PLANISH_TEXT_TEMPLATE_BUILTINS_H
#define PLANISH_TEXT_TEMPLATE_BUILTINS_H

#include "text/template/value.h"

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct jinja_arguments {
    jinja_list positional;
    jinja_list keywords; /* a dict */
} jinja_arguments;

typedef struct jinja_call {
    jinja_value self;                       /* what is filtered or tested, or a method's owner */
    jinja_value with[JINJA_MAX_PARAMETERS]; /* in the order of the parameters; absent if left out */
    jinja_arguments given;                  /* as written, for those that take any number */
    int variant;
} jinja_call;

/* A row of a table, which ends with a NULL name. */
typedef struct jinja_builtin {
    const char *name;
    jinja_value (*function)(jinja_run *run, const jinja_call *call);
    const char *parameters; /* names parted by spaces, or NULL to take any arguments */
    int variant;            /* tells apart the builtins that share a function */
} jinja_builtin;

/* builtins.c */

const jinja_builtin *pln_jinja_find_builtin(jinja_run *run, const jinja_builtin *table,
                                            jinja_string name);
jinja_value pln_jinja_call(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                           jinja_arguments given);
const jinja_builtin *pln_jinja_find_function(jinja_run *run, jinja_string name);

/* methods.c */

const jinja_builtin *pln_jinja_find_method(jinja_run *run, jinja_kind kind, jinja_string name);
jinja_list pln_jinja_split_lines(jinja_run *run, jinja_string s, bool keep_ends);

/* A negative limit replaces every match. */
jinja_string pln_jinja_replace(jinja_run *run, jinja_string s, jinja_string old, jinja_string with,
                               int64_t limit);

/* loop.c */

const jinja_builtin *pln_jinja_find_loop_method(jinja_run *run, jinja_string name);

/* filters.c and list_filters.c */

jinja_value pln_jinja_apply_filter(jinja_run *run, jinja_string name, jinja_value subject,
                                   jinja_arguments given);
const jinja_builtin *pln_jinja_find_list_filter(jinja_run *run, jinja_string name);

/* tests.c */

bool pln_jinja_apply_test(jinja_run *run, jinja_string name, jinja_value subject,
                          jinja_arguments given);

#endif

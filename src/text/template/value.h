/* The Python values that a template sees. They are passed by value and point into a run's memory.
 * Only namespaces, generators and loops ever change. */
#ifndef PLANISH_TEXT_TEMPLATE_VALUE_H
#define PLANISH_TEXT_TEMPLATE_VALUE_H

#include "text/template/text.h"

typedef enum jinja_kind {
    JINJA_ABSENT, /* no value at all: an argument not given, a key not found, or a failure */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW, /* a dict's keys, values or items */
    JINJA_DICT,
    JINJA_GENERATOR, /* what map and select give: always true, and spent once read */
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_kind;

typedef struct jinja_value jinja_value;

/* Start from {0}. As a dict, it holds keys and values by turns, in order of insertion. */
typedef struct jinja_list {
    jinja_value *items;
    size_t count, capacity;
} jinja_list;

struct jinja_value {
    jinja_kind kind;
    bool markup; /* a string marked safe, which escapes whatever is added to it */
    union {
        int64_t integer; /* bool and int */
        double real;
        jinja_string string; /* for undefined, the name that was missing */
        jinja_list list;     /* list, tuple, range, view and dict */
        jinja_list *shared;  /* generator and namespace */
        struct jinja_loop *loop;
        struct {
            const struct jinja_node *definition;
            struct jinja_scope *scope;
        } macro;
        struct {
            const struct jinja_builtin *builtin;
            const jinja_value *self; /* of a method, else NULL */
        } function;
    };
};

#define JINJA_NO_VALUE ((jinja_value){.kind = JINJA_ABSENT})

/* Fails the run as Python would raise, and stands for the value that was not computed. */
#define JINJA_RAISE(run, ...) (pln_jinja_fail(run, PLN_ERROR_FORMAT, __VA_ARGS__), JINJA_NO_VALUE)

/* Likewise, for what Jinja can do and this engine cannot. */
#define JINJA_REFUSE(run, ...)                                                                     \
    (pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, __VA_ARGS__), JINJA_NO_VALUE)

static inline jinja_value undefined_value(jinja_string name) {
    return (jinja_value){.kind = JINJA_UNDEFINED, .string = name};
}

static inline jinja_value none_value(void) {
    return (jinja_value){.kind = JINJA_NONE};
}

static inline jinja_value bool_value(bool truth) {
    return (jinja_value){.kind = JINJA_BOOL, .integer = truth};
}

static inline jinja_value int_value(int64_t integer) {
    return (jinja_value){.kind = JINJA_INT, .integer = integer};
}

static inline jinja_value float_value(double real) {
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

static inline jinja_value string_value(jinja_string string) {
    return (jinja_value){.kind = JINJA_STRING, .string = string};
}

/* A string that is marked safe if the one that it was made from is. */
static inline jinja_value marked_as(jinja_value source, jinja_string string) {
    return (jinja_value){.kind = JINJA_STRING, .markup = source.markup, .string = string};
}

static inline jinja_value word_value(const char *word) {
    return string_value(string_of(word));
}

static inline jinja_value list_value(jinja_kind kind, jinja_list list) {
    return (jinja_value){.kind = kind, .list = list};
}

static inline bool is_integer(jinja_value v) {
    return v.kind == JINJA_INT || v.kind == JINJA_BOOL;
}

static inline bool is_number(jinja_value v) {
    return is_integer(v) || v.kind == JINJA_FLOAT;
}

static inline bool is_indexed(jinja_value v) {
    return v.kind == JINJA_LIST || v.kind == JINJA_TUPLE || v.kind == JINJA_RANGE;
}

/* For an optional argument: neither left out nor None. */
static inline bool is_given(jinja_value v) {
    return v.kind != JINJA_ABSENT && v.kind != JINJA_NONE;
}

static inline double real_of(jinja_value number) {
    return number.kind == JINJA_FLOAT ? number.real : (double)number.integer;
}

/* value.c */

/* Fails with "cannot ACTION a TYPE", or by naming the value if it is undefined. */
jinja_value pln_jinja_wrong_type(jinja_run *run, const char *action, jinja_value v);
const char *pln_jinja_type_name(jinja_value v);

/* These fail on any other type. */
jinja_string pln_jinja_expect_string(jinja_run *run, jinja_value v);
int64_t pln_jinja_expect_integer(jinja_run *run, jinja_value v);

void pln_jinja_push(jinja_run *run, jinja_list *list, jinja_value item);
void pln_jinja_extend(jinja_run *run, jinja_list *list, jinja_list more);
jinja_value pln_jinja_lookup(jinja_run *run, jinja_list dict, jinja_value key);
void pln_jinja_store(jinja_run *run, jinja_list *dict, jinja_value key, jinja_value item);
void pln_jinja_update(jinja_run *run, jinja_list *dict, jinja_list other);

/* Makes a generator or a namespace. */
jinja_value pln_jinja_share(jinja_run *run, jinja_kind kind, jinja_list list);

bool pln_jinja_is_true(jinja_value v);
bool pln_jinja_equal(jinja_run *run, jinja_value a, jinja_value b);
bool pln_jinja_less(jinja_run *run, jinja_value a, jinja_value b);
bool pln_jinja_contains(jinja_run *run, jinja_value container, jinja_value item);
size_t pln_jinja_length(jinja_run *run, jinja_value v);

/* What a for loop would visit. The list may be the value's own: read it only. */
jinja_list pln_jinja_iterate(jinja_run *run, jinja_value v);

/* A dict's (key, value) tuples. */
jinja_list pln_jinja_pairs(jinja_run *run, jinja_list dict);

/* A stable sort of `items` by `keys`, which has as many. */
jinja_list pln_jinja_sort(jinja_run *run, jinja_list items, jinja_list keys, bool reverse);

/* operators.c */

typedef enum jinja_operator {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_JOIN, /* ~ */
    JINJA_EQUAL,
    JINJA_UNEQUAL,
    JINJA_LESS,
    JINJA_AT_MOST,
    JINJA_GREATER,
    JINJA_AT_LEAST,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_operator;

jinja_value pln_jinja_operate(jinja_run *run, jinja_operator op, jinja_value a, jinja_value b);

/* access.c */

jinja_value pln_jinja_attribute(jinja_run *run, jinja_value v, jinja_string name); /* v.name */
jinja_value pln_jinja_item(jinja_run *run, jinja_value v, jinja_value key);        /* v[key] */
jinja_value pln_jinja_slice(jinja_run *run, jinja_value v, jinja_value start, jinja_value stop,
                            jinja_value step);

/* number.c */

enum { JINJA_STEPS_A_REAL = 128 }; /* to spell one */

/* Python's int() and float() of decimal text; absent if it is no such number. */
jinja_value pln_jinja_parse_int(jinja_run *run, jinja_string s);
jinja_value pln_jinja_parse_float(jinja_run *run, jinja_string s);
void pln_jinja_append_number(jinja_run *run, jinja_text *text, jinja_value number);

/* print.c */

jinja_string pln_jinja_str(jinja_run *run, jinja_value v);
jinja_string pln_jinja_repr(jinja_run *run, jinja_value v);

/* to_json.c */

/* The arguments of Python's json.dumps. */
typedef struct jinja_json_style {
    const jinja_string *indent; /* NULL keeps to one line */
    jinja_string after_item, after_key;
    bool ascii, sort_keys;
} jinja_json_style;

jinja_string pln_jinja_json(jinja_run *run, jinja_value v, const jinja_json_style *style);

/* format.c */

/* `format % arguments` and `format.format(...)`. */
jinja_value pln_jinja_format_percent(jinja_run *run, jinja_value subject, jinja_value arguments);
jinja_value pln_jinja_format_braces(jinja_run *run, jinja_value subject, jinja_list positional,
                                    jinja_list keywords);

#endif

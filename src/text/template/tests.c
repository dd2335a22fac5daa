/* Jinja's tests: what may follow `is`. */
#include "text/template/builtins.h"

#define KIND(name) (1 << JINJA_##name)

enum {
    NUMBERS = KIND(BOOL) | KIND(INT) | KIND(FLOAT),
    /* Jinja's undefined has a length, items and a call, if only to fail in them. */
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP),
};

static jinja_value has_kind(jinja_run *run, const jinja_call *call) {
    (void)run;
    return bool_value(call->variant & (1 << call->self.kind));
}

static jinja_value is_boolean(jinja_run *run, const jinja_call *call) {
    (void)run;
    return bool_value(call->self.kind == JINJA_BOOL && call->self.integer == call->variant);
}

static jinja_value compares(jinja_run *run, const jinja_call *call) {
    if (!call->with[0].kind)
        return JINJA_RAISE(run, "a test has nothing to compare with");
    return pln_jinja_operate(run, (jinja_operator)call->variant, call->self, call->with[0]);
}

static jinja_value is_same(jinja_run *run, const jinja_call *call) {
    if (call->with[0].kind != JINJA_NONE && call->with[0].kind != JINJA_BOOL)
        return JINJA_REFUSE(run, "'sameas' is supported only with none, true and false");
    return bool_value(call->self.kind == call->with[0].kind &&
                      pln_jinja_equal(run, call->self, call->with[0]));
}

/* The variant is the remainder wanted. */
static jinja_value leaves_remainder(jinja_run *run, const jinja_call *call) {
    jinja_value divisor = call->with[0].kind ? call->with[0] : int_value(2);
    jinja_value rest = pln_jinja_operate(run, JINJA_MODULO, call->self, divisor);
    return bool_value(pln_jinja_equal(run, rest, int_value(call->variant)));
}

static jinja_value has_case(jinja_run *run, const jinja_call *call) {
    jinja_value s = string_value(pln_jinja_str(run, call->self));
    jinja_value lower = string_value(pln_jinja_change_case(run, s.string, JINJA_LOWER));
    jinja_value upper = string_value(pln_jinja_change_case(run, s.string, JINJA_UPPER));
    return bool_value(!pln_jinja_equal(run, lower, upper) &&
                      pln_jinja_equal(run, s, call->variant == JINJA_LOWER ? lower : upper));
}

bool pln_jinja_apply_test(jinja_run *run, jinja_string name, jinja_value subject,
                          jinja_arguments given) {
    static const jinja_builtin tests[] = {
        {"defined", has_kind, "", ~KIND(UNDEFINED)},
        {"undefined", has_kind, "", KIND(UNDEFINED)},
        {"none", has_kind, "", KIND(NONE)},
        {"boolean", has_kind, "", KIND(BOOL)},
        {"integer", has_kind, "", KIND(INT)},
        {"float", has_kind, "", KIND(FLOAT)},
        {"number", has_kind, "", NUMBERS},
        {"string", has_kind, "", KIND(STRING)},
        {"mapping", has_kind, "", KIND(DICT)},
        {"sequence", has_kind, "", SEQUENCES},
        {"iterable", has_kind, "", ITERABLES},
        {"callable", has_kind, "", CALLABLES},
        {"true", is_boolean, "", true},
        {"false", is_boolean, "", false},
        {"sameas", is_same, "other", 0},
        {"even", leaves_remainder, "", 0},
        {"odd", leaves_remainder, "", 1},
        {"divisibleby", leaves_remainder, "num", 0},
        {"lower", has_case, "", JINJA_LOWER},
        {"upper", has_case, "", JINJA_UPPER},
        {"in", compares, "seq", JINJA_IN},
        {"==", compares, "b", JINJA_EQUAL},
        {"eq", compares, "b", JINJA_EQUAL},
        {"equalto", compares, "b", JINJA_EQUAL},
        {"!=", compares, "b", JINJA_UNEQUAL},
        {"ne", compares, "b", JINJA_UNEQUAL},
        {"<", compares, "b", JINJA_LESS},
        {"lt", compares, "b", JINJA_LESS},
        {"lessthan", compares, "b", JINJA_LESS},
        {"<=", compares, "b", JINJA_AT_MOST},
        {"le", compares, "b", JINJA_AT_MOST},
        {">", compares, "b", JINJA_GREATER},
        {"gt", compares, "b", JINJA_GREATER},
        {"greaterthan", compares, "b", JINJA_GREATER},
        {">=", compares, "b", JINJA_AT_LEAST},
        {"ge", compares, "b", JINJA_AT_LEAST},
        {0},
    };
    const jinja_builtin *test = pln_jinja_find_builtin(run, tests, name);
    if (!test)
        pln_jinja_fail(run, PLN_ERROR_UNSUPPORTED, "the test '%.*s' is not supported",
                       quoted_length(name), name.bytes);
    return test && pln_jinja_is_true(pln_jinja_call(run, test, subject, given));
}

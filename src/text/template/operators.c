/* Python's binary operators, on integers of 64 bits. */
#include "text/template/value.h"

#include <math.h>

static jinja_value operate_on_floats(jinja_operator op, double a, double b) {
    switch (op) {
    case JINJA_ADD:
        return float_value(a + b);
    case JINJA_SUBTRACT:
        return float_value(a - b);
    case JINJA_MULTIPLY:
        return float_value(a * b);
    case JINJA_DIVIDE:
        return float_value(a / b);
    case JINJA_POWER:
        return float_value(pow(a, b));
    default:
        break;
    }
    double rest = fmod(a, b);
    if (rest != 0 && (rest < 0) != (b < 0))
        rest += b;
    return float_value(op == JINJA_MODULO ? copysign(rest, b) : round((a - rest) / b));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

static bool integer_overflows(jinja_operator op, int64_t a, int64_t b, int64_t *result) {
    switch (op) {
    case JINJA_ADD:
        return __builtin_add_overflow(a, b, result);
    case JINJA_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case JINJA_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case JINJA_POWER:
        return power_overflows(a, b, result);
    default:
        break;
    }
    if (a == INT64_MIN && b == -1)
        return true;
    /* C rounds a quotient towards zero, and Python downwards. */
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == JINJA_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static jinja_value operate_on_numbers(jinja_run *run, jinja_operator op, jinja_value a,
                                      jinja_value b) {
    bool divides = op == JINJA_DIVIDE || op == JINJA_FLOOR_DIVIDE || op == JINJA_MODULO;
    bool inverts = op == JINJA_POWER && real_of(b) < 0;
    if ((divides && !pln_jinja_is_true(b)) || (inverts && !pln_jinja_is_true(a)))
        return JINJA_RAISE(run, "division by zero");
    if (!is_integer(a) || !is_integer(b) || op == JINJA_DIVIDE || inverts)
        return operate_on_floats(op, real_of(a), real_of(b));
    int64_t result;
    if (integer_overflows(op, a.integer, b.integer, &result))
        return JINJA_REFUSE(run, "an integer does not fit 64 bits");
    return int_value(result);
}

static jinja_value add_strings(jinja_run *run, jinja_value a, jinja_value b) {
    jinja_string left = b.markup && !a.markup ? pln_jinja_escape(run, a.string) : a.string;
    jinja_string right = a.markup && !b.markup ? pln_jinja_escape(run, b.string) : b.string;
    jinja_value sum = string_value(pln_jinja_concatenate(run, left, right));
    sum.markup = a.markup || b.markup;
    return sum;
}

/* Templates append to a list by adding a list of one. Growing the left side in place, when the room
 * after it is still unused, keeps that linear. */
static jinja_value add_lists(jinja_run *run, jinja_value a, jinja_value b) {
    jinja_list sum = a.list;
    if (sum.count == sum.capacity || sum.items[sum.count].kind != JINJA_ABSENT)
        sum.capacity = sum.count; /* so the first push moves it */
    pln_jinja_extend(run, &sum, b.list);
    return list_value(a.kind, sum);
}

static jinja_value repeat(jinja_run *run, jinja_value v, int64_t times) {
    jinja_text text = {0};
    jinja_list list = {0};
    for (int64_t turn = 0; turn < times && pln_jinja_spend(run, 1); turn++) {
        if (v.kind == JINJA_STRING)
            pln_jinja_append(run, &text, v.string);
        else
            pln_jinja_extend(run, &list, v.list);
    }
    return v.kind == JINJA_STRING ? marked_as(v, finished(&text)) : list_value(v.kind, list);
}

static bool is_addable_sequence(jinja_value v) {
    return v.kind == JINJA_STRING || v.kind == JINJA_LIST || v.kind == JINJA_TUPLE;
}

static jinja_value calculate(jinja_run *run, jinja_operator op, jinja_value a, jinja_value b) {
    static const char *const symbols[] = {"+", "-", "*", "/", "//", "%", "**"};
    if (is_number(a) && is_number(b))
        return operate_on_numbers(run, op, a, b);
    if (op == JINJA_ADD && a.kind == b.kind && is_addable_sequence(a))
        return a.kind == JINJA_STRING ? add_strings(run, a, b) : add_lists(run, a, b);
    if (op == JINJA_MULTIPLY && is_addable_sequence(a) && is_integer(b))
        return repeat(run, a, b.integer);
    if (op == JINJA_MULTIPLY && is_integer(a) && is_addable_sequence(b))
        return repeat(run, b, a.integer);
    if (op == JINJA_MODULO && a.kind == JINJA_STRING)
        return pln_jinja_format_percent(run, a, b);
    if (a.kind == JINJA_UNDEFINED || b.kind == JINJA_UNDEFINED)
        return pln_jinja_wrong_type(run, "use", a.kind == JINJA_UNDEFINED ? a : b);
    return JINJA_RAISE(run, "cannot apply %s to %s and %s", symbols[op], pln_jinja_type_name(a),
                       pln_jinja_type_name(b));
}

jinja_value pln_jinja_operate(jinja_run *run, jinja_operator op, jinja_value a, jinja_value b) {
    switch (op) {
    case JINJA_JOIN:
        return string_value(
            pln_jinja_concatenate(run, pln_jinja_str(run, a), pln_jinja_str(run, b)));
    case JINJA_EQUAL:
        return bool_value(pln_jinja_equal(run, a, b));
    case JINJA_UNEQUAL:
        return bool_value(!pln_jinja_equal(run, a, b));
    case JINJA_LESS:
        return bool_value(pln_jinja_less(run, a, b));
    case JINJA_AT_MOST:
        return bool_value(pln_jinja_less(run, a, b) || pln_jinja_equal(run, a, b));
    case JINJA_GREATER:
        return bool_value(pln_jinja_less(run, b, a));
    case JINJA_AT_LEAST:
        return bool_value(pln_jinja_less(run, b, a) || pln_jinja_equal(run, a, b));
    case JINJA_IN:
        return bool_value(pln_jinja_contains(run, b, a));
    case JINJA_NOT_IN:
        return bool_value(!pln_jinja_contains(run, b, a));
    default:
        return calculate(run, op, a, b);
    }
}

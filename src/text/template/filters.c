/* Jinja's filters on strings and numbers, and transformers' tojson. */
#include "text/template/builtins.h"

#include <math.h>

static jinja_value or_default(jinja_run *run, const jinja_call *call) {
    (void)run;
    bool replaces_false = pln_jinja_is_true(call->with[1]);
    if (call->self.kind != JINJA_UNDEFINED && (!replaces_false || pln_jinja_is_true(call->self)))
        return call->self;
    return call->with[0].kind ? call->with[0] : word_value("");
}

static jinja_value to_string(jinja_run *run, const jinja_call *call) {
    jinja_value result = string_value(pln_jinja_str(run, call->self));
    result.markup = call->self.markup;
    return result;
}

enum { MARK_SAFE, ESCAPE };

static jinja_value to_markup(jinja_run *run, const jinja_call *call) {
    jinja_value result = to_string(run, call);
    if (call->variant == ESCAPE && !result.markup)
        result.string = pln_jinja_escape(run, result.string);
    result.markup = true;
    return result;
}

static jinja_value change_case(jinja_run *run, const jinja_call *call) {
    jinja_value result = to_string(run, call);
    result.string = pln_jinja_change_case(run, result.string, (jinja_case)call->variant);
    result.markup &= call->variant != JINJA_TITLE_FILTER;
    return result;
}

static jinja_value trim(jinja_run *run, const jinja_call *call) {
    jinja_value result = to_string(run, call);
    bool given = is_given(call->with[0]);
    jinja_string characters = given ? pln_jinja_expect_string(run, call->with[0]) : string_of("");
    result.string =
        pln_jinja_strip(run, result.string, JINJA_BOTH_SIDES, given ? &characters : NULL);
    return result;
}

static jinja_value replace(jinja_run *run, const jinja_call *call) {
    jinja_string s = pln_jinja_str(run, call->self);
    jinja_string old = pln_jinja_str(run, call->with[0]), with = pln_jinja_str(run, call->with[1]);
    int64_t limit = is_given(call->with[2]) ? pln_jinja_expect_integer(run, call->with[2]) : -1;
    return string_value(pln_jinja_replace(run, s, old, with, limit));
}

static jinja_value format(jinja_run *run, const jinja_call *call) {
    jinja_arguments given = call->given;
    if (given.keywords.count && given.positional.count)
        return JINJA_RAISE(run, "the format filter takes values by place or by name, not both");
    return pln_jinja_format_percent(run, call->self,
                                    given.keywords.count
                                        ? list_value(JINJA_DICT, given.keywords)
                                        : list_value(JINJA_TUPLE, given.positional));
}

/* An indent is given as its text or as a number of spaces. */
static jinja_string indent_of(jinja_run *run, jinja_value width) {
    if (width.kind != JINJA_STRING)
        width = pln_jinja_operate(run, JINJA_MULTIPLY, word_value(" "), width);
    return pln_jinja_expect_string(run, width);
}

static jinja_value indent(jinja_run *run, const jinja_call *call) {
    jinja_string margin = indent_of(run, call->with[0].kind ? call->with[0] : int_value(4));
    bool first = pln_jinja_is_true(call->with[1]), blank = pln_jinja_is_true(call->with[2]);
    jinja_string s = pln_jinja_expect_string(run, call->self);
    jinja_list lines =
        pln_jinja_split_lines(run, pln_jinja_concatenate(run, s, string_of("\n")), false);
    jinja_text text = {0};
    for (size_t i = 0; i < lines.count; i++) {
        append_word(run, &text, i ? "\n" : "");
        if (i ? blank || lines.items[i].string.length : first)
            pln_jinja_append(run, &text, margin);
        pln_jinja_append(run, &text, lines.items[i].string);
    }
    return marked_as(call->self, finished(&text));
}

static jinja_value to_json(jinja_run *run, const jinja_call *call) {
    bool indented = is_given(call->with[1]);
    jinja_string margin = indented ? indent_of(run, call->with[1]) : string_of("");
    jinja_json_style style = {
        .indent = indented ? &margin : NULL,
        .after_item = string_of(indented ? "," : ", "),
        .after_key = string_of(": "),
        .ascii = pln_jinja_is_true(call->with[0]),
        .sort_keys = pln_jinja_is_true(call->with[3]),
    };
    if (is_given(call->with[2])) {
        jinja_list separators = pln_jinja_iterate(run, call->with[2]);
        if (separators.count != 2)
            return JINJA_RAISE(run, "tojson takes two separators");
        style.after_item = pln_jinja_expect_string(run, separators.items[0]);
        style.after_key = pln_jinja_expect_string(run, separators.items[1]);
    }
    return string_value(pln_jinja_json(run, call->self, &style));
}

/* A number, a string read as one, or absent. */
static jinja_value as_number(jinja_run *run, jinja_value v, bool prefer_integer) {
    if (v.kind == JINJA_UNDEFINED)
        return pln_jinja_wrong_type(run, "convert", v);
    if (v.kind != JINJA_STRING)
        return is_number(v) ? v : JINJA_NO_VALUE;
    jinja_string s = pln_jinja_strip(run, v.string, JINJA_BOTH_SIDES, NULL);
    jinja_value integer = prefer_integer ? pln_jinja_parse_int(run, s) : JINJA_NO_VALUE;
    return integer.kind ? integer : pln_jinja_parse_float(run, s);
}

static jinja_value to_int(jinja_run *run, const jinja_call *call) {
    jinja_value number = as_number(run, call->self, true);
    if (is_integer(number))
        return int_value(number.integer);
    if (!number.kind || isnan(number.real))
        return call->with[0].kind ? call->with[0] : int_value(0);
    if (fabs(number.real) >= 0x1p63)
        return JINJA_REFUSE(run, "an integer does not fit 64 bits");
    return int_value((int64_t)number.real);
}

static jinja_value to_float(jinja_run *run, const jinja_call *call) {
    jinja_value number = as_number(run, call->self, false);
    if (number.kind)
        return float_value(real_of(number));
    return call->with[0].kind ? call->with[0] : float_value(0);
}

static jinja_value absolute(jinja_run *run, const jinja_call *call) {
    if (!is_number(call->self))
        return pln_jinja_wrong_type(run, "take the magnitude of", call->self);
    jinja_value sign = int_value(signbit(real_of(call->self)) ? -1 : 1);
    return pln_jinja_operate(run, JINJA_MULTIPLY, sign, call->self);
}

jinja_value pln_jinja_apply_filter(jinja_run *run, jinja_string name, jinja_value subject,
                                   jinja_arguments given) {
    static const jinja_builtin filters[] = {
        {"abs", absolute, "", 0},
        {"capitalize", change_case, "", JINJA_CAPITALIZED},
        {"d", or_default, "default_value boolean", 0},
        {"default", or_default, "default_value boolean", 0},
        {"e", to_markup, "", ESCAPE},
        {"escape", to_markup, "", ESCAPE},
        {"float", to_float, "default", 0},
        {"format", format, NULL, 0},
        {"indent", indent, "width first blank", 0},
        {"int", to_int, "default", 0},
        {"lower", change_case, "", JINJA_LOWER},
        {"replace", replace, "old new count", 0},
        {"safe", to_markup, "", MARK_SAFE},
        {"string", to_string, "", 0},
        {"title", change_case, "", JINJA_TITLE_FILTER},
        {"tojson", to_json, "ensure_ascii indent separators sort_keys", 0},
        {"trim", trim, "chars", 0},
        {"upper", change_case, "", JINJA_UPPER},
        {0},
    };
    const jinja_builtin *filter = pln_jinja_find_builtin(run, filters, name);
    if (!filter)
        filter = pln_jinja_find_list_filter(run, name);
    if (!filter)
        return JINJA_REFUSE(run, "the filter '%.*s' is not supported", quoted_length(name),
                            name.bytes);
    return pln_jinja_call(run, filter, subject, given);
}

/* Attributes, subscripts and slices. As in Jinja, a dot tries an attribute before an item,
 * brackets try an item before an attribute, and what is missing is undefined, not an error. */
#include "common/arithmetic.h"
#include "text/template/builtins.h"
#include "text/template/evaluate.h"

static jinja_value find_attribute(jinja_run *run, jinja_value v, jinja_string name) {
    if (v.kind == JINJA_NAMESPACE)
        return pln_jinja_lookup(run, *v.shared, string_value(name));
    const jinja_builtin *method = v.kind == JINJA_LOOP ? pln_jinja_find_loop_method(run, name)
                                                       : pln_jinja_find_method(run, v.kind, name);
    if (!method)
        return v.kind == JINJA_LOOP ? pln_jinja_loop_attribute(run, v.loop, name) : JINJA_NO_VALUE;
    jinja_value *self = pln_jinja_allocate(run, 1, sizeof *self);
    if (!self)
        return JINJA_NO_VALUE;
    *self = v;
    return (jinja_value){.kind = JINJA_FUNCTION, .function = {method, self}};
}

static jinja_string characters_between(jinja_run *run, jinja_string s, size_t begin, size_t end) {
    return substring(s, pln_jinja_character_offset(run, s, begin),
                     pln_jinja_character_offset(run, s, end));
}

static jinja_value find_item(jinja_run *run, jinja_value v, jinja_value key) {
    if (v.kind == JINJA_DICT)
        return pln_jinja_lookup(run, v.list, key);
    if (!is_integer(key) || !(is_indexed(v) || v.kind == JINJA_STRING))
        return JINJA_NO_VALUE;
    int64_t length = (int64_t)pln_jinja_length(run, v);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return JINJA_NO_VALUE;
    if (v.kind == JINJA_STRING)
        return marked_as(v, characters_between(run, v.string, (size_t)index, (size_t)index + 1));
    return v.list.items[index];
}

jinja_value pln_jinja_attribute(jinja_run *run, jinja_value v, jinja_string name) {
    if (v.kind == JINJA_UNDEFINED)
        return pln_jinja_wrong_type(run, "look into", v);
    jinja_value found = find_attribute(run, v, name);
    if (!found.kind)
        found = find_item(run, v, string_value(name));
    return found.kind ? found : undefined_value(name);
}

jinja_value pln_jinja_item(jinja_run *run, jinja_value v, jinja_value key) {
    if (v.kind == JINJA_UNDEFINED)
        return pln_jinja_wrong_type(run, "look into", v);
    jinja_value found = find_item(run, v, key);
    if (found.kind)
        return found;
    if (key.kind != JINJA_STRING)
        return undefined_value(pln_jinja_concatenate(
            run, string_of("item "), is_number(key) ? pln_jinja_str(run, key) : string_of("?")));
    found = find_attribute(run, v, key.string);
    return found.kind ? found : undefined_value(key.string);
}

static int64_t clamp(int64_t x, int64_t low, int64_t high) {
    return pln_max(low, pln_min(x, high));
}

static int64_t slice_bound(jinja_run *run, jinja_value bound, int64_t length, bool backwards,
                           int64_t otherwise) {
    if (!is_given(bound))
        return otherwise;
    int64_t index = pln_jinja_expect_integer(run, bound);
    return clamp(index < 0 ? index + length : index, -backwards, length - backwards);
}

jinja_value pln_jinja_slice(jinja_run *run, jinja_value v, jinja_value start, jinja_value stop,
                            jinja_value step) {
    if (!is_indexed(v) && v.kind != JINJA_STRING)
        return pln_jinja_wrong_type(run, "slice", v);
    int64_t stride = is_given(step) ? pln_jinja_expect_integer(run, step) : 1;
    if (!stride)
        return JINJA_RAISE(run, "a slice's step is zero");
    int64_t length = (int64_t)pln_jinja_length(run, v);
    stride = clamp(stride, -length - 1, length + 1);
    bool backwards = stride < 0;
    int64_t begin = slice_bound(run, start, length, backwards, backwards ? length - 1 : 0);
    int64_t end = slice_bound(run, stop, length, backwards, backwards ? -1 : length);

    if (stride == 1 && begin < end) {
        size_t count = (size_t)(end - begin);
        return v.kind == JINJA_STRING
                   ? marked_as(v, characters_between(run, v.string, (size_t)begin, (size_t)end))
                   : list_value(v.kind, (jinja_list){v.list.items + begin, count, count});
    }
    jinja_list items = pln_jinja_iterate(run, v), chosen = {0};
    jinja_text text = {0};
    for (int64_t i = begin; (backwards ? i > end : i < end) && !run->status; i += stride) {
        if (v.kind == JINJA_STRING)
            pln_jinja_append(run, &text, items.items[i].string);
        else
            pln_jinja_push(run, &chosen, items.items[i]);
    }
    return v.kind == JINJA_STRING ? marked_as(v, finished(&text)) : list_value(v.kind, chosen);
}

/* Jinja's filters on sequences and dicts. */
#include "text/template/builtins.h"

/* Follows a path such as "function.name" or "content.0". `fallback` may be absent. */
static jinja_value follow(jinja_run *run, jinja_value v, jinja_value path, jinja_value fallback) {
    if (path.kind != JINJA_STRING)
        return is_given(path) ? pln_jinja_item(run, v, path) : v;
    for (size_t begin = 0; begin <= path.string.length && pln_jinja_spend(run, 4);) {
        size_t dot = pln_jinja_find(run, path.string, string_of("."), begin);
        size_t end = dot == JINJA_NOT_FOUND ? path.string.length : dot;
        jinja_string part = substring(path.string, begin, end);
        jinja_value index = pln_jinja_parse_int(run, part);
        v = pln_jinja_item(run, v, index.kind ? index : string_value(part));
        if (v.kind == JINJA_UNDEFINED && is_given(fallback))
            v = fallback;
        begin = end + 1;
    }
    return v;
}

/* What each item is compared by. Strings ignore case unless told otherwise. */
static jinja_list keys_of(jinja_run *run, jinja_list items, jinja_value case_sensitive,
                          jinja_value path) {
    jinja_list keys = {0};
    for (size_t i = 0; i < items.count && !run->status; i++) {
        jinja_value key = follow(run, items.items[i], path, JINJA_NO_VALUE);
        if (key.kind == JINJA_STRING && !pln_jinja_is_true(case_sensitive))
            key.string = pln_jinja_change_case(run, key.string, JINJA_LOWER);
        pln_jinja_push(run, &keys, key);
    }
    return keys;
}

static jinja_value length(jinja_run *run, const jinja_call *call) {
    return int_value((int64_t)pln_jinja_length(run, call->self));
}

static jinja_value to_list(jinja_run *run, const jinja_call *call) {
    return list_value(JINJA_LIST, pln_jinja_iterate(run, call->self));
}

static jinja_value first(jinja_run *run, const jinja_call *call) {
    jinja_list items = pln_jinja_iterate(run, call->self);
    if (!items.count)
        return undefined_value(string_of("first item"));
    if (call->self.kind == JINJA_GENERATOR)
        *call->self.shared = (jinja_list){items.items + 1, items.count - 1, 0};
    return items.items[0];
}

static jinja_value last(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_GENERATOR)
        return pln_jinja_wrong_type(run, "take the last of", call->self);
    jinja_list items = pln_jinja_iterate(run, call->self);
    if (!items.count)
        return undefined_value(string_of("last item"));
    jinja_value item = items.items[items.count - 1];
    return call->self.markup ? marked_as(call->self, item.string) : item;
}

static jinja_value reverse(jinja_run *run, const jinja_call *call) {
    jinja_value forwards = call->self.kind == JINJA_STRING ? call->self : to_list(run, call);
    jinja_value backwards =
        pln_jinja_slice(run, forwards, none_value(), none_value(), int_value(-1));
    if (backwards.kind != JINJA_LIST || call->self.kind == JINJA_GENERATOR)
        return backwards;
    return pln_jinja_share(run, JINJA_GENERATOR, backwards.list);
}

static jinja_value items_of(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_UNDEFINED)
        return pln_jinja_share(run, JINJA_GENERATOR, (jinja_list){0});
    if (call->self.kind != JINJA_DICT)
        return pln_jinja_wrong_type(run, "take the items of", call->self);
    return pln_jinja_share(run, JINJA_GENERATOR, pln_jinja_pairs(run, call->self.list));
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    jinja_list items = pln_jinja_iterate(run, call->self);
    jinja_string separator = call->with[0].kind ? pln_jinja_str(run, call->with[0]) : string_of("");
    jinja_text text = {0};
    for (size_t i = 0; i < items.count && pln_jinja_spend(run, 1); i++) {
        if (i > 0)
            pln_jinja_append(run, &text, separator);
        jinja_value item = follow(run, items.items[i], call->with[1], JINJA_NO_VALUE);
        pln_jinja_append(run, &text, pln_jinja_str(run, item));
    }
    return string_value(finished(&text));
}

static jinja_value sum(jinja_run *run, const jinja_call *call) {
    jinja_list items = pln_jinja_iterate(run, call->self);
    jinja_value total = call->with[1].kind ? call->with[1] : int_value(0);
    for (size_t i = 0; i < items.count && pln_jinja_spend(run, 1); i++)
        total = pln_jinja_operate(run, JINJA_ADD, total,
                                  follow(run, items.items[i], call->with[0], JINJA_NO_VALUE));
    return total;
}

static jinja_value sort(jinja_run *run, const jinja_call *call) {
    jinja_list items = pln_jinja_iterate(run, call->self);
    if (call->with[2].kind == JINJA_STRING &&
        pln_jinja_contains(run, call->with[2], word_value(",")))
        return JINJA_REFUSE(run, "sorting by several attributes is not supported");
    jinja_list keys = keys_of(run, items, call->with[1], call->with[2]);
    return list_value(JINJA_LIST,
                      pln_jinja_sort(run, items, keys, pln_jinja_is_true(call->with[0])));
}

static jinja_value sort_dict(jinja_run *run, const jinja_call *call) {
    if (call->self.kind != JINJA_DICT)
        return pln_jinja_wrong_type(run, "take the items of", call->self);
    bool by_value = pln_jinja_equal(run, call->with[1], word_value("value"));
    jinja_list pairs = pln_jinja_pairs(run, call->self.list);
    jinja_list keys = keys_of(run, pairs, call->with[0], int_value(by_value));
    return list_value(JINJA_LIST,
                      pln_jinja_sort(run, pairs, keys, pln_jinja_is_true(call->with[2])));
}

/* min and max; the variant is the comparison by which a key wins. */
static jinja_value extreme(jinja_run *run, const jinja_call *call) {
    jinja_list items = pln_jinja_iterate(run, call->self);
    jinja_list keys = keys_of(run, items, call->with[0], call->with[1]);
    jinja_operator wins = (jinja_operator)call->variant;
    size_t best = 0;
    for (size_t i = 1; i < keys.count; i++) {
        if (pln_jinja_is_true(pln_jinja_operate(run, wins, keys.items[i], keys.items[best])))
            best = i;
    }
    return items.count ? items.items[best] : undefined_value(string_of("first item"));
}

static jinja_value unique(jinja_run *run, const jinja_call *call) {
    jinja_list items = pln_jinja_iterate(run, call->self), seen = {0}, kept = {0};
    jinja_list keys = keys_of(run, items, call->with[0], call->with[1]);
    for (size_t i = 0; i < keys.count; i++) {
        if (!pln_jinja_contains(run, list_value(JINJA_LIST, seen), keys.items[i])) {
            pln_jinja_push(run, &seen, keys.items[i]);
            pln_jinja_push(run, &kept, items.items[i]);
        }
    }
    return pln_jinja_share(run, JINJA_GENERATOR, kept);
}

/* Takes the first positional argument off, or gives absent. */
static jinja_value shift(jinja_arguments *given) {
    if (!given->positional.count)
        return JINJA_NO_VALUE;
    given->positional.count--;
    return *given->positional.items++;
}

/* map and select take none, and anything else false, for an empty sequence. */
static jinja_list items_if_any(jinja_run *run, jinja_value v) {
    return pln_jinja_is_true(v) ? pln_jinja_iterate(run, v) : (jinja_list){0};
}

static jinja_value map(jinja_run *run, const jinja_call *call) {
    jinja_arguments rest = call->given;
    jinja_value filter = shift(&rest);
    jinja_value path = pln_jinja_lookup(run, rest.keywords, word_value("attribute"));
    jinja_value fallback = pln_jinja_lookup(run, rest.keywords, word_value("default"));
    if (!filter.kind && !path.kind)
        return JINJA_RAISE(run, "map needs a filter or an attribute");
    jinja_list items = items_if_any(run, call->self), mapped = {0};
    for (size_t i = 0; i < items.count && !run->status; i++) {
        jinja_value item = items.items[i];
        item = filter.kind
                   ? pln_jinja_apply_filter(run, pln_jinja_expect_string(run, filter), item, rest)
                   : follow(run, item, path, fallback);
        pln_jinja_push(run, &mapped, item);
    }
    return pln_jinja_share(run, JINJA_GENERATOR, mapped);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static jinja_value select_items(jinja_run *run, const jinja_call *call) {
    jinja_arguments rest = call->given;
    jinja_value path = call->variant & BY_ATTRIBUTE ? shift(&rest) : none_value();
    if (!path.kind)
        return JINJA_RAISE(run, "selectattr and rejectattr need an attribute");
    jinja_value test = shift(&rest);
    jinja_list items = items_if_any(run, call->self), kept = {0};
    for (size_t i = 0; i < items.count && pln_jinja_spend(run, 1); i++) {
        jinja_value key = follow(run, items.items[i], path, JINJA_NO_VALUE);
        bool passes = test.kind
                          ? pln_jinja_apply_test(run, pln_jinja_expect_string(run, test), key, rest)
                          : pln_jinja_is_true(key);
        if (passes != (bool)(call->variant & REJECTS))
            pln_jinja_push(run, &kept, items.items[i]);
    }
    return pln_jinja_share(run, JINJA_GENERATOR, kept);
}

const jinja_builtin *pln_jinja_find_list_filter(jinja_run *run, jinja_string name) {
    static const jinja_builtin filters[] = {
        {"count", length, "", 0},
        {"dictsort", sort_dict, "case_sensitive by reverse", 0},
        {"first", first, "", 0},
        {"items", items_of, "", 0},
        {"join", join, "d attribute", 0},
        {"last", last, "", 0},
        {"length", length, "", 0},
        {"list", to_list, "", 0},
        {"map", map, NULL, 0},
        {"max", extreme, "case_sensitive attribute", JINJA_GREATER},
        {"min", extreme, "case_sensitive attribute", JINJA_LESS},
        {"reject", select_items, NULL, REJECTS},
        {"rejectattr", select_items, NULL, REJECTS | BY_ATTRIBUTE},
        {"reverse", reverse, "", 0},
        {"select", select_items, NULL, 0},
        {"selectattr", select_items, NULL, BY_ATTRIBUTE},
        {"sort", sort, "reverse case_sensitive attribute", 0},
        {"sum", sum, "attribute start", 0},
        {"unique", unique, "case_sensitive attribute", 0},
        {0},
    };
    return pln_jinja_find_builtin(run, filters, name);
}

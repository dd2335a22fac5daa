/* The methods of Python's strings, lists and dicts. As in transformers' sandbox, those that would
 * change their owner are undefined. */
#include "text/template/builtins.h"

static int64_t optional_limit(jinja_run *run, jinja_value limit) {
    return limit.kind ? pln_jinja_expect_integer(run, limit) : -1;
}

static jinja_value strip(jinja_run *run, const jinja_call *call) {
    bool given = is_given(call->with[0]);
    jinja_string characters = given ? pln_jinja_expect_string(run, call->with[0]) : string_of("");
    return marked_as(call->self, pln_jinja_strip(run, call->self.string, (jinja_side)call->variant,
                                                 given ? &characters : NULL));
}

static jinja_value change_case(jinja_run *run, const jinja_call *call) {
    return marked_as(call->self,
                     pln_jinja_change_case(run, call->self.string, (jinja_case)call->variant));
}

static bool has_affix(jinja_run *run, jinja_string s, jinja_string affix, int side) {
    return affix.length <= s.length && pln_jinja_spend(run, 1 + affix.length / 64) &&
           holds_at(s, side == JINJA_LEFT ? 0 : s.length - affix.length, affix);
}

static jinja_value starts_or_ends_with(jinja_run *run, const jinja_call *call) {
    jinja_value given = call->with[0];
    jinja_list affixes = given.kind == JINJA_TUPLE ? given.list : (jinja_list){&given, 1, 1};
    for (size_t i = 0; i < affixes.count && pln_jinja_spend(run, 1); i++) {
        jinja_string affix = pln_jinja_expect_string(run, affixes.items[i]);
        if (has_affix(run, call->self.string, affix, call->variant))
            return bool_value(true);
    }
    return bool_value(false);
}

static jinja_value remove_affix(jinja_run *run, const jinja_call *call) {
    jinja_string s = call->self.string, affix = pln_jinja_expect_string(run, call->with[0]);
    if (!has_affix(run, s, affix, call->variant))
        return call->self;
    size_t begin = call->variant == JINJA_LEFT ? affix.length : 0;
    return marked_as(call->self, substring(s, begin, begin + s.length - affix.length));
}

/* Where a separator lies in a string; begin is JINJA_NOT_FOUND if it has none. */
typedef struct gap {
    size_t begin, end;
} gap;

static gap find_separator(jinja_run *run, jinja_string s, jinja_string separator, int side) {
    size_t at = side == JINJA_LEFT ? pln_jinja_find(run, s, separator, 0)
                                   : pln_jinja_find_last(run, s, separator);
    return (gap){at, at + separator.length};
}

static gap find_space(jinja_run *run, jinja_string s, int side) {
    bool forwards = side == JINJA_LEFT;
    size_t at = forwards ? 0 : s.length, end = forwards ? s.length : 0;
    while (at != end && pln_jinja_spend(run, 1)) {
        size_t from = at;
        if (pln_jinja_is_space(forwards ? pln_jinja_next_character(s, &at)
                                        : pln_jinja_previous_character(s, &at)))
            return forwards ? (gap){from, at} : (gap){at, from};
    }
    return (gap){JINJA_NOT_FOUND, 0};
}

static jinja_value split(jinja_run *run, const jinja_call *call) {
    bool by_space = !is_given(call->with[0]), forwards = call->variant == JINJA_LEFT;
    jinja_string separator =
        by_space ? string_of(" ") : pln_jinja_expect_string(run, call->with[0]);
    if (!separator.length)
        return JINJA_RAISE(run, "cannot split at an empty separator");
    jinja_string rest = call->self.string;
    jinja_list parts = {0};
    for (int64_t limit = optional_limit(run, call->with[1]); !run->status; limit -= limit > 0) {
        if (by_space)
            rest = pln_jinja_strip(run, rest, (jinja_side)call->variant, NULL);
        gap cut = by_space ? find_space(run, rest, call->variant)
                           : find_separator(run, rest, separator, call->variant);
        if (!limit || cut.begin == JINJA_NOT_FOUND)
            break;
        jinja_string before = substring(rest, 0, cut.begin);
        jinja_string after = substring(rest, cut.end, rest.length);
        pln_jinja_push(run, &parts, marked_as(call->self, forwards ? before : after));
        rest = forwards ? after : before;
    }
    if (rest.length || !by_space)
        pln_jinja_push(run, &parts, marked_as(call->self, rest));
    jinja_value list = list_value(JINJA_LIST, parts);
    return forwards ? list : pln_jinja_slice(run, list, none_value(), none_value(), int_value(-1));
}

static bool breaks_line(int32_t c) {
    return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

jinja_list pln_jinja_split_lines(jinja_run *run, jinja_string s, bool keep_ends) {
    jinja_list lines = {0};
    size_t begin = 0;
    for (size_t at = 0; at < s.length && pln_jinja_spend(run, 1);) {
        size_t end = at;
        at += holds_at(s, at, string_of("\r\n"));
        if (breaks_line(pln_jinja_next_character(s, &at))) {
            pln_jinja_push(run, &lines, string_value(substring(s, begin, keep_ends ? at : end)));
            begin = at;
        }
    }
    if (begin < s.length)
        pln_jinja_push(run, &lines, string_value(substring(s, begin, s.length)));
    return lines;
}

static jinja_value split_lines(jinja_run *run, const jinja_call *call) {
    bool keep_ends = pln_jinja_is_true(call->with[0]);
    jinja_list lines = pln_jinja_split_lines(run, call->self.string, keep_ends);
    for (size_t i = 0; i < lines.count; i++)
        lines.items[i].markup = call->self.markup;
    return list_value(JINJA_LIST, lines);
}

/* Where to look for the next match. An empty one lies before each character and at the end. */
static size_t after_match(jinja_string s, size_t at, jinja_string part) {
    if (part.length || at == s.length)
        return at + (part.length ? part.length : 1);
    pln_jinja_next_character(s, &at);
    return at;
}

jinja_string pln_jinja_replace(jinja_run *run, jinja_string s, jinja_string old, jinja_string with,
                               int64_t limit) {
    jinja_text text = {0};
    size_t copied = 0, at = pln_jinja_find(run, s, old, 0);
    for (; limit && at != JINJA_NOT_FOUND; limit -= limit > 0) {
        pln_jinja_append(run, &text, substring(s, copied, at));
        pln_jinja_append(run, &text, with);
        copied = at + old.length;
        at = pln_jinja_find(run, s, old, after_match(s, at, old));
    }
    pln_jinja_append(run, &text, substring(s, copied, s.length));
    return finished(&text);
}

/* A string that is marked safe escapes what is put into it. */
static jinja_string to_put_in(jinja_run *run, jinja_value owner, jinja_value v) {
    if (owner.markup && !v.markup)
        return pln_jinja_escape(run, pln_jinja_str(run, v));
    return pln_jinja_expect_string(run, v);
}

static jinja_value replace(jinja_run *run, const jinja_call *call) {
    jinja_string old = pln_jinja_expect_string(run, call->with[0]);
    jinja_string with = to_put_in(run, call->self, call->with[1]);
    int64_t limit = optional_limit(run, call->with[2]);
    return marked_as(call->self, pln_jinja_replace(run, call->self.string, old, with, limit));
}

static jinja_value find(jinja_run *run, const jinja_call *call) {
    jinja_string s = call->self.string, part = pln_jinja_expect_string(run, call->with[0]);
    size_t at = find_separator(run, s, part, call->variant).begin;
    if (at == JINJA_NOT_FOUND)
        return int_value(-1);
    return int_value((int64_t)pln_jinja_count_characters(run, substring(s, 0, at)));
}

static jinja_value count_matches(jinja_run *run, const jinja_call *call) {
    jinja_string s = call->self.string, part = pln_jinja_expect_string(run, call->with[0]);
    int64_t count = 0;
    for (size_t at = pln_jinja_find(run, s, part, 0); at != JINJA_NOT_FOUND; count++)
        at = pln_jinja_find(run, s, part, after_match(s, at, part));
    return int_value(count);
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    jinja_list parts = pln_jinja_iterate(run, call->with[0]);
    jinja_text text = {0};
    for (size_t i = 0; i < parts.count && pln_jinja_spend(run, 1); i++) {
        if (i > 0)
            pln_jinja_append(run, &text, call->self.string);
        pln_jinja_append(run, &text, to_put_in(run, call->self, parts.items[i]));
    }
    return marked_as(call->self, finished(&text));
}

static jinja_value format(jinja_run *run, const jinja_call *call) {
    return pln_jinja_format_braces(run, call->self, call->given.positional, call->given.keywords);
}

static jinja_value get(jinja_run *run, const jinja_call *call) {
    jinja_value found = pln_jinja_lookup(run, call->self.list, call->with[0]);
    return found.kind ? found : call->with[1].kind ? call->with[1] : none_value();
}

enum { KEYS, VALUES, ITEMS };

static jinja_value view(jinja_run *run, const jinja_call *call) {
    jinja_list pairs = pln_jinja_pairs(run, call->self.list);
    for (size_t i = 0; call->variant != ITEMS && i < pairs.count; i++)
        pairs.items[i] = pairs.items[i].list.items[call->variant];
    return list_value(JINJA_VIEW, pairs);
}

static jinja_value count_items(jinja_run *run, const jinja_call *call) {
    int64_t count = 0;
    for (size_t i = 0; i < call->self.list.count; i++)
        count += pln_jinja_equal(run, call->self.list.items[i], call->with[0]);
    return int_value(count);
}

static jinja_value index_of_item(jinja_run *run, const jinja_call *call) {
    for (size_t i = 0; i < call->self.list.count; i++) {
        if (pln_jinja_equal(run, call->self.list.items[i], call->with[0]))
            return int_value((int64_t)i);
    }
    return JINJA_RAISE(run, "an item is not in the list");
}

const jinja_builtin *pln_jinja_find_method(jinja_run *run, jinja_kind kind, jinja_string name) {
    static const jinja_builtin of_strings[] = {
        {"capitalize", change_case, "", JINJA_CAPITALIZED},
        {"count", count_matches, "sub", 0},
        {"endswith", starts_or_ends_with, "suffix", JINJA_RIGHT},
        {"find", find, "sub", JINJA_LEFT},
        {"format", format, NULL, 0},
        {"join", join, "iterable", 0},
        {"lower", change_case, "", JINJA_LOWER},
        {"lstrip", strip, "chars", JINJA_LEFT},
        {"removeprefix", remove_affix, "prefix", JINJA_LEFT},
        {"removesuffix", remove_affix, "suffix", JINJA_RIGHT},
        {"replace", replace, "old new count", 0},
        {"rfind", find, "sub", JINJA_RIGHT},
        {"rsplit", split, "sep maxsplit", JINJA_RIGHT},
        {"rstrip", strip, "chars", JINJA_RIGHT},
        {"split", split, "sep maxsplit", JINJA_LEFT},
        {"splitlines", split_lines, "keepends", 0},
        {"startswith", starts_or_ends_with, "prefix", JINJA_LEFT},
        {"strip", strip, "chars", JINJA_BOTH_SIDES},
        {"title", change_case, "", JINJA_TITLE_METHOD},
        {"upper", change_case, "", JINJA_UPPER},
        {0},
    };
    static const jinja_builtin of_dicts[] = {
        {"get", get, "key default", 0},
        {"items", view, "", ITEMS},
        {"keys", view, "", KEYS},
        {"values", view, "", VALUES},
        {0},
    };
    static const jinja_builtin of_lists[] = {
        {"count", count_items, "value", 0},
        {"index", index_of_item, "value", 0},
        {0},
    };
    if (kind == JINJA_STRING)
        return pln_jinja_find_builtin(run, of_strings, name);
    if (kind == JINJA_DICT)
        return pln_jinja_find_builtin(run, of_dicts, name);
    if (kind == JINJA_LIST || kind == JINJA_TUPLE)
        return pln_jinja_find_builtin(run, of_lists, name);
    return NULL;
}

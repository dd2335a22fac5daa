/* Containers, truth, equality and order. */
#include "text/template/value.h"

#include "common/arithmetic.h"

const char *pln_jinja_type_name(jinja_value v) {
    static const char *const names[] = {
        [JINJA_ABSENT] = "a missing argument",
        [JINJA_UNDEFINED] = "an undefined value",
        [JINJA_NONE] = "none",
        [JINJA_BOOL] = "a boolean",
        [JINJA_INT] = "an integer",
        [JINJA_FLOAT] = "a float",
        [JINJA_STRING] = "a string",
        [JINJA_LIST] = "a list",
        [JINJA_TUPLE] = "a tuple",
        [JINJA_RANGE] = "a range",
        [JINJA_VIEW] = "a view of a dict",
        [JINJA_DICT] = "a dict",
        [JINJA_GENERATOR] = "a generator",
        [JINJA_NAMESPACE] = "a namespace",
        [JINJA_LOOP] = "a loop",
        [JINJA_MACRO] = "a macro",
        [JINJA_FUNCTION] = "a function",
    };
    return names[v.kind];
}

jinja_value pln_jinja_wrong_type(jinja_run *run, const char *action, jinja_value v) {
    if (v.kind == JINJA_UNDEFINED)
        return JINJA_RAISE(run, "'%.*s' is undefined", quoted_length(v.string), v.string.bytes);
    return JINJA_RAISE(run, "cannot %s %s", action, pln_jinja_type_name(v));
}

static void fail_expecting(jinja_run *run, const char *wanted, jinja_value v) {
    if (v.kind == JINJA_UNDEFINED)
        pln_jinja_wrong_type(run, "use", v);
    pln_jinja_fail(run, PLN_ERROR_FORMAT, "expected %s, found %s", wanted, pln_jinja_type_name(v));
}

jinja_string pln_jinja_expect_string(jinja_run *run, jinja_value v) {
    if (v.kind == JINJA_STRING)
        return v.string;
    fail_expecting(run, "a string", v);
    return string_of("");
}

int64_t pln_jinja_expect_integer(jinja_run *run, jinja_value v) {
    if (is_integer(v))
        return v.integer;
    fail_expecting(run, "an integer", v);
    return 0;
}

void pln_jinja_push(jinja_run *run, jinja_list *list, jinja_value item) {
    if (!pln_jinja_spend(run, 1))
        return;
    if (list->count == list->capacity) {
        pln_jinja_spend(run, list->count / 16);
        size_t capacity = list->capacity ? 2 * list->capacity : 2;
        jinja_value *items = pln_jinja_allocate(run, capacity, sizeof *items);
        if (!items)
            return;
        if (list->count)
            memcpy(items, list->items, list->count * sizeof *items);
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
}

void pln_jinja_extend(jinja_run *run, jinja_list *list, jinja_list more) {
    for (size_t i = 0; i < more.count; i++)
        pln_jinja_push(run, list, more.items[i]);
}

static jinja_value *find_entry(jinja_run *run, jinja_list dict, jinja_value key) {
    for (size_t i = 0; i + 1 < dict.count && !run->status; i += 2) {
        if (pln_jinja_equal(run, dict.items[i], key))
            return &dict.items[i + 1];
    }
    return NULL;
}

jinja_value pln_jinja_lookup(jinja_run *run, jinja_list dict, jinja_value key) {
    const jinja_value *entry = find_entry(run, dict, key);
    return entry ? *entry : JINJA_NO_VALUE;
}

void pln_jinja_store(jinja_run *run, jinja_list *dict, jinja_value key, jinja_value item) {
    jinja_value *entry = find_entry(run, *dict, key);
    if (entry) {
        *entry = item;
        return;
    }
    pln_jinja_push(run, dict, key);
    pln_jinja_push(run, dict, item);
}

void pln_jinja_update(jinja_run *run, jinja_list *dict, jinja_list other) {
    for (size_t i = 0; i + 1 < other.count; i += 2)
        pln_jinja_store(run, dict, other.items[i], other.items[i + 1]);
}

jinja_value pln_jinja_share(jinja_run *run, jinja_kind kind, jinja_list list) {
    jinja_list *shared = pln_jinja_allocate(run, 1, sizeof *shared);
    if (!shared)
        return JINJA_NO_VALUE;
    *shared = list;
    return (jinja_value){.kind = kind, .shared = shared};
}

bool pln_jinja_is_true(jinja_value v) {
    if (is_number(v))
        return real_of(v) != 0;
    if (v.kind == JINJA_STRING)
        return v.string.length > 0;
    if (is_indexed(v) || v.kind == JINJA_VIEW || v.kind == JINJA_DICT)
        return v.list.count > 0;
    return is_given(v) && v.kind != JINJA_UNDEFINED;
}

static size_t common_prefix(jinja_run *run, jinja_list a, jinja_list b) {
    size_t count = 0;
    while (count < a.count && count < b.count &&
           pln_jinja_equal(run, a.items[count], b.items[count]))
        count++;
    return count;
}

static bool equal_containers(jinja_run *run, jinja_value a, jinja_value b) {
    if (a.list.count != b.list.count)
        return false;
    if (a.kind != JINJA_DICT)
        return common_prefix(run, a.list, b.list) == a.list.count;
    for (size_t i = 0; i + 1 < a.list.count; i += 2) {
        jinja_value other = pln_jinja_lookup(run, b.list, a.list.items[i]);
        if (!pln_jinja_equal(run, a.list.items[i + 1], other))
            return false;
    }
    return true;
}

/* UTF-8 sorts by bytes as Python sorts by characters. */
static int compare_strings(jinja_run *run, jinja_string a, jinja_string b) {
    size_t common = pln_min(a.length, b.length);
    pln_jinja_spend(run, common / 64);
    int order = memcmp(a.bytes, b.bytes, common);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

bool pln_jinja_equal(jinja_run *run, jinja_value a, jinja_value b) {
    if (!pln_jinja_spend(run, 1))
        return false;
    if (is_number(a) && is_number(b))
        return is_integer(a) && is_integer(b) ? a.integer == b.integer : real_of(a) == real_of(b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        return true;
    case JINJA_STRING:
        return a.string.length == b.string.length && compare_strings(run, a.string, b.string) == 0;
    case JINJA_GENERATOR:
    case JINJA_NAMESPACE:
        return a.shared == b.shared;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
    case JINJA_DICT:
        break;
    default:
        pln_jinja_wrong_type(run, "compare", a);
        return false;
    }
    if (!pln_jinja_enter(run))
        return false;
    bool equal = equal_containers(run, a, b);
    leave(run);
    return equal;
}

bool pln_jinja_less(jinja_run *run, jinja_value a, jinja_value b) {
    while (pln_jinja_spend(run, 1) && a.kind == b.kind && is_indexed(a)) {
        size_t same = common_prefix(run, a.list, b.list);
        if (same == a.list.count || same == b.list.count)
            return a.list.count < b.list.count;
        a = a.list.items[same];
        b = b.list.items[same];
    }
    if (is_number(a) && is_number(b))
        return is_integer(a) && is_integer(b) ? a.integer < b.integer : real_of(a) < real_of(b);
    if (a.kind == JINJA_STRING && b.kind == JINJA_STRING)
        return compare_strings(run, a.string, b.string) < 0;
    pln_jinja_fail(run, PLN_ERROR_FORMAT, "cannot order %s and %s", pln_jinja_type_name(a),
                   pln_jinja_type_name(b));
    return false;
}

bool pln_jinja_contains(jinja_run *run, jinja_value container, jinja_value item) {
    if (container.kind == JINJA_STRING) {
        jinja_string part = pln_jinja_expect_string(run, item);
        return pln_jinja_find(run, container.string, part, 0) != JINJA_NOT_FOUND;
    }
    if (container.kind == JINJA_DICT)
        return find_entry(run, container.list, item) != NULL;
    jinja_list items = pln_jinja_iterate(run, container);
    for (size_t i = 0; i < items.count && !run->status; i++) {
        if (!pln_jinja_equal(run, items.items[i], item))
            continue;
        if (container.kind == JINJA_GENERATOR)
            *container.shared = (jinja_list){items.items + i + 1, items.count - i - 1, 0};
        return true;
    }
    return false;
}

size_t pln_jinja_length(jinja_run *run, jinja_value v) {
    if (v.kind == JINJA_STRING)
        return pln_jinja_count_characters(run, v.string);
    if (is_indexed(v) || v.kind == JINJA_VIEW)
        return v.list.count;
    if (v.kind == JINJA_DICT)
        return v.list.count / 2;
    if (v.kind != JINJA_UNDEFINED)
        pln_jinja_wrong_type(run, "take the length of", v);
    return 0;
}

jinja_list pln_jinja_iterate(jinja_run *run, jinja_value v) {
    jinja_list items = {0};
    if (is_indexed(v) || v.kind == JINJA_VIEW) {
        items = v.list;
    } else if (v.kind == JINJA_GENERATOR) {
        items = *v.shared;
        v.shared->count = 0;
        run->changes += items.count > 0;
    } else if (v.kind == JINJA_DICT) {
        for (size_t i = 0; i < v.list.count && !run->status; i += 2)
            pln_jinja_push(run, &items, v.list.items[i]);
    } else if (v.kind == JINJA_STRING) {
        for (size_t at = 0; at < v.string.length && !run->status;) {
            size_t begin = at;
            pln_jinja_next_character(v.string, &at);
            pln_jinja_push(run, &items, string_value(substring(v.string, begin, at)));
        }
    } else if (v.kind != JINJA_UNDEFINED) {
        pln_jinja_wrong_type(run, "loop over", v);
    }
    return items;
}

jinja_list pln_jinja_pairs(jinja_run *run, jinja_list dict) {
    jinja_list pairs = {0};
    for (size_t i = 0; i + 1 < dict.count && !run->status; i += 2)
        pln_jinja_push(run, &pairs, list_value(JINJA_TUPLE, (jinja_list){dict.items + i, 2, 2}));
    return pairs;
}

/* By insertion: templates sort a tool's few parameters, and the step limit bounds the rest. */
jinja_list pln_jinja_sort(jinja_run *run, jinja_list items, jinja_list keys, bool reverse) {
    jinja_list sorted = {0};
    size_t *order = pln_jinja_allocate(run, items.count, sizeof *order);
    if (!order || keys.count != items.count)
        return sorted;
    for (size_t i = 0; i < items.count && !run->status; i++) {
        size_t at = i;
        for (; at > 0; at--) {
            jinja_value key = keys.items[i], before = keys.items[order[at - 1]];
            if (!pln_jinja_less(run, reverse ? before : key, reverse ? key : before) || run->status)
                break;
            order[at] = order[at - 1];
        }
        order[at] = i;
    }
    for (size_t i = 0; i < items.count && !run->status; i++)
        pln_jinja_push(run, &sorted, items.items[order[i]]);
    return sorted;
}

/* Calling a builtin, and the global functions. */
#include "text/template/builtins.h"

#include <locale.h>
#include <time.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

const jinja_builtin *pln_jinja_find_builtin(jinja_run *run, const jinja_builtin *table,
                                            jinja_string name) {
    pln_jinja_spend(run, 2);
    for (; table->name && name.length; table++) {
        if (table->name[0] == name.bytes[0] && spells(name, table->name))
            return table;
    }
    return NULL;
}

/* False if an argument is left over. */
static bool bind_arguments(jinja_run *run, const char *parameters, jinja_call *call) {
    size_t bound = 0;
    for (size_t i = 0; *parameters; i++) {
        jinja_string name = {.bytes = parameters, .length = strcspn(parameters, " ")};
        parameters += name.length + (parameters[name.length] == ' ');
        call->with[i] = i < call->given.positional.count
                            ? call->given.positional.items[i]
                            : pln_jinja_lookup(run, call->given.keywords, string_value(name));
        bound += call->with[i].kind != JINJA_ABSENT;
    }
    return bound == call->given.positional.count + call->given.keywords.count / 2;
}

jinja_value pln_jinja_call(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                           jinja_arguments given) {
    jinja_call call = {.self = self, .given = given, .variant = builtin->variant};
    if (builtin->parameters && !bind_arguments(run, builtin->parameters, &call))
        return JINJA_REFUSE(run, "'%s' is given an argument that it does not take", builtin->name);
    if (!pln_jinja_enter(run))
        return JINJA_NO_VALUE;
    jinja_value result = builtin->function(run, &call);
    leave(run);
    return result;
}

/* Some templates make a range for each message, from it to one end of the conversation. So ranges
 * that count by one are slices of one list. */
static jinja_list shared_range(jinja_run *run, size_t low, size_t high, bool descends) {
    if (high > run->integer_count) {
        size_t count = 2 * high;
        jinja_value *integers = pln_jinja_allocate(run, 2 * count, sizeof *integers);
        if (!integers || !pln_jinja_spend(run, count))
            return (jinja_list){0};
        for (size_t i = 0; i < count; i++)
            integers[i] = integers[2 * count - 1 - i] = int_value((int64_t)i);
        run->integers = integers;
        run->integer_count = count;
    }
    size_t first = descends ? 2 * run->integer_count - high : low;
    return (jinja_list){run->integers + first, high - low, high - low};
}

static jinja_value make_range(jinja_run *run, const jinja_call *call) {
    bool has_start = call->with[1].kind != JINJA_ABSENT;
    int64_t next = has_start ? pln_jinja_expect_integer(run, call->with[0]) : 0;
    int64_t stop = pln_jinja_expect_integer(run, call->with[has_start]);
    int64_t step = call->with[2].kind ? pln_jinja_expect_integer(run, call->with[2]) : 1;
    if (!step)
        return JINJA_RAISE(run, "a range's step is zero");
    if (step == 1 && 0 <= next && next < stop && stop <= JINJA_MAX_RANGE)
        return list_value(JINJA_RANGE, shared_range(run, (size_t)next, (size_t)stop, false));
    if (step == -1 && -1 <= stop && stop < next && next < JINJA_MAX_RANGE)
        return list_value(JINJA_RANGE,
                          shared_range(run, (size_t)(stop + 1), (size_t)next + 1, true));
    jinja_list items = {0};
    while ((step > 0 ? next < stop : next > stop) && !run->status) {
        if (items.count == JINJA_MAX_RANGE)
            pln_jinja_fail(run, PLN_ERROR_LIMIT, "a range is longer than %d", JINJA_MAX_RANGE);
        pln_jinja_push(run, &items, int_value(next));
        if (__builtin_add_overflow(next, step, &next))
            break;
    }
    return list_value(JINJA_RANGE, items);
}

/* dict() and namespace(). */
static jinja_value make_mapping(jinja_run *run, const jinja_call *call) {
    jinja_list dict = {0}, sources = call->given.positional;
    if (sources.count > 1)
        return JINJA_RAISE(run, "a dict is made from at most one other");
    if (sources.count) {
        jinja_value source = sources.items[0];
        jinja_list pairs = source.kind == JINJA_DICT ? pln_jinja_pairs(run, source.list)
                                                     : pln_jinja_iterate(run, source);
        for (size_t i = 0; i < pairs.count && !run->status; i++) {
            jinja_list pair = pln_jinja_iterate(run, pairs.items[i]);
            if (pair.count != 2)
                return JINJA_RAISE(run, "a dict is made from pairs");
            pln_jinja_store(run, &dict, pair.items[0], pair.items[1]);
        }
    }
    pln_jinja_update(run, &dict, call->given.keywords);
    return call->variant == JINJA_DICT ? list_value(JINJA_DICT, dict)
                                       : pln_jinja_share(run, JINJA_NAMESPACE, dict);
}

static jinja_value raise_exception(jinja_run *run, const jinja_call *call) {
    jinja_string message = pln_jinja_str(run, call->with[0]);
    pln_jinja_fail(run, PLN_ERROR_ARGUMENT, "%.*s", quoted_length(message), message.bytes);
    return JINJA_NO_VALUE;
}

/* Local time, with English names whatever the host's locale. */
static jinja_value strftime_now(jinja_run *run, const jinja_call *call) {
    jinja_string format = pln_jinja_expect_string(run, call->with[0]);
    char terminated[JINJA_MAX_NAME + 1] = "", date[1024];
    if (format.length > JINJA_MAX_NAME)
        return JINJA_REFUSE(run, "a date's format is longer than %d bytes", JINJA_MAX_NAME);
    memcpy(terminated, format.bytes, format.length);
    time_t now = time(NULL);
    struct tm local;
    if (!pln_jinja_spend(run, 256) || !localtime_r(&now, &local))
        return JINJA_RAISE(run, "the clock cannot be read");
    locale_t english = newlocale(LC_TIME_MASK, "C", (locale_t)0);
    if (!english) {
        pln_jinja_fail(run, PLN_ERROR_MEMORY, "out of memory");
        return JINJA_NO_VALUE;
    }
    size_t length = strftime_l(date, sizeof date, terminated, &local, english);
    freelocale(english);
    if (!length && format.length)
        return JINJA_REFUSE(run, "a date is longer than %zu bytes", sizeof date - 1);
    return string_value(pln_jinja_import(run, date, length, format.foreign != NULL));
}

const jinja_builtin *pln_jinja_find_function(jinja_run *run, jinja_string name) {
    static const jinja_builtin functions[] = {
        {"dict", make_mapping, NULL, JINJA_DICT},
        {"namespace", make_mapping, NULL, JINJA_NAMESPACE},
        {"raise_exception", raise_exception, "message", 0},
        {"range", make_range, "start stop step", 0},
        {"strftime_now", strftime_now, "format", 0},
        {0},
    };
    return pln_jinja_find_builtin(run, functions, name);
}

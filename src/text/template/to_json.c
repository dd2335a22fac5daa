/* Python's json.dumps. Each part that the JSON writer writes is moved at once to the run's text,
 * marked as foreign if its source was. */
#include "common/arithmetic.h"
#include "support/json_writer.h"
#include "text/template/value.h"

enum { PART_BYTES = 4096, BYTES_A_STEP = 16 };

typedef struct dump {
    jinja_run *run;
    pln_json_writer writer;
    jinja_text text;
    bool sorts_keys;
    bool has_foreign_style; /* its separators come from the messages */
} dump;

static void move_part(dump *d, bool is_foreign) {
    bool flags[256];
    is_foreign = is_foreign || d->has_foreign_style;
    if (is_foreign)
        memset(flags, true, sizeof flags);
    if (d->writer.status)
        pln_jinja_fail(d->run, d->writer.status, "out of host memory");
    pln_bytes *part = &d->writer.text;
    for (size_t at = 0; at < part->size && pln_jinja_spend(d->run, 1); at += sizeof flags) {
        size_t length = pln_min(sizeof flags, part->size - at);
        pln_jinja_append(d->run, &d->text,
                         (jinja_string){part->data + at, is_foreign ? flags : NULL, length, NULL});
    }
    pln_bytes_set_size(part, 0);
}

static bool is_foreign_at(jinja_string s, size_t at) {
    return s.foreign && s.foreign[at];
}

/* Leaves the string open. */
static void dump_characters(dump *d, jinja_string s) {
    pln_json_open_string(&d->writer, NULL);
    move_part(d, false);
    for (size_t at = 0; at < s.length && !d->run->status;) {
        size_t begin = at;
        bool is_foreign = is_foreign_at(s, at);
        while (at < s.length && at - begin < PART_BYTES && is_foreign_at(s, at) == is_foreign &&
               pln_jinja_spend(d->run, 1))
            pln_jinja_next_character(s, &at);
        pln_json_put_characters(&d->writer, s.bytes + begin, at - begin);
        move_part(d, is_foreign);
    }
}

static void dump_scalar(jinja_run *run, pln_json_writer *w, jinja_value v) {
    if (v.kind == JINJA_NONE)
        pln_json_put_null(w, NULL);
    else if (v.kind == JINJA_BOOL)
        pln_json_put_bool(w, NULL, v.integer != 0);
    else if (v.kind == JINJA_INT)
        pln_json_put_integer(w, NULL, v.integer);
    else if (v.kind != JINJA_FLOAT)
        pln_jinja_wrong_type(run, "make JSON of", v);
    else if (pln_jinja_spend(run, JINJA_STEPS_A_REAL))
        pln_json_put_double(w, NULL, v.real);
}

static void dump_key(dump *d, jinja_value key) {
    if (key.kind == JINJA_STRING) {
        dump_characters(d, key.string);
    } else {
        pln_json_writer spelling = {.style = d->writer.style};
        dump_scalar(d->run, &spelling, key);
        if (spelling.status)
            d->writer.status = spelling.status;
        dump_characters(d, (jinja_string){spelling.text.data, .length = spelling.text.size});
        pln_bytes_free(&spelling.text);
    }
    pln_json_close_key(&d->writer);
}

/* An indent may be long, so it is paid for before it is written. */
static bool pay_for_line(dump *d) {
    size_t indent = d->writer.style->indent.size;
    return pln_jinja_spend(d->run,
                           1 + (size_t)d->writer.depth * pln_ceil_div(indent, BYTES_A_STEP));
}

static void dump_value(dump *d, jinja_value v);

static void dump_container(dump *d, jinja_value v) {
    bool keyed = v.kind == JINJA_DICT;
    jinja_list items = keyed ? pln_jinja_pairs(d->run, v.list) : v.list;
    if (keyed && d->sorts_keys)
        items = pln_jinja_sort(d->run, items, pln_jinja_iterate(d->run, v), false);
    (keyed ? pln_json_open_object : pln_json_open_array)(&d->writer, NULL);
    for (size_t i = 0; i < items.count && pay_for_line(d); i++) {
        if (keyed)
            dump_key(d, items.items[i].list.items[0]);
        dump_value(d, keyed ? items.items[i].list.items[1] : items.items[i]);
    }
    if (!d->run->status)
        (keyed ? pln_json_close_object : pln_json_close_array)(&d->writer);
}

static void dump_value(dump *d, jinja_value v) {
    if (!pln_jinja_enter(d->run))
        return;
    if (v.kind == JINJA_STRING) {
        dump_characters(d, v.string);
        pln_json_close_string(&d->writer);
    } else if (v.kind == JINJA_LIST || v.kind == JINJA_TUPLE || v.kind == JINJA_DICT) {
        dump_container(d, v);
    } else {
        dump_scalar(d->run, &d->writer, v);
    }
    move_part(d, false);
    leave(d->run);
}

static pln_json_text separator(dump *d, jinja_string s) {
    d->has_foreign_style |= s.foreign != NULL;
    return (pln_json_text){s.bytes, s.length};
}

jinja_string pln_jinja_json(jinja_run *run, jinja_value v, const jinja_json_style *style) {
    pln_json_style layout = {.is_ascii = style->ascii, .allows_nan = true};
    dump d = {.run = run, .writer.style = &layout, .sorts_keys = style->sort_keys};
    layout.after_item = separator(&d, style->after_item);
    layout.after_key = separator(&d, style->after_key);
    if (style->indent)
        layout.indent = separator(&d, *style->indent);
    dump_value(&d, v);
    pln_bytes_free(&d.writer.text);
    return finished(&d.text);
}

/* Reading calls by a row of the table of dialects. */
#include "text/reply/calls.h"

typedef struct call_reader {
    pln_value_reader values;
    const pln_reply_setup *setup;
    const pln_dialect *dialect;
} call_reader;

static pln_status expect(pln_value_reader *r, const char *text) {
    return pln_reader_accept(r, text) ? PLN_OK : pln_unreadable();
}

/* A tool's own name may hold what would end another word. */
static pln_substring read_name(call_reader *c) {
    pln_value_reader *r = &c->values;
    pln_substring name = pln_read_word(r);
    r->rest.begin -= name.length;
    const pln_substring rest = pln_transcript_text(r->transcript, r->rest);
    for (size_t i = 0; i < pln_json_length(c->setup->tools); i++) {
        const char *known = pln_tool_at(c->setup, i).name;
        if (known && strlen(known) > name.length &&
            pln_substring_starts_with(rest, pln_substring_of(known)))
            name.length = strlen(known);
    }
    r->rest.begin += name.length;
    return name;
}

/* A value may itself hold the closing tag, so one counts only if a tag or the end follows it. */
static pln_status find_value_end(const call_reader *c, size_t *end, size_t *after) {
    const pln_substring close = pln_without_space(pln_substring_of(c->dialect->value_close));
    for (pln_value_reader ahead = c->values;; ahead.rest.begin = *after) {
        *end = pln_transcript_find(ahead.transcript, ahead.rest, close);
        if (*end == ahead.rest.end)
            return pln_unreadable();
        *after = ahead.rest.begin = *end + close.length;
        if (pln_reader_accept(&ahead, c->dialect->key_open) ||
            (pln_reader_accept(&ahead, c->dialect->tail) && pln_reader_is_done(&ahead)))
            return PLN_OK;
    }
}

/* A value keeps all its white space, but for a line break that belongs to each tag. */
static pln_status read_tag(call_reader *c, pln_tool tool, pln_bytes *key) {
    pln_value_reader *r = &c->values;
    const pln_dialect *d = c->dialect;
    pln_substring text = pln_transcript_text(r->transcript, r->rest);
    size_t length = 0, end = 0, after = 0;
    while (length < text.length && text.data[length] != '<' && text.data[length] != '>')
        length++;
    pln_bytes_set_size(key, 0);
    PLN_TRY(pln_substring_append(key, pln_without_space(pln_substring_cut(text, 0, length))));
    r->rest.begin += length;
    PLN_TRY(expect(r, d->key_close));
    PLN_TRY(find_value_end(c, &end, &after));

    text = pln_transcript_text(r->transcript, (pln_range){r->rest.begin, end});
    if (d->key_close[strlen(d->key_close) - 1] == '\n' && text.length > 0 && text.data[0] == '\n')
        text = pln_substring_cut(text, 1, text.length);
    if (d->value_close[0] == '\n' && text.length > 0 && text.data[text.length - 1] == '\n')
        text.length--;
    r->rest.begin = after;
    pln_put_key(r->out, pln_substring_of_buffer(key));
    return pln_put_bare_value(r->out, text, pln_argument_types(tool, key->data));
}

static pln_status read_tags(call_reader *c, pln_tool tool) {
    pln_bytes key = {0};
    pln_status status = PLN_OK;
    pln_json_open_object(c->values.out, NULL);
    while (status == PLN_OK && pln_reader_accept(&c->values, c->dialect->key_open))
        status = read_tag(c, tool, &key);
    pln_json_close_object(c->values.out);
    pln_bytes_free(&key);
    return status;
}

static pln_status read_arguments(call_reader *c, pln_substring name) {
    pln_value_reader *r = &c->values;
    pln_json_put_string(r->out, "name", name.data, name.length);
    pln_put_key(r->out, pln_substring_of("arguments"));
    if (c->dialect->syntax == PLN_ARGUMENTS_TAGS)
        return read_tags(c, pln_tool_named(c->setup, name));
    if (c->dialect->syntax != PLN_ARGUMENTS_PYTHON)
        return pln_read_value(r);
    PLN_TRY(expect(r, "("));
    return pln_read_members(r, "=", ")");
}

static pln_status read_call(call_reader *c) {
    pln_value_reader *r = &c->values;
    const pln_dialect *d = c->dialect;
    PLN_TRY(expect(r, d->lead));
    const pln_substring name = read_name(c);
    pln_json_open_object(r->out, NULL);
    if (d->id_open && pln_reader_accept(r, d->id_open)) {
        const pln_substring id = pln_read_word(r);
        pln_json_put_string(r->out, "id", id.data, id.length);
    }
    PLN_TRY(expect(r, d->after_name));
    PLN_TRY(read_arguments(c, name));
    pln_json_close_object(r->out);
    return expect(r, d->tail);
}

static pln_status read_list(call_reader *c) {
    pln_value_reader *r = &c->values;
    const pln_dialect *d = c->dialect;
    PLN_TRY(expect(r, d->list_open));
    pln_json_open_array(r->out, NULL);
    do
        PLN_TRY(read_call(c));
    while (d->separator && !pln_reader_is_done(r) && pln_reader_accept(r, d->separator));
    pln_json_close_array(r->out);
    return expect(r, d->list_close);
}

pln_status pln_read_calls(const pln_call_block *block, pln_json_writer *out) {
    const pln_dialect *d = block->setup->dialect;
    call_reader c = {
        {block->transcript, block->body, out, {{d->quote, d->quote}}, 0}, block->setup, d};
    pln_range name;
    /* With no end of its own, a call that was cut short would look like one with fewer arguments.
     */
    if (d->syntax == PLN_ARGUMENTS_TAGS && !d->tail && !block->is_closed)
        return pln_unreadable();
    if (d->syntax == PLN_CALL_IS_JSON) {
        PLN_TRY(pln_read_value(&c.values));
    } else if (pln_anchor_group(block->open, "name", &name)) {
        pln_json_open_object(out, NULL);
        PLN_TRY(read_arguments(&c, pln_transcript_text(block->transcript, name)));
        pln_json_close_object(out);
    } else {
        PLN_TRY(read_list(&c));
    }
    return pln_reader_is_done(&c.values) ? out->status : pln_unreadable();
}

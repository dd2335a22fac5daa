#include "text/tokenizer/tables.h"

#include "support/json.h"

typedef struct cursor {
    const char *at, *end;
    pln_bytes unescaped[2]; /* one for each string of a pair */
} cursor;

static cursor cursor_over(pln_slice json) {
    return (cursor){.at = json.data, .end = json.data + json.length};
}

static pln_status cursor_close(cursor *c, pln_status status) {
    pln_bytes_free(&c->unescaped[0]);
    pln_bytes_free(&c->unescaped[1]);
    return status;
}

static pln_status expected(const cursor *c, const char *what) {
    if (c->at == c->end)
        return pln_fail(PLN_ERROR_FORMAT, "the JSON is cut short");
    int shown = c->end - c->at < 20 ? (int)(c->end - c->at) : 20;
    shown = (int)pln_slice_valid_length((pln_slice){c->at, (size_t)shown});
    return pln_fail(PLN_ERROR_FORMAT, "invalid JSON: expected %s at '%.*s'", what, shown, c->at);
}

/* The next byte that is not white space, or 0 at the end. */
static char peek(cursor *c) {
    while (c->at < c->end && (*c->at == ' ' || *c->at == '\n' || *c->at == '\r' || *c->at == '\t'))
        c->at++;
    return (char)(c->at < c->end ? *c->at : 0);
}

static bool accept(cursor *c, char byte) {
    bool found = peek(c) == byte;
    c->at += found;
    return found;
}

static pln_status expect(cursor *c, const char *byte) {
    return accept(c, *byte) ? PLN_OK : expected(c, byte);
}

/* Passes a string, and gives what lies between its quotes. */
static pln_status skip_string(cursor *c, pln_slice *inside) {
    *inside = pln_slice_of("");
    PLN_TRY(expect(c, "\""));
    const char *begin = c->at;
    while (c->at < c->end && *c->at != '"')
        c->at += *c->at == '\\' && c->end - c->at > 1 ? 2 : 1;
    *inside = (pln_slice){begin, (size_t)(c->at - begin)};
    return expect(c, "\"");
}

static pln_status read_string(cursor *c, int which, pln_slice *text) {
    PLN_TRY(skip_string(c, text));
    if (!memchr(text->data, '\\', text->length))
        return PLN_OK;
    pln_bytes *out = &c->unescaped[which];
    pln_bytes_set_size(out, 0);
    for (size_t at = 0; at < text->length;) {
        const char *escape = memchr(text->data + at, '\\', text->length - at);
        size_t plain_end = escape ? (size_t)(escape - text->data) : text->length;
        PLN_TRY(pln_slice_append(out, pln_slice_cut(*text, at, plain_end)));
        if (!escape)
            break;
        at = plain_end;
        int32_t character = pln_json_read_escape(text->data, text->length, &at);
        if (!utf8proc_codepoint_valid(character))
            return pln_fail(PLN_ERROR_FORMAT, "invalid JSON: a string has a bad escape");
        PLN_TRY(pln_append_character(out, character));
    }
    *text = pln_slice_of_buffer(out);
    return PLN_OK;
}

/* Passes a value without checking it, which is left to whatever reads it. */
static pln_status skip_value(cursor *c, pln_table *passed) {
    peek(c);
    *passed = (pln_table){.json = {c->at, 0}, .most_entries = 1};
    for (size_t depth = 0;;) {
        char byte = peek(c);
        bool closes = byte == ']' || byte == '}';
        if (byte == 0)
            return expected(c, "a value");
        if (depth == 0 && (closes || byte == ','))
            break;
        pln_slice ignored;
        if (byte == '"')
            PLN_TRY(skip_string(c, &ignored));
        else
            c->at++;
        depth = depth + (byte == '[' || byte == '{') - closes;
        passed->most_entries += depth == 1 && byte == ',';
    }
    passed->json.length = (size_t)(c->at - passed->json.data);
    return PLN_OK;
}

static bool is_named(pln_slice key, const char *name) {
    return key.length == strlen(name) && pln_slice_starts_with(key, pln_slice_of(name));
}

/* Walks the root object or the model's. *copied is how far `rest` has got. */
static pln_status cut_object(cursor *c, bool is_model, pln_tables *tables, const char **copied,
                             pln_bytes *rest) {
    PLN_TRY(expect(c, "{"));
    for (bool more = peek(c) != '}'; more; more = accept(c, ',')) {
        pln_slice key;
        PLN_TRY(read_string(c, 0, &key));
        PLN_TRY(expect(c, ":"));
        if (!is_model && is_named(key, "model") && peek(c) == '{') {
            PLN_TRY(cut_object(c, true, tables, copied, rest));
            continue;
        }
        pln_table value;
        PLN_TRY(skip_value(c, &value));
        if (is_model && (is_named(key, "vocab") || is_named(key, "merges"))) {
            *(is_named(key, "vocab") ? &tables->vocabulary : &tables->merges) = value;
            PLN_TRY(pln_bytes_append(rest, *copied, (size_t)(value.json.data - *copied)));
            PLN_TRY(pln_bytes_append_text(rest, "null"));
            *copied = c->at;
        }
    }
    return expect(c, "}");
}

pln_status pln_tables_cut(pln_slice json, pln_tables *tables, pln_bytes *rest) {
    tables->vocabulary = tables->merges = (pln_table){.json = pln_slice_of("")};
    cursor c = cursor_over(json);
    const char *copied = json.data;
    PLN_TRY(cursor_close(&c, cut_object(&c, false, tables, &copied, rest)));
    return pln_bytes_append(rest, copied, (size_t)(c.end - copied));
}

static pln_status read_entries(cursor *c, pln_vocabulary *vocabulary) {
    if (!accept(c, '{'))
        return pln_fail(PLN_ERROR_FORMAT, "the model's vocab is not an object");
    for (bool more = peek(c) != '}'; more; more = accept(c, ',')) {
        pln_slice spelling;
        PLN_TRY(read_string(c, 0, &spelling));
        PLN_TRY(expect(c, ":"));
        if (peek(c) < '0' || peek(c) > '9')
            return expected(c, "a token id");
        int64_t id = 0;
        while (c->at < c->end && *c->at >= '0' && *c->at <= '9' && id <= INT32_MAX)
            id = 10 * id + (*c->at++ - '0');
        PLN_TRY(pln_vocabulary_set(vocabulary, id, spelling));
    }
    return expect(c, "}");
}

pln_status pln_tables_read_vocabulary(const pln_tables *tables, pln_vocabulary *vocabulary) {
    cursor c = cursor_over(tables->vocabulary.json);
    PLN_TRY(cursor_close(&c, read_entries(&c, vocabulary)));
    return pln_vocabulary_index(vocabulary);
}

static pln_status read_merge(cursor *c, const pln_vocabulary *vocabulary, pln_bpe *bpe) {
    pln_slice left, right;
    bool is_pair = accept(c, '[');
    PLN_TRY(read_string(c, 0, &left));
    if (!is_pair)
        return pln_bpe_add_merge_line(bpe, vocabulary, left);
    PLN_TRY(expect(c, ","));
    PLN_TRY(read_string(c, 1, &right));
    PLN_TRY(expect(c, "]"));
    return pln_bpe_add_merge(bpe, vocabulary, left, right);
}

static pln_status read_merges(cursor *c, const pln_vocabulary *vocabulary, pln_bpe *bpe) {
    if (!accept(c, '['))
        return pln_fail(PLN_ERROR_FORMAT, "the model's merges are not a list");
    for (bool more = peek(c) != ']'; more; more = accept(c, ','))
        PLN_TRY(read_merge(c, vocabulary, bpe));
    return expect(c, "]");
}

pln_status pln_tables_read_merges(const pln_tables *tables, const pln_vocabulary *vocabulary,
                                  pln_bpe *bpe) {
    PLN_TRY(pln_bpe_prepare(bpe, vocabulary, tables->merges.most_entries));
    cursor c = cursor_over(tables->merges.json);
    return cursor_close(&c, read_merges(&c, vocabulary, bpe));
}

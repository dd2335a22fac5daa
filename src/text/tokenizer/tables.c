#include "text/tokenizer/tables.h"

#include "support/json_scan.h"

typedef struct cursor {
    pln_json_scanner json;
    pln_bytes unescaped[2]; /* one for each string of a pair */
} cursor;

/* The scanner sees the file from its start, so that an error gives the file's own byte. */
static cursor cursor_over(pln_table table) {
    return (cursor){.json = {.text = table.json.data - table.offset,
                             .size = table.offset + table.json.length,
                             .at = table.offset,
                             .refuses_lone_surrogate = true}};
}

static pln_status cursor_close(cursor *c, pln_status status) {
    pln_bytes_free(&c->json.scratch);
    pln_bytes_free(&c->unescaped[0]);
    pln_bytes_free(&c->unescaped[1]);
    return status;
}

static pln_status read_string(cursor *c, int which, pln_substring *text) {
    pln_json_text string;
    pln_status status = pln_json_scan_string(&c->json, &c->unescaped[which], &string);
    *text = (pln_substring){string.data, string.size};
    return status;
}

static pln_status skip_value(cursor *c, pln_table *passed) {
    pln_json_peek(&c->json);
    *passed = (pln_table){.offset = c->json.at};
    PLN_TRY(pln_json_skip_value(&c->json, &passed->most_entries));
    passed->json = (pln_substring){c->json.text + passed->offset, c->json.at - passed->offset};
    return PLN_OK;
}

static bool is_named(pln_substring key, const char *name) {
    return key.length == strlen(name) && pln_substring_starts_with(key, pln_substring_of(name));
}

/* Walks the root object or the model's. *copied is how far `rest` has got. */
static pln_status cut_object(cursor *c, bool is_model, pln_tables *tables, const char **copied,
                             pln_bytes *rest) {
    PLN_TRY(pln_json_expect(&c->json, '{'));
    for (bool more = pln_json_peek(&c->json) != '}'; more; more = pln_json_accept(&c->json, ',')) {
        pln_substring key;
        PLN_TRY(read_string(c, 0, &key));
        PLN_TRY(pln_json_expect(&c->json, ':'));
        if (!is_model && is_named(key, "model") && pln_json_peek(&c->json) == '{') {
            PLN_TRY(cut_object(c, true, tables, copied, rest));
            continue;
        }
        pln_table value;
        PLN_TRY(skip_value(c, &value));
        if (is_model && (is_named(key, "vocab") || is_named(key, "merges"))) {
            *(is_named(key, "vocab") ? &tables->vocabulary : &tables->merges) = value;
            PLN_TRY(pln_bytes_append(rest, *copied, (size_t)(value.json.data - *copied)));
            PLN_TRY(pln_bytes_append_text(rest, "null"));
            *copied = value.json.data + value.json.length;
        }
    }
    return pln_json_expect(&c->json, '}');
}

pln_status pln_tables_cut(pln_substring json, pln_tables *tables, pln_bytes *rest) {
    tables->vocabulary = tables->merges = (pln_table){.json = pln_substring_of("")};
    cursor c = cursor_over((pln_table){.json = json});
    const char *copied = json.data;
    PLN_TRY(cursor_close(&c, cut_object(&c, false, tables, &copied, rest)));
    return pln_bytes_append(rest, copied, (size_t)(json.data + json.length - copied));
}

static pln_status read_entries(cursor *c, pln_vocabulary *vocabulary) {
    if (!pln_json_accept(&c->json, '{'))
        return pln_fail(PLN_ERROR_FORMAT, "the model's vocab is not an object");
    for (bool more = pln_json_peek(&c->json) != '}'; more; more = pln_json_accept(&c->json, ',')) {
        pln_substring spelling;
        PLN_TRY(read_string(c, 0, &spelling));
        PLN_TRY(pln_json_expect(&c->json, ':'));
        pln_json_number id;
        PLN_TRY(pln_json_scan_number(&c->json, &id));
        if (id.is_real || id.integer < 0)
            return pln_json_refuse(&c->json, "expected a token id");
        PLN_TRY(pln_vocabulary_set(vocabulary, id.integer, spelling));
    }
    return pln_json_expect(&c->json, '}');
}

pln_status pln_tables_read_vocabulary(const pln_tables *tables, pln_vocabulary *vocabulary) {
    cursor c = cursor_over(tables->vocabulary);
    PLN_TRY(cursor_close(&c, read_entries(&c, vocabulary)));
    return pln_vocabulary_index(vocabulary);
}

static pln_status read_scored(cursor *c, pln_vocabulary *vocabulary, pln_bytes *scores) {
    if (!pln_json_accept(&c->json, '['))
        return pln_fail(PLN_ERROR_FORMAT, "the model's vocab is not a list");
    for (bool more = pln_json_peek(&c->json) != ']'; more; more = pln_json_accept(&c->json, ',')) {
        pln_substring spelling;
        pln_json_number score;
        PLN_TRY(pln_json_expect(&c->json, '['));
        PLN_TRY(read_string(c, 0, &spelling));
        PLN_TRY(pln_json_expect(&c->json, ','));
        PLN_TRY(pln_json_scan_number(&c->json, &score));
        PLN_TRY(pln_json_expect(&c->json, ']'));
        PLN_TRY(pln_vocabulary_set(vocabulary, vocabulary->size, spelling));
        PLN_TRY(pln_bytes_append(scores, &score.real, sizeof score.real));
    }
    return pln_json_expect(&c->json, ']');
}

pln_status pln_tables_read_scored(const pln_tables *tables, pln_vocabulary *vocabulary,
                                  pln_bytes *scores) {
    cursor c = cursor_over(tables->vocabulary);
    PLN_TRY(cursor_close(&c, read_scored(&c, vocabulary, scores)));
    return pln_vocabulary_index(vocabulary);
}

static pln_status read_merge(cursor *c, const pln_vocabulary *vocabulary, pln_bpe *bpe) {
    pln_substring left, right;
    bool is_pair = pln_json_accept(&c->json, '[');
    PLN_TRY(read_string(c, 0, &left));
    if (!is_pair)
        return pln_bpe_add_merge_line(bpe, vocabulary, left);
    PLN_TRY(pln_json_expect(&c->json, ','));
    PLN_TRY(read_string(c, 1, &right));
    PLN_TRY(pln_json_expect(&c->json, ']'));
    return pln_bpe_add_merge(bpe, vocabulary, left, right);
}

static pln_status read_merges(cursor *c, const pln_vocabulary *vocabulary, pln_bpe *bpe) {
    if (!pln_json_accept(&c->json, '['))
        return pln_fail(PLN_ERROR_FORMAT, "the model's merges are not a list");
    for (bool more = pln_json_peek(&c->json) != ']'; more; more = pln_json_accept(&c->json, ','))
        PLN_TRY(read_merge(c, vocabulary, bpe));
    return pln_json_expect(&c->json, ']');
}

pln_status pln_tables_read_merges(const pln_tables *tables, const pln_vocabulary *vocabulary,
                                  pln_bpe *bpe) {
    PLN_TRY(pln_bpe_prepare(bpe, vocabulary, tables->merges.most_entries));
    cursor c = cursor_over(tables->merges);
    return cursor_close(&c, read_merges(&c, vocabulary, bpe));
}

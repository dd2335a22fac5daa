#include "text/reply/values.h"

#include "support/json_scan.h"
#include "text/grammar/keywords.h"

/* A call's arguments lie a few levels down in what is parsed again. */
#define MAX_DEPTH (PLN_JSON_MAX_DEPTH - 4)

pln_status pln_unreadable(void) {
    return pln_fail(PLN_ERROR_FORMAT, "a tool call cannot be read");
}

static pln_substring rest_of(const pln_value_reader *r) {
    return pln_transcript_text(r->transcript, r->rest);
}

bool pln_reader_is_done(pln_value_reader *r) {
    while (r->rest.begin < r->rest.end && pln_is_space(rest_of(r).data[0]))
        r->rest.begin++;
    return r->rest.begin == r->rest.end;
}

bool pln_reader_accept(pln_value_reader *r, const char *text) {
    const size_t start = r->rest.begin;
    for (; text && *text; text++) {
        if (pln_is_space(*text))
            continue;
        if (pln_reader_is_done(r) || rest_of(r).data[0] != *text) {
            r->rest.begin = start;
            return false;
        }
        r->rest.begin++;
    }
    return true;
}

pln_substring pln_read_word(pln_value_reader *r) {
    pln_reader_is_done(r);
    const size_t start = r->rest.begin;
    while (r->rest.begin < r->rest.end && !strchr(PLN_ENDS_A_WORD, rest_of(r).data[0]))
        r->rest.begin++;
    return pln_transcript_text(r->transcript, (pln_range){start, r->rest.begin});
}

void pln_put_key(pln_json_writer *out, pln_substring key) {
    pln_json_open_string(out, NULL);
    pln_json_put_characters(out, key.data, key.length);
    pln_json_close_key(out);
}

/* Templates write Python's strings with no escapes, so a single quote ends one only where
 * something could follow a value. */
static bool ends_string(pln_substring text, size_t at) {
    if (text.data[at] != text.data[0])
        return false;
    while (++at < text.length && pln_is_space(text.data[at])) {
    }
    return text.data[0] == '"' || at == text.length || strchr(",:)]}", text.data[at]);
}

/* Rewrites the string that starts the text as JSON's, and gives how many bytes it took. */
static pln_status as_json_string(pln_substring text, pln_bytes *json, size_t *taken) {
    PLN_TRY(pln_bytes_append_byte(json, '"'));
    for (size_t at = 1; at < text.length; at++) {
        if (ends_string(text, at)) {
            *taken = at + 1;
            return pln_bytes_append_byte(json, '"');
        }
        const char byte = text.data[at], next = at + 1 < text.length ? text.data[at + 1] : ' ';
        if (byte == '\\' && next && strchr("\"\\/bfnrtu'", next)) {
            PLN_TRY(pln_bytes_append(json, text.data + at + (next == '\''), 2 - (next == '\'')));
            at++;
        } else if (byte == '\\' || byte == '"' || (uint8_t)byte < ' ') {
            PLN_TRY(pln_bytes_printf(json, "\\u%04x", byte));
        } else {
            PLN_TRY(pln_bytes_append_byte(json, byte));
        }
    }
    return pln_unreadable();
}

static pln_status read_escaped_string(pln_value_reader *r) {
    pln_bytes json = {0}, unescaped = {0};
    size_t taken = 0;
    pln_json_text string;
    pln_status status = as_json_string(rest_of(r), &json, &taken);
    pln_json_scanner scanner = {.text = json.data, .size = json.size};
    if (status == PLN_OK &&
        (status = pln_json_scan_string(&scanner, &unescaped, &string)) == PLN_OK)
        pln_json_put_characters(r->out, string.data, string.size);
    r->rest.begin += taken;
    pln_bytes_free(&scanner.scratch);
    pln_bytes_free(&unescaped);
    pln_bytes_free(&json);
    return status;
}

/* Opens a string in the writer and fills it, if one comes next. */
static pln_status read_string(pln_value_reader *r, bool *found) {
    for (size_t i = 0; i < PLN_MAX_QUOTES && r->quotes[i][0]; i++) {
        if (!(*found = pln_reader_accept(r, r->quotes[i][0])))
            continue;
        const size_t end =
            pln_transcript_find(r->transcript, r->rest, pln_substring_of(r->quotes[i][1]));
        if (end == r->rest.end)
            return pln_unreadable();
        pln_json_open_string(r->out, NULL);
        pln_json_put_characters(r->out, rest_of(r).data, end - r->rest.begin);
        r->rest.begin = end + strlen(r->quotes[i][1]);
        return PLN_OK;
    }
    *found = !pln_reader_is_done(r) && (rest_of(r).data[0] == '"' || rest_of(r).data[0] == '\'');
    if (!*found)
        return PLN_OK;
    pln_json_open_string(r->out, NULL);
    return read_escaped_string(r);
}

static bool is_word(pln_substring word, const char *json, const char *python) {
    return (word.length == strlen(json) &&
            pln_substring_starts_with(word, pln_substring_of(json))) ||
           (word.length == strlen(python) &&
            pln_substring_starts_with(word, pln_substring_of(python)));
}

static pln_status read_word_value(pln_value_reader *r) {
    const pln_substring word = pln_read_word(r);
    if (is_word(word, "null", "None")) {
        pln_json_put_null(r->out, NULL);
    } else if (is_word(word, "true", "True") || is_word(word, "false", "False")) {
        pln_json_put_bool(r->out, NULL, is_word(word, "true", "True"));
    } else {
        pln_json_scanner scanner = {.text = word.data, .size = word.length, .is_strict = true};
        pln_status status = pln_json_scan_number(&scanner, &(pln_json_number){0});
        pln_bytes_free(&scanner.scratch);
        if (status != PLN_OK || scanner.at != word.length)
            return status == PLN_ERROR_MEMORY ? status : pln_unreadable();
        pln_json_put_written(r->out, NULL, word.data, word.length);
    }
    return PLN_OK;
}

static pln_status read_key(pln_value_reader *r, const char *colon) {
    bool is_quoted;
    PLN_TRY(read_string(r, &is_quoted));
    if (is_quoted) {
        pln_json_close_key(r->out);
    } else {
        const pln_substring word = pln_read_word(r);
        if (word.length == 0)
            return pln_unreadable();
        pln_put_key(r->out, word);
    }
    return pln_reader_accept(r, colon) ? PLN_OK : pln_unreadable();
}

/* An array's items if there is no colon. A comma may trail. */
static pln_status read_entries(pln_value_reader *r, const char *colon, const char *close) {
    if (++r->depth > MAX_DEPTH)
        return pln_unreadable();
    for (bool may_go_on = true; !pln_reader_accept(r, close);
         may_go_on = pln_reader_accept(r, ",")) {
        if (!may_go_on)
            return pln_unreadable();
        if (colon)
            PLN_TRY(read_key(r, colon));
        PLN_TRY(pln_read_value(r));
    }
    r->depth--;
    return PLN_OK;
}

pln_status pln_read_members(pln_value_reader *r, const char *colon, const char *close) {
    pln_json_open_object(r->out, NULL);
    PLN_TRY(read_entries(r, colon, close));
    pln_json_close_object(r->out);
    return PLN_OK;
}

pln_status pln_read_value(pln_value_reader *r) {
    bool is_string;
    PLN_TRY(read_string(r, &is_string));
    if (is_string) {
        pln_json_close_string(r->out);
    } else if (pln_reader_accept(r, "{")) {
        PLN_TRY(pln_read_members(r, ":", "}"));
    } else if (pln_reader_accept(r, "[")) {
        pln_json_open_array(r->out, NULL);
        PLN_TRY(read_entries(r, NULL, "]"));
        pln_json_close_array(r->out);
    } else {
        PLN_TRY(read_word_value(r));
    }
    return r->out->status;
}

static unsigned types_starting_with(char byte) {
    static const char starts[] = "\"[{ntf";
    static const unsigned types[] = {
        0, PLN_TYPE_ARRAY, PLN_TYPE_OBJECT, PLN_TYPE_NULL, PLN_TYPE_BOOLEAN, PLN_TYPE_BOOLEAN};
    return strchr(starts, byte) ? types[strchr(starts, byte) - starts] : PLN_TYPE_NUMBER;
}

pln_status pln_put_bare_value(pln_json_writer *out, pln_substring text, unsigned types) {
    pln_json_writer spelt = {0};
    const pln_transcript alone = {.text = {.data = (char *)text.data, .size = text.length}};
    pln_value_reader r = {.transcript = &alone, .rest = {0, text.length}, .out = &spelt};
    /* Where a string would do, white space around a value is part of one. */
    const bool may_be_other =
        types & PLN_TYPE_STRING
            ? types != PLN_TYPE_STRING && pln_without_space(text).length == text.length
            : true;
    pln_status status = may_be_other ? pln_read_value(&r) : PLN_ERROR_FORMAT;
    if (status == PLN_OK && pln_reader_is_done(&r) &&
        types_starting_with(spelt.text.data[0]) & types)
        pln_json_put_written(out, NULL, spelt.text.data, spelt.text.size);
    else
        pln_json_put_string(out, NULL, text.data, text.length);
    pln_bytes_free(&spelt.text);
    return status == PLN_ERROR_MEMORY ? status : out->status;
}

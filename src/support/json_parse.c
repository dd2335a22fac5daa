/* Text to JSON values. */
#include "support/file.h"
#include "support/json_value.h"
#include "support/try.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* A value of two bytes takes 64 once parsed, so a text's size alone is a poor bound. */
enum { MOST_OBJECTS = 1 << 17, MOST_MARKS = 1000000 };

/* Bounds the parsed size by counting the punctuation outside strings: one mark comes before each
 * key and each value. */
pln_status pln_json_count(const char *text, size_t size, const char *name, pln_json_tally *tally) {
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"') {
            for (i++; i < size && text[i] != '"'; i++)
                i += text[i] == '\\';
        } else {
            tally->objects += text[i] == '{';
            tally->marks += text[i] == '{' || text[i] == '[' || text[i] == ':' || text[i] == ',';
        }
    }
    if (tally->objects > MOST_OBJECTS || tally->marks > MOST_MARKS)
        return pln_fail(PLN_ERROR_LIMIT,
                        "%s: the JSON has more than %d objects or %d keys and values", name,
                        MOST_OBJECTS, MOST_MARKS);
    return PLN_OK;
}

typedef struct parser {
    const char *text;
    size_t size, at;
    pln_bytes scratch; /* the latest string, or a real's digits */
} parser;

static pln_status refuse(const parser *p, const char *problem) {
    pln_fail(PLN_ERROR_FORMAT, "invalid JSON at byte %zu: %s", p->at,
             p->at < p->size ? problem : "the text is cut short");
    return PLN_ERROR_FORMAT;
}

/* Passes the next byte if it is one of these. */
static bool take(parser *p, const char *bytes) {
    bool found = p->at < p->size && p->text[p->at] && strchr(bytes, p->text[p->at]);
    p->at += found;
    return found;
}

static size_t take_run(parser *p, const char *bytes) {
    size_t count = 0;
    while (take(p, bytes))
        count++;
    return count;
}

static void skip_space(parser *p) {
    take_run(p, " \n\r\t");
}

static bool take_mark(parser *p, const char *mark) {
    skip_space(p);
    return take(p, mark);
}

/* In any case, so that Python's True is read too. */
static bool take_word(parser *p, const char *word) {
    size_t length = 0;
    for (; word[length]; length++)
        if (p->at + length == p->size || (p->text[p->at + length] | 0x20) != word[length])
            return false;
    p->at += length;
    return true;
}

/* The UTF-16 unit that a \uXXXX at byte `at` names, or -1. */
static int32_t escaped_unit(const char *text, size_t size, size_t at) {
    char digits[5] = {0};
    if (size - at < 6 || memcmp(text + at, "\\u", 2) != 0)
        return -1;
    memcpy(digits, text + at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (int32_t)strtol(digits, NULL, 16) : -1;
}

int32_t pln_json_read_escape(const char *text, size_t size, size_t *at) {
    static const char letters[8] = {'"', '\\', '/', 'b', 'f', 'n', 'r', 't'};
    const char *letter = size - *at < 2 ? NULL : memchr(letters, text[*at + 1], sizeof letters);
    if (letter) {
        *at += 2;
        return "\"\\/\b\f\n\r\t"[letter - letters];
    }
    int32_t unit = escaped_unit(text, size, *at);
    if (unit < 0)
        return -1;
    *at += 6;
    int32_t low = unit >= 0xD800 && unit <= 0xDBFF ? escaped_unit(text, size, *at) : -1;
    if (low < 0xDC00 || low > 0xDFFF)
        return unit;
    *at += 6;
    return 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
}

/* Reads into the scratch, from just after the opening quote. */
static pln_status read_string(parser *p) {
    pln_bytes_set_size(&p->scratch, 0);
    for (;;) {
        size_t start = p->at;
        while (p->at < p->size && p->text[p->at] != '"' && p->text[p->at] != '\\')
            p->at++;
        PLN_TRY(pln_bytes_append(&p->scratch, p->text + start, p->at - start));
        if (take(p, "\""))
            return PLN_OK;
        int32_t character = pln_json_read_escape(p->text, p->size, &p->at);
        if (character < 0)
            return refuse(p, "a string has a bad escape");
        uint8_t bytes[4];
        utf8proc_ssize_t size =
            utf8proc_encode_char(utf8proc_codepoint_valid(character) ? character : 0xFFFD, bytes);
        PLN_TRY(pln_bytes_append(&p->scratch, bytes, (size_t)size));
    }
}

static pln_status made(pln_json *new_value, pln_json **value) {
    *value = new_value;
    return new_value ? PLN_OK : PLN_ERROR_MEMORY;
}

/* Passes a run of digits. Says false, with `most` as the value, if it is larger than that. */
static bool take_magnitude(parser *p, uint64_t most, uint64_t *magnitude) {
    bool fits = true;
    for (*magnitude = 0; take(p, "0123456789");) {
        unsigned digit = (unsigned)(p->text[p->at - 1] - '0');
        fits = fits && *magnitude <= (most - digit) / 10;
        *magnitude = fits ? *magnitude * 10 + digit : most;
    }
    return fits;
}

/* Carries on after the whole part. strtod gets no decimal point, which would follow the locale. */
static pln_status read_real(parser *p, size_t start, pln_json **value) {
    pln_bytes_set_size(&p->scratch, 0);
    PLN_TRY(pln_bytes_append(&p->scratch, p->text + start, p->at - start));
    size_t decimals = take(p, ".") ? take_run(p, "0123456789") : 0;
    PLN_TRY(pln_bytes_append(&p->scratch, p->text + p->at - decimals, decimals));
    uint64_t power = 0;
    bool is_small = false;
    if (take(p, "eE")) {
        is_small = !take(p, "+") && take(p, "-");
        size_t first_digit = p->at;
        take_magnitude(p, INT64_MAX / 2, &power);
        if (p->at == first_digit)
            return refuse(p, "expected an exponent");
    }
    int64_t exponent = (is_small ? -(int64_t)power : (int64_t)power) - (int64_t)decimals;
    PLN_TRY(pln_bytes_printf(&p->scratch, "e%" PRId64, exponent));
    PLN_TRY(made(pln_json_new(PLN_JSON_REAL, p->text + start, p->at - start), value));
    (*value)->real = strtod(p->scratch.data, NULL);
    return PLN_OK;
}

static pln_status read_number(parser *p, pln_json **value) {
    size_t start = p->at;
    bool is_negative = take(p, "-");
    if (take_word(p, "infinity"))
        return made(pln_json_new_real(is_negative ? -INFINITY : INFINITY, false), value);
    uint64_t magnitude;
    bool fits = take_magnitude(p, (uint64_t)INT64_MAX + is_negative, &magnitude);
    if (p->at == start + is_negative)
        return refuse(p, "expected a value");
    if (take(p, ".eE")) {
        p->at--;
        return read_real(p, start, value);
    }
    PLN_TRY(made(pln_json_new_integer((int64_t)(is_negative ? -magnitude : magnitude)), value));
    (*value)->is_saturated = !fits;
    return PLN_OK;
}

/* These leave in *value, on failure too, whatever is to be freed. */
static pln_status read_value(parser *p, int depth, pln_json **value);

static pln_status read_key(parser *p, char **key) {
    if (!take_mark(p, "\""))
        return refuse(p, "expected a key in double quotes");
    PLN_TRY(read_string(p));
    if (strlen(p->scratch.data) < p->scratch.size) /* cut short, it could pass for another */
        return refuse(p, "a key holds a zero character");
    if (!take_mark(p, ":"))
        return refuse(p, "expected a colon");
    *key = strdup(p->scratch.data);
    return *key ? PLN_OK : pln_out_of_memory();
}

static pln_status read_entries(parser *p, pln_json_kind kind, int depth, pln_json **value) {
    if (depth == PLN_JSON_MAX_DEPTH)
        return pln_fail(PLN_ERROR_LIMIT, "the JSON nests more than %d deep", PLN_JSON_MAX_DEPTH);
    PLN_TRY(made(pln_json_new(kind, "", 0), value));
    pln_json *container = *value;
    bool is_object = kind == PLN_JSON_OBJECT;
    for (bool is_parted = true; !take_mark(p, is_object ? "}" : "]");) {
        if (!is_parted)
            return refuse(p, is_object ? "expected a comma or }" : "expected a comma or ]");
        PLN_TRY(pln_json_append(container, (pln_json_entry){0}));
        pln_json_entry *entry = &container->entries[container->count - 1];
        if (is_object)
            PLN_TRY(read_key(p, &entry->key));
        PLN_TRY(read_value(p, depth + 1, &entry->value));
        is_parted = take_mark(p, ",");
    }
    return is_object ? pln_json_index(container) : PLN_OK;
}

static pln_status read_value(parser *p, int depth, pln_json **value) {
    if (take_mark(p, "{"))
        return read_entries(p, PLN_JSON_OBJECT, depth, value);
    if (take(p, "["))
        return read_entries(p, PLN_JSON_ARRAY, depth, value);
    if (take(p, "\"")) {
        PLN_TRY(read_string(p));
        return made(pln_json_new(PLN_JSON_STRING, p->scratch.data, p->scratch.size), value);
    }
    if (take_word(p, "true"))
        return made(pln_json_new_bool(true), value);
    if (take_word(p, "false"))
        return made(pln_json_new_bool(false), value);
    if (take_word(p, "nan"))
        return made(pln_json_new_real(NAN, false), value);
    return take_word(p, "null") ? PLN_OK : read_number(p, value);
}

static pln_status read_text(parser *p, pln_json **value) {
    skip_space(p);
    if (p->at == p->size)
        return pln_fail(PLN_ERROR_FORMAT, "invalid JSON: the text is empty");
    PLN_TRY(read_value(p, 0, value));
    skip_space(p);
    return p->at == p->size ? PLN_OK : refuse(p, "text after the end");
}

pln_status pln_json_parse(const char *text, size_t size, const char *name, pln_json **value) {
    *value = NULL;
    PLN_TRY(pln_json_count(text, size, name, &(pln_json_tally){0}));
    bool has_mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0;
    parser p = {.text = text, .size = size, .at = has_mark ? 3 : 0};
    pln_status status = read_text(&p, value);
    pln_bytes_free(&p.scratch);
    if (status != PLN_OK) {
        pln_json_free(*value);
        *value = NULL;
    }
    return pln_in_context(status, name);
}

pln_status pln_json_parse_object(const char *text, size_t size, const char *name,
                                 pln_json **object) {
    pln_status status = pln_json_parse(text, size, name, object);
    if (status != PLN_OK || pln_json_is(*object, PLN_JSON_OBJECT))
        return status;
    pln_json_free(*object);
    *object = NULL;
    return pln_fail(PLN_ERROR_FORMAT, "%s: the JSON is not an object", name);
}

pln_status pln_json_read_object(const char *path, size_t limit, pln_json **object) {
    *object = NULL;
    pln_bytes text = {0};
    pln_status status = pln_file_read_text(path, limit, &text);
    if (status == PLN_OK)
        status = pln_json_parse_object(text.data, text.size, path, object);
    pln_bytes_free(&text);
    return status;
}

/* Reading calls by a field of a response template, as transformers defines those: a content parser
 * makes a value of the block, and a transform puts that and the opening's groups in a call's shape.
 */
#include "text/reply/calls.h"

#include "text/grammar/keywords.h"

typedef struct content_reader {
    const pln_call_block *block;
    pln_json_writer *out;
} content_reader;

typedef pln_status content_parser(const content_reader *c, pln_range text, const pln_json *args);

static content_parser read_text, read_number, read_bool, read_json, read_xml, read_lines;

static content_parser *parser_named(const char *name) {
    static const struct {
        const char *name;
        content_parser *parser;
    } parsers[] = {{"text", read_text},     {"int", read_number}, {"float", read_number},
                   {"bool", read_bool},     {"json", read_json},  {"xml-inline", read_xml},
                   {"kv-lines", read_lines}};
    for (size_t i = 0; i < sizeof parsers / sizeof *parsers; i++)
        if (strcmp(name ? name : "text", parsers[i].name) == 0)
            return parsers[i].parser;
    return NULL;
}

static pln_range stripped(const content_reader *c, pln_range range, const pln_json *args) {
    if (!pln_strips(args))
        return range;
    const pln_substring whole = pln_transcript_text(c->block->transcript, range);
    const pln_substring inner = pln_without_space(whole);
    range.begin += (size_t)(inner.data - whole.data);
    return (pln_range){range.begin, range.begin + inner.length};
}

static pln_substring text_of(const content_reader *c, pln_range range) {
    return pln_transcript_text(c->block->transcript, range);
}

static pln_status read_text(const content_reader *c, pln_range text, const pln_json *args) {
    const pln_substring kept = text_of(c, stripped(c, text, args));
    pln_json_put_string(c->out, NULL, kept.data, kept.length);
    return PLN_OK;
}

static pln_status read_number(const content_reader *c, pln_range text, const pln_json *args) {
    return pln_put_bare_value(c->out, text_of(c, stripped(c, text, args)), PLN_TYPE_NUMBER);
}

static pln_status read_bool(const content_reader *c, pln_range text, const pln_json *args) {
    const pln_substring word = text_of(c, stripped(c, text, args));
    pln_json_put_bool(c->out, NULL,
                      (word.length == 1 && word.data[0] == '1') ||
                          (word.length == 4 && strncasecmp(word.data, "true", 4) == 0));
    return PLN_OK;
}

static pln_status read_json(const content_reader *c, pln_range text, const pln_json *args) {
    pln_json_writer value = {0};
    pln_value_reader r = {.transcript = c->block->transcript, .rest = text, .out = &value};
    const pln_json *quotes = pln_json_array(args, "string_delims");
    for (size_t i = 0; i < pln_json_length(quotes); i++)
        for (size_t side = 0; side < 2; side++)
            r.quotes[i][side] = pln_json_as_text(pln_json_at(pln_json_at(quotes, i), side));
    pln_status status = pln_read_value(&r);
    if (status == PLN_OK && !pln_reader_is_done(&r))
        status = pln_unreadable();
    if (status == PLN_OK)
        pln_json_put_written(c->out, NULL, value.text.data, value.text.size);
    pln_bytes_free(&value.text);
    if (status == PLN_ERROR_FORMAT && pln_json_is_true(pln_json_get(args, "allow_non_json")))
        return read_text(c, text, args);
    return status;
}

static pln_status read_member_value(const content_reader *c, pln_range text, const pln_json *args) {
    const pln_json *inner = pln_json_object(args, "value_parser");
    if (inner)
        return parser_named(pln_json_string(inner, "name"))(c, text, pln_json_get(inner, "args"));
    pln_json_put_string(c->out, NULL, text_of(c, text).data, text.end - text.begin);
    return PLN_OK;
}

typedef struct tag {
    pln_range key, value;
} tag;

static pln_status find_tags(const content_reader *c, pln_anchor *pattern, pln_range text,
                            pln_bytes *tags) {
    for (pln_search search = {text, text.begin, false};;) {
        pln_sighting sighting;
        pln_range where;
        tag found = {0};
        PLN_TRY(pln_anchor_find(pattern, c->block->transcript, search, &sighting, &where));
        if (sighting == PLN_SIGHTING_NONE || where.end == search.from)
            return PLN_OK;
        pln_anchor_group(pattern, "value", &found.value);
        if (!pln_anchor_group(pattern, "key", &found.key))
            return pln_unreadable();
        PLN_TRY(pln_bytes_append(tags, &found, sizeof found));
        search.from = where.end;
    }
}

static bool have_one_key(const content_reader *c, tag a, tag b) {
    const pln_substring x = text_of(c, a.key), y = text_of(c, b.key);
    return x.length == y.length && pln_substring_starts_with(x, y);
}

/* Writes the tag at `index`: with those that repeat its key, as a list, if they are to be merged.
 */
static pln_status put_tag(const content_reader *c, const tag *tags, size_t count, size_t index,
                          const pln_json *args) {
    size_t repeats = 0;
    for (size_t i = 0; i < count && pln_json_is_true(pln_json_get(args, "merge_duplicates")); i++) {
        if (i < index && have_one_key(c, tags[i], tags[index]))
            return PLN_OK;
        repeats += i > index && have_one_key(c, tags[i], tags[index]);
    }
    pln_put_key(c->out, text_of(c, tags[index].key));
    if (repeats == 0)
        return read_member_value(c, tags[index].value, args);
    pln_json_open_array(c->out, NULL);
    for (size_t i = index; i < count; i++)
        if (have_one_key(c, tags[i], tags[index]))
            PLN_TRY(read_member_value(c, tags[i].value, args));
    pln_json_close_array(c->out);
    return PLN_OK;
}

static pln_status read_xml(const content_reader *c, pln_range text, const pln_json *args) {
    pln_anchor pattern = {0};
    pln_bytes tags = {0};
    pln_status status = pln_anchor_from_pattern(&pattern, pln_json_string(args, "tag_pattern"));
    if (status == PLN_OK)
        status = find_tags(c, &pattern, text, &tags);
    pln_json_open_object(c->out, NULL);
    for (size_t i = 0; status == PLN_OK && i < tags.size / sizeof(tag); i++)
        status = put_tag(c, (const tag *)tags.data, tags.size / sizeof(tag), i, args);
    pln_json_close_object(c->out);
    pln_anchor_free(&pattern);
    pln_bytes_free(&tags);
    return status;
}

static pln_substring separator(const pln_json *args, const char *key, const char *usual) {
    const char *given = pln_json_string(args, key);
    return pln_substring_of(given && *given ? given : usual);
}

static pln_status read_lines(const content_reader *c, pln_range text, const pln_json *args) {
    const pln_substring line_end = separator(args, "line_sep", "\n"),
                        colon = separator(args, "kv_sep", ":");
    pln_json_open_object(c->out, NULL);
    while (text.begin < text.end) {
        const pln_range line = {text.begin,
                                pln_transcript_find(c->block->transcript, text, line_end)};
        const size_t split = pln_transcript_find(c->block->transcript, line, colon);
        text.begin = line.end + line_end.length;
        if (split == line.end)
            continue;
        pln_put_key(c->out, text_of(c, stripped(c, (pln_range){line.begin, split}, args)));
        PLN_TRY(read_member_value(c, stripped(c, (pln_range){split + colon.length, line.end}, args),
                                  args));
    }
    pln_json_close_object(c->out);
    return PLN_OK;
}

/* What "{content.name}" and its like can name. */
typedef struct scope {
    const pln_call_block *block;
    const pln_json *value;
    bool is_unpacked; /* its members are the names, rather than "content" */
} scope;

/* Takes the path with its dots turned into NULs, and one more at its end. */
static pln_status put_named(const scope *s, const char *path, pln_json_writer *out) {
    const pln_json *value = s->value;
    pln_range group;
    if (!s->is_unpacked && strcmp(path, "content") == 0) {
        path += sizeof "content";
    } else if (!s->is_unpacked || !pln_json_has(value, path)) {
        if (!pln_anchor_group(s->block->open, path, &group))
            return pln_unreadable();
        pln_json_put_string(out, NULL, pln_transcript_text(s->block->transcript, group).data,
                            group.end - group.begin);
        return PLN_OK;
    }
    for (; *path; path += strlen(path) + 1) {
        if (!pln_json_has(value, path))
            return pln_unreadable();
        value = pln_json_get(value, path);
    }
    pln_json_put_value(out, NULL, value);
    return PLN_OK;
}

static pln_status transform(const scope *s, const pln_json *shape, pln_json_writer *out) {
    const char *text = pln_json_as_text(shape);
    const size_t length = pln_json_text_size(shape);
    char path[128] = {0};
    if (length > 2 && length < sizeof path && text[0] == '{' && text[length - 1] == '}') {
        for (size_t i = 0; i < length - 2; i++)
            path[i] = text[i + 1] == '.' ? 0 : text[i + 1];
        return put_named(s, path, out);
    }
    const bool is_object = pln_json_is(shape, PLN_JSON_OBJECT);
    if (!is_object && !pln_json_is(shape, PLN_JSON_ARRAY)) {
        pln_json_put_value(out, NULL, shape);
        return PLN_OK;
    }
    (is_object ? pln_json_open_object : pln_json_open_array)(out, NULL);
    for (size_t i = 0; i < pln_json_member_count(shape) + pln_json_length(shape); i++) {
        if (is_object)
            pln_put_key(out, pln_substring_of(pln_json_key_at(shape, i)));
        PLN_TRY(transform(s, pln_json_at(shape, i), out));
    }
    (is_object ? pln_json_close_object : pln_json_close_array)(out);
    return PLN_OK;
}

static pln_status put_transformed(const pln_call_block *block, const pln_json *field,
                                  const pln_json *content, pln_json_writer *out) {
    const pln_json *shape = pln_json_get(field, "transform");
    if (!shape) {
        pln_json_put_value(out, NULL, content);
        return PLN_OK;
    }
    if (!pln_json_is_true(pln_json_get(field, "transform_each")))
        return transform(&(scope){block, content, false}, shape, out);
    pln_json_open_array(out, NULL);
    for (size_t i = 0; i < pln_json_length(content); i++)
        PLN_TRY(transform(&(scope){block, pln_json_at(content, i), true}, shape, out));
    pln_json_close_array(out);
    return PLN_OK;
}

pln_status pln_read_field(const pln_call_block *block, const pln_json *field,
                          pln_json_writer *out) {
    content_parser *parser = parser_named(pln_json_string(field, "content"));
    /* Only JSON shows by itself that it was not cut short. */
    if (parser != read_json && !block->is_closed &&
        (pln_json_has(field, "close") || pln_json_has(field, "close_pattern")))
        return pln_unreadable();
    pln_json_writer text = {0};
    pln_json *content = NULL;
    pln_status status =
        parser(&(content_reader){block, &text}, block->body, pln_json_get(field, "content_args"));
    if (status == PLN_OK && (status = text.status) == PLN_OK)
        status = pln_json_parse(text.text.data, text.text.size, "a call", &content);
    if (status == PLN_OK)
        status = put_transformed(block, field, content, out);
    pln_json_free(content);
    pln_bytes_free(&text.text);
    return status == PLN_OK ? out->status : status;
}

static pln_status check_parser(const char *name, const pln_json *args) {
    if (!parser_named(name))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "the content parser \"%.80s\" is not supported",
                        name);
    const pln_json *quotes = pln_json_array(args, "string_delims");
    for (size_t i = 0; i < 2 * pln_json_length(quotes); i++)
        if (i / 2 == PLN_MAX_QUOTES ||
            !pln_json_text_size(pln_json_at(pln_json_at(quotes, i / 2), i % 2)))
            return pln_fail(PLN_ERROR_FORMAT, "string_delims must be at most %d pairs of texts",
                            PLN_MAX_QUOTES);
    if (parser_named(name) == read_xml) {
        pln_anchor pattern = {0};
        const char *source = pln_json_string(args, "tag_pattern");
        pln_status status = source ? pln_anchor_from_pattern(&pattern, source)
                                   : pln_fail(PLN_ERROR_FORMAT, "xml-inline needs a tag_pattern");
        pln_anchor_free(&pattern);
        PLN_TRY(status);
    }
    const pln_json *inner = pln_json_object(args, "value_parser");
    return inner ? check_parser(pln_json_string(inner, "name"), pln_json_get(inner, "args"))
                 : PLN_OK;
}

pln_status pln_check_field(const pln_json *field) {
    static const char *const keys[] = {
        "open",    "open_pattern", "close",    "close_pattern", "content",        "content_args",
        "repeats", "join",         "optional", "transform",     "transform_each", NULL};
    for (size_t i = 0; i < pln_json_member_count(field); i++) {
        const char *const *key = keys;
        while (*key && strcmp(*key, pln_json_key_at(field, i)) != 0)
            key++;
        if (!*key)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "the key \"%.80s\" is not supported",
                            pln_json_key_at(field, i));
    }
    return check_parser(pln_json_string(field, "content"), pln_json_get(field, "content_args"));
}

#include "text/reply/regions.h"

#include "text/reply/calls.h"

#include <stdio.h>

enum { MAX_TEXTS = 16 };

void pln_regions_free(pln_regions *regions) {
    for (size_t i = 0; i < PLN_MAX_REGIONS; i++) {
        pln_anchor_free(&regions->all[i].open);
        pln_anchor_free(&regions->all[i].close);
    }
    pln_anchor_free(&regions->turn_start);
}

static pln_status make_anchor(pln_anchor *anchor, const char *pattern, const char *text) {
    return pattern ? pln_anchor_from_pattern(anchor, pattern)
                   : pln_anchor_from_texts(anchor, &text, text != NULL);
}

static pln_status from_dialect(pln_regions *regions, const pln_reply_setup *setup) {
    const pln_reasoning_style *style = &setup->style;
    const pln_dialect *dialect = setup->dialect;
    pln_region *text = &regions->all[0], *reasoning = &regions->all[1], *calls = &regions->all[2];
    regions->count = 3;
    text->role = PLN_REGION_TEXT;
    reasoning->role = PLN_REGION_REASONING;
    calls->role = PLN_REGION_CALLS;
    PLN_TRY(make_anchor(&text->close, style->skipped_pattern, NULL));
    PLN_TRY(make_anchor(&reasoning->open, style->open_pattern, style->open));
    PLN_TRY(make_anchor(&reasoning->close, NULL, style->close));
    if (!dialect || !setup->may_call)
        return PLN_OK;
    calls->ends_at_next = !dialect->close && !dialect->close_pattern;
    PLN_TRY(make_anchor(&calls->open, dialect->open_pattern, dialect->open));
    return make_anchor(&calls->close, dialect->close_pattern,
                       calls->ends_at_next ? dialect->open : dialect->close);
}

/* From KEY, which is a text or a list of texts, or from KEY_pattern. */
static pln_status read_anchor(pln_anchor *anchor, const pln_json *object, const char *key) {
    char pattern_key[32];
    (void)snprintf(pattern_key, sizeof pattern_key, "%s_pattern", key);
    const char *pattern = NULL, *texts[MAX_TEXTS];
    PLN_TRY(pln_json_get_string(object, pattern_key, &pattern));
    const pln_json *given = pln_json_get(object, key);
    if (pattern || !given)
        return pln_in_context(make_anchor(anchor, pattern, NULL), pattern_key);
    const bool is_list = pln_json_is(given, PLN_JSON_ARRAY);
    const size_t count = is_list ? pln_json_length(given) : 1;
    for (size_t i = 0; i < count; i++)
        if (i == MAX_TEXTS ||
            !(texts[i] = pln_json_as_text(is_list ? pln_json_at(given, i) : given)))
            return pln_fail(PLN_ERROR_FORMAT, "%s must be a text, or a list of at most %d", key,
                            MAX_TEXTS);
    return pln_anchor_from_texts(anchor, texts, count);
}

static pln_region_role role_of(const char *name) {
    if (strcmp(name, "thinking") == 0 || strncmp(name, "reasoning", strlen("reasoning")) == 0)
        return PLN_REGION_REASONING;
    return strcmp(name, "tool_calls") == 0 ? PLN_REGION_CALLS : PLN_REGION_TEXT;
}

static pln_status add_field(pln_regions *regions, const pln_json *field, pln_region_role role) {
    PLN_TRY(pln_check_field(field));
    const bool opens = pln_json_get(field, "open") || pln_json_get(field, "open_pattern");
    if (opens && regions->count == PLN_MAX_REGIONS)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d fields", PLN_MAX_REGIONS);
    pln_region *region = &regions->all[opens ? regions->count++ : 0];
    if (region->field || !pln_json_is(field, PLN_JSON_OBJECT))
        return pln_fail(PLN_ERROR_FORMAT, "a field is an object, and only one may lack an opening");
    if (!opens && role == PLN_REGION_CALLS)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "calls need an opening");
    region->role = role;
    region->field = field;
    PLN_TRY(read_anchor(&region->open, field, "open"));
    return read_anchor(&region->close, field, "close");
}

static pln_status from_template(pln_regions *regions, const pln_reply_setup *setup) {
    const pln_json *template = setup->response_template,
                   *fields = pln_json_object(template, "fields");
    if (pln_json_has(template, "version") &&
        pln_json_as_number(pln_json_get(template, "version")) != 1)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "only version 1 is supported");
    PLN_TRY(read_anchor(&regions->turn_start, template, "start_anchor"));
    if (!regions->turn_start.code || pln_json_member_count(fields) == 0)
        return pln_fail(PLN_ERROR_FORMAT, "it needs a start_anchor and fields");
    regions->count = 1;
    for (size_t i = 0; i < pln_json_member_count(fields); i++) {
        const char *name = pln_json_key_at(fields, i);
        PLN_TRY(pln_in_context(add_field(regions, pln_json_at(fields, i), role_of(name)), name));
    }
    return PLN_OK;
}

/* A constraint writes the dialect, so only that is sure to read it back unchanged. */
pln_status pln_regions_start(pln_regions *regions, const pln_reply_setup *setup) {
    if (!setup->response_template || setup->is_constrained)
        return from_dialect(regions, setup);
    return pln_in_context(from_template(regions, setup), "the checkpoint's response_template");
}

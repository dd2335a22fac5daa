#include "text/reply/anchor.h"

#include "common/arithmetic.h"

#define MAX_PATTERN_BYTES 4096

void pln_anchor_free(pln_anchor *anchor) {
    pcre2_code_free(anchor->code);
    pcre2_match_data_free(anchor->data);
    pcre2_match_context_free(anchor->context);
    *anchor = (pln_anchor){0};
}

static pln_status failure(pln_status status, const char *what, int code) {
    PCRE2_UCHAR reason[128];
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED ||
        pcre2_get_error_message(code, reason, sizeof reason) < 0)
        return pln_out_of_memory();
    return pln_fail(status, "%s: %s", what, (const char *)reason);
}

pln_status pln_anchor_from_pattern(pln_anchor *anchor, const char *pattern) {
    if (strlen(pattern) > MAX_PATTERN_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "a pattern is longer than %d bytes", MAX_PATTERN_BYTES);
    int code;
    PCRE2_SIZE offset;
    const uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_DOTALL | PCRE2_NEVER_BACKSLASH_C;
    anchor->code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
    if (!anchor->code)
        return failure(PLN_ERROR_FORMAT, "a pattern does not compile", code);
    anchor->data = pcre2_match_data_create_from_pattern(anchor->code, NULL);
    anchor->context = pcre2_match_context_create(NULL);
    return anchor->data && anchor->context ? PLN_OK : pln_out_of_memory();
}

static pln_status append_alternative(pln_bytes *pattern, const char *text) {
    if (pattern->size > 0)
        PLN_TRY(pln_bytes_append_byte(pattern, '|'));
    for (; *text; text++) {
        if (strchr("\\^$.[]|()?*+{}", *text))
            PLN_TRY(pln_bytes_append_byte(pattern, '\\'));
        PLN_TRY(pln_bytes_append_byte(pattern, *text));
    }
    return PLN_OK;
}

static pln_status append_longest_first(pln_bytes *pattern, const char *const *texts, size_t count) {
    for (size_t length = SIZE_MAX, shorter; length > 0; length = shorter) {
        shorter = 0;
        for (size_t i = 0; i < count; i++)
            if (strlen(texts[i]) == length)
                PLN_TRY(append_alternative(pattern, texts[i]));
            else if (strlen(texts[i]) < length)
                shorter = pln_max(shorter, strlen(texts[i]));
    }
    return PLN_OK;
}

pln_status pln_anchor_from_texts(pln_anchor *anchor, const char *const *texts, size_t count) {
    pln_bytes pattern = {0};
    pln_status status = append_longest_first(&pattern, texts, count);
    if (status == PLN_OK && pattern.size > 0)
        status = pln_anchor_from_pattern(anchor, pattern.data);
    pln_bytes_free(&pattern);
    return status;
}

static pln_range group_at(const pln_anchor *anchor, size_t number) {
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(anchor->data) + 2 * number;
    return (pln_range){anchor->base + bounds[0], anchor->base + pln_max(bounds[0], bounds[1])};
}

pln_status pln_anchor_find(pln_anchor *anchor, const pln_transcript *transcript, pln_search search,
                           pln_sighting *sighting, pln_range *where) {
    const pln_substring text = pln_transcript_text(transcript, search.text);
    const uint32_t options = PCRE2_NO_UTF_CHECK | (search.may_grow ? PCRE2_PARTIAL_HARD : 0);
    *sighting = PLN_SIGHTING_NONE;
    anchor->base = search.text.begin;
    for (size_t from = search.from - anchor->base; anchor->code;) {
        /* Room to backtrack over the text a few times, and no more. */
        const uint64_t steps = 100000 + 16 * (uint64_t)(text.length - from);
        pcre2_set_match_limit(anchor->context, (uint32_t)pln_min(steps, UINT32_MAX));
        const int code = pcre2_match(anchor->code, (PCRE2_SPTR)text.data, text.length, from,
                                     options, anchor->data, anchor->context);
        if (code == PCRE2_ERROR_NOMATCH)
            break;
        if (code < 0 && code != PCRE2_ERROR_PARTIAL)
            return failure(PLN_ERROR_LIMIT, "a pattern for the reply failed", code);
        *where = group_at(anchor, 0);
        if (where->begin < anchor->base + from)
            return pln_fail(PLN_ERROR_FORMAT, "a pattern for the reply matches backwards");
        if (code < 0 || pln_transcript_is_genuine(transcript, *where)) {
            *sighting = code < 0 ? PLN_SIGHTING_PARTIAL : PLN_SIGHTING_WHOLE;
            break;
        }
        from = where->begin - anchor->base;
        pln_substring_next(text, &from);
    }
    return PLN_OK;
}

bool pln_anchor_group(const pln_anchor *anchor, const char *name, pln_range *where) {
    int number =
        anchor->code ? pcre2_substring_number_from_name(anchor->code, (PCRE2_SPTR)name) : -1;
    PCRE2_SIZE length;
    if (number < 0 || pcre2_substring_length_bynumber(anchor->data, (uint32_t)number, &length) != 0)
        return false;
    *where = group_at(anchor, (size_t)number);
    return true;
}

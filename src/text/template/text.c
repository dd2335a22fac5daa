#include "text/template/text.h"

#include <utf8proc.h>

/* Scanning or copying this many bytes counts as one step. */
enum { BYTES_A_STEP = 16 };

jinja_string pln_jinja_import(jinja_run *run, const char *bytes, size_t length, bool foreign) {
    char *copy = pln_jinja_allocate(run, length, 1);
    bool *flags = foreign ? pln_jinja_allocate(run, length, sizeof *flags) : NULL;
    if (!copy || run->status)
        return string_of("");
    for (size_t at = 0; at < length;) {
        int32_t c;
        utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)bytes + at, (utf8proc_ssize_t)(length - at), &c);
        if (size <= 0) {
            pln_jinja_fail(run, PLN_ERROR_FORMAT, "invalid UTF-8 at byte %zu", at);
            return string_of("");
        }
        at += (size_t)size;
    }
    memcpy(copy, bytes, length);
    if (flags)
        memset(flags, true, length);
    return (jinja_string){copy, flags, length, NULL};
}

/* Old storage stays valid, so strings taken from the text earlier do too. */
static void *moved(jinja_run *run, const void *old, size_t length, size_t capacity) {
    void *fresh = pln_jinja_allocate(run, capacity, 1);
    if (fresh && old)
        memcpy(fresh, old, length);
    return fresh;
}

void pln_jinja_append(jinja_run *run, jinja_text *text, jinja_string s) {
    if (!s.length || !pln_jinja_spend(run, s.length / BYTES_A_STEP))
        return;
    jinja_text grown = *text;
    if (s.length > text->capacity - text->length) {
        grown.capacity = 2 * text->length + s.length + 32;
        grown.bytes = moved(run, text->bytes, text->length, grown.capacity);
    }
    if (text->foreign ? grown.bytes != text->bytes : s.foreign != NULL)
        grown.foreign = moved(run, text->foreign, text->length, grown.capacity);
    if (run->status || !grown.bytes)
        return;
    memcpy(grown.bytes + grown.length, s.bytes, s.length);
    if (s.foreign && grown.foreign)
        memcpy(grown.foreign + grown.length, s.foreign, s.length);
    grown.length += s.length;
    *text = grown;
}

void pln_jinja_append_character(jinja_run *run, jinja_text *text, int32_t c, bool foreign) {
    static const bool flags[4] = {true, true, true, true};
    uint8_t bytes[4];
    size_t length = (size_t)utf8proc_encode_char(c, bytes);
    pln_jinja_append(run, text,
                     (jinja_string){(char *)bytes, foreign ? flags : NULL, length, NULL});
}

/* Templates gather a conversation with `ns.text = ns.text + more`. Growing the left side in place,
 * when nothing has been added to it yet, keeps that linear. */
jinja_string pln_jinja_concatenate(jinja_run *run, jinja_string left, jinja_string right) {
    jinja_text *text = left.growing;
    if (!text || text->length != left.length) {
        text = pln_jinja_allocate(run, 1, sizeof *text);
        if (!text)
            return string_of("");
        pln_jinja_append(run, text, left);
    }
    pln_jinja_append(run, text, right);
    jinja_string sum = finished(text);
    sum.growing = text;
    return sum;
}

static bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

int32_t pln_jinja_next_character(jinja_string s, size_t *at) {
    int32_t c = 0;
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)s.bytes + *at, (utf8proc_ssize_t)(s.length - *at), &c);
    *at += size > 0 ? (size_t)size : 1;
    return c;
}

int32_t pln_jinja_previous_character(jinja_string s, size_t *at) {
    do
        --*at;
    while (*at && continues_character(s.bytes[*at]));
    size_t start = *at;
    return pln_jinja_next_character(s, &start);
}

size_t pln_jinja_count_characters(jinja_run *run, jinja_string s) {
    size_t count = 0;
    for (size_t at = 0; at < s.length; at++)
        count += !continues_character(s.bytes[at]);
    pln_jinja_spend(run, s.length / BYTES_A_STEP);
    return count;
}

size_t pln_jinja_character_offset(jinja_run *run, jinja_string s, size_t index) {
    size_t at = 0;
    while (at < s.length && (continues_character(s.bytes[at]) || index-- > 0))
        at++;
    pln_jinja_spend(run, at / BYTES_A_STEP);
    return at;
}

bool pln_jinja_is_space(int32_t c) {
    if (c < 0x80)
        return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ');
    utf8proc_category_t category = utf8proc_category(c);
    return c == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool matches_at(jinja_run *run, jinja_string s, size_t at, jinja_string part) {
    if (at % BYTES_A_STEP == 0)
        pln_jinja_spend(run, 1);
    if (part.length && s.bytes[at] != part.bytes[0])
        return false;
    return pln_jinja_spend(run, 1 + part.length / BYTES_A_STEP) && holds_at(s, at, part);
}

size_t pln_jinja_find(jinja_run *run, jinja_string s, jinja_string part, size_t from) {
    for (size_t at = from; at + part.length <= s.length && !run->status; at++) {
        if (matches_at(run, s, at, part))
            return at;
    }
    return JINJA_NOT_FOUND;
}

size_t pln_jinja_find_last(jinja_run *run, jinja_string s, jinja_string part) {
    for (size_t end = s.length + 1; end-- > part.length && !run->status;) {
        if (matches_at(run, s, end - part.length, part))
            return end - part.length;
    }
    return JINJA_NOT_FOUND;
}

static bool is_among(jinja_run *run, int32_t c, const jinja_string *characters) {
    if (!pln_jinja_spend(run, 1))
        return false;
    if (!characters)
        return pln_jinja_is_space(c);
    for (size_t at = 0; at < characters->length && pln_jinja_spend(run, 1);) {
        if (pln_jinja_next_character(*characters, &at) == c)
            return true;
    }
    return false;
}

jinja_string pln_jinja_strip(jinja_run *run, jinja_string s, jinja_side sides,
                             const jinja_string *characters) {
    size_t begin = 0, end = s.length;
    for (size_t at = begin; (sides & JINJA_LEFT) && at < end; begin = at) {
        if (!is_among(run, pln_jinja_next_character(s, &at), characters))
            break;
    }
    for (size_t at = end; (sides & JINJA_RIGHT) && at > begin; end = at) {
        if (!is_among(run, pln_jinja_previous_character(s, &at), characters))
            break;
    }
    return substring(s, begin, end);
}

jinja_string pln_jinja_escape(jinja_run *run, jinja_string s) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    jinja_text text = {0};
    for (size_t at = 0; at < s.length && pln_jinja_spend(run, 1); at++) {
        const char *found = memchr(special, s.bytes[at], sizeof special - 1);
        pln_jinja_append(run, &text,
                         found ? string_of(entities[found - special]) : substring(s, at, at + 1));
    }
    return finished(&text);
}

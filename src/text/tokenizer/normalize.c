#include "text/tokenizer/normalize.h"

#include "text/tokenizer/charsmap.h"

#include <stdlib.h>

#define MAX_DECOMPOSITION 32 /* U+FDFA, the longest, has 18 characters */
#define MAX_GROWTH 64
#define DOTTED_CAPITAL_I 0x130

pln_status pln_affix_set(pln_affix *affix, const char *text) {
    size_t length = strlen(text);
    if (pln_substring_valid_length(pln_substring_of(text)) < length)
        return pln_fail(PLN_ERROR_FORMAT, "a prefix or replacement is not valid UTF-8");
    if (length > PLN_MAX_AFFIX_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "a prefix or replacement is longer than %d bytes",
                        PLN_MAX_AFFIX_BYTES);
    memcpy(affix->text, text, length + 1);
    return PLN_OK;
}

pln_status pln_check_growth(size_t original, size_t grown) {
    if (grown / MAX_GROWTH <= original + MAX_GROWTH)
        return PLN_OK;
    return pln_fail(PLN_ERROR_LIMIT, "the tokenizer makes the text over %d times as long",
                    MAX_GROWTH);
}

static int combining_class(int32_t character) {
    return utf8proc_get_property(character)->combining_class;
}

/* A stable counting sort. utf8proc's own ordering takes quadratic time on a long run. */
static pln_status sort_marks(int32_t *marks, size_t count) {
    int32_t *copy = malloc(count * sizeof *copy);
    if (!copy)
        return pln_out_of_memory();
    memcpy(copy, marks, count * sizeof *copy);
    size_t starts[257] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(copy[i]) + 1]++;
    for (int i = 1; i < 257; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        marks[starts[combining_class(copy[i])]++] = copy[i];
    free(copy);
    return PLN_OK;
}

static pln_status order_canonically(int32_t *characters, size_t count) {
    for (size_t begin = 0; begin < count; begin++) {
        size_t end = begin;
        while (end < count && combining_class(characters[end]) != 0)
            end++;
        if (end - begin > 1)
            PLN_TRY(sort_marks(characters + begin, end - begin));
        begin = end;
    }
    return PLN_OK;
}

static void swap_for(int32_t *characters, utf8proc_ssize_t count, int32_t from, int32_t to) {
    for (utf8proc_ssize_t i = 0; i < count; i++)
        if (characters[i] == from)
            characters[i] = to;
}

/* utf8proc 2.8 swallows the vowel U+11A7 after a Hangul syllable, so a surrogate, which no text
 * holds, takes its place meanwhile. */
static utf8proc_ssize_t compose(int32_t *characters, utf8proc_ssize_t count) {
    swap_for(characters, count, 0x11A7, 0xD800);
    count = utf8proc_normalize_utf32(characters, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    swap_for(characters, count, 0xD800, 0x11A7);
    return count;
}

static bool is_ascii(pln_substring text) {
    char any = 0;
    for (size_t i = 0; i < text.length; i++)
        any |= text.data[i];
    return !(any & 0x80);
}

static pln_status to_unicode_form(pln_normalize_kind form, pln_substring text, pln_bytes *scratch,
                                  pln_bytes *out) {
    if (is_ascii(text))
        return pln_substring_append(out, text);
    utf8proc_option_t options = UTF8PROC_DECOMPOSE;
    if (form == PLN_NORMALIZE_NFKC || form == PLN_NORMALIZE_NFKD)
        options |= UTF8PROC_COMPAT;
    scratch->size = 0;
    for (size_t at = 0; at < text.length;) {
        int32_t parts[MAX_DECOMPOSITION];
        utf8proc_ssize_t count = utf8proc_decompose_char(pln_substring_next(text, &at), parts,
                                                         MAX_DECOMPOSITION, options, NULL);
        PLN_TRY(pln_bytes_append(scratch, parts, (size_t)count * sizeof *parts));
    }
    int32_t *characters = (int32_t *)scratch->data;
    utf8proc_ssize_t count = (utf8proc_ssize_t)(scratch->size / sizeof *characters);
    PLN_TRY(order_canonically(characters, (size_t)count));
    if (form == PLN_NORMALIZE_NFC || form == PLN_NORMALIZE_NFKC)
        count = compose(characters, count);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        PLN_TRY(pln_append_character(out, characters[i]));
    return PLN_OK;
}

static bool is_ideograph(int32_t character) {
    static const int32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                        {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                        {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks && character >= blocks[i][0]; i++)
        if (character <= blocks[i][1])
            return true;
    return false;
}

static bool is_unwanted(int32_t character) {
    if (character == '\t' || character == '\n' || character == '\r')
        return false;
    return character == 0xFFFD || utf8proc_category(character) >= UTF8PROC_CATEGORY_CC;
}

static bool is_mark(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

static pln_status map_character(pln_normalize_kind kind, int32_t character, pln_bytes *out) {
    switch (kind) {
    case PLN_NORMALIZE_LOWERCASE:
        PLN_TRY(pln_append_character(out, utf8proc_tolower(character)));
        return character == DOTTED_CAPITAL_I ? pln_append_character(out, 0x307) : PLN_OK;
    case PLN_NORMALIZE_DROP_MARKS:
        return is_mark(character) ? PLN_OK : pln_append_character(out, character);
    case PLN_NORMALIZE_DROP_NONSPACING_MARKS:
        if (utf8proc_category(character) == UTF8PROC_CATEGORY_MN)
            return PLN_OK;
        return pln_append_character(out, character);
    case PLN_NORMALIZE_CLEAN:
        if (is_unwanted(character))
            return PLN_OK;
        return pln_append_character(out, pln_is_white_space(character) ? ' ' : character);
    default:
        if (!is_ideograph(character))
            return pln_append_character(out, character);
        PLN_TRY(pln_append_character(out, ' '));
        PLN_TRY(pln_append_character(out, character));
        return pln_append_character(out, ' ');
    }
}

static pln_substring stripped(pln_substring text, bool left) {
    size_t begin = 0, end = text.length;
    for (size_t at = begin; left && at < end && pln_is_white_space(pln_substring_next(text, &at));)
        begin = at;
    for (size_t at = end; !left && at > 0 && pln_is_white_space(pln_substring_previous(text, &at));)
        end = at;
    return pln_substring_cut(text, begin, end);
}

static pln_status replace(const pln_normalize_step *step, pln_matcher *matcher, pln_substring text,
                          pln_bytes *out) {
    pln_scan scan = {.pattern = step->pattern, .matcher = matcher, .text = text};
    for (;;) {
        PLN_TRY(pln_scan_next(&scan));
        if (scan.done)
            return PLN_OK;
        pln_substring kept = pln_substring_cut(text, scan.segment.begin, scan.segment.end);
        PLN_TRY(
            pln_substring_append(out, scan.is_match ? pln_substring_of(step->affix.text) : kept));
    }
}

static pln_status apply(const pln_normalize_step *step, pln_normalize_scratch *scratch,
                        pln_substring text, pln_bytes *out) {
    switch (step->kind) {
    case PLN_NORMALIZE_NFC:
    case PLN_NORMALIZE_NFD:
    case PLN_NORMALIZE_NFKC:
    case PLN_NORMALIZE_NFKD:
        return to_unicode_form(step->kind, text, &scratch->characters, out);
    case PLN_NORMALIZE_STRIP_LEFT:
    case PLN_NORMALIZE_STRIP_RIGHT:
        return pln_substring_append(out, stripped(text, step->kind == PLN_NORMALIZE_STRIP_LEFT));
    case PLN_NORMALIZE_PREPEND:
        PLN_TRY(pln_substring_append(out, pln_substring_of(step->affix.text)));
        return pln_substring_append(out, text);
    case PLN_NORMALIZE_REPLACE:
        return replace(step, &scratch->matcher, text, out);
    case PLN_NORMALIZE_CHARSMAP:
        return pln_charsmap_apply(&step->charsmap, text, out);
    default:
        for (size_t at = 0; at < text.length;)
            PLN_TRY(map_character(step->kind, pln_substring_next(text, &at), out));
        return PLN_OK;
    }
}

pln_status pln_normalize_text(const pln_normalizer *normalizer, pln_normalize_scratch *scratch,
                              pln_substring *text) {
    size_t original = text->length;
    for (int i = 0; i < normalizer->count && text->length > 0; i++) {
        pln_bytes *out = &scratch->texts[i % 2];
        out->size = 0;
        PLN_TRY(apply(&normalizer->steps[i], scratch, *text, out));
        PLN_TRY(pln_check_growth(original, out->size));
        scratch->work += text->length + out->size;
        *text = pln_substring_of_buffer(out);
    }
    return PLN_OK;
}

void pln_normalize_scratch_free(pln_normalize_scratch *scratch) {
    pln_bytes_free(&scratch->texts[0]);
    pln_bytes_free(&scratch->texts[1]);
    pln_bytes_free(&scratch->characters);
    pln_matcher_free(&scratch->matcher);
}

static void free_step(pln_normalize_step *step) {
    pln_pattern_free(step->pattern);
    pln_bytes_free(&step->charsmap);
}

pln_status pln_normalizer_add(pln_normalizer *normalizer, pln_normalize_step step) {
    if (normalizer->count == PLN_MAX_STEPS) {
        free_step(&step);
        return pln_fail(PLN_ERROR_LIMIT, "the normalizer has more than %d steps", PLN_MAX_STEPS);
    }
    normalizer->steps[normalizer->count++] = step;
    return step.kind == PLN_NORMALIZE_CHARSMAP ? pln_charsmap_check(&step.charsmap) : PLN_OK;
}

pln_status pln_normalizer_add_bert(pln_normalizer *normalizer, bool clean, bool space_ideographs,
                                   bool strip_accents, bool lowercase) {
    const struct {
        bool wanted;
        pln_normalize_kind kind;
    } steps[] = {{clean, PLN_NORMALIZE_CLEAN},
                 {space_ideographs, PLN_NORMALIZE_SPACE_IDEOGRAPHS},
                 {strip_accents, PLN_NORMALIZE_NFD},
                 {strip_accents, PLN_NORMALIZE_DROP_NONSPACING_MARKS},
                 {lowercase, PLN_NORMALIZE_LOWERCASE}};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        if (steps[i].wanted)
            PLN_TRY(pln_normalizer_add(normalizer, (pln_normalize_step){.kind = steps[i].kind}));
    return PLN_OK;
}

void pln_normalizer_free(pln_normalizer *normalizer) {
    for (int i = 0; i < normalizer->count; i++)
        free_step(&normalizer->steps[i]);
}

#include "text/tokenizer/charsmap.h"

enum { UNIT = 4, MAX_REPLACEMENT_BYTES = 128, MAX_WHOLE_GRAPHEME_BYTES = 5 };

static uint32_t unit_at(const char *bytes, size_t index) {
    const uint8_t *unit = (const uint8_t *)bytes + index * UNIT;
    return unit[0] | (uint32_t)unit[1] << 8 | (uint32_t)unit[2] << 16 | (uint32_t)unit[3] << 24;
}

/* A unit of the trie packs the byte that leads to it, whether a text ends there, and the offset of
 * its children. A child lies at that offset xor its byte, and the text's value at xor 0. */
static bool is_reached_by(uint32_t unit, uint8_t byte) {
    return (unit & 0x800000ffu) == byte;
}

static bool ends_text(uint32_t unit) {
    return unit >> 8 & 1;
}

static uint32_t children_offset(uint32_t unit) {
    return unit >> 10 << (unit >> 9 & 1 ? 8 : 0);
}

static pln_substring replacements_of(const pln_bytes *map) {
    return pln_substring_cut(pln_substring_of_buffer(map), UNIT + (size_t)unit_at(map->data, 0),
                             map->size);
}

pln_status pln_charsmap_check(const pln_bytes *map) {
    size_t trie_size = map->size < UNIT ? 0 : unit_at(map->data, 0);
    if (trie_size == 0 || trie_size % UNIT || trie_size > map->size - UNIT)
        return pln_fail(PLN_ERROR_FORMAT, "the precompiled_charsmap is cut short");
    pln_substring texts = replacements_of(map);
    if (pln_substring_valid_length(texts) < texts.length)
        return pln_fail(PLN_ERROR_FORMAT, "the precompiled_charsmap is not valid UTF-8");
    for (size_t at = 0; at < texts.length; at += strlen(texts.data + at) + 1)
        if (strlen(texts.data + at) > MAX_REPLACEMENT_BYTES)
            return pln_fail(PLN_ERROR_LIMIT, "the precompiled_charsmap has a text of over %d bytes",
                            MAX_REPLACEMENT_BYTES);
    return PLN_OK;
}

/* The replacement for the shortest start of `text` that has one, or NULL. */
static const char *find_replacement(const pln_bytes *map, pln_substring text) {
    const char *trie = map->data + UNIT;
    size_t units = unit_at(map->data, 0) / UNIT, node = children_offset(unit_at(trie, 0));
    for (size_t i = 0; i < text.length && text.data[i]; i++) {
        node ^= (uint8_t)text.data[i];
        if (node >= units || !is_reached_by(unit_at(trie, node), (uint8_t)text.data[i]))
            return NULL;
        uint32_t unit = unit_at(trie, node);
        node ^= children_offset(unit);
        if (!ends_text(unit))
            continue;
        pln_substring texts = replacements_of(map);
        size_t at = node < units ? unit_at(trie, node) & 0x7fffffffu : texts.length;
        return at < texts.length && (texts.data[at] & 0xc0) != 0x80 ? texts.data + at : NULL;
    }
    return NULL;
}

/* As `tokenizers` has it, a short grapheme is looked up whole, and others a character at a time. */
static pln_status append_grapheme(const pln_bytes *map, pln_substring grapheme, pln_bytes *out) {
    const char *whole =
        grapheme.length <= MAX_WHOLE_GRAPHEME_BYTES ? find_replacement(map, grapheme) : NULL;
    if (whole)
        return pln_bytes_append_text(out, whole);
    for (size_t begin = 0, end = 0; begin < grapheme.length; begin = end) {
        pln_substring_next(grapheme, &end);
        pln_substring character = pln_substring_cut(grapheme, begin, end);
        const char *replacement = find_replacement(map, character);
        PLN_TRY(pln_substring_append(out, replacement ? pln_substring_of(replacement) : character));
    }
    return PLN_OK;
}

pln_status pln_charsmap_apply(const pln_bytes *map, pln_substring text, pln_bytes *out) {
    size_t begin = 0;
    int32_t previous = -1, state = 0;
    for (size_t at = 0, next = 0; at < text.length; at = next) {
        int32_t character = pln_substring_next(text, &next);
        if (previous >= 0 && utf8proc_grapheme_break_stateful(previous, character, &state)) {
            PLN_TRY(append_grapheme(map, pln_substring_cut(text, begin, at), out));
            begin = at;
        }
        previous = character;
    }
    return append_grapheme(map, pln_substring_cut(text, begin, text.length), out);
}

#include "text/tokenizer/substring.h"

pln_status pln_substring_replace(pln_bytes *buffer, pln_substring text, pln_substring from,
                                 pln_substring to) {
    const char *found;
    while ((found = memmem(text.data, text.length, from.data, from.length))) {
        size_t before = (size_t)(found - text.data);
        PLN_TRY(pln_bytes_append(buffer, text.data, before));
        PLN_TRY(pln_substring_append(buffer, to));
        text = pln_substring_cut(text, before + from.length, text.length);
    }
    return pln_substring_append(buffer, text);
}

size_t pln_substring_valid_length(pln_substring text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t at = 0;
    while (at < text.length) {
        int32_t character;
        utf8proc_ssize_t size = 1;
        if (bytes[at] >= 0x80)
            size = utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(text.length - at), &character);
        if (size < 0)
            break;
        at += (size_t)size;
    }
    return at;
}

int32_t pln_substring_next(pln_substring text, size_t *at) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    int32_t character = bytes[(*at)++];
    if (character < 0x80)
        return character;
    int following = character < 0xE0 ? 1 : character < 0xF0 ? 2 : 3;
    character &= 0x3F >> following;
    while (following--)
        character = character << 6 | (bytes[(*at)++] & 0x3F);
    return character;
}

int32_t pln_substring_previous(pln_substring text, size_t *at) {
    do
        --*at;
    while ((text.data[*at] & 0xC0) == 0x80);
    size_t start = *at;
    return pln_substring_next(text, &start);
}

pln_status pln_append_character(pln_bytes *buffer, int32_t character) {
    uint8_t bytes[4];
    return pln_bytes_append(buffer, bytes, (size_t)utf8proc_encode_char(character, bytes));
}

bool pln_is_white_space(int32_t character) {
    if (character < 0xA0)
        return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

/* Printable Latin-1 stands for itself. The other bytes (0x00 to 0x20, 0x7F to 0xA0, and 0xAD) take
 * the characters from U+0100 on, in order. */
int32_t pln_byte_to_character(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

int pln_character_to_byte(int32_t character) {
    if (character < 0x100)
        return pln_byte_to_character((uint8_t)character) == character ? character : -1;
    if (character <= 0x120)
        return character - 0x100;
    if (character < 0x143)
        return character - 0x121 + 0x7F;
    return character == 0x143 ? 0xAD : -1;
}

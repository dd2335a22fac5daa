#include "terminal/harmless.h"

#include <stdio.h>
#include <string.h>

#include <utf8proc.h>

typedef struct character {
    size_t size;
    unsigned code; /* its code point, or the byte that starts none */
    bool valid, printable;
} character;

static character first_character(const char *text, size_t size) {
    utf8proc_int32_t code;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)size, &code);
    if (length < 1)
        return (character){1, (unsigned char)text[0], false, false};
    return (character){(size_t)length, (unsigned)code, true,
                       utf8proc_category(code) != UTF8PROC_CATEGORY_CC};
}

size_t cli_make_harmless(const char *text, size_t size, cli_layout layout, char *shown,
                         size_t room) {
    size_t taken = 0, used = 0;
    while (taken < size) {
        character c = first_character(text + taken, size - taken);
        char spelled[8] = "";
        bool is_layout = c.code == '\n' || c.code == '\t';
        if (c.printable || (is_layout && layout == CLI_KEEP_LINES))
            memcpy(spelled, text + taken, c.size);
        else if (c.valid && layout == CLI_ONE_LINE)
            spelled[0] = ' ';
        else if (c.code != '\r') /* nearly always half of a line break */
            (void)snprintf(spelled, sizeof spelled, "\\x%02x", c.code & 0xff);
        size_t length = strlen(spelled);
        if (used + length >= room)
            break;
        memcpy(shown + used, spelled, length);
        used += length;
        taken += c.size;
    }
    shown[used] = '\0';
    return taken;
}

bool cli_is_printable(const char *text) {
    for (size_t at = 0, size = strlen(text); at < size;) {
        character c = first_character(text + at, size - at);
        if (!c.printable)
            return false;
        at += c.size;
    }
    return true;
}

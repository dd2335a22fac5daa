/* Text from a model, a file or a server, made fit for a terminal. */
#ifndef CLI_HARMLESS_H
#define CLI_HARMLESS_H

#include <stdbool.h>
#include <stddef.h>

/* What becomes of control characters: C0, DEL and C1. */
typedef enum cli_layout {
    CLI_KEEP_LINES, /* newlines and tabs stay, and the others are spelled out, as \x1b */
    CLI_ONE_LINE,   /* each becomes a space */
} cli_layout;

/* Copies the whole characters of `text` that fit in `room` bytes with a NUL, and returns how many
 * bytes of it those were. A byte that is not UTF-8 is spelled out. Since no escape sequence can
 * start, none can be split over two calls. */
size_t cli_make_harmless(const char *text, size_t size, cli_layout layout, char *shown,
                         size_t room);

/* Whether the text is UTF-8 with no control character at all. */
bool cli_is_printable(const char *text);

#endif

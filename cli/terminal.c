#include "terminal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_INPUT_BYTES = 256 << 20 };

pln_status cli_text_append(cli_text *text, const char *bytes, size_t size) {
    if (!text->data || size >= text->capacity - text->size) {
        size_t capacity = 2 * text->size + size + 1;
        char *data = realloc(text->data, capacity);
        if (!data) {
            pln_fail(PLN_ERROR_MEMORY, "out of host memory");
            return PLN_ERROR_MEMORY;
        }
        text->data = data;
        text->capacity = capacity;
    }
    memcpy(text->data + text->size, bytes, size);
    text->size += size;
    text->data[text->size] = '\0';
    return PLN_OK;
}

static void drop_byte_order_mark(cli_text *text) {
    if (text->size >= 3 && memcmp(text->data, "\xef\xbb\xbf", 3) == 0) {
        text->size -= 3;
        memmove(text->data, text->data + 3, text->size + 1);
    }
}

pln_status cli_read_input(cli_text *text) {
    pln_status status = cli_text_append(text, "", 0);
    while (!status && !feof(stdin)) {
        char block[1 << 14];
        size_t size = fread(block, 1, sizeof block, stdin);
        if (ferror(stdin))
            return pln_fail(PLN_ERROR_IO, "standard input: %s", strerror(errno));
        if (size > MAX_INPUT_BYTES - text->size)
            return pln_fail(PLN_ERROR_LIMIT, "standard input is longer than %d MiB",
                            MAX_INPUT_BYTES >> 20);
        status = cli_text_append(text, block, size);
    }
    if (status)
        return status;
    if (strncmp(text->data, "\xff\xfe", 2) == 0 || strncmp(text->data, "\xfe\xff", 2) == 0)
        return pln_fail(PLN_ERROR_FORMAT, "standard input is UTF-16: save it as UTF-8");
    drop_byte_order_mark(text);
    return PLN_OK;
}

pln_status cli_tidy_prompt(cli_text *text) {
    if (!text->size)
        return PLN_OK;
    if (memchr(text->data, '\0', text->size))
        return pln_fail(PLN_ERROR_FORMAT, "the input holds a zero byte: it must be UTF-8 text");
    drop_byte_order_mark(text);
    size_t kept = 0;
    for (size_t at = 0; at < text->size; at++) {
        if (text->data[at] != '\r' || text->data[at + 1] != '\n')
            text->data[kept++] = text->data[at];
    }
    text->size = kept - (kept > 0 && text->data[kept - 1] == '\n');
    text->data[text->size] = '\0';
    return PLN_OK;
}

static bool write_all(cli_output *output, const char *bytes, size_t size) {
    while (size && !output->closed && !output->status) {
        ssize_t written = write(STDOUT_FILENO, bytes, size);
        if (written >= 0) {
            bytes += written;
            size -= (size_t)written;
        } else if (errno == EPIPE) {
            output->closed = true;
        } else if (errno != EINTR) {
            output->status = pln_fail(PLN_ERROR_IO, "standard output: %s", strerror(errno));
        }
    }
    return !output->closed && !output->status;
}

/* The bytes in the control character that starts `text`, or 0. U+0080 to U+009F count too: some
 * terminals obey them. */
static size_t control_length(const unsigned char *text, size_t size) {
    if (text[0] == 0xc2 && size > 1 && text[1] < 0xa0)
        return 2;
    return text[0] == 0x7f || (text[0] < ' ' && text[0] != '\n' && text[0] != '\t');
}

bool cli_print(cli_output *output, const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    bool terminal = isatty(STDOUT_FILENO);
    size_t begin = 0;
    for (size_t at = 0; terminal && at < size; at++) {
        size_t length = control_length(bytes + at, size - at);
        if (!length)
            continue;
        write_all(output, text + begin, at - begin);
        at += length - 1;
        begin = at + 1;
        char spelled[8];
        (void)snprintf(spelled, sizeof spelled, "\\x%02x", bytes[at]);
        if (bytes[at] != '\r') /* nearly always half of a line break */
            write_all(output, spelled, strlen(spelled));
    }
    return write_all(output, text + begin, size - begin);
}

enum { ID_BYTES = 16 };

static size_t spell_id(char *text, size_t index, int32_t id) {
    return (size_t)snprintf(text, ID_BYTES, "%s%" PRId32, index ? ", " : "[", id);
}

bool cli_print_ids(cli_output *output, size_t first, const int32_t *ids, size_t count) {
    char text[1 << 12];
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += spell_id(text + size, first + i, ids[i]);
        if (size > sizeof text - ID_BYTES) {
            write_all(output, text, size);
            size = 0;
        }
    }
    return write_all(output, text, size);
}

void cli_end_ids(cli_output *output, size_t count) {
    const char *end = count ? "]\n" : "[]\n";
    write_all(output, end, strlen(end));
}

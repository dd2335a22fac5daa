#include "terminal/terminal.h"

#include "system/output_file.h"
#include "terminal/harmless.h"

#include <errno.h>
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

static pln_status refuse_utf16(const cli_text *text) {
    if (strncmp(text->data, "\xff\xfe", 2) == 0 || strncmp(text->data, "\xfe\xff", 2) == 0)
        return pln_fail(PLN_ERROR_FORMAT, "standard input is UTF-16: save it as UTF-8");
    return PLN_OK;
}

pln_status cli_input_error(int error) {
    return pln_fail(error == EINTR ? PLN_ERROR_CANCELLED : PLN_ERROR_IO, "standard input: %s",
                    strerror(error));
}

pln_status cli_read_input(cli_text *text) {
    pln_status status = cli_text_append(text, "", 0);
    while (!status && !feof(stdin)) {
        char block[1 << 14];
        size_t size = fread(block, 1, sizeof block, stdin);
        if (ferror(stdin))
            return cli_input_error(errno);
        if (size > MAX_INPUT_BYTES - text->size)
            return pln_fail(PLN_ERROR_LIMIT, "standard input is longer than %d MiB",
                            MAX_INPUT_BYTES >> 20);
        status = cli_text_append(text, block, size);
    }
    if (status)
        return status;
    drop_byte_order_mark(text);
    return refuse_utf16(text);
}

/* A CR ends its line at once, since its sender may be waiting. An LF after it is met next time. */
pln_status cli_read_line(cli_text *line, bool *after_cr) {
    pln_status status = PLN_OK;
    int byte = getc(stdin);
    if (*after_cr && byte == '\n')
        byte = getc(stdin);
    for (; byte != EOF; byte = getc(stdin)) {
        if (line->size == MAX_INPUT_BYTES)
            return pln_fail(PLN_ERROR_LIMIT, "a line of standard input is longer than %d MiB",
                            MAX_INPUT_BYTES >> 20);
        status = cli_text_append(line, &(char){(char)byte}, 1);
        if (status || byte == '\n' || byte == '\r')
            break;
    }
    *after_cr = byte == '\r';
    if (byte == EOF && ferror(stdin))
        status = cli_input_error(errno);
    clearerr(stdin);
    if (!status && line->size)
        status = refuse_utf16(line);
    return status ? status : cli_tidy_prompt(line);
}

pln_status cli_tidy_prompt(cli_text *text) {
    if (!text->size)
        return PLN_OK;
    if (memchr(text->data, '\0', text->size))
        return pln_fail(PLN_ERROR_FORMAT, "the input holds a zero byte: it must be UTF-8 text");
    drop_byte_order_mark(text);
    size_t kept = 0;
    for (size_t at = 0; at < text->size; at++) {
        if (text->data[at] != '\r')
            text->data[kept++] = text->data[at];
        else if (text->data[at + 1] != '\n')
            text->data[kept++] = '\n';
    }
    text->size = kept - (kept > 0 && text->data[kept - 1] == '\n');
    text->data[text->size] = '\0';
    return PLN_OK;
}

pln_status cli_read_text_file(const char *path, cli_text *text) {
    if (strcmp(path, "-") != 0 && !freopen(path, "rb", stdin))
        return pln_fail(PLN_ERROR_IO, "%s: %s", path, strerror(errno));
    pln_status status = cli_read_input(text);
    bool ends_line = !status && text->size && strspn(text->data + text->size - 1, "\r\n");
    if (!status)
        status = cli_tidy_prompt(text);
    if (!status && ends_line)
        status = cli_text_append(text, "\n", 1);
    return status ? pln_fail(status, "%s: %s", path, pln_last_error()) : PLN_OK;
}

pln_status cli_output_error(int error) {
    return pln_fail(PLN_ERROR_IO, "standard output: %s", strerror(error));
}

static bool write_all(cli_output *output, const char *bytes, size_t size) {
    int error = output->status ? 0 : cli_write_all(STDOUT_FILENO, bytes, size);
    if (error)
        output->status = cli_output_error(error);
    return !output->status;
}

bool cli_print(cli_output *output, const char *text, size_t size) {
    if (!isatty(STDOUT_FILENO))
        return write_all(output, text, size);
    for (size_t at = 0; at < size;) {
        char shown[1 << 12];
        at += cli_make_harmless(text + at, size - at, CLI_KEEP_LINES, shown, sizeof shown);
        write_all(output, shown, strlen(shown));
    }
    return !output->status;
}

/* A writer that stands after the first `count` items of an array. */
static pln_json_writer resume_array(size_t count) {
    pln_json_writer w = {.style = &pln_json_spaced, .depth = count > 0, .has_entry = count > 0};
    if (count == 0)
        pln_json_open_array(&w, NULL);
    return w;
}

static bool write_and_free(cli_output *output, pln_json_writer *w) {
    output->status = output->status ? output->status : w->status;
    write_all(output, w->text.data, w->text.size);
    pln_bytes_free(&w->text);
    return !output->status;
}

bool cli_print_ids(cli_output *output, size_t first, const int32_t *ids, size_t count) {
    enum { IDS_A_WRITE = 4096 };
    for (size_t done = 0; done < count;) {
        pln_json_writer w = resume_array(first + done);
        for (size_t i = 0; i < IDS_A_WRITE && done < count; i++)
            pln_json_put_integer(&w, NULL, ids[done++]);
        write_and_free(output, &w);
    }
    return !output->status;
}

void cli_end_ids(cli_output *output, size_t count) {
    pln_json_writer w = resume_array(count);
    pln_json_close_array(&w);
    pln_json_put_between(&w, "\n");
    write_and_free(output, &w);
}

pln_json_writer cli_begin_json(void) {
    pln_json_writer w = {.style = &pln_json_spaced};
    pln_json_open_object(&w, NULL);
    return w;
}

pln_status cli_print_json(pln_json_writer *w) {
    pln_json_close_object(w);
    if (!w->status)
        puts(w->text.data);
    pln_bytes_free(&w->text);
    return w->status;
}

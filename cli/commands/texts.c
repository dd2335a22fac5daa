#include "commands/texts.h"

#include "common/arithmetic.h"
#include "support/bytes.h"
#include "support/try.h"
#include "terminal/messages.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { BATCH_BYTES = 1 << 20, MAX_LINE_BYTES = 64 << 20 };

typedef struct progress {
    const cli_text_job *job;
    size_t done, long_ones;
    bool after_cr; /* the last line ended with one, so an LF next is part of that end */
} progress;

pln_long_texts cli_parse_long(const cli_call *call, const char *name) {
    if (!name || strcmp(name, "refuse") == 0)
        return PLN_LONG_REFUSE;
    if (strcmp(name, "truncate") == 0)
        return PLN_LONG_TRUNCATE;
    if (strcmp(name, "split") == 0)
        return PLN_LONG_SPLIT;
    cli_bad_usage(call, "--long is refuse, truncate or split, not \"%s\"", name);
}

static pln_status take_batch(progress *p, const char *const *texts, size_t count) {
    size_t lengths[CLI_BATCH_TEXTS] = {0};
    pln_embedding_options options = p->job->options;
    options.token_counts = lengths;
    options.texts_before = p->done;
    pln_status status = p->job->take(p->job->user, texts, count, &options);
    for (size_t i = 0; i < count; i++)
        p->long_ones += lengths[i] > (size_t)p->job->max_tokens;
    p->done += count;
    if (status == PLN_ERROR_LIMIT && p->long_ones && options.long_texts == PLN_LONG_REFUSE)
        return pln_fail(status, "%s: give --long truncate or --long split", pln_last_error());
    return status;
}

/* Waits for some input and takes what more is there at once: a file runs in large batches, and a
 * program that sends one line and waits gets its answer. */
static pln_status read_ready_input(pln_bytes *input, bool *ended) {
    size_t limit = input->size + BATCH_BYTES;
    do {
        char block[1 << 16];
        ssize_t size = read(STDIN_FILENO, block, sizeof block);
        if (size < 0 && errno != EINTR)
            return pln_fail(PLN_ERROR_IO, "standard input: %s", strerror(errno));
        if (size > 0 && memchr(block, '\0', (size_t)size))
            return pln_fail(PLN_ERROR_FORMAT,
                            "the input holds a zero byte, as UTF-16 does: it must be UTF-8 text");
        *ended = size == 0;
        PLN_TRY(pln_bytes_append(input, block, size > 0 ? (size_t)size : 0));
    } while (!*ended && input->size < limit &&
             poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0);
    return PLN_OK;
}

/* Takes the whole lines of `input`, which end in LF, CRLF or CR, and leaves the rest there. */
static pln_status take_lines(progress *p, pln_bytes *input) {
    const char *lines[CLI_BATCH_TEXTS];
    size_t count = 0;
    char *line = input->data;
    for (char *end; (end = strpbrk(line, "\r\n")); line = end + 1) {
        bool is_second_half = p->after_cr && end == line && *end == '\n';
        p->after_cr = *end == '\r';
        *end = '\0';
        if (is_second_half)
            continue;
        bool is_marked = p->done + count == 0 && strncmp(line, "\xef\xbb\xbf", 3) == 0;
        lines[count++] = line + (is_marked ? 3 : 0);
        if (count == CLI_BATCH_TEXTS) {
            PLN_TRY(take_batch(p, lines, count));
            count = 0;
        }
    }
    PLN_TRY(take_batch(p, lines, count));
    input->size -= (size_t)(line - input->data);
    memmove(input->data, line, input->size + 1);
    if (input->size > MAX_LINE_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "a line is longer than %d MiB", MAX_LINE_BYTES >> 20);
    return PLN_OK;
}

static pln_status take_input(progress *p) {
    if (isatty(STDIN_FILENO))
        (void)fputs("Type one text a line, then Ctrl-D.\n", stderr);
    pln_bytes input = {0};
    pln_status status = pln_bytes_reserve(&input, 0);
    for (bool ended = false; !status && !ended;) {
        status = read_ready_input(&input, &ended);
        if (!status && ended && input.size && !strchr("\r\n", input.data[input.size - 1]))
            status = pln_bytes_append_byte(&input, '\n');
        if (!status)
            status = take_lines(p, &input);
    }
    pln_bytes_free(&input);
    return status;
}

pln_status cli_run_texts(const cli_call *call, int first, const cli_text_job *job) {
    progress p = {.job = job};
    const char *const *texts = (const char *const *)call->operands + first;
    size_t count = (size_t)(call->operand_count - first);
    if (!count)
        PLN_TRY(take_input(&p));
    for (size_t i = 0; i < count; i += CLI_BATCH_TEXTS)
        PLN_TRY(take_batch(&p, texts + i, pln_min(count - i, CLI_BATCH_TEXTS)));
    if (p.long_ones && job->options.long_texts == PLN_LONG_TRUNCATE) {
        char message[96];
        (void)snprintf(message, sizeof message, "%zu of %zu texts had to be cut to %d tokens",
                       p.long_ones, p.done, job->max_tokens);
        cli_warning(NULL, message);
    }
    return PLN_OK;
}

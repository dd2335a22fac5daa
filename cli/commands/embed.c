/* planish embed: a JSON array of numbers for each text. */
#include "commands/commands.h"
#include "model/open.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BATCH_TEXTS = 1024, BATCH_BYTES = 1 << 20, MAX_LINE_BYTES = 64 << 20 };

typedef struct embed_job {
    pln_embedder *embedder;
    pln_embedder_info info;
    float *vectors; /* for BATCH_TEXTS */
    size_t done, cut;
    cli_output output;
} embed_job;

static pln_status print_vector(embed_job *job, const float *vector) {
    pln_json_writer w = {.style = &pln_json_spaced};
    pln_json_open_array(&w, NULL);
    for (int i = 0; i < job->info.dimensions; i++)
        pln_json_put_float(&w, NULL, vector[i]);
    pln_json_close_array(&w);
    pln_json_put_between(&w, "\n");
    if (!w.status)
        cli_print(&job->output, w.text.data, w.text.size);
    pln_bytes_free(&w.text);
    return w.status ? w.status : job->output.status;
}

static pln_status embed_batch(embed_job *job, const char *const *texts, size_t count) {
    size_t lengths[BATCH_TEXTS];
    pln_embedding_options options = {.token_counts = lengths};
    pln_status status = pln_embedder_embed(job->embedder, texts, count, &options, job->vectors);
    if (status && job->done)
        return pln_fail(status, "after the first %zu texts, %s", job->done, pln_last_error());
    for (size_t i = 0; i < count && !status; i++) {
        job->cut += lengths[i] > (size_t)job->info.max_tokens;
        status = print_vector(job, job->vectors + i * (size_t)job->info.dimensions);
    }
    job->done += count;
    return status;
}

static pln_status embed_operands(embed_job *job, const char *const *texts, size_t count) {
    pln_status status = PLN_OK;
    for (size_t i = 0; i < count && !status; i += BATCH_TEXTS)
        status = embed_batch(job, texts + i, count - i < BATCH_TEXTS ? count - i : BATCH_TEXTS);
    return status;
}

/* Waits for some input and takes what more is there at once: a file runs in large batches, and a
 * program that sends one line and waits gets its answer. */
static pln_status read_ready_input(cli_text *input, bool *ended) {
    size_t limit = input->size + BATCH_BYTES;
    do {
        char block[1 << 16];
        ssize_t size = read(STDIN_FILENO, block, sizeof block);
        if (size < 0 && errno != EINTR)
            return pln_fail(PLN_ERROR_IO, "standard input: %s", strerror(errno));
        if (size > 0 && memchr(block, '\0', (size_t)size))
            return pln_fail(PLN_ERROR_FORMAT, "the input holds a zero byte: it must be UTF-8 text");
        *ended = size == 0;
        pln_status status = cli_text_append(input, block, size > 0 ? (size_t)size : 0);
        if (status)
            return status;
    } while (!*ended && input->size < limit &&
             poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0);
    return PLN_OK;
}

/* Embeds the whole lines of `input`, and leaves the rest there. */
static pln_status embed_lines(embed_job *job, cli_text *input) {
    const char *lines[BATCH_TEXTS];
    size_t count = 0;
    char *line = input->data;
    pln_status status = PLN_OK;
    for (char *end; !status && (end = strchr(line, '\n')); line = end + 1) {
        end[end > line && end[-1] == '\r' ? -1 : 0] = '\0';
        bool is_marked = job->done + count == 0 && strncmp(line, "\xef\xbb\xbf", 3) == 0;
        lines[count++] = line + (is_marked ? 3 : 0);
        if (count == BATCH_TEXTS) {
            status = embed_batch(job, lines, count);
            count = 0;
        }
    }
    if (!status)
        status = embed_batch(job, lines, count);
    input->size -= (size_t)(line - input->data);
    memmove(input->data, line, input->size + 1);
    if (!status && input->size > MAX_LINE_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "a line is longer than %d MiB", MAX_LINE_BYTES >> 20);
    return status;
}

static pln_status embed_input(embed_job *job) {
    if (isatty(STDIN_FILENO))
        (void)fputs("Type one text a line, then Ctrl-D.\n", stderr);
    cli_text input = {0};
    pln_status status = cli_text_append(&input, "", 0);
    for (bool ended = false; !status && !ended;) {
        status = read_ready_input(&input, &ended);
        if (!status && ended && input.size && input.data[input.size - 1] != '\n')
            status = cli_text_append(&input, "\n", 1);
        if (!status)
            status = embed_lines(job, &input);
    }
    free(input.data);
    return status;
}

static pln_status load(const cli_call *call, const pln_embedder_options *options, embed_job *job) {
    pln_device *device = NULL;
    char *path = NULL;
    pln_status status = cli_open_device(call, &device);
    if (!status)
        status = cli_find_embedder(device, call->operands[0], options, &path);
    if (!status)
        status = pln_embedder_load(device, path, options, &job->embedder);
    free(path);
    pln_device_free(device);
    if (!status)
        status = pln_embedder_describe(job->embedder, &job->info);
    if (status)
        return status;
    job->vectors = calloc((size_t)job->info.dimensions, BATCH_TEXTS * sizeof *job->vectors);
    return job->vectors ? PLN_OK : pln_fail(PLN_ERROR_MEMORY, "out of host memory");
}

static pln_pooling parse_pooling(const cli_call *call, const char *name) {
    static const char *const names[] = {[PLN_POOLING_MEAN] = "mean",
                                        [PLN_POOLING_FIRST] = "cls",
                                        [PLN_POOLING_LAST] = "last",
                                        [PLN_POOLING_MAX] = "max"};
    for (size_t i = PLN_POOLING_MEAN; i < sizeof names / sizeof *names; i++)
        if (strcmp(names[i], name) == 0)
            return (pln_pooling)i;
    cli_bad_usage(call, "--pooling is mean, cls, last or max, not \"%s\"", name);
}

static pln_embedder_options parse(cli_call *call) {
    pln_embedder_options chosen = {.on_warning = cli_warning};
    const char *pooling = NULL;
    bool on = false, off = false;
    const cli_option options[] = {
        {"pooling", 0, "NAME", "mean, cls, last or max (default: the model's, as for the rest)",
         .text = &pooling},
        {"normalize", 0, NULL, "scale each vector to a length of one", .flag = &on},
        {"no-normalize", 0, NULL, "leave each vector's length as it is", .flag = &off},
        {"max-tokens", 0, "N", "cut each text to this many tokens", .integer = &chosen.max_tokens,
         .min = 2, .max = INT_MAX},
        {0},
    };
    cli_parse(call, options);
    if (on && off)
        cli_bad_usage(call, "--normalize and --no-normalize contradict each other");
    chosen.pooling = pooling ? parse_pooling(call, pooling) : PLN_POOLING_DEFAULT;
    chosen.normalization = on    ? PLN_NORMALIZATION_ON
                           : off ? PLN_NORMALIZATION_OFF
                                 : PLN_NORMALIZATION_DEFAULT;
    chosen.precision = call->context.precision;
    chosen.no_fusion = call->context.no_fusion;
    return chosen;
}

int cli_embed(cli_call *call) {
    pln_embedder_options options = parse(call);
    embed_job job = {0};
    size_t count = (size_t)call->operand_count - 1;
    pln_status status = load(call, &options, &job);
    if (!status)
        status = count ? embed_operands(&job, (const char *const *)call->operands + 1, count)
                       : embed_input(&job);
    if (!status && job.cut) {
        char message[96];
        snprintf(message, sizeof message, "%zu of %zu texts had to be cut to %d tokens", job.cut,
                 job.done, job.info.max_tokens);
        cli_warning(NULL, message);
    }
    int exit_status = cli_exit_status(status);
    free(job.vectors);
    pln_embedder_free(job.embedder);
    return exit_status;
}

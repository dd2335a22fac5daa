/* planish embed: a JSON array of numbers for each text. */
#include "commands/commands.h"
#include "commands/texts.h"
#include "model/open.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct embed_job {
    pln_embedder *embedder;
    pln_embedder_info info;
    float *vectors; /* for CLI_BATCH_TEXTS */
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

static pln_status embed_texts(void *user, const char *const *texts, size_t count,
                              const pln_embedding_options *options) {
    embed_job *job = user;
    pln_status status = pln_embedder_embed(job->embedder, texts, count, options, job->vectors);
    for (size_t i = 0; i < count && !status; i++)
        status = print_vector(job, job->vectors + i * (size_t)job->info.dimensions);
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
    job->vectors = calloc((size_t)job->info.dimensions, CLI_BATCH_TEXTS * sizeof *job->vectors);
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

static pln_embedder_options parse(cli_call *call, pln_embedding_options *for_texts) {
    pln_embedder_options chosen = {.on_warning = cli_warning};
    const char *pooling = NULL, *long_texts = NULL;
    bool on = false, off = false;
    const cli_option options[] = {
        {"pooling", 0, "NAME", "mean, cls, last or max (default: the model's, as for the rest)",
         .text = &pooling},
        {"normalize", 0, NULL, "scale each vector to a length of one", .flag = &on},
        {"no-normalize", 0, NULL, "leave each vector's length as it is", .flag = &off},
        {"prompt", 0, "NAME", "put one of the model's prompts, such as query, before each text",
         .text = &for_texts->prompt_name},
        {"max-tokens", 0, "N", "the most tokens in a text", .integer = &chosen.max_tokens, .min = 2,
         .max = INT_MAX},
        {"long", 0, "WAY", "refuse (the default), truncate or split a text that is too long",
         .text = &long_texts},
        {0},
    };
    cli_parse(call, options);
    if (on && off)
        cli_bad_usage(call, "--normalize and --no-normalize contradict each other");
    chosen.pooling = pooling ? parse_pooling(call, pooling) : PLN_POOLING_DEFAULT;
    chosen.normalization = on    ? PLN_NORMALIZATION_ON
                           : off ? PLN_NORMALIZATION_OFF
                                 : PLN_NORMALIZATION_DEFAULT;
    for_texts->long_texts = cli_parse_long(call, long_texts);
    chosen.precision = call->context.precision;
    chosen.no_fusion = call->context.no_fusion;
    return chosen;
}

int cli_embed(cli_call *call) {
    embed_job job = {0};
    cli_text_job texts = {.take = embed_texts, .user = &job};
    pln_embedder_options options = parse(call, &texts.options);
    pln_status status = load(call, &options, &job);
    texts.max_tokens = job.info.max_tokens;
    if (!status)
        status = cli_run_texts(call, 1, &texts);
    int exit_status = cli_exit_status(status);
    free(job.vectors);
    pln_embedder_free(job.embedder);
    return exit_status;
}

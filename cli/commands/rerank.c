/* planish rerank: each text's logit for a query, one a line. */
#include "commands/commands.h"
#include "commands/texts.h"
#include "model/open.h"
#include "support/try.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <limits.h>
#include <stdlib.h>

typedef struct rerank_job {
    pln_reranker *reranker;
    const char *query;
    cli_output output;
} rerank_job;

static pln_status score_texts(void *user, const char *const *texts, size_t count,
                              const pln_embedding_options *options) {
    rerank_job *job = user;
    float logits[CLI_BATCH_TEXTS];
    PLN_TRY(pln_reranker_score(job->reranker, job->query, texts, count, options, logits));
    for (size_t i = 0; i < count; i++) {
        pln_json_writer w = {0};
        pln_json_put_float(&w, NULL, logits[i]);
        pln_json_put_between(&w, "\n");
        if (!w.status)
            cli_print(&job->output, w.text.data, w.text.size);
        pln_bytes_free(&w.text);
        PLN_TRY(w.status ? w.status : job->output.status);
    }
    return PLN_OK;
}

static pln_status load(const cli_call *call, const pln_reranker_options *options,
                       pln_reranker **reranker) {
    pln_device *device = NULL;
    char *path = NULL;
    pln_status status = cli_open_device(call, &device);
    if (!status)
        status = cli_find_reranker(device, call->operands[0], &path);
    if (!status)
        status = pln_reranker_load(device, path, options, reranker);
    free(path);
    pln_device_free(device);
    return status;
}

int cli_rerank(cli_call *call) {
    pln_reranker_options chosen = {.on_warning = cli_warning};
    const char *long_texts = NULL;
    const cli_option options[] = {
        {"long", 0, "WAY", "refuse (the default), truncate or split a text that is too long",
         .text = &long_texts},
        {"max-tokens", 0, "N", "the most tokens in the query and a text (default: the model's)",
         .integer = &chosen.max_tokens, .min = 2, .max = INT_MAX},
        {0},
    };
    cli_parse(call, options);
    chosen.precision = call->context.precision;
    chosen.no_fusion = call->context.no_fusion;
    rerank_job job = {.query = call->operands[1]};
    cli_text_job texts = {score_texts, &job,
                          .options.long_texts = cli_parse_long(call, long_texts)};

    pln_reranker_info info = {0};
    pln_status status = load(call, &chosen, &job.reranker);
    if (!status)
        status = pln_reranker_describe(job.reranker, &info);
    texts.max_tokens = info.max_tokens;
    if (!status)
        status = cli_run_texts(call, 2, &texts);
    int exit_status = cli_exit_status(status);
    pln_reranker_free(job.reranker);
    return exit_status;
}

/* planish explain: what the compiler made of a decode step or a prompt chunk. */
#include "bench/bench.h"
#include "bench/workload.h"
#include "model/open.h"
#include "system/output_file.h"
#include "terminal/messages.h"

#include <planish/explain.h>

#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef struct request {
    int prompt, depth, batch, runs;
    bool profile, dot;
    const char *trace;
} request;

static pln_status report(pln_context *context, pln_phase phase, const request *wanted) {
    pln_program *program;
    const char *text;
    pln_status status = pln_context_program(context, phase, &program);
    if (!status && (wanted->profile || wanted->trace))
        status = pln_program_profile(program, wanted->runs);
    if (!status && wanted->trace) {
        status = pln_program_explain(program, PLN_EXPLAIN_PERFETTO, &text);
        if (!status)
            status = cli_write_file(wanted->trace, "", 0, text, strlen(text));
    }
    if (wanted->trace && strcmp(wanted->trace, "-") == 0)
        return status;
    if (!status)
        status =
            pln_program_explain(program, wanted->dot ? PLN_EXPLAIN_DOT : PLN_EXPLAIN_TEXT, &text);
    if (!status)
        fputs(text, stdout);
    return status;
}

/* Runs the work once, so that a profile sees real positions and a real cache. */
static pln_status explain(const cli_model *opened, const request *wanted) {
    long long length = (long long)wanted->depth + (wanted->prompt ? wanted->prompt : 1);
    if (length > opened->info.context_length)
        return pln_fail(PLN_ERROR_LIMIT, "%lld tokens do not fit the context of %d", length,
                        opened->info.context_length);
    static const int32_t zeros[PLN_MAX_BATCH];
    cli_batch batch;
    pln_status status = cli_batch_new(opened, (size_t)wanted->batch, (size_t)wanted->depth, &batch);
    if (!status)
        status = wanted->prompt
                     ? cli_feed_arbitrary(opened, batch.sequences[0], (size_t)wanted->prompt, 0)
                     : pln_sequence_step(batch.sequences, zeros, batch.count, NULL);
    if (!status)
        status = report(opened->context, wanted->prompt ? PLN_PREFILL : PLN_DECODE, wanted);
    cli_batch_free(&batch);
    return status;
}

int cli_explain(cli_call *call) {
    request wanted = {.batch = 1, .runs = 10};
    const cli_option options[] = {
        {"prompt", 'p', "N", "explain a prompt chunk of N tokens, rather than a decode step",
         .integer = &wanted.prompt, .min = 1, .max = CLI_MAX_CHUNK},
        CLI_DEPTH_OPTION(&wanted.depth),
        CLI_BATCH_OPTION(&wanted.batch),
        {"profile", 0, NULL, "time each kernel", .flag = &wanted.profile},
        {"runs", 'r', "N", "runs to take each kernel's best time from (10)",
         .integer = &wanted.runs, .min = 1, .max = 1000},
        {"dot", 0, NULL, "print a Graphviz graph instead", .flag = &wanted.dot},
        {"trace", 0, "FILE", "profile, and also write a trace for Perfetto", .text = &wanted.trace},
        {0},
    };
    cli_parse(call, options);
    if (wanted.prompt && wanted.batch > 1)
        cli_bad_usage(call, "--batch applies to a decode step, and not with -p");
    call->context.chunk = wanted.prompt;

    cli_model opened;
    pln_status status = cli_open_model(call, CLI_TOKENS_ONLY, &opened);
    if (!status)
        status = explain(&opened, &wanted);
    cli_close_model(&opened);
    return cli_exit_status(status);
}

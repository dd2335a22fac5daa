/* What embed and rerank share: taking texts in batches, and the option for long ones. */
#ifndef CLI_COMMANDS_TEXTS_H
#define CLI_COMMANDS_TEXTS_H

#include <planish/embedder.h>

#include "options/options.h"

enum { CLI_BATCH_TEXTS = 1024 };

/* Runs and prints up to CLI_BATCH_TEXTS texts, with these options. */
typedef pln_status cli_take_texts(void *user, const char *const *texts, size_t count,
                                  const pln_embedding_options *options);

typedef struct cli_text_job {
    cli_take_texts *take;
    void *user;
    pln_embedding_options options;
    int max_tokens;
} cli_text_job;

/* Takes the operands from `first` on, or if there are none, each line of standard input. */
pln_status cli_run_texts(const cli_call *call, int first, const cli_text_job *job);

/* The value of --long, which may be NULL. */
pln_long_texts cli_parse_long(const cli_call *call, const char *name);

#endif

/* planish run --batch: a line of JSON in for each prompt, and a line out for each reply. */
#ifndef CLI_BATCH_H
#define CLI_BATCH_H

#include "commands/reply.h"

/* `path` is "-" for standard input. A line that fails is reported in its place, and the rest go on;
 * the call then fails at the end. */
pln_status cli_run_batch(const cli_call *call, const cli_reply_settings *settings,
                         const char *path);

#endif

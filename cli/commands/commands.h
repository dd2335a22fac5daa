/* The commands in this folder. Each is a row of the table in main.c, and returns the exit status.
 */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "options/options.h"

int cli_run(cli_call *call);
int cli_chat(cli_call *call);
int cli_serve(cli_call *call);
int cli_embed(cli_call *call);
int cli_rerank(cli_call *call);
int cli_logits(cli_call *call);
int cli_perplexity(cli_call *call);
int cli_tokenize(cli_call *call);
int cli_inspect(cli_call *call);
int cli_download(cli_call *call);
int cli_list(cli_call *call);
int cli_devices(cli_call *call);

#endif

/* planish download: fills the cache, and says where the model is. */
#include "commands/commands.h"
#include "hub/hub.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <stdlib.h>
#include <string.h>

int cli_download(cli_call *call) {
    bool no_weights = false;
    const cli_option options[] = {
        {"no-weights", 0, NULL, "fetch only what the tokenizer and template need",
         .flag = &no_weights},
        {0},
    };
    cli_parse(call, options);
    char *path;
    pln_status status =
        hub_resolve(call->operands[0], no_weights ? HUB_NEED_TEXT : HUB_NEED_WEIGHTS, &path);
    if (status)
        return cli_exit_status(status);
    cli_output output = {0};
    if (cli_print(&output, path, strlen(path)))
        cli_print(&output, "\n", 1);
    free(path);
    return cli_exit_status(output.status);
}

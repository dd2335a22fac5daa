/* planish download: fills the cache, and says where the model is. */
#include "cli.h"
#include "hub.h"
#include "terminal.h"

#include <stdlib.h>
#include <string.h>

int cli_download(cli_call *call) {
    cli_parse(call, NULL);
    char *path;
    pln_status status = hub_resolve(call->operands[0], HUB_NEED_WEIGHTS, &path);
    if (status)
        return cli_exit_status(status);
    cli_output output = {0};
    if (cli_print(&output, path, strlen(path)))
        cli_print(&output, "\n", 1);
    free(path);
    return cli_exit_status(output.status);
}

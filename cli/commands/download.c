/* planish download: fills the cache, and says where the model is. */
#include "commands/commands.h"
#include "hub/hub.h"
#include "model/check.h"
#include "support/try.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <stdlib.h>
#include <string.h>

/* Of any kind of model. Which device will run it is not known, so its size is no fault. */
static pln_status check_support(const void *user, const char *path) {
    if (!*(const bool *)user)
        return PLN_OK;
    pln_device *cpu;
    PLN_TRY(pln_device_open("cpu", NULL, &cpu));
    bool is_refused = cli_check_encoder(cpu, path, NULL) != PLN_OK;
    is_refused = is_refused && cli_check_model(cpu, path) == PLN_ERROR_UNSUPPORTED;
    pln_device_free(cpu);
    return is_refused ? PLN_ERROR_UNSUPPORTED : PLN_OK;
}

static pln_status check_vision(const void *user, const char *path) {
    (void)user;
    pln_device *cpu;
    PLN_TRY(pln_device_open("cpu", NULL, &cpu));
    pln_status status = cli_check_vision(cpu, path);
    pln_device_free(cpu);
    return status == PLN_ERROR_MEMORY ? PLN_OK : status;
}

int cli_download(cli_call *call) {
    bool no_weights = false, images = false, if_supported = false;
    const cli_option options[] = {
        {"no-weights", 0, NULL, "fetch only what the tokenizer and template need",
         .flag = &no_weights},
        {"images", 0, NULL, "also fetch a GGUF model's mmproj file, if it is of use",
         .flag = &images},
        {"if-supported", 0, NULL,
         "refuse a model that Planish does not support, before its weights come",
         .flag = &if_supported},
        {0},
    };
    cli_parse(call, options);
    char *path;
    hub_check check = {check_support, &if_supported, images ? HUB_IMAGES_IF_ANY : HUB_NO_IMAGES,
                       check_vision};
    pln_status status =
        hub_resolve_checked(call->operands[0], no_weights ? HUB_NEED_TEXT : HUB_NEED_WEIGHTS,
                            images || if_supported ? &check : NULL, &path);
    if (status)
        return cli_exit_status(status);
    cli_output output = {0};
    if (cli_print(&output, path, strlen(path)))
        cli_print(&output, "\n", 1);
    free(path);
    return cli_exit_status(output.status);
}

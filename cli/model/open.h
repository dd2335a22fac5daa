/* From a command's arguments to a model that is ready for tokens. */
#ifndef CLI_OPEN_H
#define CLI_OPEN_H

#include "options/options.h"

typedef struct cli_model {
    pln_device *device;
    pln_model *model;
    pln_model_info info; /* with the context's length, where that is shorter */
    pln_context *context;
    pln_sequence *sequence; /* empty */
    double load_seconds;
} cli_model;

typedef enum cli_text_use { CLI_TOKENS_ONLY, CLI_WITH_TEXT } cli_text_use;

pln_status cli_open_device(const cli_call *call, pln_device **device);

/* Opens the device, finds or downloads the first operand, loads it with a progress line, and makes
 * a context from call->context. Call cli_close_model whatever it returns. */
pln_status cli_open_model(const cli_call *call, cli_text_use text, cli_model *opened);
void cli_close_model(cli_model *opened);

#endif

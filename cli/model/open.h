/* From a command's arguments to a model that is ready for tokens. */
#ifndef CLI_OPEN_H
#define CLI_OPEN_H

#include "model/check.h"
#include "model/ranks.h"
#include "options/options.h"

typedef struct cli_model {
    cli_ranks ranks;
    pln_device *device; /* the first of those */
    pln_model *model;
    pln_model_info info; /* with the context's length, where that is shorter */
    pln_context *context;
    pln_sequence *sequence; /* empty */
    double load_seconds;

    /* What --draft and --draft-tokens ask for, as pln_generate_options has them. */
    pln_drafter *drafter;
    int draft_tokens;
    pln_context *draft_context;
} cli_model;

pln_status cli_open_device(const cli_call *call, pln_device **device);

/* These give a local path, which the caller frees, for a MODEL argument. They download it if need
 * be, but refuse what they cannot run before its weights come. */
pln_status cli_find_embedder(pln_device *device, const char *name,
                             const pln_embedder_options *options, char **path);
pln_status cli_find_reranker(pln_device *device, const char *name, char **path);

/* Under mpiexec, only rank 0 returns from this. The others load their shares of the first operand,
 * follow it and exit. Call it once the call is complete, and before any other work. */
void cli_lead(const cli_call *call);

/* Opens the device, finds or downloads the first operand, loads it with a progress line, and makes
 * a context from call->context. Call cli_close_model whatever it returns. */
pln_status cli_open_model(const cli_call *call, cli_text_use text, cli_model *opened);
void cli_close_model(cli_model *opened);

/* Other models for the first device. */
typedef struct cli_neighbours {
    pln_status (*load)(const cli_call *call, pln_device *device, void *user);
    void *user;
} cli_neighbours;

/* As cli_open_model, but those load first. */
pln_status cli_open_model_beside(const cli_call *call, cli_text_use text, cli_neighbours neighbours,
                                 cli_model *opened);

/* Changes an unused context of the default length for the model's longest, if that many tokens need
 * it. The two lengths differ only with LongRoPE. */
pln_status cli_fit_context(const cli_call *call, cli_model *opened, size_t tokens);

#endif

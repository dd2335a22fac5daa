/* What the library would refuse about a checkpoint, found without reading its weights. */
#ifndef CLI_CHECK_H
#define CLI_CHECK_H

#include <planish/lm.h>

#include "options/options.h"

/* Each begins a real load, and cancels it before the first weight. The weights' not fitting the
 * device is PLN_ERROR_MEMORY. `options` and `weight_bytes` may be NULL. */
pln_status cli_check_model(pln_device *device, const char *path);
pln_status cli_check_vision(pln_device *device, const char *path);
pln_status cli_check_embedder(pln_device *device, const char *path,
                              const pln_embedder_options *options, uint64_t *weight_bytes);
pln_status cli_check_reranker(pln_device *device, const char *path, uint64_t *weight_bytes);

/* As cli_check_model, with the call's adapters and the options of its context. */
pln_status cli_check_settings(pln_device *device, const char *path, const cli_call *call);

/* As a reranker, or failing that as an embedder. */
pln_status cli_check_encoder(pln_device *device, const char *path, uint64_t *weight_bytes);

typedef enum cli_text_use { CLI_TOKENS_ONLY, CLI_WITH_TEXT, CLI_WITH_CHAT } cli_text_use;

/* A model loads without its tokenizer or its template, so these are tried apart. */
pln_status cli_check_text(const char *path, cli_text_use use);

#endif

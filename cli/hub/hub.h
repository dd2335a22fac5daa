/* Turns the MODEL argument into a local path, downloading from the Hugging Face hub if need be. */
#ifndef PLANISH_CLI_HUB_H
#define PLANISH_CLI_HUB_H

#include <planish/base.h>

typedef enum hub_need {
    HUB_NEED_WEIGHTS,
    HUB_NEED_TEXT, /* configs, tokenizer and template alone; a GGUF file still comes whole */
} hub_need;

/* `model` is a path that exists, returned as it is, or owner/name[:FILE-OR-QUANT]. Progress goes to
 * stderr, and a failure's message to pln_last_error(). The caller frees *path with free(). */
pln_status hub_resolve(const char *model, hub_need need, char **path);

/* A checkpoint that is good for its config and headers alone. */
typedef struct hub_preview {
    char *path;
    char *folder; /* temporary, around `path`; NULL if the model itself is on this machine */
} hub_preview;

/* As hub_resolve, but downloads no weights. Close the preview even after a failure: signals are
 * held until then. */
pln_status hub_preview_open(const char *model, hub_preview *preview);
void hub_preview_close(hub_preview *preview);

#endif

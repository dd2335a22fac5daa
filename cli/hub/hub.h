/* Turns the MODEL argument into a local path, downloading from the Hugging Face hub if need be. */
#ifndef PLANISH_CLI_HUB_H
#define PLANISH_CLI_HUB_H

#include "hub/preview.h"

/* `model` is a path that exists, returned as it is, or owner/name[:FILE-OR-QUANT]. Progress goes to
 * stderr, and a failure's message to pln_last_error(). The caller frees *path with free(). */
pln_status hub_resolve(const char *model, hub_need need, char **path);

typedef enum hub_images {
    HUB_NO_IMAGES,
    HUB_IMAGES_IF_ANY, /* a GGUF model's projector comes too, if it is of use */
    HUB_IMAGES,        /* likewise, but a model that takes none is refused */
} hub_images;

/* Judges a checkpoint by all but its weights' values, which may be zeros. */
typedef struct hub_check {
    pln_status (*run)(const void *user, const char *path);
    const void *user;
    hub_images images;
    pln_status (*takes_images)(const void *user, const char *path); /* unless HUB_NO_IMAGES */
} hub_check;

/* The same, but weights are downloaded only once the check has passed. */
pln_status hub_resolve_checked(const char *model, hub_need need, const hub_check *check,
                               char **path);

/* Downloads no weights, and a tokenizer only for a model that passes the check without it. */
pln_status hub_preview_open(const char *model, const hub_check *check, hub_preview *preview);

#endif

/* A model's headers without its weights. Each file gets a stand-in in a temporary folder: its true
 * start, and then a hole up to its true size. The library opens those as it would the model. */
#ifndef PLANISH_CLI_HUB_PREVIEW_H
#define PLANISH_CLI_HUB_PREVIEW_H

#include "hub/api.h"

/* Start from {0}, and close it even after a failure: signals are held until then. */
typedef struct hub_preview {
    hub_path path;   /* of the checkpoint */
    hub_path folder; /* temporary, around `path`; empty if the model itself is on this machine */
    char repo[HUB_MAX_NAME];
} hub_preview;

/* Makes a stand-in for each file that the model needs, but for tokenizer.json, which is large. It
 * links to what the cache has already. */
pln_status hub_preview_fetch(const hub_source *source, hub_listing *listing, hub_preview *preview);
pln_status hub_preview_add_tokenizer(const hub_source *source, const hub_listing *listing,
                                     const hub_preview *preview);
void hub_preview_close(hub_preview *preview);

/* Copies a path or a message, with the hub's name wherever it has the temporary folder. */
void hub_preview_translate(const hub_preview *preview, const char *text, char *copy, size_t size);

#endif

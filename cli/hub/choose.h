/* Which of a repository's files a model needs. */
#ifndef PLANISH_CLI_HUB_CHOOSE_H
#define PLANISH_CLI_HUB_CHOOSE_H

#include "hub/listing.h"

/* What a bare name takes from a repository of GGUF files, best first. Ends with NULL. */
extern const char *const hub_preferred_quants[];

/* Marks the chosen GGUF file's parts, and sets *gguf to the first; or marks the small files of a
 * safetensors model, and sets it to NULL. */
pln_status hub_choose_model(const hub_repo *repo, hub_listing *listing, const hub_file **gguf);

/* Marks a safetensors model's config, shard index and companions. */
void hub_choose_small_files(hub_listing *listing);

/* Marks the safetensors files, by the index in `snapshot` if there is one. */
pln_status hub_choose_weights(const hub_repo *repo, hub_listing *listing, const char *snapshot);

/* The projector that is most likely this GGUF model's, or NULL. */
hub_file *hub_find_projector(const hub_listing *listing, const char *model);

/* Whether this is a language model's GGUF file, or the first part of one. */
bool hub_starts_gguf(const char *name);

#endif

/* A repository on the hub, what is wanted of it, and where the cache keeps it. */
#ifndef PLANISH_CLI_HUB_REPO_H
#define PLANISH_CLI_HUB_REPO_H

#include "hub/path.h"

enum { HUB_MAX_NAME = 512 };

typedef enum hub_need {
    HUB_NEED_WEIGHTS,  /* all the files, for a use that is not known */
    HUB_NEED_MODEL,    /* the same, for pln_model_load */
    HUB_NEED_EMBEDDER, /* the same, for pln_embedder_load */
    HUB_NEED_RERANKER, /* and for pln_reranker_load */
    HUB_NEED_TEXT,     /* configs, tokenizer and template alone; a GGUF file still comes whole */
} hub_need;

typedef struct hub_repo {
    char name[HUB_MAX_NAME]; /* owner/name */
    const char *selector;    /* what followed the colon, or NULL */
    hub_need need;
    hub_path folder, locks;
} hub_repo;

/* Sets the name and the selector, which points into `model`, if that is owner/name[:SELECTOR]. */
bool hub_repo_parse(const char *model, hub_repo *repo);

/* Sets the folders, from the name. */
pln_status hub_repo_locate(hub_repo *repo);

/* Visits each repository that has a folder in the cache, in order, until a visit fails. */
pln_status hub_each_repo(pln_status (*visit)(void *user, const hub_repo *repo), void *user);

#endif

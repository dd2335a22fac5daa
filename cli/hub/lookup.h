/* What the cache holds of a model, found with no request. */
#ifndef PLANISH_CLI_HUB_LOOKUP_H
#define PLANISH_CLI_HUB_LOOKUP_H

#include "hub/listing.h"

typedef enum hub_holding {
    HUB_HOLDS_NOTHING,    /* or not all the weights */
    HUB_HOLDS_TOO_LITTLE, /* a file that would change the results is missing, or likely to be */
    HUB_HOLDS_ENOUGH,     /* to run if the hub cannot be asked about the rest */
    HUB_HOLDS_ALL,        /* each file that is read is present, or known to be absent */
} hub_holding;

typedef struct hub_cached {
    hub_holding holding;
    const char *lacking; /* the file that makes it too little */
    hub_commit commit;
    hub_path path;
    bool is_gguf;
    char gguf[HUB_MAX_NAME]; /* its name in the repository */
    bool has_projector;
    int64_t bytes; /* of the files that are read */
} hub_cached;

void hub_look_up(const hub_repo *repo, hub_cached *cached);

/* Whether a model would run without this file, with wrong results and no error. */
bool hub_is_vital(hub_need need, const char *name);

/* Visits each model whose weights are in the cache, by a name that finds it, until a visit fails.
 */
typedef pln_status hub_model_visit(void *user, const char *name, const hub_cached *cached);
pln_status hub_each_model(hub_model_visit *visit, void *user);

#endif

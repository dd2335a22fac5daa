/* The files of one commit, on the hub or in the cache. */
#ifndef PLANISH_CLI_HUB_LISTING_H
#define PLANISH_CLI_HUB_LISTING_H

#include "hub/repo.h"

enum { HUB_MAX_HASH = 64, HUB_MAX_FILES = 20000 };

typedef struct hub_commit {
    char hash[HUB_MAX_HASH + 1];
} hub_commit;

typedef struct hub_file {
    char name[HUB_MAX_NAME];
    char blob[HUB_MAX_HASH + 1]; /* its hash, or empty if the hub withheld it */
    int64_t size;
    bool wanted;
} hub_file;

/* Start from {0}, and free `files`. */
typedef struct hub_listing {
    hub_commit commit;
    hub_file *files;
    size_t count, capacity;
} hub_listing;

/* Whether a commit's or a blob's name from the hub is one, and so is safe to make a file of. */
bool hub_is_hash(const char *text);

/* Passes over a name that is not safe to make a file of. `blob` may be NULL. */
pln_status hub_listing_add(hub_listing *listing, const char *name, const char *blob, int64_t size);
hub_file *hub_listing_find(const hub_listing *listing, const char *name);

#endif

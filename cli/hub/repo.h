/* What the parts of the downloader share: a repository, and its files on the hub or in the cache.
 */
#ifndef PLANISH_CLI_HUB_REPO_H
#define PLANISH_CLI_HUB_REPO_H

#include "hub/hub.h"

#define HUB_TRY(call)                                                                              \
    do {                                                                                           \
        pln_status tried_status = (call);                                                          \
        if (tried_status != PLN_OK)                                                                \
            return tried_status;                                                                   \
    } while (0)

enum { HUB_MAX_PATH = 4096, HUB_MAX_NAME = 512, HUB_MAX_HASH = 64, HUB_MAX_FILES = 20000 };

typedef struct hub_path {
    char text[HUB_MAX_PATH];
} hub_path;

typedef struct hub_file {
    char name[HUB_MAX_NAME];
    char blob[HUB_MAX_HASH + 1]; /* its hash, or empty if the hub withheld it */
    int64_t size;
    bool wanted;
} hub_file;

/* The files of one commit. Start from {0}, and free `files`. */
typedef struct hub_listing {
    char commit[HUB_MAX_HASH + 1];
    hub_file *files;
    size_t count, capacity;
} hub_listing;

typedef struct hub_repo {
    char name[HUB_MAX_NAME]; /* owner/name */
    const char *selector;    /* what followed the colon, or NULL */
    hub_need need;
    hub_preview *preview; /* to fill instead of the cache, or NULL */
    hub_path folder, locks;
} hub_repo;

/* Names and listings: hub_files.c */

pln_status hub_format(hub_path *path, const char *format, ...) PLN_PRINTF(2);

/* Whether a name from the hub is safe to make a file of: a commit's or a blob's, and a path. */
bool hub_is_hash(const char *text);
bool hub_is_safe_name(const char *name);

/* Passes over a name that is not safe. `blob` may be NULL. */
pln_status hub_listing_add(hub_listing *listing, const char *name, const char *blob, int64_t size);
hub_file *hub_listing_find(const hub_listing *listing, const char *name);

/* Marks the chosen GGUF file's parts, and sets *gguf to the first; or marks the small files of a
 * safetensors model, and sets it to NULL. */
pln_status hub_choose_model(const hub_repo *repo, hub_listing *listing, const hub_file **gguf);

/* Marks the safetensors files, by the index in `snapshot` if there is one. */
pln_status hub_choose_weights(const hub_repo *repo, hub_listing *listing, const char *snapshot);

/* The cache, laid out as huggingface_hub does it: hub_cache.c */

/* The variable's value, or NULL if it is unset or empty. */
const char *hub_setting(const char *name);

pln_status hub_home(hub_path *home);
pln_status hub_cache_root(hub_path *cache);
pln_status hub_cache_locate(hub_repo *repo);
pln_status hub_cache_snapshot(const hub_repo *repo, const char *commit, hub_path *snapshot);

/* Opens a file for writing, with more `flags` for open(), and makes the folders above it. */
pln_status hub_create(hub_path *path, int flags, int *descriptor);

/* Lists what is cached of the main branch, which may be nothing. */
pln_status hub_cache_list(const hub_repo *repo, hub_listing *listing);

/* Notes, and asks, that a commit has no file of this name. */
pln_status hub_cache_note_absent(const hub_repo *repo, const char *commit, const char *name);
bool hub_cache_knows_absent(const hub_repo *repo, const char *commit, const char *name);

/* Puts a file in the commit's snapshot, downloading whatever the cache lacks of it. */
typedef struct hub_client hub_client;
pln_status hub_cache_fetch(const hub_repo *repo, hub_client *client, const char *commit,
                           const hub_file *file);
pln_status hub_cache_set_main(const hub_repo *repo, const char *commit);

/* Hashes: hub_hash.c */

/* PLN_ERROR_FORMAT if the hub gave the file a SHA-256 that the content at `path` does not have. */
pln_status hub_check_hash(const hub_repo *repo, const hub_file *file, const char *path);

/* The hub's interface: hub_api.c */

pln_status hub_api_list(hub_client *client, const hub_repo *repo, hub_listing *listing);

/* Completes the file open at `descriptor`, which may hold its beginning already. */
pln_status hub_api_download(hub_client *client, const hub_repo *repo, const char *commit,
                            const hub_file *file, int descriptor);

/* The first bytes of a file. Start from {0}, and free `bytes`. */
typedef struct hub_start {
    char *bytes;
    size_t count;
} hub_start;

/* Given the bytes so far, says how many to have before asking again: no more, if they will do. */
typedef uint64_t hub_appetite(const hub_start *start);

/* Reads a file until `appetite` is met or the file ends. */
pln_status hub_api_read_start(hub_client *client, const hub_repo *repo, const char *commit,
                              const hub_file *file, hub_appetite *appetite, hub_start *start);

/* Headers without their weights: hub_preview.c */

/* Makes repo->preview's folder, and in it a stand-in for each file that the model needs. */
pln_status hub_preview_fetch(const hub_repo *repo, hub_client *client, hub_listing *listing,
                             hub_path *path);

#endif

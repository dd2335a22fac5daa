/* The cache, laid out as huggingface_hub does it. Each repository has a folder
 * models--OWNER--NAME, which holds:
 *
 *     blobs/HASH               a file's content; HASH.incomplete while it downloads
 *     snapshots/COMMIT/NAME    a link to its blob
 *     .no_exist/COMMIT/NAME    empty: the commit has no such file
 *     trees/COMMIT.json        all that the commit has, if huggingface_hub listed it
 *     refs/main                the commit in use; other branches have a file beside it
 *
 * Whoever writes a blob holds .locks/models--OWNER--NAME/HASH.lock. */
#ifndef PLANISH_CLI_HUB_CACHE_H
#define PLANISH_CLI_HUB_CACHE_H

#include "hub/listing.h"
#include "support/json.h"

/* The path of a file in a commit's snapshot, or for NULL of the snapshot. */
pln_status hub_cache_path(const hub_repo *repo, const hub_commit *commit, const char *name,
                          hub_path *path);

/* Lists what the cache has of listing->commit, which may be nothing. */
pln_status hub_cache_list(const hub_repo *repo, hub_listing *listing);

enum { HUB_MAX_COMMITS = 64 };

/* The commit in use, and then the other snapshots, latest first, but for those of other branches.
 * Returns their number, which is 0 if none is in use. */
size_t hub_cache_commits(const hub_repo *repo, hub_commit commits[HUB_MAX_COMMITS]);
pln_status hub_cache_set_main(const hub_repo *repo, const hub_commit *commit);

/* Whether the commit was put in use no earlier than this file joined its snapshot. */
bool hub_cache_set_main_after(const hub_repo *repo, const hub_commit *commit, const char *name);

/* Notes, and lists, the names that listing->commit is known not to have. */
pln_status hub_cache_note_absent(const hub_repo *repo, const hub_commit *commit, const char *name);
pln_status hub_cache_list_absent(const hub_repo *repo, hub_listing *listing);

/* An object whose "files" has a member for each file of the commit; NULL if none was stored. */
pln_json *hub_cache_read_tree(const hub_repo *repo, const hub_commit *commit);

#endif

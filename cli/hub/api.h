/* The hub's two services: listing a repository, and sending a file. */
#ifndef PLANISH_CLI_HUB_API_H
#define PLANISH_CLI_HUB_API_H

#include "hub/http.h"
#include "hub/listing.h"
#include "support/bytes.h"

/* Lists the files of listing->commit; or, if that is empty, sets it to the main branch's. */
pln_status hub_api_list(hub_client *client, const hub_repo *repo, hub_listing *listing);

/* A commit on the hub, and the connection that its files come over. */
typedef struct hub_source {
    hub_client *client;
    const hub_repo *repo;
    const hub_commit *commit;
} hub_source;

/* Completes the file open at `descriptor`, which may hold its beginning already. */
pln_status hub_api_download(const hub_source *source, const hub_file *file, int descriptor);

/* Given the bytes so far, says how many to have before asking again: no more, if they will do. */
typedef uint64_t hub_appetite(const pln_bytes *bytes, void *user);

/* Reads a file from `offset` into empty `bytes`, until `appetite` is met or the file ends. */
pln_status hub_api_read(const hub_source *source, const hub_file *file, int64_t offset,
                        hub_appetite *appetite, void *user, pln_bytes *bytes);

#endif

/* The hub names a large file by its SHA-256, and a small one as git does. */
#ifndef PLANISH_CLI_HUB_HASH_H
#define PLANISH_CLI_HUB_HASH_H

#include "hub/listing.h"

/* PLN_ERROR_FORMAT if the content at `path` does not have the hash that the hub gave the file. */
pln_status hub_check_hash(const hub_repo *repo, const hub_file *file, const char *path);

#endif

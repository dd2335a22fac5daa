/* From the hub into the cache, one file at a time. */
#ifndef PLANISH_CLI_HUB_FETCH_H
#define PLANISH_CLI_HUB_FETCH_H

#include "hub/api.h"

/* Puts a file in the commit's snapshot, downloading whatever the cache lacks of it. A small file
 * that is there already is checked against its hash. */
pln_status hub_fetch(const hub_source *source, const hub_file *file);

#endif

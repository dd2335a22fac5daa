/* Paths and addresses of a bounded length, and making files at them. */
#ifndef PLANISH_CLI_HUB_PATH_H
#define PLANISH_CLI_HUB_PATH_H

#include "support/try.h"

enum { HUB_MAX_PATH = 4096 };

typedef struct hub_path {
    char text[HUB_MAX_PATH];
} hub_path;

pln_status hub_format(hub_path *path, const char *format, ...) PLN_PRINTF(2);

pln_status hub_make_parents(hub_path *path);

/* Opens a file for writing, with more `flags` for open(), and makes the folders above it. */
pln_status hub_create(hub_path *path, int flags, int *descriptor);

/* Closes a file that was written under a temporary name, and gives it its own. */
pln_status hub_publish(int descriptor, const hub_path *temporary, const hub_path *path);

bool hub_has_size(const hub_path *path, int64_t size);

#endif

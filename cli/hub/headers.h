/* How much of a weights file the library reads before it loads any weight. */
#ifndef PLANISH_CLI_HUB_HEADERS_H
#define PLANISH_CLI_HUB_HEADERS_H

#include "hub/api.h"

enum { HUB_MAX_TABLES = 4 };

/* A GGUF file keeps its RoPE scaling in small tensors, which are settings and not weights. */
typedef struct hub_tables {
    struct hub_table {
        uint64_t offset, size; /* in the file */
    } items[HUB_MAX_TABLES];
    size_t count;
} hub_tables;

/* An appetite for the file's header, or for all of a file that has none. Its `user` is a zeroed
 * hub_tables, which it fills once the header is whole. */
hub_appetite *hub_header_appetite(const char *name);

#endif

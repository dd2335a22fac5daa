/* The files that lie beside a safetensors model's weights, its config.json and its shard index. */
#ifndef CLI_COMPANIONS_H
#define CLI_COMPANIONS_H

#include <stdbool.h>

typedef struct cli_companion {
    const char *name;
    bool is_read; /* by the library, and so downloaded; the others are only copied */
} cli_companion;

/* Ends with {0}. */
extern const cli_companion cli_companions[];

#endif

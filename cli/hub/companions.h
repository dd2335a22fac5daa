/* The files that lie beside a safetensors model's weights, its config.json and its shard index. */
#ifndef CLI_COMPANIONS_H
#define CLI_COMPANIONS_H

/* What the library reads a file for. All that it reads are downloaded. */
typedef enum cli_companion_use {
    CLI_ONLY_COPIED, /* by quantize, for other programs */
    CLI_FOR_ALL,
    CLI_FOR_REPLIES,
    CLI_FOR_IMAGES,
    CLI_FOR_EMBEDDING,
} cli_companion_use;

typedef struct cli_companion {
    const char *name;
    cli_companion_use use;
} cli_companion;

/* Ends with {0}. */
extern const cli_companion cli_companions[];

#endif

/* The parts of `planish quantize`. */
#ifndef PLANISH_CLI_QUANTIZE_H
#define PLANISH_CLI_QUANTIZE_H

#include "options/options.h"

int cli_quantize(cli_call *call);

/* quantize_folder.c: a folder that appears under its name only once it is whole and on disk. */

typedef struct staged_folder {
    char *target, *path; /* its name to be, and the name that it is written under */
    int descriptor;
} staged_folder;

/* `target` must be absent or an empty folder. Call staged_folder_close whatever this returns. */
pln_status staged_folder_open(const char *target, staged_folder *folder);
pln_status staged_folder_commit(staged_folder *folder);

/* Removes a folder that was not committed. */
void staged_folder_close(staged_folder *folder);

typedef struct staged_file {
    const staged_folder *folder;
    const char *name;
    int descriptor;
} staged_file;

/* Threads may write at once. Closing takes the status so far, and returns the first failure. */
pln_status staged_file_open(const staged_folder *folder, const char *name, staged_file *file);
pln_status staged_file_write(const staged_file *file, uint64_t offset, const void *data,
                             size_t size);
pln_status staged_file_close(staged_file *file, pln_status status);

/* Copies the file of that name in `source`, if there is one. It may lie one folder down. */
pln_status staged_folder_copy(const staged_folder *folder, const char *source, const char *name);

/* quantize_weights.c */

typedef struct quantize_settings {
    int bits, group;
    int threads;
    bool drop_head; /* a tied model's, which mlx-lm has no place for */
    bool nested;    /* the text model is one part of a multimodal one */
} quantize_settings;

/* Writes model.safetensors in MLX's affine format, a few rows at a time. */
pln_status quantize_weights(const pln_checkpoint *checkpoint, const quantize_settings *settings,
                            const staged_folder *folder, uint64_t *bytes);

#endif

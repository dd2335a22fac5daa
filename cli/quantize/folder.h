/* A folder that appears under its name only once it is whole and on disk. */
#ifndef PLANISH_CLI_QUANTIZE_FOLDER_H
#define PLANISH_CLI_QUANTIZE_FOLDER_H

#include <planish/base.h>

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

#endif

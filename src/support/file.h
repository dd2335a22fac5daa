/* Reading regular files. Every error names the file. */
#ifndef PLANISH_SUPPORT_FILE_H
#define PLANISH_SUPPORT_FILE_H

#include "support/bytes.h"

/* An open file, or all zeros. It is read and never mapped, because a mapped file that someone cuts
 * short kills the process. Threads may share one. */
typedef struct pln_file {
    char *path;
    int descriptor;
    uint64_t size;
} pln_file;

/* Refuses what is not a regular file, without waiting on a pipe. */
pln_status pln_file_open(const char *path, pln_file *file);
void pln_file_close(pln_file *file);

/* Reads exactly `size` bytes. */
pln_status pln_file_read_at(const pln_file *file, uint64_t offset, void *data, size_t size);

/* Fails if the file is what a bad download leaves: a Git LFS pointer or a web page. */
pln_status pln_file_check_download(const pln_file *file);

/* Reads a whole file of at most `limit` bytes into an empty buffer, without its byte-order mark. */
pln_status pln_file_read_text(const char *path, size_t limit, pln_bytes *text);

/* A link to nothing exists, so that opening it reports the damage. */
bool pln_path_exists(const char *path);
bool pln_path_is_folder(const char *path);

/* "folder/name" from malloc, or NULL if memory ran out. */
char *pln_path_join(const char *folder, const char *name);

/* Fails with "path: " and the system's words for an errno value. */
pln_status pln_fail_system(const char *path, int error);

#endif

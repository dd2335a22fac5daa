#include "output_file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

pln_status cli_write_file(const char *path, const void *head, size_t head_size, const void *body,
                          size_t body_size) {
    struct stat existing;
    bool direct = lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode);
    char partial[PATH_MAX + 32];
    snprintf(partial, sizeof partial, "%s.%ld.part", path, (long)getpid());
    FILE *file = direct ? fopen(path, "wb") : fopen(partial, "wbx");
    if (!file)
        return pln_fail(PLN_ERROR_IO, "%s: %s", path, strerror(errno));

    int error = 0;
    if (fwrite(head, 1, head_size, file) != head_size ||
        fwrite(body, 1, body_size, file) != body_size)
        error = errno;
    if (fclose(file) != 0 && !error)
        error = errno;
    if (!direct && !error && rename(partial, path) != 0)
        error = errno;
    if (!direct && error)
        unlink(partial);
    return error ? pln_fail(PLN_ERROR_IO, "%s: %s", path, strerror(error)) : PLN_OK;
}

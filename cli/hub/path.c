#include "hub/path.h"

#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

pln_status hub_format(hub_path *path, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= HUB_MAX_PATH)
        return pln_fail(PLN_ERROR_LIMIT, "a path or address is longer than %d bytes: %.60s...",
                        HUB_MAX_PATH - 1, path->text);
    return PLN_OK;
}

pln_status hub_make_parents(hub_path *path) {
    for (char *slash = path->text; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        bool exists = mkdir(path->text, 0777) == 0 || errno == EEXIST;
        pln_status status = exists ? PLN_OK : pln_fail_system(path->text, errno);
        *slash = '/';
        PLN_TRY(status);
    }
    return PLN_OK;
}

pln_status hub_create(hub_path *path, int flags, int *descriptor) {
    *descriptor = -1;
    PLN_TRY(hub_make_parents(path));
    *descriptor = open(path->text, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0666);
    return *descriptor < 0 ? pln_fail_system(path->text, errno) : PLN_OK;
}

/* If the disk did not take all of the file, nobody can tell which part is good. */
pln_status hub_publish(int descriptor, const hub_path *temporary, const hub_path *path) {
    pln_status status = fsync(descriptor) == 0 ? PLN_OK : pln_fail_system(temporary->text, errno);
    close(descriptor);
    if (status == PLN_OK && rename(temporary->text, path->text) != 0)
        status = pln_fail_system(path->text, errno);
    if (status != PLN_OK)
        unlink(temporary->text);
    return status;
}

bool hub_has_size(const hub_path *path, int64_t size) {
    struct stat info;
    return stat(path->text, &info) == 0 && info.st_size == size;
}

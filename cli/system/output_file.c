#include "system/output_file.h"

#include "common/arithmetic.h"
#include "system/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A write to a file outlasts any signal, so a long one goes in pieces. */
enum { PIECE_BYTES = 8 << 20, MAX_LINKS = 40 };

typedef struct content {
    const void *head, *body;
    size_t head_size, body_size;
} content;

int cli_write_all(int descriptor, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        if (cli_check_signals())
            return EINTR;
        size_t piece = pln_min(size - done, PIECE_BYTES);
        ssize_t written = write(descriptor, (const char *)bytes + done, piece);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

mode_t cli_usual_mode(mode_t mode) {
    mode_t mask = umask(0);
    umask(mask);
    return mode & ~mask;
}

static int write_content(int descriptor, const content *c) {
    int error = cli_write_all(descriptor, c->head, c->head_size);
    return error ? error : cli_write_all(descriptor, c->body, c->body_size);
}

static pln_status outcome(const char *name, int error) {
    return error ? pln_fail(PLN_ERROR_IO, "%s: %s", name, strerror(error)) : PLN_OK;
}

static pln_status write_stream(int descriptor, const char *name, const content *c) {
    if (isatty(descriptor))
        return pln_fail(PLN_ERROR_ARGUMENT, "%s is a terminal: name a file, or use a pipe", name);
    return outcome(name, write_content(descriptor, c));
}

static pln_status write_special_file(const char *path, const content *c) {
    int descriptor = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0)
        return outcome(path, errno);
    pln_status status = write_stream(descriptor, path, c);
    close(descriptor);
    return status;
}

/* Unlike realpath, this also follows a link to a file that is yet to be made. */
static int follow_links(char path[PATH_MAX]) {
    for (int links = 0; links < MAX_LINKS; links++) {
        char target[PATH_MAX];
        ssize_t size = readlink(path, target, sizeof target);
        if (size <= 0)
            return 0;
        const char *slash = strrchr(path, '/');
        size_t kept = slash && target[0] != '/' ? (size_t)(slash + 1 - path) : 0;
        if (kept + (size_t)size >= PATH_MAX)
            return ENAMETOOLONG;
        memcpy(path + kept, target, (size_t)size);
        path[kept + (size_t)size] = '\0';
    }
    return ELOOP;
}

static int write_and_rename(const char *path, mode_t mode, const content *c) {
    char partial[PATH_MAX + sizeof ".partial-XXXXXX"];
    (void)snprintf(partial, sizeof partial, "%s.partial-XXXXXX", path);
    int descriptor = mkstemp(partial);
    if (descriptor < 0)
        return errno;
    (void)fchmod(descriptor, mode); /* some file systems have no modes */
    int error = write_content(descriptor, c);
    if (!error && fsync(descriptor) != 0)
        error = errno;
    if (close(descriptor) != 0 && !error)
        error = errno;
    if (!error && rename(partial, path) != 0)
        error = errno;
    if (error)
        unlink(partial);
    return error;
}

static int replace_file(const char *path, mode_t mode, const content *c) {
    char real[PATH_MAX];
    if ((size_t)snprintf(real, sizeof real, "%s", path) >= sizeof real)
        return ENAMETOOLONG;
    int error = follow_links(real);
    if (error)
        return error;
    cli_hold_signals();
    error = write_and_rename(real, mode, c);
    cli_release_signals();
    return error;
}

static bool is_standard_output(const struct stat *file) {
    struct stat output;
    return fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file->st_dev &&
           output.st_ino == file->st_ino;
}

pln_status cli_write_file(const char *path, const void *head, size_t head_size, const void *body,
                          size_t body_size) {
    const content c = {head, body, head_size, body_size};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (strcmp(path, "-") == 0 || (exists && is_standard_output(&old)))
        return write_stream(STDOUT_FILENO, "standard output", &c);
    if (exists && !S_ISREG(old.st_mode))
        return write_special_file(path, &c);
    if (exists && access(path, W_OK) != 0)
        return outcome(path, errno);
    mode_t mode = exists ? old.st_mode & 0777 : cli_usual_mode(0666);
    return outcome(path, replace_file(path, mode, &c));
}

/* For the strerror_r that POSIX defines, which is the same on every system. */
#undef _GNU_SOURCE
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)

#include "support/file.h"

#include "common/arithmetic.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_BYTES_A_READ = 1 << 30 };

pln_status pln_fail_system(const char *path, int error) {
    char reason[128] = "unknown error";
    (void)strerror_r(error, reason, sizeof reason);
    return pln_fail(error == ENOMEM ? PLN_ERROR_MEMORY : PLN_ERROR_IO, "%s: %s", path, reason);
}

pln_status pln_file_open(const char *path, pln_file *file) {
    *file = (pln_file){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor < 0)
        return pln_fail_system(path, errno);

    struct stat facts;
    pln_status status = PLN_OK;
    if (fstat(descriptor, &facts) != 0)
        status = pln_fail_system(path, errno);
    else if (!S_ISREG(facts.st_mode))
        status = pln_fail(PLN_ERROR_IO, "%s: not a regular file", path);
    else
        *file = (pln_file){strdup(path), descriptor, (uint64_t)facts.st_size};
    if (file->path)
        return PLN_OK;
    close(descriptor);
    return status == PLN_OK ? pln_out_of_memory() : status;
}

void pln_file_close(pln_file *file) {
    if (file->path)
        close(file->descriptor);
    free(file->path);
    *file = (pln_file){0};
}

pln_status pln_file_read_at(const pln_file *file, uint64_t offset, void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        size_t wanted = pln_min(size - done, MOST_BYTES_A_READ);
        ssize_t got = pread(file->descriptor, (char *)data + done, wanted, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return pln_fail(PLN_ERROR_FORMAT, "%s: the file is cut short, before byte %" PRIu64,
                            file->path, offset + size);
        else if (errno != EINTR)
            return pln_fail_system(file->path, errno);
    }
    return PLN_OK;
}

/* `prefix` is in lower case. */
static bool starts_with_any_case(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++) {
        if ((*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text) != *prefix)
            return false;
    }
    return true;
}

static size_t byte_order_mark_size(const char *text) {
    return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

pln_status pln_file_check_download(const pln_file *file) {
    char head[128] = "";
    size_t size = file->size < sizeof head ? (size_t)file->size : sizeof head - 1;
    pln_status status = pln_file_read_at(file, 0, head, size);
    if (status != PLN_OK)
        return status;

    const char *start = head + byte_order_mark_size(head);
    start += strspn(start, " \t\r\n");
    if (starts_with_any_case(start, "version https://git-lfs"))
        return pln_fail(PLN_ERROR_FORMAT,
                        "%s: this is a Git LFS pointer, not the file: run `git lfs pull`",
                        file->path);
    if (starts_with_any_case(start, "<!doctype html") || starts_with_any_case(start, "<html"))
        return pln_fail(PLN_ERROR_FORMAT,
                        "%s: this is an HTML page, not the file: download it again", file->path);
    return PLN_OK;
}

/* With or without a byte-order mark, such a text has a zero among its first four bytes. */
static bool is_wide_text(const char *text, size_t size) {
    return size >= 4 && memchr(text, '\0', 4) && memcmp(text, "\0\0\0\0", 4) != 0;
}

static pln_status read_whole(const pln_file *file, size_t limit, pln_bytes *text) {
    if (file->size > limit)
        return pln_fail(PLN_ERROR_LIMIT, "%s: the file has %" PRIu64 " bytes, and the limit is %zu",
                        file->path, file->size, limit);
    size_t size = (size_t)file->size;
    pln_status status = pln_file_check_download(file);
    if (status == PLN_OK)
        status = pln_bytes_reserve(text, size);
    if (status == PLN_OK)
        status = pln_file_read_at(file, 0, text->data, size);
    if (status != PLN_OK)
        return status;

    pln_bytes_set_size(text, size);
    if (is_wide_text(text->data, size))
        return pln_fail(PLN_ERROR_FORMAT, "%s: the file is UTF-16 or UTF-32: save it as UTF-8",
                        file->path);
    size_t mark = byte_order_mark_size(text->data);
    memmove(text->data, text->data + mark, size - mark);
    pln_bytes_set_size(text, size - mark);
    return PLN_OK;
}

pln_status pln_file_read_text(const char *path, size_t limit, pln_bytes *text) {
    pln_file file;
    pln_status status = pln_file_open(path, &file);
    if (status == PLN_OK)
        status = read_whole(&file, limit, text);
    if (status != PLN_OK)
        pln_bytes_free(text);
    pln_file_close(&file);
    return status;
}

bool pln_path_exists(const char *path) {
    struct stat facts;
    return lstat(path, &facts) == 0;
}

bool pln_path_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

char *pln_path_join(const char *folder, const char *name) {
    size_t length = strlen(folder);
    const char *separator = length && folder[length - 1] != '/' ? "/" : "";
    pln_bytes path = {0};
    return pln_bytes_printf(&path, "%s%s%s", folder, separator, name) == PLN_OK ? path.data : NULL;
}

/* A folder is written beside its target, under a name of its own, and then renamed. */
#include "quantize/folder.h"

#include "system/output_file.h"
#include "system/remove_tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static pln_status fail_system(const char *path) {
    return pln_fail(PLN_ERROR_IO, "%s: %s", path, strerror(errno));
}

static pln_status fail_in_folder(const char *folder, const char *name) {
    return pln_fail(PLN_ERROR_IO, "%s/%s: %s", folder, name, strerror(errno));
}

static const char *next_name(DIR *stream) {
    for (const struct dirent *entry; (entry = readdir(stream));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    }
    return NULL;
}

static pln_status check_unused(const char *target) {
    DIR *stream = opendir(target);
    if (!stream)
        return errno == ENOENT ? PLN_OK : fail_system(target);
    bool used = next_name(stream) != NULL;
    closedir(stream);
    return used ? pln_fail(PLN_ERROR_IO, "%s: the folder exists, and is not empty", target)
                : PLN_OK;
}

static pln_status make_parents(char *path) {
    pln_status status = PLN_OK;
    for (char *slash = strchr(path + 1, '/'); slash && status == PLN_OK;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            status = fail_system(path);
        *slash = '/';
    }
    return status;
}

/* Renaming needs the folder's own name: not a link's, nor ".", and with no slash after it. */
static char *own_name(const char *target) {
    char *name = realpath(target, NULL);
    if (name)
        return name;
    size_t length = strlen(target);
    while (length > 1 && target[length - 1] == '/')
        length--;
    return strndup(target, length);
}

pln_status staged_folder_open(const char *target, staged_folder *folder) {
    *folder = (staged_folder){.target = own_name(target), .descriptor = -1};
    char *path;
    if (!folder->target || asprintf(&path, "%s.partial-XXXXXX", folder->target) < 0)
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");

    pln_status status = check_unused(target);
    if (status == PLN_OK)
        status = make_parents(path);
    if (status == PLN_OK && !mkdtemp(path))
        status = fail_system(folder->target);
    if (status != PLN_OK) {
        free(path);
        return status;
    }
    folder->path = path;
    (void)chmod(path, cli_usual_mode(0777)); /* some file systems have no modes */
    folder->descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder->descriptor < 0 ? fail_system(path) : PLN_OK;
}

pln_status staged_folder_commit(staged_folder *folder) {
    (void)fsync(folder->descriptor); /* some file systems cannot, for a folder */
    if (rename(folder->path, folder->target) != 0)
        return fail_system(folder->target);
    free(folder->path);
    folder->path = NULL;
    return PLN_OK;
}

void staged_folder_close(staged_folder *folder) {
    if (folder->path)
        cli_remove_tree(folder->path);
    if (folder->descriptor >= 0)
        close(folder->descriptor);
    free(folder->path);
    free(folder->target);
}

pln_status staged_file_open(const staged_folder *folder, const char *name, staged_file *file) {
    const char *slash = strchr(name, '/');
    if (slash) {
        char parent[NAME_MAX + 1];
        (void)snprintf(parent, sizeof parent, "%.*s", (int)(slash - name), name);
        (void)mkdirat(folder->descriptor, parent, 0777); /* if this fails, so does opening */
    }
    int descriptor =
        openat(folder->descriptor, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    *file = (staged_file){folder, name, descriptor};
    return descriptor < 0 ? fail_in_folder(folder->target, name) : PLN_OK;
}

pln_status staged_file_write(const staged_file *file, uint64_t offset, const void *data,
                             size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t wrote = pwrite(file->descriptor, (const char *)data + done, size - done,
                               (off_t)(offset + done));
        if (wrote > 0)
            done += (size_t)wrote;
        else if (wrote == 0 || errno != EINTR)
            return fail_in_folder(file->folder->target, file->name);
    }
    return PLN_OK;
}

pln_status staged_file_close(staged_file *file, pln_status status) {
    if (file->descriptor < 0)
        return status;
    if (status == PLN_OK && fsync(file->descriptor) != 0)
        status = fail_in_folder(file->folder->target, file->name);
    if (close(file->descriptor) != 0 && status == PLN_OK)
        status = fail_in_folder(file->folder->target, file->name);
    file->descriptor = -1;
    return status;
}

static pln_status copy_bytes(int input, const char *path, const staged_folder *folder,
                             const char *name) {
    staged_file file;
    char bytes[1 << 16];
    pln_status status = staged_file_open(folder, name, &file);
    for (uint64_t offset = 0; status == PLN_OK;) {
        ssize_t got = read(input, bytes, sizeof bytes);
        if (got == 0)
            break;
        status = got < 0 ? fail_system(path) : staged_file_write(&file, offset, bytes, (size_t)got);
        offset += (uint64_t)got;
    }
    return staged_file_close(&file, status);
}

pln_status staged_folder_copy(const staged_folder *folder, const char *source, const char *name) {
    char *path;
    if (asprintf(&path, "%s/%s", source, name) < 0)
        return pln_fail(PLN_ERROR_MEMORY, "out of host memory");
    pln_status status = PLN_OK;
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISREG(facts.st_mode)) {
        int input = open(path, O_RDONLY | O_CLOEXEC);
        status = input < 0 ? fail_system(path) : copy_bytes(input, path, folder, name);
        if (input >= 0)
            close(input);
    }
    free(path);
    return status;
}

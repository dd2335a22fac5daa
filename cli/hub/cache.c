/* Each repository has a folder models--OWNER--NAME, which holds:
 *
 *     blobs/HASH               a file's content; HASH.incomplete while it downloads
 *     snapshots/COMMIT/NAME    a link to its blob
 *     .no_exist/COMMIT/NAME    empty: the commit has no such file
 *     refs/main                the commit in use
 *
 * Whoever writes a blob holds .locks/models--OWNER--NAME/HASH.lock. */
#include "hub/repo.h"
#include "system/output_file.h"
#include "terminal/messages.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_DEPTH = 8 };

static pln_status system_failure(const char *path) {
    return pln_fail(PLN_ERROR_IO, "%s: %s", path, strerror(errno));
}

const char *hub_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* `base`, with a leading ~ expanded as huggingface_hub does, and then `rest`. */
static pln_status expand(hub_path *path, const char *base, const char *rest) {
    if (base[0] != '~' || (base[1] && base[1] != '/'))
        return hub_format(path, "%s%s", base, rest);
    const char *home = hub_setting("HOME");
    if (!home)
        return pln_fail(PLN_ERROR_IO, "there is nowhere to keep models: set HF_HOME or HOME");
    return hub_format(path, "%s%s%s", home, base + 1, rest);
}

pln_status hub_home(hub_path *home) {
    const char *chosen = hub_setting("HF_HOME"), *caches = hub_setting("XDG_CACHE_HOME");
    if (chosen)
        return expand(home, chosen, "");
    return expand(home, caches ? caches : "~/.cache", "/huggingface");
}

pln_status hub_cache_root(hub_path *cache) {
    hub_path home;
    const char *chosen = hub_setting("HF_HUB_CACHE");
    if (!chosen)
        chosen = hub_setting("HUGGINGFACE_HUB_CACHE");
    if (!chosen)
        HUB_TRY(hub_home(&home));
    return chosen ? expand(cache, chosen, "") : hub_format(cache, "%s/hub", home.text);
}

pln_status hub_cache_locate(hub_repo *repo) {
    hub_path cache, folder;
    HUB_TRY(hub_cache_root(&cache));
    int owner = (int)strcspn(repo->name, "/");
    HUB_TRY(hub_format(&folder, "models--%.*s--%s", owner, repo->name, repo->name + owner + 1));
    HUB_TRY(hub_format(&repo->folder, "%s/%s", cache.text, folder.text));
    return hub_format(&repo->locks, "%s/.locks/%s", cache.text, folder.text);
}

pln_status hub_cache_snapshot(const hub_repo *repo, const char *commit, hub_path *snapshot) {
    return hub_format(snapshot, "%s/snapshots/%s", repo->folder.text, commit);
}

/* `path` is the folder to list, and is put back as it was. Names start at its byte `root`. */
static pln_status list_folder(hub_listing *listing, hub_path *path, size_t root, int depth) {
    DIR *folder = depth < MAX_DEPTH ? opendir(path->text) : NULL;
    if (!folder)
        return PLN_OK;
    size_t length = strlen(path->text), room = sizeof path->text - length;
    pln_status status = PLN_OK;
    for (const struct dirent *entry; status == PLN_OK && (entry = readdir(folder));) {
        struct stat info;
        if (entry->d_name[0] == '.' ||
            (size_t)snprintf(path->text + length, room, "/%s", entry->d_name) >= room ||
            stat(path->text, &info) != 0)
            continue;
        if (S_ISDIR(info.st_mode))
            status = list_folder(listing, path, root, depth + 1);
        else if (S_ISREG(info.st_mode))
            status = hub_listing_add(listing, path->text + root, NULL, info.st_size);
    }
    path->text[length] = '\0';
    closedir(folder);
    return status;
}

pln_status hub_cache_list(const hub_repo *repo, hub_listing *listing) {
    hub_path path;
    HUB_TRY(hub_format(&path, "%s/refs/main", repo->folder.text));
    FILE *ref = fopen(path.text, "r");
    if (!ref)
        return PLN_OK;
    bool is_valid = fscanf(ref, "%64s", listing->commit) == 1 && hub_is_hash(listing->commit);
    fclose(ref);
    if (!is_valid)
        return PLN_OK;
    HUB_TRY(hub_cache_snapshot(repo, listing->commit, &path));
    return list_folder(listing, &path, strlen(path.text) + 1, 0);
}

static pln_status make_parents(hub_path *path) {
    for (char *slash = path->text; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        bool exists = mkdir(path->text, 0777) == 0 || errno == EEXIST;
        pln_status status = exists ? PLN_OK : system_failure(path->text);
        *slash = '/';
        HUB_TRY(status);
    }
    return PLN_OK;
}

pln_status hub_create(hub_path *path, int flags, int *descriptor) {
    *descriptor = -1;
    HUB_TRY(make_parents(path));
    *descriptor = open(path->text, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0666);
    return *descriptor < 0 ? system_failure(path->text) : PLN_OK;
}

static pln_status absence_path(const hub_repo *repo, const char *commit, const char *name,
                               hub_path *path) {
    return hub_format(path, "%s/.no_exist/%s/%s", repo->folder.text, commit, name);
}

pln_status hub_cache_note_absent(const hub_repo *repo, const char *commit, const char *name) {
    hub_path path;
    int descriptor;
    HUB_TRY(absence_path(repo, commit, name, &path));
    HUB_TRY(hub_create(&path, 0, &descriptor));
    close(descriptor);
    return PLN_OK;
}

bool hub_cache_knows_absent(const hub_repo *repo, const char *commit, const char *name) {
    hub_path path;
    return absence_path(repo, commit, name, &path) == PLN_OK && access(path.text, F_OK) == 0;
}

/* Closes a file that was written under a temporary name, and gives it its own. If the disk did not
 * take all of it, nobody can tell which part is good. */
static pln_status publish(int descriptor, const hub_path *temporary, const hub_path *path) {
    pln_status status = fsync(descriptor) == 0 ? PLN_OK : system_failure(temporary->text);
    close(descriptor);
    if (status == PLN_OK && rename(temporary->text, path->text) != 0)
        status = system_failure(path->text);
    if (status != PLN_OK)
        unlink(temporary->text);
    return status;
}

pln_status hub_cache_set_main(const hub_repo *repo, const char *commit) {
    hub_path path, temporary;
    int descriptor;
    HUB_TRY(hub_format(&path, "%s/refs/main", repo->folder.text));
    HUB_TRY(
        hub_format(&temporary, "%s/blobs/main.%ld.incomplete", repo->folder.text, (long)getpid()));
    HUB_TRY(make_parents(&path));
    HUB_TRY(hub_create(&temporary, O_TRUNC, &descriptor));
    errno = cli_write_all(descriptor, commit, strlen(commit));
    if (errno == 0)
        return publish(descriptor, &temporary, &path);
    pln_status status = system_failure(temporary.text);
    close(descriptor);
    unlink(temporary.text);
    return status;
}

static bool has_size(const hub_path *path, int64_t size) {
    struct stat info;
    return stat(path->text, &info) == 0 && info.st_size == size;
}

/* Links are relative, so that the cache can move. Without links the blob itself moves. */
static pln_status link_blob(const hub_file *file, const hub_path *blob, hub_path *link) {
    char up[3 * HUB_MAX_NAME] = "";
    size_t length = 0;
    for (const char *c = file->name; (c = strchr(c, '/')); c++)
        length += (size_t)snprintf(up + length, sizeof up - length, "../");
    hub_path target;
    HUB_TRY(hub_format(&target, "%s../../blobs/%s", up, file->blob));
    HUB_TRY(make_parents(link));
    unlink(link->text);
    if (symlink(target.text, link->text) == 0 || rename(blob->text, link->text) == 0)
        return PLN_OK;
    return system_failure(link->text);
}

/* Keeps a partial file that the next try can go on from, and no other. */
static pln_status complete_blob(const hub_repo *repo, hub_client *client, const char *commit,
                                const hub_file *file, hub_path *partial, const hub_path *blob) {
    int descriptor;
    HUB_TRY(hub_create(partial, O_APPEND, &descriptor));
    pln_status status = hub_api_download(client, repo, commit, file, descriptor);
    if (status == PLN_OK)
        status = hub_check_hash(repo, file, partial->text);
    if (status == PLN_OK)
        return publish(descriptor, partial, blob);
    close(descriptor);
    if (status == PLN_ERROR_FORMAT || has_size(partial, 0))
        unlink(partial->text);
    return status;
}

static pln_status download_blob(const hub_repo *repo, hub_client *client, const char *commit,
                                const hub_file *file, const hub_path *blob) {
    hub_path partial;
    HUB_TRY(hub_format(&partial, "%s.incomplete", blob->text));
    bool resumes = access(partial.text, F_OK) == 0;
    pln_status status = complete_blob(repo, client, commit, file, &partial, blob);
    /* The damage may lie in what an earlier run left, as after a power cut. */
    if (status == PLN_ERROR_FORMAT && resumes)
        status = complete_blob(repo, client, commit, file, &partial, blob);
    return status;
}

static pln_status lock_blob(const hub_repo *repo, const hub_file *file, int *descriptor) {
    hub_path path;
    HUB_TRY(hub_format(&path, "%s/%s.lock", repo->locks.text, file->blob));
    HUB_TRY(hub_create(&path, 0, descriptor));
    /* Any other failure means a file system without locks, where the download goes ahead. */
    if (flock(*descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        cli_note("waiting for another download of %s", file->name);
        while (flock(*descriptor, LOCK_EX) != 0 && errno == EINTR)
            continue;
    }
    return PLN_OK;
}

pln_status hub_cache_fetch(const hub_repo *repo, hub_client *client, const char *commit,
                           const hub_file *file) {
    hub_path link, blob;
    HUB_TRY(hub_format(&link, "%s/snapshots/%s/%s", repo->folder.text, commit, file->name));
    if (has_size(&link, file->size))
        return PLN_OK;
    if (!file->blob[0])
        return pln_fail(PLN_ERROR_IO,
                        "the hub gives no hash for %s of %s: if it is gated, accept its terms "
                        "and set HF_TOKEN",
                        file->name, repo->name);
    HUB_TRY(hub_format(&blob, "%s/blobs/%s", repo->folder.text, file->blob));

    int lock = -1;
    HUB_TRY(lock_blob(repo, file, &lock));
    pln_status status = PLN_OK;
    if (!has_size(&link, file->size) && !has_size(&blob, file->size))
        status = download_blob(repo, client, commit, file, &blob);
    if (status == PLN_OK && !has_size(&link, file->size))
        status = link_blob(file, &blob, &link);
    close(lock);
    return status;
}

#include "hub/fetch.h"

#include "hub/cache.h"
#include "hub/hash.h"
#include "support/file.h"
#include "terminal/messages.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* huggingface_hub checks no hash, so what it left is checked here, where that is quick. */
enum { MAX_RECHECKED_BYTES = 64 << 20 };

static bool is_sound(const hub_repo *repo, const hub_file *file, const hub_path *path) {
    return hub_has_size(path, file->size) &&
           (file->size > MAX_RECHECKED_BYTES || hub_check_hash(repo, file, path->text) == PLN_OK);
}

/* Links are relative, so that the cache can move. Without links the blob itself moves. */
static pln_status link_blob(const hub_file *file, const hub_path *blob, hub_path *link) {
    char up[3 * HUB_MAX_NAME] = "";
    size_t length = 0;
    for (const char *c = file->name; (c = strchr(c, '/')); c++)
        length += (size_t)snprintf(up + length, sizeof up - length, "../");
    hub_path target;
    PLN_TRY(hub_format(&target, "%s../../blobs/%s", up, file->blob));
    PLN_TRY(hub_make_parents(link));
    unlink(link->text);
    if (symlink(target.text, link->text) == 0 || rename(blob->text, link->text) == 0)
        return PLN_OK;
    return pln_fail_system(link->text, errno);
}

/* Keeps a partial file that the next try can go on from, and no other. */
static pln_status complete_partial(const hub_source *source, const hub_file *file,
                                   hub_path *partial, int *descriptor) {
    PLN_TRY(hub_create(partial, O_APPEND, descriptor));
    pln_status status = hub_api_download(source, file, *descriptor);
    if (status == PLN_OK)
        status = hub_check_hash(source->repo, file, partial->text);
    if (status == PLN_OK)
        return PLN_OK;
    close(*descriptor);
    if (status == PLN_ERROR_FORMAT || hub_has_size(partial, 0))
        unlink(partial->text);
    return status;
}

/* What differs from the hub's file may be damage, or may be somebody's work. */
static void set_aside(const hub_repo *repo, const hub_file *file, const hub_path *link,
                      const hub_path *blob) {
    char *altered = realpath(link->text, NULL);
    hub_path kept;
    if (altered && hub_format(&kept, "%s.altered", blob->text) == PLN_OK &&
        (linkat(AT_FDCWD, altered, AT_FDCWD, kept.text, 0) == 0 || errno == EEXIST))
        cli_error(
            "warning: %s/%s in the cache was not the hub's, and is replaced; it is kept as %s",
            repo->name, file->name, kept.text);
    free(altered);
}

static pln_status download_blob(const hub_source *source, const hub_file *file,
                                const hub_path *link, const hub_path *blob) {
    hub_path partial;
    int descriptor;
    PLN_TRY(hub_format(&partial, "%s.incomplete", blob->text));
    bool resumes = access(partial.text, F_OK) == 0;
    pln_status status = complete_partial(source, file, &partial, &descriptor);
    /* The damage may lie in what an earlier run left, as after a power cut. */
    if (status == PLN_ERROR_FORMAT && resumes)
        status = complete_partial(source, file, &partial, &descriptor);
    PLN_TRY(status);
    set_aside(source->repo, file, link, blob);
    return hub_publish(descriptor, &partial, blob);
}

static pln_status lock_blob(const hub_repo *repo, const hub_file *file, int *descriptor) {
    hub_path path;
    PLN_TRY(hub_format(&path, "%s/%s.lock", repo->locks.text, file->blob));
    PLN_TRY(hub_create(&path, 0, descriptor));
    /* Any other failure means a file system without locks, where the download goes ahead. */
    if (flock(*descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        cli_note("waiting for another download of %s", file->name);
        while (flock(*descriptor, LOCK_EX) != 0 && errno == EINTR)
            continue;
    }
    return PLN_OK;
}

static pln_status fetch_with_lock(const hub_source *source, const hub_file *file, hub_path *link) {
    const hub_repo *repo = source->repo;
    hub_path blob;
    PLN_TRY(hub_format(&blob, "%s/blobs/%s", repo->folder.text, file->blob));
    if (is_sound(repo, file, link))
        return PLN_OK; /* whoever had the lock fetched it */
    if (is_sound(repo, file, &blob))
        set_aside(repo, file, link, &blob);
    else
        PLN_TRY(download_blob(source, file, link, &blob));
    return link_blob(file, &blob, link);
}

pln_status hub_fetch(const hub_source *source, const hub_file *file) {
    const hub_repo *repo = source->repo;
    hub_path link;
    PLN_TRY(hub_cache_path(repo, source->commit, file->name, &link));
    if (is_sound(repo, file, &link))
        return PLN_OK;
    if (!file->blob[0])
        return pln_fail(PLN_ERROR_IO,
                        "the hub gives no hash for %s of %s: if it is gated, accept its terms "
                        "and set HF_TOKEN",
                        file->name, repo->name);
    int lock = -1;
    PLN_TRY(lock_blob(repo, file, &lock));
    pln_status status = fetch_with_lock(source, file, &link);
    close(lock);
    return status;
}

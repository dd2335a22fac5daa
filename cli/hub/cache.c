#include "hub/cache.h"

#include "support/file.h"
#include "system/output_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { MAX_DEPTH = 8, MAX_TREE_BYTES = 32 << 20 };

pln_status hub_cache_path(const hub_repo *repo, const hub_commit *commit, const char *name,
                          hub_path *path) {
    return hub_format(path, "%s/snapshots/%s%s%s", repo->folder.text, commit->hash, name ? "/" : "",
                      name ? name : "");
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

static pln_status list_tree(hub_listing *listing, hub_path *folder) {
    return list_folder(listing, folder, strlen(folder->text) + 1, 0);
}

pln_status hub_cache_list(const hub_repo *repo, hub_listing *listing) {
    hub_path snapshot;
    PLN_TRY(hub_cache_path(repo, &listing->commit, NULL, &snapshot));
    return list_tree(listing, &snapshot);
}

static bool read_ref(const hub_repo *repo, const char *name, hub_commit *commit) {
    hub_path path;
    FILE *ref =
        hub_format(&path, "%s/refs/%s", repo->folder.text, name) ? NULL : fopen(path.text, "r");
    if (!ref)
        return false;
    bool is_valid = fscanf(ref, "%64s", commit->hash) == 1 && hub_is_hash(commit->hash);
    (void)fclose(ref);
    return is_valid;
}

static bool has_ref(const hub_repo *repo, const hub_listing *refs, const hub_commit *commit) {
    for (size_t i = 0; i < refs->count; i++) {
        hub_commit named;
        if (read_ref(repo, refs->files[i].name, &named) && strcmp(named.hash, commit->hash) == 0)
            return true;
    }
    return false;
}

/* In seconds; of a link itself, not of its blob. */
static double time_written(const hub_path *path) {
    struct stat info;
    return lstat(path->text, &info)
               ? 0
               : (double)info.st_mtim.tv_sec + 1e-9 * (double)info.st_mtim.tv_nsec;
}

static double time_added(const hub_repo *repo, const hub_commit *commit, const char *name) {
    hub_path path;
    return hub_cache_path(repo, commit, name, &path) ? 0 : time_written(&path);
}

/* Keeps all but the first of `commits` sorted. If they are too many, the oldest falls off. */
static size_t insert_by_age(const hub_repo *repo, hub_commit *commits, size_t count,
                            hub_commit commit) {
    for (size_t i = 1; i < count; i++) {
        if (time_added(repo, &commits[i], NULL) < time_added(repo, &commit, NULL)) {
            hub_commit older = commits[i];
            commits[i] = commit;
            commit = older;
        }
    }
    if (count < HUB_MAX_COMMITS)
        commits[count++] = commit;
    return count;
}

size_t hub_cache_commits(const hub_repo *repo, hub_commit commits[HUB_MAX_COMMITS]) {
    hub_path snapshots, refs_folder;
    if (!read_ref(repo, "main", &commits[0]) ||
        hub_format(&snapshots, "%s/snapshots", repo->folder.text) ||
        hub_format(&refs_folder, "%s/refs", repo->folder.text))
        return 0;
    size_t count = 1;
    hub_listing refs = {0};
    DIR *folder = list_tree(&refs, &refs_folder) ? NULL : opendir(snapshots.text);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        hub_commit commit;
        (void)snprintf(commit.hash, sizeof commit.hash, "%.64s", entry->d_name);
        if (hub_is_hash(entry->d_name) && !has_ref(repo, &refs, &commit))
            count = insert_by_age(repo, commits, count, commit);
    }
    if (folder)
        closedir(folder);
    free(refs.files);
    return count;
}

pln_status hub_cache_set_main(const hub_repo *repo, const hub_commit *commit) {
    hub_path path, temporary;
    int descriptor;
    PLN_TRY(hub_format(&path, "%s/refs/main", repo->folder.text));
    PLN_TRY(
        hub_format(&temporary, "%s/blobs/main.%ld.incomplete", repo->folder.text, (long)getpid()));
    PLN_TRY(hub_make_parents(&path));
    PLN_TRY(hub_create(&temporary, O_TRUNC, &descriptor));
    int error = cli_write_all(descriptor, commit->hash, strlen(commit->hash));
    if (!error)
        return hub_publish(descriptor, &temporary, &path);
    close(descriptor);
    unlink(temporary.text);
    return pln_fail_system(temporary.text, error);
}

bool hub_cache_set_main_after(const hub_repo *repo, const hub_commit *commit, const char *name) {
    hub_path ref;
    return hub_format(&ref, "%s/refs/main", repo->folder.text) == PLN_OK &&
           time_written(&ref) >= time_added(repo, commit, name);
}

pln_status hub_cache_note_absent(const hub_repo *repo, const hub_commit *commit, const char *name) {
    hub_path path;
    int descriptor;
    PLN_TRY(hub_format(&path, "%s/.no_exist/%s/%s", repo->folder.text, commit->hash, name));
    PLN_TRY(hub_create(&path, 0, &descriptor));
    close(descriptor);
    return PLN_OK;
}

pln_status hub_cache_list_absent(const hub_repo *repo, hub_listing *listing) {
    hub_path folder;
    PLN_TRY(hub_format(&folder, "%s/.no_exist/%s", repo->folder.text, listing->commit.hash));
    return list_tree(listing, &folder);
}

pln_json *hub_cache_read_tree(const hub_repo *repo, const hub_commit *commit) {
    hub_path path;
    pln_json *tree = NULL;
    if (hub_format(&path, "%s/trees/%s.json", repo->folder.text, commit->hash) ||
        pln_json_read_object(path.text, MAX_TREE_BYTES, &tree))
        return NULL;
    if (pln_json_as_integer(pln_json_get(tree, "format_version")) == 1 &&
        pln_json_object(tree, "files"))
        return tree;
    pln_json_free(tree);
    return NULL;
}

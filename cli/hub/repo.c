#include "hub/repo.h"

#include "hub/settings.h"
#include "support/file.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define FOLDER_PREFIX "models--"

enum { MAX_NAME_PART = 96 };

/* The length of the owner or name that `text` starts with, or 0. */
static size_t name_part(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return text[0] == '.' || text[0] == '-' || length > MAX_NAME_PART ? 0 : length;
}

bool hub_repo_parse(const char *model, hub_repo *repo) {
    size_t owner = name_part(model);
    size_t name = owner > 0 && model[owner] == '/' ? name_part(model + owner + 1) : 0;
    if (name == 0)
        return false;
    const char *end = model + owner + 1 + name;
    snprintf(repo->name, sizeof repo->name, "%.*s", (int)(end - model), model);
    repo->selector = end[0] == ':' && end[1] ? end + 1 : NULL;
    if (strstr(repo->name, "--") || strstr(repo->name, ".."))
        return false;
    const char *extension = strrchr(model, '.');
    bool names_file =
        extension && (strcmp(extension, ".gguf") == 0 || strcmp(extension, ".safetensors") == 0);
    return repo->selector || (!end[0] && !names_file);
}

pln_status hub_repo_locate(hub_repo *repo) {
    hub_path cache, folder;
    PLN_TRY(hub_cache_root(&cache));
    int owner = (int)strcspn(repo->name, "/");
    PLN_TRY(
        hub_format(&folder, FOLDER_PREFIX "%.*s--%s", owner, repo->name, repo->name + owner + 1));
    PLN_TRY(hub_format(&repo->folder, "%s/%s", cache.text, folder.text));
    return hub_format(&repo->locks, "%s/.locks/%s", cache.text, folder.text);
}

static int is_repo_folder(const struct dirent *entry) {
    return strncmp(entry->d_name, FOLDER_PREFIX, strlen(FOLDER_PREFIX)) == 0;
}

/* Anything may lie in the cache: a folder counts only if it spells a valid name. */
static bool parse_folder(const char *folder, hub_repo *repo) {
    const char *owner = folder + strlen(FOLDER_PREFIX), *gap = strstr(owner, "--");
    hub_path name;
    bool is_valid = gap &&
                    hub_format(&name, "%.*s/%s", (int)(gap - owner), owner, gap + 2) == PLN_OK &&
                    !strchr(name.text, ':') && hub_repo_parse(name.text, repo);
    repo->selector = NULL;
    return is_valid;
}

pln_status hub_each_repo(pln_status (*visit)(void *user, const hub_repo *repo), void *user) {
    hub_path cache;
    PLN_TRY(hub_cache_root(&cache));
    struct dirent **folders;
    int count = scandir(cache.text, &folders, is_repo_folder, alphasort);
    if (count < 0)
        return errno == ENOENT ? PLN_OK : pln_fail_system(cache.text, errno);
    pln_status status = PLN_OK;
    for (int i = 0; i < count; i++) {
        hub_repo repo = {0};
        if (!status && parse_folder(folders[i]->d_name, &repo) && !hub_repo_locate(&repo))
            status = visit(user, &repo);
        free(folders[i]);
    }
    free((void *)folders);
    return status;
}

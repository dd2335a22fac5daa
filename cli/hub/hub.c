#include "hub/http.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

enum { MAX_NAME_PART = 96 };

/* Another program may have cached a model's weights and not these. */
static const char *const tokenizer_files[] = {"tokenizer.json", "tokenizer_config.json"};

typedef enum cached { CACHED_NOT, CACHED_WITHOUT_TOKENIZER, CACHED_WHOLE } cached;

/* The length of the owner or name that `text` starts with, or 0. */
static size_t name_part(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return text[0] == '.' || text[0] == '-' || length > MAX_NAME_PART ? 0 : length;
}

static bool parse_name(const char *model, hub_repo *repo) {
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

static bool is_offline(void) {
    const char *value = hub_setting("HF_HUB_OFFLINE");
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0);
}

static pln_status path_of(const hub_path *snapshot, const hub_file *gguf, hub_path *path) {
    return hub_format(path, "%s%s%s", snapshot->text, gguf ? "/" : "", gguf ? gguf->name : "");
}

/* The cache's files go through the same choice as the hub's: if it succeeds, they are enough. */
static cached look_in_cache(const hub_repo *repo, hub_listing *listing, hub_path *path) {
    const hub_file *gguf;
    hub_path snapshot;
    if (hub_cache_list(repo, listing) != PLN_OK ||
        hub_choose_model(repo, listing, &gguf) != PLN_OK ||
        hub_cache_snapshot(repo, listing->commit, &snapshot) != PLN_OK ||
        path_of(&snapshot, gguf, path) != PLN_OK)
        return CACHED_NOT;
    if (gguf)
        return CACHED_WHOLE;
    if (repo->need == HUB_NEED_WEIGHTS &&
        hub_choose_weights(repo, listing, snapshot.text) != PLN_OK)
        return CACHED_NOT;
    for (size_t i = 0; i < sizeof tokenizer_files / sizeof *tokenizer_files; i++)
        if (!hub_listing_find(listing, tokenizer_files[i]) &&
            !hub_cache_knows_absent(repo, listing->commit, tokenizer_files[i]))
            return CACHED_WITHOUT_TOKENIZER;
    return CACHED_WHOLE;
}

static pln_status fetch_wanted(const hub_repo *repo, hub_client *client,
                               const hub_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (listing->files[i].wanted)
            HUB_TRY(hub_cache_fetch(repo, client, listing->commit, &listing->files[i]));
    return PLN_OK;
}

static pln_status fetch_model(const hub_repo *repo, hub_client *client, hub_listing *listing,
                              hub_path *path) {
    const hub_file *gguf;
    hub_path snapshot;
    HUB_TRY(hub_cache_snapshot(repo, listing->commit, &snapshot));
    HUB_TRY(hub_choose_model(repo, listing, &gguf));
    HUB_TRY(fetch_wanted(repo, client, listing));
    if (!gguf && repo->need == HUB_NEED_WEIGHTS) {
        HUB_TRY(hub_choose_weights(repo, listing, snapshot.text));
        HUB_TRY(fetch_wanted(repo, client, listing));
    }
    for (size_t i = 0; !gguf && i < sizeof tokenizer_files / sizeof *tokenizer_files; i++)
        if (!hub_listing_find(listing, tokenizer_files[i]))
            HUB_TRY(hub_cache_note_absent(repo, listing->commit, tokenizer_files[i]));
    /* Last, so that a download cut short leaves the commit that was in use before. */
    HUB_TRY(hub_cache_set_main(repo, listing->commit));
    return path_of(&snapshot, gguf, path);
}

static pln_status download(const hub_repo *repo, bool patient, hub_path *path) {
    hub_client *client;
    HUB_TRY(hub_client_new(patient, &client));
    hub_listing listing = {0};
    pln_status status = hub_api_list(client, repo, &listing);
    if (status == PLN_OK)
        status = (repo->preview ? hub_preview_fetch : fetch_model)(repo, client, &listing, path);
    free(listing.files);
    hub_client_free(client);
    return status;
}

static pln_status resolve_name(const char *model, hub_repo *repo, hub_path *path) {
    HUB_TRY(hub_cache_locate(repo));
    hub_listing listing = {0};
    cached state = look_in_cache(repo, &listing, path);
    free(listing.files);
    if (state == CACHED_NOT && is_offline())
        return pln_fail(
            PLN_ERROR_IO,
            "%s is neither a path here nor whole in the cache, and HF_HUB_OFFLINE is set", model);
    if (state == CACHED_NOT)
        return download(repo, true, path);
    hub_path completed;
    if (state == CACHED_WITHOUT_TOKENIZER && !repo->preview && !is_offline() &&
        download(repo, false, &completed) == PLN_OK)
        *path = completed;
    return PLN_OK;
}

static pln_status resolve(const char *model, hub_repo repo, hub_path *path) {
    struct stat info;
    if (lstat(model, &info) == 0)
        return hub_format(path, "%s", model);
    int error = errno;
    if (!parse_name(model, &repo))
        return pln_fail(PLN_ERROR_IO, "%s: %s%s", model, strerror(error),
                        strchr(model, '/') ? "" : " (a hub name looks like owner/name)");
    pln_status status = resolve_name(model, &repo, path);

    /* With a folder named like the owner here, this may well be a mistyped path. */
    repo.name[strcspn(repo.name, "/")] = '\0';
    if (status != PLN_OK && !is_offline() && stat(repo.name, &info) == 0)
        return pln_fail(status, "%s: %s; as a hub name: %s", model, strerror(error),
                        pln_last_error());
    return status;
}

static pln_status resolve_to_heap(const char *model, const hub_repo *wish, char **path) {
    hub_path resolved;
    *path = NULL;
    HUB_TRY(resolve(model, *wish, &resolved));
    *path = strdup(resolved.text);
    return *path ? PLN_OK : pln_fail(PLN_ERROR_MEMORY, "out of host memory");
}

pln_status hub_resolve(const char *model, hub_need need, char **path) {
    return resolve_to_heap(model, &(hub_repo){.need = need}, path);
}

pln_status hub_preview_open(const char *model, hub_preview *preview) {
    *preview = (hub_preview){0};
    return resolve_to_heap(model, &(hub_repo){.need = HUB_NEED_WEIGHTS, .preview = preview},
                           &preview->path);
}

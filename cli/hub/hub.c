#include "hub/hub.h"

#include "hub/cache.h"
#include "hub/choose.h"
#include "hub/companions.h"
#include "hub/fetch.h"
#include "hub/lookup.h"
#include "hub/settings.h"
#include "support/file.h"
#include "terminal/messages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Noted as absent from a commit that has no projector which this release can use. */
static hub_path usable_projector(void) {
    hub_path name;
    (void)hub_format(&name, "mmproj-for-planish-%s", pln_version());
    return name;
}

typedef struct job {
    hub_repo repo;
    const hub_check *check;  /* or NULL */
    hub_preview *preview;    /* to fill instead of the cache, or NULL */
    hub_path path;           /* the result */
    char file[HUB_MAX_NAME]; /* the selector, once the cache has chosen a GGUF file */

    /* While the hub is being asked. */
    hub_listing listing;
    hub_source source;
} job;

/* Lists a commit, or for NULL the main branch. Call hang_up whatever this returns. */
static pln_status ask_hub(job *j, const hub_commit *commit, bool patient) {
    j->listing = (hub_listing){.commit = commit ? *commit : (hub_commit){""}};
    j->source = (hub_source){.repo = &j->repo, .commit = &j->listing.commit};
    PLN_TRY(hub_client_new(patient, &j->source.client));
    return hub_api_list(j->source.client, &j->repo, &j->listing);
}

static void hang_up(job *j) {
    free(j->listing.files);
    hub_client_free(j->source.client);
}

/* A cache that cannot be written to is only asked about again. */
static void note_absences(const job *j) {
    for (const cli_companion *file = cli_companions; file->name; file++)
        if (file->use != CLI_ONLY_COPIED && !hub_listing_find(&j->listing, file->name))
            (void)hub_cache_note_absent(&j->repo, &j->listing.commit, file->name);
}

static pln_status fetch_wanted(job *j) {
    for (hub_file *file = j->listing.files; file < j->listing.files + j->listing.count; file++) {
        if (file->wanted)
            PLN_TRY(hub_fetch(&j->source, file));
        file->wanted = false;
    }
    return PLN_OK;
}

/* A projector that is of no use is no longer wanted. */
static pln_status check_images(const job *j, const char *path, hub_file *projector) {
    hub_images images = j->check->images;
    if (images != HUB_IMAGES && !projector)
        return PLN_OK;
    pln_status status = j->check->takes_images(j->check->user, path);
    if (status && projector)
        projector->wanted = false;
    return images == HUB_IMAGES ? status : PLN_OK;
}

/* If no preview can be had, as without a temporary folder, loading will still judge the model. */
static pln_status check_before_weights(job *j, const hub_file *gguf) {
    bool may_see = gguf && j->check->images != HUB_NO_IMAGES;
    hub_file *projector = may_see ? hub_find_projector(&j->listing, gguf->name) : NULL;
    if (projector)
        projector->wanted = true;
    hub_preview preview = {0};
    pln_status status = PLN_OK;
    if (hub_preview_fetch(&j->source, &j->listing, &preview) == PLN_OK &&
        hub_preview_add_tokenizer(&j->source, &j->listing, &preview) == PLN_OK) {
        status = j->check->run(j->check->user, preview.path.text);
        if (!status)
            status = check_images(j, preview.path.text, projector);
    }
    char message[1024];
    hub_preview_translate(&preview, status ? pln_last_error() : "", message, sizeof message);
    hub_preview_close(&preview);
    if (status)
        return pln_fail(status, "%s (its weights were not downloaded)", message);
    if (may_see && !(projector && projector->wanted))
        (void)hub_cache_note_absent(&j->repo, &j->listing.commit, usable_projector().text);
    return PLN_OK;
}

/* Whether the bare name has a model that this download does not replace. */
static bool is_beside_a_model(const hub_repo *repo) {
    hub_repo bare = *repo;
    bare.selector = NULL;
    bare.need = HUB_NEED_WEIGHTS;
    hub_cached cached;
    hub_look_up(&bare, &cached);
    return cached.holding && (repo->selector || repo->need == HUB_NEED_TEXT);
}

static pln_status fetch_model(job *j) {
    const hub_file *gguf;
    PLN_TRY(hub_choose_model(&j->repo, &j->listing, &gguf));
    PLN_TRY(hub_cache_path(&j->repo, &j->listing.commit, gguf ? gguf->name : NULL, &j->path));
    if (!gguf) {
        PLN_TRY(fetch_wanted(j));
        note_absences(j);
    }
    if (!gguf && j->repo.need != HUB_NEED_TEXT)
        PLN_TRY(hub_choose_weights(&j->repo, &j->listing, j->path.text));
    if (j->check)
        PLN_TRY(check_before_weights(j, gguf));
    PLN_TRY(fetch_wanted(j));
    /* Last, so that a download cut short leaves the commit that was in use before. */
    return is_beside_a_model(&j->repo) ? PLN_OK : hub_cache_set_main(&j->repo, &j->listing.commit);
}

static pln_status fetch_preview(job *j) {
    PLN_TRY(hub_preview_fetch(&j->source, &j->listing, j->preview));
    j->path = j->preview->path;
    if (j->check->run(j->check->user, j->path.text) != PLN_OK)
        return PLN_OK;
    return hub_preview_add_tokenizer(&j->source, &j->listing, j->preview);
}

static pln_status download(job *j) {
    pln_status status = ask_hub(j, NULL, true);
    if (!status)
        status = j->preview ? fetch_preview(j) : fetch_model(j);
    hang_up(j);
    return status;
}

/* A file gets its name only with the right size, so one of another size was edited on purpose. */
static bool was_edited(const job *j, const hub_file *file) {
    hub_path path;
    struct stat info;
    return hub_cache_path(&j->repo, &j->listing.commit, file->name, &path) == PLN_OK &&
           stat(path.text, &info) == 0 && info.st_size != file->size && info.st_size > 0;
}

static pln_status fetch_small_files(job *j, const hub_cached *cached) {
    hub_choose_small_files(&j->listing);
    for (hub_file *file = j->listing.files; file < j->listing.files + j->listing.count; file++) {
        pln_status status = file->wanted && !was_edited(j, file) ? hub_fetch(&j->source, file) : 0;
        if (status && (cached->lacking || hub_is_vital(j->repo.need, file->name)))
            return status;
        if (status)
            cli_warning(NULL, pln_last_error());
    }
    note_absences(j);
    return PLN_OK;
}

/* Completes the commit that is cached, so that its weights stay of use. If the hub will not list
 * that, a model that has enough runs as it is, and any other comes from the main branch. */
static pln_status complete(job *j, const hub_cached *cached) {
    bool is_listed = ask_hub(j, &cached->commit, cached->lacking != NULL) == PLN_OK;
    pln_status status = is_listed ? fetch_small_files(j, cached) : PLN_OK;
    hang_up(j);
    return is_listed || !cached->lacking ? status : download(j);
}

static bool may_lack_projector(const job *j, const hub_cached *cached) {
    if (!cached->is_gguf || cached->has_projector || !j->check || j->check->images == HUB_NO_IMAGES)
        return false;
    hub_listing absent = {.commit = cached->commit};
    (void)hub_cache_list_absent(&j->repo, &absent);
    bool is_noted = hub_listing_find(&absent, usable_projector().text) != NULL;
    free(absent.files);
    return !is_noted || j->check->images == HUB_IMAGES;
}

/* For a GGUF model that is in the cache. The projector comes from the same commit. */
static pln_status fetch_projector(job *j, const hub_cached *cached) {
    const hub_file *gguf;
    memcpy(j->file, cached->gguf, sizeof j->file);
    j->repo.selector = j->file;
    PLN_TRY(hub_choose_model(&j->repo, &j->listing, &gguf));
    PLN_TRY(check_before_weights(j, gguf));
    hub_file *projector = hub_find_projector(&j->listing, gguf->name);
    return projector && projector->wanted ? hub_fetch(&j->source, projector) : PLN_OK;
}

/* Where images are not certain to come, the model runs without a projector that cannot be had. */
static pln_status add_projector(job *j, const hub_cached *cached) {
    bool is_needed = j->check->images == HUB_IMAGES;
    pln_status status = ask_hub(j, &cached->commit, is_needed);
    bool is_listed = status == PLN_OK;
    if (is_listed)
        status = fetch_projector(j, cached);
    hang_up(j);
    if (status && is_listed && !is_needed)
        cli_warning(NULL, pln_last_error());
    return is_needed ? status : PLN_OK;
}

static pln_status resolve_name(const char *model, job *j) {
    PLN_TRY(hub_repo_locate(&j->repo));
    hub_cached cached;
    hub_look_up(&j->repo, &cached);
    const char *offline = hub_offline_setting();
    if (!cached.holding && offline)
        return pln_fail(PLN_ERROR_IO,
                        "%s is neither a path here nor whole in the cache, and %s is set", model,
                        offline);
    if (!cached.holding)
        return download(j);
    j->path = cached.path;
    if (!offline && may_lack_projector(j, &cached))
        return add_projector(j, &cached);
    if (cached.holding == HUB_HOLDS_ALL || j->preview || (offline && !cached.lacking))
        return PLN_OK;
    pln_status status =
        offline ? pln_fail(PLN_ERROR_IO, "%s is set", offline) : complete(j, &cached);
    if (status && cached.lacking)
        return pln_fail(status,
                        "%s was cached without %s, which can change its results, and %s; to run "
                        "it as it is, give the path %s",
                        model, cached.lacking, pln_last_error(), cached.path.text);
    return status;
}

static pln_status resolve(const char *model, job *j) {
    struct stat info;
    if (lstat(model, &info) == 0)
        return hub_format(&j->path, "%s", model);
    int error = errno;
    if (!hub_repo_parse(model, &j->repo))
        return pln_fail(PLN_ERROR_IO, "%s: %s%s", model, strerror(error),
                        strchr(model, '/') ? "" : " (a hub name looks like owner/name)");
    pln_status status = resolve_name(model, j);

    /* With a folder named like the owner here, this may well be a mistyped path. */
    j->repo.name[strcspn(j->repo.name, "/")] = '\0';
    if (status != PLN_OK && !hub_offline_setting() && stat(j->repo.name, &info) == 0)
        return pln_fail(status, "%s: %s; as a hub name: %s", model, strerror(error),
                        pln_last_error());
    return status;
}

pln_status hub_resolve_checked(const char *model, hub_need need, const hub_check *check,
                               char **path) {
    job j = {.repo.need = need, .check = check};
    *path = NULL;
    PLN_TRY(resolve(model, &j));
    *path = strdup(j.path.text);
    return *path ? PLN_OK : pln_out_of_memory();
}

pln_status hub_resolve(const char *model, hub_need need, char **path) {
    return hub_resolve_checked(model, need, NULL, path);
}

pln_status hub_preview_open(const char *model, const hub_check *check, hub_preview *preview) {
    job j = {.repo.need = HUB_NEED_WEIGHTS, .check = check, .preview = preview};
    *preview = (hub_preview){0};
    PLN_TRY(resolve(model, &j));
    preview->path = j.path;
    return PLN_OK;
}

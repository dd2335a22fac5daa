#include "hub/lookup.h"

#include "hub/cache.h"
#include "hub/choose.h"
#include "hub/companions.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool hub_is_vital(hub_need need, const char *name) {
    return (need == HUB_NEED_EMBEDDER && strcmp(name, "modules.json") == 0) ||
           (need == HUB_NEED_MODEL && strcmp(name, "generation_config.json") == 0) ||
           (need != HUB_NEED_WEIGHTS && strcmp(name, "tokenizer_config.json") == 0);
}

static bool bears_on(hub_need need, const cli_companion *file) {
    bool encodes = need == HUB_NEED_EMBEDDER || need == HUB_NEED_RERANKER;
    if (file->use == CLI_FOR_EMBEDDING)
        return encodes || need == HUB_NEED_WEIGHTS;
    return file->use == CLI_FOR_ALL || (file->use == CLI_FOR_REPLIES && !encodes);
}

/* Whether a vital file that nobody noted as absent may exist after all. Planish 1.0.0 fetched all
 * there were, noted the absence of the tokenizer's two alone, and then wrote refs/main. Other
 * programs write refs/main first, and those that fetch file by file note what they miss. Any of
 * them fetches what generation needs, but only an embedder's own library fetches its pooling. */
static bool may_have_been_left_out(const hub_repo *repo, const hub_listing *absent,
                                   const char *name) {
    if (!hub_is_vital(repo->need, name))
        return false;
    for (size_t i = 0; i < absent->count; i++)
        if (strcmp(absent->files[i].name, "tokenizer.json") != 0 &&
            strcmp(absent->files[i].name, "tokenizer_config.json") != 0)
            return true;
    return repo->need == HUB_NEED_EMBEDDER &&
           !hub_cache_set_main_after(repo, &absent->commit, "tokenizer.json");
}

static void weigh_companions(const hub_repo *repo, const hub_listing *present, hub_cached *cached) {
    hub_listing absent = {.commit = present->commit};
    (void)hub_cache_list_absent(repo, &absent); /* what it misses counts as unknown */
    pln_json *tree = NULL;
    for (const cli_companion *file = cli_companions; file->name && !cached->lacking; file++) {
        if (file->use == CLI_ONLY_COPIED || hub_listing_find(present, file->name) ||
            hub_listing_find(&absent, file->name))
            continue;
        if (!tree)
            tree = hub_cache_read_tree(repo, &present->commit);
        if (tree && !pln_json_has(pln_json_get(tree, "files"), file->name))
            continue;
        if (tree ? bears_on(repo->need, file) : may_have_been_left_out(repo, &absent, file->name))
            cached->lacking = file->name;
        cached->holding = cached->lacking ? HUB_HOLDS_TOO_LITTLE : HUB_HOLDS_ENOUGH;
    }
    pln_json_free(tree);
    free(absent.files);
}

/* The cache's files go through the same choice as the hub's: if it succeeds, the model is there. */
static pln_status choose_in_snapshot(const hub_repo *repo, hub_listing *listing,
                                     hub_cached *cached) {
    const hub_file *gguf;
    PLN_TRY(hub_cache_list(repo, listing));
    PLN_TRY(hub_choose_model(repo, listing, &gguf));
    PLN_TRY(hub_cache_path(repo, &listing->commit, gguf ? gguf->name : NULL, &cached->path));
    cached->is_gguf = gguf != NULL;
    if (gguf) {
        (void)snprintf(cached->gguf, sizeof cached->gguf, "%s", gguf->name);
        cached->has_projector = hub_find_projector(listing, gguf->name) != NULL;
    }
    if (gguf || repo->need == HUB_NEED_TEXT)
        return PLN_OK;
    return hub_choose_weights(repo, listing, cached->path.text);
}

static bool look_in_snapshot(const hub_repo *repo, const hub_commit *commit, hub_cached *cached) {
    *cached = (hub_cached){.commit = *commit};
    hub_listing listing = {.commit = *commit};
    if (choose_in_snapshot(repo, &listing, cached) == PLN_OK) {
        cached->holding = HUB_HOLDS_ALL;
        for (size_t i = 0; i < listing.count; i++)
            cached->bytes += listing.files[i].wanted ? listing.files[i].size : 0;
        if (!cached->is_gguf)
            weigh_companions(repo, &listing, cached);
    }
    free(listing.files);
    return cached->holding != HUB_HOLDS_NOTHING;
}

/* A GGUF file stands alone, so it stays of use when another has come from a later commit. */
static bool look_for_gguf(hub_repo repo, const char *selector, const hub_commit *commits,
                          size_t count, hub_cached *cached) {
    repo.selector = selector;
    for (size_t i = 0; i < count; i++)
        if (look_in_snapshot(&repo, &commits[i], cached) && cached->is_gguf)
            return true;
    return false;
}

void hub_look_up(const hub_repo *repo, hub_cached *cached) {
    hub_commit commits[HUB_MAX_COMMITS];
    size_t count = hub_cache_commits(repo, commits);
    if (count && !repo->selector && look_in_snapshot(repo, &commits[0], cached) && !cached->is_gguf)
        return;
    for (const char *const *quant = hub_preferred_quants; *quant && !repo->selector; quant++)
        if (look_for_gguf(*repo, *quant, commits, count, cached))
            return;
    if (!look_for_gguf(*repo, repo->selector, commits, count, cached))
        *cached = (hub_cached){0};
}

typedef struct visitor {
    hub_model_visit *visit;
    void *user;
} visitor;

static int by_name(const void *a, const void *b) {
    return strcmp(((const hub_file *)a)->name, ((const hub_file *)b)->name);
}

static pln_status visit_gguf(const visitor *v, hub_repo repo, const char *file) {
    hub_cached cached;
    hub_path name;
    repo.selector = file;
    hub_look_up(&repo, &cached);
    PLN_TRY(hub_format(&name, "%s:%s", repo.name, file));
    return cached.holding ? v->visit(v->user, name.text, &cached) : PLN_OK;
}

static pln_status visit_repo(void *user, const hub_repo *repo) {
    const visitor *v = user;
    hub_cached cached;
    hub_look_up(repo, &cached);
    pln_status status =
        cached.holding && !cached.is_gguf ? v->visit(v->user, repo->name, &cached) : PLN_OK;

    hub_commit commits[HUB_MAX_COMMITS];
    hub_listing all = {0};
    for (size_t i = 0, count = hub_cache_commits(repo, commits); i < count; i++) {
        all.commit = commits[i];
        (void)hub_cache_list(repo, &all); /* one vast repository must not hide the others */
    }
    if (all.count)
        qsort(all.files, all.count, sizeof *all.files, by_name);
    for (size_t i = 0; i < all.count && !status; i++)
        if (hub_starts_gguf(all.files[i].name) && (!i || by_name(&all.files[i - 1], &all.files[i])))
            status = visit_gguf(v, *repo, all.files[i].name);
    free(all.files);
    return status;
}

pln_status hub_each_model(hub_model_visit *visit, void *user) {
    return hub_each_repo(visit_repo, &(visitor){visit, user});
}

#include "hub/choose.h"

#include "hub/companions.h"
#include "support/json.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SHARD_INDEX "model.safetensors.index.json"

/* A part of a split file ends in "-00001-of-00003" and then its extension. */
enum { PART_DIGITS = 5, PART_SUFFIX_LENGTH = 15, MAX_INDEX_BYTES = 64 << 20 };

const char *const hub_preferred_quants[] = {"Q4_K_M", "Q4_0", "Q8_0", NULL};

static bool has_extension(const char *name, const char *extension) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, extension) == 0;
}

/* Where a name's part suffix starts, or else its extension, which it must have. */
static size_t stem_length(const char *name, int *parts) {
    size_t length = (size_t)(strrchr(name, '.') - name);
    *parts = 0;
    if (length < PART_SUFFIX_LENGTH)
        return length;
    const char *suffix = name + length - PART_SUFFIX_LENGTH, *total = name + length - PART_DIGITS;
    if (suffix[0] != '-' || strspn(suffix + 1, "0123456789") != PART_DIGITS ||
        strncmp(suffix + 1 + PART_DIGITS, "-of-", 4) != 0 ||
        strspn(total, "0123456789") != PART_DIGITS)
        return length;
    *parts = (int)strtol(total, NULL, 10);
    return *parts > 0 ? length - PART_SUFFIX_LENGTH : length;
}

/* Marks a file, with the other parts of it if it is split. */
static pln_status want_whole(const hub_repo *repo, hub_listing *listing, hub_file *file) {
    int parts;
    int stem = (int)stem_length(file->name, &parts);
    file->wanted = true;
    for (int part = 1; part <= parts; part++) {
        hub_path name;
        PLN_TRY(hub_format(&name, "%.*s-%05d-of-%05d%s", stem, file->name, part, parts,
                           strrchr(file->name, '.')));
        hub_file *found = hub_listing_find(listing, name.text);
        if (!found)
            return pln_fail(PLN_ERROR_IO, "%s lacks %s", repo->name, name.text);
        found->wanted = true;
    }
    return PLN_OK;
}

/* A head for speculative decoding has its kind at the start of its name, or as its folder. Later in
 * a name, as in Model-MTP-Q4_0, the word marks a whole model that includes such a head. */
static bool is_draft_head(const char *name) {
    static const char *const kinds[] = {"mtp", "eagle3", "dflash", "dspark"};
    for (const char *part = name; *part; part += strcspn(part, "/"), part += *part == '/') {
        size_t length = strcspn(part, "-_./");
        for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
            if (length == strlen(kinds[i]) && strncasecmp(part, kinds[i], length) == 0)
                return true;
    }
    return false;
}

/* With a quantisation in its name, as Model-Q4_K_M-imatrix, it is a model that was made with one.
 */
static bool is_importance_matrix(const char *name) {
    for (const char *at = name; (at = strpbrk(at, "Qq")); at++)
        if (isdigit((unsigned char)at[1]) && at[2] == '_')
            return false;
    return strcasestr(name, "imatrix") != NULL;
}

bool hub_starts_gguf(const char *name) {
    if (!has_extension(name, ".gguf") || strcasestr(name, "mmproj") || is_draft_head(name) ||
        is_importance_matrix(name))
        return false;
    int parts;
    size_t stem = stem_length(name, &parts);
    return parts == 0 || strncmp(name + stem, "-00001", 1 + PART_DIGITS) == 0;
}

static size_t folder_length(const char *name) {
    const char *slash = strrchr(name, '/');
    return slash ? (size_t)(slash + 1 - name) : 0;
}

/* Whether the library would look for the model's projector there: beside it, or one folder up. */
static bool is_within_reach(const char *projector, const char *model) {
    size_t length = folder_length(projector);
    return strncmp(projector, model, length) == 0 &&
           strchr(model + length, '/') == strrchr(model + length, '/');
}

/* How much of the start of the model's name the projector's has, anywhere, up to a word's end. */
static size_t shared_words(const char *projector, const char *model) {
    char start[HUB_MAX_NAME];
    (void)snprintf(start, sizeof start, "%s", model + folder_length(model));
    for (char *end; (end = strrchr(start, '-'));) {
        *end = '\0';
        if (strcasestr(projector, start))
            return strlen(start);
    }
    return 0;
}

/* Of several precisions, the first by name is the one that the library takes. */
hub_file *hub_find_projector(const hub_listing *listing, const char *model) {
    hub_file *best = NULL;
    size_t best_rank = 0;
    for (hub_file *file = listing->files; file < listing->files + listing->count; file++) {
        if (!has_extension(file->name, ".gguf") ||
            !strcasestr(file->name + folder_length(file->name), "mmproj") ||
            strcmp(file->name, model) == 0 || !is_within_reach(file->name, model))
            continue;
        size_t rank = folder_length(file->name) * HUB_MAX_NAME + shared_words(file->name, model);
        if (!best || rank > best_rank || (rank == best_rank && strcmp(file->name, best->name) < 0))
            best = file, best_rank = rank;
    }
    return best;
}

/* Whether `quant` is a whole word of the name: Q4_K is not in Q4_K_M, nor F16 in BF16. */
static bool names_quant(const char *name, const char *quant) {
    for (const char *at = name; (at = strcasestr(at, quant)); at++)
        if ((at == name || strchr("-._/", at[-1])) && strchr("-./", at[strlen(quant)]))
            return true;
    return false;
}

/* The model with that quantisation, or with any for NULL. Of several, the plainest name wins. */
static hub_file *find_gguf(const hub_listing *listing, const char *quant, size_t *matches) {
    hub_file *best = NULL;
    *matches = 0;
    for (size_t i = 0; i < listing->count; i++) {
        hub_file *file = &listing->files[i];
        if (!hub_starts_gguf(file->name) || (quant && !names_quant(file->name, quant)))
            continue;
        ++*matches;
        if (!best || strlen(file->name) < strlen(best->name) ||
            (strlen(file->name) == strlen(best->name) && strcmp(file->name, best->name) < 0))
            best = file;
    }
    return best;
}

static hub_file *choose_gguf(const hub_listing *listing, const char *selector) {
    size_t matches;
    if (selector && has_extension(selector, ".gguf"))
        return hub_listing_find(listing, selector);
    if (selector)
        return find_gguf(listing, selector, &matches);
    for (const char *const *quant = hub_preferred_quants; *quant; quant++) {
        hub_file *file = find_gguf(listing, *quant, &matches);
        if (file)
            return file;
    }
    hub_file *only = find_gguf(listing, NULL, &matches);
    return matches == 1 ? only : NULL;
}

static pln_status fail_to_choose(const hub_repo *repo, const hub_listing *listing) {
    char choices[800] = "";
    for (size_t i = 0; i < listing->count; i++) {
        size_t used = strlen(choices);
        if (hub_starts_gguf(listing->files[i].name))
            snprintf(choices + used, sizeof choices - used, "%s%s", used ? ", " : "",
                     listing->files[i].name);
    }
    if (repo->selector)
        return pln_fail(PLN_ERROR_IO, "%s has no GGUF file for %s; it has %s", repo->name,
                        repo->selector, choices[0] ? choices : "none");
    if (choices[0])
        return pln_fail(PLN_ERROR_ARGUMENT, "add a colon and one of these files to %s: %s",
                        repo->name, choices);
    return pln_fail(PLN_ERROR_UNSUPPORTED,
                    "%s has neither safetensors weights with a config.json nor a GGUF file",
                    repo->name);
}

static bool is_root_safetensors(const char *name) {
    return has_extension(name, ".safetensors") && !strchr(name, '/');
}

static bool has_safetensors(const hub_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (is_root_safetensors(listing->files[i].name))
            return true;
    return false;
}

static void want_if_listed(hub_listing *listing, const char *name) {
    hub_file *file = hub_listing_find(listing, name);
    if (file)
        file->wanted = true;
}

void hub_choose_small_files(hub_listing *listing) {
    want_if_listed(listing, "config.json");
    want_if_listed(listing, SHARD_INDEX);
    for (const cli_companion *file = cli_companions; file->name; file++)
        if (file->use != CLI_ONLY_COPIED)
            want_if_listed(listing, file->name);
}

pln_status hub_choose_model(const hub_repo *repo, hub_listing *listing, const hub_file **gguf) {
    size_t gguf_count;
    find_gguf(listing, NULL, &gguf_count);
    bool text_will_do = repo->need == HUB_NEED_TEXT && gguf_count == 0;
    *gguf = NULL;
    if (!repo->selector && hub_listing_find(listing, "config.json") &&
        (text_will_do || has_safetensors(listing))) {
        hub_choose_small_files(listing);
        return PLN_OK;
    }
    hub_file *chosen = choose_gguf(listing, repo->selector);
    *gguf = chosen;
    return chosen ? want_whole(repo, listing, chosen) : fail_to_choose(repo, listing);
}

/* Marks the shards that an index names. A wholly stale index marks none, and is no error. */
static pln_status want_indexed(const hub_repo *repo, hub_listing *listing, const pln_json *index,
                               bool *found_any) {
    const pln_json *map = pln_json_object(index, "weight_map");
    const char *missing = NULL;
    for (size_t i = 0; i < pln_json_member_count(map); i++) {
        const char *name = pln_json_as_text(pln_json_at(map, i));
        hub_file *file = name ? hub_listing_find(listing, name) : NULL;
        if (file)
            *found_any = file->wanted = true;
        else
            missing = name;
    }
    if (missing && *found_any)
        return pln_fail(PLN_ERROR_IO, "%s lacks %s", repo->name, missing);
    return PLN_OK;
}

static pln_status want_by_prefix(const hub_repo *repo, hub_listing *listing, const char *prefix,
                                 bool *found_any) {
    for (size_t i = 0; i < listing->count; i++) {
        hub_file *file = &listing->files[i];
        if (!file->wanted && is_root_safetensors(file->name) &&
            strncmp(file->name, prefix, strlen(prefix)) == 0) {
            *found_any = true;
            PLN_TRY(want_whole(repo, listing, file));
        }
    }
    return PLN_OK;
}

pln_status hub_choose_weights(const hub_repo *repo, hub_listing *listing, const char *snapshot) {
    bool found_any = false;
    const hub_file *index_file = hub_listing_find(listing, SHARD_INDEX);
    if (index_file && index_file->size <= MAX_INDEX_BYTES) {
        hub_path path;
        PLN_TRY(hub_format(&path, "%s/" SHARD_INDEX, snapshot));
        /* Loading reports an index that is damaged. */
        pln_json *index;
        pln_status status = pln_json_read_object(path.text, MAX_INDEX_BYTES, &index);
        if (status != PLN_ERROR_MEMORY)
            status = want_indexed(repo, listing, index, &found_any);
        pln_json_free(index);
        PLN_TRY(status);
    }
    /* Some repositories hold a second copy of the weights, as consolidated.safetensors. */
    if (!found_any)
        PLN_TRY(want_by_prefix(repo, listing, "model", &found_any));
    return found_any ? PLN_OK : want_by_prefix(repo, listing, "", &found_any);
}

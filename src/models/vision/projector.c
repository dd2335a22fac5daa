#include "models/vision/projector.h"

#include "formats/gguf/config.h"
#include "formats/listing.h"
#include "models/vision/vision.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_OPENED = 32 };

static const char *text_key(const pln_checkpoint *checkpoint, const char *key) {
    const char *text = pln_gguf_string(pln_checkpoint_key(checkpoint, key), 0, NULL);
    return text ? text : "";
}

static bool same_name(const pln_checkpoint *a, const pln_checkpoint *b) {
    return strcasecmp(text_key(a, "general.name"), text_key(b, "general.name")) == 0;
}

const char *pln_projector_type(const pln_checkpoint *projector) {
    const char *type = text_key(projector, "clip.vision.projector_type");
    return *type ? type : text_key(projector, "clip.projector_type");
}

static pln_status check_fit(const pln_checkpoint *projector, const pln_checkpoint *model,
                            const pln_family *family) {
    const pln_tower_kind *kind = family->tower.kind;
    const char *type = pln_projector_type(projector);
    if (strcmp(pln_gguf_architecture(projector), "clip") != 0 ||
        (strcmp(type, kind->projector_types[0]) != 0 &&
         strcmp(type, kind->projector_types[1]) != 0))
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s: the projector type \"%.40s\" is not supported",
                        projector->path, type);
    if (pln_gguf_size(projector, "vision.projection_dim") !=
            pln_setting_size(model, "hidden_size") ||
        (kind->fits && !kind->fits(projector, model)))
        return pln_fail(PLN_ERROR_FORMAT, "%s was made for a model of another size than this %s",
                        projector->path, family->model_type);
    return PLN_OK;
}

typedef struct search {
    const pln_checkpoint *model;
    const pln_family *family;
    const char *folder;
    pln_listing listing;
} search;

static bool is_projector(const char *name) {
    return pln_ends_with(name, ".gguf") && strcasestr(name, "mmproj");
}

static pln_status open_entry(const search *s, size_t index, pln_checkpoint **checkpoint) {
    char *path = pln_path_join(s->folder, s->listing.names[index]);
    pln_status status =
        path ? pln_checkpoint_open_as_stored(path, NULL, checkpoint) : pln_out_of_memory();
    free(path);
    if (status == PLN_OK && !pln_gguf_architecture(*checkpoint))
        return pln_fail(PLN_ERROR_FORMAT, "%s is not a GGUF file", (*checkpoint)->path);
    return status;
}

/* A projector of the right size may yet be another model's, and would give fluent nonsense. One
 * that does not bear the model's name is taken only if no other model shares the folder. */
static pln_status check_owner(const search *s, const pln_checkpoint *projector) {
    for (size_t i = 0, opened = 0; i < s->listing.count; i++) {
        const char *name = s->listing.names[i];
        pln_shard_name part;
        if (!pln_ends_with(name, ".gguf") ||
            (pln_shard_name_parse(name, ".gguf", &part) && part.number > 1))
            continue;
        pln_checkpoint *other = NULL;
        pln_status status = opened++ < MAX_OPENED ? open_entry(s, i, &other) : PLN_ERROR_LIMIT;
        bool belongs =
            status == PLN_OK && same_name(other, is_projector(name) ? projector : s->model);
        pln_checkpoint_free(other);
        if (status == PLN_ERROR_MEMORY)
            return status;
        if (!belongs)
            return pln_fail(
                PLN_ERROR_UNSUPPORTED,
                "%s does not bear this model's name, and the folder holds other models: "
                "put the model and its mmproj file in a folder of their own",
                projector->path);
    }
    return PLN_OK;
}

/* Of several precisions, the first by name: BF16, F16, F32, Q8_0. */
static pln_status choose(const search *s, bool by_name, pln_checkpoint **projector) {
    pln_status status = pln_fail(PLN_ERROR_UNSUPPORTED,
                                 "the checkpoint takes no images: no mmproj file lies beside it");
    for (size_t i = 0, opened = 0; i < s->listing.count && opened < MAX_OPENED; i++) {
        if (!is_projector(s->listing.names[i]))
            continue;
        opened++;
        status = open_entry(s, i, projector);
        if (status == PLN_OK)
            status = check_fit(*projector, s->model, s->family);
        if (status == PLN_OK && by_name && !same_name(*projector, s->model))
            status = PLN_ERROR_UNSUPPORTED;
        if (status == PLN_OK)
            return by_name ? PLN_OK : check_owner(s, *projector);
        pln_checkpoint_free(*projector);
        *projector = NULL;
        if (status == PLN_ERROR_MEMORY)
            break;
    }
    return status;
}

static bool holds_projector(const pln_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (is_projector(listing->names[i]))
            return true;
    return false;
}

/* A repository gives each large quantisation a folder, and keeps the one projector above them. Only
 * its name can show that it is this model's. */
static pln_status look_above(const search *below, pln_checkpoint **projector) {
    char *folder = pln_path_join(below->folder, "..");
    search s = {below->model, below->family, .folder = folder};
    pln_status status = folder ? pln_listing_read(folder, &s.listing) : pln_out_of_memory();
    if (status == PLN_OK)
        status = choose(&s, true, projector);
    pln_listing_free(&s.listing);
    free(folder);
    return status;
}

static pln_status find(const pln_checkpoint *model, const pln_family *family,
                       pln_checkpoint **projector) {
    const char *slash = strrchr(model->path, '/');
    char *folder = slash ? strndup(model->path, (size_t)(slash + 1 - model->path)) : strdup(".");
    search s = {model, family, .folder = folder};
    pln_status status = folder ? pln_listing_read(folder, &s.listing) : pln_out_of_memory();
    if (status == PLN_OK) {
        status =
            holds_projector(&s.listing) ? choose(&s, true, projector) : look_above(&s, projector);
        if (status != PLN_OK && status != PLN_ERROR_MEMORY)
            status = choose(&s, false, projector);
    }
    pln_listing_free(&s.listing);
    free(folder);
    return status;
}

pln_status pln_add_object(pln_json *config, const char *key, pln_json **object) {
    *object = pln_json_new_object();
    return pln_json_set(config, key, *object);
}

int pln_number_after(const char *name, const char *prefix, const char **rest) {
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    name += strlen(prefix);
    size_t digits = strspn(name, "0123456789");
    if (digits == 0 || digits > 4 || name[digits] != '.')
        return -1;
    *rest = name + digits + 1;
    return (int)strtol(name, NULL, 10);
}

/* No key has its id. */
static pln_status add_image_token(const pln_checkpoint *model, const char *spelling,
                                  pln_json *config) {
    const pln_gguf_value *tokens = pln_checkpoint_key(model, "tokenizer.ggml.tokens");
    for (size_t id = pln_gguf_count(tokens); id-- > 0;) {
        const char *text = pln_gguf_string(tokens, id, NULL);
        if (text && strcmp(text, spelling) == 0)
            return pln_set_size(config, "image_token_id", (int64_t)id);
    }
    return PLN_OK;
}

static pln_status translate(pln_checkpoint *projector, const pln_checkpoint *model,
                            const pln_family *family) {
    PLN_TRY(pln_set_text(projector->config, "model_type", family->model_type));
    PLN_TRY(add_image_token(model, family->tower.kind->token_text, projector->config));
    PLN_TRY(family->tower.kind->translate(projector));
    return pln_checkpoint_sort(projector);
}

pln_status pln_open_projector(const pln_checkpoint *model, const pln_family *family,
                              pln_checkpoint **projector) {
    *projector = NULL;
    pln_status status = find(model, family, projector);
    if (status || !*projector)
        return status;
    return pln_in_context(translate(*projector, model, family), (*projector)->path);
}

/* Which of a folder's safetensors files hold the model. */
#include "formats/safetensors/safetensors.h"

#include <stdlib.h>
#include <string.h>

#define INDEX_NAME "model.safetensors.index.json"
#define SINGLE_NAME "model.safetensors"
#define SUFFIX ".safetensors"

typedef struct shard_names {
    const char *names[PLN_MAX_FILES]; /* sorted */
    size_t count;
} shard_names;

static pln_status add_name(shard_names *shards, const char *name) {
    size_t place = 0;
    for (size_t end = shards->count; place < end;) {
        size_t middle = (place + end) / 2;
        int order = strcmp(shards->names[middle], name);
        if (order == 0)
            return PLN_OK;
        if (order < 0)
            place = middle + 1;
        else
            end = middle;
    }
    if (shards->count == PLN_MAX_FILES)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d shards", PLN_MAX_FILES);
    for (size_t i = shards->count++; i > place; i--)
        shards->names[i] = shards->names[i - 1];
    shards->names[place] = name;
    return PLN_OK;
}

static pln_status names_from_index(const pln_json *index, shard_names *shards) {
    pln_json *map = pln_json_object(index, "weight_map");
    if (pln_json_member_count(map) == 0)
        return pln_fail(PLN_ERROR_FORMAT, "weight_map is missing or empty");
    if (pln_json_member_count(map) > PLN_MAX_TENSORS)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d tensors", PLN_MAX_TENSORS);

    for (size_t i = 0; i < pln_json_member_count(map); i++) {
        const char *name = pln_json_as_text(pln_json_at(map, i));
        if (!name)
            return pln_fail(PLN_ERROR_FORMAT, "the shard of %s is not a string",
                            pln_json_key_at(map, i));
        if (strpbrk(name, "/\\") || !pln_ends_with(name, SUFFIX))
            return pln_fail(PLN_ERROR_FORMAT,
                            "shard \"%s\" is not the name of a safetensors file in this folder",
                            name);
        pln_status status = add_name(shards, name);
        if (status != PLN_OK)
            return status;
    }
    return PLN_OK;
}

static pln_status names_from_part(pln_checkpoint *checkpoint, const pln_shard_name *part,
                                  shard_names *shards) {
    pln_status status = PLN_OK;
    for (int number = 1; status == PLN_OK && number <= part->count; number++) {
        const char *name = pln_checkpoint_own(checkpoint, pln_shard_name_sibling(part, number));
        status = name ? add_name(shards, name) : PLN_ERROR_MEMORY;
    }
    return status;
}

/* Without an index: the usual name, else one numbered set, else the only file. */
static pln_status names_from_listing(pln_checkpoint *checkpoint, const pln_listing *listing,
                                     shard_names *shards) {
    if (pln_listing_has(listing, SINGLE_NAME))
        return add_name(shards, SINGLE_NAME);

    pln_shard_name set = {0}, part;
    size_t files = 0;
    bool several_sets = false;
    for (size_t i = 0; i < listing->count; i++) {
        files += pln_ends_with(listing->names[i], SUFFIX);
        if (!pln_shard_name_parse(listing->names[i], SUFFIX, &part))
            continue;
        several_sets |=
            set.name && (set.count != part.count || set.stem_length != part.stem_length ||
                         strncmp(set.name, part.name, (size_t)set.stem_length) != 0);
        set = part;
    }
    if (set.name && !several_sets)
        return names_from_part(checkpoint, &set, shards);
    if (files == 1)
        return add_name(shards, pln_listing_find_suffix(listing, SUFFIX));
    return pln_fail(PLN_ERROR_FORMAT,
                    "there are several safetensors files, and no " INDEX_NAME " that names them");
}

static size_t count_present(const shard_names *shards, const pln_listing *listing) {
    size_t present = 0;
    for (size_t i = 0; i < shards->count; i++)
        present += pln_listing_has(listing, shards->names[i]);
    return present;
}

/* Converters often copy the index of the model that they started from. */
static pln_status replace_stale_names(pln_checkpoint *checkpoint, const pln_listing *listing,
                                      const pln_checkpoint_options *options, shard_names *shards) {
    shard_names found = {0};
    if (names_from_listing(checkpoint, listing, &found) != PLN_OK)
        return PLN_OK;
    *shards = found;
    if (!options->on_warning || count_present(shards, listing) < shards->count)
        return PLN_OK;

    pln_bytes message = {0};
    pln_status status = pln_bytes_printf(
        &message, "%s: ignoring " INDEX_NAME ", which names none of the folder's files",
        checkpoint->folder);
    if (status == PLN_OK)
        options->on_warning(options->user, message.data);
    pln_bytes_free(&message);
    return status;
}

static pln_status choose_names(pln_checkpoint *checkpoint, const pln_listing *listing,
                               const pln_json *index, const pln_checkpoint_options *options,
                               shard_names *shards) {
    if (!index)
        return names_from_listing(checkpoint, listing, shards);
    pln_status status = pln_in_context(names_from_index(index, shards), INDEX_NAME);
    if (status == PLN_OK && count_present(shards, listing) == 0)
        status = replace_stale_names(checkpoint, listing, options, shards);
    return status;
}

static pln_status open_shard(const char *folder, const char *name, pln_file *file) {
    char *path = pln_path_join(folder, name);
    if (!path)
        return pln_out_of_memory();
    pln_status status = pln_path_exists(path)
                            ? pln_file_open(path, file)
                            : pln_fail(PLN_ERROR_IO, "%s: shard %s is missing", folder, name);
    free(path);
    return status;
}

pln_status pln_shards_open(pln_checkpoint *checkpoint, const pln_listing *listing,
                           const pln_checkpoint_options *options) {
    pln_json *index;
    shard_names shards = {0};
    pln_status status =
        pln_checkpoint_read_json(checkpoint, INDEX_NAME, PLN_MAX_INDEX_BYTES, &index);
    if (status == PLN_OK)
        status = pln_in_context(choose_names(checkpoint, listing, index, options, &shards),
                                checkpoint->folder);
    if (status == PLN_OK)
        status = pln_checkpoint_make_files(checkpoint, shards.count);
    for (size_t i = 0; status == PLN_OK && i < shards.count; i++)
        status = open_shard(checkpoint->folder, shards.names[i], &checkpoint->files[i]);
    pln_json_free(index);
    return status;
}

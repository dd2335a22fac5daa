/* Opening a checkpoint of any format. */
#include "formats/gguf/gguf.h"
#include "formats/listing.h"
#include "formats/safetensors/safetensors.h"

#include <stdlib.h>
#include <string.h>

static pln_status read_config(pln_checkpoint *checkpoint) {
    const char *path =
        pln_checkpoint_own(checkpoint, pln_path_join(checkpoint->folder, "config.json"));
    if (!path)
        return PLN_ERROR_MEMORY;
    pln_bytes text = {0};
    pln_status status = pln_file_read_text(path, PLN_MAX_CONFIG_BYTES, &text);
    if (status != PLN_OK)
        return status;
    checkpoint->config_text = pln_checkpoint_own(checkpoint, text.data);
    if (!checkpoint->config_text)
        return PLN_ERROR_MEMORY;
    return pln_json_parse_object(checkpoint->config_text, text.size, path, &checkpoint->config);
}

/* transformers would apply it, so the weights alone are another model than the folder's. */
static pln_status refuse_adapter(const pln_checkpoint *checkpoint, const pln_listing *listing) {
    static const char *const names[] = {"adapter_config.json", "adapter_model.safetensors",
                                        "adapters.safetensors"};
    for (size_t i = 0; i < listing->count; i++)
        for (size_t k = 0; k < sizeof names / sizeof *names; k++)
            if (strcmp(listing->names[i], names[k]) == 0)
                return pln_fail(
                    PLN_ERROR_UNSUPPORTED,
                    "%s: the folder holds an adapter (%s), which would not be applied: "
                    "merge it into the weights, or move it out and give it as the adapter",
                    checkpoint->path, names[k]);
    return PLN_OK;
}

static pln_status open_safetensors(pln_checkpoint *checkpoint, const pln_listing *listing,
                                   const pln_checkpoint_options *options) {
    checkpoint->folder = checkpoint->path;
    checkpoint->format = "safetensors";
    pln_status status = refuse_adapter(checkpoint, listing);
    if (status == PLN_OK)
        status = read_config(checkpoint);
    if (status == PLN_OK)
        status = pln_checkpoint_read_json(checkpoint, "generation_config.json",
                                          PLN_MAX_CONFIG_BYTES, &checkpoint->generation);
    if (status == PLN_OK)
        status = pln_shards_open(checkpoint, listing, options);
    for (size_t i = 0; status == PLN_OK && i < checkpoint->file_count; i++)
        status = pln_safetensors_read(checkpoint, &checkpoint->files[i]);
    if (status == PLN_OK)
        status = pln_checkpoint_sort(checkpoint);
    if (status == PLN_OK)
        status = pln_in_context(pln_join_quantized_weights(checkpoint), checkpoint->path);
    if (status == PLN_OK)
        status = pln_in_context(pln_safetensors_translate(checkpoint), checkpoint->path);
    return status;
}

static void open_for_text(pln_checkpoint *checkpoint) {
    checkpoint->folder = checkpoint->path;
    checkpoint->format = "safetensors";
    checkpoint->config_text = "{}";
}

static bool is_gguf_model(const char *name) {
    pln_shard_name part;
    if (!pln_ends_with(name, ".gguf") || strstr(name, "mmproj"))
        return false;
    return !pln_shard_name_parse(name, ".gguf", &part) || part.number == 1;
}

static pln_status open_only_gguf(pln_checkpoint *checkpoint, const pln_listing *listing) {
    const char *model = NULL;
    for (size_t i = 0; i < listing->count; i++) {
        if (!is_gguf_model(listing->names[i]))
            continue;
        if (model)
            return pln_fail(PLN_ERROR_ARGUMENT,
                            "%s: there are several GGUF models, such as %s and %s: name one",
                            checkpoint->path, model, listing->names[i]);
        model = listing->names[i];
    }
    if (!model)
        model = pln_listing_find_suffix(listing, ".gguf");
    checkpoint->path = pln_checkpoint_own(checkpoint, pln_path_join(checkpoint->path, model));
    return checkpoint->path ? pln_gguf_open(checkpoint) : PLN_ERROR_MEMORY;
}

static pln_status open_folder(pln_checkpoint *checkpoint, const pln_checkpoint_options *options) {
    pln_listing listing;
    pln_status status = pln_listing_read(checkpoint->path, &listing);
    if (status != PLN_OK)
        return status;

    bool has_safetensors = pln_listing_find_suffix(&listing, ".safetensors");
    if (options->no_weights && (has_safetensors || !pln_listing_find_suffix(&listing, ".gguf")))
        open_for_text(checkpoint);
    else if (has_safetensors)
        status = open_safetensors(checkpoint, &listing, options);
    else if (pln_listing_find_suffix(&listing, ".gguf"))
        status = open_only_gguf(checkpoint, &listing);
    else if (pln_listing_find_suffix(&listing, ".bin") || pln_listing_find_suffix(&listing, ".pth"))
        status = pln_fail(PLN_ERROR_UNSUPPORTED,
                          "%s: PyTorch pickle files are not read: save the model as safetensors",
                          checkpoint->path);
    else
        status = pln_fail(PLN_ERROR_IO, "%s: the folder has no .safetensors or .gguf file",
                          checkpoint->path);
    pln_listing_free(&listing);
    return status;
}

static pln_status open_path(pln_checkpoint *checkpoint, const pln_checkpoint_options *options) {
    const char *path = checkpoint->path;
    if (pln_path_is_folder(path))
        return open_folder(checkpoint, options);
    if (pln_path_exists(path) &&
        (pln_ends_with(path, ".safetensors") || pln_ends_with(path, ".json")))
        return pln_fail(PLN_ERROR_ARGUMENT, "%s: name the folder that holds this file", path);
    return pln_gguf_open(checkpoint);
}

pln_status pln_checkpoint_open_as_stored(const char *path, const pln_checkpoint_options *options,
                                         pln_checkpoint **checkpoint) {
    static const pln_checkpoint_options defaults = {0};
    if (checkpoint)
        *checkpoint = NULL;
    if (!path || !*path || !checkpoint)
        return pln_fail(PLN_ERROR_ARGUMENT, "checkpoint_open: needs a path, and a place to store");
    if (!options)
        options = &defaults;
    if (memcmp(options->reserved, defaults.reserved, sizeof defaults.reserved) != 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "checkpoint_open: the reserved options must be zero");

    pln_checkpoint *opened = calloc(1, sizeof *opened);
    if (!opened)
        return pln_out_of_memory();
    opened->path = pln_checkpoint_copy_text(opened, path);
    pln_status status = opened->path ? open_path(opened, options) : PLN_ERROR_MEMORY;
    if (status == PLN_OK)
        *checkpoint = opened;
    else
        pln_checkpoint_free(opened);
    return status;
}

void pln_checkpoint_free(pln_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        pln_file_close(&checkpoint->files[i]);
    pln_json_free(checkpoint->config);
    pln_json_free(checkpoint->generation);
    void **blocks = (void **)checkpoint->allocations.data;
    for (size_t i = 0; i < checkpoint->allocations.size / sizeof *blocks; i++)
        free(blocks[i]);
    pln_bytes_free(&checkpoint->allocations);
    pln_bytes_free(&checkpoint->tensors);
    pln_bytes_free(&checkpoint->metadata);
    pln_bytes_free(&checkpoint->keys);
    free(checkpoint);
}

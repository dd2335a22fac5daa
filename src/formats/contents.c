/* Building a checkpoint's tables, and looking things up in them. */
#include "formats/contents.h"

#include "support/json_writer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *pln_checkpoint_own(pln_checkpoint *checkpoint, void *block) {
    if (block && pln_bytes_append(&checkpoint->allocations, (void *)&block, sizeof block) == PLN_OK)
        return block;
    free(block);
    pln_out_of_memory();
    return NULL;
}

const char *pln_checkpoint_copy_text(pln_checkpoint *checkpoint, const char *text) {
    return pln_checkpoint_own(checkpoint, strdup(text));
}

const char *pln_checkpoint_copy_json(pln_checkpoint *checkpoint, const pln_json *value) {
    pln_bytes text = {0};
    if (pln_json_write(value, &pln_json_indented, &text) != PLN_OK)
        pln_bytes_free(&text);
    return pln_checkpoint_own(checkpoint, text.data);
}

pln_status pln_checkpoint_make_files(pln_checkpoint *checkpoint, size_t count) {
    if (count == 0 || count > PLN_MAX_FILES)
        return pln_fail(PLN_ERROR_LIMIT, "%s: the weights are in %zu files, and the limit is %d",
                        checkpoint->path, count, PLN_MAX_FILES);
    checkpoint->files = pln_checkpoint_own(checkpoint, calloc(count, sizeof(pln_file)));
    if (!checkpoint->files)
        return PLN_ERROR_MEMORY;
    checkpoint->file_count = count;
    return PLN_OK;
}

pln_status pln_checkpoint_add_tensor(pln_checkpoint *checkpoint, const pln_stored_tensor *tensor) {
    if (pln_checkpoint_tensor_count(checkpoint) >= PLN_MAX_TENSORS)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d tensors", PLN_MAX_TENSORS);
    return pln_bytes_append(&checkpoint->tensors, tensor, sizeof *tensor);
}

pln_status pln_checkpoint_add_metadata(pln_checkpoint *checkpoint, const char *key,
                                       const char *value) {
    if (!key || !value)
        return pln_out_of_memory();
    if (pln_checkpoint_metadata_count(checkpoint) >= PLN_MAX_KEYS)
        return pln_fail(PLN_ERROR_LIMIT, "there are more than %d metadata keys", PLN_MAX_KEYS);
    pln_metadata entry = {key, value};
    return pln_bytes_append(&checkpoint->metadata, &entry, sizeof entry);
}

pln_status pln_checkpoint_rename(pln_checkpoint *checkpoint, pln_tensor_info *info,
                                 const char *name) {
    const char *copy = pln_checkpoint_copy_text(checkpoint, name);
    if (!copy)
        return PLN_ERROR_MEMORY;
    info->name = copy;
    return PLN_OK;
}

pln_status pln_checkpoint_rename_parts(pln_checkpoint *checkpoint, const pln_renaming *parts) {
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_tensor_info *info = &pln_stored_tensors(checkpoint)[i].info;
        const pln_renaming *part = parts;
        while (part->from && !strstr(info->name, part->from))
            part++;
        if (!part->from)
            continue;
        const char *at = strstr(info->name, part->from);
        char name[2 * PLN_MAX_NAME_BYTES];
        (void)snprintf(name, sizeof name, "%.*s%s%s", (int)(at - info->name), info->name, part->to,
                       at + strlen(part->from));
        PLN_TRY(pln_checkpoint_rename(checkpoint, info, name));
    }
    return pln_checkpoint_sort(checkpoint);
}

void pln_checkpoint_drop_joined(pln_checkpoint *checkpoint) {
    pln_stored_tensor *tensors = pln_stored_tensors(checkpoint);
    size_t kept = 0;
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        if (tensors[i].data.file)
            tensors[kept++] = tensors[i];
    }
    pln_bytes_set_size(&checkpoint->tensors, kept * sizeof *tensors);
}

static int compare_tensors(const void *a, const void *b) {
    return strcmp(((const pln_stored_tensor *)a)->info.name,
                  ((const pln_stored_tensor *)b)->info.name);
}

pln_status pln_checkpoint_sort(pln_checkpoint *checkpoint) {
    pln_stored_tensor *tensors = pln_stored_tensors(checkpoint);
    size_t count = pln_checkpoint_tensor_count(checkpoint);
    if (count > 0)
        qsort(tensors, count, sizeof *tensors, compare_tensors);
    for (size_t i = 1; i < count; i++) {
        if (compare_tensors(&tensors[i - 1], &tensors[i]) == 0)
            return pln_fail(PLN_ERROR_FORMAT, "%s: tensor %s appears twice",
                            tensors[i].data.file->path, tensors[i].info.name);
    }
    return PLN_OK;
}

pln_stored_tensor *pln_checkpoint_find_stored(const pln_checkpoint *checkpoint, const char *name) {
    size_t count = pln_checkpoint_tensor_count(checkpoint);
    if (count == 0 || !name)
        return NULL;
    pln_stored_tensor key = {.info.name = name};
    return bsearch(&key, pln_stored_tensors(checkpoint), count, sizeof key, compare_tensors);
}

pln_status pln_checkpoint_place_tensors(pln_checkpoint *checkpoint, size_t first, uint64_t start,
                                        uint64_t size) {
    uint64_t total = 0;
    for (size_t i = first; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_stored_tensor *tensor = &pln_stored_tensors(checkpoint)[i];
        uint64_t bytes = tensor->info.file_bytes;
        if (tensor->data.offset > size || bytes > size - tensor->data.offset)
            return pln_fail(PLN_ERROR_FORMAT,
                            "the file is cut short: tensor %s runs past its %" PRIu64 " bytes",
                            tensor->info.name, tensor->data.file->size);
        /* Tensors that shared their bytes would let a small file fill any memory. */
        if (bytes > size - total)
            return pln_fail(PLN_ERROR_FORMAT, "tensors overlap");
        total += bytes;
        tensor->data.offset += start;
    }
    return PLN_OK;
}

int64_t pln_element_count(pln_shape shape) {
    int64_t count = 1;
    bool empty = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t size = shape.dims[axis];
        if (size < 0 || size > PLN_MAX_ELEMENTS / count)
            return -1;
        empty |= size == 0;
        count *= size ? size : 1;
    }
    return empty ? 0 : count;
}

const char *pln_checkpoint_path(const pln_checkpoint *checkpoint) {
    return checkpoint->path;
}

const char *pln_checkpoint_format(const pln_checkpoint *checkpoint) {
    return checkpoint ? checkpoint->format : NULL;
}

const char *pln_checkpoint_config(const pln_checkpoint *checkpoint) {
    return checkpoint ? checkpoint->config_text : NULL;
}

/* The member that a path such as "text_config.hidden_size" names, or NULL. */
static pln_json *find_setting(const pln_checkpoint *checkpoint, const char *path) {
    pln_json *found = checkpoint && path ? checkpoint->config : NULL;
    while (found) {
        char key[PLN_MAX_NAME_BYTES];
        size_t length = strcspn(path, ".");
        if (length >= sizeof key)
            return NULL;
        memcpy(key, path, length);
        key[length] = '\0';
        found = pln_json_get(found, key);
        if (!path[length])
            break;
        path += length + 1;
    }
    return found;
}

double pln_checkpoint_config_number(const pln_checkpoint *checkpoint, const char *key,
                                    double fallback) {
    pln_json *setting = find_setting(checkpoint, key);
    bool is_number = pln_json_is_number(setting) || pln_json_is(setting, PLN_JSON_BOOL);
    return is_number ? pln_json_as_number(setting) : fallback;
}

const char *pln_checkpoint_config_string(const pln_checkpoint *checkpoint, const char *key,
                                         const char *fallback) {
    const char *text = pln_json_as_text(find_setting(checkpoint, key));
    return text ? text : fallback;
}

pln_json *pln_checkpoint_config_json(const pln_checkpoint *checkpoint) {
    return checkpoint->config;
}

pln_json *pln_checkpoint_generation_json(const pln_checkpoint *checkpoint) {
    return checkpoint->generation;
}

size_t pln_checkpoint_metadata_count(const pln_checkpoint *checkpoint) {
    return checkpoint ? checkpoint->metadata.size / sizeof(pln_metadata) : 0;
}

static pln_metadata metadata_at(const pln_checkpoint *checkpoint, size_t index) {
    if (index >= pln_checkpoint_metadata_count(checkpoint))
        return (pln_metadata){0};
    return ((const pln_metadata *)checkpoint->metadata.data)[index];
}

const char *pln_checkpoint_metadata_key(const pln_checkpoint *checkpoint, size_t index) {
    return metadata_at(checkpoint, index).key;
}

const char *pln_checkpoint_metadata_value(const pln_checkpoint *checkpoint, size_t index) {
    return metadata_at(checkpoint, index).value;
}

size_t pln_checkpoint_tensor_count(const pln_checkpoint *checkpoint) {
    return checkpoint ? checkpoint->tensors.size / sizeof(pln_stored_tensor) : 0;
}

const pln_tensor_info *pln_checkpoint_tensor(const pln_checkpoint *checkpoint, size_t index) {
    if (index >= pln_checkpoint_tensor_count(checkpoint))
        return NULL;
    return &pln_stored_tensors(checkpoint)[index].info;
}

const pln_tensor_info *pln_checkpoint_find(const pln_checkpoint *checkpoint, const char *name) {
    const pln_stored_tensor *tensor = pln_checkpoint_find_stored(checkpoint, name);
    return tensor ? &tensor->info : NULL;
}

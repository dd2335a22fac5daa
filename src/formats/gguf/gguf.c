/* GGUF files: a header of keys and tensor descriptions, then the aligned data. A split model has
 * its keys in the first part, and some of its tensors in each. */
#include "formats/gguf/gguf.h"

#include "common/arithmetic.h"
#include "formats/blocks.h"
#include "formats/gguf/config.h"
#include "formats/listing.h"
#include "formats/matrix_scales.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 4, DEFAULT_ALIGNMENT = 32, MAX_ALIGNMENT = 1 << 24 };

static pln_status take_version(pln_gguf_reader *reader) {
    const char *magic = pln_gguf_take(reader, 4, 1);
    if (!magic)
        return reader->status;
    if (memcmp(magic, "GGUF", 4) != 0)
        return pln_fail(PLN_ERROR_FORMAT, "not a GGUF file");
    uint32_t version = pln_gguf_take_u32(reader);
    if (reader->status != PLN_OK || version == 2 || version == 3)
        return reader->status;
    if (version == 2U << 24 || version == 3U << 24)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "big-endian GGUF is not supported");
    return pln_fail(PLN_ERROR_UNSUPPORTED,
                    "GGUF version %" PRIu32 " is not supported, only versions 2 and 3", version);
}

static pln_status apply_type(uint32_t id, pln_stored_tensor *tensor) {
    const pln_block_type *type = pln_block_type_of(id);
    if (!type)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "GGUF type number %" PRIu32 " is not supported", id);
    if (type->elements == 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "GGUF type %s is not supported: choose a file such as Q4_K_M or Q8_0",
                        type->name);

    pln_tensor_info *info = &tensor->info;
    int64_t elements = pln_element_count(info->shape);
    int64_t columns = info->shape.dims[info->shape.rank - 1];
    if (elements < 0)
        return pln_fail(PLN_ERROR_LIMIT, "the shape has more than 2^40 elements");
    if (columns % type->elements != 0)
        return pln_fail(PLN_ERROR_FORMAT, "rows of %" PRId64 " are not whole %s blocks of %d",
                        columns, type->name, type->elements);
    info->type = type->name;
    info->encoding = type->encoding;
    info->file_bytes = (uint64_t)(elements / type->elements * type->bytes);
    tensor->blocks = type->unpack ? type : NULL;
    return PLN_OK;
}

static pln_status take_description(pln_gguf_reader *reader, uint64_t alignment,
                                   pln_stored_tensor *tensor) {
    uint32_t rank = pln_gguf_take_u32(reader);
    if (reader->status != PLN_OK)
        return reader->status;
    if (rank < 1 || rank > MAX_RANK)
        return pln_fail(PLN_ERROR_FORMAT, "it has %" PRIu32 " axes, and must have 1 to %d", rank,
                        MAX_RANK);
    /* The file gives the innermost size first. */
    tensor->info.shape.rank = (int)rank;
    for (int axis = (int)rank - 1; axis >= 0; axis--) {
        uint64_t size = pln_gguf_take_u64(reader);
        tensor->info.shape.dims[axis] = (int64_t)pln_min(size, INT64_MAX);
    }
    uint32_t type = pln_gguf_take_u32(reader);
    tensor->data = (pln_file_position){reader->file, pln_gguf_take_u64(reader)};
    if (reader->status != PLN_OK)
        return reader->status;
    if (tensor->data.offset % alignment != 0)
        return pln_fail(PLN_ERROR_FORMAT, "its offset is not a multiple of the alignment, %" PRIu64,
                        alignment);
    return apply_type(type, tensor);
}

static pln_status take_tensors(pln_gguf_reader *reader, uint64_t count, const pln_bytes *keys,
                               pln_checkpoint *checkpoint) {
    int64_t stated = DEFAULT_ALIGNMENT;
    const pln_gguf_value *key = pln_gguf_find(keys, "general.alignment");
    if ((key && !pln_gguf_integer(key, 0, &stated)) || stated < 1 || stated > MAX_ALIGNMENT ||
        (stated & (stated - 1)) != 0)
        return pln_fail(PLN_ERROR_FORMAT, "general.alignment must be a power of two, up to %d",
                        MAX_ALIGNMENT);
    if (count > PLN_MAX_TENSORS)
        return pln_fail(PLN_ERROR_LIMIT, "there are %" PRIu64 " tensors, and the limit is %d",
                        count, PLN_MAX_TENSORS);

    uint64_t alignment = (uint64_t)stated;
    size_t first = pln_checkpoint_tensor_count(checkpoint);
    for (uint64_t i = 0; i < count; i++) {
        pln_stored_tensor tensor = {.info.name = pln_gguf_take_name(reader, checkpoint)};
        if (!tensor.info.name)
            return reader->status;
        pln_status status =
            pln_in_context(take_description(reader, alignment, &tensor), tensor.info.name);
        if (status == PLN_OK)
            status = pln_checkpoint_add_tensor(checkpoint, &tensor);
        if (status != PLN_OK)
            return status;
    }
    uint64_t start = pln_round_up(reader->position, alignment);
    uint64_t size = reader->file->size;
    return pln_checkpoint_place_tensors(checkpoint, first, start, size > start ? size - start : 0);
}

static pln_status check_place_in_split(const pln_bytes *keys, size_t index, size_t count) {
    int64_t stated_index = 0, stated_count = 1;
    pln_gguf_integer(pln_gguf_find(keys, "split.no"), 0, &stated_index);
    pln_gguf_integer(pln_gguf_find(keys, "split.count"), 0, &stated_count);
    if (count == 1 && stated_count > 1)
        return pln_fail(PLN_ERROR_FORMAT,
                        "this is one of %" PRId64 " parts, so its name must end as in "
                        "-00001-of-%05" PRId64 ".gguf",
                        stated_count, stated_count);
    if (count > 1 && (stated_index != (int64_t)index || stated_count != (int64_t)count))
        return pln_fail(PLN_ERROR_FORMAT, "its keys do not say that it is part %zu of %zu",
                        index + 1, count);
    return PLN_OK;
}

static pln_status take_header(pln_gguf_reader *reader, size_t index, pln_checkpoint *checkpoint,
                              pln_bytes *keys) {
    pln_status status = take_version(reader);
    if (status != PLN_OK)
        return status;
    uint64_t tensor_count = pln_gguf_take_u64(reader);
    uint64_t key_count = pln_gguf_take_u64(reader);
    status = reader->status;
    if (status == PLN_OK)
        status = pln_gguf_read_keys(reader, key_count, checkpoint, index == 0, keys);
    if (status == PLN_OK)
        status = check_place_in_split(keys, index, checkpoint->file_count);
    return status == PLN_OK ? take_tensors(reader, tensor_count, keys, checkpoint) : status;
}

static pln_status read_part(pln_checkpoint *checkpoint, size_t index, const char *path) {
    pln_file *file = &checkpoint->files[index];
    pln_status status = pln_file_open(path, file);
    if (status == PLN_OK)
        status = pln_file_check_download(file);
    if (status != PLN_OK)
        return status;

    pln_gguf_reader reader = {.file = file,
                              .limit = PLN_MAX_GGUF_HEADER_BYTES - checkpoint->header_bytes};
    pln_bytes own_keys = {0};
    status = take_header(&reader, index, checkpoint, index == 0 ? &checkpoint->keys : &own_keys);
    checkpoint->header_bytes += reader.position;
    pln_bytes_free(&own_keys);
    pln_bytes_free(&reader.start);
    return pln_in_context(status, path);
}

static pln_status read_parts(pln_checkpoint *checkpoint) {
    pln_shard_name part;
    bool split = pln_shard_name_parse(checkpoint->path, ".gguf", &part);
    pln_status status = pln_checkpoint_make_files(checkpoint, split ? (size_t)part.count : 1);
    if (status == PLN_OK && !split)
        return read_part(checkpoint, 0, checkpoint->path);
    for (size_t i = 0; status == PLN_OK && i < checkpoint->file_count; i++) {
        char *path = pln_shard_name_sibling(&part, (int)i + 1);
        status = path ? read_part(checkpoint, i, path) : pln_out_of_memory();
        free(path);
    }
    return status;
}

static pln_status check_tensor_total(const pln_checkpoint *checkpoint) {
    int64_t found = (int64_t)pln_checkpoint_tensor_count(checkpoint), stated = found;
    pln_gguf_integer(pln_checkpoint_key(checkpoint, "split.tensors.count"), 0, &stated);
    if (checkpoint->file_count == 1 || stated == found)
        return PLN_OK;
    return pln_fail(PLN_ERROR_FORMAT, "%s: the parts hold %" PRId64 " tensors, expected %" PRId64,
                    checkpoint->path, found, stated);
}

pln_status pln_gguf_open(pln_checkpoint *checkpoint) {
    checkpoint->format = "gguf";
    pln_status status = read_parts(checkpoint);
    if (status == PLN_OK)
        status = check_tensor_total(checkpoint);
    if (status == PLN_OK)
        status = pln_checkpoint_sort(checkpoint);
    if (status == PLN_OK)
        status = pln_in_context(pln_join_matrix_scales(checkpoint), checkpoint->path);
    if (status == PLN_OK)
        status = pln_in_context(pln_gguf_make_config(checkpoint), checkpoint->path);
    if (status == PLN_OK)
        status = pln_in_context(pln_gguf_make_generation_config(checkpoint), checkpoint->path);
    return status;
}

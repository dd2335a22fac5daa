/* One safetensors file: eight bytes of length, a JSON header of that length, then the data. */
#include "formats/safetensors/safetensors.h"

#include "common/arithmetic.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct element_type {
    const char *stored, *shown;
    int bits;
    pln_dtype dense; /* if it can be loaded */
} element_type;

static const element_type ELEMENT_TYPES[] = {
    {"F32", "f32", 32, PLN_F32},
    {"F16", "f16", 16, PLN_F16},
    {"BF16", "bf16", 16, PLN_BF16},
    {"F64", "f64", 64, PLN_NO_DTYPE},
    {"C64", "c64", 64, PLN_NO_DTYPE},
    {"F8_E4M3", "f8_e4m3", 8, PLN_NO_DTYPE},
    {"F8_E5M2", "f8_e5m2", 8, PLN_NO_DTYPE},
    {"F8_E8M0", "f8_e8m0", 8, PLN_NO_DTYPE},
    {"F4", "f4", 4, PLN_NO_DTYPE},
    {"BOOL", "bool", 8, PLN_NO_DTYPE},
    {"U8", "u8", 8, PLN_NO_DTYPE},
    {"I8", "i8", 8, PLN_NO_DTYPE},
    {"U16", "u16", 16, PLN_NO_DTYPE},
    {"I16", "i16", 16, PLN_NO_DTYPE},
    {"U32", "u32", 32, PLN_NO_DTYPE},
    {"I32", "i32", 32, PLN_NO_DTYPE},
    {"U64", "u64", 64, PLN_NO_DTYPE},
    {"I64", "i64", 64, PLN_NO_DTYPE},
};

static const element_type *find_type(const char *stored) {
    for (size_t i = 0; i < sizeof ELEMENT_TYPES / sizeof *ELEMENT_TYPES; i++) {
        if (strcmp(ELEMENT_TYPES[i].stored, stored) == 0)
            return &ELEMENT_TYPES[i];
    }
    return NULL;
}

/* Reads a list of at most PLN_MAX_RANK integers, none negative. */
static bool read_sizes(const pln_json *list, pln_shape *sizes) {
    if (!list || pln_json_length(list) > PLN_MAX_RANK)
        return false;
    sizes->rank = (int)pln_json_length(list);
    for (int i = 0; i < sizes->rank; i++) {
        const pln_json *size = pln_json_at(list, (size_t)i);
        if (!pln_json_is(size, PLN_JSON_INTEGER) || pln_json_as_integer(size) < 0)
            return false;
        sizes->dims[i] = pln_json_as_integer(size);
    }
    return true;
}

static pln_status describe_tensor(const pln_json *entry, pln_stored_tensor *tensor) {
    const char *dtype = pln_json_string(entry, "dtype");
    if (!dtype)
        return pln_fail(PLN_ERROR_FORMAT, "dtype must be a string");
    const element_type *type = find_type(dtype);
    if (!type)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "dtype %s is not supported", dtype);

    if (!read_sizes(pln_json_array(entry, "shape"), &tensor->info.shape))
        return pln_fail(PLN_ERROR_FORMAT, "shape must be a list of at most %d sizes", PLN_MAX_RANK);
    int64_t elements = pln_element_count(tensor->info.shape);
    if (elements < 0)
        return pln_fail(PLN_ERROR_LIMIT, "the shape has more than 2^40 elements");

    pln_shape range = {0};
    if (!read_sizes(pln_json_array(entry, "data_offsets"), &range) || range.rank != 2)
        return pln_fail(PLN_ERROR_FORMAT, "data_offsets must be two offsets");
    int64_t bytes = range.dims[1] - range.dims[0], needed = pln_ceil_div(elements * type->bits, 8);
    if (bytes != needed)
        return pln_fail(PLN_ERROR_FORMAT,
                        "data_offsets span %" PRId64 " bytes, but the shape needs %" PRId64, bytes,
                        needed);

    tensor->info.type = type->shown;
    tensor->info.encoding.dense = type->dense;
    tensor->info.file_bytes = (uint64_t)bytes;
    tensor->data.offset = (uint64_t)range.dims[0];
    return PLN_OK;
}

static pln_status add_tensor(pln_checkpoint *checkpoint, const pln_file *file, const char *name,
                             const pln_json *entry) {
    if (strlen(name) > PLN_MAX_NAME_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "a tensor's name is longer than %d bytes",
                        PLN_MAX_NAME_BYTES);
    pln_stored_tensor tensor = {.data.file = file};
    pln_status status = pln_in_context(describe_tensor(entry, &tensor), name);
    if (status != PLN_OK)
        return status;
    tensor.info.name = pln_checkpoint_copy_text(checkpoint, name);
    return tensor.info.name ? pln_checkpoint_add_tensor(checkpoint, &tensor) : PLN_ERROR_MEMORY;
}

static pln_status add_metadata(pln_checkpoint *checkpoint, pln_json *metadata) {
    for (size_t i = 0; i < pln_json_member_count(metadata); i++) {
        const char *value = pln_json_as_text(pln_json_at(metadata, i));
        if (!value)
            continue;
        pln_status status = pln_checkpoint_add_metadata(
            checkpoint, pln_checkpoint_copy_text(checkpoint, pln_json_key_at(metadata, i)),
            pln_checkpoint_copy_text(checkpoint, value));
        if (status != PLN_OK)
            return status;
    }
    return PLN_OK;
}

static pln_status add_entries(pln_checkpoint *checkpoint, const pln_file *file, pln_json *header,
                              uint64_t data_start) {
    size_t first = pln_checkpoint_tensor_count(checkpoint);
    for (size_t i = 0; i < pln_json_member_count(header); i++) {
        const char *name = pln_json_key_at(header, i);
        pln_status status = PLN_OK;
        if (strcmp(name, "__metadata__") != 0)
            status = add_tensor(checkpoint, file, name, pln_json_at(header, i));
        else if (file == checkpoint->files)
            status = add_metadata(checkpoint, pln_json_at(header, i));
        if (status != PLN_OK)
            return status;
    }
    return pln_checkpoint_place_tensors(checkpoint, first, data_start, file->size - data_start);
}

static pln_status read_header_size(pln_checkpoint *checkpoint, const pln_file *file,
                                   uint64_t *size) {
    pln_status status = pln_file_check_download(file);
    if (status == PLN_OK)
        status = pln_file_read_at(file, 0, size, sizeof *size);
    if (status != PLN_OK)
        return status;
    if (*size > PLN_MAX_SHARD_HEADER_BYTES)
        return pln_fail(PLN_ERROR_FORMAT,
                        "%s: not a safetensors file, or its header passes the limit of %d bytes",
                        file->path, PLN_MAX_SHARD_HEADER_BYTES);
    if (*size + sizeof *size > file->size)
        return pln_fail(PLN_ERROR_FORMAT, "%s: the file is cut short, inside its header",
                        file->path);
    checkpoint->header_bytes += (size_t)*size;
    if (checkpoint->header_bytes > PLN_MAX_JSON_HEADER_BYTES)
        return pln_fail(PLN_ERROR_LIMIT, "%s: the shards' headers pass the limit of %d bytes",
                        file->path, PLN_MAX_JSON_HEADER_BYTES);
    return PLN_OK;
}

pln_status pln_safetensors_read(pln_checkpoint *checkpoint, const pln_file *file) {
    uint64_t size = 0;
    pln_bytes text = {0};
    pln_json *header = NULL;
    pln_status status = read_header_size(checkpoint, file, &size);
    if (status == PLN_OK)
        status = pln_bytes_reserve(&text, (size_t)size);
    if (status == PLN_OK)
        status = pln_file_read_at(file, sizeof size, text.data, (size_t)size);
    if (status == PLN_OK)
        status = pln_json_parse_object(text.data, (size_t)size, file->path, &header);
    pln_bytes_free(&text);
    if (status == PLN_OK)
        status =
            pln_in_context(add_entries(checkpoint, file, header, sizeof size + size), file->path);
    pln_json_free(header);
    return status;
}

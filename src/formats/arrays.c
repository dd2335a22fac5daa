#include "formats/arrays.h"

#include "common/arithmetic.h"
#include "formats/blocks.h"
#include "formats/packing.h"

#include <stdlib.h>
#include <string.h>

enum { SCRATCH_BYTES = 256 << 10 }; /* GGUF blocks are shuffled while they are still in the cache */

/* The bytes that some elements take in each array of a pln_weight_rows. */
typedef struct array_bytes {
    size_t codes, scales, block_scales, zero_points;
} array_bytes;

static array_bytes bytes_for(const pln_encoding *encoding, int64_t elements) {
    size_t count = (size_t)elements;
    if (encoding->dense)
        return (array_bytes){count * pln_dtype_size(encoding->dense), 0, 0, 0};
    pln_scale_type type = encoding->scale_type;
    size_t groups = count / (size_t)encoding->group;
    bool has_blocks = type == PLN_SCALE_TWO_LEVEL || type == PLN_SCALE_ODD;
    return (array_bytes){count * (size_t)encoding->bits / 8, groups * pln_scale_bytes(type),
                         has_blocks ? count / PLN_BLOCK_COLUMNS * 2 : 0, groups};
}

static void *skip(void *array, size_t bytes) {
    return array ? (char *)array + bytes : NULL;
}

pln_weight_rows pln_skip_elements(const pln_weight_rows *rows, const pln_encoding *encoding,
                                  int64_t elements) {
    array_bytes bytes = bytes_for(encoding, elements);
    return (pln_weight_rows){.codes = skip(rows->codes, bytes.codes),
                             .scales = skip(rows->scales, bytes.scales),
                             .biases = skip(rows->biases, bytes.scales),
                             .block_scales = skip(rows->block_scales, bytes.block_scales),
                             .block_biases = skip(rows->block_biases, bytes.block_scales),
                             .zero_points = skip(rows->zero_points, bytes.zero_points)};
}

static pln_status read_place(pln_file_position place, size_t offset, void *data, size_t size) {
    return place.file ? pln_file_read_at(place.file, place.offset + offset, data, size) : PLN_OK;
}

static pln_status read_arrays(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                              const pln_weight_rows *rows) {
    array_bytes before = bytes_for(&tensor->info.encoding, first);
    array_bytes size = bytes_for(&tensor->info.encoding, count);
    pln_status status = read_place(tensor->data, before.codes, rows->codes, size.codes);
    if (status == PLN_OK)
        status = read_place(tensor->scales, before.scales, rows->scales, size.scales);
    if (status == PLN_OK)
        status = read_place(tensor->biases, before.scales, rows->biases, size.scales);
    return status;
}

static pln_status read_blocks(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                              const pln_weight_rows *rows) {
    const pln_block_type *type = tensor->blocks;
    int64_t first_block = first / type->elements, blocks = count / type->elements;
    int64_t batch = pln_min(blocks, SCRATCH_BYTES / type->bytes);
    uint8_t *scratch = malloc((size_t)(batch * type->bytes));
    pln_status status = scratch ? PLN_OK : pln_out_of_memory();

    for (int64_t done = 0; status == PLN_OK && done < blocks; done += batch) {
        int64_t now = pln_min(batch, blocks - done);
        status = read_place(tensor->data, (size_t)((first_block + done) * type->bytes), scratch,
                            (size_t)(now * type->bytes));
        pln_weight_rows target = pln_skip_elements(rows, &type->encoding, done * type->elements);
        for (int64_t i = 0; status == PLN_OK && i < now; i++)
            type->unpack(scratch + i * type->bytes, &target, (size_t)i);
    }
    free(scratch);
    return status;
}

/* A packing gives whole rows, so a run that starts or ends within one is cut from a copy. */
static pln_status read_packed(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                              const pln_weight_rows *rows) {
    const pln_encoding *encoding = &tensor->info.encoding;
    int64_t columns = tensor->packing->columns, top = first / columns;
    int64_t height = pln_ceil_div(first + count, columns) - top;
    if (height * columns == count)
        return pln_read_packed_rows(tensor, top, height, rows);

    array_bytes all = bytes_for(encoding, height * columns), wanted = bytes_for(encoding, count);
    char *copy = malloc(all.codes + 2 * all.scales);
    if (!copy)
        return pln_out_of_memory();
    char *offsets = copy + all.codes + all.scales;
    pln_weight_rows whole = {.codes = copy,
                             .scales = copy + all.codes,
                             .biases = offsets,
                             .zero_points = (uint8_t *)offsets};
    pln_status status = pln_read_packed_rows(tensor, top, height, &whole);
    if (status == PLN_OK) {
        array_bytes before = bytes_for(encoding, first - top * columns);
        memcpy(rows->codes, copy + before.codes, wanted.codes);
        memcpy(rows->scales, (char *)whole.scales + before.scales, wanted.scales);
        if (encoding->has_bias)
            memcpy(rows->biases, offsets + before.scales, wanted.scales);
        if (encoding->has_zero_points)
            memcpy(rows->zero_points, offsets + before.zero_points, wanted.zero_points);
    }
    free(copy);
    return status;
}

pln_status pln_read_in_file_order(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                                  const pln_weight_rows *rows) {
    if (tensor->packing)
        return read_packed(tensor, first, count, rows);
    return (tensor->blocks ? read_blocks : read_arrays)(tensor, first, count, rows);
}

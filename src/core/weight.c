#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/arguments.h"
#include "core/backend.h"
#include "core/encoding.h"
#include "core/pool.h"
#include "core/shape.h"
#include "core/tensor.h"

static pln_status check_dense(const pln_encoding *e) {
    if (!pln_dtype_is_float(e->dense))
        return PLN_REFUSE("dense is %s, expected f32, f16 or bf16", pln_dtype_name(e->dense));
    if (e->bits || e->group || e->code || e->zero_point || e->scale_type || e->has_bias ||
        e->has_zero_points || (e->multiplier != 0 && e->multiplier != 1))
        return PLN_REFUSE("a dense encoding has a field of a quantised one set");
    return PLN_OK;
}

static pln_status check_code(const pln_encoding *e) {
    if (e->bits < 2 || e->bits > 8 || e->bits == 7)
        return PLN_REFUSE("bits is %d, expected 2, 3, 4, 5, 6 or 8", e->bits);
    if ((unsigned)e->code > PLN_CODE_TERNARY)
        return PLN_REFUSE("code is %d, expected a pln_code", (int)e->code);
    if (e->code == PLN_CODE_TABLE && e->bits != 4)
        return PLN_REFUSE("bits is %d, expected 4 for a table", e->bits);
    if (pln_is_codebook(e->code) && e->bits != 4)
        return PLN_REFUSE("bits is %d, expected 4 for a codebook", e->bits);
    if (e->code == PLN_CODE_E4M3 && e->bits != 8)
        return PLN_REFUSE("bits is %d, expected 8 for e4m3", e->bits);
    int most = e->code == PLN_CODE_INTEGER ? 1 << (e->bits - 1) : 0;
    if (e->zero_point < 0 || e->zero_point > most)
        return PLN_REFUSE("zero_point is %d, expected 0 to %d", e->zero_point, most);
    return PLN_OK;
}

static pln_status check_offsets(const pln_encoding *e) {
    bool has_float_scales = e->scale_type <= PLN_SCALE_BF16;
    if (e->has_bias && !has_float_scales && e->scale_type != PLN_SCALE_TWO_LEVEL)
        return PLN_REFUSE("has_bias is set, but %s scales have no bias",
                          e->scale_type == PLN_SCALE_ODD ? "odd" : "8-bit float");
    if (e->has_bias && pln_is_codebook(e->code))
        return PLN_REFUSE("has_bias is set, but a codebook has no bias");
    if (e->has_zero_points && (e->has_bias || e->zero_point))
        return PLN_REFUSE("has_zero_points is set, and so is has_bias or zero_point");
    if (e->has_zero_points && (e->code != PLN_CODE_INTEGER || !has_float_scales))
        return PLN_REFUSE("has_zero_points needs integer codes, and f32, f16 or bf16 scales");
    return PLN_OK;
}

static pln_status check_scales(const pln_encoding *e, int64_t columns) {
    if (e->group != 16 && e->group != 32 && e->group != 64 && e->group != 128)
        return PLN_REFUSE("group is %d, expected 16, 32, 64 or 128", e->group);
    if ((unsigned)e->scale_type > PLN_SCALE_E4M3_BY_ROW)
        return PLN_REFUSE("scale_type is %d, expected a pln_scale_type", (int)e->scale_type);
    bool has_blocks = pln_has_block_scales(e->scale_type) || pln_is_codebook(e->code);
    int unit = has_blocks ? PLN_BLOCK_COLUMNS : e->group;
    if (columns % unit != 0)
        return PLN_REFUSE("a row has %" PRId64 " columns, expected a multiple of %d", columns,
                          unit);
    if (!isfinite(e->multiplier))
        return PLN_REFUSE("multiplier is not finite");
    return check_offsets(e);
}

static pln_status check_weight(const pln_encoding *encoding, const pln_shape *shape) {
    if (pln_shape_check("the weight", shape) || PLN_CHECK_RESERVED("encoding", encoding))
        return PLN_ERROR_ARGUMENT;
    if (shape->rank != 2 && shape->rank != 3)
        return PLN_REFUSE("the weight has shape %s, expected rank 2 or 3",
                          pln_shape_text(shape).text);
    if (encoding->dense)
        return check_dense(encoding);
    pln_status status = check_code(encoding);
    return status == PLN_OK ? check_scales(encoding, pln_shape_columns(shape)) : status;
}

static pln_status describe(const char *call, const pln_encoding *encoding, pln_shape shape,
                           pln_weight *weight) {
    if (!encoding)
        return pln_fail_null(call, "encoding");
    if (check_weight(encoding, &shape) != PLN_OK)
        return PLN_REFUSE("%s: %s", call, pln_last_error());
    *weight = (pln_weight){*encoding, pln_shape_rows(&shape), .columns = pln_shape_columns(&shape)};
    if (encoding->multiplier == 0)
        weight->encoding.multiplier = 1;
    weight->encoding.has_zero_points = encoding->has_zero_points != 0;
    if (pln_is_codebook(encoding->code))
        memcpy(weight->encoding.table, pln_codebook_of(encoding->code)->table,
               sizeof encoding->table);
    return PLN_OK;
}

pln_status pln_weight_new(pln_device *device, const pln_encoding *encoding, pln_shape shape,
                          pln_row_source source, void *user, pln_tensor **weight) {
    if (!weight)
        return pln_fail_null("weight_new", "weight");
    *weight = NULL;
    if (!device || !source)
        return pln_fail_null("weight_new", device ? "source" : "device");
    pln_tensor description = {.device = device, .dtype = PLN_PACKED, .shape = shape};
    pln_status status = describe("weight_new", encoding, shape, &description.weight);
    if (status != PLN_OK)
        return status;
    description.bytes = device->backend->weight_bytes(device, &description.weight);

    pln_tensor *tensor = NULL;
    status = pln_tensor_create(&description, &tensor);
    if (status == PLN_OK)
        status = device->backend->pack(device, &tensor->weight, &tensor->memory, source, user);
    if (tensor && status == PLN_ERROR_MEMORY && pln_pool_trim(device))
        status = device->backend->pack(device, &tensor->weight, &tensor->memory, source, user);
    if (status == PLN_OK)
        *weight = tensor;
    else
        pln_tensor_free(tensor);
    return status;
}

pln_status pln_weight_set_name(pln_tensor *weight, const char *name) {
    if (!weight || !name)
        return pln_fail_null("weight_set_name", weight ? "name" : "weight");
    if (weight->dtype != PLN_PACKED)
        return PLN_REFUSE("weight_set_name: the tensor is not a packed weight");
    (void)snprintf(weight->weight.name, sizeof weight->weight.name, "%s", name);
    return PLN_OK;
}

pln_status pln_weight_set_whole_rows(pln_tensor *weight, int64_t whole_rows) {
    if (!weight)
        return pln_fail_null("weight_set_whole_rows", "weight");
    if (weight->dtype != PLN_PACKED)
        return PLN_REFUSE("weight_set_whole_rows: the tensor is not a packed weight");
    int64_t rows = weight->shape.dims[weight->shape.rank - 2];
    if (whole_rows < rows)
        return PLN_REFUSE("weight_set_whole_rows: whole_rows is %" PRId64
                          ", expected at least the weight's %" PRId64,
                          whole_rows, rows);
    weight->weight.whole_rows = whole_rows;
    return PLN_OK;
}

pln_status pln_weight_bytes(pln_device *device, const pln_encoding *encoding, pln_shape shape,
                            size_t *bytes) {
    if (!device || !bytes)
        return pln_fail_null("weight_bytes", device ? "bytes" : "device");
    pln_weight weight;
    pln_status status = describe("weight_bytes", encoding, shape, &weight);
    *bytes = status == PLN_OK ? device->backend->weight_bytes(device, &weight) : 0;
    return status;
}

/* The name of an array that the encoding needs and `rows` lacks, or NULL. */
static const char *missing_array(const pln_weight *weight, const pln_weight_rows *rows) {
    pln_row_bytes bytes = pln_weight_row_bytes(weight);
    if (!rows->codes)
        return "rows.codes";
    if (bytes.scales && !rows->scales)
        return "rows.scales";
    if (bytes.biases && !rows->biases)
        return "rows.biases";
    if (bytes.block_scales && !rows->block_scales)
        return "rows.block_scales";
    if (bytes.zero_points && !rows->zero_points)
        return "rows.zero_points";
    if (bytes.row_scales && !rows->row_scales)
        return "rows.row_scales";
    return bytes.block_biases && !rows->block_biases ? "rows.block_biases" : NULL;
}

pln_status pln_weight_decode(const pln_encoding *encoding, const pln_weight_rows *rows,
                             int64_t count, int64_t columns, float *values) {
    if (!rows || !values)
        return pln_fail_null("weight_decode", rows ? "values" : "rows");
    pln_weight weight;
    pln_status status = describe("weight_decode", encoding, PLN_SHAPE(count, columns), &weight);
    if (status == PLN_OK)
        status = PLN_CHECK_RESERVED("weight_decode: rows", rows);
    if (status != PLN_OK)
        return status;
    const char *missing = missing_array(&weight, rows);
    if (missing)
        return pln_fail_null("weight_decode", missing);
    for (int64_t row = 0; row < count; row++)
        pln_weight_decode_row(&weight, rows, row, values + row * columns);
    return PLN_OK;
}

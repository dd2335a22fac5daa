#include "core/encoding.h"

#include <math.h>
#include <string.h>

#include "common/arithmetic.h"
#include "core/half.h"

enum { ARRAY_ALIGNMENT = 64, LARGEST_GROUP = 128 };

size_t pln_scale_bytes(pln_scale_type type) {
    if (type == PLN_SCALE_F32)
        return 4;
    return type == PLN_SCALE_F16 || type == PLN_SCALE_BF16 ? 2 : 1;
}

pln_row_bytes pln_weight_row_bytes(const pln_weight *weight) {
    const pln_encoding *encoding = &weight->encoding;
    size_t columns = (size_t)weight->columns;
    if (encoding->dense)
        return (pln_row_bytes){.codes = columns * pln_dtype_size(encoding->dense)};
    pln_row_bytes bytes = {
        .codes = columns * (size_t)encoding->bits / 8,
        .scales = columns / (size_t)encoding->group * pln_scale_bytes(encoding->scale_type),
    };
    if (encoding->scale_type == PLN_SCALE_E4M3_BY_ROW)
        bytes.row_scales = sizeof(float);
    if (encoding->has_zero_points)
        bytes.zero_points = columns / (size_t)encoding->group;
    if (pln_has_block_scales(encoding->scale_type))
        bytes.block_scales = columns / PLN_BLOCK_COLUMNS * sizeof(uint16_t);
    if (encoding->has_bias) {
        bytes.biases = bytes.scales;
        bytes.block_biases = bytes.block_scales;
    }
    return bytes;
}

size_t pln_weight_array_size(size_t row_bytes, int64_t count) {
    return pln_round_up(row_bytes * (size_t)count, ARRAY_ALIGNMENT);
}

size_t pln_weight_rows_size(const pln_weight *weight, int64_t count) {
    pln_row_bytes bytes = pln_weight_row_bytes(weight);
    return pln_weight_array_size(bytes.codes, count) + pln_weight_array_size(bytes.scales, count) +
           pln_weight_array_size(bytes.biases, count) +
           pln_weight_array_size(bytes.block_scales, count) +
           pln_weight_array_size(bytes.block_biases, count) +
           pln_weight_array_size(bytes.zero_points, count) +
           pln_weight_array_size(bytes.row_scales, count);
}

static void *take_array(char **cursor, size_t row_bytes, int64_t count) {
    void *array = row_bytes ? *cursor : NULL;
    *cursor += pln_weight_array_size(row_bytes, count);
    return array;
}

pln_weight_rows pln_weight_rows_at(const pln_weight *weight, int64_t count, void *block) {
    pln_row_bytes bytes = pln_weight_row_bytes(weight);
    char *cursor = block;
    pln_weight_rows rows = {0};
    rows.codes = take_array(&cursor, bytes.codes, count);
    rows.scales = take_array(&cursor, bytes.scales, count);
    rows.biases = take_array(&cursor, bytes.biases, count);
    rows.block_scales = take_array(&cursor, bytes.block_scales, count);
    rows.block_biases = take_array(&cursor, bytes.block_biases, count);
    rows.zero_points = take_array(&cursor, bytes.zero_points, count);
    rows.row_scales = take_array(&cursor, bytes.row_scales, count);
    return rows;
}

/* The scale or bias of a group, numbered through all rows. */
static float group_factor(const pln_encoding *encoding, const void *factors,
                          const uint16_t *block_factors, int64_t group) {
    switch (encoding->scale_type) {
    case PLN_SCALE_F32:
        return pln_load(PLN_F32, factors, group);
    case PLN_SCALE_F16:
        return pln_load(PLN_F16, factors, group);
    case PLN_SCALE_BF16:
        return pln_load(PLN_BF16, factors, group);
    case PLN_SCALE_E8M0:
        return pln_e8m0_to_f32(((const uint8_t *)factors)[group]);
    case PLN_SCALE_E4M3:
    case PLN_SCALE_E4M3_BY_ROW:
        return pln_e4m3_to_f32(((const uint8_t *)factors)[group]);
    case PLN_SCALE_ODD:
        return pln_load(PLN_F16, block_factors, group * encoding->group / PLN_BLOCK_COLUMNS) *
               (float)(((const uint8_t *)factors)[group] % 16 * 2 + 1);
    default:
        return pln_load(PLN_F16, block_factors, group * encoding->group / PLN_BLOCK_COLUMNS) *
               (float)((const int8_t *)factors)[group];
    }
}

static float code_value(const pln_encoding *encoding, unsigned q) {
    if (encoding->code == PLN_CODE_INTEGER)
        return (float)((int)q - encoding->zero_point);
    return encoding->code == PLN_CODE_E4M3 ? pln_e4m3_to_f32((uint8_t)q)
                                           : (float)encoding->table[q];
}

static void decode_group(const pln_encoding *encoding, const pln_weight_rows *rows, int64_t row,
                         int64_t group, float *values) {
    float scale = group_factor(encoding, rows->scales, rows->block_scales, group), bias = 0;
    if (encoding->scale_type == PLN_SCALE_E4M3_BY_ROW)
        scale *= rows->row_scales[row];
    scale *= encoding->multiplier;
    if (encoding->has_bias)
        bias = group_factor(encoding, rows->biases, rows->block_biases, group);
    if (encoding->has_zero_points)
        bias = -scale * (float)rows->zero_points[group];
    int bits = encoding->bits;
    const uint8_t *bytes = (const uint8_t *)rows->codes + group * (encoding->group * bits / 8);
    uint32_t runs[LARGEST_GROUP / PLN_RUN_COLUMNS];
    if (pln_is_codebook(encoding->code)) {
        memcpy(runs, bytes, (size_t)encoding->group / 2);
        for (int i = 0; i < encoding->group / PLN_RUN_COLUMNS; i++)
            runs[i] = pln_expand_run(encoding->code, runs[i]);
        bytes = (const uint8_t *)runs;
    }
    unsigned pending = 0;
    int pending_bits = 0;
    for (int i = 0; i < encoding->group; i++) {
        if (pending_bits < bits) {
            pending |= (unsigned)*bytes++ << pending_bits;
            pending_bits += 8;
        }
        values[i] = fmaf(scale, code_value(encoding, pending & ((1u << bits) - 1)), bias);
        pending >>= bits;
        pending_bits -= bits;
    }
}

void pln_weight_decode_row(const pln_weight *weight, const pln_weight_rows *rows, int64_t row,
                           float *values) {
    const pln_encoding *encoding = &weight->encoding;
    if (encoding->dense) {
        const char *elements = (const char *)rows->codes + row * pln_weight_row_bytes(weight).codes;
        (void)pln_convert(encoding->dense, elements, PLN_F32, values, (size_t)weight->columns);
        return;
    }
    int64_t groups = weight->columns / encoding->group;
    for (int64_t group = 0; group < groups; group++)
        decode_group(encoding, rows, row, row * groups + group, values + group * encoding->group);
}

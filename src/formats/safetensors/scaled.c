/* Weights whose codes lie in rows, beside WEIGHT_scale or WEIGHT_scale_inv: FP8 as transformers and
 * DeepSeek write it, and all that compressed-tensors and NVIDIA's ModelOpt write. Both scales
 * multiply, despite the second's name. */
#include "formats/safetensors/safetensors.h"

#include "common/arithmetic.h"

#include <string.h>

/* compressed-tensors has a scheme for each group of layers. Real configs have a few. */
static size_t scheme_count(const pln_quantized *q) {
    return pln_min(pln_json_member_count(pln_json_object(q->settings, "config_groups")),
                   (size_t)64);
}

static const pln_json *scheme_at(const pln_quantized *q, size_t index) {
    return pln_json_object(pln_json_at(pln_json_object(q->settings, "config_groups"), index),
                           "weights");
}

/* The rows and columns of each matrix's scales. One number, or one a row, may lack axes. */
static pln_status find_grid(const pln_quantized *q, pln_shape scales, int64_t grid[2]) {
    const pln_shape *codes = &q->codes->info.shape;
    int leading = codes->rank - 2, axes = scales.rank - leading;
    if (axes < 0 || axes > 2 || pln_element_count(scales) == 0 ||
        memcmp(scales.dims, codes->dims, (size_t)leading * sizeof *scales.dims) != 0)
        return pln_fail(PLN_ERROR_FORMAT, "the shape of its scales does not fit it");
    grid[0] = axes > 0 ? scales.dims[leading] : 1;
    grid[1] = axes > 1 ? scales.dims[leading + 1] : 1;
    return PLN_OK;
}

static bool try_block(pln_packing *p, const int64_t grid[2], int64_t rows, int64_t columns) {
    if (rows < 1 || columns < 1 || pln_ceil_div(p->rows, rows) != grid[0] ||
        pln_ceil_div(p->columns, columns) != grid[1])
        return false;
    p->block_rows = rows;
    p->block_columns = grid[1] == 1 ? p->columns : columns;
    return true;
}

static bool try_listed_block(pln_packing *p, const int64_t grid[2], const pln_json *list) {
    return try_block(p, grid, pln_json_as_int(pln_json_at(list, 0)),
                     pln_json_as_int(pln_json_at(list, 1)));
}

/* A block that the config states need not divide the matrix. Any other must. */
static pln_status find_block(pln_quantized *q, const int64_t grid[2]) {
    pln_packing *p = &q->packing;
    if (try_listed_block(p, grid, pln_json_array(q->settings, "weight_block_size")))
        return PLN_OK;
    for (size_t i = 0; i < scheme_count(q); i++)
        if (try_listed_block(p, grid, pln_json_array(scheme_at(q, i), "block_structure")))
            return PLN_OK;
    if (p->rows % grid[0] == 0 && p->columns % grid[1] == 0 &&
        try_block(p, grid, p->rows / grid[0], p->columns / grid[1]))
        return PLN_OK;
    return pln_fail(PLN_ERROR_FORMAT, "its scales do not divide it into blocks");
}

/* A word may hold any number of codes, so this looks for the scheme that fits the scales. */
static pln_status find_bits(const pln_quantized *q, int64_t words, int64_t groups, int *bits) {
    *bits = 0;
    for (size_t i = 0; i < scheme_count(q); i++) {
        const pln_json *scheme = scheme_at(q, i);
        int64_t each = pln_json_as_int(pln_json_get(scheme, "num_bits"));
        int64_t size = pln_json_as_int(pln_json_get(scheme, "group_size"));
        const char *type = pln_json_string(scheme, "type");
        if (each < 1 || each > 8 || (type && strcmp(type, "int") != 0) ||
            (size > 0 ? pln_ceil_div(words * 32 / each, size) != groups : groups != 1))
            continue;
        if (*bits && *bits != each)
            return pln_fail(PLN_ERROR_UNSUPPORTED, "two of config_groups fit it, at %d and %d bits",
                            *bits, (int)each);
        *bits = (int)each;
    }
    if (*bits == 0)
        return pln_fail(PLN_ERROR_FORMAT, "it is packed, but none of config_groups fits it");
    return *bits == 4 || *bits == 8
               ? PLN_OK
               : pln_fail(PLN_ERROR_UNSUPPORTED, "compressed-tensors at %d bits is not supported",
                          *bits);
}

static pln_status take_zero_points(pln_quantized *q, pln_shape scales, int bits) {
    pln_stored_tensor *zeros = pln_quantized_part(q, "_zero_point");
    pln_packing *p = &q->packing;
    p->symmetric = !zeros;
    if (!zeros)
        return PLN_OK;
    bool in_words = pln_has_type(zeros, "i32") && scales.rank == q->codes->info.shape.rank;
    if (in_words)
        scales.dims[scales.rank - 2] = pln_ceil_div(scales.dims[scales.rank - 2] * bits, 32);
    if (!(in_words || pln_has_type(zeros, "i8")) || !pln_has_shape(zeros, scales))
        return pln_fail(PLN_ERROR_FORMAT, "its zero points do not fit its scales");
    p->zero_layout = in_words ? PLN_ZEROS_IN_WORDS : PLN_ZEROS_SIGNED;
    p->zeros = pln_take_part(q->codes, zeros);
    return PLN_OK;
}

static pln_status join_integers(pln_quantized *q, pln_stored_tensor *scales,
                                const int64_t grid[2]) {
    int bits = 8;
    if (pln_has_type(q->codes, "i32")) {
        PLN_TRY(find_bits(q, q->packing.columns, grid[1], &bits));
        q->packing.columns *= bits == 4 ? 8 : 4;
    } else {
        q->packing.codes = PLN_CODES_SIGNED;
    }
    pln_take_part(q->codes, pln_quantized_part(q, "_shape"));
    PLN_TRY(find_block(q, grid));
    PLN_TRY(take_zero_points(q, scales->info.shape, bits));
    PLN_TRY(pln_take_float_scales(q, scales));
    return pln_finish_quantized(q, (pln_encoding){.bits = bits}, "int");
}

static bool are_powers_of_two(const pln_stored_tensor *scales) {
    return pln_has_type(scales, "u8") || pln_has_type(scales, "f8_e8m0");
}

static pln_status join_fp8(pln_quantized *q, pln_stored_tensor *scales, const int64_t grid[2]) {
    PLN_TRY(find_block(q, grid));
    if (are_powers_of_two(scales)) {
        q->packing.scale_type = PLN_SCALE_E8M0;
        q->packing.scales = pln_take_part(q->codes, scales);
    } else {
        PLN_TRY(pln_take_float_scales(q, scales));
    }
    return pln_finish_quantized(q, (pln_encoding){.bits = 8, .code = PLN_CODE_E4M3}, "fp8");
}

/* ModelOpt keeps a factor for the whole tensor, and compressed-tensors its reciprocal. */
static pln_status take_tensor_scale(pln_quantized *q) {
    pln_stored_tensor *divisor = pln_quantized_part(q, "_global_scale");
    pln_stored_tensor *scale = divisor ? divisor : pln_quantized_part(q, "_scale_2");
    if (!pln_has_type(scale, "f32") || pln_element_count(scale->info.shape) != 1)
        return pln_fail(PLN_ERROR_FORMAT, "NVFP4 needs one f32 scale for the whole tensor");
    q->codes->matrix_scales_divide = divisor != NULL;
    q->codes->matrix_scales = pln_take_part(q->codes, scale);
    return PLN_OK;
}

static pln_status join_fp4(pln_quantized *q, pln_stored_tensor *scales, const int64_t grid[2]) {
    pln_packing *p = &q->packing;
    bool is_nv = pln_has_type(scales, "f8_e4m3");
    p->columns *= 2;
    if (!(is_nv || are_powers_of_two(scales)) || p->columns != grid[1] * (is_nv ? 16 : 32) ||
        !try_block(p, grid, 1, is_nv ? 16 : 32))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "it is packed in bytes, but is neither NVFP4 nor MXFP4");
    if (is_nv)
        PLN_TRY(take_tensor_scale(q));
    p->scale_type = is_nv ? PLN_SCALE_E4M3 : PLN_SCALE_E8M0;
    p->scales = pln_take_part(q->codes, scales);
    return pln_finish_quantized(q, (pln_encoding){PLN_E2M1_ENCODING}, is_nv ? "nvfp4" : "mxfp4");
}

static pln_status join_codes(pln_quantized *q, pln_stored_tensor *scales) {
    const pln_shape *shape = &q->codes->info.shape;
    if (shape->rank < 2 || pln_element_count(*shape) == 0)
        return pln_fail(PLN_ERROR_FORMAT, "it has scales, but is no matrix");
    q->packing.rows = shape->dims[shape->rank - 2];
    q->packing.columns = shape->dims[shape->rank - 1];
    int64_t grid[2] = {1, 1};
    PLN_TRY(find_grid(q, scales->info.shape, grid));
    if (pln_has_type(q->codes, "f8_e4m3"))
        return join_fp8(q, scales, grid);
    if (pln_has_type(q->codes, "u8"))
        return join_fp4(q, scales, grid);
    const char *method = pln_json_string(q->settings, "quant_method");
    if (method && strcmp(method, "compressed-tensors") == 0 &&
        (pln_has_type(q->codes, "i8") || pln_has_type(q->codes, "i32")))
        return join_integers(q, scales, grid);
    return pln_fail(PLN_ERROR_UNSUPPORTED, "quantised weights stored as %s are not supported",
                    q->codes->info.type);
}

/* compressed-tensors keeps a g_idx only with actorder by group. */
pln_status pln_join_scaled(pln_quantized *q, pln_stored_tensor *scales) {
    pln_stored_tensor *order = pln_quantized_part(q, "_g_idx");
    q->packing.column_groups = pln_take_part(q->codes, order);
    q->packing.is_act_order = order != NULL;
    PLN_TRY(join_codes(q, scales));
    if (order && !(q->codes->info.shape.rank == 2 && pln_has_type(order, "i32") &&
                   pln_has_shape(order, PLN_SHAPE(q->packing.columns))))
        return pln_fail(PLN_ERROR_FORMAT,
                        "its g_idx (actorder) must be an i32 for each column of one matrix");
    return PLN_OK;
}

#include "formats/safetensors/quantized.h"

#include "common/arithmetic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_GROUP = 16, LARGEST_GROUP = 128 };

pln_stored_tensor *pln_quantized_part(const pln_quantized *q, const char *suffix) {
    char name[PLN_MAX_NAME_BYTES + 32];
    (void)snprintf(name, sizeof name, "%.*s%s", q->stem_length, q->codes->info.name, suffix);
    pln_stored_tensor *part = pln_checkpoint_find_stored(q->checkpoint, name);
    return part && part->data.file && !part->packing ? part : NULL;
}

pln_file_position pln_take_part(pln_stored_tensor *weight, pln_stored_tensor *part) {
    if (!part)
        return (pln_file_position){0};
    pln_file_position place = part->data;
    weight->info.file_bytes += part->info.file_bytes;
    part->data.file = NULL;
    return place;
}

bool pln_has_type(const pln_stored_tensor *tensor, const char *type) {
    return tensor && strcmp(tensor->info.type, type) == 0;
}

bool pln_has_shape(const pln_stored_tensor *tensor, pln_shape shape) {
    return tensor && tensor->info.shape.rank == shape.rank &&
           memcmp(tensor->info.shape.dims, shape.dims, (size_t)shape.rank * sizeof *shape.dims) ==
               0;
}

pln_status pln_take_float_scales(pln_quantized *q, pln_stored_tensor *scales) {
    pln_dtype dtype = scales->info.encoding.dense;
    if (!dtype)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "its scales are %s, and must be f32, f16 or bf16",
                        scales->info.type);
    q->packing.scale_type = pln_scale_type_of(dtype);
    q->packing.scales = pln_take_part(q->codes, scales);
    return PLN_OK;
}

/* Symmetric integers can take several forms, all exact. These are the ones that back ends are tuned
 * for: AWQ's, GGUF's Q4_0 and Q8_0, and MLX's. */
static void choose_integer_form(const pln_packing *p, pln_encoding *encoding) {
    bool is_f16 = p->scale_type == PLN_SCALE_F16;
    bool as_awq = is_f16 && encoding->bits == 4 && encoding->group == LARGEST_GROUP;
    bool as_gguf = is_f16 && (encoding->bits == 8 || encoding->group == 32);
    if (!p->symmetric || as_awq) {
        encoding->has_zero_points = true;
    } else if (as_gguf || p->scale_type == PLN_SCALE_F32 || encoding->group <= 32) {
        encoding->zero_point = 1 << (encoding->bits - 1);
        encoding->group = as_gguf && encoding->group > 32 ? 32 : encoding->group;
    } else {
        encoding->has_bias = true;
        encoding->group = 64;
    }
}

static pln_status name_type(const pln_quantized *q, const char *kind) {
    pln_tensor_info *info = &q->codes->info;
    const pln_packing *p = &q->packing;
    info->type = kind;
    if (info->encoding.code != PLN_CODE_INTEGER)
        return PLN_OK;
    char type[48];
    int length = snprintf(type, sizeof type, "%s%d", kind, info->encoding.bits);
    if (p->block_columns < p->columns)
        (void)snprintf(type + length, sizeof type - (size_t)length, "/g%" PRId64, p->block_columns);
    info->type = pln_checkpoint_copy_text(q->checkpoint, type);
    return info->type ? PLN_OK : PLN_ERROR_MEMORY;
}

pln_status pln_finish_quantized(pln_quantized *q, pln_encoding encoding, const char *kind) {
    const pln_packing *p = &q->packing;
    pln_tensor_info *info = &q->codes->info;
    encoding.scale_type = p->scale_type;
    encoding.group = LARGEST_GROUP;
    while (p->columns % encoding.group || p->block_columns % encoding.group)
        encoding.group /= 2;
    if (encoding.group < SMALLEST_GROUP)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "it has %" PRId64 " columns and %" PRId64
                        " to a scale, and both must be multiples of %d",
                        p->columns, p->block_columns, SMALLEST_GROUP);
    if (encoding.code == PLN_CODE_INTEGER)
        choose_integer_form(p, &encoding);
    info->encoding = encoding;
    info->shape.dims[info->shape.rank - 2] = p->rows;
    info->shape.dims[info->shape.rank - 1] = p->columns;
    if (pln_element_count(info->shape) < 0)
        return pln_fail(PLN_ERROR_LIMIT, "the shape has more than 2^40 elements");

    pln_packing *kept = pln_checkpoint_own(q->checkpoint, malloc(sizeof *kept));
    if (!kept)
        return PLN_ERROR_MEMORY;
    *kept = *p;
    q->codes->packing = kept;
    return name_type(q, kind);
}

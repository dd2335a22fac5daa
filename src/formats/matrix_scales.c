#include "formats/matrix_scales.h"

#include "formats/listing.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static pln_status read_scale(const pln_stored_tensor *tensor, int64_t matrix, float *scale) {
    if (tensor->view.matrices)
        tensor = &tensor->view.matrices[matrix], matrix = 0;
    pln_file_position place = tensor->matrix_scales;
    *scale = 1;
    if (!place.file)
        return PLN_OK;
    PLN_TRY(pln_file_read_at(place.file, place.offset + (uint64_t)matrix * sizeof *scale, scale,
                             sizeof *scale));
    if (tensor->matrix_scales_divide && *scale != 0)
        *scale = 1 / *scale;
    if (!isnormal(*scale / 2))
        return pln_fail(PLN_ERROR_FORMAT, "the scale of the whole tensor is zero or not finite");
    return PLN_OK;
}

pln_status pln_read_matrix_encoding(const pln_stored_tensor *tensor, int64_t matrix,
                                    pln_encoding *encoding) {
    float scale;
    PLN_TRY(read_scale(tensor, matrix, &scale));
    *encoding = tensor->info.encoding;
    encoding->scale_type = PLN_SCALE_E4M3;
    encoding->multiplier *= scale;
    return PLN_OK;
}

pln_status pln_read_row_scales(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                               float *scales) {
    int64_t height = tensor->info.shape.dims[1];
    for (int64_t i = 0; i < count; i++) {
        if (i > 0 && (first + i) % height)
            scales[i] = scales[i - 1];
        else
            PLN_TRY(read_scale(tensor, (first + i) / height, &scales[i]));
    }
    return PLN_OK;
}

static pln_stored_tensor *find_beside(const pln_checkpoint *checkpoint, const char *weight,
                                      const char *part) {
    char name[PLN_MAX_NAME_BYTES + 16];
    (void)snprintf(name, sizeof name, "%.*s%s", (int)(strlen(weight) - strlen("weight")), weight,
                   part);
    return pln_checkpoint_find_stored(checkpoint, name);
}

static pln_status take_scales(pln_stored_tensor *weight, pln_stored_tensor *scales) {
    const pln_shape *shape = &weight->info.shape;
    int64_t matrices = shape->rank == 3 ? shape->dims[0] : 1;
    if (scales->info.encoding.dense != PLN_F32 || pln_element_count(scales->info.shape) != matrices)
        return pln_fail(PLN_ERROR_FORMAT, "%s must be one f32 for each matrix", scales->info.name);
    weight->matrix_scales = scales->data;
    weight->info.file_bytes += scales->info.file_bytes;
    scales->data.file = NULL;
    if (matrices > 1)
        weight->info.encoding.scale_type = PLN_SCALE_E4M3_BY_ROW;
    return PLN_OK;
}

/* The scale of a weight's input has no use, since Planish rounds activations its own way. */
pln_status pln_join_matrix_scales(pln_checkpoint *checkpoint) {
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_stored_tensor *weight = &pln_stored_tensors(checkpoint)[i];
        const char *name = weight->info.name;
        if (weight->info.encoding.scale_type != PLN_SCALE_E4M3 || !pln_ends_with(name, ".weight"))
            continue;
        pln_stored_tensor *scales = find_beside(checkpoint, name, "scale");
        pln_stored_tensor *unused = find_beside(checkpoint, name, "input_scale");
        if (scales)
            PLN_TRY(take_scales(weight, scales));
        if (unused)
            unused->data.file = NULL;
    }
    pln_checkpoint_drop_joined(checkpoint);
    return PLN_OK;
}

/* Loading a checkpoint's tensors onto a device, or decoding them on the host. */
#include "common/arithmetic.h"
#include "formats/matrix_scales.h"
#include "formats/packing.h"
#include "formats/view.h"
#include "support/reserved.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH_ELEMENTS = 1 << 20 }; /* of a plain tensor, written to the device at a time */

static int64_t column_count(const pln_tensor_info *info) {
    return info->shape.rank ? info->shape.dims[info->shape.rank - 1] : 1;
}

/* NULL, with *status and the message set, unless the tensor is there and holds floats. */
static pln_stored_tensor *find_loadable(const pln_checkpoint *checkpoint, const char *name,
                                        pln_status *status) {
    if (!checkpoint || !name) {
        *status = pln_fail(PLN_ERROR_ARGUMENT, "the checkpoint or the tensor's name is NULL");
        return NULL;
    }
    pln_stored_tensor *tensor = pln_checkpoint_find_stored(checkpoint, name);
    if (!tensor)
        *status = pln_fail(PLN_ERROR_FORMAT, "%s: tensor %s is missing", checkpoint->path, name);
    else if (!tensor->info.encoding.dense && !tensor->info.encoding.bits)
        *status = pln_fail(PLN_ERROR_UNSUPPORTED, "%s: tensor %s is %s, which cannot be loaded",
                           tensor->data.file->path, name, tensor->info.type);
    else if (pln_element_count(tensor->info.shape) == 0)
        *status =
            pln_fail(PLN_ERROR_FORMAT, "%s: tensor %s is empty", tensor->data.file->path, name);
    else
        return tensor;
    return NULL;
}

static pln_status check_float(pln_dtype dtype, const char *call) {
    if (dtype == PLN_F32 || dtype == PLN_F16 || dtype == PLN_BF16)
        return PLN_OK;
    return pln_fail(PLN_ERROR_ARGUMENT, "%s: dtype is %s, expected f32, f16 or bf16", call,
                    pln_dtype_name(dtype));
}

/* The rows of a weight, counted through all its matrices: a rank's own, of those in the runs. */
typedef struct run_source {
    const pln_stored_tensor *tensor;
    pln_row_runs runs;
    pln_own_rows own;
} run_source;

static pln_row_range locate(const run_source *source, int64_t first, int64_t count) {
    return pln_locate_in_runs(source->runs,
                              pln_locate_own(&source->own, (pln_row_range){first, count}));
}

static pln_status supply_runs(void *user, int64_t first, int64_t count,
                              const pln_weight_rows *rows) {
    const run_source *source = user;
    const pln_tensor_info *info = &source->tensor->info;
    int64_t columns = column_count(info);
    for (int64_t done = 0; done < count;) {
        pln_row_range now = locate(source, first + done, count - done);
        pln_weight_rows target = pln_skip_elements(rows, &info->encoding, done * columns);
        PLN_TRY(
            pln_read_elements(source->tensor, now.first * columns, now.count * columns, &target));
        if (rows->row_scales)
            PLN_TRY(
                pln_read_row_scales(source->tensor, now.first, now.count, rows->row_scales + done));
        done += now.count;
    }
    return PLN_OK;
}

static pln_status load_matrix_runs(run_source source, pln_shape shape, pln_device *device,
                                   pln_tensor **weight) {
    pln_encoding encoding;
    PLN_TRY(pln_read_encoding(source.tensor, &encoding));
    int64_t rows = pln_element_count(shape) / shape.dims[shape.rank - 1];
    int64_t first = locate(&source, 0, 1).first, last = locate(&source, rows - 1, 1).first;
    pln_stored_tensor *held;
    pln_status status =
        pln_hold_codes(source.tensor, (pln_row_range){first, last + 1 - first}, &held);
    source.tensor = held ? held : source.tensor;
    if (status == PLN_OK)
        status = pln_weight_new(device, &encoding, shape, supply_runs, &source, weight);
    free(held);
    return status;
}

/* A dense stack in host memory, and the rows of each matrix, or of its transpose, to supply. */
typedef struct host_source {
    const char *data;
    size_t element_bytes;
    int64_t columns; /* of the weight that is made */
    pln_row_runs runs;
    bool transposed;
} host_source;

static pln_status supply_host_rows(void *user, int64_t first, int64_t count,
                                   const pln_weight_rows *rows) {
    const host_source *host = user;
    pln_row_runs runs = host->runs;
    size_t size = host->element_bytes, row_bytes = (size_t)host->columns * size;
    for (int64_t i = 0; i < count; i++) {
        int64_t matrix = (first + i) / runs.count, row = runs.first + (first + i) % runs.count;
        const char *start = host->data + matrix * runs.period * row_bytes;
        char *target = (char *)rows->codes + i * row_bytes;
        if (host->transposed)
            pln_copy_strided(target, start + row * size, host->columns, runs.period, size);
        else
            memcpy(target, start + row * row_bytes, row_bytes);
    }
    return PLN_OK;
}

/* A few rows of a transposed matrix lie all through the file's, so whole matrices are read at once:
 * those that the weight has, from `first_matrix` on. */
static pln_status load_through_host(const pln_stored_tensor *stored, host_source host,
                                    int64_t first_matrix, pln_shape shape, pln_device *device,
                                    pln_tensor **weight) {
    int64_t each = host.runs.period * host.columns;
    int64_t elements = pln_element_count(shape) / host.runs.count * host.runs.period;
    char *data = malloc((size_t)elements * host.element_bytes);
    if (!data)
        return pln_out_of_memory();
    host.data = data;
    pln_status status =
        pln_read_elements(stored, first_matrix * each, elements, &(pln_weight_rows){.codes = data});
    if (status == PLN_OK)
        status =
            pln_weight_new(device, &stored->info.encoding, shape, supply_host_rows, &host, weight);
    free(data);
    return status;
}

static bool is_seen_transposed(const pln_stored_tensor *stored) {
    return stored->view.transposed || stored->view.transpose_of;
}

static pln_status load_weight(const pln_stored_tensor *stored, pln_device *device,
                              const pln_load_options *options, pln_tensor **weight) {
    const pln_encoding *encoding = &stored->info.encoding;
    pln_shape shape = stored->info.shape;
    if (shape.rank < 2)
        return pln_fail(PLN_ERROR_ARGUMENT, "it is no matrix: load it as a plain tensor");
    if (options->transposed && !encoding->dense)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "it is %s, and only f32, f16 and bf16 can be transposed",
                        stored->info.type);
    int64_t *size = shape.dims + shape.rank - 2;
    int64_t rows = size[options->transposed], first = options->first_row;
    if (first < 0 || first >= rows || options->row_count < 0 || options->row_count > rows - first)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "%" PRId64 " rows from row %" PRId64 " are not among its %" PRId64,
                        options->row_count, first, rows);
    pln_row_runs runs = {.first = first,
                         .count = options->row_count ? options->row_count : rows - first,
                         .period = rows};
    size[1] = size[!options->transposed];
    size[0] = runs.count;

    host_source host = {NULL, pln_dtype_size(encoding->dense), size[1], runs, options->transposed};
    if (options->transposed || is_seen_transposed(stored))
        PLN_TRY(load_through_host(stored, host, 0, shape, device, weight));
    else
        PLN_TRY(load_matrix_runs((run_source){stored, .runs = runs}, shape, device, weight));
    return pln_weight_set_name(*weight, stored->info.name);
}

pln_status pln_checkpoint_load_weight(const pln_checkpoint *checkpoint, const char *name,
                                      pln_device *device, const pln_load_options *options,
                                      pln_tensor **weight) {
    if (!weight)
        return pln_fail(PLN_ERROR_ARGUMENT, "checkpoint_load_weight: weight is NULL");
    *weight = NULL;
    pln_load_options given = options ? *options : (pln_load_options){0};
    pln_status status = PLN_CHECK_TAIL(pln_load_options, &given);
    pln_stored_tensor *stored = status == PLN_OK ? find_loadable(checkpoint, name, &status) : NULL;
    return stored ? pln_in_context(load_weight(stored, device, &given, weight), name) : status;
}

static pln_status fill_tensor(const pln_stored_tensor *stored, pln_dtype dtype,
                              pln_tensor *tensor) {
    int64_t count = pln_element_count(stored->info.shape);
    int64_t batch = pln_min(count, BATCH_ELEMENTS);
    size_t size = pln_dtype_size(dtype);
    void *values = malloc((size_t)batch * size);
    pln_status status = values ? PLN_OK : pln_out_of_memory();
    for (int64_t done = 0; status == PLN_OK && done < count; done += batch) {
        int64_t now = pln_min(batch, count - done);
        status = pln_decode_elements(stored, done, now, dtype, values);
        if (status == PLN_OK)
            status =
                pln_tensor_write_range(tensor, (size_t)done * size, values, (size_t)now * size);
    }
    free(values);
    return status;
}

pln_status pln_checkpoint_load_tensor(const pln_checkpoint *checkpoint, const char *name,
                                      pln_device *device, pln_dtype dtype, pln_tensor **tensor) {
    if (!tensor)
        return pln_fail(PLN_ERROR_ARGUMENT, "checkpoint_load_tensor: tensor is NULL");
    *tensor = NULL;
    pln_status status = check_float(dtype, "checkpoint_load_tensor");
    const pln_stored_tensor *stored =
        status == PLN_OK ? find_loadable(checkpoint, name, &status) : NULL;
    if (!stored)
        return status;

    pln_shape shape = stored->info.shape.rank ? stored->info.shape : PLN_SHAPE(1);
    status = pln_tensor_new(device, dtype, shape, NULL, tensor);
    if (status == PLN_OK)
        status = fill_tensor(stored, dtype, *tensor);
    if (status != PLN_OK) {
        pln_tensor_free(*tensor);
        *tensor = NULL;
    }
    return pln_in_context(status, name);
}

/* Such tensors are small, and a row of one may be less than a block, so all of it is decoded. */
static pln_status load_plain_runs(run_source source, pln_shape shape, pln_device *device,
                                  pln_tensor **tensor) {
    int64_t count = pln_element_count(source.tensor->info.shape);
    int64_t width = pln_element_count(shape) / shape.dims[0];
    float *values = malloc((size_t)count * sizeof *values);
    if (!values)
        return pln_out_of_memory();
    pln_status status = pln_decode_elements(source.tensor, 0, count, PLN_F32, values);
    for (int64_t i = 0; status == PLN_OK && i < shape.dims[0]; i++)
        memmove(values + i * width, values + locate(&source, i, 1).first * width,
                (size_t)width * sizeof *values);
    if (status == PLN_OK)
        status = pln_tensor_new(device, PLN_F32, shape, values, tensor);
    free(values);
    return status;
}

/* A rank's matrices of a stack are adjacent. */
static pln_status load_matrices(run_source source, pln_shape shape, pln_device *device,
                                pln_tensor **weight) {
    const pln_stored_tensor *stored = source.tensor;
    int64_t first = locate(&source, 0, 1).first, height = shape.dims[1];
    if (is_seen_transposed(stored)) {
        host_source host = {.element_bytes = pln_dtype_size(stored->info.encoding.dense),
                            .columns = shape.dims[2],
                            .runs = {0, height, height}};
        return load_through_host(stored, host, first, shape, device, weight);
    }
    pln_row_runs runs = {first * height, shape.dims[0] * height,
                         stored->info.shape.dims[0] * height};
    return load_matrix_runs((run_source){stored, .runs = runs}, shape, device, weight);
}

pln_status pln_checkpoint_load_runs(const pln_checkpoint *checkpoint, const char *name,
                                    pln_row_runs runs, const pln_own_rows *own,
                                    const int32_t *column_order, bool packed, pln_device *device,
                                    pln_tensor **tensor) {
    pln_status status = PLN_OK;
    const pln_stored_tensor *stored = find_loadable(checkpoint, name, &status);
    if (!stored)
        return status;
    pln_stored_tensor sorted = *stored;
    sorted.column_order = column_order;
    run_source source = {&sorted, runs, *own};
    pln_shape shape = stored->info.shape;
    int64_t whole_rows = pln_count_runs(runs, shape.dims[0]);
    shape.dims[0] = pln_count_own(own, whole_rows);
    if (!packed)
        return pln_in_context(load_plain_runs(source, shape, device, tensor), name);
    status = (shape.rank == 3 ? load_matrices : load_matrix_runs)(source, shape, device, tensor);
    if (status == PLN_OK && shape.rank == 2)
        status = pln_weight_set_whole_rows(*tensor, whole_rows);
    return pln_in_context(status ? status : pln_weight_set_name(*tensor, stored->info.name), name);
}

pln_status pln_checkpoint_read_rows(const pln_checkpoint *checkpoint, const char *name,
                                    int64_t first, int64_t count, pln_dtype dtype, void *values) {
    if (!values)
        return pln_fail(PLN_ERROR_ARGUMENT, "checkpoint_read_rows: values is NULL");
    pln_status status = check_float(dtype, "checkpoint_read_rows");
    const pln_stored_tensor *stored =
        status == PLN_OK ? find_loadable(checkpoint, name, &status) : NULL;
    if (!stored)
        return status;

    int64_t columns = column_count(&stored->info);
    int64_t rows = pln_element_count(stored->info.shape) / columns;
    if (first < 0 || count < 1 || count > rows - first)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "checkpoint_read_rows: %" PRId64 " rows from row %" PRId64
                        " are not among the %" PRId64 " of %s",
                        count, first, rows, name);
    return pln_decode_elements(stored, first * columns, count * columns, dtype, values);
}

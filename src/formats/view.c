#include "formats/view.h"

#include "common/arithmetic.h"
#include "formats/column_order.h"
#include "formats/listing.h"
#include "formats/matrix_scales.h"
#include "formats/packing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BAND_ROWS = 32 };           /* of the file, transposed at a time */
enum { CHUNK_ELEMENTS = 1 << 16 }; /* decoded at a time; a multiple of every group and block */

static int row_axis(const pln_stored_tensor *tensor) {
    return tensor->info.shape.rank > 1 ? tensor->info.shape.rank - 2 : 0;
}

int64_t pln_matrix_rows(const pln_stored_tensor *tensor) {
    return tensor->info.shape.rank ? tensor->info.shape.dims[row_axis(tensor)] : 0;
}

/* A bias is arranged as its weight is, so its rows are single elements. */
static int64_t row_width(const pln_stored_tensor *tensor) {
    const pln_shape *shape = &tensor->info.shape;
    return shape->rank > 1 ? shape->dims[shape->rank - 1] : 1;
}

static bool rows_can_move(const pln_stored_tensor *tensor) {
    return pln_element_count(tensor->info.shape) > 0 &&
           (tensor->info.shape.rank > 1 || tensor->info.encoding.dense);
}

pln_status pln_view_interleaved(pln_stored_tensor *tensor, int64_t head) {
    if (head < 2 || head % 2 != 0 || pln_matrix_rows(tensor) % head != 0 ||
        tensor->info.shape.rank > 2 || !rows_can_move(tensor))
        return pln_fail(PLN_ERROR_FORMAT, "%s does not divide into heads of an even size, %" PRId64,
                        tensor->info.name, head);
    tensor->view.interleaved_head = head;
    return PLN_OK;
}

pln_status pln_view_rows(pln_stored_tensor *tensor, int64_t first, int64_t count) {
    int64_t rows = pln_matrix_rows(tensor);
    if (rows < 1 || first < 0 || count < 1 || count > rows - first || !rows_can_move(tensor))
        return pln_fail(PLN_ERROR_FORMAT, "%s does not divide as the config implies",
                        tensor->info.name);
    tensor->view.first_row = first;
    tensor->view.file_rows = rows;
    tensor->info.shape.dims[row_axis(tensor)] = count;
    tensor->info.file_bytes = tensor->info.file_bytes / (uint64_t)rows * (uint64_t)count;
    return PLN_OK;
}

pln_status pln_view_alternate(pln_stored_tensor *tensor, int parity) {
    pln_tensor_info *info = &tensor->info;
    bool is_stack = info->shape.rank == 3;
    if (!(is_stack || (info->shape.rank == 2 && info->encoding.dense)) || info->shape.dims[1] % 2 ||
        !rows_can_move(tensor))
        return pln_fail(PLN_ERROR_FORMAT, "%s does not divide into a gate and an up", info->name);
    tensor->view.alternate = true;
    tensor->view.first_row = parity;
    tensor->view.file_rows = is_stack ? info->shape.dims[1] : 0;
    info->shape.dims[1] /= 2;
    info->file_bytes /= 2;
    return PLN_OK;
}

pln_status pln_view_transposed_copy(pln_checkpoint *checkpoint, pln_stored_tensor *tensor) {
    pln_stored_tensor *source = pln_checkpoint_own(checkpoint, malloc(sizeof *source));
    if (!source)
        return PLN_ERROR_MEMORY;
    *source = *tensor;
    const int64_t *dims = source->info.shape.dims;
    *tensor = (pln_stored_tensor){source->info, source->data, .view.transpose_of = source};
    tensor->info.shape = PLN_SHAPE(dims[0], dims[2], dims[1]);
    if (source->info.encoding.bits)
        tensor->info.encoding = (pln_encoding){.dense = PLN_F32};
    return PLN_OK;
}

pln_status pln_view_transposed(pln_stored_tensor *tensor) {
    pln_shape *shape = &tensor->info.shape;
    if (shape->rank != 3 || !tensor->info.encoding.dense)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "%s is transposed, and is not f32, f16 or bf16",
                        tensor->info.name);
    *shape = PLN_SHAPE(shape->dims[0], shape->dims[2], shape->dims[1]);
    tensor->view.transposed = true;
    return PLN_OK;
}

pln_status pln_view_unfolded(pln_stored_tensor *tensor, pln_fold fold) {
    if (tensor->info.shape.rank != 1 || !tensor->info.encoding.dense)
        return pln_fail(PLN_ERROR_FORMAT, "%s must be a vector of f32, f16 or bf16",
                        tensor->info.name);
    tensor->view.fold = fold;
    tensor->view.folded_dtype = tensor->info.encoding.dense;
    tensor->info.encoding.dense = PLN_F32;
    return PLN_OK;
}

bool pln_view_mlx_convolutions(pln_checkpoint *checkpoint, const char *suffix) {
    bool found = false;
    for (size_t i = 0; i < pln_checkpoint_tensor_count(checkpoint); i++) {
        pln_tensor_info *info = &pln_stored_tensors(checkpoint)[i].info;
        const int64_t *dims = info->shape.dims;
        if (pln_ends_with(info->name, suffix) && info->shape.rank == 3 && dims[1] > 1 &&
            dims[2] == 1 && info->encoding.dense) {
            info->shape = PLN_SHAPE(dims[0], 1, dims[1]);
            found = true;
        }
    }
    return found;
}

static pln_status read_unfolded(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                                float *values) {
    pln_dtype dtype = tensor->view.folded_dtype;
    size_t size = pln_dtype_size(dtype);
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): no read is empty
    void *stored = malloc((size_t)count * size);
    if (!stored)
        return pln_out_of_memory();
    pln_status status = pln_file_read_at(tensor->data.file, tensor->data.offset + first * size,
                                         stored, (size_t)count * size);
    if (status == PLN_OK)
        status = pln_convert(dtype, stored, PLN_F32, values, (size_t)count);
    for (int64_t i = 0; status == PLN_OK && i < count; i++)
        values[i] = tensor->view.fold == PLN_FOLD_PLUS_ONE ? values[i] - 1 : logf(-values[i]);
    free(stored);
    return status;
}

static int64_t file_rows(const pln_stored_tensor *tensor) {
    return tensor->view.file_rows ? tensor->view.file_rows : pln_matrix_rows(tensor);
}

void pln_copy_strided(char *target, const char *source, int64_t count, int64_t stride,
                      size_t size) {
    for (int64_t i = 0; size == 2 && i < count; i++)
        memcpy(target + 2 * i, source + 2 * i * stride, 2);
    for (int64_t i = 0; size == 4 && i < count; i++)
        memcpy(target + 4 * i, source + 4 * i * stride, 4);
}

/* Elements [first, first + count) of one matrix, whose columns are the file's rows. */
static pln_status read_transposed(const pln_stored_tensor *tensor, int64_t matrix, int64_t first,
                                  int64_t count, char *values) {
    int64_t width = row_width(tensor), stride = file_rows(tensor), end = first + count;
    int64_t top = first / width, bottom = (end - 1) / width + 1;
    int64_t step = tensor->view.alternate ? 2 : 1, height = (bottom - top - 1) * step + 1;
    size_t size = pln_dtype_size(tensor->info.encoding.dense);
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): no tensor is empty
    char *band = malloc((size_t)(pln_min(BAND_ROWS, width) * stride) * size);
    pln_status status = band ? PLN_OK : pln_out_of_memory();
    for (int64_t column = 0; status == PLN_OK && column < width; column += BAND_ROWS) {
        int64_t columns = pln_min(BAND_ROWS, width - column);
        int64_t start = (matrix * width + column) * stride + tensor->view.first_row + top * step;
        status = pln_read_in_file_order(tensor, start, (columns - 1) * stride + height,
                                        &(pln_weight_rows){.codes = band});
        for (int64_t row = top; status == PLN_OK && row < bottom; row++) {
            int64_t at = row * width + column, from = pln_max(at, first);
            if (from < end)
                pln_copy_strided(values + (from - first) * size,
                                 band + ((from - at) * stride + (row - top) * step) * size,
                                 pln_min(at + columns, end) - from, stride, size);
        }
    }
    free(band);
    return status;
}

/* The same, from a whole matrix of the source. */
static pln_status read_transposed_copy(const pln_stored_tensor *tensor, int64_t matrix,
                                       int64_t first, int64_t count, char *values) {
    int64_t width = row_width(tensor), height = pln_matrix_rows(tensor);
    pln_dtype dtype = tensor->info.encoding.dense;
    size_t size = pln_dtype_size(dtype);
    char *source = malloc((size_t)(width * height) * size + 1);
    if (!source)
        return pln_out_of_memory();
    pln_status status = pln_decode_elements(tensor->view.transpose_of, matrix * width * height,
                                            width * height, dtype, source);
    for (int64_t done = 0, run; status == PLN_OK && done < count; done += run) {
        int64_t row = (first + done) / width, column = (first + done) % width;
        run = pln_min(count - done, width - column);
        pln_copy_strided(values + done * size, source + (column * height + row) * size, run, height,
                         size);
    }
    free(source);
    return status;
}

static pln_status read_alternate_elements(const pln_stored_tensor *tensor, int64_t first,
                                          int64_t count, char *values) {
    size_t size = pln_dtype_size(tensor->info.encoding.dense);
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): no read is empty
    char *both = malloc(2 * (size_t)count * size);
    if (!both)
        return pln_out_of_memory();
    pln_status status =
        pln_read_in_file_order(tensor, 2 * first, 2 * count, &(pln_weight_rows){.codes = both});
    if (status == PLN_OK)
        pln_copy_strided(values, both + tensor->view.first_row * size, count, 2, size);
    free(both);
    return status;
}

static pln_status read_within_matrix(const pln_stored_tensor *tensor, int64_t matrix, int64_t first,
                                     int64_t count, const pln_weight_rows *rows) {
    const pln_file_view *view = &tensor->view;
    if (view->matrices)
        return pln_read_in_file_order(&view->matrices[matrix], first, count, rows);
    if (view->transposed)
        return read_transposed(tensor, matrix, first, count, rows->codes);
    if (view->transpose_of)
        return read_transposed_copy(tensor, matrix, first, count, rows->codes);
    int64_t width = row_width(tensor), head = view->interleaved_head, half = head / 2;
    int64_t start = (matrix * file_rows(tensor) + view->first_row) * width;
    if (half == 0 && !view->alternate)
        return pln_read_in_file_order(tensor, start + first, count, rows);

    pln_status status = PLN_OK;
    for (int64_t done = 0, run; status == PLN_OK && done < count; done += run) {
        int64_t row = (first + done) / width, column = (first + done) % width;
        int64_t file_row = half ? row / head * head + row % half * 2 + row % head / half : 2 * row;
        run = pln_min(count - done, width - column);
        pln_weight_rows target = pln_skip_elements(rows, &tensor->info.encoding, done);
        status = pln_read_in_file_order(tensor, start + file_row * width + column, run, &target);
    }
    return status;
}

pln_status pln_read_elements(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                             const pln_weight_rows *rows) {
    const pln_file_view *view = &tensor->view;
    if (view->fold)
        return read_unfolded(tensor, first, count, rows->codes);
    if (view->alternate && !view->file_rows)
        return read_alternate_elements(tensor, first, count, rows->codes);
    int64_t size = pln_matrix_rows(tensor) * row_width(tensor);
    if (size == 0 || !(view->interleaved_head || view->file_rows || view->transposed ||
                       view->matrices || view->transpose_of))
        return pln_read_in_file_order(tensor, first, count, rows);

    pln_status status = PLN_OK;
    for (int64_t done = 0, run; status == PLN_OK && done < count; done += run) {
        int64_t within = (first + done) % size;
        run = pln_min(count - done, size - within);
        pln_weight_rows target = pln_skip_elements(rows, &tensor->info.encoding, done);
        status = read_within_matrix(tensor, (first + done) / size, within, run, &target);
    }
    return status;
}

/* Room for a chunk in any encoding, and for its values. */
typedef struct chunk {
    float codes[CHUNK_ELEMENTS], values[CHUNK_ELEMENTS];
    float scales[CHUNK_ELEMENTS / 16], biases[CHUNK_ELEMENTS / 16];
    uint16_t block_scales[CHUNK_ELEMENTS / PLN_BLOCK_COLUMNS];
    uint16_t block_biases[CHUNK_ELEMENTS / PLN_BLOCK_COLUMNS];
    uint8_t zero_points[CHUNK_ELEMENTS / 16];
} chunk;

static pln_status decode_chunk(const pln_stored_tensor *tensor, const pln_encoding *encoding,
                               int64_t first, int64_t count, chunk *room, pln_dtype dtype,
                               void *values) {
    pln_weight_rows rows = {room->codes,        room->scales,      room->biases, room->block_scales,
                            room->block_biases, room->zero_points, NULL,         {0}};
    pln_status status = pln_read_elements(tensor, first, count, &rows);
    if (status != PLN_OK)
        return status;
    if (encoding->dense)
        return pln_convert(encoding->dense, room->codes, dtype, values, (size_t)count);
    status = pln_weight_decode(encoding, &rows, 1, count, room->values);
    return status == PLN_OK ? pln_convert(PLN_F32, room->values, dtype, values, (size_t)count)
                            : status;
}

static pln_status decode_chunks(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                                pln_dtype dtype, void *values) {
    pln_encoding encoding;
    PLN_TRY(pln_read_encoding(tensor, &encoding));
    chunk *room = malloc(sizeof *room);
    pln_status status = room ? PLN_OK : pln_out_of_memory();
    for (int64_t done = 0, now; status == PLN_OK && done < count; done += now) {
        now = pln_min(CHUNK_ELEMENTS, count - done);
        if (tensor->info.encoding.scale_type == PLN_SCALE_E4M3_BY_ROW) {
            int64_t size = pln_matrix_rows(tensor) * row_width(tensor);
            // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no tensor is empty
            now = pln_min(now, size - (first + done) % size);
            status = pln_read_matrix_encoding(tensor, (first + done) / size, &encoding);
        }
        if (status == PLN_OK)
            status = decode_chunk(tensor, &encoding, first + done, now, room, dtype,
                                  (char *)values + (size_t)done * pln_dtype_size(dtype));
    }
    free(room);
    return status;
}

/* Only sorted rows decode, so each of their values is then put back in the file's column. */
static pln_status decode_scattered(pln_stored_tensor sorted, const int32_t *order, int64_t first,
                                   int64_t count, pln_dtype dtype, char *values) {
    int64_t width = row_width(&sorted), start = first / width * width;
    int64_t whole = pln_round_up(first + count, width) - start;
    size_t size = pln_dtype_size(dtype);
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): no read is empty
    char *rows = malloc((size_t)whole * size);
    if (!rows)
        return pln_out_of_memory();
    sorted.column_order = order;
    pln_status status = decode_chunks(&sorted, start, whole, dtype, rows);
    for (int64_t i = 0; status == PLN_OK && i < whole; i++) {
        int64_t at = start + i - i % width + order[i % width] - first;
        if (at >= 0 && at < count)
            memcpy(values + at * size, rows + i * size, size);
    }
    free(rows);
    return status;
}

pln_status pln_decode_elements(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                               pln_dtype dtype, void *values) {
    if (tensor->info.encoding.dense == dtype)
        return pln_read_elements(tensor, first, count, &(pln_weight_rows){.codes = values});
    int32_t *order;
    PLN_TRY(pln_read_column_order(tensor, &order));
    pln_status status = order ? decode_scattered(*tensor, order, first, count, dtype, values)
                              : decode_chunks(tensor, first, count, dtype, values);
    free(order);
    return status;
}

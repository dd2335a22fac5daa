#include "formats/packing.h"

#include "common/arithmetic.h"
#include "formats/column_order.h"
#include "formats/matrix_scales.h"

#include <stdlib.h>
#include <string.h>

enum { WORD = 4, WORD_BITS = 32 };

/* Where a word of AWQ's has each of its eight rows. */
static const int AWQ_NIBBLE[8] = {0, 4, 1, 5, 2, 6, 3, 7};

static pln_status read_at(pln_file_position place, int64_t offset, void *data, int64_t size) {
    return pln_file_read_at(place.file, place.offset + (uint64_t)offset, data, (size_t)size);
}

/* Part of a matrix in the file, in memory: `width` of the `stride` bytes of some of its rows. */
typedef struct window {
    const char *data;
    int64_t stride;
    void *owned;
} window;

static pln_status read_window(pln_file_position place, int64_t start, int64_t stride, int64_t width,
                              int64_t height, window *w) {
    char *data = malloc((size_t)(width * height));
    *w = (window){data, width, data};
    if (!data)
        return pln_out_of_memory();
    if (width == stride)
        return read_at(place, start, data, width * height);
    for (int64_t i = 0; i < height; i++)
        PLN_TRY(read_at(place, start + i * stride, data + i * width, width));
    return PLN_OK;
}

static uint32_t word_at(const window *w, int64_t row, int64_t column) {
    uint32_t word;
    memcpy(&word, w->data + row * w->stride + column * WORD, WORD);
    return word;
}

/* Codes */

static void swap_bits(uint32_t *low, uint32_t *high, int shift, uint32_t mask) {
    uint32_t difference = ((*low >> shift) ^ *high) & mask;
    *high ^= difference;
    *low ^= difference << shift;
}

/* Transposes 8 x 8 nibbles, by swapping the corners of ever smaller squares. */
static void transpose_nibbles(uint32_t words[8]) {
    for (int i = 0; i < 4; i++)
        swap_bits(&words[i], &words[i + 4], 16, 0x0000ffff);
    for (int i = 0; i < 4; i++)
        swap_bits(&words[i + (i & 2)], &words[i + (i & 2) + 2], 8, 0x00ff00ff);
    for (int i = 0; i < 4; i++)
        swap_bits(&words[2 * i], &words[2 * i + 1], 4, 0x0f0f0f0f);
}

/* The window starts at the word that holds row `first`. */
static void unpack_awq(const window *w, int64_t first, int64_t count, int64_t words, char *codes) {
    int64_t skipped = first % 8;
    for (int64_t k = 0; k < words; k++) {
        for (int64_t column = 0; column * 8 < skipped + count; column++) {
            uint32_t square[8];
            for (int i = 0; i < 8; i++)
                square[i] = word_at(w, 8 * k + i, column);
            transpose_nibbles(square);
            for (int64_t i = 0, row = column * 8 - skipped; i < 8; i++, row++)
                if (row >= 0 && row < count)
                    memcpy(codes + (row * words + k) * WORD, &square[AWQ_NIBBLE[i]], WORD);
        }
    }
}

static void unpack_gptq(const window *w, int64_t count, int64_t words, char *codes) {
    enum { TILE = 16 }; /* words in a cache line */
    for (int64_t tile = 0; tile < words; tile += TILE)
        for (int64_t row = 0; row < count; row++)
            for (int64_t k = tile; k < pln_min(tile + TILE, words); k++)
                memcpy(codes + (row * words + k) * WORD, w->data + k * w->stride + row * WORD,
                       WORD);
}

static pln_status read_codes_by_column(const pln_stored_tensor *tensor, int64_t first,
                                       int64_t count, char *codes) {
    const pln_packing *p = tensor->packing;
    bool is_awq = p->codes == PLN_CODES_AWQ;
    int64_t words = p->columns * tensor->info.encoding.bits / WORD_BITS,
            rows_a_word = is_awq ? 8 : 1;
    int64_t start = first / rows_a_word * WORD, stride = p->rows / rows_a_word * WORD;
    int64_t width = pln_ceil_div(first + count, rows_a_word) * WORD - start;
    window w = {.stride = stride};
    pln_status status = PLN_OK;
    if (tensor->held_codes)
        w.data = tensor->held_codes + start;
    else
        status = read_window(tensor->data, start, stride, width, is_awq ? p->columns : words, &w);
    if (status == PLN_OK && is_awq)
        unpack_awq(&w, first, count, words, codes);
    else if (status == PLN_OK)
        unpack_gptq(&w, count, words, codes);
    free(w.owned);
    return status;
}

static void transpose_bytes(const window *w, int64_t count, int64_t columns, uint8_t *codes) {
    enum { TILE = 16 }; /* which every row's length is a multiple of */
    for (int64_t tile = 0; tile < columns; tile += TILE)
        for (int64_t row = 0; row < count; row++)
            for (int64_t k = tile; k < tile + TILE; k++)
                codes[row * columns + k] = (uint8_t)w->data[k * w->stride + row];
}

static pln_status read_transposed_codes(const pln_stored_tensor *tensor, int64_t first,
                                        int64_t count, uint8_t *codes) {
    const pln_packing *p = tensor->packing;
    pln_status status = PLN_OK;
    for (int64_t done = 0, now; status == PLN_OK && done < count; done += now) {
        int64_t row = (first + done) % p->rows, start = (first + done - row) * p->columns + row;
        now = pln_min(count - done, p->rows - row);
        window w = {.stride = p->rows};
        if (tensor->held_codes)
            w.data = tensor->held_codes + start;
        else
            status = read_window(tensor->data, start, p->rows, now, p->columns, &w);
        if (status == PLN_OK)
            transpose_bytes(&w, now, p->columns, codes + done * p->columns);
        free(w.owned);
    }
    return status;
}

static pln_status read_codes(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                             uint8_t *codes) {
    const pln_packing *p = tensor->packing;
    if (p->codes == PLN_CODES_TRANSPOSED)
        return read_transposed_codes(tensor, first, count, codes);
    if (pln_is_by_column(p))
        return read_codes_by_column(tensor, first, count, (char *)codes);
    int64_t row_bytes = p->columns * tensor->info.encoding.bits / 8;
    PLN_TRY(read_at(tensor->data, first * row_bytes, codes, count * row_bytes));
    for (int64_t i = 0; p->codes == PLN_CODES_SIGNED && i < count * row_bytes; i++)
        codes[i] ^= 0x80;
    return PLN_OK;
}

/* Scales and zero points */

/* The rows of a grid from `top` on, however the file lays them out. An entry may be a word that
 * holds several rows. */
typedef struct grid {
    window w;
    bool transposed;
    int64_t top, rows_an_entry, entry_bytes;
} grid;

static pln_status read_grid(const pln_packing *p, pln_file_position place, int64_t matrix,
                            int64_t top, int64_t end, grid *g) {
    int64_t height = pln_ceil_div(pln_ceil_div(p->rows, p->block_rows), g->rows_an_entry);
    int64_t width = pln_ceil_div(p->columns, p->block_columns), size = g->entry_bytes;
    g->transposed = pln_is_by_column(p);
    g->top = top / g->rows_an_entry;
    int64_t count = pln_ceil_div(end, g->rows_an_entry) - g->top;
    if (g->transposed)
        return read_window(place, (matrix * height * width + g->top) * size, height * size,
                           count * size, width, &g->w);
    return read_window(place, (matrix * height + g->top) * width * size, width * size, width * size,
                       count, &g->w);
}

static const char *entry_at(const grid *g, int64_t row, int64_t column) {
    row = row / g->rows_an_entry - g->top;
    return g->transposed ? g->w.data + column * g->w.stride + row * g->entry_bytes
                         : g->w.data + row * g->w.stride + column * g->entry_bytes;
}

static int zero_point_at(const pln_packing *p, int bits, const grid *zeros, int64_t row,
                         int64_t column) {
    int centre = 1 << (bits - 1), mask = (1 << bits) - 1;
    if (p->zero_layout == PLN_ZEROS_NONE)
        return centre;
    if (p->zero_layout == PLN_ZEROS_SIGNED)
        return centre + *(const int8_t *)entry_at(zeros, row, column);
    uint32_t word;
    memcpy(&word, entry_at(zeros, row, column), WORD);
    if (p->zero_layout == PLN_ZEROS_LESS_ONE) /* a zero point of 0 has borrowed from the next */
        word += UINT32_MAX / (uint32_t)mask;
    int place = (int)(row % zeros->rows_an_entry);
    return (int)(word >> (bits * (p->codes == PLN_CODES_AWQ ? AWQ_NIBBLE[place] : place))) & mask;
}

static pln_dtype dtype_of(pln_scale_type type) {
    return type == PLN_SCALE_F32 ? PLN_F32 : type == PLN_SCALE_F16 ? PLN_F16 : PLN_BF16;
}

/* What turning the grids into rows of scales and biases needs. */
typedef struct factors {
    const pln_packing *packing;
    const pln_encoding *encoding;
    grid scales, zeros;
    int64_t groups; /* in a row */
    float *values;  /* room for a row */
} factors;

static void store_scales(const factors *f, int64_t row, char *scales) {
    size_t size = (size_t)f->scales.entry_bytes;
    for (int64_t i = 0; i < f->groups; i++)
        memcpy(scales + i * size,
               entry_at(&f->scales, row, i * f->encoding->group / f->packing->block_columns), size);
}

static void store_zero_points(const factors *f, int64_t row, uint8_t *zero_points) {
    const pln_packing *p = f->packing;
    for (int64_t i = 0; i < f->groups; i++)
        zero_points[i] = (uint8_t)zero_point_at(p, f->encoding->bits, &f->zeros, row,
                                                i * f->encoding->group / p->block_columns);
}

/* Of symmetric codes, whose zero point is a power of two: the product is exact. */
static pln_status store_biases(const factors *f, const char *scales, char *biases) {
    pln_dtype dtype = dtype_of(f->encoding->scale_type);
    PLN_TRY(pln_convert(dtype, scales, PLN_F32, f->values, (size_t)f->groups));
    for (int64_t i = 0; i < f->groups; i++)
        f->values[i] *= (float)-(1 << (f->encoding->bits - 1));
    return pln_convert(PLN_F32, f->values, dtype, biases, (size_t)f->groups);
}

static pln_status check_symmetry(const factors *f, int64_t row) {
    const pln_packing *p = f->packing;
    int bits = f->encoding->bits;
    for (int64_t i = 0; p->symmetric && p->zeros.file && i * p->block_columns < p->columns; i++)
        if (zero_point_at(p, bits, &f->zeros, row, i) != 1 << (bits - 1))
            return pln_fail(PLN_ERROR_FORMAT,
                            "the config says sym, but the zero points are not all %d",
                            1 << (bits - 1));
    return PLN_OK;
}

/* Rows `first` up to `end` of one matrix, to rows `done` on of the arrays. */
static pln_status read_factors(factors *f, int64_t matrix, int64_t first, int64_t end,
                               const pln_weight_rows *rows, int64_t done) {
    const pln_packing *p = f->packing;
    int64_t top = first / p->block_rows, bottom = pln_ceil_div(end, p->block_rows);
    int64_t row_bytes = f->groups * (int64_t)pln_scale_bytes(f->encoding->scale_type);
    bool in_words = p->zero_layout != PLN_ZEROS_SIGNED;
    f->scales = (grid){.rows_an_entry = 1, .entry_bytes = (int64_t)pln_scale_bytes(p->scale_type)};
    f->zeros = (grid){.rows_an_entry = in_words ? WORD_BITS / f->encoding->bits : 1,
                      .entry_bytes = in_words ? WORD : 1};
    pln_status status = read_grid(p, p->scales, matrix, top, bottom, &f->scales);
    if (status == PLN_OK && p->zeros.file)
        status = read_grid(p, p->zeros, matrix, top, bottom, &f->zeros);
    for (int64_t row = first; status == PLN_OK && row < end; row++, done++) {
        char *scales = (char *)rows->scales + done * row_bytes;
        status = check_symmetry(f, row / p->block_rows);
        store_scales(f, row / p->block_rows, scales);
        if (f->encoding->has_zero_points)
            store_zero_points(f, row / p->block_rows, rows->zero_points + done * f->groups);
        if (status == PLN_OK && f->encoding->has_bias)
            status = store_biases(f, scales, (char *)rows->biases + done * row_bytes);
    }
    free(f->scales.w.owned);
    free(f->zeros.w.owned);
    return status;
}

pln_status pln_read_packed_rows(const pln_stored_tensor *tensor, int64_t first, int64_t count,
                                const pln_weight_rows *rows) {
    const pln_packing *p = tensor->packing;
    factors f = {p, &tensor->info.encoding, .groups = p->columns / tensor->info.encoding.group};
    PLN_TRY(read_codes(tensor, first, count, rows->codes));
    if (tensor->column_order)
        PLN_TRY(pln_sort_codes(tensor, count, rows->codes));
    f.values = malloc((size_t)f.groups * sizeof *f.values);
    pln_status status = f.values ? PLN_OK : pln_out_of_memory();
    for (int64_t done = 0, now; status == PLN_OK && done < count; done += now) {
        int64_t row = (first + done) % p->rows;
        now = pln_min(count - done, p->rows - row);
        status = read_factors(&f, (first + done) / p->rows, row, row + now, rows, done);
    }
    free(f.values);
    return status;
}

/* Whole tensors */

static int64_t matrix_count(const pln_stored_tensor *tensor) {
    return tensor->view.matrices ? tensor->info.shape.dims[0] : 1;
}

static const pln_stored_tensor *matrix_at(const pln_stored_tensor *tensor, int64_t index) {
    return tensor->view.matrices ? &tensor->view.matrices[index] : tensor;
}

static pln_status refuse_scattered(const pln_stored_tensor *matrix) {
    int32_t *order;
    PLN_TRY(pln_read_column_order(matrix, &order));
    if (!order)
        return PLN_OK;
    free(order);
    return pln_fail(PLN_ERROR_UNSUPPORTED, "g_idx puts the columns in another order, which only a "
                                           "model's dense linears support");
}

pln_status pln_read_encoding(const pln_stored_tensor *tensor, pln_encoding *encoding) {
    *encoding = tensor->info.encoding;
    for (int64_t i = 0; tensor->packing && !tensor->column_order && i < matrix_count(tensor); i++)
        PLN_TRY(refuse_scattered(matrix_at(tensor, i)));
    bool is_scaled = encoding->scale_type == PLN_SCALE_E4M3 && tensor->matrix_scales.file;
    return is_scaled ? pln_read_matrix_encoding(tensor, 0, encoding) : PLN_OK;
}

/* Each line of the file has a word for each row, or for each eight. */
static pln_status hold_rows(const pln_stored_tensor *matrix, pln_row_range rows, int64_t bytes,
                            char *codes) {
    const pln_packing *p = matrix->packing;
    if (rows.count == p->rows)
        return read_at(matrix->data, 0, codes, bytes);
    int64_t rows_a_word = p->codes == PLN_CODES_AWQ ? 8 : 1, stride = p->rows / rows_a_word * WORD;
    int64_t start = rows.first / rows_a_word * WORD;
    int64_t width = pln_ceil_div(rows.first + rows.count, rows_a_word) * WORD - start;
    for (int64_t at = start; at < bytes; at += stride)
        PLN_TRY(read_at(matrix->data, at, codes + at, width));
    return PLN_OK;
}

static pln_status hold_transposed(const pln_stored_tensor *stack, pln_row_range wanted,
                                  pln_stored_tensor **held) {
    const int64_t *dims = stack->info.shape.dims;
    int64_t bytes = stack->packing->rows * stack->packing->columns, first = wanted.first / dims[1];
    int64_t count = pln_ceil_div(wanted.first + wanted.count, dims[1]) - first;
    pln_stored_tensor *copy = *held = malloc(sizeof *copy + (size_t)(dims[0] * bytes));
    if (!copy)
        return pln_out_of_memory();
    char *codes = (char *)(copy + 1);
    *copy = *stack;
    copy->held_codes = codes;
    return read_at(stack->data, first * bytes, codes + first * bytes, count * bytes);
}

pln_status pln_hold_codes(const pln_stored_tensor *tensor, pln_row_range wanted,
                          pln_stored_tensor **held) {
    const pln_packing *p = tensor->packing;
    *held = NULL;
    if (!p || !pln_is_by_column(p))
        return PLN_OK;
    if (p->codes == PLN_CODES_TRANSPOSED)
        return hold_transposed(tensor, wanted, held);
    int64_t count = matrix_count(tensor),
            bytes = p->rows * p->columns * tensor->info.encoding.bits / 8;
    pln_stored_tensor *copies = *held =
        malloc((size_t)(count + 1) * sizeof *copies + (size_t)(count * bytes));
    if (!copies)
        return pln_out_of_memory();
    char *codes = (char *)(copies + count + 1);
    const pln_shape *shape = &tensor->info.shape;
    int64_t height = shape->dims[shape->rank - 2];
    bool is_as_stored = shape->rank == 2 && height == p->rows && !tensor->view.interleaved_head;
    pln_row_range rows = is_as_stored ? wanted : (pln_row_range){0, p->rows};
    copies[0] = *tensor;
    copies[0].held_codes = codes;
    if (tensor->view.matrices)
        copies[0].view.matrices = copies + 1;
    for (int64_t i = 0; i < count; i++) {
        copies[i + 1] = *matrix_at(tensor, i);
        copies[i + 1].held_codes = codes + i * bytes;
        if (!tensor->view.matrices ||
            (i * height < wanted.first + wanted.count && (i + 1) * height > wanted.first))
            PLN_TRY(hold_rows(&copies[i + 1], rows, bytes, codes + i * bytes));
    }
    return PLN_OK;
}

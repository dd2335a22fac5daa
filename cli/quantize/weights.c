#include "quantize/weights.h"

#include "common/arithmetic.h"
#include "quantize/grid.h"
#include "quantize/importance.h"
#include "quantize/parallel.h"
#include "quantize/rounding.h"
#include "support/try.h"

#include <math.h>
#include <stdlib.h>

enum { PIECE_ELEMENTS = 1 << 18 };

typedef struct writer {
    const quantize_plan *plan;
    const calibration *inputs;
    float **guesses; /* the importance of each tensor's columns, for where there are no inputs */
    staged_file file;
    uint64_t data_start;
} writer;

/* Rows of one matrix, which are numbered straight through a stack. */
typedef struct piece {
    const planned_tensor *tensor;
    int64_t first, rows;
} piece;

static int64_t piece_rows(const planned_tensor *t) {
    return pln_round_up(pln_ceil_div(PIECE_ELEMENTS, t->columns), GRID_ROWS);
}

static size_t piece_count(const planned_tensor *t) {
    return (size_t)(t->matrices * pln_ceil_div(t->rows, piece_rows(t)));
}

static piece find_piece(const quantize_plan *plan, size_t index) {
    const planned_tensor *t = plan->tensors;
    for (; index >= piece_count(t); t++)
        index -= piece_count(t);
    int64_t each = pln_ceil_div(t->rows, piece_rows(t));
    int64_t matrix = (int64_t)index / each, row = (int64_t)index % each * piece_rows(t);
    return (piece){t, matrix * t->rows + row, pln_min(t->rows - row, piece_rows(t))};
}

/* Writes a piece's share of the array at `offset`. */
static pln_status write_rows(const writer *w, piece p, uint64_t offset, const void *data,
                             size_t row_bytes) {
    return staged_file_write(&w->file, w->data_start + offset + (uint64_t)p.first * row_bytes, data,
                             (size_t)p.rows * row_bytes);
}

/* `room` has two floats an element: the values, and then the scales, biases and codes. */
static pln_status quantise_piece(const writer *w, piece p, float *room) {
    const planned_tensor *t = p.tensor;
    pln_dtype dtype = t->info->encoding.dense;
    size_t count = (size_t)(p.rows * t->columns);
    PLN_TRY(pln_checkpoint_read_rows(w->plan->checkpoint, t->info->name, p.first, p.rows, PLN_F32,
                                     room));
    for (size_t i = 0; i < count; i++)
        if (!isfinite(room[i]))
            return pln_fail(PLN_ERROR_FORMAT, "%s holds NaN or infinity", t->info->name);

    size_t groups = count / (size_t)t->group;
    const moments *inputs = calibration_moments(w->inputs, t, p.first / t->rows);
    rounding job = {.bits = w->plan->bits,
                    .group = t->group,
                    .dtype = dtype,
                    .inputs = inputs,
                    .importance = inputs ? inputs->importance : w->guesses[t - w->plan->tensors],
                    .rows = p.rows,
                    .columns = t->columns,
                    .values = room,
                    .scales = room + count,
                    .biases = room + count + groups,
                    .codes = (uint8_t *)(room + count + 2 * groups)};
    PLN_TRY(quantize_round(&job));
    size_t grid_bytes = (size_t)(t->columns / t->group) * pln_dtype_size(dtype);
    PLN_TRY(write_rows(w, p, t->data, job.codes, (size_t)(t->columns / 8 * job.bits)));
    PLN_TRY(write_rows(w, p, t->scales, job.scales, grid_bytes));
    return write_rows(w, p, t->biases, job.biases, grid_bytes);
}

static pln_status copy_piece(const writer *w, piece p, void *room) {
    const pln_tensor_info *info = p.tensor->info;
    PLN_TRY(pln_checkpoint_read_rows(w->plan->checkpoint, info->name, p.first, p.rows,
                                     info->encoding.dense, room));
    return write_rows(w, p, p.tensor->data, room,
                      (size_t)p.tensor->columns * pln_dtype_size(info->encoding.dense));
}

static pln_status write_piece(void *user, size_t index) {
    const writer *w = user;
    piece p = find_piece(w->plan, index);
    float *room = malloc((size_t)(p.rows * p.tensor->columns) * 2 * sizeof *room);
    if (!room)
        return pln_out_of_memory();
    pln_status status = p.tensor->group ? quantise_piece(w, p, room) : copy_piece(w, p, room);
    free(room);
    return status;
}

static pln_status guess_importance(void *user, size_t index) {
    const writer *w = user;
    const planned_tensor *t = &w->plan->tensors[index];
    return t->group ? quantize_guess_importance(w->plan->checkpoint, t, &w->guesses[index])
                    : PLN_OK;
}

static pln_status fill_file(writer *w, int threads) {
    const pln_bytes *header = &w->plan->header.text;
    uint64_t length = pln_round_up(header->size, 8);
    w->data_start = sizeof length + length;
    PLN_TRY(staged_file_write(&w->file, sizeof length, header->data, header->size));
    PLN_TRY(staged_file_write(&w->file, sizeof length + header->size, "       ",
                              length - header->size));
    size_t pieces = 0;
    for (size_t i = 0; i < w->plan->count; i++)
        pieces += piece_count(&w->plan->tensors[i]);
    PLN_TRY(quantize_in_parallel("surveying", threads, w->plan->count, guess_importance, w));
    PLN_TRY(quantize_in_parallel("quantising", threads, pieces, write_piece, w));
    /* The file's first word goes last, so that what a killed run leaves cannot pass for a model. */
    return staged_file_write(&w->file, 0, &length, sizeof length);
}

pln_status quantize_write_weights(const quantize_plan *plan, const calibration *inputs, int threads,
                                  const staged_folder *folder) {
    writer w = {.plan = plan, .inputs = inputs, .guesses = calloc(plan->count, sizeof *w.guesses)};
    if (!w.guesses)
        return pln_out_of_memory();
    pln_status status = staged_file_open(folder, "model.safetensors", &w.file);
    if (status == PLN_OK)
        status = fill_file(&w, threads);
    for (size_t i = 0; i < plan->count; i++)
        free(w.guesses[i]);
    free(w.guesses);
    return staged_file_close(&w.file, status);
}

/* A product's input, normalised and put in each form that a weight wants: f32 rows, bf16 as
 * [chunks, rows, PLN_CHUNK_COLUMNS], or int8 as [spans, rows]. For a matrix unit, int8 codes are
 * also laid out as bf16 is. */
#include <string.h>

#include "backends/cpu/linear/product.h"

/* Never by the row count or the phase: a row's bits must not depend on how it was run. */
pln_input_form pln_form_for(const pln_work *work, const pln_buffer *weight) {
    if (weight->dtype != PLN_PACKED || work->kernel->precision == PLN_EXACT)
        return PLN_FLOATS_FORM;
    const pln_encoding *encoding = &weight->weight->encoding;
    const pln_isa *isa = work->isa;
    if (encoding->dense)
        return isa->multiply_bf16 && encoding->dense == PLN_BF16 ? PLN_HALVES_FORM
                                                                 : PLN_FLOATS_FORM;
    if (encoding->code == PLN_CODE_E4M3)
        return PLN_FLOATS_FORM;
    /* An expert has too few rows to repay rounding its weight. */
    bool is_rounded = isa->rounds_weights && work->kernel->kind != PLN_KERNEL_EXPERTS;
    return is_rounded ? PLN_HALVES_FORM : PLN_SPANS_FORM;
}

char *pln_prepared_input(const pln_work *work, const pln_worker *worker) {
    if (work->product.rows > PLN_MOST_PRIVATE_ROWS)
        return pln_shared_scratch(work);
    return (char *)pln_worker_scratch(work, worker) + work->product.stride * sizeof(float);
}

void pln_load_input_row(const pln_work *work, int64_t source, float *values) {
    const pln_product_kernel *kernel = &work->kernel->product;
    int64_t depth = work->product.depth;
    pln_load_run(work->isa, kernel->x, source * depth, depth, values);
    pln_normalize(work->isa, &kernel->norm, kernel->x->dtype, source, values, depth);
    work->isa->round(kernel->input_dtype, values, depth);
}

void pln_prepare_row(const pln_work *work, const pln_worker *worker, int64_t source, int64_t row) {
    const pln_product_kernel *kernel = &work->kernel->product;
    const pln_product_shape *shape = &work->product;
    const pln_isa *isa = work->isa;
    char *input = pln_prepared_input(work, worker);
    float *values = shape->floats >= 0 ? (float *)(input + shape->floats) + row * shape->stride
                                       : pln_worker_scratch(work, worker);
    pln_load_input_row(work, source, values);
    memset(values + shape->depth, 0, (size_t)(shape->stride - shape->depth) * sizeof(float));
    if (shape->halves >= 0) {
        pln_block chunks = {values, pln_ceil_div(shape->depth, PLN_CHUNK_COLUMNS),
                            PLN_CHUNK_COLUMNS, PLN_CHUNK_COLUMNS};
        isa->narrow(&chunks, PLN_BF16,
                    (uint16_t *)(input + shape->halves) + row * PLN_CHUNK_COLUMNS,
                    pln_halves_stride(shape));
    }
    for (int64_t i = 0; shape->spans >= 0 && i * PLN_SPAN_COLUMNS < shape->depth; i++) {
        pln_int8_span *spans = (pln_int8_span *)(input + shape->spans);
        /* The next row comes from further away than this cache, and has time to. */
        int64_t bytes = PLN_SPAN_COLUMNS * pln_element_bytes(kernel->x->dtype);
        if (shape->rows > PLN_MOST_PRIVATE_ROWS)
            pln_prefetch_bytes(pln_element_at(kernel->x, (source + 1) * shape->depth), i * bytes,
                               bytes);
        isa->quantize(values + i * PLN_SPAN_COLUMNS, spans + i * shape->rows + row);
        if (shape->codes >= 0)
            isa->widen_codes(spans + i * shape->rows + row,
                             (uint16_t *)(input + shape->codes) + row * PLN_CHUNK_COLUMNS +
                                 i * PLN_SPAN_CHUNKS * pln_halves_stride(shape),
                             pln_halves_stride(shape));
    }
}

static bool is_wanted(const pln_work *work, pln_input_form form) {
    const pln_product_kernel *kernel = &work->kernel->product;
    for (int i = 0; i < kernel->part_count; i++) {
        const pln_part *part = &kernel->parts[i];
        if (pln_form_for(work, part->weight) == form ||
            (part->gate != PLN_OP_NONE && pln_form_for(work, part->up_weight) == form))
            return true;
    }
    return false;
}

/* Returns where a form of the input starts. */
static int64_t place_form(pln_product_shape *shape, int64_t row_bytes, int64_t spare_bytes) {
    int64_t start = shape->input_bytes;
    shape->input_bytes += pln_round_up(shape->rows * row_bytes + spare_bytes, 64);
    shape->row_bytes = pln_max(shape->row_bytes, row_bytes);
    return start;
}

/* With room for their stride's spare row, and for what a product may run on into. */
static int64_t place_halves(pln_product_shape *shape) {
    return place_form(shape, shape->stride * 2,
                      (shape->stride + PLN_BF16_ROWS * PLN_CHUNK_COLUMNS) * 2);
}

void pln_lay_out_input(pln_work *work, int64_t rows) {
    pln_product_shape *shape = &work->product;
    shape->rows = rows;
    shape->depth = pln_shape_columns(&work->kernel->product.x->shape);

    /* The extra cache line keeps a microtile's rows out of each other's cache sets. */
    int64_t spans = pln_ceil_div(shape->depth, PLN_SPAN_COLUMNS);
    shape->stride = spans * PLN_SPAN_COLUMNS + 2 * PLN_PADDING;
    shape->floats = shape->halves = shape->spans = shape->codes = -1;
    if (is_wanted(work, PLN_FLOATS_FORM))
        shape->floats = place_form(shape, shape->stride * 4, 0);
    if (is_wanted(work, PLN_HALVES_FORM))
        shape->halves = place_halves(shape);
    if (is_wanted(work, PLN_SPANS_FORM))
        shape->spans = place_form(shape, spans * (int64_t)sizeof(pln_int8_span), 0);
    bool has_many_rows = rows >= PLN_FEWEST_CODES_ROWS && work->kernel->kind != PLN_KERNEL_EXPERTS;
    if (shape->spans >= 0 && work->isa->multiply_codes && has_many_rows)
        shape->codes = place_halves(shape);

    work->worker_bytes = shape->stride * (int64_t)sizeof(float);
    if (rows <= PLN_MOST_PRIVATE_ROWS)
        work->worker_bytes += shape->input_bytes;
    else
        work->shared_bytes = shape->input_bytes;
}

/* A product's input, normalised and put in each form that a weight wants: f32 rows, bf16 as
 * [chunks, rows, PLN_CHUNK_COLUMNS], or int8 as [spans, rows]. */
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
    }
}

/* Returns where a form of the input starts, or -1 if no weight wants it. */
static int64_t place_form(pln_work *work, pln_input_form form, int64_t row_bytes) {
    const pln_product_kernel *kernel = &work->kernel->product;
    bool is_wanted = false;
    for (int i = 0; i < kernel->part_count; i++) {
        const pln_part *part = &kernel->parts[i];
        is_wanted |= pln_form_for(work, part->weight) == form;
        is_wanted |= part->gate != PLN_OP_NONE && pln_form_for(work, part->up_weight) == form;
    }
    if (!is_wanted)
        return -1;
    int64_t start = work->product.input_bytes;
    int64_t bytes = work->product.rows * row_bytes;
    if (form == PLN_HALVES_FORM) /* its stride's spare row, and what a product may run on into */
        bytes += row_bytes + PLN_BF16_ROWS * PLN_CHUNK_COLUMNS * 2;
    work->product.input_bytes += pln_round_up(bytes, 64);
    work->product.row_bytes = pln_max(work->product.row_bytes, row_bytes);
    return start;
}

void pln_lay_out_input(pln_work *work, int64_t rows) {
    pln_product_shape *shape = &work->product;
    shape->rows = rows;
    shape->depth = pln_shape_columns(&work->kernel->product.x->shape);

    /* The extra cache line keeps a microtile's rows out of each other's cache sets. */
    int64_t spans = pln_ceil_div(shape->depth, PLN_SPAN_COLUMNS);
    shape->stride = spans * PLN_SPAN_COLUMNS + 2 * PLN_PADDING;
    shape->floats = place_form(work, PLN_FLOATS_FORM, shape->stride * 4);
    shape->halves = place_form(work, PLN_HALVES_FORM, shape->stride * 2);
    shape->spans = place_form(work, PLN_SPANS_FORM, spans * (int64_t)sizeof(pln_int8_span));

    work->worker_bytes = shape->stride * (int64_t)sizeof(float);
    if (rows <= PLN_MOST_PRIVATE_ROWS)
        work->worker_bytes += shape->input_bytes;
    else
        work->shared_bytes = shape->input_bytes;
}

/* Products in f32. A microtile of sums stays in registers, and `a` is broadcast along rows of `b`.
 */
#ifndef PLANISH_CPU_INNER_FLOAT_PRODUCT_H
#define PLANISH_CPU_INNER_FLOAT_PRODUCT_H

#include "backends/cpu/inner/elements.h"

enum { MOST_MICROTILE_VECTORS = 4 };

/* A check of every access here would be half of the tests' time under AddressSanitizer. So wide
 * vectors have their operands checked a row at a time, and the portable kernel checks the loops. */
#if defined(__SANITIZE_ADDRESS__) && LANES > 4
#include <sanitizer/asan_interface.h>

static void check_rows(const void *start, int64_t rows, int64_t columns, int64_t stride,
                       int64_t size) {
    for (int64_t r = 0; r < rows; r++) {
        volatile char *bad =
            __asan_region_is_poisoned((char *)start + r * stride * size, (size_t)(columns * size));
        if (bad)
            (void)*bad;
    }
}

static void check_operands(const pln_float_product *p) {
    check_rows(p->a, p->sums.rows, p->depth, p->a_stride, 4);
    check_rows(p->b, p->depth, p->sums.columns, p->b_stride, pln_operand_bytes(p->b_dtype));
    check_rows(p->sums.values, p->sums.rows, p->sums.columns, p->sums.stride, 4);
}

#define CHECKED_BY_ROWS __attribute__((no_sanitize("address", "undefined")))
#else
#define CHECKED_BY_ROWS
#define check_operands(p) (void)(p)
#endif

CHECKED_BY_ROWS PLN_ALWAYS_INLINE void multiply_microtile(const pln_float_product *p,
                                                          pln_dtype dtype, int64_t row,
                                                          int64_t column, int rows, int vectors) {
    int64_t size = pln_operand_bytes(dtype), a_stride = p->a_stride, b_step = p->b_stride * size;
    int64_t sums_stride = p->sums.stride;
    /* Whatever order the microtiles read b in, they prefetch its like from start to end. */
    intptr_t ahead = p->ahead + column * p->depth * size;
    bool bypasses_cache = rows <= 2 && p->bypasses_cache;
    const float *a = p->a + row * a_stride;
    const char *start = p->b, *b = start + column * size;
    float *target = p->sums.values + row * sums_stride + column;
    floats sums[FLOAT_ROWS][MOST_MICROTILE_VECTORS], weights[MOST_MICROTILE_VECTORS];
    PLN_ALWAYS_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i / vectors][i % vectors] =
            load(target + i / vectors * sums_stride + i % vectors * LANES);
    for (int64_t k = 0, depth = p->depth; k < depth; k++) {
        PLN_ALWAYS_UNROLL
        for (int v = 0; v < vectors; v++) {
            if (v * LANES * size % 64 == 0)
                pln_prefetch(start, ahead + (k * vectors + v) * LANES * size, bypasses_cache);
            const char *at = b + k * b_step + v * LANES * size;
            weights[v] =
                dtype == PLN_SIGNED_BYTES ? to_floats(load_signed_bytes(at)) : load_as(dtype, at);
        }
        PLN_ALWAYS_UNROLL
        for (int r = 0; r < rows; r++) {
            floats x = splat(a[r * a_stride + k]);
            PLN_ALWAYS_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[r][v] = multiply_add(x, weights[v], sums[r][v]);
        }
    }
    PLN_ALWAYS_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        store(target + i / vectors * sums_stride + i % vectors * LANES,
              sums[i / vectors][i % vectors]);
}

/* Takes rows from `row` on, `rows` at a time, and returns the first that is left over. */
PLN_ALWAYS_INLINE int64_t multiply_row_tiles(const pln_float_product *p, pln_dtype dtype,
                                             int64_t row, int rows) {
    for (; row + rows <= p->sums.rows; row += rows) {
        int64_t column = 0, columns = p->sums.columns;
        for (; rows <= FLOAT_ROWS / 2 && column + 4 * LANES <= columns; column += 4 * LANES)
            multiply_microtile(p, dtype, row, column, rows, 4);
        for (; column + 2 * LANES <= columns; column += 2 * LANES)
            multiply_microtile(p, dtype, row, column, rows, 2);
        if (2 * LANES > PLN_PADDING && column < columns)
            multiply_microtile(p, dtype, row, column, rows, 1);
    }
    return row;
}

PLN_ALWAYS_INLINE void multiply_as(const pln_float_product *p, pln_dtype dtype) {
    int64_t row = multiply_row_tiles(p, dtype, 0, FLOAT_ROWS);
    row = multiply_row_tiles(p, dtype, row, 4);
    row = multiply_row_tiles(p, dtype, row, 2);
    multiply_row_tiles(p, dtype, row, 1);
}

CHECKED_BY_ROWS static void multiply_floats(const pln_float_product *product) {
    check_operands(product);
#define MULTIPLY_AS(constant) multiply_as(product, constant)
    if (product->b_dtype == PLN_SIGNED_BYTES) {
        MULTIPLY_AS(PLN_SIGNED_BYTES);
    } else {
        FOR_DTYPE(product->b_dtype, MULTIPLY_AS)
    }
}

#endif

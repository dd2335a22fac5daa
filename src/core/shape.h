/* Arithmetic on shapes. All but pln_shape_check expect shapes that have passed it. */
#ifndef PLANISH_CORE_SHAPE_H
#define PLANISH_CORE_SHAPE_H

#include "core/op.h"

/* No tensor has more elements, so byte counts, and sums of many, stay clear of overflow. */
#define PLN_MAX_ELEMENTS (INT64_C(1) << 48)

enum { PLN_MAX_HEAD_SIZE = 512, PLN_MAX_STATE_SIZE = 256, PLN_MAX_TAPS = 8 };
enum { PLN_MAX_EXPERTS = 1024, PLN_MAX_CHOICES = 32, PLN_MAX_GROUPS = 32 };

/* Wants a rank of 1 to PLN_MAX_RANK and positive sizes. The message starts with `what`. */
pln_status pln_shape_check(const char *what, const pln_shape *shape);

bool pln_shape_equal(const pln_shape *a, const pln_shape *b);

/* "[4, 512]", as in pln_fail(..., "%s", pln_shape_text(&shape).text). */
typedef struct pln_shape_string {
    char text[PLN_MAX_RANK * 22 + 3];
} pln_shape_string;

pln_shape_string pln_shape_text(const pln_shape *shape);

/* The product of the sizes of axes `from` to `to` - 1. */
static inline int64_t pln_shape_span(const pln_shape *shape, int from, int to) {
    int64_t count = 1;
    for (int axis = from; axis < to; axis++)
        count *= shape->dims[axis];
    return count;
}

static inline int64_t pln_shape_elements(const pln_shape *shape) {
    return pln_shape_span(shape, 0, shape->rank);
}

/* A shape seen as [rows, columns], where the columns are its last axis. */
static inline int64_t pln_shape_rows(const pln_shape *shape) {
    return pln_shape_span(shape, 0, shape->rank - 1);
}

static inline int64_t pln_shape_columns(const pln_shape *shape) {
    return shape->dims[shape->rank - 1];
}

/* 0 for a packed buffer. */
static inline size_t pln_buffer_bytes(const pln_buffer *buffer) {
    return (size_t)pln_shape_elements(&buffer->shape) * pln_dtype_size(buffer->dtype);
}

/* A buffer's elements, on a device whose addresses are host pointers. */
static inline void *pln_buffer_data(const pln_buffer *buffer) {
    return (void *)(uintptr_t)buffer->address;
}

static inline bool pln_dtype_is_float(pln_dtype dtype) {
    return dtype == PLN_F32 || dtype == PLN_F16 || dtype == PLN_BF16;
}

#endif

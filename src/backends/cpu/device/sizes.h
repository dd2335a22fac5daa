/* Arithmetic on sizes and addresses. */
#ifndef PLANISH_CPU_SIZES_H
#define PLANISH_CPU_SIZES_H

#include "common/arithmetic.h"
#include "core/shape.h"

static inline char *pln_pointer(pln_address address) {
    return (char *)(uintptr_t)address;
}

/* pln_dtype_size, where a call would cost too much. */
static inline int64_t pln_element_bytes(pln_dtype dtype) {
    return dtype == PLN_F16 || dtype == PLN_BF16 ? 2 : 4;
}

static inline void *pln_element_at(const pln_buffer *buffer, int64_t index) {
    return pln_pointer(buffer->address) + index * pln_element_bytes(buffer->dtype);
}

static inline const int32_t *pln_i32s(const pln_buffer *buffer) {
    return pln_buffer_data(buffer);
}

#endif

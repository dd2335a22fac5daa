/* What the files that define ops share. Each file holds a group of ops whole: their checks, their
 * references, their rows of the op table and their public builders. References sum in double, so
 * that they can judge f32 kernels. */
#ifndef PLANISH_OPS_DEFINE_H
#define PLANISH_OPS_DEFINE_H

#include <inttypes.h>
#include <math.h>

#include "common/arithmetic.h"
#include "core/arguments.h"
#include "core/half.h"
#include "core/shape.h"
#include "ops/record.h"

/* Each group's rows, which end with one of zeros. */
extern const pln_op_info pln_elementwise_ops[], pln_norm_ops[], pln_product_ops[], pln_rope_ops[],
    pln_attention_ops[], pln_recurrent_ops[], pln_experts_ops[], pln_layout_ops[],
    pln_reduction_ops[], pln_selection_ops[], pln_sampling_ops[], pln_transform_ops[],
    pln_custom_ops[], pln_collective_ops[], pln_fetch_ops[];

/* NULL if the group lacks the op. */
const pln_op_info *pln_find_op(const pln_op_info *rows, pln_op op);

/* The body of a builder. The rest of the arguments fill in a pln_op_request. */
#define PLN_RECORD(g, rows, op, ...)                                                               \
    pln_record(g, pln_find_op(rows, op), &(pln_op_request){__VA_ARGS__})
#define PLN_OPTIONS_TAIL(options)                                                                  \
    .reserved = (options).reserved, .reserved_bytes = sizeof(options).reserved
#define PLN_ROWS_TAIL(rows)                                                                        \
    .rows_reserved = (rows).reserved, .rows_reserved_bytes = sizeof(rows).reserved

/* Operands, in a row. */
// clang-format off
#define PLN_FLOATS(name) {name, PLN_OPERAND_FLOAT, .is_optional = false}
#define PLN_OPTIONAL_FLOATS(name) {name, PLN_OPERAND_FLOAT, .is_optional = true}
#define PLN_F32S(name) {name, PLN_OPERAND_F32, .is_optional = false}
#define PLN_OPTIONAL_F32S(name) {name, PLN_OPERAND_F32, .is_optional = true}
#define PLN_INTEGERS(name) {name, PLN_OPERAND_I32, .is_optional = false}
#define PLN_OPTIONAL_INTEGERS(name) {name, PLN_OPERAND_I32, .is_optional = true}
#define PLN_PLAIN(name) {name, PLN_OPERAND_PLAIN, .is_optional = false}
#define PLN_WEIGHT(name) {name, PLN_OPERAND_WEIGHT, .is_optional = false}
#define PLN_PACKED_WEIGHT(name) {name, PLN_OPERAND_PACKED, .is_optional = false}
// clang-format on

/* Checks. Their messages leave out the op's name, which the graph adds. */

/* An operand that was left out passes. */
pln_status pln_expect_shape(const char *name, const pln_buffer *operand, pln_shape shape);

/* `pattern` names the axes, as in "[rows, heads, size]". */
pln_status pln_expect_rank(const char *name, const pln_buffer *operand, int rank,
                           const char *pattern);
pln_status pln_expect_range(const char *name, int64_t value, int64_t least, int64_t most);
pln_status pln_expect_finite(const char *name, float value);
pln_status pln_expect_not_negative(const char *name, float value);

/* Makes params.axis an axis of the first operand, counted from the front. */
pln_status pln_resolve_axis(pln_draft *draft);

/* False if the shapes do not broadcast. */
bool pln_broadcast_shapes(const pln_shape *a, const pln_shape *b, pln_shape *result);

/* Gives the result the first operand's dtype and shape. */
pln_status pln_infer_same(pln_draft *draft);

/* References */

/* A unit for each row of the first input, or of the first output; or one for all. */
int64_t pln_input_rows(const pln_call *call);
int64_t pln_output_rows(const pln_call *call);
int64_t pln_one_unit(const pln_call *call);

/* False, with the fault recorded, unless 0 <= index < limit. */
bool pln_check_index(const pln_workspace *workspace, pln_fault_kind kind, int32_t index,
                     int64_t limit);

static inline float pln_get(const pln_buffer *buffer, int64_t index) {
    return pln_load(buffer->dtype, pln_buffer_data(buffer), index);
}

static inline void pln_set(const pln_buffer *buffer, int64_t index, double value) {
    pln_store(buffer->dtype, pln_buffer_data(buffer), index, (float)value);
}

static inline int32_t *pln_integers(const pln_buffer *buffer) {
    return pln_buffer_data(buffer);
}

static inline char *pln_element_at(const pln_buffer *buffer, int64_t index) {
    return (char *)pln_buffer_data(buffer) + (size_t)index * pln_dtype_size(buffer->dtype);
}

/* Moves elements of one dtype, bit for bit. They may be in place already. */
static inline void pln_move(const pln_buffer *target, int64_t to, const pln_buffer *source,
                            int64_t from, int64_t count) {
    memmove(pln_element_at(target, to), pln_element_at(source, from),
            (size_t)count * pln_dtype_size(source->dtype));
}

static inline void pln_clear(const pln_buffer *buffer, int64_t start, int64_t count) {
    memset(pln_element_at(buffer, start), 0, (size_t)count * pln_dtype_size(buffer->dtype));
}

static inline void pln_get_floats(const pln_buffer *buffer, int64_t start, int64_t count,
                                  float *values) {
    (void)pln_convert(buffer->dtype, pln_element_at(buffer, start), PLN_F32, values, (size_t)count);
}

double pln_dot(const float *a, const float *b, int64_t count);

/* One row of a dense or packed weight. */
void pln_weight_row(const pln_buffer *weight, int64_t row, float *values);

#endif

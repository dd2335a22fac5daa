#include "ops/define.h"

const pln_op_info *pln_find_op(const pln_op_info *rows, pln_op op) {
    while (rows->op != PLN_OP_NONE && rows->op != op)
        rows++;
    return rows->op != PLN_OP_NONE ? rows : NULL;
}

pln_status pln_expect_shape(const char *name, const pln_buffer *operand, pln_shape shape) {
    if (!operand || pln_shape_equal(&operand->shape, &shape))
        return PLN_OK;
    return PLN_REFUSE("%s has shape %s, expected %s", name, pln_shape_text(&operand->shape).text,
                      pln_shape_text(&shape).text);
}

pln_status pln_expect_rank(const char *name, const pln_buffer *operand, int rank,
                           const char *pattern) {
    if (operand->shape.rank == rank)
        return PLN_OK;
    return PLN_REFUSE("%s has shape %s, expected %s", name, pln_shape_text(&operand->shape).text,
                      pattern);
}

pln_status pln_expect_range(const char *name, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most)
        return PLN_OK;
    return PLN_REFUSE("%s is %" PRId64 ", expected %" PRId64 " to %" PRId64, name, value, least,
                      most);
}

pln_status pln_expect_finite(const char *name, float value) {
    if (isfinite(value))
        return PLN_OK;
    return PLN_REFUSE("%s is %s, expected a finite number", name,
                      isnan(value) ? "NaN" : "infinite");
}

pln_status pln_expect_not_negative(const char *name, float value) {
    if (value < 0)
        return PLN_REFUSE("%s is negative, expected zero or more", name);
    return pln_expect_finite(name, value);
}

pln_status pln_resolve_axis(pln_draft *draft) {
    int rank = draft->inputs[0]->shape.rank;
    pln_status status = pln_expect_range("axis", draft->params.axis, -rank, rank - 1);
    if (status == PLN_OK && draft->params.axis < 0)
        draft->params.axis += rank;
    return status;
}

bool pln_broadcast_shapes(const pln_shape *a, const pln_shape *b, pln_shape *result) {
    const pln_shape *shorter = a->rank < b->rank ? a : b;
    *result = a->rank < b->rank ? *b : *a;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t *size = &result->dims[result->rank - shorter->rank + axis];
        if (*size == 1)
            *size = shorter->dims[axis];
        else if (shorter->dims[axis] != 1 && shorter->dims[axis] != *size)
            return false;
    }
    return true;
}

pln_status pln_infer_same(pln_draft *draft) {
    draft->outputs[0] =
        (pln_buffer){.dtype = draft->inputs[0]->dtype, .shape = draft->inputs[0]->shape};
    return PLN_OK;
}

int64_t pln_input_rows(const pln_call *call) {
    return pln_shape_rows(&call->inputs[0]->shape);
}

int64_t pln_output_rows(const pln_call *call) {
    return pln_shape_rows(&call->outputs[0]->shape);
}

int64_t pln_one_unit(const pln_call *call) {
    (void)call;
    return 1;
}

int64_t pln_broadcast_row(const pln_shape *whole, const pln_shape *operand, int64_t row) {
    int64_t start = 0, stride = pln_shape_columns(operand);
    for (int back = 2; back <= operand->rank; back++) {
        int64_t size = whole->dims[whole->rank - back], own = operand->dims[operand->rank - back];
        if (own > 1)
            start += row % size * stride;
        row /= size;
        stride *= own;
    }
    return start;
}

bool pln_check_index(const pln_workspace *workspace, pln_fault_kind kind, int32_t index,
                     int64_t limit) {
    if (index >= 0 && index < limit)
        return true;
    if (workspace->fault->kind == PLN_FAULT_NONE)
        *workspace->fault = (pln_fault){kind, index, limit};
    return false;
}

/* Four sums, so that each addition need not wait for the one before. */
double pln_dot(const float *a, const float *b, int64_t count) {
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += (double)a[i + lane] * b[i + lane];
    }
    for (; i < count; i++)
        sums[0] += (double)a[i] * b[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Judging a trial by the reference's. */
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct report {
    char *text;
    size_t size;
} report;

PLN_PRINTF(2) static bool differs(report problem, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(problem.text, problem.size, format, arguments);
    va_end(arguments);
    return false;
}

static const unsigned char *elements(const guarded_tensor *tensor) {
    return tensor->result + tensor->offset;
}

static double value_at(const guarded_tensor *tensor, int64_t index) {
    pln_dtype dtype = pln_tensor_dtype(tensor->view);
    const unsigned char *element = elements(tensor) + (size_t)index * pln_dtype_size(dtype);
    if (dtype == PLN_I32) {
        int32_t integer;
        memcpy(&integer, element, sizeof integer);
        return integer;
    }
    float value = 0;
    (void)pln_convert(dtype, element, PLN_F32, &value, 1);
    return value;
}

static double allowance(tolerance allowed, pln_dtype dtype, double want) {
    if (allowed.absolute == 0 && allowed.relative == 0)
        return 0;
    double step = dtype == PLN_F16    ? fmax(fabs(want) * 0x1p-10, 0x1p-24)
                  : dtype == PLN_BF16 ? fmax(fabs(want) * 0x1p-7, 0x1p-133)
                                      : 0;
    return allowed.absolute + allowed.relative * fabs(want) + step;
}

static bool values_match(const guarded_tensor *got, const guarded_tensor *want, int number,
                         report problem) {
    pln_dtype dtype = pln_tensor_dtype(got->view);
    pln_shape shape = pln_tensor_shape(got->view);
    size_t size = pln_dtype_size(dtype);
    int64_t count = elements_of(shape), wrong = 0, first = 0;
    double worst = 0;
    for (int64_t i = 0; i < count; i++) {
        if (memcmp(elements(got) + i * size, elements(want) + i * size, size) == 0)
            continue;
        double a = value_at(got, i), b = value_at(want, i),
               most = allowance(got->allowed, dtype, b);
        if (isnan(a) && isnan(b) && !got->allowed.keeps_payloads)
            continue;
        if (most > 0 && isfinite(b) && fabs(a - b) <= most)
            continue;
        first = wrong++ ? first : i;
        worst = fmax(worst, fabs(a - b));
    }
    if (wrong == 0)
        return true;
    int64_t columns = shape.dims[shape.rank - 1];
    double expected = value_at(want, first);
    return differs(problem,
                   "output %d: %" PRId64 "/%" PRId64 " off by up to %.2g; [%" PRId64 ",%" PRId64
                   "] got %.8g want %.8g +-%.2g",
                   number, wrong, count, worst, first / columns, first % columns,
                   value_at(got, first), expected, allowance(got->allowed, dtype, expected));
}

/* Inputs and guards must be as they were. */
static bool is_intact(const guarded_tensor *tensor, report problem) {
    size_t size = pln_tensor_bytes(tensor->whole), bytes = pln_tensor_bytes(tensor->view);
    if (tensor->is_output)
        memcpy(tensor->image + tensor->offset, elements(tensor), bytes);
    if (memcmp(tensor->image, tensor->result, size) == 0)
        return true;
    size_t at = 0;
    while (tensor->image[at] == tensor->result[at])
        at++;
    return differs(problem, "stray write at byte %td of an %s of %zu",
                   (ptrdiff_t)at - (ptrdiff_t)tensor->offset,
                   tensor->is_output ? "output" : "input", bytes);
}

static bool matches_twin(const trial *t, const guarded_tensor *tensor, int number, report problem) {
    if (tensor->twin < 0 ||
        memcmp(elements(tensor), elements(&t->tensors[tensor->twin]) + tensor->twin_offset,
               pln_tensor_bytes(tensor->view)) == 0)
        return true;
    return differs(problem, "output %d: its bits depend on the other rows", number);
}

static bool ended_well(const trial *got, const trial *want, report problem) {
    if (want->fault ? want->status == PLN_OK || !strstr(want->message, want->fault)
                    : want->status != PLN_OK)
        return differs(problem, "the reference gave \"%s\"", want->message);
    if (got->status != want->status || strcmp(got->message, want->message) != 0)
        return differs(problem, "%s", got->status ? got->message : "the run did not fail");
    return true;
}

bool trial_matches(const trial *got, const trial *want, char *problem, size_t size) {
    report out = {problem, size};
    if (!ended_well(got, want, out))
        return false;
    int number = 0;
    for (int i = 0; i < got->tensor_count; i++) {
        const guarded_tensor *tensor = &got->tensors[i];
        if (!is_intact(tensor, out))
            return false;
        if (!tensor->is_output || tensor->allowed.is_unchecked)
            continue;
        if (!values_match(tensor, &want->tensors[i], number, out) ||
            !matches_twin(got, tensor, number, out))
            return false;
        number++;
    }
    return true;
}

#include <stdlib.h>

#include "core/arguments.h"
#include "core/half.h"
#include "core/shape.h"

const char *pln_version(void) {
    return PLN_VERSION_TEXT;
}

int pln_version_number(void) {
    return PLN_VERSION_NUMBER;
}

void pln_free(void *result) {
    free(result);
}

size_t pln_dtype_size(pln_dtype dtype) {
    if (dtype == PLN_F32 || dtype == PLN_I32)
        return 4;
    return dtype == PLN_F16 || dtype == PLN_BF16 ? 2 : 0;
}

const char *pln_dtype_name(pln_dtype dtype) {
    static const char *const names[] = {"invalid", "f32", "f16", "bf16", "i32", "packed"};
    return names[(unsigned)dtype <= PLN_PACKED ? dtype : PLN_NO_DTYPE];
}

/* Inlined with constant dtypes, so that each pair gets a loop without branches on them. */
static inline __attribute__((always_inline)) void
convert(pln_dtype from, const void *source, pln_dtype to, void *target, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        pln_store(to, target, i, pln_load(from, source, i));
}

pln_status pln_convert(pln_dtype from, const void *source, pln_dtype to, void *target,
                       size_t count) {
    if (!pln_dtype_is_float(from) || !pln_dtype_is_float(to))
        return PLN_REFUSE("convert: from %s to %s, expected f32, f16 or bf16", pln_dtype_name(from),
                          pln_dtype_name(to));
    if (count == 0)
        return PLN_OK;
    if (!source || !target)
        return pln_fail_null("convert", source ? "target" : "source");
    if (count > (size_t)PLN_MAX_ELEMENTS)
        return PLN_REFUSE("convert: count %zu is too large", count);

    if (from == to)
        memcpy(target, source, count * pln_dtype_size(from));
    else if (from == PLN_BF16 && to == PLN_F32)
        convert(PLN_BF16, source, PLN_F32, target, (int64_t)count);
    else if (from == PLN_F32 && to == PLN_BF16)
        convert(PLN_F32, source, PLN_BF16, target, (int64_t)count);
    else
        convert(from, source, to, target, (int64_t)count);
    return PLN_OK;
}

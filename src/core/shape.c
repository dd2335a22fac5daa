#include "core/shape.h"

#include <inttypes.h>
#include <stdio.h>

pln_status pln_shape_check(const char *what, const pln_shape *shape) {
    if (shape->rank < 1 || shape->rank > PLN_MAX_RANK)
        return pln_fail(PLN_ERROR_ARGUMENT, "%s has rank %d, expected 1 to %d", what, shape->rank,
                        PLN_MAX_RANK);
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 1)
            return pln_fail(PLN_ERROR_ARGUMENT, "%s has shape %s, expected positive sizes", what,
                            pln_shape_text(shape).text);
        if (shape->dims[axis] > PLN_MAX_ELEMENTS / count)
            return pln_fail(PLN_ERROR_ARGUMENT, "%s has shape %s, expected at most 2^48 elements",
                            what, pln_shape_text(shape).text);
        count *= shape->dims[axis];
    }
    return PLN_OK;
}

bool pln_shape_equal(const pln_shape *a, const pln_shape *b) {
    if (a->rank != b->rank)
        return false;
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->dims[axis] != b->dims[axis])
            return false;
    }
    return true;
}

pln_shape_string pln_shape_text(const pln_shape *shape) {
    pln_shape_string string = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank && axis < PLN_MAX_RANK; axis++)
        length += (size_t)snprintf(string.text + length, sizeof string.text - length, "%s%" PRId64,
                                   axis ? ", " : "", shape->dims[axis]);
    string.text[length] = ']';
    return string;
}

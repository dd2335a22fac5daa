/* The taps of a bilinear resize. */
#ifndef PLANISH_OPS_TENT_H
#define PLANISH_OPS_TENT_H

#include <math.h>

#include "core/op.h"

/* The sources that one output index draws on along an axis: a triangle around `centre`. */
typedef struct pln_tent {
    double centre, radius;
    int64_t first, last;
} pln_tent;

static inline pln_tent pln_tent_at(const pln_call *call, int axis, int64_t index) {
    double from = (double)call->inputs[0]->shape.dims[axis];
    double to = (double)call->outputs[0]->shape.dims[axis];
    pln_tent t = {.centre = ((double)index + 0.5) * from / to - 0.5, .radius = fmax(1, from / to)};
    if (call->params.align_corners)
        t = (pln_tent){.centre = to > 1 ? (double)index * (from - 1) / (to - 1) : 0, .radius = 1};
    t.first = (int64_t)fmax(0, floor(t.centre - t.radius));
    t.last = (int64_t)fmin(from - 1, ceil(t.centre + t.radius));
    return t;
}

static inline double pln_tent_weight(const pln_tent *t, int64_t source) {
    return fmax(0, 1 - fabs((double)source - t->centre) / t->radius);
}

#endif

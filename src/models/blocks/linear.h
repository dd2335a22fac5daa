/* The smallest pieces of a decoder's maths. Every value is f32: the compiler decides what may be
 * rounded. */
#ifndef PLANISH_MODELS_LINEAR_H
#define PLANISH_MODELS_LINEAR_H

#include "models/blocks/gather.h"
#include "models/blocks/plan.h"

/* x times the weight, plus the bias and whatever adapters add. Where the table says so, it
 * gathers the ranks' parts of x, or of the result. */
pln_value pln_project(const pln_pass *pass, pln_value x, pln_projection projection);

/* RMS norm times the weight, and times one plus the weight. */
static inline pln_value pln_rms(const pln_pass *pass, pln_value x, pln_tensor *weight, float eps) {
    return pln_rms_norm(pass->g, x, pln_input(pass->g, weight), eps, NULL);
}

static inline pln_value pln_rms_one_plus(const pln_pass *pass, pln_value x, pln_tensor *weight,
                                         float eps) {
    return pln_rms_norm(pass->g, x, pln_input(pass->g, weight), eps,
                        &(pln_norm_options){.one_plus_weight = true});
}

#endif

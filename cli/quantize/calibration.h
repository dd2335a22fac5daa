/* Runs the source model on a text, and gathers the moments of what each matrix multiplies. */
#ifndef PLANISH_CLI_QUANTIZE_CALIBRATION_H
#define PLANISH_CLI_QUANTIZE_CALIBRATION_H

#include "quantize/moments.h"
#include "quantize/plan.h"
#include "quantize/samples.h"

typedef struct calibration calibration;

/* The plan must outlive the result. Free that whatever this returns. */
pln_status calibration_run(const char *source, const quantize_plan *plan, const samples *text,
                           int threads, calibration **result);
void calibration_free(calibration *c);

/* The factored moments for one matrix of a tensor. NULL if `c` is, or if the text never reached the
 * matrix, as it does not reach embeddings that are only looked up. */
const moments *calibration_moments(const calibration *c, const planned_tensor *tensor,
                                   int64_t matrix);

#endif

/* Which of a matrix's columns matter most, guessed from its weights alone.
 *
 * A few of a layer's inputs are tens of times the rest, so an error in their columns costs hundreds
 * of times as much. Training leaves those columns small: that is how they can be told without
 * running the model. */
#ifndef PLANISH_CLI_QUANTIZE_IMPORTANCE_H
#define PLANISH_CLI_QUANTIZE_IMPORTANCE_H

#include "quantize/plan.h"

/* Gives a factor on each column's squared error, which the caller frees. */
pln_status quantize_guess_importance(const pln_checkpoint *checkpoint, const planned_tensor *tensor,
                                     float **importance);

#endif

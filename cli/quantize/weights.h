/* Writes model.safetensors. Its header is laid out first, so that threads can each take a few rows,
 * quantise them and write them straight to their place. */
#ifndef PLANISH_CLI_QUANTIZE_WEIGHTS_H
#define PLANISH_CLI_QUANTIZE_WEIGHTS_H

#include "quantize/calibration.h"
#include "quantize/folder.h"

/* `inputs` may be NULL. */
pln_status quantize_write_weights(const quantize_plan *plan, const calibration *inputs, int threads,
                                  const staged_folder *folder);

#endif

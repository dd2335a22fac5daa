/* How far a quantised model's predictions are from its source's. */
#ifndef PLANISH_CLI_QUANTIZE_DIVERGENCE_H
#define PLANISH_CLI_QUANTIZE_DIVERGENCE_H

#include "quantize/samples.h"

/* Runs both in f32, and says the mean KL divergence of the next token's distribution: over `text`,
 * or if that is empty over what the source itself writes. */
pln_status quantize_report_divergence(pln_device *device, const char *source, const char *result,
                                      const samples *text);

#endif

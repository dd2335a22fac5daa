/* Running an encoder over many lists of tokens. */
#ifndef PLANISH_ENGINE_EMBED_BATCHES_H
#define PLANISH_ENGINE_EMBED_BATCHES_H

#include "engine/embed/encoder.h"
#include "engine/embed/windows.h"

/* Gives each window's result, not normalised, in `results` [windows, width]. */
pln_status pln_run_in_batches(pln_encoder *encoder, const pln_windows *windows, float *results);

/* Frees the batches from index `first` on. */
void pln_drop_batches(pln_encoder *encoder, int first);

#endif

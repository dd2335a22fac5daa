/* Telling whether ranks have the same files, without reading much of them. Each call adds to
 * `digest` the config, the headers, and each tensor's first row: a fine-tuned model has the headers
 * of its base. */
#ifndef PLANISH_ENGINE_FINGERPRINT_H
#define PLANISH_ENGINE_FINGERPRINT_H

#include <planish/checkpoint.h>
#include <planish/model.h>

#include "support/siphash.h"

pln_status pln_fingerprint_checkpoint(const pln_checkpoint *checkpoint, pln_digest *digest);

/* Of all that the options name, with their names. */
pln_status pln_fingerprint_adapters(const pln_model_options *options, pln_digest *digest);

#endif

/* A GGUF model keeps its vision tower in a file of its own, which llama.cpp calls the projector. */
#ifndef PLANISH_MODELS_PROJECTOR_H
#define PLANISH_MODELS_PROJECTOR_H

#include "models/family.h"

/* Opens the mmproj file that lies beside a GGUF model and belongs to it. The tensors get Hugging
 * Face's names. The config gets a vision_config, and an
 * image_processor with what the processor's file would hold. Free *projector whatever this returns.
 */
pln_status pln_open_projector(const pln_checkpoint *model, const pln_family *family,
                              pln_checkpoint **projector);

/* For a kind's translation */

const char *pln_projector_type(const pln_checkpoint *projector);
pln_status pln_add_object(pln_json *config, const char *key, pln_json **object);

/* The number between a prefix and the next dot, with *rest after that dot; or -1. */
int pln_number_after(const char *name, const char *prefix, const char **rest);

#endif

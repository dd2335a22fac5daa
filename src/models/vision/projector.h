/* A GGUF model keeps its vision tower in a file of its own, which llama.cpp calls the projector. */
#ifndef PLANISH_MODELS_PROJECTOR_H
#define PLANISH_MODELS_PROJECTOR_H

#include "models/family.h"

/* Opens the mmproj file that lies beside a GGUF model and belongs to it. The tensors get Hugging
 * Face's names, but for a patch weight for each frame. The config gets a vision_config, and an
 * image_processor with what the processor's file would hold. Free *projector whatever this returns.
 */
pln_status pln_open_projector(const pln_checkpoint *model, const pln_family *family,
                              pln_checkpoint **projector);

#endif

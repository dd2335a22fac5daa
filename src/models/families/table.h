/* Finding the family of a checkpoint. */
#ifndef PLANISH_MODELS_TABLE_H
#define PLANISH_MODELS_TABLE_H

#include "models/encoder_family.h"
#include "models/family.h"

/* Both give NULL, and set no error, if there is none. */
const pln_family *pln_family_of_config(const pln_json *config);
const pln_family *pln_family_of_architecture(const char *architecture);

/* The same, or an error that lists what is supported. */
pln_status pln_find_family(const pln_checkpoint *checkpoint, const pln_family **family);

/* NULL if the config's model_type is no encoder's. */
const pln_encoder_family *pln_find_encoder_family(const pln_checkpoint *checkpoint);

/* The error for such a checkpoint, which lists the types that embed, or that classify. */
pln_status pln_refuse_as_encoder(const pln_checkpoint *checkpoint, bool classifies);

/* Gives an encoder's GGUF file Hugging Face's names and config, and leaves any other alone. */
pln_status pln_translate_encoder(pln_checkpoint *checkpoint, const char *architecture);

#endif

#ifndef PLANISH_MODELS_BERT_GGUF_H
#define PLANISH_MODELS_BERT_GGUF_H

#include <planish/checkpoint.h>

/* Gives a GGUF file of the architecture "bert" Hugging Face's names and config. */
pln_status pln_bert_from_gguf(pln_checkpoint *checkpoint);

#endif

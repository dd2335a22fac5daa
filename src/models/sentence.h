/* What sentence-transformers does around an encoder, from the files that it saves beside one. */
#ifndef PLANISH_MODELS_SENTENCE_H
#define PLANISH_MODELS_SENTENCE_H

#include <planish/embedder.h>

#include "support/bytes.h"

typedef struct pln_sentence_settings {
    pln_pooling pooling; /* PLN_POOLING_DEFAULT if the checkpoint names none */
    bool normalized, lowercase;
    int max_tokens;   /* INT32_MAX if the checkpoint sets no limit */
    pln_bytes prompt; /* goes before every text */
} pln_sentence_settings;

/* Fills in settings that are zero, but for a pooling that the caller has chosen. Free their prompt
 * whatever this returns. */
pln_status pln_sentence_read(const pln_checkpoint *checkpoint, pln_sentence_settings *settings);

#endif

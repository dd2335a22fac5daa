/* What sentence-transformers does around an encoder, from the files that it saves beside one. */
#ifndef PLANISH_MODELS_SENTENCE_H
#define PLANISH_MODELS_SENTENCE_H

#include <planish/embedder.h>

#include "support/json.h"

typedef struct pln_sentence_settings {
    pln_pooling pooling; /* PLN_POOLING_DEFAULT if the checkpoint names none */
    bool normalized, lowercase;
    bool cuts_left; /* truncation keeps a text's end */
    bool pools_without_prompt;
    int max_tokens, dimensions; /* INT32_MAX if the checkpoint sets no limit */
    pln_json *model_config;     /* config_sentence_transformers.json, for its prompts; or NULL */
} pln_sentence_settings;

/* Fills in settings that are zero, but for a pooling that the caller has chosen. Free them whatever
 * this returns. */
pln_status pln_sentence_read(const pln_checkpoint *checkpoint, pln_sentence_settings *settings);
void pln_sentence_free(pln_sentence_settings *settings);

#endif

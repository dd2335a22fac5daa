/* The sections of a tokenizer.json that lie around its model. */
#ifndef PLANISH_TEXT_TOKENIZER_JSON_STAGES_H
#define PLANISH_TEXT_TOKENIZER_JSON_STAGES_H

#include "support/json.h"
#include "text/tokenizer/pipeline.h"

/* Reads the normalizer, pre_tokenizer, post_processor and decoder. */
pln_status pln_tokenizer_read_stages(pln_tokenizer *tokenizer, const pln_json *root,
                                     const pln_pattern_budget *budget);

#endif

/* What transformers reads beside tokenizer.json, and lays over it. */
#ifndef PLANISH_TEXT_TOKENIZER_CONFIG_H
#define PLANISH_TEXT_TOKENIZER_CONFIG_H

#include "support/json.h"
#include "text/tokenizer/pipeline.h"

/* Each file is NULL if it is absent. */
typedef struct pln_tokenizer_config {
    pln_json *settings;     /* tokenizer_config.json */
    pln_json *special_map;  /* special_tokens_map.json, unless the settings list the added tokens */
    pln_json *added_ids;    /* added_tokens.json, likewise */
    const char *model_type; /* config.json's, or NULL */
} pln_tokenizer_config;

/* config_pipeline.c */

/* Rewrites the stages of a tokenizer.json as the settings ask. */
pln_status pln_config_change_stages(const pln_tokenizer_config *config, pln_json *root);

/* Whether the model is told which text of a pair each token is from. */
bool pln_config_has_token_types(const pln_tokenizer_config *config);

/* config_tokens.c */

/* Reads the added tokens of tokenizer.json and of the other files, and the names that they give to
 * tokens. The stages must have been read. */
pln_status pln_config_read_tokens(const pln_tokenizer_config *config, const pln_json *root,
                                  pln_tokenizer *tokenizer, pln_normalize_scratch *scratch);

#endif

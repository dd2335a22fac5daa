/* What chat and the engine need of a tokenizer, beyond the public header. */
#ifndef PLANISH_TEXT_TOKENIZER_TOKENIZER_H
#define PLANISH_TEXT_TOKENIZER_TOKENIZER_H

#include <planish/tokenizer.h>

/* Adds an owner, who calls pln_tokenizer_free in turn. */
pln_tokenizer *pln_tokenizer_retain(const pln_tokenizer *tokenizer);

/* The tokens that tokenizer_config.json, special_tokens_map.json or a GGUF file names. */
typedef enum pln_token_role {
    PLN_TOKEN_BOS,
    PLN_TOKEN_EOS,
    PLN_TOKEN_UNK,
    PLN_TOKEN_PAD,
    PLN_TOKEN_EOT, /* the end of a turn, which only GGUF names */
    PLN_TOKEN_EOM, /* the end of a message, likewise */
    PLN_TOKEN_ROLES,
} pln_token_role;

/* The id of the token in that role, or -1. */
int32_t pln_tokenizer_role(const pln_tokenizer *tokenizer, pln_token_role role);

/* A token as the vocabulary spells it, or NULL if the id has none. The tokenizer owns it. */
const char *pln_tokenizer_spelling(const pln_tokenizer *tokenizer, int32_t id);

/* How many ids follow every text that is not encoded bare: 1 for BERT's [SEP]. */
size_t pln_tokenizer_closing_count(const pln_tokenizer *tokenizer);

/* Makes a tokenizer that nothing shares yet put text in lower case before all else. */
pln_status pln_tokenizer_lowercase_first(pln_tokenizer *tokenizer);

/* Bytes [begin, end) of a text. */
typedef struct pln_range {
    size_t begin, end;
} pln_range;

/* Finds the first control token that starts at or after byte `from`, the longest if several do.
 * Returns its id, or -1. */
int32_t pln_tokenizer_next_control(const pln_tokenizer *tokenizer, const char *text, size_t length,
                                   size_t from, pln_range *where);

/* pln_tokenizer_encode, except that a control token which overlaps any of the `plain` ranges stays
 * text. The ranges are in order and do not overlap. Their edges do not split the text. */
pln_status pln_tokenizer_encode_guarded(const pln_tokenizer *tokenizer, const char *text,
                                        size_t length, const pln_range *plain, size_t plain_count,
                                        const pln_encode_options *options, int32_t **ids,
                                        size_t *count);

#endif

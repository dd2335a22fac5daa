/* What chat and the engine need of a tokenizer, beyond the public header. */
#ifndef PLANISH_TEXT_TOKENIZER_TOKENIZER_H
#define PLANISH_TEXT_TOKENIZER_TOKENIZER_H

#include <planish/tokenizer.h>

/* Adds an owner, who calls pln_tokenizer_free in turn. */
pln_tokenizer *pln_tokenizer_retain(const pln_tokenizer *tokenizer);

/* A token that the checkpoint names, as it does "eos_token". A chat template sees these names. */
typedef struct pln_token_name {
    char name[60];
    int32_t id;
} pln_token_name;

const pln_token_name *pln_tokenizer_names(const pln_tokenizer *tokenizer, size_t *count);

/* The id of the token with that name, or -1. */
int32_t pln_tokenizer_named(const pln_tokenizer *tokenizer, const char *name);

/* A token as the vocabulary spells it, or NULL if the id has none. The tokenizer owns it. */
const char *pln_tokenizer_spelling(const pln_tokenizer *tokenizer, int32_t id);

/* How many ids precede and follow every text that is not encoded bare: BERT's [CLS] and [SEP]. */
size_t pln_tokenizer_opening_count(const pln_tokenizer *tokenizer);
size_t pln_tokenizer_closing_count(const pln_tokenizer *tokenizer);

/* How two texts become one input: a list of tokens, and of the places of the texts. */
enum { PLN_FIRST_TEXT = -1, PLN_SECOND_TEXT = -2 };

typedef struct pln_pair_piece {
    int32_t id;   /* or one of those places */
    int32_t type; /* BERT's token type */
} pln_pair_piece;

/* The count is 0 if the tokenizer does not say. */
const pln_pair_piece *pln_tokenizer_pair(const pln_tokenizer *tokenizer, size_t *count);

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

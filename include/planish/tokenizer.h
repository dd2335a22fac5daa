/* Text to token ids and back, as the checkpoint's own tokenizer does it.
 *
 * A tokenizer never changes, so any number of threads may share one. Text is UTF-8. A control token
 * is one that the checkpoint marks as special, such as <|im_start|> or [CLS]. */
#ifndef PLANISH_TOKENIZER_H
#define PLANISH_TOKENIZER_H

#include <planish/checkpoint.h>

typedef struct pln_tokenizer pln_tokenizer;

/* Loads the checkpoint's tokenizer.json, or the tokenizer inside a GGUF file. The caller frees it;
 * decoders and chat templates keep it alive. */
PLN_API pln_status pln_tokenizer_load(const pln_checkpoint *checkpoint, pln_tokenizer **tokenizer);
PLN_API void pln_tokenizer_free(pln_tokenizer *tokenizer);

/* One more than the highest id. A model's logits may be padded beyond it. */
PLN_API int32_t pln_tokenizer_size(const pln_tokenizer *tokenizer);

/* The id of a token as the vocabulary spells it, such as "<|im_end|>", or -1. */
PLN_API int32_t pln_tokenizer_find(const pln_tokenizer *tokenizer, const char *token);

PLN_API bool pln_tokenizer_is_control(const pln_tokenizer *tokenizer, int32_t id);

/* Lends, for as long as the tokenizer lives, the bytes that a token stands for after other text.
 * They may be part of a character, and no NUL ends them. An id that has no token has none. */
PLN_API pln_status pln_tokenizer_bytes(const pln_tokenizer *tokenizer, int32_t id,
                                       const char **bytes, size_t *length);

typedef struct pln_encode_options {
    bool bare;            /* leave out what the tokenizer puts around a text: BOS, [CLS], [SEP] */
    bool control_as_text; /* text that spells a control token stays text: for untrusted input */
    uint64_t reserved[4];
} pln_encode_options;

/* Encodes `length` bytes; invalid UTF-8 is an error. The caller frees *ids with pln_free. */
PLN_API pln_status pln_tokenizer_encode(const pln_tokenizer *tokenizer, const char *text,
                                        size_t length, const pln_encode_options *options,
                                        int32_t **ids, size_t *count);

typedef struct pln_decode_options {
    bool skip_control; /* control tokens decode to nothing */
    bool continuation; /* the ids follow earlier text, so the first one keeps its leading space */
    uint64_t reserved[4];
} pln_decode_options;

/* Decodes to valid UTF-8, with U+FFFD for broken characters. An id that has no token decodes to
 * nothing. *text ends with a NUL, and the caller frees it with pln_free. `length` may be NULL. */
PLN_API pln_status pln_tokenizer_decode(const pln_tokenizer *tokenizer, const int32_t *ids,
                                        size_t count, const pln_decode_options *options,
                                        char **text, size_t *length);

/* Decodes a token at a time, holding back the bytes of a character until it is whole. The pieces
 * add up to what pln_tokenizer_decode gives. For one thread at a time; the caller frees it. */
typedef struct pln_decoder pln_decoder;

PLN_API pln_status pln_decoder_new(const pln_tokenizer *tokenizer,
                                   const pln_decode_options *options, pln_decoder **decoder);
PLN_API void pln_decoder_free(pln_decoder *decoder);

/* Lends, until the decoder's next call, the characters that `id` completes, perhaps none. *text
 * ends with a NUL. `length` may be NULL. */
PLN_API pln_status pln_decoder_push(pln_decoder *decoder, int32_t id, const char **text,
                                    size_t *length);

/* Gives what was still held back, likewise, and readies the decoder for another text. */
PLN_API pln_status pln_decoder_finish(pln_decoder *decoder, const char **text, size_t *length);

#endif

/* What each tokenizer.ggml.pre stands for: the pipeline of the original tokenizer.json. */
#ifndef PLANISH_TEXT_TOKENIZER_GGUF_SPLITS_H
#define PLANISH_TEXT_TOKENIZER_GGUF_SPLITS_H

#include <stdbool.h>

enum { PLN_MAX_GGUF_PATTERNS = 6 };

typedef struct pln_gguf_split {
    const char *names;                           /* parted by spaces */
    const char *patterns[PLN_MAX_GGUF_PATTERNS]; /* each cuts the pieces that the last one left */
    bool nfc, ignore_merges, adds_bos;
} pln_gguf_split;

/* NULL if the name is unknown. */
const pln_gguf_split *pln_gguf_find_split(const char *name);

#endif

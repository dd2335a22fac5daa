/* The pre-tokenizer: steps that cut a text into words, each working on the last one's pieces. */
#ifndef PLANISH_TEXT_TOKENIZER_SPLIT_H
#define PLANISH_TEXT_TOKENIZER_SPLIT_H

#include "text/tokenizer/normalize.h"

#define PLN_GPT2_PATTERN                                                                           \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PLN_TEKKEN_PATTERN                                                                         \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+|"   \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*|"   \
    "\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define PLN_PUNCTUATION_PATTERN "[\\p{P}!-/:-@\\[-`{-~]"

typedef enum pln_split_kind {
    /* These cut at `pattern`, and say what becomes of a match. */
    PLN_SPLIT_ISOLATED,
    PLN_SPLIT_REMOVED,
    PLN_SPLIT_CONTIGUOUS,
    PLN_SPLIT_MERGED_WITH_PREVIOUS,
    PLN_SPLIT_MERGED_WITH_NEXT,
    /* These rewrite a piece. */
    PLN_SPLIT_PREFIX,       /* starts it with `affix`, unless it does already */
    PLN_SPLIT_PREFIX_FIRST, /* the same, at the start of the whole text only */
    PLN_SPLIT_MARK_SPACES,  /* writes `affix` for each space */
    PLN_SPLIT_SPELL_BYTES,  /* writes a printable character for each byte */
} pln_split_kind;

typedef struct pln_split_step {
    pln_split_kind kind;
    pln_pattern *pattern;
    bool invert; /* the stretches between matches count as the matches */
    pln_affix affix;
} pln_split_step;

typedef struct pln_splitter {
    pln_split_step steps[PLN_MAX_STEPS];
    int count;
} pln_splitter;

/* Takes the step's pattern, even on failure. */
pln_status pln_splitter_add(pln_splitter *splitter, pln_split_step step);
pln_status pln_splitter_add_regex(pln_splitter *splitter, pln_split_kind kind, const char *regex);
pln_status pln_splitter_add_bert(pln_splitter *splitter);
/* SentencePiece's mark for each space. `prefix` is "always", "first" or "never", and
 * `splits` starts a word at each mark. */
pln_status pln_splitter_add_metaspace(pln_splitter *splitter, pln_affix mark, const char *prefix,
                                      bool splits);
void pln_splitter_free(pln_splitter *splitter);

/* One thread's run of a splitter. Set the first four fields and zero the rest. */
typedef struct pln_split_run {
    const pln_splitter *splitter;
    pln_status (*take_word)(void *user, pln_substring word);
    void *user;
    size_t original_length; /* of the caller's whole text */

    pln_bytes rewritten[PLN_MAX_STEPS];
    size_t rewritten_length[PLN_MAX_STEPS]; /* over all pieces so far */
    pln_matcher matcher;
} pln_split_run;

/* Gives each word of a valid UTF-8 text to take_word. None is empty. */
pln_status pln_split(pln_split_run *run, pln_substring text, bool starts_text);
void pln_split_run_free(pln_split_run *run);

#endif

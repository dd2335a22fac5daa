/* Regular expressions as tokenizer files write them, run by PCRE2. */
#ifndef PLANISH_TEXT_TOKENIZER_PATTERN_H
#define PLANISH_TEXT_TOKENIZER_PATTERN_H

#include "text/tokenizer/substring.h"
#include "text/tokenizer/tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

typedef pcre2_code pln_pattern;

enum {
    PLN_PATTERN_LITERAL = 1,  /* the source is plain text, not Oniguruma's syntax */
    PLN_PATTERN_BUDGETED = 2, /* a matcher's budget can stop it in mid-search */
};

pln_status pln_pattern_compile(pln_substring source, int flags, pln_pattern **pattern);
void pln_pattern_free(pln_pattern *pattern);

/* The processor time that one thread gives a file's patterns while loading it. PCRE2's count of
 * steps cannot bound that: it starts afresh at each position, and a step may scan the whole text.
 */
typedef struct pln_pattern_budget {
    double deadline;
    size_t unchecked; /* roughly the most work done since the clock was read */
} pln_pattern_budget;

pln_pattern_budget pln_pattern_budget_start(void);
pln_status pln_pattern_budget_check(const pln_pattern_budget *budget);

/* One thread's working memory, for any pattern. Start from {0}. */
typedef struct pln_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    pln_pattern_budget *budget; /* or NULL */
} pln_matcher;

void pln_matcher_free(pln_matcher *matcher);

/* A walk over a valid UTF-8 text in segments: each match, and each stretch between matches. Set the
 * first three fields and zero the rest. */
typedef struct pln_scan {
    const pln_pattern *pattern;
    pln_matcher *matcher;
    pln_substring text;

    pln_range segment;
    bool is_match, done;

    pln_range ahead; /* the latest match */
    bool has_matched, ahead_is_due;
} pln_scan;

/* Moves to the next segment, or sets `done`. */
pln_status pln_scan_next(pln_scan *scan);

#endif

/* What a checkpoint says about generating: where a reply ends, and how its tokens are chosen. */
#ifndef PLANISH_ENGINE_DEFAULTS_H
#define PLANISH_ENGINE_DEFAULTS_H

#include <planish/model.h>

#include "support/bytes.h"

enum { PLN_MAX_END_TOKENS = 64, PLN_MAX_STOP_STRINGS = 64 };

typedef struct pln_defaults {
    pln_sampling sampling;
    char refusal[256]; /* what sampling.refusal points to */

    int32_t end_tokens[PLN_MAX_END_TOKENS];
    size_t end_token_count;
    char *stop[PLN_MAX_STOP_STRINGS];
    size_t stop_count;
    size_t max_new_tokens, max_length; /* of a reply, and of a sequence; 0 for no limit */

    pln_bytes suppressed; /* int32_t: ids that are never chosen */
} pln_defaults;

/* Fills in zeroed defaults, which must not move afterwards. Free them whatever this returns.
 * `tokenizer` and `end_of_turn`, a family's own spelling of that token, may be NULL. */
pln_status pln_defaults_read(pln_defaults *defaults, const pln_checkpoint *checkpoint,
                             int vocabulary, const pln_tokenizer *tokenizer,
                             const char *end_of_turn);
void pln_defaults_free(pln_defaults *defaults);

bool pln_defaults_end_at(const pln_defaults *defaults, int32_t token);

/* The most tokens in a reply to a prompt of this length; 0 for no limit. */
size_t pln_defaults_max_tokens(const pln_defaults *defaults, size_t prompt_length);

#endif

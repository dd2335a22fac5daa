/* planish bench --requests: what a scheduler's clients would see under a made-up load. */
#ifndef CLI_REQUESTS_H
#define CLI_REQUESTS_H

#include "model/open.h"

enum { CLI_MAX_REQUESTS = 1 << 20 };

typedef struct cli_load {
    int requests, concurrency; /* the second is 0 for all at once */
    int prompt, tokens;        /* of each */
    int shared;                /* the prompts' first tokens, which are the same */
    int late_prompt;           /* the length of one more, which comes once the first are replying */
    float draft_accuracy;      /* of a drafter that has seen the replies; 0 for none */
    int draft_tokens;          /* its guesses that a pass checks; 0 lets the scheduler choose */
    pln_sampling sampling;
} cli_load;

/* Measures, and prints the figures. */
pln_status cli_bench_requests(const cli_model *opened, const cli_load *load, bool json);

#endif

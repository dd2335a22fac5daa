/* One reply's speculation: how often its drafters are right, and so whose guesses a pass should
 * check, and how many. Time decides that, which is safe because no guess changes a token. */
#ifndef PLANISH_ENGINE_DRAFTS_H
#define PLANISH_ENGINE_DRAFTS_H

#include "engine/schedule/reply.h"

/* A drafter, and how it has done. */
typedef struct pln_guesser {
    pln_drafter drafter; /* with no `propose` if it is off */
    void *state;
    bool is_head; /* it reads nothing, and cannot guess past a token that is on its way */

    /* The latest guesses. Even those that no pass checks are compared with the tokens that come. */
    int32_t guesses[PLN_MAX_DRAFT + 1];
    size_t first, count; /* positions */

    double hits, trials;    /* recent ones count for more */
    double seconds;         /* that it takes for a guess */
    double reading_seconds; /* that it takes for each token that it has not seen */
    double idle_seconds;    /* of steps since it was last asked */
    size_t calls;
} pln_guesser;

enum { PLN_GUESSERS = 2 };

typedef struct pln_drafts {
    pln_guesser guessers[PLN_GUESSERS]; /* lookup, the caller's or the model's own head, or two */
    uint64_t tenant;                    /* for their queries */
    size_t fixed;                       /* the count that the caller asked for, or 0 */
    const int32_t *guesses;             /* those that were last proposed */
} pln_drafts;

/* The step that is being planned, as far as it is known. */
typedef struct pln_outlook {
    size_t rows;
    double tokens;        /* that it should yield */
    double seconds;       /* that drafters have taken for it */
    size_t rows_at_stake; /* of the reply in hand, which a wrong guess would make it run again */
    size_t spare_rows;    /* that its drafts might have had besides */
    bool is_steady;       /* it has replies alone, and the next will too */
    bool holds_up_next;   /* the next cannot be planned until its tokens are known */
} pln_outlook;

/* `drafter` may be NULL. */
pln_status pln_check_drafter(const pln_drafter *drafter, int draft_tokens);

pln_status pln_drafts_open(pln_drafts *drafts, pln_sequence *sequence,
                           const pln_generate_options *options);
void pln_drafts_free(pln_drafts *drafts);

/* Gives at most `most` guesses at what follows the reply and `pending` tokens on their way, if they
 * should pay. They join the outlook. */
size_t pln_drafts_propose(pln_drafts *drafts, const pln_reply *reply, size_t pending, size_t most,
                          pln_outlook *outlook);

void pln_drafts_learn(pln_drafts *drafts, size_t position, int32_t token);

#endif

#include "engine/schedule/drafts.h"

#include "engine/run/guess.h"
#include "engine/schedule/lookup.h"
#include "support/try.h"

#include <math.h>

#define MEMORY 0.95      /* what is left of a trial's weight after the next */
#define LEAST_GAIN 1.05  /* a pass with drafts cannot be queued ahead, and estimates are rough */
#define HIGHEST_COST 0.7 /* in steps, of a guess and its row: beyond this few drafters gain */
#define PROBE_SHARE 0.01 /* of the time, for learning whether an unused drafter has improved */

enum {
    FIRST_CALLS = 3,       /* a drafter that could pay gets these whatever they take */
    STEPS_A_COMPILE = 32,  /* how soon a new program must have paid for itself */
    STARTING_COMPILES = 4, /* about what a smaller model's first call takes */
    SURE_LEAD = 10,        /* of hits over misses: as good a record as MEMORY soon allows */
};

pln_status pln_check_drafter(const pln_drafter *drafter, int draft_tokens) {
    if (draft_tokens > PLN_MAX_DRAFT)
        return pln_fail(PLN_ERROR_ARGUMENT, "draft_tokens is %d, and must be at most %d",
                        draft_tokens, PLN_MAX_DRAFT);
    if (drafter && !drafter->propose)
        return pln_fail(PLN_ERROR_ARGUMENT, "the drafter has no propose");
    if (drafter && !(drafter->cost >= 0 && isfinite(drafter->cost)))
        return pln_fail(PLN_ERROR_ARGUMENT, "the drafter's cost is %g, and must be 0 or more",
                        drafter->cost);
    return drafter ? PLN_CHECK_TAIL(pln_drafter, drafter) : PLN_OK;
}

pln_status pln_drafts_open(pln_drafts *drafts, pln_sequence *sequence,
                           const pln_generate_options *options) {
    PLN_TRY(pln_check_drafter(options->drafter, options->draft_tokens));
    if (options->draft_tokens < 0)
        return PLN_OK;
    drafts->fixed = (size_t)options->draft_tokens;
    pln_guesser *g = drafts->guessers;
    if (!options->drafter || (options->drafter->with_lookup && !drafts->fixed))
        g++->drafter = pln_lookup_drafter;
    if (options->drafter)
        g->drafter = *options->drafter;
    else if (sequence->context->model->network.has_draft_head)
        *g = (pln_guesser){.drafter = pln_head_drafter(sequence), .is_head = true};
    return PLN_OK;
}

void pln_drafts_free(pln_drafts *drafts) {
    for (pln_guesser *g = drafts->guessers; g < drafts->guessers + PLN_GUESSERS; g++)
        if (g->state && g->drafter.release)
            g->drafter.release(g->drafter.user, g->state);
}

static bool is_lookup(const pln_guesser *g) {
    return g->drafter.propose == pln_lookup_drafter.propose;
}

/* Before any trial, lookup's guess is taken to hold a little less than half the time. More is hoped
 * of other drafters, and for longer, since they may be too dear to probe once they are dropped. */
static double hit_rate(const pln_guesser *g) {
    return is_lookup(g) ? (g->hits + 0.6) / (g->trials + 1.5) : (g->hits + 2.1) / (g->trials + 3);
}

static double guess_time(const pln_guesser *g, const pln_pace *pace) {
    return g->seconds ? g->seconds : g->drafter.cost * pace->unit;
}

/* A pass's share of the wait for its program. Lookup is tried for nothing at every step, so it
 * gets one only once its unchecked guesses would have saved half of that. */
static double waiting_time(const pln_guesser *g, const pln_pace *pace, size_t rows) {
    double wait = pln_pace_wait(pace, rows), lead = g->hits - (g->trials - g->hits) / 2;
    bool is_unproven =
        is_lookup(g) && lead < SURE_LEAD && (fmax(lead, 0) + 1) * pace->unit < wait / 2;
    return is_unproven ? INFINITY : wait / STEPS_A_COMPILE;
}

typedef struct offer {
    size_t count;
    double gain; /* the tokens that they should add */
    double rate; /* of the whole step with them, in tokens a second */
} offer;

/* The count, up to `most`, that gives the step the most tokens a second, if a guess takes
 * `seconds`.
 */
static offer best_offer(const pln_guesser *g, const pln_context *context,
                        const pln_outlook *outlook, size_t most, double seconds) {
    const pln_pace *pace = &context->pace;
    offer best = {0};
    double chance = 1, added = 0, pass = 0;
    for (size_t count = 0; count <= most; count++, chance *= hit_rate(g), added += chance) {
        size_t rows = pln_context_bucket(context, outlook->rows + count);
        if (rows > PLN_PACED_ROWS)
            break;
        pass = fmax(pass, pln_pace_seconds(pace, rows)); /* more rows only ever seem quicker */
        double again = outlook->rows_at_stake ? (1 - chance) * (double)outlook->rows_at_stake +
                                                    added - chance * (double)count
                                              : 0;
        double time =
            outlook->seconds + (double)count * seconds + pass + again * pln_pace_row_seconds(pace);
        time += count ? waiting_time(g, pace, rows) : 0;
        double rate = (outlook->tokens + added) / time * (count ? 1 : LEAST_GAIN);
        if (rate > best.rate)
            best = (offer){count, added, rate};
    }
    return best;
}

/* A fixed count goes to whichever drafter makes more of it. */
static offer make_offer(const pln_drafts *drafts, const pln_guesser *g, const pln_reply *reply,
                        const pln_outlook *outlook, size_t most, double seconds) {
    size_t count = pln_min(drafts->fixed, most);
    return drafts->fixed ? (offer){.count = count, .rate = (double)count}
                         : best_offer(g, reply->sequence->context, outlook, most, seconds);
}

/* What asking it now would take, beside its guesses. */
static double reading_time(const pln_guesser *g, const pln_sequence *sequence) {
    return g->reading_seconds *
           (double)(sequence->length - pln_min(sequence->length, g->first + 1));
}

/* The first call reads the prompt, and says nothing of what a guess takes. Of the next few the
 * quickest counts, or one interruption could have a good drafter dropped. */
static void note_time(pln_guesser *g, const pln_sequence *sequence, size_t guesses,
                      double seconds) {
    g->idle_seconds = 0;
    if (g->calls++ == 0) {
        g->reading_seconds = g->is_head ? 0 : seconds / (double)sequence->length;
        return;
    }
    double each = fmax(seconds - reading_time(g, sequence), seconds / 2) / (double)guesses;
    if (g->calls > FIRST_CALLS)
        g->seconds = (3 * g->seconds + fmin(each, 2 * g->seconds)) / 4;
    else
        g->seconds = g->seconds ? fmin(g->seconds, each) : each;
}

static void ask(pln_guesser *g, const pln_reply *reply, uint64_t tenant, size_t most) {
    const pln_sequence *sequence = reply->sequence;
    pln_draft_query query = {.tokens = sequence->tokens,
                             .count = sequence->length,
                             .most = most,
                             .sampling = &reply->sampling,
                             .seed = reply->options.seed,
                             .tenant = tenant};
    double start = pln_seconds();
    size_t made = g->drafter.propose(g->drafter.user, &g->state, &query, g->guesses);
    note_time(g, sequence, most, pln_seconds() - start);
    g->first = sequence->length;
    g->count = 0;
    while (g->count < pln_min(made, most) && g->guesses[g->count] >= 0 &&
           g->guesses[g->count] < sequence->context->model->network.vocabulary)
        g->count++;
}

static bool may_probe(const pln_guesser *g, const pln_sequence *sequence) {
    const pln_pace *pace = &sequence->context->pace;
    double seconds = guess_time(g, pace) + reading_time(g, sequence);
    if (!g->calls)
        seconds += STARTING_COMPILES * pace->compile_seconds +
                   g->drafter.cost * pln_pace_row_seconds(pace) * (double)sequence->length;
    bool could_pay = g->drafter.cost + pln_pace_row_seconds(pace) / pace->unit < HIGHEST_COST;
    return (g->calls < FIRST_CALLS && could_pay) || seconds <= PROBE_SHARE * g->idle_seconds;
}

/* Asks a drafter for `count` guesses, or now and then for one that will not be checked. Returns how
 * many there are to check. */
static size_t consult(const pln_drafts *drafts, pln_guesser *g, const pln_reply *reply,
                      size_t pending, size_t count, pln_outlook *outlook) {
    g->idle_seconds += reply->sequence->context->pace.unit;
    if (!count && !may_probe(g, reply->sequence))
        return 0;
    if (pending && g->is_head) {
        outlook->holds_up_next = true;
        return 0;
    }
    ask(g, reply, drafts->tenant, count ? pending + count : 1);
    return count ? g->count - pln_min(g->count, pending) : 0;
}

size_t pln_drafts_propose(pln_drafts *drafts, const pln_reply *reply, size_t pending, size_t most,
                          pln_outlook *outlook) {
    const pln_context *context = reply->sequence->context;
    bool can_pay = outlook->is_steady && context->pace.unit && outlook->rows < PLN_PACED_ROWS / 2;
    if (!most || !(drafts->fixed || can_pay))
        return 0;
    offer best = {0};
    double seconds = 0;
    for (pln_guesser *g = drafts->guessers;
         g < drafts->guessers + PLN_GUESSERS && g->drafter.propose; g++) {
        offer hoped = make_offer(drafts, g, reply, outlook, most, guess_time(g, &context->pace));
        size_t asked = hoped.rate > best.rate ? hoped.count : 0;
        size_t made =
            asked || !drafts->fixed ? consult(drafts, g, reply, pending, asked, outlook) : 0;
        offer got = made < asked ? make_offer(drafts, g, reply, outlook, made, 0) : hoped;
        seconds += (double)asked * guess_time(g, &context->pace);
        if (made && got.count && got.rate > best.rate) {
            best = got;
            drafts->guesses = g->guesses + pending;
        }
    }
    outlook->rows += best.count;
    if (best.count)
        outlook->spare_rows += pln_min(most, drafts->fixed ? drafts->fixed : most) - best.count;
    outlook->tokens += best.gain;
    outlook->seconds += seconds;
    return best.count;
}

void pln_drafts_learn(pln_drafts *drafts, size_t position, int32_t token) {
    for (pln_guesser *g = drafts->guessers; g < drafts->guessers + PLN_GUESSERS; g++) {
        if (position - g->first >= g->count)
            continue;
        bool is_hit = g->guesses[position - g->first] == token;
        g->hits = MEMORY * g->hits + is_hit;
        g->trials = MEMORY * g->trials + 1;
        if (!is_hit)
            g->count = 0;
    }
}

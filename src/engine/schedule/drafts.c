#include "engine/schedule/drafts.h"

#include "engine/schedule/lookup.h"
#include "support/try.h"

#include <math.h>

#define MEMORY 0.95      /* what is left of a trial's weight after the next */
#define LEAST_GAIN 1.05  /* a pass with drafts cannot be queued ahead, and estimates are rough */
#define PROBE_SHARE 0.01 /* of the time, for learning whether an unused drafter has improved */

pln_status pln_check_drafter(const pln_drafter *drafter, int draft_tokens) {
    if (draft_tokens > PLN_MAX_DRAFT)
        return pln_fail(PLN_ERROR_ARGUMENT, "draft_tokens is %d, and must be at most %d",
                        draft_tokens, PLN_MAX_DRAFT);
    if (drafter && !drafter->propose)
        return pln_fail(PLN_ERROR_ARGUMENT, "the drafter has no propose");
    return drafter ? PLN_CHECK_TAIL(pln_drafter, drafter) : PLN_OK;
}

pln_status pln_drafts_open(pln_drafts *drafts, const pln_generate_options *options) {
    PLN_TRY(pln_check_drafter(options->drafter, options->draft_tokens));
    if (options->draft_tokens >= 0)
        *drafts = (pln_drafts){.drafter = options->drafter ? *options->drafter : pln_lookup_drafter,
                               .fixed = (size_t)options->draft_tokens};
    return PLN_OK;
}

void pln_drafts_free(pln_drafts *drafts) {
    if (drafts->state && drafts->drafter.release)
        drafts->drafter.release(drafts->drafter.user, drafts->state);
}

/* Before any trial, a guess is taken to hold a little less than half the time. */
static double hit_rate(const pln_drafts *drafts) {
    return (drafts->hits + 0.6) / (drafts->trials + 1.5);
}

/* The count, up to `most`, that gives the step the most tokens a second; and how many it adds. */
static size_t best_count(const pln_drafts *drafts, const pln_context *context,
                         const pln_outlook *outlook, size_t most, double seconds, double *gain) {
    const pln_pace *pace = &context->pace;
    size_t best = 0;
    double best_rate = 0, chance = 1, added = 0, pass = 0;
    for (size_t count = 0; count <= most; count++, chance *= hit_rate(drafts), added += chance) {
        size_t rows = pln_context_bucket(context, outlook->rows + count);
        if (rows > PLN_PACED_ROWS)
            break;
        pass = fmax(pass, pln_pace_seconds(pace, rows)); /* more rows only ever seem quicker */
        double rate = (outlook->tokens + added) / (pass + (double)count * seconds);
        if (rate > best_rate) {
            best_rate = count ? rate : rate * LEAST_GAIN;
            best = count;
            *gain = added;
        }
    }
    return best;
}

/* The first call may read a whole prompt, so it says nothing of later ones. */
static void note_time(pln_drafts *drafts, double seconds) {
    if (drafts->has_proposed)
        drafts->seconds = drafts->seconds
                              ? (3 * drafts->seconds + fmin(seconds, 2 * drafts->seconds)) / 4
                              : seconds;
    drafts->has_proposed = true;
    drafts->idle_seconds = 0;
}

static void ask(pln_drafts *drafts, const pln_reply *reply, size_t most) {
    const pln_sequence *sequence = reply->sequence;
    pln_draft_query query = {.tokens = sequence->tokens,
                             .count = sequence->length,
                             .most = most,
                             .sampling = &reply->sampling,
                             .seed = reply->options.seed};
    double start = pln_seconds();
    size_t made =
        drafts->drafter.propose(drafts->drafter.user, &drafts->state, &query, drafts->guesses);
    note_time(drafts, (pln_seconds() - start) / (double)most);
    drafts->first = sequence->length;
    drafts->count = 0;
    while (drafts->count < pln_min(made, most) && drafts->guesses[drafts->count] >= 0 &&
           drafts->guesses[drafts->count] < sequence->context->model->network.vocabulary)
        drafts->count++;
}

size_t pln_drafts_propose(pln_drafts *drafts, const pln_reply *reply, size_t pending, size_t most,
                          pln_outlook *outlook) {
    const pln_context *context = reply->sequence->context;
    bool can_pay = outlook->is_steady && context->pace.unit && outlook->rows < PLN_PACED_ROWS / 2;
    if (!drafts->drafter.propose || !most || !(drafts->fixed || can_pay))
        return 0;
    double gain = 0;
    size_t count = drafts->fixed
                       ? pln_min(drafts->fixed, most)
                       : best_count(drafts, context, outlook, most, drafts->seconds, &gain);
    drafts->idle_seconds += context->pace.unit;
    if (!count && drafts->seconds > PROBE_SHARE * drafts->idle_seconds)
        return 0;
    ask(drafts, reply, count ? pending + count : 1);
    size_t made = count ? drafts->count - pln_min(drafts->count, pending) : 0;
    if (made < count && !drafts->fixed)
        made = best_count(drafts, context, outlook, made, 0, &gain);
    outlook->rows += made;
    outlook->tokens += gain;
    return made;
}

void pln_drafts_learn(pln_drafts *drafts, size_t position, int32_t token) {
    if (position - drafts->first >= drafts->count)
        return;
    bool is_hit = drafts->guesses[position - drafts->first] == token;
    drafts->hits = MEMORY * drafts->hits + is_hit;
    drafts->trials = MEMORY * drafts->trials + 1;
    if (!is_hit)
        drafts->count = 0;
}

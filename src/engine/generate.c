/* Generating for the caller's own sequences: a scheduler that lasts for one call. */
#include "engine/run/sequence.h"
#include "engine/schedule/scheduler.h"
#include "support/try.h"

#include <stdlib.h>

/* Stands between a request and the caller's callback. */
typedef struct relay {
    const pln_generate_options *options;
    pln_generation *result; /* or NULL */
    pln_absence *failure;   /* the call's first */
} relay;

static bool pass_piece(void *user, const pln_piece *piece) {
    const pln_generate_options *options = ((relay *)user)->options;
    return options->on_piece(options->user, piece);
}

static void note_failure(pln_absence *failure, pln_status status) {
    if (!failure->status)
        pln_note_absence(failure, status);
}

static void take_outcome(void *user, const pln_outcome *outcome) {
    const relay *r = user;
    if (r->result)
        *r->result = (pln_generation){.finish = outcome->finish,
                                      .tokens = outcome->reply_tokens,
                                      .drafted_tokens = outcome->drafted_tokens,
                                      .accepted_tokens = outcome->accepted_tokens};
    if (outcome->status)
        note_failure(r->failure, pln_fail(outcome->status, "%s", outcome->message));
}

static pln_status run(pln_scheduler *scheduler, pln_sequence *const *sequences, relay *relays,
                      size_t count) {
    for (size_t i = 0; i < count; i++) {
        pln_request request = {.generate = *relays[i].options, .on_finish = take_outcome};
        request.generate.on_piece = request.generate.on_piece ? pass_piece : NULL;
        request.generate.user = &relays[i];
        PLN_TRY(pln_scheduler_continue(scheduler, sequences[i], &request));
    }
    while (pln_scheduler_unfinished(scheduler))
        PLN_TRY(pln_scheduler_step(scheduler));
    return PLN_OK;
}

static pln_status generate(pln_sequence *const *sequences, relay *relays, size_t count,
                           pln_absence *failure) {
    pln_scheduler *scheduler;
    PLN_TRY(pln_scheduler_new_plain(sequences[0]->context, count, &scheduler));
    note_failure(failure, run(scheduler, sequences, relays, count));
    pln_status fault = pln_scheduler_close(scheduler);
    note_failure(failure, fault);
    for (size_t i = 0; fault && i < count; i++)
        pln_kv_go_back(&sequences[i]->kv, 0);
    return pln_report_absence(failure);
}

pln_status pln_generate_batch(pln_sequence *const *sequences, size_t count,
                              const pln_generate_options *options, pln_generation *results) {
    static const pln_generate_options defaults;
    for (size_t i = 0; results && i < count; i++)
        results[i] = (pln_generation){0};
    PLN_REQUIRE(sequences);
    PLN_TRY(pln_check_batch(sequences, count));
    relay *relays = calloc(count, sizeof *relays);
    if (!relays)
        return pln_out_of_memory();
    pln_absence failure = {0};
    for (size_t i = 0; i < count; i++)
        relays[i] =
            (relay){options ? &options[i] : &defaults, results ? &results[i] : NULL, &failure};
    pln_status status = generate(sequences, relays, count, &failure);
    free(relays);
    return status;
}

pln_status pln_generate(pln_sequence *sequence, const pln_generate_options *options,
                        pln_generation *result) {
    return pln_generate_batch(&sequence, 1, options, result);
}

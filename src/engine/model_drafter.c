/* A drafter that is a smaller model: each reply has a sequence in that model's context. */
#include "engine/run/sequence.h"
#include "support/try.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>

/* A GPU could read about this much in the time that it takes to start a layer's kernels. */
enum { LAYER_BYTES = 20 << 20 };

static pln_status take_sequence(pln_context *context, uint64_t tenant, pln_sequence **sequence) {
    if (!context->last_draft || context->last_draft->tenant != tenant) {
        PLN_TRY(pln_sequence_new(context, sequence));
        (*sequence)->tenant = tenant;
        return PLN_OK;
    }
    *sequence = context->last_draft;
    context->last_draft = NULL;
    context->owners++;
    return PLN_OK;
}

static size_t propose(void *user, void **state, const pln_draft_query *query, int32_t *guesses) {
    pln_sequence *sequence = *state;
    if (!sequence && take_sequence(user, query->tenant, &sequence) != PLN_OK)
        return 0;
    *state = sequence;
    pln_generate_options options = {.max_tokens = query->most,
                                    .sampling = query->sampling,
                                    .seed = query->seed,
                                    .ignore_end = true,
                                    .draft_tokens = -1};
    pln_generation result;
    if (pln_sequence_set_prompt(sequence, query->tokens, query->count, NULL, NULL) ||
        pln_generate(sequence, &options, &result))
        return 0;
    memcpy(guesses, pln_sequence_tokens(sequence) + query->count, result.tokens * sizeof *guesses);
    return result.tokens;
}

static void release(void *user, void *state) {
    pln_context *context = user;
    if (context->last_draft)
        pln_sequence_destroy(context->last_draft);
    context->last_draft = state;
    pln_context_free(context);
}

/* Models of one family may pad their vocabularies differently, and add a few tokens. */
static pln_status check_vocabularies(const pln_model *model, const pln_model *draft) {
    int32_t shared = (int32_t)pln_min(model->network.vocabulary, draft->network.vocabulary);
    for (int32_t id = 0; id < shared && model->tokenizer && draft->tokenizer; id++) {
        const char *ours = pln_tokenizer_spelling(model->tokenizer, id);
        const char *theirs = pln_tokenizer_spelling(draft->tokenizer, id);
        if (ours && theirs && strcmp(ours, theirs) != 0)
            return pln_fail(PLN_ERROR_ARGUMENT,
                            "the draft model has another vocabulary: its token %d differs",
                            (int)id);
    }
    return PLN_OK;
}

static double step_bytes(const pln_model *model) {
    return (double)model->network.weights.device_bytes +
           (model->on_host ? 0 : (double)model->network.layer_count * LAYER_BYTES);
}

pln_status pln_drafter_from_context(const pln_model *model, pln_context *context,
                                    pln_drafter *drafter) {
    PLN_REQUIRE(drafter);
    *drafter = (pln_drafter){0};
    PLN_REQUIRE(model);
    PLN_REQUIRE(context);
    PLN_TRY(check_vocabularies(model, context->model));
    *drafter =
        (pln_drafter){.propose = propose, .release = release, .user = context, .with_lookup = true};
    if (context->model->device == model->device)
        drafter->cost = step_bytes(context->model) / step_bytes(model);
    return PLN_OK;
}

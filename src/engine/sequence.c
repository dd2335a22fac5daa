#include "engine/run/sequence.h"

#include "support/try.h"

#include <stdlib.h>
#include <string.h>

/* A chat template's opening of a reply is shorter than the first. Where no turn's end is that near,
 * the second allows for a prompt whose last word may yet be tokenized otherwise. */
enum { LONGEST_OPENING = 32, UNSETTLED_TOKENS = 8 };

pln_status pln_sequence_new_bare(pln_context *context, pln_sequence **sequence) {
    *sequence = calloc(1, sizeof **sequence);
    if (!*sequence)
        return pln_out_of_memory();
    **sequence = (pln_sequence){.context = context,
                                .adapter = PLN_NO_ADAPTER,
                                .kv.store = &context->store,
                                .seat = SIZE_MAX};
    context->owners++;
    return PLN_OK;
}

pln_status pln_sequence_new(pln_context *context, pln_sequence **sequence) {
    PLN_REQUIRE(sequence);
    *sequence = NULL;
    PLN_REQUIRE(context);
    pln_sequence *made;
    PLN_TRY(pln_sequence_new_bare(context, &made));
    made->kv.snapshots.most = (size_t)context->options.snapshots;
    const pln_model *model = context->model;
    pln_status status = pln_tensor_new(
        model->device, PLN_F32, PLN_SHAPE(model->network.hidden_size), NULL, &made->kv.hidden);
    if (status)
        pln_sequence_free(made);
    else
        *sequence = made;
    return status;
}

void pln_sequence_free(pln_sequence *sequence) {
    if (!sequence)
        return;
    pln_context *context = sequence->context;
    pln_sequence_destroy(sequence);
    pln_context_free(context);
}

size_t pln_sequence_length(const pln_sequence *sequence) {
    return sequence ? sequence->length : 0;
}

const int32_t *pln_sequence_tokens(const pln_sequence *sequence) {
    return sequence ? sequence->tokens : NULL;
}

pln_status pln_sequence_reserve(pln_sequence *sequence, size_t length) {
    int context_length = sequence->context->options.context_length;
    const pln_network *network = &sequence->context->model->network;
    /* Whoever chose a length knows that there are others. */
    if (length > (size_t)context_length && context_length == network->default_context_length &&
        context_length < network->context_length)
        return pln_fail(PLN_ERROR_LIMIT,
                        "%zu tokens do not fit the context of %d (the model takes up to %d: ask "
                        "for a longer context)",
                        length, context_length, network->context_length);
    if (length > (size_t)context_length)
        return pln_fail(PLN_ERROR_LIMIT, "%zu tokens do not fit the context of %d", length,
                        context_length);
    if (length <= sequence->capacity)
        return PLN_OK;
    size_t capacity = 2 * length;
    int32_t *tokens = realloc(sequence->tokens, capacity * sizeof *tokens);
    if (!tokens)
        return pln_out_of_memory();
    sequence->tokens = tokens;
    PLN_TRY(pln_kv_reserve(&sequence->kv, capacity));
    sequence->capacity = capacity;
    return PLN_OK;
}

pln_status pln_sequence_fork(pln_sequence *sequence, pln_sequence **fork) {
    PLN_REQUIRE(fork);
    *fork = NULL;
    PLN_REQUIRE(sequence);
    pln_sequence *made;
    pln_status status = pln_sequence_new(sequence->context, &made);
    if (status)
        return status;
    status = pln_sequence_reserve(made, sequence->length);
    if (!status)
        status = pln_images_append(&made->images, &sequence->images, 0);
    if (!status)
        status = pln_kv_share(&made->kv, &sequence->kv);
    if (status) {
        pln_sequence_free(made);
        return status;
    }
    if (made->tokens)
        memcpy(made->tokens, sequence->tokens, sequence->length * sizeof *made->tokens);
    made->length = sequence->length;
    made->adapter = sequence->adapter;
    *fork = made;
    return PLN_OK;
}

pln_status pln_sequence_rewind(pln_sequence *sequence, size_t length) {
    PLN_REQUIRE(sequence);
    if (length > sequence->length)
        return pln_fail(PLN_ERROR_ARGUMENT, "cannot rewind to %zu tokens: the sequence has %zu",
                        length, sequence->length);
    if (pln_images_fit_span(sequence, 0, length) != length)
        return pln_fail(
            PLN_ERROR_ARGUMENT,
            "cannot rewind to %zu tokens: that is within an image, whose tokens see each "
            "other in this model",
            length);
    sequence->length = length;
    pln_images_cut(&sequence->images, length);
    if (sequence->kv.hidden_length > length)
        sequence->kv.hidden_length = 0;
    pln_kv_go_back(&sequence->kv, length);
    return PLN_OK;
}

pln_status pln_sequence_set_adapter(pln_sequence *sequence, const char *name) {
    PLN_REQUIRE(sequence);
    int32_t adapter;
    PLN_TRY(pln_adapter_names_find(&sequence->context->model->adapters, name, &adapter));
    if (adapter != sequence->adapter) {
        sequence->adapter = adapter;
        sequence->kv.hidden_length = 0;
        pln_kv_go_back(&sequence->kv, 0);
    }
    return PLN_OK;
}

pln_status pln_check_batch(pln_sequence *const *sequences, size_t count) {
    if (count < 1 || count > PLN_MAX_BATCH)
        return pln_fail(PLN_ERROR_ARGUMENT, "a batch has from 1 to %d sequences, not %zu",
                        PLN_MAX_BATCH, count);
    const char *problem = NULL;
    size_t checked = 0;
    while (checked < count && !problem) {
        pln_sequence *sequence = sequences[checked];
        if (!sequence)
            problem = "is NULL";
        else if (sequence->context != sequences[0]->context)
            problem = "belongs to another context";
        else if (sequence->in_batch)
            problem = "appears twice";
        else
            sequences[checked++]->in_batch = true;
    }
    for (size_t i = 0; i < checked; i++)
        sequences[i]->in_batch = false;
    return problem ? pln_fail(PLN_ERROR_ARGUMENT, "sequence %zu of the batch %s", checked, problem)
                   : pln_context_check_idle(sequences[0]->context);
}

size_t pln_last_turn_start(const pln_sequence *sequence, size_t end) {
    for (size_t start = end; start > 0 && start + LONGEST_OPENING > end; start--)
        if (pln_defaults_end_at(&sequence->context->model->defaults, sequence->tokens[start - 1]))
            return start;
    return end - pln_min(end, UNSETTLED_TOKENS);
}

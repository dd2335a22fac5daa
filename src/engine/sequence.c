#include "engine/sequence.h"

#include <stdlib.h>
#include <string.h>

pln_status pln_sequence_new(pln_context *context, pln_sequence **sequence) {
    PLN_REQUIRE(sequence);
    *sequence = NULL;
    PLN_REQUIRE(context);
    pln_sequence *made = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    made->context = context;
    context->owners++;
    const pln_model *model = context->model;
    pln_status status = pln_tensor_new(model->device, PLN_F32,
                                       PLN_SHAPE(model->network.hidden_size), NULL, &made->hidden);
    if (status)
        pln_sequence_free(made);
    else
        *sequence = made;
    return status;
}

static void keep_pages(pln_sequence *sequence, size_t count) {
    while (sequence->page_count > count)
        pln_pages_release(&sequence->context->pages, sequence->pages[--sequence->page_count]);
}

void pln_sequence_free(pln_sequence *sequence) {
    if (!sequence)
        return;
    keep_pages(sequence, 0);
    pln_tensor_free(sequence->hidden);
    pln_context_free(sequence->context);
    free(sequence->tokens);
    free(sequence->pages);
    free(sequence);
}

size_t pln_sequence_length(const pln_sequence *sequence) {
    return sequence ? sequence->length : 0;
}

const int32_t *pln_sequence_tokens(const pln_sequence *sequence) {
    return sequence ? sequence->tokens : NULL;
}

pln_status pln_sequence_reserve(pln_sequence *sequence, size_t length) {
    int context_length = sequence->context->options.context_length;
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
    int32_t *pages = realloc(sequence->pages, pln_pages_for(capacity) * sizeof *pages);
    if (!pages)
        return pln_out_of_memory();
    sequence->pages = pages;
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
        status = pln_tensor_copy(made->hidden, 0, sequence->hidden, 0,
                                 pln_tensor_bytes(sequence->hidden));
    if (status) {
        pln_sequence_free(made);
        return status;
    }
    if (made->tokens) {
        memcpy(made->tokens, sequence->tokens, sequence->length * sizeof *made->tokens);
        made->page_count = pln_pages_for(sequence->cached);
        memcpy(made->pages, sequence->pages, made->page_count * sizeof *made->pages);
    }
    for (size_t i = 0; i < made->page_count; i++)
        made->context->pages.owners[made->pages[i]]++;
    made->length = sequence->length;
    made->cached = sequence->cached;
    made->hidden_length = sequence->hidden_length;
    *fork = made;
    return PLN_OK;
}

pln_status pln_sequence_rewind(pln_sequence *sequence, size_t length) {
    PLN_REQUIRE(sequence);
    if (length > sequence->length)
        return pln_fail(PLN_ERROR_ARGUMENT, "cannot rewind to %zu tokens: the sequence has %zu",
                        length, sequence->length);
    sequence->length = length;
    if (sequence->cached > length)
        sequence->cached = length;
    if (sequence->hidden_length > length)
        sequence->hidden_length = 0;
    keep_pages(sequence, pln_pages_for(sequence->cached));
    return PLN_OK;
}

/* Of the pages about to be written, only the first can be shared: a fork takes no page beyond its
 * source's cached tokens, and a rewind gives such pages up. */
static pln_status unshare_page(pln_sequence *sequence, size_t index) {
    pln_context *context = sequence->context;
    if (index >= sequence->page_count || context->pages.owners[sequence->pages[index]] == 1)
        return PLN_OK;
    pln_status status = pln_pages_reserve(context, 1);
    if (status)
        return status;
    int32_t shared = sequence->pages[index], own = pln_pages_take(&context->pages);
    status = pln_cache_copy_page(context->cache, own, shared);
    pln_pages_release(&context->pages, status ? own : shared);
    if (!status)
        sequence->pages[index] = own;
    return status;
}

pln_status pln_sequence_claim_pages(pln_sequence *sequence, size_t end) {
    size_t needed = pln_pages_for(end);
    pln_status status = unshare_page(sequence, sequence->cached / PLN_PAGE_TOKENS);
    if (status || needed <= sequence->page_count)
        return status;
    status = pln_pages_reserve(sequence->context, needed - sequence->page_count);
    while (!status && sequence->page_count < needed)
        sequence->pages[sequence->page_count++] = pln_pages_take(&sequence->context->pages);
    return status;
}

pln_status pln_sequence_place(pln_sequence *sequence, size_t position, pln_stage *step,
                              size_t row) {
    pln_status status = pln_sequence_claim_pages(sequence, position + 1);
    if (status)
        return status;
    step->next.sequences[row] = (int32_t)row;
    step->next.positions[row] = (int32_t)position;
    return pln_stage_send_pages(step, row, sequence->pages, sequence->page_count);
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
                   : PLN_OK;
}

/* Powers of two up to 16, then multiples of 8: by then a padding row costs real arithmetic. */
pln_stage_key pln_step_key(size_t count) {
    int rows = 1;
    while ((size_t)rows < count)
        rows += rows < 8 ? rows : 8;
    return (pln_stage_key){.kind = PLN_STAGE_STEP, .phase = PLN_DECODE, .rows = rows};
}

pln_status pln_sequence_head(pln_sequence *sequence, int history, pln_stage **head) {
    pln_stage_key key = {
        .kind = PLN_STAGE_HEAD, .phase = PLN_DECODE, .rows = 1, .history = history};
    pln_status status = pln_context_stage(sequence->context, key, head);
    if (status)
        return status;
    return pln_tensor_copy((*head)->hidden, 0, sequence->hidden, 0,
                           pln_tensor_bytes(sequence->hidden));
}

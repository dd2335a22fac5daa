#include "engine/sequence.h"

#include "engine/cache/snapshot.h"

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

void pln_sequence_free(pln_sequence *sequence) {
    if (!sequence)
        return;
    pln_snapshots_drop_after(sequence, 0);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        pln_table_keep(&sequence->context->pools[kind], &sequence->tables[kind], 0, 0);
        free(sequence->tables[kind].pages);
    }
    pln_images_free(&sequence->images);
    pln_tensor_free(sequence->hidden);
    pln_context_free(sequence->context);
    free(sequence->tokens);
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
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        pln_page_table *table = &sequence->tables[kind];
        int32_t *pages = realloc(table->pages, pln_pages_for(capacity) * sizeof *pages);
        if (!pages)
            return pln_out_of_memory();
        table->pages = pages;
    }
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
        status = pln_tensor_copy(made->hidden, 0, sequence->hidden, 0,
                                 pln_tensor_bytes(sequence->hidden));
    if (status) {
        pln_sequence_free(made);
        return status;
    }
    if (made->tokens)
        memcpy(made->tokens, sequence->tokens, sequence->length * sizeof *made->tokens);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pln_table_share(&made->context->pools[kind], &made->tables[kind], &sequence->tables[kind],
                        pln_table_end(kind, sequence->cached));
    pln_snapshots_share(made, sequence);
    made->bookmark = sequence->bookmark;
    made->length = sequence->length;
    made->cached = made->submitted = sequence->cached;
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
    pln_images_cut(&sequence->images, length);
    if (sequence->hidden_length > length)
        sequence->hidden_length = 0;
    pln_sequence_go_back(sequence, length);
    return PLN_OK;
}

/* Gives up the sliding layers' pages that no position from about `position` on will see. */
static void slide_window(pln_sequence *sequence, size_t position) {
    pln_context *context = sequence->context;
    size_t kept =
        (size_t)context->model->network.caches[PLN_LAYER_SLIDING].window + PLN_WINDOW_SLACK;
    if (position > kept)
        pln_table_keep(&context->pools[PLN_LAYER_SLIDING], &sequence->tables[PLN_LAYER_SLIDING],
                       (position - kept) / PLN_PAGE_TOKENS, SIZE_MAX);
}

static pln_status claim_pages(pln_sequence *sequence, size_t start, size_t end) {
    pln_status status = PLN_OK;
    for (int kind = 0; kind < PLN_LAYER_KINDS && !status; kind++)
        if (sequence->context->pools[kind].cache)
            status = pln_table_claim(sequence->context, kind, &sequence->tables[kind],
                                     pln_table_end(kind, start + 1) - 1, pln_table_end(kind, end));
    return status;
}

pln_status pln_sequence_claim(pln_sequence *sequence, size_t start, size_t end) {
    slide_window(sequence, start);
    pln_snapshot_if_due(sequence, start);
    pln_status status = claim_pages(sequence, start, end);
    if (status && pln_snapshots_drop_after(sequence, 0))
        status = claim_pages(sequence, start, end);
    return status;
}

void pln_sequence_point(const pln_sequence *sequence, size_t position, pln_stage *stage,
                        size_t table, size_t row) {
    const pln_page_table *state = &sequence->tables[PLN_LAYER_RECURRENT];
    stage->next.sequences[row] = (int32_t)table;
    stage->next.positions[row] = (int32_t)position;
    stage->next.slots[row] = state->end ? state->pages[0] : -1;
    int32_t axes[3];
    pln_images_rope(&sequence->images, position, axes);
    for (size_t axis = 0; axis < 3; axis++)
        stage->next.rope_positions[axis * (size_t)stage->key.rows + row] = axes[axis];
}

pln_status pln_sequence_place(pln_sequence *sequence, size_t position, pln_stage *step,
                              size_t row) {
    pln_status status = pln_sequence_claim(sequence, position, position + 1);
    if (status)
        return status;
    pln_sequence_point(sequence, position, step, row, row);
    return pln_stage_send_pages(step, row, sequence->tables);
}

void pln_sequence_mark_cached(pln_sequence *sequence) {
    sequence->cached = sequence->submitted;
    if (sequence->length < sequence->cached)
        sequence->length = sequence->cached;
    slide_window(sequence, sequence->cached);
}

pln_status pln_sequence_keep_hidden(pln_sequence *sequence, const pln_stage *stage, size_t row) {
    size_t size = pln_tensor_bytes(sequence->hidden);
    pln_status status = pln_tensor_copy(sequence->hidden, 0, stage->hidden, row * size, size);
    sequence->hidden_length = status ? 0 : sequence->submitted;
    return status;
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

#include "engine/schedule/lists.h"

#include "support/try.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static size_t mask_words(const pln_sequence *sequence) {
    return pln_ceil_div((size_t)sequence->context->model->network.vocabulary, 32);
}

/* With the bias too, so that the order of a sum is not left to qsort. */
static int compare_biases(const void *a, const void *b) {
    const pln_logit_bias *x = a, *y = b;
    return x->token != y->token ? (x->token > y->token) - (x->token < y->token)
                                : (x->bias > y->bias) - (x->bias < y->bias);
}

static pln_status copy_biases(pln_lists *lists, const pln_logit_bias *given, size_t count,
                              int vocabulary) {
    if (!given)
        return pln_fail(PLN_ERROR_ARGUMENT, "there are %zu biases, but their array is NULL", count);
    for (size_t i = 0; i < count; i++) {
        PLN_TRY(pln_in_context(pln_check_tokens(&given[i].token, 1, vocabulary), "a bias"));
        if (!(given[i].bias < INFINITY))
            return pln_fail(PLN_ERROR_ARGUMENT, "the bias of token %d is NaN or plus infinity",
                            (int)given[i].token);
    }
    pln_logit_bias *all = lists->biases = calloc(count, sizeof *all);
    if (!all)
        return pln_out_of_memory();
    memcpy(all, given, count * sizeof *all);
    qsort(all, count, sizeof *all, compare_biases);
    for (size_t i = 0; i < count; i++)
        if (i && all[lists->bias_count - 1].token == all[i].token)
            all[lists->bias_count - 1].bias += all[i].bias;
        else
            all[lists->bias_count++] = all[i];
    return PLN_OK;
}

static pln_status note_seen(pln_lists *lists, const pln_sequence *sequence) {
    for (; lists->seen_up_to < sequence->length; lists->seen_up_to++) {
        int32_t token = sequence->tokens[lists->seen_up_to];
        if (!(lists->is_seen[token / 8] >> token % 8 & 1))
            PLN_TRY(pln_bytes_append(&lists->seen, &token, sizeof token));
        lists->is_seen[token / 8] |= 1 << token % 8;
    }
    return PLN_OK;
}

pln_status pln_lists_open(pln_lists *lists, const pln_sequence *sequence,
                          const pln_generate_options *options, const pln_sampling *sampling) {
    int vocabulary = sequence->context->model->network.vocabulary;
    lists->reply_start = sequence->length;
    lists->counts = sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
    lists->fill_mask = options->fill_mask;
    lists->mask_user = options->mask_user;
    if (options->bias_count)
        PLN_TRY(copy_biases(lists, options->biases, options->bias_count, vocabulary));
    if (sampling->repeat_penalty == 0 || sampling->repeat_penalty == 1)
        return PLN_OK;
    lists->is_seen = calloc((size_t)vocabulary / 8 + 1, 1);
    return lists->is_seen ? note_seen(lists, sequence) : pln_out_of_memory();
}

void pln_lists_free(pln_lists *lists) {
    pln_bytes_free(&lists->seen);
    free(lists->is_seen);
    free(lists->biases);
}

void pln_lists_measure(const pln_lists *lists, const pln_sequence *sequence, size_t choices,
                       pln_batch *batch) {
    if (lists->is_seen)
        batch->list_words +=
            lists->seen.size / PLN_WORD + sequence->length - lists->seen_up_to + choices;
    if (lists->counts)
        batch->list_words += sequence->length - lists->reply_start + choices;
    if (lists->fill_mask)
        batch->list_words += choices * mask_words(sequence);
    batch->bias_count += lists->bias_count;
}

/* The batch has room, so none of its appends can fail. */
static size_t append(pln_bytes *array, const void *words, size_t count) {
    size_t start = array->size / PLN_WORD;
    pln_bytes_append(array, words, count * PLN_WORD);
    return start;
}

/* Each choice's list is the one before's and a draft, so they all share one array. */
static void fill_history(const pln_sequence *sequence, pln_batch *batch, size_t first, size_t count,
                         int list, const void *tokens, size_t length) {
    size_t start = append(&batch->lists, tokens, length);
    append(&batch->lists, sequence->tokens + sequence->length, count - 1);
    for (size_t i = 0; i < count; i++)
        pln_batch_set_list(batch, first + i, list, start, length + i);
}

static void fill_biases(const pln_lists *lists, pln_batch *batch, size_t first, size_t count) {
    size_t start = batch->biases.size / PLN_WORD;
    for (size_t i = 0; i < lists->bias_count; i++) {
        append(&batch->bias_tokens, &lists->biases[i].token, 1);
        append(&batch->biases, &lists->biases[i].bias, 1);
    }
    for (size_t i = 0; i < count; i++)
        pln_batch_set_list(batch, first + i, PLN_LIST_BIASES, start, lists->bias_count);
}

static pln_status fill_masks(const pln_lists *lists, const pln_sequence *sequence, pln_batch *batch,
                             size_t first, size_t count) {
    size_t words = mask_words(sequence), length = sequence->length - lists->reply_start;
    const int32_t *reply = sequence->tokens + lists->reply_start;
    for (size_t i = 0; i < count; i++) {
        size_t start = batch->lists.size / PLN_WORD;
        uint32_t *mask = memset(batch->lists.data + batch->lists.size, 0xff, words * PLN_WORD);
        PLN_TRY(lists->fill_mask(lists->mask_user, reply, length + i, mask, words));
        pln_bytes_set_size(&batch->lists, (start + words) * PLN_WORD);
        pln_batch_set_list(batch, first + i, PLN_LIST_MASK, start, words);
        /* A forbidden draft will not be chosen, so the choices after it will not be read. */
        if (i + 1 < count && !(mask[reply[length + i] / 32] >> reply[length + i] % 32 & 1))
            break;
    }
    return PLN_OK;
}

pln_status pln_lists_fill(pln_lists *lists, const pln_sequence *sequence, pln_batch *batch,
                          size_t first, size_t count) {
    if (lists->is_seen) {
        PLN_TRY(note_seen(lists, sequence));
        fill_history(sequence, batch, first, count, PLN_LIST_SEEN, lists->seen.data,
                     lists->seen.size / PLN_WORD);
    }
    if (lists->counts)
        fill_history(sequence, batch, first, count, PLN_LIST_COUNTED,
                     sequence->tokens + lists->reply_start, sequence->length - lists->reply_start);
    if (lists->bias_count)
        fill_biases(lists, batch, first, count);
    return lists->fill_mask ? fill_masks(lists, sequence, batch, first, count) : PLN_OK;
}

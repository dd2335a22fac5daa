/* A text is padded to a length that follows from its own, and
 * shares a run only with others padded alike, so its neighbours cannot change its bits. */
#include "engine/embed/batches.h"

#include "common/arithmetic.h"
#include "support/try.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HOST_ROWS = 512, GPU_ROWS = 4096 }; /* tokens a run, unless one text has more */

/* Each is [texts, length]. The first four are i32, and the others f32. */
enum { TOKENS, POSITIONS, TYPES, OWNERS, MASK, SHARES, INPUTS };
enum { WORD = 4 };

struct pln_text_batch {
    size_t texts, length;
    pln_program *program;
    pln_tensor *inputs[INPUTS], *vectors;
    pln_tensor *table;  /* an encoder's buckets of distance, or a decoder's page tables */
    void *next[INPUTS]; /* the host's copies */
    float *results;
};

typedef struct entry {
    size_t index, padded_length;
} entry;

/* 8, 16, 24, 32, 48, 64, 96 and so on: few programs, and at most a third of padding. */
static size_t padded_length(size_t length) {
    size_t multiple = 8;
    while (4 * multiple < length)
        multiple *= 2;
    return pln_round_up(length, multiple);
}

/* A power of two. Spare rows cost a GPU less than another run would, and a CPU more. */
static size_t batch_size(const pln_encoder *encoder, size_t waiting, size_t length) {
    size_t rows = encoder->on_host ? HOST_ROWS : GPU_ROWS, texts = 1;
    while (2 * texts * length <= rows &&
           (encoder->on_host ? 2 * texts <= waiting : texts < waiting))
        texts *= 2;
    return texts;
}

/* A token's weight in its text's vector, for each pooling that is a weighted sum. */
static float share_of(pln_pooling pooling, size_t index, size_t count) {
    switch (pooling) {
    case PLN_POOLING_FIRST:
        return index == 0;
    case PLN_POOLING_LAST:
        return index == count - 1;
    case PLN_POOLING_WEIGHTED_MEAN:
        return 2 * (float)(index + 1) / (float)(count * (count + 1));
    case PLN_POOLING_SQRT_MEAN:
        return 1 / sqrtf((float)count);
    default:
        return 1 / (float)count;
    }
}

static size_t pages_of(size_t length) {
    return pln_ceil_div(length, (size_t)PLN_PAGE_TOKENS);
}

/* Each text of a batch has the next pages of a decoder's caches, and the next slot. */
static pln_status new_page_tables(const pln_encoder *encoder, pln_text_batch *batch) {
    size_t pages = batch->texts * pages_of(batch->length);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        if (encoder->caches[kind])
            PLN_TRY(
                pln_cache_reserve(encoder->caches[kind],
                                  (int64_t)(kind == PLN_LAYER_RECURRENT ? batch->texts : pages)));
    int32_t *entries = malloc(pages * sizeof *entries);
    if (!entries)
        return pln_out_of_memory();
    for (size_t i = 0; i < pages; i++)
        entries[i] = (int32_t)i;
    pln_status status =
        pln_tensor_new(encoder->weights->device, PLN_I32,
                       PLN_SHAPE(batch->texts, pages_of(batch->length)), entries, &batch->table);
    free(entries);
    return status;
}

static pln_value flat_input(pln_graph *g, const pln_text_batch *batch, int input) {
    return pln_reshape(g, pln_input(g, batch->inputs[input]), PLN_SHAPE(-1));
}

/* The texts run as prompts, end to end. Nothing reads the logits, so the compiler drops them. */
static pln_value record_decoder(pln_graph *g, const pln_encoder *encoder,
                                const pln_text_batch *batch) {
    pln_value owners = flat_input(g, batch, OWNERS), positions = flat_input(g, batch, POSITIONS);
    pln_value normed = PLN_NONE;
    pln_pass pass = {.g = g,
                     .network = &encoder->decoder,
                     .context_length = encoder->settings.max_tokens,
                     .slot_rows = {.slot_ids = owners, .positions = positions},
                     .rope_positions = positions,
                     .sorted = &(pln_sorted_input){0},
                     .normed = &normed};
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pass.caches[kind] = encoder->caches[kind];
    for (int kind = 0; kind < PLN_LAYER_RECURRENT; kind++)
        pass.rows[kind] = (pln_rows){
            .sequences = owners, .positions = positions, .page_tables = pln_input(g, batch->table)};
    pln_network_head(&pass, pln_network_body(&pass, flat_input(g, batch, TOKENS)));
    return pln_reshape(g, normed, PLN_SHAPE(batch->texts, batch->length, -1));
}

static pln_value record_encoder(pln_graph *g, const pln_encoder *encoder,
                                const pln_text_batch *batch) {
    pln_encoder_inputs inputs = {.tokens = pln_input(g, batch->inputs[TOKENS]),
                                 .positions = pln_input(g, batch->inputs[POSITIONS]),
                                 .types = pln_input(g, batch->inputs[TYPES]),
                                 .mask = pln_input(g, batch->inputs[MASK]),
                                 .table = batch->table};
    return encoder->network.family->body(g, encoder->network.model, inputs);
}

static void record(pln_graph *g, const pln_encoder *encoder, const pln_text_batch *batch) {
    pln_value x = (encoder->network.family ? record_encoder : record_decoder)(g, encoder, batch);
    pln_shape row = PLN_SHAPE(batch->texts, 1, batch->length);
    if (encoder->settings.pooling == PLN_POOLING_MAX) {
        pln_value mask = pln_reshape(g, pln_input(g, batch->inputs[MASK]), row);
        x = pln_add(g, pln_permute(g, x, PLN_AXES(0, 2, 1)), mask);
        x = pln_top_k(g, x, 1, NULL);
    } else {
        x = pln_matmul(g, pln_reshape(g, pln_input(g, batch->inputs[SHARES]), row), x);
    }
    x = pln_reshape(g, x, PLN_SHAPE(batch->texts, -1));
    if (encoder->classifies)
        x = encoder->network.family->classify(g, encoder->network.model, x);
    pln_output(g, batch->vectors, x);
}

static pln_status compile(const pln_encoder *encoder, pln_text_batch *batch) {
    pln_device *device = encoder->weights->device;
    PLN_TRY(encoder->network.family ? encoder->network.family->new_table(
                                          encoder->network.model, batch->length, &batch->table)
                                    : new_page_tables(encoder, batch));
    for (int i = 0; i < INPUTS; i++) {
        PLN_TRY(pln_tensor_new(device, i < MASK ? PLN_I32 : PLN_F32,
                               PLN_SHAPE(batch->texts, batch->length), NULL, &batch->inputs[i]));
        batch->next[i] = calloc(batch->texts * batch->length, WORD);
        if (!batch->next[i])
            return pln_out_of_memory();
    }
    PLN_TRY(pln_tensor_new(device, PLN_F32, PLN_SHAPE(batch->texts, pln_encoder_width(encoder)),
                           NULL, &batch->vectors));
    batch->results = malloc(pln_tensor_bytes(batch->vectors));
    if (!batch->results)
        return pln_out_of_memory();
    pln_graph *g = pln_graph_new(device);
    record(g, encoder, batch);
    pln_status status = pln_compile(g, &encoder->compiling, &batch->program);
    pln_graph_free(g);
    return status;
}

static void free_batch(pln_text_batch *batch) {
    if (!batch)
        return;
    pln_program_free(batch->program);
    for (int i = 0; i < INPUTS; i++) {
        pln_tensor_free(batch->inputs[i]);
        free(batch->next[i]);
    }
    pln_tensor_free(batch->table);
    pln_tensor_free(batch->vectors);
    free(batch->results);
    free(batch);
}

void pln_drop_batches(pln_encoder *encoder, int first) {
    for (int i = first; i < PLN_KEPT_BATCHES; i++) {
        free_batch(encoder->batches[i]);
        encoder->batches[i] = NULL;
    }
}

static pln_status new_batch(const pln_encoder *encoder, size_t texts, size_t length,
                            pln_text_batch **batch) {
    pln_text_batch *made = malloc(sizeof *made);
    if (!made)
        return pln_out_of_memory();
    *made = (pln_text_batch){.texts = texts, .length = length};
    pln_status status = compile(encoder, made);
    if (status)
        free_batch(made);
    else
        *batch = made;
    return status;
}

/* Finds or compiles a batch, and makes it the first of those kept. */
static pln_status choose_batch(pln_encoder *encoder, size_t texts, size_t length) {
    pln_text_batch **kept = encoder->batches;
    int place = 0;
    while (place < PLN_KEPT_BATCHES - 1 && kept[place] &&
           (kept[place]->texts != texts || kept[place]->length != length))
        place++;
    pln_text_batch *batch = kept[place];
    if (!batch || batch->texts != texts || batch->length != length) {
        pln_drop_batches(encoder, place);
        pln_status status = new_batch(encoder, texts, length, &batch);
        if (status == PLN_ERROR_MEMORY && place > 0) {
            pln_drop_batches(encoder, place = 0);
            status = new_batch(encoder, texts, length, &batch);
        }
        PLN_TRY(status);
    }
    for (; place > 0; place--)
        kept[place] = kept[place - 1];
    kept[0] = batch;
    return PLN_OK;
}

/* A decoder passes over a row whose owner is negative. */
static void set_row(pln_text_batch *batch, size_t row, const pln_windows *windows, size_t index) {
    const pln_encoder *encoder = windows->encoder;
    const pln_text_window *window = pln_window_at(windows, index);
    const int32_t *tokens = (const int32_t *)windows->tokens.data + window->first;
    const int32_t *types = (const int32_t *)windows->types.data + window->first;
    size_t start = row * batch->length, count = window->count;
    for (size_t i = 0, at = start; i < batch->length; i++, at++) {
        bool is_real = i < count;
        ((int32_t *)batch->next[TOKENS])[at] = is_real ? tokens[i] : 0;
        ((int32_t *)batch->next[POSITIONS])[at] = is_real ? (int32_t)i : 0;
        ((int32_t *)batch->next[TYPES])[at] = is_real ? types[i] : 0;
        ((int32_t *)batch->next[OWNERS])[at] = is_real ? (int32_t)row : -1;
        ((float *)batch->next[MASK])[at] = is_real ? 0 : -INFINITY;
        ((float *)batch->next[SHARES])[at] =
            is_real ? share_of(encoder->settings.pooling, i, count) : 0;
    }
    if (encoder->network.family)
        encoder->network.family->number_tokens(encoder->network.model, tokens, count,
                                               (int32_t *)batch->next[POSITIONS] + start);
}

static pln_status run(pln_text_batch *batch) {
    for (int i = 0; i < INPUTS; i++)
        PLN_TRY(
            pln_tensor_write(batch->inputs[i], batch->next[i], pln_tensor_bytes(batch->inputs[i])));
    PLN_TRY(pln_run(batch->program));
    return pln_tensor_read(batch->vectors, batch->results, pln_tensor_bytes(batch->vectors));
}

static pln_status deliver(const pln_encoder *encoder, const float *result, float *target) {
    size_t width = pln_encoder_width(encoder);
    bool has_f16_cache = !encoder->network.family && encoder->compiling.precision == PLN_FAST;
    for (size_t i = 0; i < width; i++)
        if (!isfinite(result[i]))
            return pln_fail(PLN_ERROR_FORMAT, "the model gave NaN or infinity: %s",
                            pln_cause_of_nan(has_f16_cache));
    memcpy(target, result, width * sizeof *result);
    return PLN_OK;
}

/* Runs entries that have one padded length. */
static pln_status run_alike(pln_encoder *encoder, const entry *entries, size_t count,
                            const pln_windows *windows, float *results) {
    size_t width = pln_encoder_width(encoder), length = entries->padded_length;
    for (size_t first = 0; first < count; first += encoder->batches[0]->texts) {
        PLN_TRY(choose_batch(encoder, batch_size(encoder, count - first, length), length));
        pln_text_batch *batch = encoder->batches[0];
        for (size_t row = 0; row < batch->texts; row++) /* spare rows repeat the first text */
            set_row(batch, row, windows, entries[first + row < count ? first + row : first].index);
        PLN_TRY(run(batch));
        for (size_t row = 0; row < batch->texts && first + row < count; row++) {
            size_t index = entries[first + row].index;
            PLN_TRY(pln_in_text(
                windows, deliver(encoder, batch->results + row * width, results + index * width),
                pln_window_at(windows, index)->text));
        }
    }
    return PLN_OK;
}

static int compare_entries(const void *a, const void *b) {
    size_t x = ((const entry *)a)->padded_length, y = ((const entry *)b)->padded_length;
    return (x > y) - (x < y);
}

pln_status pln_run_in_batches(pln_encoder *encoder, const pln_windows *windows, float *results) {
    size_t count = windows->count;
    entry *entries = calloc(count, sizeof *entries);
    if (!entries)
        return pln_out_of_memory();
    for (size_t i = 0; i < count; i++)
        entries[i] = (entry){i, padded_length(pln_window_at(windows, i)->count)};
    qsort(entries, count, sizeof *entries, compare_entries);
    pln_status status = PLN_OK;
    for (size_t first = 0, end = 0; first < count && !status; first = end) {
        while (end < count && entries[end].padded_length == entries[first].padded_length)
            end++;
        status = run_alike(encoder, entries + first, end - first, windows, results);
    }
    free(entries);
    return status;
}

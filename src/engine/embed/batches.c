/* Running an encoder over many texts. A text is padded to a length that follows from its own, and
 * shares a run only with others padded alike, so its neighbours cannot change its bits. */
#include "engine/embed/embedder.h"

#include "support/try.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HOST_ROWS = 512, GPU_ROWS = 4096 }; /* tokens a run, unless one text has more */

/* Each is [texts, length]. The first two are i32, and the others f32. */
enum { TOKENS, POSITIONS, MASK, SHARES, INPUTS };
enum { WORD = 4 };

struct pln_batch {
    size_t texts, length;
    pln_program *program;
    pln_tensor *inputs[INPUTS], *vectors;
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
    return (length + multiple - 1) / multiple * multiple;
}

/* A power of two. Spare rows cost a GPU less than another run would, and a CPU more. */
static size_t batch_size(const pln_embedder *embedder, size_t waiting, size_t length) {
    size_t rows = embedder->on_host ? HOST_ROWS : GPU_ROWS, texts = 1;
    while (2 * texts * length <= rows &&
           (embedder->on_host ? 2 * texts <= waiting : texts < waiting))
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

static void record(pln_graph *g, const pln_embedder *embedder, const pln_batch *batch) {
    pln_value mask = pln_input(g, batch->inputs[MASK]);
    pln_value x = pln_bert_record(g, &embedder->bert, pln_input(g, batch->inputs[TOKENS]),
                                  pln_input(g, batch->inputs[POSITIONS]), mask);
    pln_shape row = PLN_SHAPE(batch->texts, 1, batch->length);
    if (embedder->settings.pooling == PLN_POOLING_MAX) {
        x = pln_add(g, pln_permute(g, x, PLN_AXES(0, 2, 1)), pln_reshape(g, mask, row));
        x = pln_top_k(g, x, 1, NULL);
    } else {
        x = pln_matmul(g, pln_reshape(g, pln_input(g, batch->inputs[SHARES]), row), x);
    }
    x = pln_reshape(g, x, PLN_SHAPE(batch->texts, -1));
    pln_output(g, batch->vectors, embedder->settings.normalized ? pln_l2_norm(g, x, 1e-24f) : x);
}

static pln_status compile(const pln_embedder *embedder, pln_batch *batch) {
    pln_device *device = embedder->bert.weights.device;
    for (int i = 0; i < INPUTS; i++) {
        PLN_TRY(pln_tensor_new(device, i < MASK ? PLN_I32 : PLN_F32,
                               PLN_SHAPE(batch->texts, batch->length), NULL, &batch->inputs[i]));
        batch->next[i] = calloc(batch->texts * batch->length, WORD);
        if (!batch->next[i])
            return pln_out_of_memory();
    }
    PLN_TRY(pln_tensor_new(device, PLN_F32, PLN_SHAPE(batch->texts, embedder->bert.hidden_size),
                           NULL, &batch->vectors));
    batch->results = malloc(pln_tensor_bytes(batch->vectors));
    if (!batch->results)
        return pln_out_of_memory();
    pln_graph *g = pln_graph_new(device);
    record(g, embedder, batch);
    pln_status status = pln_compile(g, &embedder->compiling, &batch->program);
    pln_graph_free(g);
    return status;
}

static void free_batch(pln_batch *batch) {
    if (!batch)
        return;
    pln_program_free(batch->program);
    for (int i = 0; i < INPUTS; i++) {
        pln_tensor_free(batch->inputs[i]);
        free(batch->next[i]);
    }
    pln_tensor_free(batch->vectors);
    free(batch->results);
    free(batch);
}

void pln_drop_batches(pln_embedder *embedder, int first) {
    for (int i = first; i < PLN_KEPT_BATCHES; i++) {
        free_batch(embedder->batches[i]);
        embedder->batches[i] = NULL;
    }
}

static pln_status new_batch(const pln_embedder *embedder, size_t texts, size_t length,
                            pln_batch **batch) {
    pln_batch *made = malloc(sizeof *made);
    if (!made)
        return pln_out_of_memory();
    *made = (pln_batch){.texts = texts, .length = length};
    pln_status status = compile(embedder, made);
    if (status)
        free_batch(made);
    else
        *batch = made;
    return status;
}

/* Finds or compiles a batch, and makes it the first of those kept. */
static pln_status choose_batch(pln_embedder *embedder, size_t texts, size_t length) {
    pln_batch **kept = embedder->batches;
    int place = 0;
    while (place < PLN_KEPT_BATCHES - 1 && kept[place] &&
           (kept[place]->texts != texts || kept[place]->length != length))
        place++;
    pln_batch *batch = kept[place];
    if (!batch || batch->texts != texts || batch->length != length) {
        pln_drop_batches(embedder, place);
        pln_status status = new_batch(embedder, texts, length, &batch);
        if (status == PLN_ERROR_MEMORY && place > 0) {
            pln_drop_batches(embedder, place = 0);
            status = new_batch(embedder, texts, length, &batch);
        }
        PLN_TRY(status);
    }
    for (; place > 0; place--)
        kept[place] = kept[place - 1];
    kept[0] = batch;
    return PLN_OK;
}

static void set_row(const pln_embedder *embedder, pln_batch *batch, size_t row,
                    const int32_t *tokens, size_t count) {
    size_t start = row * batch->length;
    int32_t *ids = (int32_t *)batch->next[TOKENS] + start;
    int32_t *positions = (int32_t *)batch->next[POSITIONS] + start;
    float *mask = (float *)batch->next[MASK] + start,
          *shares = (float *)batch->next[SHARES] + start;
    for (size_t i = 0; i < batch->length; i++) {
        ids[i] = i < count ? tokens[i] : 0;
        positions[i] = 0;
        mask[i] = i < count ? 0 : -INFINITY;
        shares[i] = i < count ? share_of(embedder->settings.pooling, i, count) : 0;
    }
    pln_bert_number_tokens(&embedder->bert, tokens, count, positions);
}

static pln_status run(pln_batch *batch) {
    for (int i = 0; i < INPUTS; i++)
        PLN_TRY(
            pln_tensor_write(batch->inputs[i], batch->next[i], pln_tensor_bytes(batch->inputs[i])));
    PLN_TRY(pln_run(batch->program));
    return pln_tensor_read(batch->vectors, batch->results, pln_tensor_bytes(batch->vectors));
}

static pln_status deliver(const float *result, size_t width, size_t index, float *vectors) {
    for (size_t i = 0; i < width; i++)
        if (!isfinite(result[i]))
            return pln_fail(PLN_ERROR_FORMAT, "text %zu: the model gave NaN or infinity",
                            index + 1);
    memcpy(vectors + index * width, result, width * sizeof *result);
    return PLN_OK;
}

/* Embeds entries that have one padded length. */
static pln_status embed_alike(pln_embedder *embedder, const entry *entries, size_t count,
                              const int32_t *const *tokens, const size_t *lengths, float *vectors) {
    size_t width = (size_t)embedder->bert.hidden_size, length = entries->padded_length;
    for (size_t first = 0; first < count; first += embedder->batches[0]->texts) {
        PLN_TRY(choose_batch(embedder, batch_size(embedder, count - first, length), length));
        pln_batch *batch = embedder->batches[0];
        for (size_t row = 0; row < batch->texts; row++) { /* spare rows repeat the first text */
            size_t index = entries[first + row < count ? first + row : first].index;
            set_row(embedder, batch, row, tokens[index], lengths[index]);
        }
        PLN_TRY(run(batch));
        for (size_t row = 0; row < batch->texts && first + row < count; row++)
            PLN_TRY(
                deliver(batch->results + row * width, width, entries[first + row].index, vectors));
    }
    return PLN_OK;
}

static int compare_entries(const void *a, const void *b) {
    size_t x = ((const entry *)a)->padded_length, y = ((const entry *)b)->padded_length;
    return (x > y) - (x < y);
}

pln_status pln_embed_in_batches(pln_embedder *embedder, const int32_t *const *tokens,
                                const size_t *lengths, size_t count, float *vectors) {
    entry *entries = calloc(count, sizeof *entries);
    if (!entries)
        return pln_out_of_memory();
    for (size_t i = 0; i < count; i++)
        entries[i] = (entry){i, padded_length(lengths[i])};
    qsort(entries, count, sizeof *entries, compare_entries);
    pln_status status = PLN_OK;
    for (size_t first = 0, end = 0; first < count && !status; first = end) {
        while (end < count && entries[end].padded_length == entries[first].padded_length)
            end++;
        status = embed_alike(embedder, entries + first, end - first, tokens, lengths, vectors);
    }
    free(entries);
    return status;
}

#include "quantize/importance.h"

#include "common/arithmetic.h"
#include "support/bytes.h"
#include "support/try.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLED_ROWS = 1024 };

/* No column is given up, and a dead one, all zeros, does not decide its whole group's grid. */
static const float LEAST = 0.25f, MOST = 256;

/* The sum of each column's squares, over rows that are spread through the tensor. Weights that are
 * not finite are refused later. */
static pln_status measure(const pln_checkpoint *checkpoint, const planned_tensor *t, float *row,
                          float *energies) {
    int64_t rows = t->matrices * t->rows, samples = pln_min(rows, SAMPLED_ROWS);
    for (int64_t i = 0; i < samples; i++) {
        PLN_TRY(pln_checkpoint_read_rows(checkpoint, t->info->name, i * rows / samples, 1, PLN_F32,
                                         row));
        for (int64_t j = 0; j < t->columns; j++)
            energies[j] += isfinite(row[j]) ? row[j] * row[j] : 0;
    }
    return PLN_OK;
}

static int by_value(const void *a, const void *b) {
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

/* The embeddings and the head are the other way about: they are large where the stream is. */
static void weigh(const planned_tensor *t, float *spare, float *energies) {
    memcpy(spare, energies, (size_t)t->columns * sizeof *spare);
    qsort(spare, (size_t)t->columns, sizeof *spare, by_value);
    float typical = spare[t->columns / 2];
    bool has_tokens = strstr(t->name, "embed") || strstr(t->name, "lm_head");
    for (int64_t j = 0; j < t->columns; j++) {
        float ratio = has_tokens ? energies[j] / typical : typical / energies[j];
        energies[j] = isnan(ratio) ? 1 : fminf(fmaxf(ratio * ratio, LEAST), MOST);
    }
}

pln_status quantize_guess_importance(const pln_checkpoint *checkpoint, const planned_tensor *tensor,
                                     float **importance) {
    float *row = malloc((size_t)tensor->columns * sizeof *row);
    *importance = calloc((size_t)tensor->columns, sizeof **importance);
    pln_status status =
        row && *importance ? measure(checkpoint, tensor, row, *importance) : pln_out_of_memory();
    if (!status)
        weigh(tensor, row, *importance);
    free(row);
    return status;
}

#include "quantize/moments.h"

#include "common/arithmetic.h"
#include "support/bytes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Blocks are a multiple of this, so that loops over them need no remainder. */
enum { VECTOR = 16 };

/* As shares of a column's own energy, and of the typical one. */
static const float OWN_DAMPING = 0.15f, LEAST_NOISE = 0.05f;

pln_status moments_init(moments *m, int64_t columns, int64_t largest_block) {
    int64_t blocks = pln_ceil_div(columns, largest_block);
    int64_t block = pln_round_up(pln_ceil_div(columns, blocks), VECTOR);
    *m = (moments){columns, pln_ceil_div(columns, block), block, .count = 0};
    size_t size = (size_t)(m->blocks * block);
    m->matrix = calloc(size * (size_t)block, sizeof *m->matrix);
    m->order = calloc(size, sizeof *m->order);
    m->importance = calloc(size, sizeof *m->importance);
    return m->matrix && m->order && m->importance ? PLN_OK : pln_out_of_memory();
}

void moments_free(moments *m) {
    free(m->matrix);
    free(m->order);
    free(m->importance);
}

typedef struct ranked {
    float energy; /* its entry on H's diagonal */
    int32_t column;
} ranked;

static int by_energy(const void *a, const void *b) {
    const ranked *x = a, *y = b;
    return x->energy != y->energy ? (x->energy > y->energy) - (x->energy < y->energy)
                                  : x->column - y->column;
}

static void subtract_multiple(float *restrict target, const float *restrict source, float factor,
                              int64_t first, int64_t end) {
    for (int64_t at = first / VECTOR * VECTOR; at < end; at += VECTOR)
        for (int i = 0; i < VECTOR; i++)
            target[at + i] -= factor * source[at + i];
}

/* Turns the upper triangle of a positive definite matrix into U, with D on its diagonal. Several
 * rows are reduced at once, so that each earlier row is fetched once for them all. */
static void decompose(float *h, int64_t n, const float *floors) {
    for (int64_t first = 0; first < n; first += VECTOR) {
        for (int64_t k = 0; k < first + VECTOR; k++) {
            float *row = h + k * n;
            if (k >= first) {
                row[k] = fmaxf(row[k], floors[k]); /* only rounding could take it lower */
                for (int64_t i = k + 1; i < n; i++)
                    row[i] /= row[k];
            }
            for (int64_t j = pln_max(first, k + 1); j < first + VECTOR; j++)
                subtract_multiple(h + j * n, row, row[j] * row[k], j, n);
        }
    }
}

typedef struct workspace {
    ranked *ranks;
    float *sorted, *damping;
} workspace;

/* Damping adds to the diagonal, as if the inputs had some noise. It goes by the median energy, and
 * not the mean, since a few channels can be a million times the rest. */
static void factor_block(moments *m, int64_t index, float noise, const workspace *w) {
    int64_t n = m->block, first = index * n, real = pln_min(n, m->columns - first);
    float *h = m->matrix + first * n;
    for (int32_t i = 0; i < n; i++)
        w->ranks[i] = (ranked){h[i * n + i], i};
    qsort(w->ranks, (size_t)n, sizeof *w->ranks, by_energy);
    float typical = fmaxf(w->ranks[n - 1 - real / 2].energy, 1e-8f * w->ranks[n - 1].energy);
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = 0; j < n; j++)
            w->sorted[i * n + j] = h[w->ranks[i].column * n + w->ranks[j].column];
        w->damping[i] = fmaxf(noise * typical + OWN_DAMPING * w->ranks[i].energy, 1e-20f);
        w->sorted[i * n + i] += w->damping[i];
    }
    decompose(w->sorted, n, w->damping);
    memcpy(h, w->sorted, (size_t)(n * n) * sizeof *h);
    for (int64_t i = 0; i < n; i++) {
        m->order[first + i] = (int32_t)first + w->ranks[i].column;
        m->importance[m->order[first + i]] = h[i * n + i] / (float)m->count;
    }
}

pln_status moments_factor(moments *m, float caution) {
    size_t n = (size_t)m->block;
    for (size_t i = 0; i < (size_t)m->blocks * n; i++)
        if (!isfinite(m->matrix[i * n + i % n]))
            return pln_fail(PLN_ERROR_FORMAT, "its inputs overflow, or hold NaN");
    workspace w = {calloc(n, sizeof *w.ranks), calloc(n * n, sizeof(float)),
                   calloc(n, sizeof(float))};
    pln_status status = w.ranks && w.sorted && w.damping ? PLN_OK : pln_out_of_memory();
    float noise = caution + LEAST_NOISE + (float)m->block / (float)m->count;
    for (int64_t i = 0; i < m->blocks && !status; i++)
        factor_block(m, i, noise, &w);
    free(w.ranks);
    free(w.sorted);
    free(w.damping);
    return status;
}

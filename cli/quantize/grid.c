#include "quantize/grid.h"

#include "support/try.h"

#include <math.h>

typedef struct group {
    const grid_column *columns;
    const float *importance;
    int count;
    float top; /* the highest code */
    float total_importance;
    float least[GRID_ROWS], most[GRID_ROWS];
} group;

/* A grid, and the weighed squared error that it leaves. */
typedef struct candidate {
    grid grid;
    float error[GRID_ROWS];
} candidate;

static void invert(grid *g) {
    FOR_GRID_ROWS g->inverse[r] = fabsf(g->scale[r]) > 1e-30f ? 1 / g->scale[r] : 0;
}

static void keep_better(candidate *best, const candidate *other) {
    FOR_GRID_ROWS {
        if (other->error[r] < best->error[r]) {
            best->error[r] = other->error[r];
            best->grid.scale[r] = other->grid.scale[r];
            best->grid.bias[r] = other->grid.bias[r];
            best->grid.inverse[r] = other->grid.inverse[r];
        }
    }
}

/* MLX's own rule: the largest magnitude is code 0, and the step is nudged so that zero is a code.
 */
static grid plain_grid(const group *g) {
    grid plain;
    FOR_GRID_ROWS {
        float step = fmaxf((g->most[r] - g->least[r]) / g->top, 1e-7f);
        bool from_least = fabsf(g->least[r]) > fabsf(g->most[r]);
        float edge = from_least ? g->least[r] : g->most[r];
        step = from_least ? step : -step;
        float steps_to_zero = rintf(edge / step);
        plain.scale[r] = steps_to_zero != 0 ? edge / steps_to_zero : step;
        plain.bias[r] = steps_to_zero != 0 ? edge : 0;
    }
    return plain;
}

/* A grid that stops some steps short of the least and the greatest weight. */
static grid clipped_grid(const group *g, float below, float above) {
    grid clipped;
    FOR_GRID_ROWS {
        clipped.scale[r] = (g->most[r] - g->least[r]) / (g->top + below + above);
        clipped.bias[r] = g->least[r] + below * clipped.scale[r];
    }
    invert(&clipped);
    return clipped;
}

/* Takes the codes that a grid gives, and then the grid that suits those codes best: a least-squares
 * line through what rounding missed, against the code. */
static candidate fit(const group *g, grid start) {
    float code[GRID_ROWS] = {0}, code_code[GRID_ROWS] = {0};
    float miss[GRID_ROWS] = {0}, code_miss[GRID_ROWS] = {0}, miss_miss[GRID_ROWS] = {0};
    float top = g->top, total = g->total_importance;
    for (int i = 0; i < g->count; i++) {
        float weight = g->importance[i];
        FOR_GRID_ROWS {
            float position = (g->columns[i].at[r] - start.bias[r]) * start.inverse[r];
            float c = grid_nearest(position, top), m = position - c;
            code[r] += weight * c;
            code_code[r] += weight * c * c;
            miss[r] += weight * m;
            code_miss[r] += weight * c * m;
            miss_miss[r] += weight * m * m;
        }
    }
    candidate fitted;
    FOR_GRID_ROWS {
        float spread = code_code[r] - code[r] * code[r] / total;
        float slope =
            spread > 1e-4f * code_code[r] ? (code_miss[r] - code[r] * miss[r] / total) / spread : 0;
        float shift = (miss[r] - slope * code[r]) / total, scale = start.scale[r];
        fitted.grid.scale[r] = scale + slope * scale;
        fitted.grid.bias[r] = start.bias[r] + shift * scale;
        fitted.error[r] = (miss_miss[r] - slope * code_miss[r] - shift * miss[r]) * scale * scale;
    }
    invert(&fitted.grid);
    return fitted;
}

static pln_status round_to(pln_dtype dtype, float values[GRID_ROWS]) {
    float stored[GRID_ROWS];
    PLN_TRY(pln_convert(PLN_F32, values, dtype, stored, GRID_ROWS));
    return pln_convert(dtype, stored, PLN_F32, values, GRID_ROWS);
}

/* Rounds a grid as the file will hold it, and finds its true error. */
static pln_status settle(const group *g, pln_dtype dtype, candidate *c) {
    PLN_TRY(round_to(dtype, c->grid.scale));
    PLN_TRY(round_to(dtype, c->grid.bias));
    invert(&c->grid);
    grid stored = c->grid;
    float error[GRID_ROWS] = {0}, top = g->top;
    for (int i = 0; i < g->count; i++) {
        float weight = g->importance[i];
        FOR_GRID_ROWS {
            float offset = g->columns[i].at[r] - stored.bias[r];
            float miss = offset - grid_nearest(offset * stored.inverse[r], top) * stored.scale[r];
            error[r] += weight * miss * miss;
        }
    }
    FOR_GRID_ROWS c->error[r] = error[r];
    return PLN_OK;
}

static group survey(const grid_column *columns, const float *importance, int count, int bits) {
    group g = {columns, importance, count, .top = (float)((1 << bits) - 1)};
    FOR_GRID_ROWS g.least[r] = g.most[r] = columns[0].at[r];
    for (int i = 0; i < count; i++) {
        g.total_importance += importance[i];
        FOR_GRID_ROWS {
            float value = columns[i].at[r];
            g.least[r] = value < g.least[r] ? value : g.least[r];
            g.most[r] = value > g.most[r] ? value : g.most[r];
        }
    }
    return g;
}

/* The error is a bumpy function of the grid, so this fits from many starts. */
pln_status grid_choose(const grid_column *columns, const float *importance, int count, int bits,
                       pln_dtype dtype, grid *chosen) {
    static const float clips[] = {0, 0.3f, 0.6f, -0.3f};
    enum { CLIPS = sizeof clips / sizeof *clips };
    group g = survey(columns, importance, count, bits);
    candidate best = fit(&g, clipped_grid(&g, 0, 0));
    for (int i = 1; i < CLIPS * CLIPS; i++) {
        candidate other = fit(&g, clipped_grid(&g, clips[i / CLIPS], clips[i % CLIPS]));
        keep_better(&best, &other);
    }
    best = fit(&g, best.grid);
    candidate plain = {.grid = plain_grid(&g)};
    PLN_TRY(settle(&g, dtype, &plain));
    PLN_TRY(settle(&g, dtype, &best));
    keep_better(&plain, &best);
    *chosen = plain.grid;
    return PLN_OK;
}

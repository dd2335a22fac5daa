/* The gated delta rule. The columns of a head's state are independent, so each lane has one. */
#ifndef PLANISH_CPU_INNER_DELTA_H
#define PLANISH_CPU_INNER_DELTA_H

#include "backends/cpu/inner/vector.h"

enum { STATE_VECTORS = 4 };

#define FOR_STATE_VECTORS PLN_UNROLL for (int j = 0; j < STATE_VECTORS; j++)

/* Replaces the values `v` by the results. */
PLN_INLINE void advance_columns(float *state, int64_t key_size, const pln_delta_token *token,
                                float *v) {
    floats recalled[STATE_VECTORS] = {0}, results[STATE_VECTORS] = {0}, changes[STATE_VECTORS];
    floats decay = splat(token->decay);
    for (int64_t i = 0; i < key_size; i++) {
        const float *row = state + i * PLN_STATE_COLUMNS;
        FOR_STATE_VECTORS {
            recalled[j] = multiply_add(splat(token->k[i]), load(row + j * LANES), recalled[j]);
        }
    }
    FOR_STATE_VECTORS {
        changes[j] = (load(v + j * LANES) - recalled[j] * decay) * token->beta;
    }
    for (int64_t i = 0; i < key_size; i++) {
        float *row = state + i * PLN_STATE_COLUMNS;
        floats k = splat(token->k[i]), q = splat(token->q[i]);
        FOR_STATE_VECTORS {
            floats next = multiply_add(k, changes[j], load(row + j * LANES) * decay);
            store(row + j * LANES, next);
            results[j] = multiply_add(q, next, results[j]);
        }
    }
    FOR_STATE_VECTORS {
        store(v + j * LANES, results[j]);
    }
}

static void advance_state(float *panel, int64_t key_size, int64_t column, pln_delta_token *tokens,
                          int64_t count) {
    for (int first = 0; first < PLN_STATE_COLUMNS; first += STATE_VECTORS * LANES) {
        for (int64_t i = 0; i < count; i++)
            advance_columns(panel + first, key_size, &tokens[i], tokens[i].v + column + first);
    }
}

#endif

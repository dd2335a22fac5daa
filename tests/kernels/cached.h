/* Cases of attention over a cache. */
#ifndef PLANISH_TESTS_CACHED_H
#define PLANISH_TESTS_CACHED_H

#include "harness.h"

/* Queries and keys this large give scores a deviation of 2, so that single keys matter. */
#define SPREAD 2.4f

typedef enum bias_form { NO_BIAS, BIAS_FOR_EACH, MASK_BY_ROW, BIAS_BY_HEAD } bias_form;

enum { MAX_SEQUENCES = 8, LAYERS = 3, LAYER = 1, PADDING_ROWS = 3 };

/* Each sequence has `past` positions in the cache already, and brings `fresh` rows. */
typedef struct batch {
    const char *name;
    struct {
        int past, fresh;
    } sequences[MAX_SEQUENCES];
    bool has_padding, is_shuffled;
} batch;

typedef struct cached {
    batch batch;
    int key_heads, group, size;
    pln_dtype cache_dtype, dtype;
    pln_attention_options options;
    bool checks_independence;
    int bits;       /* in place of cache_dtype */
    int value_size; /* if it is not `size` */
    bool is_latent, has_sinks, has_horizons;
    bias_form bias;
} cached;

typedef struct places {
    int32_t *sequences, *positions;
    int count;
} places;

extern const batch small_batches[6], large_batches[4];

tolerance attention_tolerance(const trial *t);
pln_value random_bias(trial *t, bias_form form, int64_t heads, int64_t rows, int64_t keys);
pln_rows rows_of(trial *t, const places *p, int first, int count, pln_value tables);
pln_cache *new_cache(trial *t, const cached *c);
void write_random(trial *t, const cached *c, pln_cache *cache, int layer, pln_rows rows);
void check_cached(cached c);

#endif

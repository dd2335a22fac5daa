#include "cached.h"

const batch small_batches[] = {
    {"first", {{0, 1}}, false, false},
    {"step", {{200, 1}}, false, false},
    {"steps", {{63, 1}, {64, 1}, {0, 1}, {0, 0}, {130, 1}}, true, false},
    {"prompt", {{0, 70}}, true, false},
    {"mixed", {{61, 9}, {0, 17}, {127, 1}, {3, 2}}, true, false},
    {"shuffled", {{60, 8}, {0, 5}, {70, 1}}, true, true},
};

const batch large_batches[] = {
    {"deep step", {{2500, 1}}, false, false},
    {"deep steps", {{1023, 1}, {1024, 1}, {5, 1}, {2047, 2}, {511, 1}, {256, 1}}, true, false},
    {"long prompt", {{0, 300}}, false, false},
    {"deep chunk", {{2300, 70}, {100, 33}}, true, false},
};

/* For values within 1. A score's error moves the result by at most half as much. In f32 scores are
 * good to some 100 roundoffs. Rounding q and k to bf16 gives them a deviation of 5e-3, and values
 * and probabilities may then be rounded too, by up to 2^-8 each. */
tolerance attention_tolerance(const trial *t) {
    return WITHIN(0, t->options.precision == PLN_EXACT ? 160 * ROUNDOFF : 0x1p-6);
}

static places new_places(trial *t, int capacity) {
    size_t bytes = (size_t)capacity * sizeof(int32_t);
    return (places){trial_memory(t, bytes), trial_memory(t, bytes), 0};
}

static void add_place(places *p, int sequence, int position) {
    p->sequences[p->count] = sequence;
    p->positions[p->count++] = position;
}

pln_rows rows_of(trial *t, const places *p, int first, int count, pln_value tables) {
    pln_rows rows = {.page_tables = tables};
    rows.sequences = raw_input(t, PLN_I32, PLN_SHAPE(count), p->sequences + first);
    rows.positions = raw_input(t, PLN_I32, PLN_SHAPE(count), p->positions + first);
    return rows;
}

/* Positions before this are outside every fresh row's window: never written, and maybe unmapped. */
static int first_needed(const cached *c, int sequence) {
    int first = c->batch.sequences[sequence].past - c->options.window + 1;
    return c->options.window && first > 0 ? first : 0;
}

static int value_size_of(const cached *c) {
    return c->value_size ? c->value_size : c->size;
}

static int length_of(const cached *c, int sequence) {
    return c->batch.sequences[sequence].past + c->batch.sequences[sequence].fresh;
}

/* Pages in shuffled order, some of them spare, and -1 for every entry that is not needed. */
static pln_value make_page_tables(trial *t, const cached *c, pln_cache *cache) {
    int width = 0, pages = 2;
    for (int s = 0; s < MAX_SEQUENCES; s++) {
        int needed = (length_of(c, s) + PLN_PAGE_TOKENS - 1) / PLN_PAGE_TOKENS;
        width = needed + 1 > width ? needed + 1 : width;
        pages += needed;
    }
    trial_note(t, pln_cache_reserve(cache, pages / 2));
    trial_note(t, pln_cache_reserve(cache, pages));
    int32_t *order = trial_memory(t, (size_t)pages * sizeof *order);
    for (int i = 0; i < pages; i++)
        order[i] = i;
    shuffle(&t->random, order, pages);

    int32_t *tables = trial_memory(t, MAX_SEQUENCES * (size_t)width * sizeof *tables);
    for (int s = 0; s < MAX_SEQUENCES; s++) {
        for (int i = 0; i < width; i++) {
            bool is_needed =
                i >= first_needed(c, s) / PLN_PAGE_TOKENS && i * PLN_PAGE_TOKENS < length_of(c, s);
            tables[s * width + i] = is_needed ? *order++ : -1;
        }
    }
    return raw_input(t, PLN_I32, PLN_SHAPE(MAX_SEQUENCES, width), tables);
}

static void list_places(trial *t, const cached *c, places *past, places *fresh) {
    int capacity = PADDING_ROWS;
    for (int s = 0; s < MAX_SEQUENCES; s++)
        capacity += length_of(c, s);
    *past = new_places(t, capacity);
    *fresh = new_places(t, capacity);
    for (int s = 0; s < MAX_SEQUENCES; s++) {
        for (int position = first_needed(c, s); position < length_of(c, s); position++)
            add_place(position < c->batch.sequences[s].past ? past : fresh, s, position);
        if (s == 0 && c->batch.has_padding)
            add_place(fresh, -1, 0);
    }
    if (c->batch.has_padding) {
        add_place(fresh, 0, -1);
        add_place(fresh, -1, -1);
    }
    if (c->batch.is_shuffled) {
        uint64_t same_order = t->random;
        shuffle(&same_order, fresh->sequences, fresh->count);
        shuffle(&t->random, fresh->positions, fresh->count);
    }
}

/* A head whose rotation lies within 0.3 of a step from a code, so that no device can round it
 * another way. One head in 16 is zeros. */
static void fill_near_codes(uint64_t *random, int bits, int size, float spread, float *head) {
    int limit = (1 << (bits - 1)) - 1, block = size & -size;
    float step =
        spread * (0.75f + random_float(random, 0.25f)) / (float)limit / sqrtf((float)block);
    if (random_below(random, 16) == 0)
        step = 0;
    for (int i = 0; i < size; i++) {
        int code = random_below(random, 2 * limit - 1) - limit + 1;
        head[i] = step * ((float)code + random_float(random, 0.3f));
    }
    head[random_below(random, size)] = step * (float)(random_below(random, 2) ? limit : -limit);
    for (int bit = 1; bit < block; bit *= 2) {
        for (int i = 0; i < size; i++) {
            if (i & bit) {
                float sum = head[i - bit] + head[i];
                head[i] = head[i - bit] - head[i];
                head[i - bit] = sum;
            }
        }
    }
}

static pln_value random_heads(trial *t, const cached *c, pln_shape shape, float spread) {
    if (!c->bits)
        return random_input(t, c->dtype, shape, spread);
    float *values = trial_memory(t, (size_t)elements_of(shape) * sizeof *values);
    for (int64_t start = 0; start < elements_of(shape); start += shape.dims[2])
        fill_near_codes(&t->random, c->bits, (int)shape.dims[2], spread, values + start);
    return float_input(t, c->dtype, shape, values);
}

void write_random(trial *t, const cached *c, pln_cache *cache, int layer, pln_rows rows) {
    pln_shape shape =
        PLN_SHAPE(pln_value_shape(t->g, rows.positions).dims[0], c->key_heads, c->size);
    pln_value k = random_heads(t, c, shape, SPREAD);
    shape.dims[2] = value_size_of(c);
    pln_value v = random_heads(t, c, shape, c->bits ? 0.7f : 1);
    pln_cache_write(t->g, cache, layer, rows, k, v);
}

pln_cache *new_cache(trial *t, const cached *c) {
    pln_cache_layout layout = {.layers = LAYERS,
                               .heads = c->key_heads,
                               .head_size = c->size,
                               .dtype = c->cache_dtype,
                               .bits = c->bits,
                               .value_size = c->value_size};
    pln_cache *cache;
    trial_note(t, pln_cache_new(t->device, &layout, &cache));
    return cache;
}

/* A mask hides half of the keys, and all of them from row 1. */
pln_value random_bias(trial *t, bias_form form, int64_t heads, int64_t rows, int64_t keys) {
    if (form == NO_BIAS)
        return PLN_NONE;
    if (form != MASK_BY_ROW)
        return random_input(t, form == BIAS_FOR_EACH ? PLN_F32 : PLN_BF16,
                            PLN_SHAPE(heads, form == BIAS_FOR_EACH ? rows : 1, keys), 2);
    float *mask = trial_memory(t, (size_t)(rows * keys) * sizeof *mask);
    for (int64_t i = 0; i < rows * keys; i++)
        mask[i] = i / keys == 1 || random_below(&t->random, 2) ? -INFINITY : 0;
    return float_input(t, PLN_F16, PLN_SHAPE(rows, keys), mask);
}

/* Some lie before their rows, where they change nothing. */
static pln_value random_horizons(trial *t, const cached *c, const places *p) {
    int32_t *horizons = trial_memory(t, (size_t)p->count * sizeof *horizons);
    for (int i = 0; i < p->count; i++)
        horizons[i] = p->sequences[i] < 0 || i % 4 == 3
                          ? -1
                          : random_below(&t->random, length_of(c, p->sequences[i]));
    return raw_input(t, PLN_I32, PLN_SHAPE(p->count), horizons);
}

static pln_attention_options options_of(trial *t, const cached *c, int rows, pln_value tables) {
    int64_t heads = (int64_t)c->key_heads * c->group;
    int64_t keys = pln_value_shape(t->g, tables).dims[1] * PLN_PAGE_TOKENS;
    pln_attention_options options = c->options;
    options.bias = random_bias(t, c->bias, heads, rows, keys);
    if (c->has_sinks)
        options.sinks = random_input(t, PLN_F32, PLN_SHAPE(heads), 8);
    if (c->is_latent)
        options.value_queries =
            random_input(t, c->dtype, PLN_SHAPE(rows, heads, value_size_of(c)), 2 * SPREAD);
    return options;
}

static pln_value some_rows(trial *t, pln_value x, int axis, int first, int count) {
    if (!x.index || pln_value_shape(t->g, x).dims[pln_value_shape(t->g, x).rank + axis] == 1)
        return x;
    return pln_slice(t->g, x, axis, first, count);
}

static void build_cached(trial *t, const void *spec) {
    const cached *c = spec;
    pln_cache *cache = new_cache(t, c);
    pln_value tables = make_page_tables(t, c, cache);
    places past, fresh;
    list_places(t, c, &past, &fresh);
    if (past.count)
        write_random(t, c, cache, LAYER, rows_of(t, &past, 0, past.count, tables));
    pln_rows rows = rows_of(t, &fresh, 0, fresh.count, tables);
    write_random(t, c, cache, LAYER + 1, rows);
    write_random(t, c, cache, LAYER, rows);

    int64_t heads = (int64_t)c->key_heads * c->group, width = heads * c->size;
    const float *queries = random_floats(t, fresh.count * width, SPREAD);
    pln_value q = float_input(t, c->dtype, PLN_SHAPE(fresh.count, heads, c->size), queries);
    const pln_attention_options options = options_of(t, c, fresh.count, tables);
    pln_value horizons = rows.horizons = c->has_horizons ? random_horizons(t, c, &fresh) : PLN_NONE;
    int whole = expect(t, pln_cache_attention(t->g, cache, LAYER, rows, q, &options),
                       attention_tolerance(t));

    for (int part = 0; c->checks_independence && part < 3; part++) {
        int first = part * (fresh.count - 1) / 2, count = part == 1 ? (fresh.count + 3) / 4 : 1;
        rows = rows_of(t, &fresh, first, count, tables);
        q = float_input(t, c->dtype, PLN_SHAPE(count, heads, c->size), queries + first * width);
        pln_attention_options own = options;
        own.bias = some_rows(t, options.bias, -2, first, count);
        own.value_queries = some_rows(t, options.value_queries, -3, first, count);
        rows.horizons = some_rows(t, horizons, -1, first, count);
        expect_twin(t, pln_cache_attention(t->g, cache, LAYER, rows, q, &own),
                    attention_tolerance(t), whole, first * heads * value_size_of(c));
    }
    pln_cache_free(cache);
}

void check_cached(cached c) {
    check_all_modes(build_cached, &c,
                    "cached %s heads=%dx%d size=%d/%d cache=%s x=%s window=%d cap=%g bias=%d%s%s%s",
                    c.batch.name, c.key_heads, c.group, c.size, value_size_of(&c),
                    c.bits == 8 ? "8-bit"
                    : c.bits    ? "4-bit"
                                : pln_dtype_name(c.cache_dtype),
                    pln_dtype_name(c.dtype), c.options.window, c.options.soft_cap, c.bias,
                    c.is_latent ? " latent" : "", c.has_sinks ? " sinks" : "",
                    c.has_horizons ? " horizons" : "");
}

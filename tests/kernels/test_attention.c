/* Attention, with and without a cache. */
#include "harness.h"

/* Queries and keys this large give scores a deviation of 2, so that single keys matter. */
#define SPREAD 2.4f

static const int head_sizes[] = {64, 128, 16, 72, 80, 256};

/* For values within 1. A score's error moves the result by at most half as much. In f32 scores are
 * good to some 100 roundoffs. Rounding q and k to bf16 gives them a deviation of 5e-3, and values
 * and probabilities may then be rounded too, by up to 2^-8 each. */
static tolerance attention_tolerance(const trial *t) {
    return WITHIN(0, t->options.precision == PLN_EXACT ? 160 * ROUNDOFF : 0x1p-6);
}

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
    int bits; /* in place of cache_dtype */
} cached;

typedef struct places {
    int32_t *sequences, *positions;
    int count;
} places;

static places new_places(trial *t, int capacity) {
    size_t bytes = (size_t)capacity * sizeof(int32_t);
    return (places){trial_memory(t, bytes), trial_memory(t, bytes), 0};
}

static void add_place(places *p, int sequence, int position) {
    p->sequences[p->count] = sequence;
    p->positions[p->count++] = position;
}

static pln_rows rows_of(trial *t, const places *p, int first, int count, pln_value tables) {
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
static void fill_near_codes(uint64_t *random, const cached *c, float spread, float *head) {
    int limit = (1 << (c->bits - 1)) - 1, block = c->size & -c->size;
    float step =
        spread * (0.75f + random_float(random, 0.25f)) / (float)limit / sqrtf((float)block);
    if (random_below(random, 16) == 0)
        step = 0;
    for (int i = 0; i < c->size; i++) {
        int code = random_below(random, 2 * limit - 1) - limit + 1;
        head[i] = step * ((float)code + random_float(random, 0.3f));
    }
    head[random_below(random, c->size)] = step * (float)(random_below(random, 2) ? limit : -limit);
    for (int bit = 1; bit < block; bit *= 2) {
        for (int i = 0; i < c->size; i++) {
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
    for (int64_t start = 0; start < elements_of(shape); start += c->size)
        fill_near_codes(&t->random, c, spread, values + start);
    return float_input(t, c->dtype, shape, values);
}

static void write_random(trial *t, const cached *c, pln_cache *cache, int layer, pln_rows rows) {
    pln_shape shape =
        PLN_SHAPE(pln_value_shape(t->g, rows.positions).dims[0], c->key_heads, c->size);
    pln_value k = random_heads(t, c, shape, SPREAD),
              v = random_heads(t, c, shape, c->bits ? 0.7f : 1);
    pln_cache_write(t->g, cache, layer, rows, k, v);
}

static pln_cache *new_cache(trial *t, const cached *c) {
    pln_cache_layout layout = {.layers = LAYERS,
                               .heads = c->key_heads,
                               .head_size = c->size,
                               .dtype = c->cache_dtype,
                               .bits = c->bits};
    pln_cache *cache;
    trial_note(t, pln_cache_new(t->device, &layout, &cache));
    return cache;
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
    int whole = expect(t, pln_cache_attention(t->g, cache, LAYER, rows, q, &c->options),
                       attention_tolerance(t));

    for (int part = 0; c->checks_independence && part < 3; part++) {
        int first = part * (fresh.count - 1) / 2, count = part == 1 ? (fresh.count + 3) / 4 : 1;
        rows = rows_of(t, &fresh, first, count, tables);
        q = float_input(t, c->dtype, PLN_SHAPE(count, heads, c->size), queries + first * width);
        expect_twin(t, pln_cache_attention(t->g, cache, LAYER, rows, q, &c->options),
                    attention_tolerance(t), whole, first * width);
    }
    pln_cache_free(cache);
}

static void check_cached(cached c) {
    check_all_modes(build_cached, &c,
                    "cached %s heads=%dx%d size=%d cache=%s x=%s window=%d cap=%g", c.batch.name,
                    c.key_heads, c.group, c.size,
                    c.bits == 8 ? "8-bit"
                    : c.bits    ? "4-bit"
                                : pln_dtype_name(c.cache_dtype),
                    pln_dtype_name(c.dtype), c.options.window, c.options.soft_cap);
}

static const batch small_batches[] = {
    {"first", {{0, 1}}, false, false},
    {"step", {{200, 1}}, false, false},
    {"steps", {{63, 1}, {64, 1}, {0, 1}, {0, 0}, {130, 1}}, true, false},
    {"prompt", {{0, 70}}, true, false},
    {"mixed", {{61, 9}, {0, 17}, {127, 1}, {3, 2}}, true, false},
    {"shuffled", {{60, 8}, {0, 5}, {70, 1}}, true, true},
};

static const batch large_batches[] = {
    {"deep step", {{2500, 1}}, false, false},
    {"deep steps", {{1023, 1}, {1024, 1}, {5, 1}, {2047, 2}, {511, 1}, {256, 1}}, true, false},
    {"long prompt", {{0, 300}}, false, false},
    {"deep chunk", {{2300, 70}, {100, 33}}, true, false},
};

static void cached_head_sizes(void **state) {
    (void)state;
    for (int b = 0; b < COUNT(small_batches); b++) {
        for (int s = 0; s < COUNT(head_sizes); s++) {
            for (int d = 0; d < 3; d++) {
                if (is_thorough() || d == (b + s) % 3)
                    check_cached((cached){small_batches[b], 1 + (b + s) % 2, 1 + (b / 2 + d) % 3,
                                          head_sizes[s], float_dtypes[d], .dtype = PLN_F32});
            }
        }
    }
    finish_cases();
}

static void cached_head_groups(void **state) {
    (void)state;
    for (int group = 1; group <= 12; group++) {
        for (int b = 0; b < (is_thorough() ? COUNT(small_batches) : 1); b++)
            check_cached((cached){CYCLE(small_batches, b + group), 2, group,
                                  head_sizes[(group + b / 2) % 3], CYCLE(float_dtypes, group / 2),
                                  .dtype = CYCLE(float_dtypes, group)});
    }
    check_cached((cached){small_batches[2], 1, 33, 64, PLN_F16, .dtype = PLN_F32});
    check_cached((cached){small_batches[4], 3, 2, 5, PLN_F16, .dtype = PLN_F32});
    finish_cases();
}

static void cached_long_sequences(void **state) {
    (void)state;
    for (int b = 0; b < COUNT(large_batches); b++) {
        for (int s = 0; s < COUNT(head_sizes); s++) {
            if (is_thorough())
                check_cached((cached){large_batches[b], 2, s == 1 ? 4 : 1 + s % 3, head_sizes[s],
                                      CYCLE(float_dtypes, s / 2 + 1), .dtype = PLN_F32});
        }
        check_cached((cached){large_batches[b], 1, 2, b ? 16 : 128, CYCLE(float_dtypes, b + 1),
                              .dtype = PLN_F32});
    }
    finish_cases();
}

static void cached_windows_and_caps(void **state) {
    (void)state;
    static const int windows[] = {1, 7, 64, 65, 100};
    for (int i = 0; i < COUNT(windows); i++) {
        int w = windows[i];
        batch edges = {"edges",
                       {{0, 2 * w + 3}, {w - 1, 1}, {w, 1}, {w + 1, 1}, {3 * w + 200, 5}},
                       true,
                       false};
        check_cached((cached){edges, 1, 2, CYCLE(head_sizes, i), CYCLE(float_dtypes, i + 1),
                              PLN_F32, .options.window = w});
    }
    check_cached((cached){large_batches[1], 1, 4, 64, PLN_F16, PLN_F32, .options.window = 600});
    check_cached((cached){large_batches[3], 1, 2, 128, PLN_F16, PLN_F32, .options.window = 125});
    check_cached(
        (cached){small_batches[4], 1, 2, 64, PLN_F16, PLN_F32, .options.window = INT32_MAX});
    for (int b = 1; b < 5; b++)
        check_cached((cached){small_batches[b], 2, 2, head_sizes[b % 2], CYCLE(float_dtypes, b),
                              PLN_F32, .options = {.scale = 0.07f, .soft_cap = 1.5f}});
    finish_cases();
}

static void cached_rows_are_independent(void **state) {
    (void)state;
    for (int i = 0; i < (is_thorough() ? 12 : 6); i++) {
        batch rows = i < 6 ? small_batches[2 + i % 4] : large_batches[1 + i % 3];
        check_cached((cached){rows, 2, 1 + i % 4, head_sizes[i % 4], CYCLE(float_dtypes, i + 1),
                              PLN_F32, .options.window = i % 5 == 4 ? 50 : 0,
                              .checks_independence = true});
    }
    finish_cases();
}

static cached quantized(batch rows, int key_heads, int group, int size, int bits) {
    return (cached){rows, key_heads, group, size, .dtype = PLN_F32, .bits = bits};
}

static void quantized_head_sizes(void **state) {
    (void)state;
    static const int sizes[] = {64, 128, 16, 80, 96, 256, 32};
    for (int b = 0; b < COUNT(small_batches); b++) {
        for (int s = 0; s < 2 * COUNT(sizes); s++) {
            cached c = quantized(small_batches[b], 1 + (b + s / 2) % 2, 1 + (b + s) % 5,
                                 sizes[s / 2], s % 2 ? 4 : 8);
            if (b == 2) /* bf16 is too coarse to stay near an 8-bit code */
                c.dtype = c.bits == 8 ? PLN_F16 : PLN_BF16;
            if (is_thorough() || (b + s) % 3 == 0)
                check_cached(c);
        }
    }
    check_cached(quantized(small_batches[2], 1, 33, 64, 4));
    finish_cases();
}

static void quantized_long_sequences_and_windows(void **state) {
    (void)state;
    for (int i = 0; i < 2 * COUNT(large_batches); i++) {
        cached c = quantized(large_batches[i / 2], 1, 2, is_thorough() ? 128 : 16, i % 2 ? 4 : 8);
        if (is_thorough() || i < 2)
            check_cached(c);
        c.options = (pln_attention_options){.window = i % 3 ? 65 : 7, .soft_cap = i % 4 ? 0 : 1.5f};
        c.checks_independence = true;
        check_cached(c);
    }
    finish_cases();
}

/* Codes cannot hold NaN or infinity, so the scale must. Head 0 stays sound. */
static void build_not_finite(trial *t, const void *spec) {
    const cached *c = spec;
    pln_cache *cache = new_cache(t, c);
    trial_note(t, pln_cache_reserve(cache, 1));
    places first = {(int32_t[]){0}, (int32_t[]){0}, 1};
    pln_rows rows =
        rows_of(t, &first, 0, 1, raw_input(t, PLN_I32, PLN_SHAPE(1, 1), first.positions));
    pln_shape shape = PLN_SHAPE(1, 3, 16);
    pln_value q = random_input(t, PLN_F32, shape, 1);
    pln_value v = float_input(t, PLN_F32, shape, (float[48]){[21] = NAN, [40] = -INFINITY});
    pln_cache_write(t->g, cache, LAYER, rows, q, v);
    expect(t, pln_cache_attention(t->g, cache, LAYER, rows, q, NULL), attention_tolerance(t));
    pln_cache_free(cache);
}

static void quantized_values_keep_nan(void **state) {
    (void)state;
    for (int bits = 4; bits <= 8; bits += 4) {
        cached c = quantized(small_batches[0], 3, 1, 16, bits);
        check_all_modes(build_not_finite, &c, "cached NaN %d-bit", bits);
    }
    finish_cases();
}

static void quantized_pages_are_small(void **state) {
    (void)state;
    for (int bits = 4; bits <= 8; bits += 4) {
        pln_cache_layout layout = {.layers = 2, .heads = 8, .head_size = 128, .bits = bits};
        pln_cache *cache;
        assert_ok(pln_cache_new(tested_device(), &layout, &cache));
        assert_in_range(pln_cache_page_bytes(cache), 1,
                        2 * 8 * 2 * PLN_PAGE_TOKENS * (16 * bits + 8));
        pln_cache_free(cache);
    }
}

/* Pages are 2 MiB, which no device rounds up. Position 0 is all that the query sees. */
static void a_cache_shrinks_under_its_programs(void **state) {
    (void)state;
    pln_device *device = tested_device();
    pln_cache_layout layout = {.layers = 64, .heads = 1, .head_size = 64, .dtype = PLN_F32};
    pln_cache *cache;
    pln_tensor *page, *output;
    assert_ok(pln_cache_new(device, &layout, &cache));
    assert_ok(pln_tensor_new(device, PLN_I32, PLN_SHAPE(1, 1), &(int32_t){4}, &page));
    assert_ok(pln_tensor_new(device, PLN_F32, PLN_SHAPE(1, 1, 64), NULL, &output));
    assert_ok(pln_cache_reserve(cache, 2));
    assert_ok(pln_cache_reserve(cache, 5));
    pln_graph *g = pln_graph_new(device);
    pln_value zero = pln_constant(g, PLN_I32, PLN_SHAPE(1), &(int32_t){0});
    pln_rows rows = {.sequences = zero, .positions = zero, .page_tables = pln_input(g, page)};
    pln_value v = pln_constant(g, PLN_F32, PLN_SHAPE(1, 1, 64), (float[64]){7});
    pln_program *writer, *reader;
    pln_cache_write(g, cache, 63, rows, v, v);
    assert_ok(pln_compile(g, NULL, &writer));
    pln_graph_free(g);
    g = pln_graph_new(device);
    zero = pln_constant(g, PLN_I32, PLN_SHAPE(1), &(int32_t){0});
    rows = (pln_rows){.sequences = zero, .positions = zero, .page_tables = pln_input(g, page)};
    pln_value q = pln_constant(g, PLN_F32, PLN_SHAPE(1, 1, 64), (float[64]){0});
    pln_output(g, output, pln_cache_attention(g, cache, 63, rows, q, NULL));
    assert_ok(pln_compile(g, &(pln_compile_options){.precision = PLN_EXACT}, &reader));
    pln_graph_free(g);

    assert_ok(pln_submit(writer, NULL));
    assert_ok(pln_cache_copy_page(cache, 1, 4));
    uint64_t used = tested_info().used_bytes;
    assert_ok(pln_cache_shrink(cache, 2));
    assert_int_equal(pln_cache_pages(cache), 2);
    assert_int_equal(used - tested_info().used_bytes, 3 * pln_cache_page_bytes(cache));
    assert_ok(pln_wait(writer, 0));
    assert_int_equal(pln_run(reader), PLN_ERROR_ARGUMENT);
    assert_ok(pln_cache_reserve(cache, 6));
    assert_ok(pln_cache_copy_page(cache, 4, 1));
    float first;
    assert_ok(pln_run(reader));
    assert_ok(pln_tensor_read_range(output, 0, &first, sizeof first));
    assert_true(first == 7);
    assert_ok(pln_cache_shrink(cache, 0));
    assert_int_equal(pln_cache_pages(cache), 0);
    assert_int_equal(pln_cache_shrink(cache, -1), PLN_ERROR_ARGUMENT);

    pln_program_free(writer);
    pln_program_free(reader);
    pln_tensor_free(page);
    pln_tensor_free(output);
    pln_cache_free(cache);
}

typedef struct bad_row {
    int32_t sequence, position, page;
    bool is_write;
} bad_row;

/* Row 0 is sound, and row 1 is not. */
static void build_bad_row(trial *t, const void *spec) {
    const bad_row *bad = spec;
    cached c = {.key_heads = 2, .size = 64, .dtype = PLN_F32};
    pln_cache *cache = new_cache(t, &c);
    trial_note(t, pln_cache_reserve(cache, 2));
    int32_t entries[] = {0, -1, bad->page, 1};
    places p = {(int32_t[]){0, bad->sequence}, (int32_t[]){0, bad->position}, 2};
    pln_rows rows = rows_of(t, &p, 0, 2, raw_input(t, PLN_I32, PLN_SHAPE(2, 2), entries));
    if (bad->is_write) {
        write_random(t, &c, cache, LAYER, rows);
    } else {
        pln_value q = random_input(t, PLN_F32, PLN_SHAPE(2, 4, 64), 1);
        expect(t, pln_cache_attention(t->g, cache, LAYER, rows, q, NULL), UNCHECKED);
    }
    expect_fault(t, bad->sequence != 1 ? "sequence" : bad->page == 1 ? "position" : "page");
    pln_cache_free(cache);
}

static void cached_faults(void **state) {
    (void)state;
    static const bad_row rows[] = {
        {2, 0, 1, false},         {INT32_MAX, 0, 1, false}, {1, 128, 1, false},
        {1, INT32_MAX, 1, false}, {1, 5, 2, false},         {1, 5, -1, false},
        {1, 5, INT32_MAX, false},
    };
    for (int i = 0; i < 2 * COUNT(rows); i++) {
        bad_row bad = rows[i / 2];
        bad.is_write = i % 2;
        check_all_modes(build_bad_row, &bad, "cache %s sequence=%d position=%d page=%d",
                        bad.is_write ? "write" : "attention", bad.sequence, bad.position, bad.page);
    }
    finish_cases();
}

typedef struct plain {
    int rows, keys, key_heads, group, size;
    pln_dtype dtype, key_dtype;
    pln_attention_options options;
    bool has_segments;
} plain;

static void build_plain(trial *t, const void *spec) {
    const plain *p = spec;
    pln_attention_options options = p->options;
    if (p->has_segments) {
        /* Runs of random length, whose numbers come back later. */
        int32_t *segments = trial_memory(t, (size_t)p->keys * sizeof *segments);
        for (int i = 1; i < p->keys; i++)
            segments[i] = (segments[i - 1] + (random_below(&t->random, 20) == 0)) % 4;
        options.segments = raw_input(t, PLN_I32, PLN_SHAPE(p->keys), segments);
    }
    pln_shape keys = PLN_SHAPE(p->keys, p->key_heads, p->size);
    pln_value q =
        random_input(t, p->dtype, PLN_SHAPE(p->rows, p->key_heads * p->group, p->size), SPREAD);
    pln_value k = random_input(t, p->key_dtype, keys, SPREAD);
    pln_value v = random_input(t, p->key_dtype, keys, 1);
    expect(t, pln_attention(t->g, q, k, v, &options), attention_tolerance(t));
}

static void check_plain(plain p) {
    check_all_modes(build_plain, &p,
                    "attention %dx%d heads=%dx%d size=%d q=%s k=%s%s%s window=%d cap=%g", p.rows,
                    p.keys, p.key_heads, p.group, p.size, pln_dtype_name(p.dtype),
                    pln_dtype_name(p.key_dtype), p.options.full ? " full" : "",
                    p.has_segments ? " segments" : "", p.options.window, p.options.soft_cap);
}

static void plain_attention(void **state) {
    (void)state;
    static const int lengths[][2] = {{1, 1},   {1, 200},   {9, 9},    {33, 130},
                                     {70, 70}, {300, 300}, {65, 1100}};
    uint64_t random = 1;
    for (int i = 0; i < 8 * (COUNT(lengths) - (is_thorough() ? 0 : 2)); i++) {
        plain p = {lengths[i / 8][0],
                   lengths[i / 8][1],
                   1 + i % 2,
                   1 + random_below(&random, 3),
                   CYCLE(head_sizes, i + i / 8),
                   CYCLE(float_dtypes, i),
                   .has_segments = i & 4};
        p.key_dtype = i % 5 ? p.dtype : CYCLE(float_dtypes, i + 1);
        p.options = (pln_attention_options){
            .full = i & 1, .window = i & 2 ? 20 : 0, .soft_cap = i % 7 ? 0 : 2};
        check_plain(p);
    }
    check_plain((plain){70, 5, 2, 2, 64, PLN_F32, PLN_F32, .options.full = true});
    check_plain((plain){9, 40, 1, 12, 5, PLN_F32, PLN_F32, .options.scale = -0.3f});
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cached_head_sizes),
        cmocka_unit_test(cached_head_groups),
        cmocka_unit_test(cached_long_sequences),
        cmocka_unit_test(cached_windows_and_caps),
        cmocka_unit_test(cached_rows_are_independent),
        cmocka_unit_test(quantized_head_sizes),
        cmocka_unit_test(quantized_long_sequences_and_windows),
        cmocka_unit_test(quantized_values_keep_nan),
        cmocka_unit_test(quantized_pages_are_small),
        cmocka_unit_test(a_cache_shrinks_under_its_programs),
        cmocka_unit_test(plain_attention),
        cmocka_unit_test(cached_faults),
    };
    return RUN_ON_DEVICES(tests);
}

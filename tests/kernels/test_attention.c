/* Attention, with and without a cache. */
#include "cached.h"

static const int head_sizes[] = {64, 128, 16, 72, 80, 256};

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
    bool has_segments, has_sinks;
    bias_form bias;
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
    int64_t heads = (int64_t)p->key_heads * p->group;
    options.bias = random_bias(t, p->bias, heads, p->rows, p->keys);
    if (p->has_sinks)
        options.sinks = random_input(t, PLN_F32, PLN_SHAPE(heads), 8);
    pln_shape keys = PLN_SHAPE(p->keys, p->key_heads, p->size);
    pln_value q = random_input(t, p->dtype, PLN_SHAPE(p->rows, heads, p->size), SPREAD);
    pln_value k = random_input(t, p->key_dtype, keys, SPREAD);
    pln_value v = random_input(t, p->key_dtype, keys, 1);
    expect(t, pln_attention(t->g, q, k, v, &options), attention_tolerance(t));
}

static void check_plain(plain p) {
    check_all_modes(build_plain, &p,
                    "attention %dx%d heads=%dx%d size=%d q=%s k=%s%s%s window=%d cap=%g bias=%d%s",
                    p.rows, p.keys, p.key_heads, p.group, p.size, pln_dtype_name(p.dtype),
                    pln_dtype_name(p.key_dtype), p.options.full ? " full" : "",
                    p.has_segments ? " segments" : "", p.options.window, p.options.soft_cap, p.bias,
                    p.has_sinks ? " sinks" : "");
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

static void plain_sinks_biases_and_wide_heads(void **state) {
    (void)state;
    static const int sizes[] = {64, 20, 512, 128, 264};
    for (int i = 0; i < 10; i++)
        check_plain((plain){i % 3 ? 9 : 37,
                            70,
                            1 + i % 2,
                            1 + i % 3,
                            CYCLE(sizes, i),
                            CYCLE(float_dtypes, i),
                            CYCLE(float_dtypes, i),
                            {.full = i & 1, .soft_cap = i == 5 ? 2 : 0},
                            i == 6,
                            i % 3 == 1,
                            (bias_form)(i % 4)});
    check_plain((plain){70, 70, 2, 2, 64, PLN_BF16, PLN_BF16, .has_sinks = true});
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
        cmocka_unit_test(plain_sinks_biases_and_wide_heads),
        cmocka_unit_test(cached_faults),
    };
    return RUN_ON_DEVICES(tests);
}

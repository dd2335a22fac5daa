/* Attention over a cache with sinks, wide heads, latent values, a bias and horizons. */
#include "cached.h"

/* Goes round the five kinds of cache. */
static cached case_of(int index, batch rows, int key_heads, int group, int size) {
    cached c = {rows, key_heads, group, size, .dtype = PLN_F32, .checks_independence = true};
    if (index % 5 < 3)
        c.cache_dtype = CYCLE(float_dtypes, index % 5 + 1);
    else
        c.bits = index % 5 == 3 ? 8 : 4;
    return c;
}

static void sinks(void **state) {
    (void)state;
    static const int sizes[] = {64, 128, 16, 256};
    for (int i = 0; i < (is_thorough() ? 30 : 6); i++) {
        cached c = case_of(i, CYCLE(small_batches, i), 2, i % 3 ? 1 + i % 2 : 8, CYCLE(sizes, i));
        c.has_sinks = true, c.options.window = i % 4 == 1 ? 30 : 0;
        check_cached(c);
    }
    for (int i = 0; i < (is_thorough() ? COUNT(large_batches) : 1); i++) {
        cached c = case_of(0, large_batches[i], 1, 2, 64);
        c.has_sinks = true;
        check_cached(c);
    }
    finish_cases();
}

static void wide_heads(void **state) {
    (void)state;
    static const int sizes[] = {512, 320, 512, 272};
    for (int i = 0; i < (is_thorough() ? 30 : 5); i++) {
        cached c = case_of(i, CYCLE(small_batches, i + 1), 1 + i % 2, 1 + i / 5 * 3 + i % 2,
                           i < 5 ? 512 : CYCLE(sizes, i));
        c.options = (pln_attention_options){.window = i % 7 == 2 ? 40 : 0, .soft_cap = i % 4 == 3};
        check_cached(c);
    }
    for (int i = 0; i < COUNT(large_batches) && is_thorough(); i++)
        check_cached(case_of(0, large_batches[i], 1, 2, 512));
    check_cached(case_of(0, small_batches[2], 1, 1, 261));
    finish_cases();
}

static void latent_values(void **state) {
    (void)state;
    /* query heads, and the sizes of keys and values */
    static const int sizes[][3] = {{3, 16, 32}, {2, 64, 512}, {5, 48, 16}, {20, 64, 512}};
    for (int i = 0; i < (is_thorough() ? 24 : 12); i++) {
        const int *n = sizes[i % (is_thorough() ? 4 : 3)];
        cached c = case_of(i, CYCLE(small_batches, i + i / 3), 1 + (i == 2), n[0], n[1]);
        c.value_size = n[2], c.is_latent = i % 7 != 5, c.has_sinks = i == 6;
        check_cached(c);
    }
    cached odd = case_of(0, small_batches[4], 1, 2, 6),
           deep = case_of(0, large_batches[1], 1, 2, 16);
    odd.value_size = 21, deep.value_size = 32, odd.is_latent = deep.is_latent = true;
    check_cached(odd);
    check_cached(deep);
    for (int i = 0; i < 2 && is_thorough(); i++) {
        cached c = case_of(0, i ? large_batches[0] : small_batches[2], 1, i ? 20 : 128, 64);
        c.value_size = 512, c.is_latent = true;
        check_cached(c);
    }
    finish_cases();
}

static void biases_and_horizons(void **state) {
    (void)state;
    for (int i = 0; i < (is_thorough() ? 24 : 10); i++) {
        cached c = case_of(i, CYCLE(small_batches, i + 2), 1 + i % 2, 2, i % 3 ? 32 : 256);
        c.bias = (bias_form)(i % 4), c.has_horizons = i % 4 == 0 || i % 3 == 0;
        c.has_sinks = i == 2;
        c.options = (pln_attention_options){.window = i % 8 < 2 ? 20 : 0, .soft_cap = i == 5};
        check_cached(c);
    }
    cached far = case_of(0, large_batches[2], 1, 1, 16);
    far.has_horizons = true, far.options.window = 5;
    check_cached(far);
    finish_cases();
}

static void build_far_horizon(trial *t, const void *spec) {
    cached c = {.key_heads = 1, .size = 16, .dtype = PLN_F32};
    pln_cache *cache = new_cache(t, &c);
    trial_note(t, pln_cache_reserve(cache, 1));
    places first = {(int32_t[]){0}, (int32_t[]){0}, 1};
    pln_rows rows =
        rows_of(t, &first, 0, 1, raw_input(t, PLN_I32, PLN_SHAPE(1, 1), first.positions));
    rows.horizons = raw_input(t, PLN_I32, PLN_SHAPE(1), spec);
    pln_value q = random_input(t, PLN_F32, PLN_SHAPE(1, 1, 16), 1);
    expect(t, pln_cache_attention(t->g, cache, LAYER, rows, q, NULL), UNCHECKED);
    expect_fault(t, "position");
    pln_cache_free(cache);
}

static void a_horizon_past_the_table_fails_the_run(void **state) {
    (void)state;
    check_all_modes(build_far_horizon, &(int32_t){PLN_PAGE_TOKENS}, "horizon of 64");
    check_all_modes(build_far_horizon, &(int32_t){INT32_MAX}, "the largest horizon");
    finish_cases();
}

static void latents_are_stored_once(void **state) {
    (void)state;
    pln_cache_layout layout = {.layers = 1, .heads = 1, .head_size = 64, .value_size = 512};
    pln_cache *cache;
    assert_ok(pln_cache_new(tested_device(), &layout, &cache));
    assert_int_equal(pln_cache_page_bytes(cache), PLN_PAGE_TOKENS * 576 * 2);
    pln_cache_free(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sinks),
        cmocka_unit_test(wide_heads),
        cmocka_unit_test(latent_values),
        cmocka_unit_test(biases_and_horizons),
        cmocka_unit_test(a_horizon_past_the_table_fails_the_run),
        cmocka_unit_test(latents_are_stored_once),
    };
    return RUN_ON_DEVICES(tests);
}

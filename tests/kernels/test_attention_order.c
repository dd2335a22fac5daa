/* Where a device's phases agree, a position's attention has the same bits in a whole prompt, in a
 * chunk, among steps and alone. */
#include "harness.h"

enum { MOST_PAGES = 144, MOST_POSITIONS = 9000, PAST = 300, KEY_HEADS = 2 };

/* A GPU's segments grow at 4,096 and at 8,192 positions. */
#define LENGTH (is_thorough() ? MOST_POSITIONS : 1400)
#define PAGES (is_thorough() ? MOST_PAGES : 24)

typedef struct setting {
    int group, size, bits;
    pln_dtype dtype;
    pln_attention_options options;
    int latent_size; /* of the values, if they are latents */
    bool has_sinks;
} setting;

typedef struct sequence {
    setting setting;
    pln_precision precision;
    pln_cache *cache;
    float *q, *k, *v, *value_queries;
    bool has_horizons;   /* the rows' own positions, which must change no bit */
    const int32_t *past; /* if not NULL, the program first writes these positions, to other pages */
} sequence;

static int value_size_of(const setting *given) {
    return given->latent_size ? given->latent_size : given->size;
}

static float *new_heads(uint64_t *random, int heads, int size, float spread) {
    size_t count = (size_t)LENGTH * (size_t)heads * (size_t)size;
    float *values = malloc((count + 1) * sizeof *values);
    assert_non_null(values);
    for (size_t i = 0; i < count; i++)
        values[i] = random_float(random, spread);
    return values;
}

static pln_value rows_at(pln_graph *g, const float *all, int heads, int size, pln_value positions) {
    return pln_gather_rows(g, pln_constant(g, PLN_F32, PLN_SHAPE(LENGTH, heads, size), all),
                           positions);
}

static pln_rows write_entries(pln_graph *g, const sequence *s, const int32_t *positions,
                              int count) {
    static const int32_t zeros[MOST_POSITIONS];
    int32_t table[MOST_PAGES];
    for (int i = 0; i < PAGES; i++)
        table[i] = (i * 7 + (s->past != NULL)) % PAGES;
    pln_rows rows = {.sequences = pln_constant(g, PLN_I32, PLN_SHAPE(count), zeros),
                     .positions = pln_constant(g, PLN_I32, PLN_SHAPE(count), positions),
                     .page_tables = pln_constant(g, PLN_I32, PLN_SHAPE(1, PAGES), table)};
    pln_value k = rows_at(g, s->k, KEY_HEADS, s->setting.size, rows.positions);
    pln_value v = rows_at(g, s->v, KEY_HEADS, value_size_of(&s->setting), rows.positions);
    pln_cache_write(g, s->cache, 0, rows, k, v);
    return rows;
}

/* Writes these positions' keys and values, and gives their attention, for the caller to free. */
static float *attend(const sequence *s, pln_phase phase, const int32_t *positions, int count) {
    pln_graph *g = pln_graph_new(tested_device());
    if (s->past)
        write_entries(g, s, s->past, PAST);
    pln_rows rows = write_entries(g, s, positions, count);
    int heads = KEY_HEADS * s->setting.group;
    pln_value q = rows_at(g, s->q, heads, s->setting.size, rows.positions);
    pln_attention_options options = s->setting.options;
    if (s->setting.latent_size)
        options.value_queries =
            rows_at(g, s->value_queries, heads, s->setting.latent_size, rows.positions);
    if (s->setting.has_sinks)
        options.sinks = pln_constant(g, PLN_F32, PLN_SHAPE(heads), s->q);
    rows.horizons = s->has_horizons ? rows.positions : PLN_NONE;
    pln_tensor *tensor;
    assert_ok(pln_eval(g, pln_cache_attention(g, s->cache, 0, rows, q, &options),
                       &(pln_compile_options){s->precision, phase, .poison = true}, &tensor));
    float *result = malloc(pln_tensor_bytes(tensor));
    assert_non_null(result);
    assert_ok(pln_tensor_read(tensor, result, pln_tensor_bytes(tensor)));
    pln_tensor_free(tensor);
    pln_graph_free(g);
    return result;
}

static void expect_same(const sequence *s, const float *whole, const int32_t *positions,
                        int count) {
    size_t width =
        (size_t)KEY_HEADS * (size_t)s->setting.group * (size_t)value_size_of(&s->setting);
    for (int i = 0; i < 2; i++) {
        pln_phase phase = i ? PLN_PREFILL : PLN_DECODE; /* first, while the past is new */
        float *got = attend(s, phase, positions, count);
        for (size_t row = 0; row < (size_t)count; row++) {
            const void *expected = whole + (size_t)positions[row] * width, *own = got + row * width;
            assert_true(isfinite(got[row * width]));
            if (memcmp(own, expected, width * sizeof *got) != 0)
                fail_msg("size %d, precision %d: position %d differs among %d rows in phase %d%s",
                         s->setting.size, s->precision, positions[row], count, phase,
                         s->has_horizons ? ", with horizons" : "");
        }
        free(got);
    }
}

static void check_sequence(sequence *s, uint64_t *random) {
    const int32_t edges[] = {0, 255, 256, 257, 511, 700, 1023, 1024, 1279, LENGTH - 1};
    int32_t positions[MOST_POSITIONS];
    for (int i = 0; i < LENGTH; i++)
        positions[i] = i;
    float *whole = attend(s, PLN_PREFILL, positions, LENGTH);
    for (int i = 0; i < COUNT(edges); i++)
        expect_same(s, whole, &edges[i], 1);
    expect_same(s, whole, positions + 1019, 9);
    expect_same(s, whole, positions + 1201, 130);
    s->has_horizons = true;
    expect_same(s, whole, positions + 1201, 70);
    expect_same(s, whole, positions + LENGTH - 1, 1);
    s->has_horizons = false;
    shuffle(random, positions, LENGTH);
    expect_same(s, whole, positions, 3);
    expect_same(s, whole, positions, 40);
    for (int i = 0; i <= PAST; i++)
        positions[i] = i;
    s->past = positions;
    expect_same(s, whole, positions + PAST, 1);
    s->past = NULL;
    free(whole);
}

static void a_position_has_one_set_of_bits(void **state) {
    (void)state;
    static const setting settings[] = {
        {2, 64, .dtype = PLN_F16},
        {1, 24, .dtype = PLN_F32, .options.window = 600},
        {4, 32, .dtype = PLN_BF16, .options = {.window = 130, .soft_cap = 1.5f}},
        {3, 16, .bits = 8},
        {9, 256, .dtype = PLN_F16, .options.window = 5000},
        {4, 128, .dtype = PLN_F16},
        {1, 128, .bits = 4, .options.window = 1025},
        {2, 16, .dtype = PLN_F16, .latent_size = 32, .has_sinks = true},
        {8, 64, .dtype = PLN_F16, .options.window = 128, .has_sinks = true},
        {2, 256, .bits = 8, .options.window = 512},
        {2, 512, .dtype = PLN_F16},
        {5, 64, .dtype = PLN_F16, .latent_size = 512},
    };
    if (!tested_info().phases_agree && !is_device("cpu"))
        skip();
    uint64_t random = 1;
    for (int i = 0; i < 2 * COUNT(settings); i++) {
        setting given = settings[i / 2];
        if (given.group * given.size > 128 && (!is_thorough() || i % 2))
            continue; /* these are for a GPU's fast kernels */
        sequence s = {given, i % 2 ? PLN_EXACT : PLN_FAST, .cache = NULL};
        s.q = new_heads(&random, KEY_HEADS * given.group, given.size, 2.4f);
        s.k = new_heads(&random, KEY_HEADS, given.size, 2.4f);
        s.v = new_heads(&random, KEY_HEADS, value_size_of(&given), 1);
        s.value_queries = new_heads(&random, KEY_HEADS * given.group, given.latent_size, 2.4f);
        pln_cache_layout layout = {
            1,           KEY_HEADS,          given.size,
            given.dtype, .bits = given.bits, .value_size = given.latent_size};
        assert_ok(pln_cache_new(tested_device(), &layout, &s.cache));
        assert_ok(pln_cache_reserve(s.cache, PAGES));
        check_sequence(&s, &random);
        pln_cache_free(s.cache);
        free(s.q);
        free(s.k);
        free(s.v);
        free(s.value_queries);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_position_has_one_set_of_bits)};
    return RUN_ON_DEVICES(tests);
}

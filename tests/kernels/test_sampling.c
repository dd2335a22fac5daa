/* Sampling with penalties, biases and masks, failures by row, and log-probabilities. */
#include "harness.h"

enum { FAVOURITES = 12, MOST_HISTORY = 600, MOST_BIASES = 10, LATEST = 2 };

typedef struct batch {
    int64_t rows, vocabulary;
    pln_dtype dtype;
    bool has_broken_rows, reports_failures, has_only_latest;
    int bad_list; /* if not 0, one more than a list whose range in the last row is wrong */
    int k;
} batch;

/* A few tokens all over the vocabulary lead each row, so that every adjustment can change it. */
static int32_t favourite(const batch *b, int64_t which) {
    return (int32_t)(which * (b->vocabulary - 1) / (FAVOURITES - 1));
}

static pln_value tokens_near_the_top(trial *t, const batch *b, pln_shape shape) {
    int32_t *tokens = trial_memory(t, (size_t)elements_of(shape) * sizeof *tokens);
    for (int64_t i = 0; i < elements_of(shape); i++) {
        int32_t dice = random_below(&t->random, FAVOURITES + 4);
        tokens[i] = dice < FAVOURITES    ? favourite(b, dice)
                    : dice == FAVOURITES ? -1
                                         : random_below(&t->random, b->vocabulary + 3);
    }
    return raw_input(t, PLN_I32, shape, tokens);
}

static pln_value logits_of(trial *t, const batch *b) {
    static const float broken[] = {NAN, INFINITY, -INFINITY};
    float *logits = random_floats(t, b->rows * b->vocabulary, 4);
    for (int64_t row = 0; row < b->rows; row++) {
        float *own = logits + row * b->vocabulary;
        for (int i = 0; i < FAVOURITES; i++)
            own[favourite(b, i)] = 6 + random_float(&t->random, 1);
        for (int64_t i = 0; i < b->vocabulary; i++) {
            own[i] -= row % 2 ? 10 : 0;
            if (b->has_broken_rows && row % 4 < 3 && (i == 3 || row % 4 == 2))
                own[i] = broken[row % 4];
        }
    }
    return float_input(t, b->dtype, PLN_SHAPE(b->rows, b->vocabulary), logits);
}

/* Row r has the lists whose bits are set in r, so row 0 has none. */
static bool has_list(int64_t row, int list) {
    return row >> list & 1;
}

static pln_value settings_of(trial *t, const batch *b) {
    float(*settings)[PLN_SAMPLE_COLUMNS] = trial_memory(t, (size_t)b->rows * sizeof *settings);
    for (int64_t row = 0; row < b->rows; row++) {
        settings[row][PLN_SAMPLE_TEMPERATURE] = row % 3 ? 0 : 0.9f;
        settings[row][PLN_SAMPLE_TOP_K] = 5;
        settings[row][PLN_SAMPLE_DRAW] = 0.5f + random_float(&t->random, 0.49f);
        settings[row][PLN_SAMPLE_REPEAT_PENALTY] = has_list(row, PLN_LIST_SEEN) ? 1.3f : 0;
        if (has_list(row, PLN_LIST_COUNTED)) {
            settings[row][PLN_SAMPLE_PRESENCE_PENALTY] = row % 5 ? random_float(&t->random, 1) : 0;
            settings[row][PLN_SAMPLE_FREQUENCY_PENALTY] = random_float(&t->random, 0.5f);
        }
    }
    return raw_input(t, PLN_F32, PLN_SHAPE(b->rows, PLN_SAMPLE_COLUMNS), settings);
}

static pln_value ranges_of(trial *t, const batch *b, const int64_t sizes[PLN_LISTS]) {
    int32_t(*ranges)[PLN_LISTS][2] = trial_memory(t, (size_t)b->rows * sizeof *ranges);
    for (int64_t row = 0; row < b->rows; row++) {
        for (int list = 0; list < PLN_LISTS; list++) {
            /* Every other mask stops short of the vocabulary. */
            int64_t count = list == PLN_LIST_MASK ? 1 + (sizes[list] / 2 - 1) / (1 + row % 2)
                            : row % 7 == 3        ? sizes[list]
                                                  : 1 + random_below(&t->random, MOST_BIASES);
            ranges[row][list][0] = random_below(&t->random, sizes[list] - count + 1);
            ranges[row][list][1] = has_list(row, list) ? (int32_t)count : 0;
        }
    }
    if (b->bad_list) {
        int32_t *range = ranges[b->rows - 1][b->bad_list - 1];
        range[0] = b->bad_list == 1 ? -1 : b->bad_list == 2 ? INT32_MAX : 1;
        range[1] = b->bad_list == 3 ? -1 : (int32_t)sizes[b->bad_list - 1];
    }
    return raw_input(t, PLN_I32, PLN_SHAPE(b->rows, PLN_LISTS, 2), ranges);
}

static void build_sample(trial *t, const void *spec) {
    const batch *b = spec;
    int64_t words = 2 * ((b->vocabulary + 31) / 32), biases = 4 * MOST_BIASES;
    uint32_t *masks = trial_memory(t, (size_t)words * sizeof *masks);
    for (int64_t i = 0; i < words; i++)
        masks[i] = i % 5 == 4 ? UINT32_MAX : random_bits(&t->random) | 1;
    pln_sample_options options = {0};
    options.ranges = ranges_of(t, b, (int64_t[]){MOST_HISTORY, MOST_HISTORY, biases, words});
    options.history = tokens_near_the_top(t, b, PLN_SHAPE(MOST_HISTORY));
    options.latest = tokens_near_the_top(t, b, PLN_SHAPE(b->rows, LATEST));
    options.bias_tokens = tokens_near_the_top(t, b, PLN_SHAPE(biases));
    options.biases = random_input(t, PLN_F32, PLN_SHAPE(biases), 2);
    options.masks = raw_input(t, PLN_I32, PLN_SHAPE(words), masks);
    if (b->has_only_latest)
        options = (pln_sample_options){.latest = options.latest};
    pln_value logits = logits_of(t, b), settings = settings_of(t, b), failed = PLN_NONE;
    expect(t,
           pln_sample_with(t->g, logits, settings, b->reports_failures ? &failed : NULL, &options),
           EXACTLY);
    if (b->reports_failures)
        expect(t, failed, EXACTLY);
    expect_fault(t, b->bad_list ? "is outside its array" : NULL);
}

static void adjustments(void **state) {
    (void)state;
    static const int64_t vocabularies[] = {13, 257, 4096, 9001, 151937};
    for (int i = 0; i < COUNT(vocabularies) - !is_thorough(); i++) {
        batch b = {48, vocabularies[i], CYCLE(float_dtypes, i + 2), .reports_failures = i % 2};
        check(build_sample, &b, "sample_with %s V=%d", pln_dtype_name(b.dtype), (int)b.vocabulary);
    }
    check(build_sample, &(batch){16, 300, PLN_F32, .has_only_latest = true}, "sample_with latest");
    finish_cases();
}

static void a_broken_row_fails_alone(void **state) {
    (void)state;
    batch b = {16, 2500, PLN_F32, .has_broken_rows = true, .reports_failures = true};
    check(build_sample, &b, "sample_with broken rows");
    finish_cases();
}

static void a_range_outside_its_array_fails_the_run(void **state) {
    (void)state;
    for (int list = 0; list < PLN_LISTS; list++)
        check(build_sample, &(batch){4, 300, PLN_F32, .bad_list = 1 + list}, "bad list %d", list);
    finish_cases();
}

/* The sum of exponentials is good to 1e-5 of itself, and so its logarithm to 1e-5. */
static void build_log_probabilities(trial *t, const void *spec) {
    const batch *b = spec;
    const int32_t recipes[] = {1 + b->k, 0, 1, 2, -1, 1 + b->k / 2, INT32_MAX};
    int32_t *counts = trial_memory(t, (size_t)b->rows * sizeof *counts);
    for (int64_t row = 0; row < b->rows; row++)
        counts[row] = CYCLE(recipes, row);
    pln_value logits = logits_of(t, b), tokens = tokens_near_the_top(t, b, PLN_SHAPE(b->rows)), top;
    pln_value wanted = raw_input(t, PLN_I32, PLN_SHAPE(b->rows), counts);
    expect(t, pln_log_probabilities(t->g, logits, tokens, wanted, b->k, &top),
           WITHIN(4 * ROUNDOFF, 1e-5));
    expect(t, top, EXACTLY);
}

static void log_probabilities(void **state) {
    (void)state;
    static const batch batches[] = {
        {7, 1, PLN_F32, .k = 1},           {21, 20, PLN_F16, .k = 20},
        {28, 1000, PLN_F32, true, .k = 5}, {7, 5003, PLN_BF16, .k = 1024},
        {3, 151937, PLN_F32, .k = 20},
    };
    for (const batch *b = batches; b < batches + COUNT(batches); b++)
        check(build_log_probabilities, b, "log_probabilities V=%d k=%d", (int)b->vocabulary, b->k);
    finish_cases();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adjustments),
        cmocka_unit_test(a_broken_row_fails_alone),
        cmocka_unit_test(a_range_outside_its_array_fails_the_run),
        cmocka_unit_test(log_probabilities),
    };
    return RUN_ON_DEVICES(tests);
}

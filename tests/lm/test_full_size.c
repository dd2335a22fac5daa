/* The promises, at a real model's size, where kernels split their work in ways that small models
 * never reach. PLANISH_TEST_FULL_SIZE names the checkpoint, such as one from bench/synth_model.py.
 */
#include "tiny_model.h"

#include <math.h>
#include <stdio.h>

/* A prompt fills a chunk, and gives each split of decode attention a second turn. */
enum { PROMPT = 2200, STEPS = 4, MOST_OTHERS = 255, SKIPPED = 77 };

static const double MOST_DIVERGENCE = 5e-3;

static pln_model *model;
static size_t vocabulary;

static pln_context *new_context(pln_context_options options) {
    pln_context *context = NULL;
    TINY_OK(pln_context_new(model, &options, &context));
    return context;
}

static int32_t token_at(size_t index) {
    return (int32_t)((index + 1) * 2654435761u % vocabulary);
}

static pln_sequence *new_sequence(pln_context *context, size_t first, size_t length,
                                  float *logits) {
    int32_t tokens[PROMPT];
    for (size_t i = 0; i < length; i++)
        tokens[i] = token_at(first + i);
    pln_sequence *sequence = NULL;
    TINY_OK(pln_sequence_new(context, &sequence));
    TINY_OK(pln_sequence_feed(sequence, tokens, length, &(pln_feed_options){.logits = logits}));
    return sequence;
}

static float *new_rows(size_t count) {
    return test_malloc(count * vocabulary * sizeof(float));
}

/* The logits after a prompt, and after each of STEPS more tokens. */
static float *run(pln_context_options options) {
    float *logits = new_rows(1 + STEPS);
    pln_context *context = new_context(options);
    pln_sequence *sequence = new_sequence(context, 0, PROMPT, logits);
    for (size_t step = 1; step <= STEPS; step++) {
        int32_t token = token_at(PROMPT + step);
        TINY_OK(pln_sequence_step(&sequence, &token, 1, logits + step * vocabulary));
    }
    pln_sequence_free(sequence);
    pln_context_free(context);
    return logits;
}

static double log_sum_exp(const float *logits) {
    double peak = logits[0], sum = 0;
    for (size_t i = 0; i < vocabulary; i++)
        peak = fmax(peak, logits[i]);
    for (size_t i = 0; i < vocabulary; i++)
        sum += exp(logits[i] - peak);
    return peak + log(sum);
}

static double divergence(const float *truth, const float *logits) {
    double truth_total = log_sum_exp(truth), total = log_sum_exp(logits), sum = 0;
    for (size_t i = 0; i < vocabulary; i++)
        sum += exp(truth[i] - truth_total) * ((truth[i] - truth_total) - (logits[i] - total));
    return sum;
}

static void fast_agrees_with_exact(void **state) {
    (void)state;
    float *exact = run((pln_context_options){.precision = PLN_EXACT});
    float *fast = run((pln_context_options){0});
    double mean = 0;
    for (size_t row = 0; row <= STEPS; row++)
        mean += divergence(exact + row * vocabulary, fast + row * vocabulary) / (1 + STEPS);
    /* The bound would mean nothing if every row were much like every other. */
    double between_rows = divergence(exact, exact + vocabulary);
    print_message("mean KL divergence %.2g, and %.2g between rows\n", mean, between_rows);
    assert_true(mean <= MOST_DIVERGENCE);
    assert_true(between_rows > 10 * MOST_DIVERGENCE);
    test_free(exact), test_free(fast);
}

static void fused_equals_unfused(void **state) {
    (void)state;
    float *fused = run((pln_context_options){0});
    float *unfused = run((pln_context_options){.no_fusion = true});
    assert_true(memcmp(fused, unfused, (1 + STEPS) * vocabulary * sizeof(float)) == 0);
    test_free(fused), test_free(unfused);
}

/* Steps a fork of the long sequence as the last row of a batch, and gives its logits. */
static float *step_among(pln_sequence *long_one, pln_sequence *const *others, size_t count) {
    pln_sequence *sequences[MOST_OTHERS + 1];
    int32_t tokens[MOST_OTHERS + 1];
    for (size_t row = 0; row <= count; row++) {
        sequences[row] = row < count ? others[row] : NULL;
        tokens[row] = token_at(count - row);
    }
    TINY_OK(pln_sequence_fork(long_one, &sequences[count]));
    float *logits = new_rows(count + 1);
    TINY_OK(pln_sequence_step(sequences, tokens, count + 1, logits));
    memmove(logits, logits + count * vocabulary, vocabulary * sizeof *logits);
    pln_sequence_free(sequences[count]);
    return logits;
}

static void a_sequence_has_the_same_bits_among_others(void **state) {
    (void)state;
    static const size_t counts[] = {1, 2, 7, 8, 15, 33, 63, 127, 159, MOST_OTHERS};
    pln_context *context = new_context((pln_context_options){.snapshots = -1});
    pln_sequence *long_one = new_sequence(context, 0, PROMPT, NULL), *others[MOST_OTHERS];
    for (size_t i = 0; i < MOST_OTHERS; i++)
        others[i] = new_sequence(context, i + 1, 1 + i * 37 % 100, NULL);
    float *alone = step_among(long_one, others, 0);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        float *together = step_among(long_one, others, counts[i]);
        if (memcmp(alone, together, vocabulary * sizeof(float)) != 0)
            fail_msg("the logits differ among %zu others", counts[i]);
        test_free(together);
    }
    test_free(alone);
    for (size_t i = 0; i < MOST_OTHERS; i++)
        pln_sequence_free(others[i]);
    pln_sequence_free(long_one);
    pln_context_free(context);
}

int main(void) {
    const char *path = getenv("PLANISH_TEST_FULL_SIZE"), *name = getenv("PLANISH_TEST_DEVICE");
    if (!path) {
        puts("test_full_size skipped: PLANISH_TEST_FULL_SIZE names no checkpoint");
        return SKIPPED;
    }
    pln_device *device = NULL;
    pln_model_info info;
    if (pln_device_open(name ? name : "auto", NULL, &device) ||
        pln_model_load(device, path, &(pln_model_options){.no_text = true}, &model) ||
        pln_model_describe(model, &info)) {
        puts(pln_last_error());
        return 1;
    }
    vocabulary = (size_t)info.vocabulary;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fast_agrees_with_exact),
        cmocka_unit_test(fused_equals_unfused),
        cmocka_unit_test(a_sequence_has_the_same_bits_among_others),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    pln_model_free(model);
    pln_device_free(device);
    return failures != 0;
}

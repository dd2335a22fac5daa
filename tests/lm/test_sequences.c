/* Models, contexts and sequences: batches, forks, rewinds and limits. */
#include "tiny_model.h"

static const pln_context_options defaults = {0};

/* The logits of token 7 after a prompt that a new sequence was fed. */
static tiny_logits fresh_logits(pln_context *context, size_t first, size_t length) {
    pln_sequence *sequence = tiny_sequence(context, first, length);
    tiny_logits logits = tiny_step(sequence, 7);
    pln_sequence_free(sequence);
    return logits;
}

static void check_batches(pln_precision precision) {
    enum { MOST = 34 };
    static const size_t sizes[] = {2, 3, 8, 9, 33, MOST};
    pln_context *context = tiny_context((pln_context_options){.precision = precision});
    pln_sequence *sequences[MOST];
    tiny_logits alone[MOST], together[MOST];
    for (size_t i = 0; i < MOST; i++) {
        sequences[i] = tiny_sequence(context, i, i * 32 % 150);
        alone[i] = tiny_step(sequences[i], tiny_tokens(0)[i]);
    }
    for (size_t s = 0; s < sizeof sizes / sizeof *sizes; s++) {
        size_t first = MOST - sizes[s];
        for (size_t i = first; i < MOST; i++)
            TINY_OK(pln_sequence_rewind(sequences[i], pln_sequence_length(sequences[i]) - 1));
        TINY_OK(
            pln_sequence_step(sequences + first, tiny_tokens(first), sizes[s], together->values));
        assert_memory_equal(together, alone + first, sizes[s] * sizeof *alone);
    }
    for (size_t i = 0; i < MOST; i++)
        pln_sequence_free(sequences[i]);
    pln_context_free(context);
}

static void a_batch_gives_each_row_the_bits_it_has_alone(void **state) {
    (void)state;
    check_batches(PLN_FAST);
    check_batches(PLN_EXACT);
}

/* Does one thing to `*sequence`. Lengths gather around a page's edge, where mistakes would be. */
static void change_at_random(pln_sequence **sequence, pln_sequence *other, uint32_t *state) {
    size_t length = pln_sequence_length(*sequence), few = 1 + tiny_random_below(state, 3);
    size_t near_edge = PLN_PAGE_TOKENS - 2 + tiny_random_below(state, 5);
    const int32_t *tokens = tiny_tokens(tiny_random_below(state, 2));
    pln_sampling sampling = {.temperature = 1, .repeat_penalty = (float)few};
    pln_generate_options reply = {.max_tokens = few, .sampling = &sampling, .seed = *state};
    switch (tiny_random_below(state, 7)) {
    case 0:
        pln_sequence_free(*sequence);
        TINY_OK(pln_sequence_fork(other, sequence));
        break;
    case 1:
        TINY_OK(pln_sequence_rewind(*sequence, length > few ? length - few : length));
        break;
    case 2:
        TINY_OK(pln_sequence_set_prompt(*sequence, tokens, near_edge, NULL, NULL));
        break;
    case 3:
        TINY_OK(pln_sequence_feed(*sequence, tokens, few, NULL));
        break;
    case 4:
        TINY_OK(pln_sequence_step((pln_sequence *[]){*sequence, other}, tokens, 2, NULL));
        break;
    case 5:
        TINY_OK(pln_generate_batch((pln_sequence *[]){*sequence, other}, 2,
                                   (pln_generate_options[]){reply, {.max_tokens = 2}}, NULL));
        break;
    default:
        TINY_OK(pln_generate(*sequence, &reply, NULL));
    }
}

/* Frees the sequence, and gives the logits that follow one more greedy token. */
static tiny_logits finish_off(pln_sequence *sequence) {
    TINY_OK(pln_generate(sequence, &(pln_generate_options){.max_tokens = 1}, NULL));
    tiny_logits logits = tiny_step(sequence, 7);
    pln_sequence_free(sequence);
    return logits;
}

static void any_history_equals_a_fresh_prompt(void **state) {
    (void)state;
    enum { SEQUENCES = 3, CHANGES = 600 };
    pln_context *context = tiny_context((pln_context_options){.precision = PLN_EXACT});
    pln_sequence *sequences[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++)
        sequences[i] = tiny_sequence(context, 0, PLN_PAGE_TOKENS - i);
    uint32_t random = 1;
    for (int change = 1; change <= CHANGES; change++) {
        size_t i = tiny_random_below(&random, SEQUENCES);
        change_at_random(&sequences[i], sequences[(i + 1) % SEQUENCES], &random);
        if (change % 4)
            continue;
        pln_sequence *fork, *fresh;
        TINY_OK(pln_sequence_fork(sequences[i], &fork));
        TINY_OK(pln_sequence_new(context, &fresh));
        TINY_OK(
            pln_sequence_feed(fresh, pln_sequence_tokens(fork), pln_sequence_length(fork), NULL));
        tiny_assert_close(finish_off(fork), finish_off(fresh));
    }
    for (size_t i = 0; i < SEQUENCES; i++)
        pln_sequence_free(sequences[i]);
    pln_context_free(context);
}

static void last_and_all_logits_agree_in_both_phases(void **state) {
    (void)state;
    enum { COUNT = 150 };
    static tiny_logits prompt[COUNT], steps[COUNT];
    tiny_logits last[2];
    const pln_feed_options ways[] = {
        {.logits = prompt->values, .all_logits = true},
        {.logits = steps->values, .all_logits = true, .phase = PLN_DECODE},
        {.logits = last[0].values},
        {.logits = last[1].values, .phase = PLN_DECODE},
    };
    pln_context *context = tiny_context((pln_context_options){.precision = PLN_EXACT});
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        /* A generated token is not yet in the cache, and must not shift the rows. */
        pln_sequence *sequence = tiny_sequence(context, 0, 5);
        TINY_OK(pln_generate(sequence, &(pln_generate_options){.max_tokens = 1}, NULL));
        TINY_OK(pln_sequence_feed(sequence, tiny_tokens(9), COUNT, &ways[i]));
        assert_int_equal(pln_sequence_length(sequence), 6 + COUNT);
        pln_sequence_free(sequence);
    }
    for (size_t row = 0; row < COUNT; row++)
        tiny_assert_close(prompt[row], steps[row]);
    tiny_assert_close(last[0], steps[COUNT - 1]);
    tiny_assert_same_bits(last[1], steps[COUNT - 1]);
    pln_context_free(context);
}

static void forks_do_not_disturb_each_other(void **state) {
    (void)state;
    static const size_t lengths[] = {0, 1, 63, 64, 65, 128};
    pln_context *context = tiny_context(defaults);
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        size_t length = lengths[i];
        pln_sequence *source = tiny_sequence(context, 0, length), *fork, *meddler;
        TINY_OK(pln_sequence_fork(source, &fork));
        TINY_OK(pln_sequence_fork(source, &meddler));
        tiny_assert_same_tokens(source, fork);
        TINY_OK(pln_sequence_feed(fork, tiny_tokens(length), 10, NULL));
        TINY_OK(pln_sequence_rewind(meddler, length / 3));
        TINY_OK(pln_sequence_feed(meddler, tiny_tokens(300), 140, NULL));
        tiny_assert_same_bits(tiny_step(source, 7), fresh_logits(context, 0, length));
        pln_sequence_free(source);
        tiny_assert_same_bits(tiny_step(fork, 7), fresh_logits(context, 0, length + 10));
        pln_sequence_free(fork);
        pln_sequence_free(meddler);
    }
    pln_context_free(context);
}

static void a_new_prompt_reuses_the_common_prefix(void **state) {
    (void)state;
    pln_context *context = tiny_context(defaults);
    pln_sequence *sequence = tiny_sequence(context, 0, 70);
    int32_t other = (tiny_tokens(0)[70] + 1) % 256;
    TINY_OK(pln_sequence_feed(sequence, &other, 1, NULL));
    TINY_OK(pln_sequence_feed(sequence, pln_sequence_tokens(sequence), 71, NULL));
    size_t reused;
    TINY_OK(pln_sequence_set_prompt(sequence, tiny_tokens(0), 100, NULL, &reused));
    assert_int_equal(reused, 70);
    tiny_assert_same_bits(tiny_step(sequence, 7), fresh_logits(context, 0, 100));
    TINY_OK(pln_sequence_set_prompt(sequence, tiny_tokens(0), 30, NULL, &reused));
    assert_int_equal(reused, 30);
    tiny_assert_same_bits(tiny_step(sequence, 7), fresh_logits(context, 0, 30));
    pln_sequence_free(sequence);
    pln_context_free(context);
}

static void mistakes_leave_a_sequence_as_it_was(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){.context_length = 80});
    pln_context *other = tiny_context(defaults), *none;
    pln_sequence *sequence = tiny_sequence(context, 0, 20), *stranger = tiny_sequence(other, 0, 1);
    const int32_t bad[] = {1, TINY_VOCABULARY};
    assert_int_equal(pln_sequence_feed(sequence, bad, 2, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_sequence_set_prompt(sequence, bad, 2, NULL, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_sequence_feed(sequence, NULL, 1, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_sequence_feed(sequence, tiny_tokens(0), 61, NULL), PLN_ERROR_LIMIT);
    assert_string_equal(pln_last_error(), "81 tokens do not fit the context of 80");
    assert_int_equal(pln_sequence_set_prompt(sequence, tiny_tokens(1), 81, NULL, NULL),
                     PLN_ERROR_LIMIT);
    assert_int_equal(pln_sequence_rewind(sequence, 21), PLN_ERROR_ARGUMENT);
    pln_sequence *batches[][2] = {{sequence, sequence}, {sequence, stranger}, {sequence, NULL}};
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(pln_sequence_step(batches[i], tiny_tokens(0), 2, NULL),
                         PLN_ERROR_ARGUMENT);
    pln_context_options too_long = {.context_length = TINY_CONTEXT + 1};
    assert_int_equal(pln_context_new(tiny_model(), &too_long, &none), PLN_ERROR_LIMIT);
    assert_null(none);
    assert_int_equal(pln_context_new(tiny_model(), &(pln_context_options){.reserved = {1}}, &none),
                     PLN_ERROR_ARGUMENT);
    tiny_assert_same_bits(tiny_step(sequence, 7), fresh_logits(context, 0, 20));
    pln_context_free(other); /* before its sequence, which keeps it alive */
    tiny_step(stranger, 7);
    pln_sequence_free(stranger);
    pln_sequence_free(sequence);
    pln_context_free(context);
}

static void a_memory_limit_holds_and_can_be_recovered_from(void **state) {
    (void)state;
    enum { MOST = 1000 };
    const uint64_t limit = 8 << 20, before = tiny_used_bytes();
    pln_context *context = tiny_context((pln_context_options){.memory_limit = limit});
    pln_sequence *sequences[MOST] = {tiny_sequence(context, 0, 9)};
    tiny_logits expected = tiny_step(sequences[0], 7);
    size_t count = 1;
    pln_status status = PLN_OK;
    for (; !status && count < MOST; count++) {
        TINY_OK(pln_sequence_new(context, &sequences[count]));
        status = pln_sequence_feed(sequences[count], tiny_tokens(0), 9, NULL);
    }
    assert_int_equal(status, PLN_ERROR_LIMIT);
    assert_non_null(strstr(pln_last_error(), "memory limit is 8388608"));
    while (count)
        pln_sequence_free(sequences[--count]);
    assert_in_range(tiny_used_bytes() - before, limit / 2, limit + limit / 8);
    tiny_assert_same_bits(fresh_logits(context, 0, 9), expected);
    pln_context_free(context);
    assert_int_equal(tiny_used_bytes(), before);
}

static void memory_stays_flat_as_sequences_come_and_go(void **state) {
    (void)state;
    enum { ROUNDS = 20, EACH = 50 };
    pln_context *context = tiny_context(defaults);
    pln_sequence *source = tiny_sequence(context, 0, 70), *forks[EACH];
    uint64_t settled = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < EACH; i++)
            TINY_OK(pln_sequence_fork(source, &forks[i]));
        TINY_OK(pln_sequence_step(forks, tiny_tokens(0), EACH, NULL));
        for (size_t i = 0; i < EACH; i++)
            pln_sequence_free(forks[i]);
        settled = round ? settled : tiny_used_bytes();
    }
    assert_int_equal(tiny_used_bytes(), settled);
    pln_sequence_free(source);
    pln_context_free(context);
}

static bool stop_half_way(void *calls, uint64_t done, uint64_t total) {
    ++*(int *)calls;
    return 2 * done < total;
}

static void loading_can_be_cancelled(void **state) {
    (void)state;
    uint64_t before = tiny_used_bytes();
    int calls = 0;
    pln_model_options options = {.on_progress = stop_half_way, .user = &calls};
    pln_model *model;
    assert_int_equal(pln_model_load(tiny_device(), tiny_folder(), &options, &model),
                     PLN_ERROR_CANCELLED);
    assert_null(model);
    assert_in_range(calls, 2, 24);
    assert_int_equal(tiny_used_bytes(), before);
}

static void a_model_outlives_its_handles_and_says_what_it_lacks(void **state) {
    (void)state;
    const pln_tokenizer *tokenizer;
    const pln_chat_template *chat;
    TINY_OK(pln_model_tokenizer(tiny_model(), &tokenizer));
    assert_int_equal(pln_model_chat_template(tiny_model(), &chat), PLN_ERROR_UNSUPPORTED);
    assert_non_null(strstr(pln_last_error(), "template"));

    pln_device_info info;
    pln_device *device;
    pln_model *model;
    pln_context *context;
    TINY_OK(pln_device_describe(tiny_device(), &info));
    TINY_OK(pln_device_open(info.name, NULL, &device));
    TINY_OK(pln_model_load(device, tiny_folder(), &(pln_model_options){.no_text = true}, &model));
    assert_int_not_equal(pln_model_tokenizer(model, &tokenizer), PLN_OK);
    pln_device_free(device);
    TINY_OK(pln_context_new(model, NULL, &context));
    pln_model_free(model);
    pln_context *usual = tiny_context(defaults);
    tiny_assert_same_bits(fresh_logits(context, 0, 9), fresh_logits(usual, 0, 9));
    pln_context_free(usual);
    pln_context_free(context);
}

static void the_estimate_comes_from_headers(void **state) {
    (void)state;
    pln_checkpoint *checkpoint;
    pln_memory_estimate estimate;
    pln_model_info info;
    TINY_OK(pln_checkpoint_open(tiny_folder(), NULL, &checkpoint));
    TINY_OK(pln_model_estimate(tiny_device(), checkpoint,
                               &(pln_context_options){.context_length = 100}, &estimate));
    pln_checkpoint_free(checkpoint);
    TINY_OK(pln_model_describe(tiny_model(), &info));
    assert_int_equal(estimate.weight_bytes, info.weight_bytes);
    /* Two pages, of keys and values, for two layers of two heads of 64, in f16. */
    assert_int_equal(estimate.cache_bytes, 2 * PLN_PAGE_TOKENS * 2 * 2 * 2 * 64 * 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_gives_each_row_the_bits_it_has_alone),
        cmocka_unit_test(last_and_all_logits_agree_in_both_phases),
        cmocka_unit_test(forks_do_not_disturb_each_other),
        cmocka_unit_test(any_history_equals_a_fresh_prompt),
        cmocka_unit_test(a_new_prompt_reuses_the_common_prefix),
        cmocka_unit_test(mistakes_leave_a_sequence_as_it_was),
        cmocka_unit_test(a_memory_limit_holds_and_can_be_recovered_from),
        cmocka_unit_test(memory_stays_flat_as_sequences_come_and_go),
        cmocka_unit_test(loading_can_be_cancelled),
        cmocka_unit_test(a_model_outlives_its_handles_and_says_what_it_lacks),
        cmocka_unit_test(the_estimate_comes_from_headers),
    };
    return tiny_run_on_devices("cpu,cuda", tests, sizeof tests / sizeof *tests);
}

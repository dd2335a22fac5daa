/* Layers that forget, sliding and recurrent: going back, conversations, and the memory held. */
#include "tiny_model.h"

static const pln_context_options exact = {.precision = PLN_EXACT, .chunk = 48};
static const pln_sampling wild = {.temperature = 5};

/* Frees the sequence, and gives the logits that follow one more greedy token. */
static tiny_logits finish_off(pln_sequence *sequence) {
    pln_generate_options greedy = {.max_tokens = 1, .sampling = &(pln_sampling){0}};
    TINY_OK(pln_generate(sequence, &greedy, NULL));
    tiny_logits logits = tiny_step(sequence, 7);
    pln_sequence_free(sequence);
    return logits;
}

static void assert_equals_a_fresh_prompt(pln_context *context, pln_sequence *sequence) {
    pln_sequence *fork, *fresh;
    TINY_OK(pln_sequence_fork(sequence, &fork));
    TINY_OK(pln_sequence_new(context, &fresh));
    TINY_OK(pln_sequence_feed(fresh, pln_sequence_tokens(fork), pln_sequence_length(fork), NULL));
    tiny_assert_close(finish_off(fork), finish_off(fresh));
}

typedef struct stopper {
    size_t tokens;          /* still to come */
    pln_context *to_cancel; /* if set, stop by cancelling this */
} stopper;

static bool count_down(void *user, const pln_piece *piece) {
    stopper *s = user;
    if (piece->token < 0 || --s->tokens)
        return true;
    pln_context_cancel(s->to_cancel, true);
    return s->to_cancel != NULL;
}

/* A reply that stops unannounced, when a GPU has the next step under way. */
static pln_generate_options stopped_by(stopper *s) {
    return (pln_generate_options){
        .on_piece = count_down, .user = s, .sampling = &wild, .ignore_end = true};
}

static void change_at_random(pln_context *context, pln_sequence **sequence, pln_sequence *other,
                             size_t span, uint32_t *state) {
    size_t length = pln_sequence_length(*sequence), few = 1 + tiny_random_below(state, 3);
    size_t many = 1 + tiny_random_below(state, span);
    const int32_t *tokens = tiny_tokens(tiny_random_below(state, 8) == 0);
    stopper stoppers[] = {{.tokens = few}, {.tokens = 2}, {.tokens = few, .to_cancel = context}};
    pln_generate_options replies[] = {stopped_by(&stoppers[0]), stopped_by(&stoppers[1]),
                                      stopped_by(&stoppers[2])};
    switch (tiny_random_below(state, 9)) {
    case 0:
        pln_sequence_free(*sequence);
        TINY_OK(pln_sequence_fork(other, sequence));
        break;
    case 1:
        TINY_OK(pln_sequence_rewind(*sequence, length > few ? length - few : length));
        break;
    case 2:
        TINY_OK(pln_sequence_rewind(*sequence, length > many ? length - many : length));
        break;
    case 3:
        TINY_OK(pln_sequence_set_prompt(*sequence, tokens, many, NULL, NULL));
        break;
    case 4:
        TINY_OK(pln_sequence_feed(*sequence, tokens, length < span ? many : few, NULL));
        break;
    case 5:
        TINY_OK(
            pln_sequence_feed(*sequence, tokens, few, &(pln_feed_options){.phase = PLN_DECODE}));
        break;
    case 6:
        TINY_OK(pln_sequence_step((pln_sequence *[]){*sequence, other}, tokens, 2, NULL));
        break;
    case 7:
        TINY_OK(pln_generate_batch((pln_sequence *[]){*sequence, other}, 2, replies, NULL));
        break;
    default:
        assert_int_equal(pln_generate(*sequence, &replies[2], NULL), PLN_ERROR_CANCELLED);
    }
}

/* `span` is about how long the sequences grow. */
static void check_histories(int snapshots, int changes, size_t span) {
    enum { SEQUENCES = 3 };
    pln_context_options options = exact;
    options.snapshots = snapshots;
    pln_context *context = tiny_context(options);
    pln_sequence *sequences[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++)
        sequences[i] = tiny_sequence(context, 0, span - i);
    uint32_t random = (uint32_t)snapshots;
    for (int change = 1; change <= changes; change++) {
        size_t i = tiny_random_below(&random, SEQUENCES);
        change_at_random(context, &sequences[i], sequences[(i + 1) % SEQUENCES], span, &random);
        if (change % 4 == 0)
            assert_equals_a_fresh_prompt(context, sequences[i]);
    }
    for (size_t i = 0; i < SEQUENCES; i++)
        pln_sequence_free(sequences[i]);
    pln_context_free(context);
}

static void any_history_equals_a_fresh_prompt(void **state) {
    (void)state;
    check_histories(0, 160, 256);
    check_histories(1, 40, 256);
    check_histories(-1, 40, 256);
}

/* A window's first page serves down to the position whose oldest key is that page's first. */
static void a_rewind_to_the_edge_of_what_is_held_is_right(void **state) {
    (void)state;
    pln_context *context = tiny_context(exact);
    pln_sequence *source = tiny_sequence(context, 0, 240), *fork;
    const size_t edge = 2 * PLN_PAGE_TOKENS + TINY_WINDOW - 1;
    for (size_t length = edge - 1, reused; length <= edge; length++) {
        TINY_OK(pln_sequence_fork(source, &fork));
        TINY_OK(pln_sequence_set_prompt(fork, tiny_tokens(0), length, NULL, &reused));
        assert_int_equal(reused, length == edge && !tiny_is_recurrent() ? edge : 0);
        assert_equals_a_fresh_prompt(context, fork);
        pln_sequence_free(fork);
    }
    pln_sequence_free(source);
    pln_context_free(context);
}

static void a_short_history_equals_a_fresh_prompt(void **state) {
    (void)state;
    check_histories(0, 48, 6);
}

static void a_stopped_or_cancelled_reply_resumes_with_the_same_bits(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *whole = tiny_sequence(context, 0, 9), *parts, *beside;
    TINY_OK(pln_sequence_fork(whole, &parts));
    TINY_OK(pln_sequence_fork(whole, &beside));
    stopper stoppers[] = {
        {.tokens = 20}, {.tokens = 4}, {.tokens = 6}, {5, context}, {.tokens = 11}};
    pln_generate_options replies[5];
    for (size_t i = 0; i < 5; i++)
        replies[i] = stopped_by(&stoppers[i]);
    TINY_OK(pln_generate(whole, &replies[0], NULL));
    TINY_OK(pln_generate_batch((pln_sequence *[]){parts, beside}, 2, &replies[1], NULL));
    assert_int_equal(pln_generate(parts, &replies[3], NULL), PLN_ERROR_CANCELLED);
    TINY_OK(pln_generate(parts, &replies[4], NULL));
    tiny_assert_same_tokens(parts, whole);
    pln_sequence *fork;
    size_t reused;
    TINY_OK(pln_sequence_fork(parts, &fork));
    TINY_OK(pln_sequence_set_prompt(fork, pln_sequence_tokens(parts), 29, NULL, &reused));
    assert_in_range(reused, 28, 29);
    pln_sequence_free(fork);
    tiny_assert_same_bits(tiny_step(parts, 7), tiny_step(whole, 7));

    /* A prompt's end has a snapshot, so the same reply can be had again. */
    TINY_OK(pln_sequence_rewind(parts, 9));
    stoppers[0].tokens = 20;
    TINY_OK(pln_generate(parts, &replies[0], NULL));
    assert_memory_equal(pln_sequence_tokens(parts), pln_sequence_tokens(whole),
                        29 * sizeof(int32_t));
    tiny_step(parts, 7);
    tiny_assert_same_bits(tiny_step(parts, 8), tiny_step(whole, 8));
    pln_sequence_free(whole);
    pln_sequence_free(parts);
    pln_sequence_free(beside);
    pln_context_free(context);
}

/* It says one token over and over, so lookup takes it there in few passes. */
static void reply_up_to(pln_sequence *sequence, size_t length) {
    pln_generate_options options = {.max_tokens = length - pln_sequence_length(sequence),
                                    .biases = &(pln_logit_bias){7, 1000},
                                    .bias_count = 1,
                                    .draft_tokens = PLN_MAX_DRAFT};
    TINY_OK(pln_generate(sequence, &options, NULL));
}

/* Each turn's prompt ends in two tokens that the next turn's lacks, as Qwen3.5's does. */
static void a_conversation_runs_only_its_last_reply_and_new_message(void **state) {
    (void)state;
    enum { TURNS = 10, MESSAGE = 30, OPENING = 3, REPLY = 10, TURN = MESSAGE + OPENING + REPLY };
    pln_context_options options = exact;
    options.snapshots = 2;
    pln_context *context = tiny_context(options);
    pln_sequence *chat = tiny_sequence(context, 0, 0);
    int32_t prompt[TURNS * TURN];
    for (size_t turn = 0; turn < TURNS; turn++) {
        size_t opening = turn * TURN + MESSAGE, reused;
        memcpy(prompt, tiny_tokens(0), sizeof prompt);
        for (size_t end = MESSAGE; end <= opening; end += TURN)
            prompt[end - 1] = TINY_END_IN_CONFIG;
        prompt[opening + OPENING] = prompt[opening + OPENING + 1] = 255 - prompt[opening + OPENING];
        TINY_OK(pln_sequence_set_prompt(chat, prompt, opening + OPENING + 2, NULL, &reused));
        if (turn)
            assert_int_equal(reused, opening - TURN + (tiny_is_recurrent() ? 0 : OPENING));
        if (turn == TURNS - 1)
            assert_equals_a_fresh_prompt(context, chat);
        /* One reply thinks for long enough to take later snapshots than the turn's own. */
        reply_up_to(chat, opening + (turn == 3 ? 4200 : 150));
    }
    pln_sequence_free(chat);
    pln_context_free(context);
}

static uint64_t estimated_cache(pln_context_options options) {
    pln_checkpoint *checkpoint;
    pln_memory_estimate estimate;
    TINY_OK(pln_checkpoint_open(tiny_folder(), NULL, &checkpoint));
    TINY_OK(pln_model_estimate(tiny_device(), checkpoint, &options, &estimate));
    pln_checkpoint_free(checkpoint);
    return estimate.cache_bytes;
}

/* This is not the cache's, and depends on the scratch that a device's kernels need. */
static uint64_t arena_bytes(pln_context *context) {
    pln_program *program;
    pln_program_info info;
    TINY_OK(pln_context_program(context, PLN_PREFILL, &program));
    TINY_OK(pln_program_describe(program, &info));
    return info.arena_bytes;
}

static void a_long_prompt_holds_what_was_estimated_and_rewinds_to_a_snapshot(void **state) {
    (void)state;
    enum { LENGTH = 2400, LAYER_BYTES = LENGTH * 2 * 2 * 64 * 2, INPUT_BYTES = 64 << 10 };
    pln_context_options options = {.chunk = 32, .context_length = LENGTH, .snapshots = 1};
    static int32_t prompt[LENGTH];
    for (size_t i = 0; i < LENGTH; i++)
        prompt[i] = *tiny_tokens(i % TINY_CONTEXT);
    uint64_t before = tiny_used_bytes(), estimate = estimated_cache(options);
    pln_context *context = tiny_context(options);
    pln_sequence *sequence = tiny_sequence(context, 0, 0);
    TINY_OK(pln_sequence_feed(sequence, prompt, LENGTH, NULL));
    assert_in_range(estimate, LAYER_BYTES, LAYER_BYTES * 5 / 4); /* of two layers */
    uint64_t held = tiny_used_bytes() - before - arena_bytes(context);
    assert_in_range(held, estimate * 9 / 10, estimate + INPUT_BYTES);
    size_t reused;
    TINY_OK(pln_sequence_set_prompt(sequence, prompt, 2100, NULL, &reused));
    assert_int_equal(reused, 2048);
    pln_sequence_free(sequence);
    pln_context_free(context);
}

static void a_quantised_cache_takes_less(void **state) {
    (void)state;
    uint64_t whole = estimated_cache((pln_context_options){0});
    assert_in_range(estimated_cache((pln_context_options){.kv_bits = 8}), whole / 2,
                    whole * 6 / 10);
    assert_in_range(estimated_cache((pln_context_options){.kv_bits = 4}), whole / 4, whole / 3);
    const pln_context_options bad[] = {{.kv_bits = 5}, {.snapshots = PLN_MAX_SNAPSHOTS + 1}};
    pln_context *context;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(pln_context_new(tiny_model(), &bad[i], &context), PLN_ERROR_ARGUMENT);
}

static void memory_stays_flat_over_a_thousand_sequences(void **state) {
    (void)state;
    uint64_t before = tiny_used_bytes(), settled = 0;
    pln_context *context = tiny_context((pln_context_options){0});
    enum { ROUNDS = 20, EACH = 50 };
    pln_sequence *source = tiny_sequence(context, 0, 170), *forks[EACH];
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < EACH; i++)
            TINY_OK(pln_sequence_fork(source, &forks[i]));
        TINY_OK(pln_sequence_feed(forks[0], tiny_tokens(0), 2, NULL));
        for (int step = 0; step < 3; step++)
            TINY_OK(pln_sequence_step(forks, tiny_tokens(0), EACH, NULL));
        for (size_t i = 0; i < EACH; i++)
            TINY_OK(pln_sequence_rewind(forks[i], 171));
        TINY_OK(pln_sequence_step(forks, tiny_tokens(0), EACH, NULL));
        for (size_t i = 0; i < EACH; i++)
            pln_sequence_free(forks[i]);
        settled = round ? settled : tiny_used_bytes();
    }
    assert_int_equal(tiny_used_bytes(), settled);
    pln_sequence_free(source);
    pln_context_free(context);
    assert_int_equal(tiny_used_bytes(), before);
}

static void a_sequence_that_met_the_memory_limit_carries_on(void **state) {
    (void)state;
    enum { MOST = 200 };
    pln_context_options options = exact;
    options.memory_limit = 3 << 20;
    pln_context *context = tiny_context(options);
    pln_sequence *sequences[MOST] = {tiny_sequence(context, 0, 170)};
    size_t count = 1;
    pln_status status = PLN_OK;
    for (; !status && count < MOST; count++) {
        TINY_OK(pln_sequence_fork(sequences[count - 1], &sequences[count]));
        status = pln_generate(sequences[count],
                              &(pln_generate_options){.max_tokens = 2, .ignore_end = true}, NULL);
    }
    assert_int_equal(status, PLN_ERROR_LIMIT);
    for (size_t i = 0; i + 1 < count; i++)
        pln_sequence_free(sequences[i]);
    pln_context *unlimited = tiny_context(exact);
    assert_equals_a_fresh_prompt(unlimited, sequences[count - 1]);
    pln_context_free(unlimited);
    pln_sequence_free(sequences[count - 1]);
    pln_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_history_equals_a_fresh_prompt),
        cmocka_unit_test(a_rewind_to_the_edge_of_what_is_held_is_right),
        cmocka_unit_test(a_conversation_runs_only_its_last_reply_and_new_message),
        cmocka_unit_test(a_long_prompt_holds_what_was_estimated_and_rewinds_to_a_snapshot),
        cmocka_unit_test(a_quantised_cache_takes_less),
        cmocka_unit_test(memory_stays_flat_over_a_thousand_sequences),
        cmocka_unit_test(a_sequence_that_met_the_memory_limit_carries_on),
    };
    /* On the reference device, as on a GPU, a step is queued before the last one is read. */
    const struct CMUnitTest queued[] = {
        cmocka_unit_test(a_stopped_or_cancelled_reply_resumes_with_the_same_bits),
        cmocka_unit_test(a_short_history_equals_a_fresh_prompt),
    };
    int failures = 0;
    for (int family = TINY_QWEN3; family <= TINY_HYBRID; family++) {
        failures += tiny_run_family(family, "cpu,cuda", tests, sizeof tests / sizeof *tests);
        failures +=
            tiny_run_family(family, "cpu,reference,cuda", queued, sizeof queued / sizeof *queued);
    }
    return failures != 0;
}

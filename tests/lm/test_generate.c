/* Generation: the tokens chosen, the text streamed, and every way of stopping. */
#include "tiny_model.h"

#include <math.h>
#include <pthread.h>

enum { PROMPT = 60 };

static const pln_sampling greedy = {0}, wild = {.temperature = 5};

static int make_context(void **state) {
    *state = tiny_context((pln_context_options){.chunk = 32});
    return 0;
}

static int free_context(void **state) {
    pln_context_free(*state);
    return 0;
}

static pln_sequence *generated(pln_context *context, pln_generate_options options,
                               pln_generation *result) {
    pln_sequence *sequence = tiny_sequence(context, 0, PROMPT);
    TINY_OK(pln_generate(sequence, &options, result));
    return sequence;
}

static int32_t last_token(const pln_sequence *sequence) {
    return pln_sequence_tokens(sequence)[pln_sequence_length(sequence) - 1];
}

/* Greedy choice under transformers' repetition penalty. */
static int32_t choose_on_host(const pln_sequence *sequence, tiny_logits logits, float penalty) {
    tiny_logits penalized = logits;
    for (size_t i = 0; i < pln_sequence_length(sequence); i++) {
        int32_t seen = pln_sequence_tokens(sequence)[i];
        float logit = logits.values[seen];
        penalized.values[seen] = logit < 0 ? logit * penalty : logit / penalty;
    }
    int32_t best = 0;
    for (int32_t i = 1; i < TINY_VOCABULARY; i++)
        best = penalized.values[i] > penalized.values[best] ? i : best;
    return best;
}

static void greedy_generation_equals_stepping_by_hand(void **state) {
    enum { TOKENS = 230 };
    static const float penalties[] = {1, 1.25f};
    for (size_t i = 0; i < 2; i++) {
        pln_sampling sampling = {.repeat_penalty = penalties[i]};
        pln_generate_options options = {
            .max_tokens = TOKENS, .sampling = &sampling, .ignore_end = true};
        pln_generation result;
        pln_sequence *whole = generated(*state, options, &result);
        assert_int_equal(result.finish, PLN_FINISH_MAX_TOKENS);
        assert_int_equal(result.tokens, TOKENS);

        pln_sequence *by_hand = tiny_sequence(*state, 0, 0);
        tiny_logits logits;
        TINY_OK(pln_sequence_feed(by_hand, tiny_tokens(0), PROMPT,
                                  &(pln_feed_options){.logits = logits.values}));
        for (int n = 0; n < TOKENS; n++)
            logits = tiny_step(by_hand, choose_on_host(by_hand, logits, penalties[i]));
        tiny_assert_same_tokens(whole, by_hand);
        tiny_assert_same_bits(tiny_step(whole, 7), tiny_step(by_hand, 7));
        pln_sequence_free(whole);
        pln_sequence_free(by_hand);
    }
}

/* A stage has room for 256 different tokens at first, and must be compiled again for more. */
static void a_penalty_outgrows_its_first_history(void **state) {
    enum { DIFFERENT = 250, TOKENS = 100 };
    int32_t prompt[DIFFERENT];
    for (int i = 0; i < DIFFERENT; i++)
        prompt[i] = i;
    pln_sequence *whole = tiny_sequence(*state, 0, 0), *by_hand;
    tiny_logits logits;
    TINY_OK(
        pln_sequence_feed(whole, prompt, DIFFERENT, &(pln_feed_options){.logits = logits.values}));
    TINY_OK(pln_sequence_fork(whole, &by_hand));
    pln_sampling sampling = {.repeat_penalty = 50};
    pln_generate_options options = {
        .max_tokens = TOKENS, .sampling = &sampling, .ignore_end = true};
    TINY_OK(pln_generate(whole, &options, NULL));
    bool is_seen[TINY_VOCABULARY] = {0};
    int different = DIFFERENT;
    for (int n = 0; n < TOKENS; n++) {
        int32_t token = choose_on_host(by_hand, logits, sampling.repeat_penalty);
        logits = tiny_step(by_hand, token);
        different += token >= DIFFERENT && !is_seen[token] && n < TOKENS - 10;
        is_seen[token] = true;
    }
    assert_true(different > 256);
    tiny_assert_same_tokens(whole, by_hand);
    pln_sequence_free(whole);
    pln_sequence_free(by_hand);
}

static void sampling_follows_the_checkpoint_and_the_seed(void **state) {
    pln_model_info info;
    TINY_OK(pln_model_describe(tiny_model(), &info));
    assert_true(info.sampling.temperature == 0.75f && info.sampling.top_p == 0.875f);
    assert_int_equal(info.sampling.top_k, 50);
    const pln_generate_options ways[] = {{.seed = 1},
                                         {.seed = 1, .sampling = &info.sampling},
                                         {.seed = 2},
                                         {.seed = 1, .sampling = &greedy}};
    int32_t replies[4][30];
    for (size_t i = 0; i < 4; i++) {
        pln_generate_options options = ways[i];
        options.max_tokens = 30;
        options.ignore_end = true;
        pln_sequence *sequence = generated(*state, options, NULL);
        memcpy(replies[i], pln_sequence_tokens(sequence) + PROMPT, sizeof replies[i]);
        pln_sequence_free(sequence);
    }
    assert_memory_equal(replies[0], replies[1], sizeof *replies);
    assert_memory_not_equal(replies[0], replies[2], sizeof *replies);
    assert_memory_not_equal(replies[0], replies[3], sizeof *replies);
}

static void a_batch_generates_what_each_would_alone(void **state) {
    enum { COUNT = 11 };
    const pln_sampling kinds[] = {greedy, wild, {.temperature = 1, .repeat_penalty = 1.5f}};
    pln_sequence *batch[COUNT], *alone[COUNT];
    pln_generate_options options[COUNT];
    pln_generation results[COUNT], result;
    for (size_t i = 0; i < COUNT; i++) {
        batch[i] = tiny_sequence(*state, i, 1 + 13 * i);
        TINY_OK(pln_sequence_fork(batch[i], &alone[i]));
        options[i] = (pln_generate_options){
            .max_tokens = 1 + 37 * i % 90, .sampling = &kinds[i % 3], .seed = i};
    }
    TINY_OK(pln_generate_batch(batch, COUNT, options, results));
    for (size_t i = 0; i < COUNT; i++) {
        TINY_OK(pln_generate(alone[i], &options[i], &result));
        tiny_assert_same_tokens(batch[i], alone[i]);
        assert_int_equal(results[i].finish, result.finish);
        tiny_assert_same_bits(tiny_step(batch[i], 7), tiny_step(alone[i], 7));
        pln_sequence_free(batch[i]);
        pln_sequence_free(alone[i]);
    }
}

typedef struct listener {
    char text[4 * TINY_CONTEXT];
    size_t size, tokens;
    size_t stop_after;      /* tokens; 0 for never */
    pln_context *to_cancel; /* if set, stop by cancelling this instead */
} listener;

static bool listen_to(void *user, const pln_piece *piece) {
    listener *l = user;
    assert_int_equal(piece->text[piece->length], 0);
    assert_int_not_equal(piece->text[0] & 0xc0, 0x80); /* a character's later byte */
    memcpy(l->text + l->size, piece->text, piece->length);
    l->size += piece->length;
    l->tokens += piece->token >= 0;
    if (l->tokens != l->stop_after)
        return true;
    pln_context_cancel(l->to_cancel, true);
    return l->to_cancel != NULL;
}

static pln_generate_options wild_reply(listener *l) {
    return (pln_generate_options){
        .on_piece = listen_to, .user = l, .max_tokens = 200, .sampling = &wild, .ignore_end = true};
}

static void any_of_the_checkpoints_end_tokens_ends_a_reply(void **state) {
    bool ended_by[TINY_VOCABULARY] = {0};
    for (uint64_t seed = 0; seed < 16; seed++) {
        listener l = {0};
        pln_generate_options options = {
            .on_piece = listen_to, .user = &l, .sampling = &wild, .seed = seed};
        pln_generation result;
        pln_sequence *sequence = generated(*state, options, &result);
        if (result.finish == PLN_FINISH_END_TOKEN) {
            ended_by[last_token(sequence)] = true;
            assert_int_equal(l.tokens, result.tokens - 1);
        }
        pln_sequence_free(sequence);
    }
    for (int token = 0; token < TINY_VOCABULARY; token++)
        assert_int_equal(ended_by[token], token >= TINY_END_IN_CONFIG);
}

static void the_pieces_add_up_to_the_decoded_text(void **state) {
    const pln_tokenizer *tokenizer;
    TINY_OK(pln_model_tokenizer(tiny_model(), &tokenizer));
    listener l = {0};
    pln_sequence *sequence = generated(*state, wild_reply(&l), NULL);
    char *text;
    size_t size;
    TINY_OK(pln_tokenizer_decode(tokenizer, pln_sequence_tokens(sequence) + PROMPT, 200,
                                 &(pln_decode_options){.skip_control = true}, &text, &size));
    assert_int_equal(l.size, size);
    assert_memory_equal(l.text, text, size);
    pln_free(text);
    pln_sequence_free(sequence);
}

static bool is_printable(const char *text, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (text[i] < ' ' || text[i] > '~')
            return false;
    return true;
}

static void a_stop_string_spans_tokens_and_is_never_shown(void **state) {
    listener whole = {0}, cut = {0}, teased = {0};
    pln_sequence_free(generated(*state, wild_reply(&whole), NULL));
    size_t at = 20;
    while (at < whole.size && !is_printable(whole.text + at, 3))
        at++;
    assert_true(at < whole.size);
    const char *found = whole.text + at;
    const char stop[] = {found[0], found[1], found[2], 0};
    const char near_miss[] = {found[0], found[1], found[2], 'n', 'o', 0};
    const char *const stops[] = {near_miss, stop};

    pln_generate_options options = wild_reply(&cut);
    options.stop = stops;
    options.stop_count = 2;
    pln_generation result;
    pln_sequence_free(generated(*state, options, &result));
    assert_int_equal(result.finish, PLN_FINISH_STOP_STRING);
    assert_int_equal(cut.size, at);
    assert_memory_equal(cut.text, whole.text, at);

    /* Ending on the start of a stop string releases what was held back. */
    options.user = &teased;
    options.stop_count = 1;
    options.max_tokens = result.tokens;
    pln_sequence_free(generated(*state, options, &result));
    assert_int_equal(result.finish, PLN_FINISH_MAX_TOKENS);
    assert_int_equal(teased.size, at + 3);
    assert_memory_equal(teased.text, whole.text, at + 3);
}

static void a_stopped_or_cancelled_reply_resumes_unchanged(void **state) {
    pln_sequence *whole = generated(*state, wild_reply(&(listener){0}), NULL);
    pln_sequence *parts = tiny_sequence(*state, 0, PROMPT);
    pln_generation result;
    listener stopper = {.stop_after = 4}, canceller = {.stop_after = 9, .to_cancel = *state};
    pln_generate_options options = wild_reply(&stopper);
    TINY_OK(pln_generate(parts, &options, &result));
    assert_int_equal(result.finish, PLN_FINISH_CALLBACK);
    assert_int_equal(pln_sequence_length(parts), PROMPT + 4);

    options = wild_reply(&canceller);
    assert_int_equal(pln_generate(parts, &options, &result), PLN_ERROR_CANCELLED);
    assert_int_equal(result.finish, PLN_FINISH_ERROR);
    assert_int_equal(pln_sequence_length(parts), PROMPT + 4 + 9);

    TINY_OK(pln_sequence_rewind(parts, PROMPT + 7));
    options = (pln_generate_options){.max_tokens = 193, .sampling = &wild, .ignore_end = true};
    TINY_OK(pln_generate(parts, &options, NULL));
    tiny_assert_same_tokens(parts, whole);
    tiny_assert_same_bits(tiny_step(parts, 7), tiny_step(whole, 7));
    pln_sequence_free(whole);
    pln_sequence_free(parts);
}

static void *cancel_context(void *context) {
    pln_context_cancel(context, true);
    return NULL;
}

static void a_prompt_can_be_cancelled_from_another_thread(void **state) {
    pln_sequence *sequence = tiny_sequence(*state, 0, 0), *fresh = tiny_sequence(*state, 0, 300);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_context, *state), 0);
    pln_status status = PLN_OK;
    while (!status) {
        TINY_OK(pln_sequence_rewind(sequence, 0));
        status = pln_sequence_feed(sequence, tiny_tokens(0), 300, NULL);
    }
    pthread_join(thread, NULL);
    assert_int_equal(status, PLN_ERROR_CANCELLED);
    size_t finished = pln_sequence_length(sequence), reused;
    assert_int_equal(finished % 32, 0);

    pln_context_cancel(*state, true);
    pln_context_cancel(*state, false);
    TINY_OK(pln_sequence_set_prompt(sequence, tiny_tokens(0), 300, NULL, &reused));
    assert_int_equal(reused, finished);
    tiny_assert_same_bits(tiny_step(sequence, 7), tiny_step(fresh, 7));
    pln_sequence_free(sequence);
    pln_sequence_free(fresh);
}

static void generation_ends_with_the_context(void **state) {
    pln_sequence *sequence = tiny_sequence(*state, 0, TINY_CONTEXT - 5);
    pln_generation result;
    for (size_t room = 5, round = 0; round < 2; round++, room = 0) {
        TINY_OK(pln_generate(sequence, &(pln_generate_options){.ignore_end = true}, &result));
        assert_int_equal(result.finish, PLN_FINISH_CONTEXT_FULL);
        assert_int_equal(result.tokens, room);
    }
    pln_sequence_free(sequence);
}

static void bad_requests_are_refused(void **state) {
    pln_sequence *sequence = tiny_sequence(*state, 0, 0);
    assert_int_equal(pln_generate(sequence, NULL, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_generate(NULL, NULL, NULL), PLN_ERROR_ARGUMENT);
    tiny_step(sequence, 7);
    const pln_generate_options bad[] = {
        {.sampling = &(pln_sampling){.temperature = NAN}},
        {.sampling = &(pln_sampling){.top_p = 2}},
        {.sampling = &(pln_sampling){.top_k = -1}},
        {.stop = (const char *const[]){""}, .stop_count = 1},
        {.stop_count = 1},
    };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(pln_generate(sequence, &bad[i], NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_sequence_length(sequence), 1);
    pln_sequence_free(sequence);
}

#define WITH_CONTEXT(test) cmocka_unit_test_setup_teardown(test, make_context, free_context)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(greedy_generation_equals_stepping_by_hand),
        WITH_CONTEXT(a_penalty_outgrows_its_first_history),
        WITH_CONTEXT(sampling_follows_the_checkpoint_and_the_seed),
        WITH_CONTEXT(a_batch_generates_what_each_would_alone),
        WITH_CONTEXT(any_of_the_checkpoints_end_tokens_ends_a_reply),
        WITH_CONTEXT(the_pieces_add_up_to_the_decoded_text),
        WITH_CONTEXT(a_stop_string_spans_tokens_and_is_never_shown),
        WITH_CONTEXT(a_stopped_or_cancelled_reply_resumes_unchanged),
        WITH_CONTEXT(a_prompt_can_be_cancelled_from_another_thread),
        WITH_CONTEXT(generation_ends_with_the_context),
        WITH_CONTEXT(bad_requests_are_refused),
    };
    /* On the reference device, as on a GPU, a step is queued before the last one is read. */
    return tiny_run_on_devices("cpu,reference,cuda", tests, sizeof tests / sizeof *tests);
}

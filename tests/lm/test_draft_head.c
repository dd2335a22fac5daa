/* A multi-token head: however a sequence was run, it guesses as if that had been one prompt. */
#include "tiny_model.h"

enum { PROMPT = 100, REPLY = 50, GUESSES = 3 };

static const pln_sampling greedy = {0}, wild = {.temperature = 2};

typedef struct guessed {
    int32_t tokens[GUESSES];
    float logits[GUESSES][TINY_VOCABULARY];
} guessed;

static guessed guess_after(pln_sequence *sequence, int32_t next) {
    guessed g;
    TINY_OK(pln_sequence_guess(sequence, next, GUESSES, g.tokens, g.logits[0]));
    return g;
}

/* Of a new sequence that holds all but the last of the tokens. */
static guessed guess_afresh(pln_context *context, const int32_t *tokens, size_t count) {
    pln_sequence *sequence = tiny_sequence(context, 0, 0);
    TINY_OK(pln_sequence_feed(sequence, tokens, count - 1, NULL));
    guessed g = guess_after(sequence, tokens[count - 1]);
    pln_sequence_free(sequence);
    return g;
}

static void require_one_phase(void) {
    pln_device_info device;
    TINY_OK(pln_device_describe(tiny_device(), &device));
    if (!device.phases_agree)
        skip();
}

static void assert_as_afresh(pln_context *context, pln_sequence *sequence) {
    int32_t tokens[PROMPT + REPLY + 1] = {0};
    size_t length = pln_sequence_length(sequence);
    memcpy(tokens, pln_sequence_tokens(sequence), length * sizeof *tokens);
    guessed expected = guess_afresh(context, tokens, length + 1), actual = guess_after(sequence, 0);
    assert_memory_equal(&actual, &expected, sizeof actual);
    assert_int_equal(pln_sequence_length(sequence), length);
}

static void every_kind_of_pass_keeps_the_heads_cache(void **state) {
    (void)state;
    require_one_phase();
    pln_context *plain = tiny_context((pln_context_options){0});
    pln_context *context = tiny_context((pln_context_options){.chunk = 27});
    for (int kind = 0; kind < 4; kind++) {
        pln_sequence *sequence = tiny_sequence(context, 0, 0);
        TINY_OK(pln_sequence_set_prompt(sequence, tiny_tokens(0), PROMPT, NULL, NULL));
        assert_as_afresh(plain, sequence);
        pln_generate_options options = {.max_tokens = REPLY,
                                        .sampling = &wild,
                                        .ignore_end = true,
                                        .logprobs = kind % 2,
                                        .draft_tokens = kind / 2 ? GUESSES : -1};
        TINY_OK(pln_generate(sequence, &options, NULL));
        assert_as_afresh(plain, sequence);
        TINY_OK(pln_sequence_rewind(sequence, PROMPT + 20));
        assert_as_afresh(plain, sequence);
        pln_sequence_free(sequence);
    }
    pln_context_free(plain);
    pln_context_free(context);
}

/* A reply that says what the head guesses, but at every fifth position. Its second token is one of
 * those, since a GPU has queued that before the head can be asked. */
typedef struct recital {
    int32_t tokens[PROMPT + REPLY + GUESSES];
    size_t accepted;
} recital;

static void compose(pln_context *context, recital *r) {
    for (size_t length = PROMPT + 1; length < PROMPT + REPLY; length++) {
        guessed g = guess_afresh(context, r->tokens, length);
        size_t held = 0;
        for (; held < GUESSES && (length + held) % 5 != 1 && length + held < PROMPT + REPLY - 1;
             held++)
            r->tokens[length + held] = g.tokens[held];
        r->accepted += held;
        length += held;
        r->tokens[length] = held < GUESSES ? (g.tokens[held] + 1) % 256 : (int32_t)length;
    }
}

static pln_status dictate(void *user, const int32_t *reply, size_t count, uint32_t *mask,
                          size_t words) {
    (void)reply;
    int32_t token = ((recital *)user)->tokens[PROMPT + count];
    memset(mask, 0, words * sizeof *mask);
    mask[token / 32] = 1u << token % 32;
    return PLN_OK;
}

static void check_outcome(void *user, const pln_outcome *outcome) {
    assert_int_equal(outcome->status, PLN_OK);
    assert_int_equal(outcome->accepted_tokens, ((recital *)user)->accepted);
}

static void a_scheduler_checks_those_guesses(void **state) {
    (void)state;
    require_one_phase();
    pln_context *context = tiny_context((pln_context_options){0});
    recital recitals[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        memcpy(recitals[i].tokens, tiny_tokens(0), PROMPT * sizeof(int32_t));
        recitals[i].tokens[PROMPT - 10] = (int32_t)i;
        compose(context, &recitals[i]);
    }
    pln_scheduler *scheduler;
    pln_scheduler_info before, after;
    TINY_OK(pln_scheduler_new(context, &(pln_scheduler_options){.max_running = 2}, &scheduler));
    TINY_OK(pln_scheduler_warm_up(scheduler));
    TINY_OK(pln_scheduler_describe(scheduler, &before));
    for (recital *r = recitals; r < recitals + 2; r++) {
        pln_generate_options options = {.user = r,
                                        .max_tokens = REPLY,
                                        .sampling = &greedy,
                                        .ignore_end = true,
                                        .fill_mask = dictate,
                                        .mask_user = r,
                                        .draft_tokens = GUESSES};
        pln_request request = {
            .tokens = r->tokens, .count = PROMPT, .generate = options, .on_finish = check_outcome};
        TINY_OK(pln_scheduler_add(scheduler, &request, NULL));
    }
    while (pln_scheduler_unfinished(scheduler))
        TINY_OK(pln_scheduler_step(scheduler));
    TINY_OK(pln_scheduler_describe(scheduler, &after));
    assert_int_equal(after.cached_tokens, PLN_PAGE_TOKENS);
    assert_int_equal(after.compiles, before.compiles);
    pln_scheduler_free(scheduler);
    pln_context_free(context);
}

static void bad_guessing_is_refused(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){.context_length = 4});
    pln_sequence *empty = tiny_sequence(context, 0, 0), *full = tiny_sequence(context, 0, 4);
    int32_t guesses[PLN_MAX_DRAFT];
    assert_int_equal(pln_sequence_guess(empty, 0, 1, guesses, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_sequence_guess(full, -1, 1, guesses, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_sequence_guess(full, 0, 0, guesses, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_sequence_guess(full, 0, 16, guesses, NULL), PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_sequence_guess(full, 0, 2, guesses, NULL), PLN_ERROR_LIMIT);
    TINY_OK(pln_sequence_guess(full, 0, 1, guesses, NULL));
    pln_sequence_free(empty);
    pln_sequence_free(full);
    pln_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_pass_keeps_the_heads_cache),
        cmocka_unit_test(a_scheduler_checks_those_guesses),
        cmocka_unit_test(bad_guessing_is_refused),
    };
    return tiny_run_family(TINY_GUESSING, "cpu,cuda", tests, sizeof tests / sizeof *tests);
}

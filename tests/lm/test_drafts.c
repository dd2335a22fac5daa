/* Speculative decoding: what it saves, and that a sequence is left as it would be without. */
#include "tiny_model.h"

enum { PROMPT = 30, REPLY = 90 };

static const pln_sampling greedy = {0}, wild = {.temperature = 2, .repeat_penalty = 1.1f};

typedef struct oracle {
    const int32_t *tokens; /* the whole sequence that is to come */
    size_t wrong_every;    /* positions */
    size_t asked, released;
} oracle;

static size_t foretell(void *user, void **state, const pln_draft_query *query, int32_t *guesses) {
    oracle *o = *state = user;
    size_t made = 0;
    o->asked++;
    assert_memory_equal(query->tokens, o->tokens, query->count * sizeof *o->tokens);
    for (size_t at = query->count; made < query->most && at < PROMPT + REPLY; at++)
        guesses[made++] = at % o->wrong_every ? o->tokens[at] : (o->tokens[at] + 1) % 256;
    return made;
}

static void forget(void *user, void *state) {
    assert_ptr_equal(user, state);
    ((oracle *)user)->released++;
}

static pln_generate_options reply_of(size_t tokens, int draft_tokens) {
    return (pln_generate_options){
        .max_tokens = tokens, .sampling = &wild, .ignore_end = true, .draft_tokens = draft_tokens};
}

static pln_sequence *plain_reply(pln_context *context) {
    pln_sequence *sequence = tiny_sequence(context, 0, PROMPT);
    pln_generate_options options = reply_of(REPLY, -1);
    TINY_OK(pln_generate(sequence, &options, NULL));
    return sequence;
}

static bool stop_after(void *left, const pln_piece *piece) {
    return piece->token < 0 || --*(size_t *)left > 0;
}

static void a_reply_stopped_among_drafts_resumes_unchanged(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *plain = plain_reply(context), *parts = tiny_sequence(context, 0, PROMPT);
    oracle o = {.tokens = pln_sequence_tokens(plain), .wrong_every = 7};
    pln_drafter drafter = {.propose = foretell, .release = forget, .user = &o};
    size_t calls = 0;
    for (size_t length; (length = pln_sequence_length(parts)) < PROMPT + REPLY; calls++) {
        size_t left = 4 + calls;
        pln_generate_options options = reply_of(PROMPT + REPLY - length, 5);
        options.drafter = &drafter;
        options.on_piece = stop_after;
        options.user = &left;
        pln_generation result;
        TINY_OK(pln_generate(parts, &options, &result));
        assert_true(result.finish == PLN_FINISH_MAX_TOKENS || result.tokens == 4 + calls);
    }
    assert_int_equal(o.released, o.asked ? calls : 0);
    tiny_assert_same_tokens(parts, plain);
    tiny_assert_same_bits(tiny_step(parts, 7), tiny_step(plain, 7));
    pln_sequence_free(plain);
    pln_sequence_free(parts);
    pln_context_free(context);
}

static pln_scheduler_info serve(pln_context *context, const int32_t *prompt, size_t count,
                                pln_generate_options options) {
    pln_scheduler *scheduler;
    pln_scheduler_info info;
    TINY_OK(pln_scheduler_new(context, NULL, &scheduler));
    TINY_OK(pln_scheduler_add(
        scheduler, &(pln_request){.tokens = prompt, .count = count, .generate = options}, NULL));
    while (pln_scheduler_unfinished(scheduler))
        TINY_OK(pln_scheduler_step(scheduler));
    TINY_OK(pln_scheduler_describe(scheduler, &info));
    pln_scheduler_free(scheduler);
    assert_int_equal(info.reply_tokens, options.max_tokens);
    return info;
}

static void right_drafts_save_passes_and_wrong_ones_run_no_prompt_again(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *plain = plain_reply(context);
    oracle o = {.tokens = pln_sequence_tokens(plain), .wrong_every = SIZE_MAX};
    pln_generate_options options = reply_of(REPLY, 7);
    options.drafter = &(pln_drafter){.propose = foretell, .user = &o};
    pln_scheduler_info info = serve(context, o.tokens, PROMPT, options);
    assert_int_equal(info.accepted_tokens, info.drafted_tokens);
    assert_int_equal(info.passes, 1 + (REPLY - 1 + 7) / 8);

    o.wrong_every = 1;
    info = serve(context, o.tokens, PROMPT, options);
    assert_int_equal(info.accepted_tokens, 0);
    assert_int_equal(info.passes, REPLY);
    assert_in_range(info.rows, PROMPT, PROMPT + REPLY * (PLN_MAX_DRAFT + 1));

    /* Left to choose, the scheduler stops checking them within twenty passes, however cheap. */
    options.draft_tokens = 0;
    assert_in_range(serve(context, o.tokens, PROMPT, options).drafted_tokens, 0,
                    20 * PLN_MAX_DRAFT);

    /* The model itself, drawing as the reply does, is as good as the oracle. */
    pln_context *twin = tiny_context((pln_context_options){0});
    pln_drafter itself;
    TINY_OK(pln_drafter_from_context(tiny_model(), twin, &itself));
    options.drafter = &itself;
    options.draft_tokens = 7;
    assert_in_range(serve(context, o.tokens, PROMPT, options).passes, 1, REPLY / 4);
    pln_context_free(twin);
    pln_sequence_free(plain);
    pln_context_free(context);
}

/* Makes the reply say `user`'s tokens. */
static pln_status dictate(void *user, const int32_t *reply, size_t count, uint32_t *mask,
                          size_t words) {
    const int32_t *script = user;
    assert_true(count == 0 || reply[count - 1] == script[count - 1]);
    memset(mask, 0, words * sizeof *mask);
    mask[script[count] / 32] = 1u << script[count] % 32;
    return PLN_OK;
}

static void lookup_follows_a_passage_past_an_edit(void **state) {
    (void)state;
    enum { PASSAGE = 200 };
    int32_t edited[PASSAGE];
    memcpy(edited, tiny_tokens(0), sizeof edited);
    edited[PASSAGE / 2] ^= 1;
    pln_context *context = tiny_context((pln_context_options){0});
    pln_generate_options options = reply_of(PASSAGE, PLN_MAX_DRAFT);
    options.sampling = &greedy;
    options.fill_mask = dictate;
    options.mask_user = edited;
    pln_scheduler_info info = serve(context, tiny_tokens(0), PASSAGE, options);
    assert_in_range(info.passes, PASSAGE / 16, PASSAGE / 6);
    assert_in_range(info.drafted_tokens - info.accepted_tokens, 1, PLN_MAX_DRAFT);
    pln_context_free(context);
}

typedef struct spy {
    pln_drafter model;
    void *latest_state; /* the drafter keeps it until the next reply ends, so no other is equal */
    bool has_reused;
} spy;

static size_t pass_on(void *user, void **state, const pln_draft_query *query, int32_t *guesses) {
    spy *s = user;
    return s->model.propose(s->model.user, state, query, guesses);
}

static void note_reuse(void *user, void *state) {
    spy *s = user;
    s->has_reused = state == s->latest_state;
    s->latest_state = state;
    s->model.release(s->model.user, state);
}

static void a_draft_model_shares_no_more_than_the_prefix_cache(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){0});
    pln_context *twin = tiny_context((pln_context_options){0});
    spy s = {0};
    TINY_OK(pln_drafter_from_context(tiny_model(), twin, &s.model));
    pln_request request = {.tokens = tiny_tokens(0), .count = 4, .generate = reply_of(4, 1)};
    request.generate.drafter =
        &(pln_drafter){.propose = pass_on, .release = note_reuse, .user = &s};
    for (int shares = 0; shares < 2; shares++) {
        pln_scheduler *scheduler;
        pln_scheduler_options options = {.max_running = 1, .no_prefix_cache = !shares};
        TINY_OK(pln_scheduler_new(context, &options, &scheduler));
        for (int turn = 0; turn < 3; turn++) {
            request.salt = turn < 2 ? "one user" : "another";
            TINY_OK(pln_scheduler_add(scheduler, &request, NULL));
            while (pln_scheduler_unfinished(scheduler))
                TINY_OK(pln_scheduler_step(scheduler));
            assert_int_equal(s.has_reused, shares && turn == 1);
        }
        pln_scheduler_free(scheduler);
    }
    pln_context_free(twin);
    pln_context_free(context);
}

static void a_drafter_that_cannot_pay_is_not_asked(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *plain = plain_reply(context);
    for (int is_dear = 0; is_dear < 2; is_dear++) {
        oracle o = {.tokens = pln_sequence_tokens(plain), .wrong_every = SIZE_MAX};
        pln_generate_options options = reply_of(REPLY, 0);
        options.drafter = &(pln_drafter){.propose = foretell, .user = &o, .cost = 1e6 * is_dear};
        serve(context, o.tokens, PROMPT, options);
        assert_int_equal(o.asked == 0, is_dear);
    }
    pln_sequence_free(plain);
    pln_context_free(context);
}

static void bad_drafters_are_refused(void **state) {
    (void)state;
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *sequence = tiny_sequence(context, 0, 2);
    const pln_generate_options bad[] = {
        {.draft_tokens = PLN_MAX_DRAFT + 1},
        {.drafter = &(pln_drafter){0}},
        {.drafter = &(pln_drafter){.propose = foretell, .cost = -1}},
        {.drafter = &(pln_drafter){.propose = foretell, .reserved = {1}}}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(pln_generate(sequence, &bad[i], NULL), PLN_ERROR_ARGUMENT);
    pln_sequence_free(sequence);
    pln_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_stopped_among_drafts_resumes_unchanged),
        cmocka_unit_test(right_drafts_save_passes_and_wrong_ones_run_no_prompt_again),
        cmocka_unit_test(lookup_follows_a_passage_past_an_edit),
        cmocka_unit_test(a_draft_model_shares_no_more_than_the_prefix_cache),
        cmocka_unit_test(a_drafter_that_cannot_pay_is_not_asked),
        cmocka_unit_test(bad_drafters_are_refused),
    };
    int failures = 0;
    for (int family = TINY_QWEN3; family <= TINY_HYBRID; family++)
        failures +=
            tiny_run_family(family, "cpu,reference,cuda", tests, sizeof tests / sizeof *tests);
    return failures != 0;
}

/* The scheduler: what a request is told, what requests share, and what they do not. */
#include "tiny_model.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>

enum { MOST_PIECES = 300, SHARED = 640 };

static const pln_sampling greedy = {0};

typedef struct listener {
    int32_t tokens[MOST_PIECES];
    float logprobs[MOST_PIECES];
    pln_logprob top[MOST_PIECES][PLN_MAX_TOP_LOGPROBS];
    size_t count;
    pln_outcome outcome;
    char message[256];
    int endings;
    pln_scheduler *to_cancel_in; /* if set, it cancels `to_cancel` at its third piece */
    pln_request_id to_cancel;
} listener;

static void hear_scored(void *user, const pln_piece *piece) {
    listener *l = user;
    if (piece->top_count)
        memcpy(l->top[l->count], piece->top, (size_t)piece->top_count * sizeof *piece->top);
    l->logprobs[l->count] = piece->logprob;
    l->tokens[l->count++] = piece->token;
}

static bool hear_piece(void *user, const pln_piece *piece) {
    listener *l = user;
    if (piece->token >= 0)
        hear_scored(l, piece);
    if (l->count == 3)
        pln_scheduler_cancel(l->to_cancel_in, l->to_cancel);
    return true;
}

static void hear_outcome(void *user, const pln_outcome *outcome) {
    listener *l = user;
    l->outcome = *outcome;
    l->endings++;
    snprintf(l->message, sizeof l->message, "%s", outcome->message);
}

static pln_request request_for(listener *l, const int32_t *tokens, size_t count, size_t reply) {
    memset(l, 0, sizeof *l);
    return (pln_request){.tokens = tokens,
                         .count = count,
                         .generate = {.on_piece = hear_piece,
                                      .user = l,
                                      .max_tokens = reply,
                                      .sampling = &greedy,
                                      .ignore_end = true},
                         .on_finish = hear_outcome};
}

static pln_scheduler *new_scheduler(pln_context_options options, int max_running) {
    pln_context *context = tiny_context(options);
    pln_scheduler *scheduler;
    TINY_OK(pln_scheduler_new(context, &(pln_scheduler_options){.max_running = max_running},
                              &scheduler));
    pln_context_free(context);
    return scheduler;
}

static pln_request_id add(pln_scheduler *scheduler, pln_request request) {
    pln_request_id id;
    TINY_OK(pln_scheduler_add(scheduler, &request, &id));
    return id;
}

static pln_scheduler_info describe(const pln_scheduler *scheduler) {
    pln_scheduler_info info;
    TINY_OK(pln_scheduler_describe(scheduler, &info));
    return info;
}

static pln_scheduler_info drain(pln_scheduler *scheduler) {
    while (pln_scheduler_unfinished(scheduler))
        TINY_OK(pln_scheduler_step(scheduler));
    return describe(scheduler);
}

static listener ears[64];

static double log_probability(const tiny_logits *logits, int32_t token) {
    double sum = 0;
    for (int i = 0; i < TINY_VOCABULARY; i++)
        sum += exp((double)logits->values[i]);
    return logits->values[token] - log(sum);
}

static void log_probabilities_are_those_of_the_logits(void **state) {
    (void)state;
    enum { PROMPT = 90, REPLY = 6 };
    pln_context_options options = {.precision = PLN_EXACT, .chunk = 32};
    pln_scheduler *scheduler = new_scheduler(options, 2);
    listener *l = ears;
    pln_request request = request_for(l, tiny_tokens(0), PROMPT, REPLY);
    request.generate.sampling = &(pln_sampling){.temperature = 3, .repeat_penalty = 2};
    request.generate.top_logprobs = PLN_MAX_TOP_LOGPROBS;
    request.on_prompt_piece = hear_scored;
    add(scheduler, request);
    drain(scheduler);
    assert_int_equal(l->count, PROMPT - 1 + REPLY);
    assert_memory_equal(l->tokens, tiny_tokens(1), (PROMPT - 1) * sizeof(int32_t));

    pln_context *context = tiny_context(options);
    pln_sequence *sequence = tiny_sequence(context, 0, 0);
    for (size_t i = 0; i < l->count; i++) {
        tiny_logits logits = tiny_step(sequence, i ? l->tokens[i - 1] : *tiny_tokens(0));
        assert_float_equal(l->logprobs[i], log_probability(&logits, l->tokens[i]), 1e-4);
        for (int rank = 0; rank < PLN_MAX_TOP_LOGPROBS; rank++) {
            pln_logprob entry = l->top[i][rank];
            int better = 0;
            for (int token = 0; token < TINY_VOCABULARY; token++)
                better += logits.values[token] > logits.values[entry.token] + 1e-4;
            assert_in_range(better, rank ? rank - 1 : 0, rank);
            assert_float_equal(entry.logprob, log_probability(&logits, entry.token), 1e-4);
        }
    }

    /* Scoring a continuation takes what comes before it from the cache. */
    request = request_for(&ears[1], tiny_tokens(0), PROMPT, 0);
    request.on_prompt_piece = hear_scored;
    request.score_from = 80;
    request.no_reply = true;
    add(scheduler, request);
    drain(scheduler);
    assert_int_equal(ears[1].count, PROMPT - 80);
    assert_memory_equal(ears[1].logprobs, l->logprobs + 79, (PROMPT - 80) * sizeof(float));
    assert_int_equal(ears[1].outcome.cached_tokens, PLN_PAGE_TOKENS);
    assert_int_equal(ears[1].outcome.finish, PLN_FINISH_MAX_TOKENS);
    pln_sequence_free(sequence);
    pln_context_free(context);
    pln_scheduler_free(scheduler);
}

static bool is_allowed(int32_t last, int token) {
    return (last + token) % 3 != 0;
}

static pln_status mask_by_last(void *user, const int32_t *reply, size_t count, uint32_t *mask,
                               size_t words) {
    (void)user;
    assert_int_equal(words, (TINY_VOCABULARY + 31) / 32);
    for (int token = 0; token < TINY_VOCABULARY; token++)
        if (!is_allowed(count ? reply[count - 1] : 0, token))
            mask[token / 32] &= ~(1u << token % 32);
    return PLN_OK;
}

static void biases_penalties_and_masks_act_as_on_the_host(void **state) {
    (void)state;
    enum { PROMPT = 20, REPLY = 60 };
    pln_context *context = tiny_context((pln_context_options){0});
    pln_sequence *whole = tiny_sequence(context, 0, PROMPT),
                 *by_hand = tiny_sequence(context, 0, 0);
    tiny_logits logits;
    TINY_OK(pln_sequence_feed(by_hand, tiny_tokens(0), PROMPT,
                              &(pln_feed_options){.logits = logits.values}));
    const pln_logit_bias biases[] = {{7, 4}, {8, -INFINITY}, {7, 2}, {8, 50}, {9, 5}};
    pln_generate_options options = {
        .max_tokens = REPLY,
        .sampling = &(pln_sampling){.presence_penalty = 0.5f, .frequency_penalty = 0.25f},
        .ignore_end = true,
        .biases = biases,
        .bias_count = 5,
        .fill_mask = mask_by_last};
    TINY_OK(pln_generate(whole, &options, NULL));
    int counts[TINY_VOCABULARY] = {0};
    for (int32_t n = 0, last = 0; n < REPLY; n++) {
        int32_t best = 8;
        for (int token = 0; token < TINY_VOCABULARY; token++) {
            float *logit = &logits.values[token];
            *logit -= counts[token] ? 0.5f + 0.25f * (float)counts[token] : 0;
            *logit += token == 7 ? 6 : token == 9 ? 5 : 0;
            *logit = token != 8 && is_allowed(last, token) ? *logit : -INFINITY;
        }
        for (int token = 0; token < TINY_VOCABULARY; token++)
            best = logits.values[token] > logits.values[best] ? token : best;
        counts[last = best]++;
        logits = tiny_step(by_hand, best);
    }
    assert_in_range(counts[7], 2, REPLY / 2);
    tiny_assert_same_tokens(whole, by_hand);
    pln_sequence_free(whole);
    pln_sequence_free(by_hand);
    pln_context_free(context);
}

static void requests_that_arrive_together_run_a_shared_prefix_once(void **state) {
    (void)state;
    enum { COUNT = 64, OWN = 20 };
    pln_scheduler *scheduler = new_scheduler((pln_context_options){.chunk = 128}, COUNT);
    int32_t prompt[SHARED + OWN];
    memcpy(prompt, tiny_tokens(0), sizeof prompt);
    for (int i = 0; i < COUNT; i++) {
        prompt[SHARED] = i;
        add(scheduler, request_for(&ears[i], prompt, SHARED + OWN, 1));
    }
    pln_scheduler_info info = drain(scheduler);
    assert_int_equal(info.rows, SHARED + COUNT * OWN);
    assert_int_equal(info.cached_tokens, (COUNT - 1) * SHARED);
    assert_int_equal(info.prompt_tokens, COUNT * (SHARED + OWN));

    /* Another salt finds nothing, and then finds its own. */
    for (size_t round = 0; round < 2; round++) {
        pln_request request = request_for(ears, prompt, SHARED + OWN, 1);
        request.salt = "another user";
        add(scheduler, request);
        drain(scheduler);
        assert_int_equal(ears[0].outcome.cached_tokens, round * SHARED);
        assert_int_equal(ears[0].tokens[0], ears[COUNT - 1].tokens[0]);
    }
    pln_scheduler_free(scheduler);
}

static void two_conversations_do_not_evict_each_other(void **state) {
    (void)state;
    enum { MESSAGE = 100, REPLY = 30, TURNS = 3 };
    pln_scheduler *scheduler = new_scheduler((pln_context_options){0}, 0);
    int32_t chats[2][TURNS * (MESSAGE + REPLY)];
    for (size_t turn = 0; turn < TURNS; turn++)
        for (size_t i = 0; i < 2; i++) {
            size_t start = turn * (MESSAGE + REPLY);
            memcpy(chats[i] + start, tiny_tokens(start + i), MESSAGE * sizeof(int32_t));
            add(scheduler, request_for(ears, chats[i], start + MESSAGE, REPLY));
            drain(scheduler);
            memcpy(chats[i] + start + MESSAGE, ears->tokens, REPLY * sizeof(int32_t));
            size_t last_prompt = turn ? start - REPLY : 0;
            assert_in_range(ears->outcome.cached_tokens, last_prompt / 64 * 64, start);
        }
    pln_scheduler_free(scheduler);
}

static void a_long_prompt_holds_no_reply_up_and_nothing_compiles(void **state) {
    (void)state;
    enum { REPLIES = 8, CHUNK = 64 };
    pln_scheduler *scheduler = new_scheduler((pln_context_options){.chunk = CHUNK}, 0);
    TINY_OK(pln_scheduler_warm_up(scheduler));
    uint64_t compiles = describe(scheduler).compiles;
    for (size_t i = 0; i < REPLIES; i++) {
        pln_request request = request_for(&ears[i], tiny_tokens(i), 3, 60);
        request.generate.logprobs = i == 1;
        request.generate.max_tokens = i == 1 ? 9 : 60;
        add(scheduler, request);
    }
    while (ears[0].count < 2)
        TINY_OK(pln_scheduler_step(scheduler));
    add(scheduler, request_for(&ears[REPLIES], tiny_tokens(20), SHARED, 1));
    while (!ears[REPLIES].endings) {
        size_t tokens = ears[0].count;
        for (int turn = 0; turn < 2; turn++) {
            uint64_t rows = describe(scheduler).rows;
            TINY_OK(pln_scheduler_step(scheduler));
            assert_in_range(describe(scheduler).rows - rows, 1, CHUNK);
        }
        assert_true(ears[0].count > tokens);
    }
    assert_int_equal(drain(scheduler).compiles, compiles);
    pln_scheduler_free(scheduler);
}

static pln_status refuse_third(void *user, const int32_t *reply, size_t count, uint32_t *mask,
                               size_t words) {
    (void)reply;
    if (count == 2 && user)
        return pln_fail(PLN_ERROR_FORMAT, "a fault of the grammar's");
    memset(mask, count == 2 ? 0 : 0xff, words * sizeof *mask);
    return PLN_OK;
}

static void each_request_ends_in_its_own_way(void **state) {
    (void)state;
    enum { COUNT = 7 };
    pln_scheduler *scheduler = new_scheduler((pln_context_options){.context_length = 40}, 5);
    pln_request_id ids[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        pln_request request = request_for(&ears[i], tiny_tokens(0), i == 5 ? 40 : 9, 10);
        request.generate.fill_mask = i == 1 || i == 2 ? refuse_third : NULL;
        request.generate.mask_user = i == 2 ? ears : NULL;
        request.generate.max_tokens = i == 4 ? 1000000 : 10;
        ids[i] = add(scheduler, request);
    }
    ears[3].to_cancel_in = scheduler;
    ears[3].to_cancel = ids[3];
    assert_true(pln_scheduler_cancel(scheduler, ids[6]));
    assert_false(pln_scheduler_cancel(scheduler, ids[6]));
    pln_scheduler_info info = drain(scheduler);
    assert_false(pln_scheduler_cancel(scheduler, ids[0]));
    const struct {
        pln_status status;
        pln_finish finish;
        size_t tokens;
        const char *message;
    } expected[COUNT] = {
        {PLN_OK, PLN_FINISH_MAX_TOKENS, 10, ""},
        {PLN_ERROR_ARGUMENT, PLN_FINISH_ERROR, 2, "allow no token"},
        {PLN_ERROR_FORMAT, PLN_FINISH_ERROR, 2, "grammar's"},
        {PLN_ERROR_CANCELLED, PLN_FINISH_ERROR, 3, "cancelled"},
        {PLN_OK, PLN_FINISH_CONTEXT_FULL, 31, ""},
        {PLN_OK, PLN_FINISH_CONTEXT_FULL, 0, ""},
        {PLN_ERROR_CANCELLED, PLN_FINISH_ERROR, 0, "cancelled"},
    };
    for (size_t i = 0; i < COUNT; i++) {
        assert_int_equal(ears[i].endings, 1);
        assert_int_equal(ears[i].outcome.id, ids[i]);
        assert_int_equal(ears[i].outcome.status, expected[i].status);
        assert_int_equal(ears[i].outcome.finish, expected[i].finish);
        assert_int_equal(ears[i].outcome.reply_tokens, expected[i].tokens);
        assert_int_equal(ears[i].count, expected[i].tokens);
        assert_non_null(strstr(ears[i].message, expected[i].message));
        assert_memory_equal(ears[i].tokens, ears[4].tokens, ears[i].count * sizeof(int32_t));
    }
    assert_true(info.finished == 3 && info.failed == 2 && info.cancelled == 2);

    add(scheduler, request_for(ears, tiny_tokens(0), 9, 10));
    TINY_OK(pln_scheduler_step(scheduler));
    pln_scheduler_free(scheduler);
    assert_int_equal(ears[0].outcome.status, PLN_ERROR_CANCELLED);
}

enum { FEW_RUNNING = 8 };

/* A limit that holds a scheduler's programs, whose size depends on the device, and as much cache
 * again, or half a mebibyte. */
static pln_context_options limited(void) {
    pln_context_options options = {.chunk = 32};
    uint64_t before = tiny_used_bytes();
    pln_scheduler *scheduler = new_scheduler(options, FEW_RUNNING);
    uint64_t programs = tiny_used_bytes() - before;
    pln_scheduler_free(scheduler);
    options.memory_limit = programs + (programs > 1 << 19 ? programs : 1 << 19);
    return options;
}

static void what_is_wrong_or_can_never_fit_is_refused_at_once(void **state) {
    (void)state;
    static int32_t zeros[TINY_LONG_CONTEXT + 1];
    pln_context *context = tiny_context(limited());
    pln_scheduler *scheduler, *second;
    pln_sequence *sequence = tiny_sequence(context, 0, 5);
    TINY_OK(pln_scheduler_new(context, &(pln_scheduler_options){.max_running = FEW_RUNNING},
                              &scheduler));
    assert_int_equal(pln_scheduler_new(context, NULL, &second), PLN_ERROR_ARGUMENT);
    pln_request bad[7];
    for (size_t i = 0; i < 7; i++)
        bad[i] = request_for(ears, zeros, 9, 1);
    bad[0].count = TINY_LONG_CONTEXT + 1;
    bad[1].count = TINY_LONG_CONTEXT - 1;
    bad[2].count = 0;
    bad[3].tokens = (const int32_t[9]){TINY_VOCABULARY};
    bad[4].generate.top_logprobs = PLN_MAX_TOP_LOGPROBS + 1;
    bad[5].generate.biases = &(pln_logit_bias){1, NAN};
    bad[5].generate.bias_count = 1;
    bad[6].reserved[0] = 1;
    for (size_t i = 0; i < 7; i++)
        assert_int_equal(pln_scheduler_add(scheduler, &bad[i], NULL),
                         i < 2 ? PLN_ERROR_LIMIT : PLN_ERROR_ARGUMENT);
    assert_int_equal(pln_scheduler_unfinished(scheduler), 0);

    /* One that outgrows the memory fails alone, and a cancelled step loses nothing. */
    pln_request endless = request_for(&ears[0], zeros, 300, 0);
    endless.generate.on_piece = NULL;
    add(scheduler, endless);
    add(scheduler, request_for(&ears[1], tiny_tokens(0), 100, MOST_PIECES));
    assert_int_equal(pln_sequence_feed(sequence, zeros, 1, NULL), PLN_ERROR_ARGUMENT);
    pln_context_cancel(context, true);
    assert_int_equal(pln_scheduler_step(scheduler), PLN_ERROR_CANCELLED);
    drain(scheduler);
    assert_int_equal(ears[0].outcome.status, PLN_ERROR_LIMIT);
    assert_int_equal(ears[1].count, MOST_PIECES);
    TINY_OK(pln_sequence_feed(sequence, zeros, 200, NULL));
    pln_sequence_free(sequence);
    pln_scheduler_free(scheduler);
    pln_context_free(context);
}

/* Pages that a refused prompt took must give way to the programs that a short one needs. */
static void a_refused_prompt_leaves_the_context_whole(void **state) {
    (void)state;
    static int32_t zeros[TINY_LONG_CONTEXT];
    enum { TOKEN_BYTES = 512 }; /* in the layer of full attention */
    pln_context_options options = limited();
    int refusals = 0;
    /* Some of these find room for their pages, and then none for their programs. */
    for (uint64_t sixteenths = 8; sixteenths <= 16; sixteenths++) {
        size_t count = options.memory_limit * sixteenths / 16 / TOKEN_BYTES;
        pln_context *context = tiny_context(options);
        pln_sequence *kept = tiny_sequence(context, 0, 2), *sequence = tiny_sequence(context, 0, 0);
        refusals += pln_sequence_feed(sequence, zeros, count, NULL) == PLN_ERROR_LIMIT;
        pln_sequence_free(sequence);
        TINY_OK(pln_sequence_feed(kept, zeros, 100, NULL));
        TINY_OK(pln_generate(kept, &(pln_generate_options){.max_tokens = 4}, NULL));
        pln_sequence_free(kept);
        pln_context_free(context);
    }
    assert_true(refusals > 0);
}

static size_t heap_bytes(void) {
#if defined(__GLIBC__) && __GLIBC_PREREQ(2, 33)
    return TINY_SANITIZED ? 0 : mallinfo2().uordblks;
#else
    return 0;
#endif
}

static void memory_stays_flat_as_requests_come_and_go(void **state) {
    (void)state;
    enum { ROUNDS = 12, EACH = 40, PROMPT = 66 };
    pln_scheduler *scheduler = new_scheduler(limited(), FEW_RUNNING);
    TINY_OK(pln_scheduler_warm_up(scheduler));
    uint64_t device = 0, heap = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < EACH; i++)
            add(scheduler, request_for(&ears[i], tiny_tokens(round * EACH + i), PROMPT, 1));
        assert_int_equal(drain(scheduler).finished, (round + 1) * EACH);
        device = round == ROUNDS / 2 ? tiny_used_bytes() : device;
        heap = round == ROUNDS / 2 ? heap_bytes() : heap;
    }
    assert_in_range(tiny_used_bytes(), 0, device + device / 16);
    assert_in_range(heap_bytes(), 0, heap + (16 << 10));
    pln_scheduler_free(scheduler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_that_arrive_together_run_a_shared_prefix_once),
        cmocka_unit_test(two_conversations_do_not_evict_each_other),
        cmocka_unit_test(a_long_prompt_holds_no_reply_up_and_nothing_compiles),
        cmocka_unit_test(what_is_wrong_or_can_never_fit_is_refused_at_once),
        cmocka_unit_test(a_refused_prompt_leaves_the_context_whole),
        cmocka_unit_test(memory_stays_flat_as_requests_come_and_go),
    };
    /* On the reference device, as on a GPU, a pass is queued before the last one is read. */
    const struct CMUnitTest queued[] = {
        cmocka_unit_test(log_probabilities_are_those_of_the_logits),
        cmocka_unit_test(biases_penalties_and_masks_act_as_on_the_host),
        cmocka_unit_test(each_request_ends_in_its_own_way),
    };
    int failures = 0;
    for (int family = TINY_QWEN3; family <= TINY_HYBRID; family++) {
        failures += tiny_run_family(family, "cpu,cuda", tests, sizeof tests / sizeof *tests);
        failures +=
            tiny_run_family(family, "cpu,reference,cuda", queued, sizeof queued / sizeof *queued);
    }
    return failures != 0;
}

/* When drafts are checked, and at what size, on a made-up GPU whose clock is a counter. */
#include "engine/schedule/drafts.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { PROMPT = 150, LONGEST = 4000, VOCABULARY = 1 << 16, COMPILE_STEPS = 16 };

typedef struct run {
    pln_model model;
    pln_context context;
    pln_sequence sequence;
    pln_drafts drafts;
    size_t end, compiles, padded_passes;
    double steps; /* the time */
} run;

/* Returns how many of the guesses after position `at` hold. */
static size_t check(run *r, size_t at, size_t count, size_t spare_rows) {
    pln_pace *pace = &r->context.pace;
    size_t own = pln_context_bucket(&r->context, 1 + count), held = 0;
    size_t widest = pln_context_bucket(&r->context, 1 + count + spare_rows);
    size_t rows = count ? pln_pace_pad(pace, own, widest) : 1;
    double steps = count ? 1.1 + 0.03 * (double)rows : 1;
    r->steps += steps;
    r->padded_passes += rows > own;
    if (pace->is_compiled[rows]) {
        pln_pace_learn(pace, rows, steps);
    } else {
        pln_pace_compiled(pace, rows, COMPILE_STEPS);
        r->steps += COMPILE_STEPS;
        r->compiles++;
    }
    while (held < count && r->drafts.guesses[held] == r->sequence.tokens[at + held])
        held++;
    return held;
}

static void accept_until(run *r, size_t length) {
    for (size_t *at = &r->sequence.length; *at < length; ++*at)
        pln_drafts_learn(&r->drafts, *at, r->sequence.tokens[*at]);
}

/* As in the scheduler, a plain step's token is still on its way when the next is planned. */
static const run *reply_with(int32_t *tokens, size_t prompt, size_t end, int draft_tokens) {
    static run r;
    memset(&r, 0, sizeof r);
    r.model.network.vocabulary = VOCABULARY;
    r.context.model = &r.model;
    r.context.options.chunk = 2048;
    r.sequence = (pln_sequence){.context = &r.context, .tokens = tokens, .length = prompt};
    pln_generate_options options = {.draft_tokens = draft_tokens};
    assert_int_equal(pln_drafts_open(&r.drafts, &r.sequence, &options), PLN_OK);
    for (size_t pending = 0, at; (at = r.sequence.length + pending) < end;) {
        pln_outlook outlook = {.rows = 1, .tokens = 1, .is_steady = true};
        size_t count = pln_drafts_propose(&r.drafts, &(pln_reply){.sequence = &r.sequence}, pending,
                                          pln_min(end - at - 1, PLN_MAX_DRAFT), &outlook);
        size_t held = check(&r, at, count, outlook.spare_rows);
        accept_until(&r, count ? at + held + 1 : at);
        pending = !count;
    }
    pln_drafts_free(&r.drafts);
    return &r;
}

/* Every `period` tokens of the reply begin with `copied` from the prompt. The rest are new. */
static int32_t *text(size_t period, size_t copied) {
    static int32_t tokens[LONGEST];
    for (size_t i = 0; i < LONGEST; i++)
        tokens[i] = (int32_t)(i >= PROMPT && (i - PROMPT) % period < copied ? i % PROMPT : i);
    return tokens;
}

static void a_short_copy_compiles_one_program_for_its_drafts(void **state) {
    (void)state;
    const run *r = reply_with(text(60, 59), PROMPT, 2 * PROMPT, 0);
    assert_int_equal(r->compiles, 2);
    assert_true(r->steps < (COMPILE_STEPS + PROMPT) / 2.0);
}

static void chance_matches_compile_nothing(void **state) {
    (void)state;
    assert_int_equal(reply_with(text(15, 4), PROMPT, 2 * PROMPT, 0)->compiles, 1);
}

static void a_size_that_keeps_coming_gets_its_own_program(void **state) {
    (void)state;
    const run *r = reply_with(text(11, 10), PROMPT, LONGEST, PLN_MAX_DRAFT);
    assert_true(r->context.pace.is_compiled[8]);
    assert_in_range(r->padded_passes, 1, LONGEST / 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_copy_compiles_one_program_for_its_drafts),
        cmocka_unit_test(chance_matches_compile_nothing),
        cmocka_unit_test(a_size_that_keeps_coming_gets_its_own_program),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

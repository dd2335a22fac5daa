/* However tokens are run, they give the same bytes. PLANISH_TEST_FULL_SIZE may name a checkpoint to
 * use in the tiny ones' place, and PLANISH_TEST_SEED draws other schedules. */
#include "tiny_model.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>

enum { LONGEST = 1200, MOST_REPLY = 260, STEMS = 3, IMAGES = 2, IMAGE_TOKENS = 36 };

/* Each step waits its turn on a GPU that is shared, so most replies are short. The long ones come
 * together, and compete for memory. */
enum { SHORT_REPLY = 30, TALKATIVE = 10 };

static pln_model_info model;
static pln_device_info device;
static uint32_t random_state;
static int32_t stems[STEMS][LONGEST];

/* This program replaces pln_device_describe, so that the engine can be made to drive a CPU as it
 * does a GPU, with each pass queued before the last is read, and as one whose phases do not agree.
 */
static enum { AS_IT_IS, AS_A_GPU, WITH_TWO_PHASES } disguise;

pln_status pln_device_describe(pln_device *described, pln_device_info *info) {
    pln_status (*real)(pln_device *, pln_device_info *);
    void *address = dlsym(RTLD_NEXT, "pln_device_describe");
    memcpy(&real, &address, sizeof real);
    pln_status status = real(described, info);
    info->kind = disguise >= AS_A_GPU ? PLN_DEVICE_CUDA : info->kind;
    info->phases_agree &= disguise != WITH_TWO_PHASES;
    return status;
}

static size_t below(size_t limit) {
    return tiny_random_below(&random_state, limit);
}

static int32_t any_token(void) {
    int32_t token = (int32_t)below((size_t)model.vocabulary);
    return token == model.image_token ? 0 : token;
}

static int set_up(void **state) {
    (void)state;
    TINY_OK(pln_model_describe(tiny_model(), &model));
    TINY_OK(pln_device_describe(tiny_device(), &device));
    const char *seed = getenv("PLANISH_TEST_SEED");
    random_state = seed ? (uint32_t)strtoul(seed, NULL, 10) : 1;
    for (size_t i = 0; i < STEMS * LONGEST; i++)
        stems[i % STEMS][i / STEMS] = any_token();
    return 0;
}

/* A word at a time, since at full size there are gigabytes of logits. */
static uint64_t digest(uint64_t sum, const void *bytes, size_t size) {
    const uint8_t *next = bytes;
    for (uint32_t word; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        sum = (sum ^ word) * 0x100000001b3;
    }
    for (; size; size--)
        sum = (sum ^ *next++) * 0x100000001b3;
    return sum;
}

/* Requests */

/* What a request's callbacks saw: a running digest after each piece. */
typedef struct transcript {
    uint64_t digests[LONGEST + MOST_REPLY + 2];
    int32_t reply[MOST_REPLY];
    size_t count, reply_count;
    int endings;
    pln_outcome outcome;
} transcript;

typedef struct script {
    int32_t prompt[LONGEST];
    pln_sampling sampling;
    pln_logit_bias biases[3];
    pln_drafter drafter;
    pln_request request;
    size_t dead_end; /* the length of reply at which its mask allows nothing */
    pln_request_id id;
    transcript alone, together, *now;
} script;

static void see_scored(void *user, const pln_piece *piece) {
    transcript *t = ((script *)user)->now;
    uint64_t sum = digest(t->digests[t->count], &piece->token, sizeof piece->token);
    sum = digest(sum, piece->text, piece->length);
    sum = digest(sum, &piece->logprob, sizeof piece->logprob);
    t->digests[++t->count] = digest(sum, piece->top, (size_t)piece->top_count * sizeof *piece->top);
    assert_int_equal(t->endings, 0);
}

static bool see_piece(void *user, const pln_piece *piece) {
    transcript *t = ((script *)user)->now;
    see_scored(user, piece);
    if (piece->token >= 0)
        t->reply[t->reply_count++] = piece->token;
    return true;
}

static void see_outcome(void *user, const pln_outcome *outcome) {
    transcript *t = ((script *)user)->now;
    if (outcome->end_piece)
        see_scored(user, outcome->end_piece);
    t->outcome = *outcome;
    t->endings++;
}

/* Forbids a quarter of the tokens, which the whole reply picks. */
static pln_status fill_mask(void *user, const int32_t *reply, size_t count, uint32_t *mask,
                            size_t words) {
    uint32_t allowed = ~(0x11111111u << digest(1, reply, count * sizeof *reply) % 4);
    for (size_t i = 0; i < words; i++)
        mask[i] = count == ((script *)user)->dead_end ? 0 : allowed;
    return PLN_OK;
}

/* Knows the reply that came alone, but one guess in four is rubbish, and some are no token. */
static size_t propose(void *user, void **state, const pln_draft_query *query, int32_t *guesses) {
    (void)state;
    const transcript *alone = &((script *)user)->alone;
    for (size_t i = 0, at = query->count - alone->outcome.prompt_tokens; i < query->most; i++, at++)
        guesses[i] = at < alone->reply_count && below(4) ? alone->reply[at]
                     : below(8)                          ? any_token()
                                                         : model.vocabulary;
    return query->most - below(2);
}

/* Time plays no part in a fixed count of drafts, so a seed gives the same schedule again. */
static void draw_drafter(script *s, const pln_drafter *smaller_model) {
    pln_generate_options *options = &s->request.generate;
    s->drafter = below(8) ? (pln_drafter){.propose = propose, .user = s} : *smaller_model;
    options->drafter = below(model.has_draft_head ? 2 : 4) ? &s->drafter : NULL;
    bool is_model = options->drafter ? s->drafter.release != NULL : model.has_draft_head;
    options->draft_tokens = below(2) ? -1 : 1 + (int)below(is_model ? 3 : PLN_MAX_DRAFT);
}

/* Most begin with some of a stem, so that they share pages. */
static void draw_prompt(script *s, size_t most, pln_image *const *images) {
    size_t count = most - below(below(2) ? most : most / 4);
    size_t shared = below(3) ? count - below(count < 20 ? count : 20) : below(count);
    memcpy(s->prompt, stems[below(STEMS)], sizeof s->prompt);
    for (size_t i = shared; i < count; i++)
        s->prompt[i] = any_token();
    s->request = (pln_request){.tokens = s->prompt, .count = count, .on_finish = see_outcome};
    if (model.image_token >= 0 && count > 50 && below(3)) {
        s->prompt[50] = model.image_token;
        s->request.images = &images[below(IMAGES)];
        s->request.image_count = 1;
    }
}

static void draw_script(script *s, size_t most, bool is_talkative, pln_image *const *images) {
    draw_prompt(s, most, images);
    s->sampling = (pln_sampling){.temperature = below(3) ? 1.5f : 0,
                                 .top_k = below(2) ? 40 : 0,
                                 .repeat_penalty = below(5) ? 0 : 1.3f,
                                 .presence_penalty = below(6) ? 0 : 0.5f,
                                 .frequency_penalty = below(6) ? 0 : 0.2f};
    for (size_t i = 0; i < 3; i++)
        s->biases[i] = (pln_logit_bias){any_token(), i ? 2 : -INFINITY};
    s->dead_end = below(3) ? SIZE_MAX : below(8);
    s->request.generate = (pln_generate_options){
        .on_piece = see_piece,
        .user = s,
        .max_tokens = is_talkative ? MOST_REPLY - below(MOST_REPLY / 2) : 1 + below(SHORT_REPLY),
        .sampling = &s->sampling,
        .seed = below(1000),
        .ignore_end = below(6),
        .biases = s->biases,
        .bias_count = below(5) ? 0 : 3,
        .fill_mask = below(5) ? NULL : fill_mask,
        .mask_user = s,
        .logprobs = below(3),
        .top_logprobs = below(3) ? 0 : PLN_MAX_TOP_LOGPROBS};
    /* Short enough to come up in random bytes, or to be begun and held back. */
    static const char *const stops[] = {"a", "Z", "0x", "~~"};
    const pln_tokenizer *tokenizer;
    if (!below(4) && pln_model_tokenizer(tiny_model(), &tokenizer) == PLN_OK) {
        s->request.generate.stop = stops;
        s->request.generate.stop_count = 4;
    }
    s->request.on_prompt_piece = below(6) ? NULL : see_scored;
    s->request.score_from = below(s->request.count + 1);
    s->request.no_reply = !below(12);
    if (model.adapter_count && below(3))
        s->request.adapter = model.adapters[below(model.adapter_count)];
}

static pln_context_options options_with(int chunk) {
    return (pln_context_options){.chunk = chunk,
                                 .context_length = LONGEST + MOST_REPLY,
                                 .image_tokens = IMAGE_TOKENS,
                                 .snapshots = -1};
}

static void run_alone(script *s) {
    pln_context *context = tiny_context(options_with(256));
    pln_scheduler *scheduler;
    TINY_OK(pln_scheduler_new(context, &(pln_scheduler_options){.max_running = 1}, &scheduler));
    s->now = &s->alone;
    s->request.generate.draft_tokens = -1;
    TINY_OK(pln_scheduler_add(scheduler, &s->request, NULL));
    while (pln_scheduler_unfinished(scheduler))
        TINY_OK(pln_scheduler_step(scheduler));
    pln_scheduler_free(scheduler);
    pln_context_free(context);
}

/* Room for the programs, and for little more cache than the longest request needs. */
static uint64_t tight_limit(pln_context_options options, const pln_scheduler_options *serving) {
    pln_checkpoint *checkpoint;
    pln_memory_estimate estimate;
    TINY_OK(pln_checkpoint_open(tiny_folder(), NULL, &checkpoint));
    TINY_OK(pln_model_estimate(tiny_device(), checkpoint, &options, &estimate));
    pln_checkpoint_free(checkpoint);
    uint64_t before = tiny_used_bytes();
    pln_context *context = tiny_context(options);
    pln_scheduler *scheduler;
    TINY_OK(pln_scheduler_new(context, serving, &scheduler));
    uint64_t programs = tiny_used_bytes() - before;
    pln_scheduler_free(scheduler);
    pln_context_free(context);
    uint64_t cache = estimate.cache_bytes * (model.image_token < 0 ? 5 : 6) / 4;
    return cache + (programs < cache ? programs : cache);
}

static pln_scheduler_info run_together(script *scripts, size_t count, bool is_tight) {
    pln_context_options options = options_with(24 + (int)below(100));
    size_t most = 0;
    for (size_t i = 0; i < count; i++)
        most = scripts[i].request.count > most ? scripts[i].request.count : most;
    options.context_length = (int)most + IMAGE_TOKENS + MOST_REPLY;
    pln_scheduler_options serving = {.max_running = 12};
    options.memory_limit = is_tight ? tight_limit(options, &serving) : 0;
    pln_context *context = tiny_context(options);
    pln_scheduler *scheduler;
    TINY_OK(pln_scheduler_new(context, &serving, &scheduler));
    pln_context *rough = tiny_context((pln_context_options){.kv_bits = 4});
    pln_drafter rough_drafter;
    TINY_OK(pln_drafter_from_context(tiny_model(), rough, &rough_drafter));
    for (size_t added = 0; added < count || pln_scheduler_unfinished(scheduler);) {
        for (size_t burst = below(10) ? 0 : 1 + below(6); burst && added < count; burst--) {
            script *s = &scripts[added++];
            s->now = memset(&s->together, 0, sizeof s->together);
            draw_drafter(s, &rough_drafter);
            TINY_OK(pln_scheduler_add(scheduler, &s->request, &s->id));
        }
        if (added && !below(100))
            pln_scheduler_cancel(scheduler, scripts[below(added)].id);
        TINY_OK(pln_scheduler_step(scheduler));
    }
    pln_scheduler_info info;
    TINY_OK(pln_scheduler_describe(scheduler, &info));
    pln_scheduler_free(scheduler);
    pln_context_free(context);
    pln_context_free(rough);
    return info;
}

static void assert_as_alone(const script *s) {
    const transcript *alone = &s->alone, *together = &s->together;
    assert_int_equal(together->endings, 1);
    assert_true(together->count <= alone->count);
    assert_int_equal(together->digests[together->count], alone->digests[together->count]);
    if (together->outcome.status == PLN_ERROR_CANCELLED)
        return;
    assert_int_equal(together->outcome.status, alone->outcome.status);
    assert_int_equal(together->outcome.finish, alone->outcome.finish);
    assert_int_equal(together->count, alone->count);
}

/* Two of one size, so that only their pixels tell them apart. */
static void make_images(pln_image **images) {
    static uint8_t pixels[192 * 192];
    for (size_t i = 0; i < IMAGES; i++) {
        for (size_t at = 0; at < sizeof pixels; at++)
            pixels[at] = (uint8_t)(at * (i + 3) / 7);
        TINY_OK(pln_image_new(pixels, 192, 192, 1, 0, &images[i]));
    }
}

static void each_request_gets_what_it_would_alone(void **state) {
    (void)state;
    size_t count = 32, short_ones = count * 3 / 4;
    uint64_t before = tiny_used_bytes(), preemptions = 0, cached = 0, accepted = 0;
    pln_image *images[IMAGES];
    make_images(images);
    script *scripts = test_calloc(count, sizeof *scripts);
    for (size_t i = 0; i < count; i++) {
        draw_script(&scripts[i], i < short_ones ? LONGEST / 8 : LONGEST - IMAGE_TOKENS,
                    i < TALKATIVE, images);
        run_alone(&scripts[i]);
        if (!scripts[i].request.generate.fill_mask)
            assert_int_equal(scripts[i].alone.outcome.status, PLN_OK);
    }
    for (int round = 0; round < 3 || (!preemptions && round < 10); round++) {
        size_t some = round >= 2 ? short_ones : count; /* their replies outgrow their memory */
        pln_scheduler_info info = run_together(scripts, some, round > 0);
        for (size_t i = 0; i < some; i++)
            assert_as_alone(&scripts[i]);
        assert_int_equal(info.held_bytes, 0);
        assert_int_equal(info.finished + info.failed + info.cancelled, some);
        preemptions += info.preemptions;
        cached += info.cached_tokens;
        accepted += info.accepted_tokens;
    }
    print_message("%d preemptions, %d tokens from the cache and %d from drafts\n", (int)preemptions,
                  (int)cached, (int)accepted);
    assert_true(accepted > 0);
    assert_true(preemptions > 0 && cached > 0);
    test_free(scripts);
    for (size_t i = 0; i < IMAGES; i++)
        pln_image_free(images[i]);
    assert_int_equal(tiny_used_bytes(), before);
}

/* Sequences */

enum { SEQUENCES = 3, MOST_ROWS = 100, STRAIGHT_ROWS = LONGEST / 2, CHANGES = 40 };

typedef struct walk {
    pln_sequence *sequences[SEQUENCES]; /* each holds a part of the first stem */
    uint64_t expected[LONGEST];         /* a digest of each position's logits */
    float *logits;
} walk;

static uint64_t row_digest(const walk *w, size_t row) {
    size_t size = (size_t)model.vocabulary;
    return digest(1, w->logits + row * size, size * sizeof *w->logits);
}

static void assert_row(const walk *w, size_t row, size_t position) {
    if (row_digest(w, row) != w->expected[position])
        fail_msg("the logits of position %zu differ", position);
}

static void feed_some(walk *w, pln_sequence *sequence, pln_phase phase) {
    size_t start = pln_sequence_length(sequence);
    bool all = below(3) == 0;
    size_t count = 1 + below(phase == PLN_DECODE ? 4 : all || below(2) ? MOST_ROWS : 600);
    count = count < LONGEST - start ? count : LONGEST - start;
    pln_feed_options options = {.logits = w->logits, .all_logits = all, .phase = phase};
    TINY_OK(pln_sequence_feed(sequence, stems[0] + start, count, &options));
    for (size_t row = 0; row < (all ? count : 1); row++)
        assert_row(w, row, all ? start + row : start + count - 1);
}

static void step_all(walk *w) {
    int32_t tokens[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++)
        tokens[i] = stems[0][pln_sequence_length(w->sequences[i])];
    TINY_OK(pln_sequence_step(w->sequences, tokens, SEQUENCES, w->logits));
    for (size_t i = 0; i < SEQUENCES; i++)
        assert_row(w, i, pln_sequence_length(w->sequences[i]) - 1);
}

/* Where the phases differ, only prompts are drawn. */
static void change_at_random(walk *w) {
    size_t i = below(SEQUENCES), length = pln_sequence_length(w->sequences[i]);
    switch (below(device.phases_agree ? 9 : 6)) {
    case 0:
        pln_sequence_free(w->sequences[i]);
        TINY_OK(pln_sequence_fork(w->sequences[(i + 1) % SEQUENCES], &w->sequences[i]));
        break;
    case 1:
        TINY_OK(pln_sequence_rewind(w->sequences[i], length - below(length / 4 + 1)));
        break;
    case 2:
        TINY_OK(pln_sequence_set_prompt(w->sequences[i], stems[0], below(LONGEST), NULL, NULL));
        break;
    case 6:
        feed_some(w, w->sequences[i], PLN_DECODE);
        break;
    case 7:
    case 8:
        step_all(w);
        break;
    default:
        feed_some(w, w->sequences[i], PLN_PREFILL);
    }
    for (i = 0; i < SEQUENCES; i++)
        if (pln_sequence_length(w->sequences[i]) == LONGEST)
            TINY_OK(pln_sequence_rewind(w->sequences[i], LONGEST - 1 - below(150)));
}

static void check_walk(pln_context_options options, int changes) {
    walk w = {.logits = test_malloc(STRAIGHT_ROWS * (size_t)model.vocabulary * sizeof(float))};
    pln_context *plain = tiny_context(options);
    pln_sequence *straight = tiny_sequence(plain, 0, 0);
    for (size_t start = 0; start < LONGEST; start += STRAIGHT_ROWS) {
        TINY_OK(pln_sequence_feed(straight, stems[0] + start, STRAIGHT_ROWS,
                                  &(pln_feed_options){.logits = w.logits, .all_logits = true}));
        for (size_t row = 0; row < STRAIGHT_ROWS; row++)
            w.expected[start + row] = row_digest(&w, row);
    }
    pln_sequence_free(straight);
    pln_context_free(plain);

    options.chunk = 70 + (int)below(500);
    pln_context *context = tiny_context(options);
    for (size_t i = 0; i < SEQUENCES; i++)
        w.sequences[i] = tiny_sequence(context, 0, 0);
    TINY_OK(pln_sequence_feed(w.sequences[0], stems[0], LONGEST * 7 / 8, NULL));
    for (int change = 0; change < changes; change++)
        change_at_random(&w);
    if (device.phases_agree)
        step_all(&w);
    for (size_t i = 0; i < SEQUENCES; i++)
        pln_sequence_free(w.sequences[i]);
    pln_context_free(context);
    test_free(w.logits);
}

static void a_position_has_one_set_of_logits(void **state) {
    (void)state;
    if (!device.phases_agree)
        print_message("steps are skipped: this device's phases do not agree\n");
    /* At full size a pass in `exact` takes half a second of a GPU. */
    int exact_changes = getenv("PLANISH_TEST_FULL_SIZE") ? CHANGES / 4 : CHANGES;
    check_walk((pln_context_options){0}, CHANGES);
    check_walk((pln_context_options){.precision = PLN_EXACT}, exact_changes);
    check_walk((pln_context_options){.kv_bits = 8}, CHANGES);
    check_walk((pln_context_options){.kv_bits = 4}, CHANGES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(each_request_gets_what_it_would_alone, set_up),
        cmocka_unit_test_setup(a_position_has_one_set_of_logits, set_up),
    };
    size_t count = sizeof tests / sizeof *tests;
    const char *full_size = getenv("PLANISH_TEST_FULL_SIZE");
    if (full_size)
        return tiny_run_checkpoint(full_size, "auto", tests, count);
    int failures = 0;
    for (int family = TINY_QWEN3; family <= TINY_SLIDING; family++)
        failures += tiny_run_family(family, "cpu,cuda", tests, count);
    for (int family = TINY_GUESSING; family <= TINY_ADAPTED; family++)
        failures += tiny_run_family(family, "cpu,cuda", tests, 1);
    const char *named = getenv("PLANISH_TEST_DEVICE");
    if (named && strcmp(named, "cpu") != 0)
        return failures != 0;
    disguise = AS_A_GPU;
    const tiny_family pipelined[] = {TINY_ADAPTED, TINY_GUESSING, TINY_VISION};
    for (size_t i = 0; i < sizeof pipelined / sizeof *pipelined; i++)
        failures += tiny_run_family(pipelined[i], "cpu", tests, 1);
    disguise = WITH_TWO_PHASES;
    return failures + tiny_run_family(TINY_GUESSING, "cpu", tests, 1) != 0;
}

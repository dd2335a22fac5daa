/* Threads that share a model, and cancelling from another thread. scripts/test-threads runs this
 * under ThreadSanitizer. PLANISH_TEST_MODEL may name a checkpoint to share in the tiny one's place.
 */
#include "tiny_model.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

enum { THREADS = 8, CHUNK = 32 };

/* One thread's conversation. Every result that it sees goes into the digest. */
typedef struct talk {
    int number;
    pln_model *model;
    const pln_chat_template *chat;
    uint64_t digest;
    size_t pieces;
    char error[256];
} talk;

static void digest(talk *t, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        t->digest = (t->digest ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
}

static bool take_piece(void *user, const pln_piece *piece) {
    talk *t = user;
    digest(t, &piece->token, sizeof piece->token);
    digest(t, piece->text, piece->length);
    t->pieces++;
    return true;
}

static pln_status take_turn(talk *t, pln_sequence *sequence, size_t message_count) {
    char question[64];
    snprintf(question, sizeof question, "Thread %d asks: %.*s?", t->number, 3 * t->number,
             "why does the bread rise so");
    const pln_message messages[] = {{.role = "user", .content = question},
                                    {.role = "assistant", .content = "Yeast, café au lait."},
                                    {.role = "user", .content = "And then?"}};
    pln_generate_options options = {
        .on_piece = take_piece,
        .user = t,
        .max_tokens = 8,
        .sampling = &(pln_sampling){.temperature = 0.9f, .top_k = 40, .repeat_penalty = 1.2f},
        .seed = (uint64_t)t->number,
        .stop = (const char *[]){"never said"},
        .stop_count = 1,
        .ignore_end = true};
    int32_t *ids = NULL;
    size_t count = 0;
    pln_status status = pln_chat_encode(t->chat, messages, message_count, NULL, &ids, &count);
    digest(t, ids, count * sizeof *ids);
    if (!status)
        status = pln_sequence_set_prompt(sequence, ids, count, NULL, NULL);
    pln_free(ids);
    return status ? status : pln_generate(sequence, &options, NULL);
}

static pln_status step_with_fork(talk *t, pln_sequence *sequence) {
    pln_model_info info;
    pln_status status = pln_model_describe(t->model, &info);
    size_t size = 2 * (size_t)info.vocabulary * sizeof(float);
    float *logits = calloc(1, size);
    pln_sequence *both[2] = {sequence};
    if (!status)
        status = pln_sequence_fork(sequence, &both[1]);
    if (!status)
        status = pln_sequence_step(both, (int32_t[]){7, 8}, 2, logits);
    digest(t, logits, size);
    pln_sequence_free(both[1]);
    free(logits);
    return status;
}

static void take_outcome(void *user, const pln_outcome *outcome) {
    digest(user, &outcome->status, sizeof outcome->status);
    digest(user, &outcome->cached_tokens, sizeof outcome->cached_tokens);
}

/* One request at a time, so that the order of the pieces does not depend on how many drafts pay. */
static pln_status serve(talk *t, pln_context *context) {
    pln_scheduler *scheduler;
    pln_request request = {.tokens = tiny_tokens((size_t)t->number),
                           .count = 100,
                           .generate = {.on_piece = take_piece, .user = t, .max_tokens = 8},
                           .on_finish = take_outcome};
    pln_status status =
        pln_scheduler_new(context, &(pln_scheduler_options){.max_running = 1}, &scheduler);
    for (; !status && request.generate.seed < 2; request.generate.seed++)
        status = pln_scheduler_add(scheduler, &request, NULL);
    while (!status && pln_scheduler_unfinished(scheduler))
        status = pln_scheduler_step(scheduler);
    pln_scheduler_free(scheduler);
    return status;
}

/* The threads' options differ, so that they compile and run different kernels at once. */
static void *converse(void *argument) {
    talk *t = argument;
    pln_context_options options = {.precision = t->number % 4 == 3 ? PLN_EXACT : PLN_FAST,
                                   .no_fusion = t->number == 5,
                                   .kv_bits = t->number == 6 ? 8 : 0,
                                   .chunk = CHUNK};
    pln_context *context = NULL;
    pln_sequence *sequence = NULL;
    if (pln_context_new(t->model, &options, &context) || pln_sequence_new(context, &sequence) ||
        take_turn(t, sequence, 1) || take_turn(t, sequence, 3) || step_with_fork(t, sequence) ||
        serve(t, context))
        snprintf(t->error, sizeof t->error, "%s", pln_last_error());
    pln_sequence_free(sequence);
    pln_context_free(context);
    return NULL;
}

/* The threads go first, on a new model, so that they meet whatever is made on first use. */
/* So many threads that talk to `shared` at once get what each gets from `model` alone. */
static void compare_talks(pln_model *shared, pln_model *model, int count) {
    const pln_tokenizer *tokenizer;
    pln_chat_template *chat;
    TINY_OK(pln_model_tokenizer(model, &tokenizer));
    TINY_OK(pln_chat_template_new("{% for m in messages %}{{ m.role | upper }}: "
                                  "{{ m.content | trim }}{{ eos_token }}{% endfor %}ASSISTANT:",
                                  tokenizer, &chat));
    pthread_t threads[THREADS];
    talk together[THREADS];
    for (int i = 0; i < count; i++) {
        together[i] = (talk){.number = i, .model = shared, .chat = chat};
        assert_int_equal(pthread_create(&threads[i], NULL, converse, &together[i]), 0);
    }
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (int i = 0; i < count; i++) {
        talk alone = {.number = i, .model = model, .chat = chat};
        converse(&alone);
        assert_string_equal(together[i].error, "");
        assert_string_equal(alone.error, "");
        assert_true(alone.pieces >= 16);
        assert_int_equal(together[i].digest, alone.digest);
        assert_int_not_equal(together[i].digest, together[(i + 1) % count].digest);
    }
    pln_chat_template_free(chat);
}

static void eight_threads_get_the_bits_that_one_does(void **state) {
    (void)state;
    const char *path = getenv("PLANISH_TEST_MODEL");
    uint64_t before = tiny_used_bytes();
    pln_model *model;
    TINY_OK(pln_model_load(tiny_device(), path ? path : tiny_folder(), NULL, &model));
    compare_talks(model, model, THREADS);
    pln_model_free(model);
    assert_int_equal(tiny_used_bytes(), before);
}

static void threads_share_a_model_that_is_split(void **state) {
    (void)state;
    pln_device_info info;
    pln_device *devices[2];
    pln_model *whole, *split;
    TINY_OK(pln_device_describe(tiny_device(), &info));
    for (int rank = 0; rank < 2; rank++)
        TINY_OK(pln_device_open(info.name, &(pln_device_options){.threads = 1}, &devices[rank]));
    TINY_OK(pln_model_load(tiny_device(), tiny_folder(), NULL, &whole));
    for (pln_split way = PLN_SPLIT_TENSORS; way <= PLN_SPLIT_LAYERS; way++) {
        pln_ranks ranks = {.devices = devices, .device_count = 2, .split = way};
        TINY_OK(pln_model_load_split(&ranks, tiny_folder(), NULL, &split));
        compare_talks(split, whole, 2);
        pln_model_free(split);
    }
    pln_model_free(whole);
    for (int rank = 0; rank < 2; rank++) {
        TINY_OK(pln_device_describe(devices[rank], &info));
        assert_int_equal(info.used_bytes, 0);
        pln_device_free(devices[rank]);
    }
}

/* The engine runs each chunk of a prompt with one pln_submit, which this program replaces in order
 * to count them. The chosen run does not return until the other thread has cancelled. */
static atomic_int runs, chosen_run;
static atomic_bool has_cancelled;

pln_status pln_submit(pln_program *program, pln_ticket *ticket) {
    bool is_chosen = ++runs == chosen_run;
    pln_status status = pln_submit_with_reads(program, NULL, 0, ticket);
    while (is_chosen && !has_cancelled)
        sched_yield();
    return status;
}

static void *cancel_during_chosen_run(void *context) {
    while (runs < chosen_run)
        sched_yield();
    pln_context_cancel(context, true);
    has_cancelled = true;
    return NULL;
}

static void a_cancel_stops_a_long_prompt_within_a_chunk(void **state) {
    (void)state;
    enum { PROMPT = 20 * CHUNK, CHOSEN = 5 };
    pln_context *context = tiny_context((pln_context_options){.chunk = CHUNK});
    runs = chosen_run = 0;
    pln_sequence *fresh = tiny_sequence(context, 0, PROMPT);
    pln_sequence *sequence = tiny_sequence(context, 0, 0);
#ifdef __APPLE__
    skip(); /* there a program cannot replace a function that a library calls */
#endif
    assert_int_equal(runs, PROMPT / CHUNK);

    runs = 0;
    chosen_run = CHOSEN;
    has_cancelled = false;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_during_chosen_run, context), 0);
    assert_int_equal(pln_sequence_feed(sequence, tiny_tokens(0), PROMPT, NULL),
                     PLN_ERROR_CANCELLED);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(runs, CHOSEN);
    size_t kept = pln_sequence_length(sequence);
    assert_int_equal(kept, CHOSEN * CHUNK);

    TINY_OK(pln_sequence_feed(sequence, tiny_tokens(kept), PROMPT - kept, NULL));
    assert_int_equal(runs, PROMPT / CHUNK);
    tiny_assert_same_bits(tiny_step(sequence, 7), tiny_step(fresh, 7));
    pln_sequence_free(sequence);
    pln_sequence_free(fresh);
    pln_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_threads_get_the_bits_that_one_does),
        cmocka_unit_test(a_cancel_stops_a_long_prompt_within_a_chunk),
    };
    const struct CMUnitTest with_a_head[] = {
        cmocka_unit_test(eight_threads_get_the_bits_that_one_does),
        cmocka_unit_test(threads_share_a_model_that_is_split),
    };
    int failures = 0;
    for (int family = TINY_QWEN3; family <= TINY_HYBRID; family++)
        failures += tiny_run_family(family, "cpu,cuda", tests, sizeof tests / sizeof *tests);
    return failures + tiny_run_family(TINY_GUESSING, "cpu,cuda", with_a_head, 2) != 0;
}

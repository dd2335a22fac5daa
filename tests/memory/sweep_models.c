/* Loading a model, generating with it, and embedding. */
#include <string.h>

#include "sweep.h"

enum { MOST_VOCABULARY = 512, PROMPT = 10, REPLY = 3 };

static float logits[2 * MOST_VOCABULARY];

static const int32_t *some_tokens(void) {
    static const int32_t tokens[2 * PROMPT] = {5, 9, 14, 3, 77, 41, 8, 120, 64, 33, 7, 12, 100, 4};
    return tokens;
}

/* What a model may lack is no error of the load's, so a lack of memory must not pass for one. */
static void see_parts(const pln_model *model) {
    const pln_tokenizer *tokenizer;
    const pln_chat_template *chat;
    pln_model_info info;
    CALL(pln_model_describe(model, &info));
    int32_t facts[] = {pln_model_tokenizer(model, &tokenizer),
                       pln_model_chat_template(model, &chat), info.image_token,
                       info.sampling.top_k};
    sweep_see(facts, sizeof facts);
    sweep_see(info.end_tokens, info.end_token_count * sizeof *info.end_tokens);
}

/* A second path is an adapter's, which is also loaded under a name. */
void sweep_load(char *const *paths) {
    pln_device *device = sweep_borrow_device();
    pln_model *model;
    pln_context *context;
    pln_sequence *sequence;
    pln_model_options options = {.adapter = paths[1],
                                 .adapters =
                                     &(pln_named_adapter){.name = "named", .folder = paths[1]},
                                 .adapter_count = paths[1] != NULL};
    sweep_begin();
    CALL(pln_model_load(device, paths[0], &options, &model));
    sweep_end();
    see_parts(model);
    CALL(pln_context_new(model, NULL, &context));
    CALL(pln_sequence_new(context, &sequence));
    CALL(pln_sequence_set_adapter(sequence, paths[1] ? "named" : NULL));
    CALL(pln_sequence_feed(sequence, some_tokens(), 2, &(pln_feed_options){.logits = logits}));
    sweep_see(logits, sizeof logits);
    pln_sequence_free(sequence);
    pln_context_free(context);
    pln_model_free(model);
    sweep_return_device(device);
}

/* The device is so full while the model loads that its experts go to host memory. */
void sweep_host_experts(char *const *paths) {
    enum { LIMIT = 8 << 20 };
    pln_device *device;
    pln_checkpoint *checkpoint;
    pln_memory_estimate whole;
    pln_tensor *filler;
    pln_model *model;
    pln_model_info info;
    CALL(pln_device_open("reference", &(pln_device_options){.memory_limit = LIMIT}, &device));
    CALL(pln_checkpoint_open(paths[0], NULL, &checkpoint));
    CALL(pln_model_estimate(device, checkpoint, &(pln_context_options){.chunk = 2}, &whole));
    CALL(pln_tensor_new(device, PLN_I32, PLN_SHAPE((LIMIT - (int64_t)whole.weight_bytes) / 4), NULL,
                        &filler));
    sweep_begin();
    CALL(pln_model_load(device, paths[0], &(pln_model_options){.no_text = true}, &model));
    pln_tensor_free(filler);
    CALL(pln_model_describe(model, &info));
    CALL(info.host_bytes ? PLN_OK : pln_fail(PLN_ERROR_ARGUMENT, "the experts fit"));
    sweep_see(&info.weight_bytes, sizeof info.weight_bytes);
    pln_model_free(model);
    pln_checkpoint_free(checkpoint);
    sweep_return_device(device);
}

static bool see_token(void *user, const pln_piece *piece) {
    (void)user;
    if (piece->token >= 0)
        sweep_see(&piece->token, sizeof piece->token);
    return true;
}

/* A call that fails keeps the tokens that it had finished with, so the next asks for the rest. */
static pln_status generate_up_to(pln_sequence *sequence, size_t length, bool has_text) {
    pln_generate_options options = {
        .on_piece = see_token,
        .max_tokens = length - pln_sequence_length(sequence),
        .sampling = &(pln_sampling){.temperature = 1, .top_p = 0.9f, .repeat_penalty = 1.3f},
        .stop = (const char *[]){"never said"},
        .stop_count = has_text,
        .ignore_end = true};
    return options.max_tokens ? pln_generate(sequence, &options, NULL) : PLN_OK;
}

static void step_and_see(pln_sequence *const *sequences, size_t count) {
    memset(logits, 0, sizeof logits);
    CALL(pln_sequence_step(sequences, some_tokens(), count, logits));
    sweep_see(logits, sizeof logits);
    sweep_see(pln_sequence_tokens(*sequences), pln_sequence_length(*sequences) * sizeof(int32_t));
}

/* Takes a checkpoint and, if it has a vision tower, an image. */
void sweep_generate(char *const *paths) {
    pln_device *device = sweep_borrow_device();
    pln_model *model;
    pln_model_info info;
    const pln_tokenizer *tokenizer;
    pln_image *image = NULL;
    int32_t prompt[2 * PROMPT];
    memcpy(prompt, some_tokens(), sizeof prompt);
    CALL(pln_model_load(device, paths[0], NULL, &model));
    CALL(pln_model_describe(model, &info));
    bool has_text = pln_model_tokenizer(model, &tokenizer) == PLN_OK;
    if (paths[1]) {
        CALL(pln_image_load(paths[1], NULL, &image));
        prompt[1] = info.image_token;
    }
    pln_prompt_options shown = {.images = &image, .image_count = image != NULL};

    pln_context *context;
    pln_sequence *both[2];
    sweep_begin();
    CALL(pln_context_new(model, &(pln_context_options){.chunk = 8, .image_tokens = 4}, &context));
    CALL(pln_sequence_new(context, &both[0]));
    CALL(pln_sequence_set_prompt(both[0], prompt, PROMPT, &shown, NULL));
    size_t end = pln_sequence_length(both[0]) + REPLY;
    CALL(generate_up_to(both[0], end, has_text));
    CALL(pln_sequence_fork(both[0], &both[1]));
    step_and_see(both, 2);
    CALL(pln_sequence_set_prompt(both[1], prompt, PROMPT + 4, &shown, NULL));
    step_and_see(&both[1], 1);

    pln_sequence_free(both[0]);
    pln_sequence_free(both[1]);
    pln_context_free(context);
    pln_image_free(image);
    pln_model_free(model);
    sweep_return_device(device);
}

/* A refusal on either rank's thread must reach the caller, and leave the two in step. */
void sweep_ranks(char *const *paths) {
    pln_device *devices[] = {sweep_open_device(1), sweep_open_device(1)};
    pln_ranks ranks = {.devices = devices, .device_count = 2};
    pln_model *model;
    pln_context *context;
    pln_sequence *both[2];
    sweep_begin();
    CALL(pln_model_load_split(&ranks, paths[0], NULL, &model));
    CALL(pln_context_new(model, NULL, &context));
    CALL(pln_sequence_new(context, &both[0]));
    CALL(pln_sequence_feed(both[0], some_tokens(), 2, NULL));
    CALL(pln_sequence_fork(both[0], &both[1]));
    step_and_see(both, 2);
    pln_sequence_free(both[0]);
    pln_sequence_free(both[1]);
    pln_context_free(context);
    pln_model_free(model);
    sweep_return_device(devices[0]);
    sweep_return_device(devices[1]);
}

void sweep_rerank(char *const *paths) {
    const char *const texts[] = {"The café?", "baking 12 rolls."};
    pln_device *device = sweep_borrow_device();
    pln_reranker *reranker;
    sweep_begin();
    pln_reranker_options options = {.max_tokens = 8, .long_texts = PLN_LONG_SPLIT};
    CALL(pln_reranker_load(device, paths[0], &options, &reranker));
    CALL(pln_reranker_score(reranker, "a", texts, 2, NULL, logits));
    sweep_see(logits, sizeof logits);
    pln_reranker_free(reranker);
    sweep_return_device(device);
}

typedef struct served {
    pln_request request;
    uint32_t digest; /* of its pieces */
    bool is_due;
} served;

static void digest_piece(void *user, const pln_piece *piece) {
    served *s = user;
    uint32_t logprob;
    memcpy(&logprob, &piece->logprob, sizeof logprob);
    s->digest = (s->digest * 31 + (uint32_t)piece->token) * 31 + logprob;
}

static bool digest_reply_piece(void *user, const pln_piece *piece) {
    digest_piece(user, piece);
    return true;
}

/* A request that ran out of memory is made again. */
static void note_outcome(void *user, const pln_outcome *outcome) {
    if (outcome->status)
        ((served *)user)->is_due =
            sweep_must_repeat(pln_fail(outcome->status, "%s", outcome->message), "a request");
}

static size_t guess_badly(void *user, void **state, const pln_draft_query *query,
                          int32_t *guesses) {
    (void)user, (void)state;
    *guesses = query->tokens[query->count - 1];
    return 1;
}

static void serve_all(pln_scheduler *scheduler, served *all, size_t count) {
    for (;;) {
        for (served *s = all; s < all + count; s++) {
            if (!s->is_due)
                continue;
            *s = (served){.request = s->request};
            CALL(pln_scheduler_add(scheduler, &s->request, NULL));
        }
        if (!pln_scheduler_unfinished(scheduler))
            return;
        CALL(pln_scheduler_step(scheduler));
    }
}

/* Takes what sweep_generate does. The requests share a page, and each has other settings. */
void sweep_serve(char *const *paths) {
    enum { COUNT = 3, LENGTH = PLN_PAGE_TOKENS + 2 };
    pln_device *device = sweep_borrow_device();
    pln_model *model;
    pln_model_info info;
    pln_image *image = NULL;
    int32_t prompt[LENGTH] = {5, 9, 14};
    CALL(pln_model_load(device, paths[0], &(pln_model_options){.no_text = true}, &model));
    CALL(pln_model_describe(model, &info));
    if (paths[1]) {
        CALL(pln_image_load(paths[1], NULL, &image));
        prompt[1] = info.image_token;
    }
    const pln_sampling sampling = {.temperature = 1, .repeat_penalty = 1.3f, .presence_penalty = 1};
    served all[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        all[i] = (served){.is_due = true,
                          .request = {.tokens = prompt,
                                      .count = LENGTH,
                                      .images = &image,
                                      .image_count = image != NULL,
                                      .generate = {.on_piece = digest_reply_piece,
                                                   .user = &all[i],
                                                   .max_tokens = REPLY + 1,
                                                   .sampling = &sampling,
                                                   .seed = i,
                                                   .ignore_end = true,
                                                   .logprobs = true,
                                                   .draft_tokens = 1},
                                      .on_finish = note_outcome}};
    all[0].request.generate.drafter = &(pln_drafter){.propose = guess_badly};
    all[1].request.generate.biases = &(pln_logit_bias){7, 1};
    all[1].request.generate.bias_count = 1;
    all[2].request.on_prompt_piece = digest_piece;
    all[2].request.score_from = LENGTH - 1;

    pln_context *context;
    pln_scheduler *scheduler;
    const pln_scheduler_options two = {.max_running = 2};
    CALL(pln_context_new(model, &(pln_context_options){.chunk = 6, .image_tokens = 4}, &context));
    CALL(pln_scheduler_new(context, &two, &scheduler));
    CALL(pln_scheduler_warm_up(scheduler)); /* sweep_generate has the compiling */
    pln_scheduler_free(scheduler);
    sweep_begin();
    CALL(pln_scheduler_new(context, &two, &scheduler));
    serve_all(scheduler, all, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        sweep_see(&all[i].digest, sizeof all[i].digest);
    pln_scheduler_free(scheduler);
    pln_context_free(context);
    pln_image_free(image);
    pln_model_free(model);
    sweep_return_device(device);
}

void sweep_embed(char *const *paths) {
    const char *const texts[] = {"The café?", "baking 12 rolls."};
    pln_device *device = sweep_borrow_device();
    pln_embedder *embedder;
    sweep_begin();
    pln_embedder_options options = {.max_tokens = 8, .long_texts = PLN_LONG_SPLIT};
    CALL(pln_embedder_load(device, paths[0], &options, &embedder));
    CALL(pln_embedder_embed(embedder, texts, 2, NULL, logits));
    sweep_see(logits, sizeof logits);
    pln_embedder_free(embedder);
    sweep_return_device(device);
}

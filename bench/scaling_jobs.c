/* Usage: scaling_jobs JOB VARIANT SIZE [PATH]
 *
 * Prints a line for each part of a job: its label, the CPU seconds that it took on one thread, and
 * the bytes by which it raised the process's resident peak. It needs Linux for the last. */
#include "scaling_jobs.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

static double started;
static long resident_before;

void require(pln_status status) {
    if (status == PLN_OK)
        return;
    fprintf(stderr, "%s\n", pln_last_error());
    exit(1);
}

static void *allocate(size_t count, size_t size) {
    void *block = calloc(count, size);
    require(block ? PLN_OK : pln_fail(PLN_ERROR_MEMORY, "out of memory"));
    return block;
}

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static long status_bytes(const char *key) {
    char line[256];
    long kibibytes = 0;
    FILE *file = fopen("/proc/self/status", "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            kibibytes = strtol(line + strlen(key), NULL, 10);
    if (file)
        fclose(file);
    return kibibytes * 1024;
}

/* Memory that the set-up freed goes back first, or the job could reuse it unseen. */
void start(void) {
    malloc_trim(0);
    FILE *file = fopen("/proc/self/clear_refs", "w");
    if (file) {
        fputs("5", file); /* resets the peak */
        fclose(file);
    }
    resident_before = status_bytes("VmRSS:");
    started = cpu_seconds();
}

void stop(const char *label) {
    double seconds = cpu_seconds() - started;
    printf("%s %.6f %ld\n", label, seconds, status_bytes("VmHWM:") - resident_before);
}

static char *repeated(const char *piece, size_t bytes) {
    char *text = allocate(bytes + 1, 1);
    for (size_t i = 0, length = strlen(piece); i < bytes; i++)
        text[i] = piece[i % length];
    return text;
}

static pln_checkpoint *open_text_files(const job *j, pln_tokenizer **tokenizer) {
    pln_checkpoint *checkpoint;
    require(
        pln_checkpoint_open(j->path, &(pln_checkpoint_options){.no_weights = true}, &checkpoint));
    require(pln_tokenizer_load(checkpoint, tokenizer));
    return checkpoint;
}

/* The variant is repeated to `size` bytes. */
static void text_job(const job *j) {
    pln_tokenizer *tokenizer;
    open_text_files(j, &tokenizer);
    char *text = repeated(j->variant, (size_t)j->size), *decoded;
    int32_t *ids;
    size_t count;
    start();
    require(pln_tokenizer_encode(tokenizer, text, (size_t)j->size, NULL, &ids, &count));
    stop("encode");
    start();
    require(pln_tokenizer_decode(tokenizer, ids, count, NULL, &decoded, NULL));
    stop("decode");
    free(text);
}

/* `size` messages, through the template that the variant holds or else the checkpoint's. */
static void chat_job(const job *j) {
    pln_tokenizer *tokenizer;
    pln_chat_template *chat;
    pln_checkpoint *checkpoint = open_text_files(j, &tokenizer);
    require(*j->variant ? pln_chat_template_new(j->variant, tokenizer, &chat)
                        : pln_chat_template_load(checkpoint, tokenizer, &chat));
    pln_message *messages = allocate((size_t)j->size, sizeof *messages);
    char *content = repeated("Why does bread rise? ", 200);
    for (int i = 0; i < j->size; i++)
        messages[i] = (pln_message){.role = i % 2 ? "assistant" : "user", .content = content};
    int32_t *ids;
    size_t count;
    start();
    require(pln_chat_encode(chat, messages, (size_t)j->size, NULL, &ids, &count));
    stop("encode");
    free(messages);
    free(content);
}

static void load_job(const job *j) {
    pln_model *model;
    pln_model_info info;
    start();
    require(pln_model_load(j->device, j->path, NULL, &model));
    require(pln_model_describe(model, &info));
    stop("load");
}

static pln_sequence *new_sequence(const job *j) {
    pln_model *model;
    pln_context *context;
    pln_sequence *sequence;
    require(pln_model_load(j->device, j->path, NULL, &model));
    require(pln_context_new(model, NULL, &context));
    require(pln_sequence_new(context, &sequence));
    return sequence;
}

static void prefill_job(const job *j) {
    pln_sequence *sequence = new_sequence(j);
    int32_t *tokens = allocate((size_t)j->size, sizeof *tokens);
    for (int i = 0; i < j->size; i++)
        tokens[i] = i * 7 % 251;
    start();
    require(pln_sequence_set_prompt(sequence, tokens, (size_t)j->size, NULL, NULL));
    stop("prefill");
    free(tokens);
}

/* A reply of `size` tokens, with every sampler on and stop strings that begin but never end. */
static void reply_job(const job *j) {
    const char *stops[] = {repeated("e", 1000), repeated(" the", 1000), "\n\n\nUser:", "</reply>"};
    pln_sampling sampling = {
        .temperature = 1, .top_k = 50, .top_p = 0.9f, .min_p = 0.01f, .repeat_penalty = 1.1f};
    pln_generate_options options = {.max_tokens = (size_t)j->size,
                                    .sampling = &sampling,
                                    .stop = stops,
                                    .stop_count = sizeof stops / sizeof *stops,
                                    .ignore_end = true};
    pln_sequence *sequence = new_sequence(j);
    pln_generation result;
    require(pln_sequence_feed(sequence, (int32_t[]){1}, 1, NULL));
    start();
    require(pln_generate(sequence, &options, &result));
    stop("reply");
    if (result.tokens != options.max_tokens)
        require(pln_fail(PLN_ERROR_LIMIT, "the reply ended after %zu tokens", result.tokens));
    free((void *)stops[0]);
    free((void *)stops[1]);
}

/* `size` short requests, of which the variant says how many are unfinished at once, or 0 for all.
 * Every sixteenth has a page of its own, so the prefix cache fills its limit and evicts. */
static void requests_job(const job *j) {
    enum { SHARERS = 16 };
    size_t at_once = (size_t)(atoi(j->variant) ? atoi(j->variant) : j->size);
    int32_t prompt[PLN_PAGE_TOKENS + 1] = {0};
    pln_model *model;
    pln_context *context;
    pln_scheduler *scheduler;
    require(pln_model_load(j->device, j->path, NULL, &model));
    require(pln_context_new(model, &(pln_context_options){.memory_limit = 8 << 20}, &context));
    require(pln_scheduler_new(context, NULL, &scheduler));
    require(pln_scheduler_warm_up(scheduler));
    pln_request request = {.tokens = prompt,
                           .count = PLN_PAGE_TOKENS + 1,
                           .generate = {.max_tokens = 2, .ignore_end = true}};
    start();
    for (int sent = 0; sent < j->size || pln_scheduler_unfinished(scheduler);) {
        for (; sent < j->size && pln_scheduler_unfinished(scheduler) < at_once; sent++) {
            prompt[0] = sent / SHARERS % 251;
            prompt[1] = sent / SHARERS / 251 % 251;
            require(pln_scheduler_add(scheduler, &request, NULL));
        }
        require(pln_scheduler_step(scheduler));
    }
    stop("serve");
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(const job *);
    } jobs[] = {{"text", text_job},        {"chat", chat_job},   {"load", load_job},
                {"prefill", prefill_job},  {"reply", reply_job}, {"graph", graph_job},
                {"requests", requests_job}};
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* the peak would move 2 MB at a time */
    for (size_t i = 0; count >= 4 && i < sizeof jobs / sizeof *jobs; i++) {
        if (strcmp(arguments[1], jobs[i].name) != 0)
            continue;
        job j = {.variant = arguments[2], .size = atoi(arguments[3]), .path = arguments[4]};
        const char *device = getenv("PLANISH_SCALING_DEVICE");
        require(pln_device_open(device ? device : "cpu", &(pln_device_options){.threads = 1},
                                &j.device));
        jobs[i].run(&j);
        return 0; /* the handles go with the process */
    }
    fputs("usage: scaling_jobs JOB VARIANT SIZE [PATH]\n", stderr);
    return 2;
}

/* planish bench: prefill and decode speed, and how near decode comes to the device's bandwidth. */
#include "bench/bench.h"
#include "bench/requests.h"
#include "bench/workload.h"
#include "common/arithmetic.h"
#include "model/open.h"
#include "system/clock.h"
#include "terminal/messages.h"
#include "terminal/terminal.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_RUNS = 1000, MAX_SIZES = 64 };

typedef struct bench {
    int32_t prompts[MAX_SIZES], batches[MAX_SIZES];
    size_t prompt_count, batch_count;
    int tokens, depth, runs;
    pln_sampling sampling;
    cli_model opened;

    pln_device_info device;
    double prefill_rates[MAX_SIZES];
    double decode_rates[MAX_SIZES]; /* over the whole batch */
    double read_bandwidth;
    double fetched_bytes; /* of experts in host memory, by a step of the last run */
} bench;

/* A prompt's time runs until its first token has reached the caller. Run 0 is the warm-up. */
static pln_status time_prefill(const bench *b, int tokens, double *rate) {
    pln_sequence *sequence = b->opened.sequence;
    double seconds[MAX_RUNS + 1];
    for (int run = 0; run <= b->runs; run++) {
        pln_status status = pln_sequence_rewind(sequence, (size_t)b->depth);
        double start = cli_seconds();
        if (!status)
            status = cli_feed_arbitrary(&b->opened, sequence, (size_t)tokens, (uint32_t)run);
        if (!status)
            status = cli_generate_exactly(&sequence, 1, 1, &b->sampling);
        if (status)
            return status;
        seconds[run] = cli_seconds() - start;
    }
    *rate = tokens / cli_quantile(seconds + 1, (size_t)b->runs, 0.5);
    return PLN_OK;
}

static pln_status time_prefills(bench *b) {
    if (b->prompt_count == 0)
        return PLN_OK;
    pln_status status = cli_feed_arbitrary(&b->opened, b->opened.sequence, (size_t)b->depth, 0);
    for (size_t i = 0; i < b->prompt_count && !status; i++)
        status = time_prefill(b, b->prompts[i], &b->prefill_rates[i]);
    return status ? status : pln_sequence_rewind(b->opened.sequence, 0);
}

/* Each run starts by rewinding past the prompt's end. That discards what the prompt left for
 * choosing the next token, so every token counted takes a whole step. */
static pln_status time_decode(bench *b, pln_sequence *const *sequences, size_t count,
                              double *rate) {
    double seconds[MAX_RUNS + 1];
    uint64_t before = 0, after = 0;
    for (int run = 0; run <= b->runs; run++) {
        pln_status status = pln_model_fetched_bytes(b->opened.model, &before);
        for (size_t i = 0; i < count && !status; i++)
            status = pln_sequence_rewind(sequences[i], (size_t)b->depth + 1);
        double start = cli_seconds();
        if (!status)
            status = cli_generate_exactly(sequences, count, (size_t)b->tokens, &b->sampling);
        if (status)
            return status;
        seconds[run] = cli_seconds() - start;
    }
    *rate = (double)b->tokens * (double)count / cli_quantile(seconds + 1, (size_t)b->runs, 0.5);
    pln_status status = pln_model_fetched_bytes(b->opened.model, &after);
    b->fetched_bytes = (double)(after - before) / b->tokens;
    return status;
}

static pln_status time_decodes(bench *b) {
    size_t most = 0;
    for (size_t i = 0; i < b->batch_count; i++)
        most = pln_max(most, (size_t)b->batches[i]);
    cli_batch batch;
    pln_status status = cli_batch_new(&b->opened, most, (size_t)b->depth + 2, &batch);
    for (size_t i = 0; i < b->batch_count && !status; i++)
        status = time_decode(b, batch.sequences, (size_t)b->batches[i], &b->decode_rates[i]);
    cli_batch_free(&batch);
    if (status)
        return status;
    pln_device_speed speed = {0};
    status = pln_device_measure(b->opened.device, &speed);
    b->read_bandwidth = speed.read_bytes_per_second;
    return status;
}

static pln_status measure(bench *b) {
    long long longest = b->tokens;
    for (size_t i = 0; i < b->prompt_count; i++)
        longest = pln_max(b->prompts[i], longest);
    if (b->depth + longest + 1 > b->opened.info.context_length)
        return pln_fail(PLN_ERROR_LIMIT, "%lld tokens do not fit the context of %d",
                        b->depth + longest + 1, b->opened.info.context_length);
    pln_status status = pln_device_describe(b->opened.device, &b->device);
    if (!status)
        status = time_prefills(b);
    return status || b->tokens == 0 ? status : time_decodes(b);
}

/* Of the bandwidth, what reading the weights once a step accounts for in the last batch. */
static double bandwidth_share(const bench *b) {
    size_t last = b->batch_count - 1;
    return b->decode_rates[last] / b->batches[last] * (double)b->opened.info.step_bytes /
           b->read_bandwidth;
}

static void print_text(const bench *b) {
    const pln_model_info *info = &b->opened.info;
    printf("device     %s: %s\n", b->device.name, b->device.description);
    if (info->ranks > 1)
        printf("ranks      %d, split by %s\n", (int)info->ranks,
               info->split == PLN_SPLIT_LAYERS ? "layers" : "tensors");
    printf("model      %s, %.2fB parameters, %.1f MB, loaded in %.2f s\n", info->family,
           (double)info->parameters / 1e9, (double)info->weight_bytes / 1e6,
           b->opened.load_seconds);
    if (b->depth)
        printf("depth      %d tokens\n", b->depth);
    for (size_t i = 0; i < b->prompt_count; i++)
        printf("prefill    %.1f tok/s for %d tokens (%.2f ms)\n", b->prefill_rates[i],
               (int)b->prompts[i], 1e3 * b->prompts[i] / b->prefill_rates[i]);
    if (b->tokens == 0)
        return;
    for (size_t i = 0; i < b->batch_count; i++)
        printf("decode     %.1f tok/s for %d x %d tokens (%.3f ms a step)\n", b->decode_rates[i],
               (int)b->batches[i], b->tokens, 1e3 * b->batches[i] / b->decode_rates[i]);
    printf("bandwidth  %.1f MB of weights a step: %.1f%% of the measured %.1f GB/s\n",
           (double)info->step_bytes / 1e6, 100 * bandwidth_share(b), b->read_bandwidth / 1e9);
    if (info->host_bytes)
        printf("experts    %.1f MB in host memory, of which a step fetched %.1f MB\n",
               (double)info->host_bytes / 1e6, b->fetched_bytes / 1e6);
}

/* What was not measured is NaN, which is written as null. */
static pln_status print_json(const bench *b) {
    pln_json_writer w = cli_begin_json();
    pln_json_put_text(&w, "device", b->device.name);
    pln_json_put_text(&w, "description", b->device.description);
    pln_json_put_integer(&w, "threads", b->device.threads);
    pln_json_put_integer(&w, "runs", b->runs);
    pln_json_put_integer(&w, "depth", b->depth);
    pln_json_put_double(&w, "load_s", b->opened.load_seconds);
    pln_json_open_array(&w, "prefill");
    for (size_t i = 0; i < b->prompt_count; i++) {
        pln_json_open_object(&w, NULL);
        pln_json_put_integer(&w, "tokens", b->prompts[i]);
        pln_json_put_double(&w, "tok_s", b->prefill_rates[i]);
        pln_json_close_object(&w);
    }
    pln_json_close_array(&w);
    pln_json_put_double(&w, "prefill_tok_s",
                        b->prompt_count ? b->prefill_rates[b->prompt_count - 1] : NAN);
    pln_json_open_array(&w, "decode");
    for (size_t i = 0; b->tokens && i < b->batch_count; i++) {
        pln_json_open_object(&w, NULL);
        pln_json_put_integer(&w, "batch", b->batches[i]);
        pln_json_put_double(&w, "tok_s", b->decode_rates[i]);
        pln_json_close_object(&w);
    }
    pln_json_close_array(&w);
    pln_json_put_integer(&w, "batch", b->batches[b->batch_count - 1]);
    pln_json_put_integer(&w, "decode_tokens", b->tokens);
    pln_json_put_integer(&w, "weight_bytes_per_token", (int64_t)b->opened.info.step_bytes);
    pln_json_put_double(&w, "decode_tok_s", b->tokens ? b->decode_rates[b->batch_count - 1] : NAN);
    pln_json_put_double(&w, "read_bytes_s", b->tokens ? b->read_bandwidth : NAN);
    pln_json_put_double(&w, "bandwidth_share", b->tokens ? bandwidth_share(b) : NAN);
    pln_json_put_integer(&w, "host_bytes", (int64_t)b->opened.info.host_bytes);
    pln_json_put_double(&w, "fetched_bytes_per_step", b->tokens ? b->fetched_bytes : NAN);
    return cli_print_json(&w);
}

/* Returns how many sizes the list has, leaving out zeros. */
static size_t parse_sizes(const cli_call *call, const char *option, const char *list, int32_t least,
                          int32_t most, int32_t *sizes) {
    size_t count, kept = 0;
    int32_t *listed = cli_parse_list(call, option, list, least, most, &count);
    for (size_t i = 0; i < count && i < MAX_SIZES; i++)
        if (listed[i])
            sizes[kept++] = listed[i];
    free(listed);
    if (count > MAX_SIZES)
        cli_bad_usage(call, "%s takes at most %d numbers", option, MAX_SIZES);
    if (count == 0 && least > 0)
        cli_bad_usage(call, "%s needs a number", option);
    return kept;
}

static pln_status run_bench(bench *b, bool json) {
    pln_status status = measure(b);
    if (!status && !json)
        print_text(b);
    return status || !json ? status : print_json(b);
}

/* Gives a load of requests the options that it shares with the plain benchmark. */
static void check_load(const cli_call *call, const bench *b, cli_load *load) {
    bool has_settings =
        load->concurrency || load->shared || load->late_prompt || load->draft_accuracy > 0;
    if (!load->requests && has_settings)
        cli_bad_usage(
            call, "--concurrency, --shared, --late-prompt and --draft-accuracy need --requests");
    if (call->draft_tokens && load->draft_accuracy <= 0)
        cli_bad_usage(call, "--draft-tokens needs --draft-accuracy");
    if (!load->requests)
        return;
    if (b->prompt_count != 1 || b->tokens == 0)
        cli_bad_usage(call, "--requests needs one prompt length, and at least one token");
    if (b->depth || b->batch_count > 1 || b->batches[0] > 1)
        cli_bad_usage(call,
                      "--requests takes --shared and --concurrency in place of -d and --batch");
    if (load->shared > b->prompts[0])
        cli_bad_usage(call, "--shared is more than the prompt's length");
    load->prompt = b->prompts[0];
    load->tokens = b->tokens;
    load->draft_tokens = call->draft_tokens;
    load->sampling = b->sampling;
}

int cli_bench(cli_call *call) {
    bench b = {.tokens = 128, .runs = 3};
    const char *prompts = "512", *batches = "1";
    cli_load load = {0};
    bool json = false;
    const cli_option options[] = {
        {"prompt", 'p', "N,N...", "prompt lengths to time (512); 0 for none", .text = &prompts},
        {"tokens", 'n', "N", "tokens to decode (128); 0 for none", .integer = &b.tokens,
         .max = INT_MAX},
        CLI_DEPTH_OPTION(&b.depth),
        {"batch", 0, "N,N...", "numbers of sequences that decode at once (1)", .text = &batches},
        {"runs", 'r', "N", "timed runs after the warm-up (3)", .integer = &b.runs, .min = 1,
         .max = MAX_RUNS},
        {"temp", 0, "T", "sample at this temperature, rather than greedily",
         .number = &b.sampling.temperature, .max = 100},
        {"top-k", 0, "N", "with --temp, among the N likeliest tokens", .integer = &b.sampling.top_k,
         .max = INT_MAX},
        {"top-p", 0, "P", "with --temp, among the likeliest that add up to P",
         .number = &b.sampling.top_p, .max = 1},
        {"requests", 0, "N", "serve N requests of -p and -n tokens through a scheduler",
         .integer = &load.requests, .min = 1, .max = CLI_MAX_REQUESTS},
        {"concurrency", 0, "C", "with --requests, keep C of them unfinished (all)",
         .integer = &load.concurrency, .min = 1, .max = CLI_MAX_REQUESTS},
        {"shared", 0, "N", "with --requests, the prompts share their first N tokens (0)",
         .integer = &load.shared, .max = INT_MAX},
        {"late-prompt", 0, "N", "with --requests, add a prompt of N tokens once all are replying",
         .integer = &load.late_prompt, .max = INT_MAX},
        {"draft-accuracy", 0, "P", "with --requests, simulate a drafter that is right this often",
         .number = &load.draft_accuracy, .max = 1},
        CLI_DRAFT_TOKENS_OPTION(call),
        CLI_CHUNK_OPTION(call),
        CLI_ADAPTER_OPTION(call),
        {"json", 0, NULL, "print one JSON object", .flag = &json},
        {0},
    };
    cli_parse(call, options);
    b.prompt_count = parse_sizes(call, "-p", prompts, 0, INT32_MAX, b.prompts);
    b.batch_count = parse_sizes(call, "--batch", batches, 1, PLN_MAX_BATCH, b.batches);
    check_load(call, &b, &load);
    cli_lead(call);

    pln_status status = cli_open_model(call, CLI_TOKENS_ONLY, &b.opened);
    if (!status)
        status = load.requests ? cli_bench_requests(&b.opened, &load, json) : run_bench(&b, json);
    cli_close_model(&b.opened);
    return cli_exit_status(status);
}

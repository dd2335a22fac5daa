#include "engine/schedule/capacity.h"

#include "support/try.h"

enum {
    HOST_RUNNING = 16,
    GPU_RUNNING = 256,
    HOST_CHOICES = 64, /* at least, so that scoring a prompt is not slow */
    GPU_CHOICES = 256,
    HISTORY_WORDS = 2048, /* a request's lists seldom take more, beside a mask */
    BIASES = 64,
};

pln_status pln_policy_for(const pln_context *context, const pln_scheduler_options *options,
                          pln_policy *policy) {
    bool on_host = context->model->on_host;
    size_t chunk = (size_t)context->options.chunk;
    if (options->max_running < 0 || options->max_running > PLN_MAX_BATCH)
        return pln_fail(PLN_ERROR_ARGUMENT, "max_running is %d, and must be from 1 to %d",
                        options->max_running, PLN_MAX_BATCH);
    if (options->pass_tokens < 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "pass_tokens is %d, and must not be negative",
                        options->pass_tokens);
    size_t running = options->max_running ? (size_t)options->max_running
                     : on_host            ? HOST_RUNNING
                                          : GPU_RUNNING;
    *policy = (pln_policy){
        .max_running = running,
        .reply_rows = pln_max(running, pln_min(chunk, on_host ? HOST_CHOICES : GPU_CHOICES)),
        .prompt_rows = chunk,
        .mixed_rows = options->pass_tokens ? pln_min((size_t)options->pass_tokens, chunk) : chunk,
        .on_host = on_host,
        .takes_turns = !context->phases_agree};
    return PLN_CHECK_TAIL(pln_scheduler_options, options);
}

/* Compiles what a pass of that many rows may need. */
static pln_status compile_bucket(pln_context *context, const pln_policy *policy, size_t rows) {
    size_t mask_words = pln_ceil_div((size_t)context->model->network.vocabulary, 32);
    pln_io_needs needs = {.seats = policy->max_running,
                          .list_words = policy->max_running * (mask_words + HISTORY_WORDS),
                          .biases = policy->max_running * BIASES};
    pln_stage_key keys[PLN_MOST_STAGES_AT_ONCE] = {{.body_rows = rows, .phase = PLN_PREFILL}};
    size_t count = 1;
    if (context->model->vision.planes)
        keys[count++] = (pln_stage_key){.body_rows = rows, .phase = PLN_PREFILL, .images = true};
    if (rows <= pln_context_bucket(context, policy->reply_rows)) {
        keys[count++] = (pln_stage_key){.head_rows = rows, .phase = PLN_DECODE};
        keys[count++] = (pln_stage_key){.body_rows = rows, .head_rows = rows, .phase = PLN_DECODE};
        keys[count++] = (pln_stage_key){.body_rows = rows, .phase = PLN_DECODE};
    }
    size_t plain = count;
    for (size_t i = 0; context->model->adapters.count && i < plain; i++) {
        keys[count] = keys[i];
        keys[count++].adapters = true;
    }
    if (context->model->network.has_draft_head) {
        for (size_t i = 0; i < plain; i++)
            if (keys[i].body_rows)
                keys[count++] = pln_follower_of(keys[i]);
        keys[count++] = PLN_RESUME_KEY;
        keys[count++] = pln_guess_key(true, false);
        keys[count++] = pln_guess_key(false, false);
    }
    return pln_stages_prepare(context, keys, count, needs);
}

static pln_status compile_largest(pln_context *context, const pln_policy *policy) {
    size_t most = pln_context_bucket(context, pln_policy_most_rows(policy));
    size_t replies = pln_context_bucket(context, policy->reply_rows);
    /* Twice, since a shared tensor that grows for the second takes the first's programs with it. */
    for (int round = 0; round < 2; round++) {
        PLN_TRY(compile_bucket(context, policy, most));
        PLN_TRY(compile_bucket(context, policy, replies));
    }
    return PLN_OK;
}

pln_status pln_compile_all(pln_context *context, const pln_policy *policy) {
    PLN_TRY(compile_largest(context, policy));
    for (size_t rows = pln_policy_most_rows(policy); rows > 0; rows--) {
        PLN_TRY(pln_context_check_cancelled(context));
        if (pln_context_bucket(context, rows) == rows)
            PLN_TRY(compile_bucket(context, policy, rows));
    }
    return PLN_OK;
}

/* Says whether there was anything left to halve. */
static bool halve(pln_policy *policy) {
    size_t most = pln_max(policy->prompt_rows, policy->reply_rows) / 2;
    size_t *limits[] = {&policy->max_running, &policy->reply_rows, &policy->prompt_rows,
                        &policy->mixed_rows};
    for (size_t i = 0; most && i < sizeof limits / sizeof(size_t *); i++)
        *limits[i] = pln_min(*limits[i], most);
    return most > 0;
}

static pln_status fit_programs(pln_context *context, pln_policy *policy) {
    const pln_budget *budget = &context->budget;
    for (;;) {
        pln_status status = compile_largest(context, policy);
        bool crowds = !status && budget->limit && budget->programs > budget->limit / 2;
        if (!(crowds || pln_lacks_room(status)) || !halve(policy))
            return status;
        pln_context_reclaim(context);
    }
}

/* The bytes of pages that every rank has room for. */
static pln_status measure_room(const pln_context *context, uint64_t *room) {
    const pln_link *link = context->mirrors.link;
    pln_command measure = {.verb = PLN_MEASURE};
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        measure.arguments[kind] = context->store.pools[kind].page_bytes;
    uint64_t own[PLN_ANSWER_VALUES] = {0};
    pln_tally tally;
    pln_status status = pln_announce(context->mirrors, measure, NULL, 0);
    if (!status)
        status = pln_store_room(&context->store, link ? link->sharers : 1, measure.arguments, own);
    status = pln_collect(context->mirrors, status, own, &tally);
    *room = tally.least[0];
    return status;
}

pln_status pln_divide_memory(pln_context *context, pln_policy *policy) {
    const pln_model *model = context->model;
    const pln_budget *budget = &context->budget;
    pln_store *store = &context->store;
    uint64_t room;
    PLN_TRY(fit_programs(context, policy));
    PLN_TRY(measure_room(context, &room));
    /* Some is left for an image's tower, for longer lists, and on the host for everything else. */
    store->most_bytes = budget->cache + room / 10 * (model->on_host ? 8 : 9);
    if (budget->limit) {
        uint64_t left = budget->limit - budget->programs;
        store->most_bytes =
            pln_min(store->most_bytes, left - left / (model->vision.planes ? 4 : 16));
    }
    store->most_bytes = pln_max(store->most_bytes, 1);

    /* Prefixes that may never come again do not get all of a host's memory, or all of what several
     * caches must share. */
    int caches = 0;
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        caches += store->pools[kind].cache != NULL;
    int quarters = model->on_host && !budget->limit ? 1 : caches > 1 ? 3 : 4;
    store->keep_bytes = store->most_bytes / 4 * (uint64_t)quarters;
    return PLN_OK;
}

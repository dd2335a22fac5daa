#include "engine/run/stages.h"

#include "engine/run/record.h"
#include "support/try.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_SEATS = 4, LEAST_LIST_WORDS = 1024, AMPLE_ARENA_BYTES = 128 << 20 };

static size_t words_of(const pln_tensor *tensor) {
    return tensor ? pln_tensor_bytes(tensor) / PLN_WORD : 0;
}

static void count_bytes(pln_context *context) {
    const pln_stages *stages = &context->stages;
    context->budget.programs = stages->arena ? pln_arena_size(stages->arena) : 0;
    for (int io = 0; io < PLN_IO_COUNT; io++)
        context->budget.programs += words_of(stages->io[io]) * PLN_WORD;
}

static void drop_users(pln_stages *stages, unsigned uses) {
    for (pln_stage **link = &stages->latest, *stage; (stage = *link);) {
        if (stage->uses & uses) {
            *link = stage->next;
            pln_program_free(stage->program);
            free(stage);
        } else {
            link = &stage->next;
        }
    }
}

static void drop_io(pln_stages *stages, pln_io io) {
    drop_users(stages, 1u << io);
    pln_tensor_free(stages->io[io]);
    stages->io[io] = NULL;
    if (io < PLN_IO_BODY) {
        free(stages->sent_tables[io]);
        stages->sent_tables[io] = NULL;
    }
}

static void release(pln_context *context) {
    pln_stages *stages = &context->stages;
    for (int io = 0; io < PLN_IO_COUNT; io++)
        drop_io(stages, io);
    pln_arena_free(stages->arena);
    *stages = (pln_stages){.compiles = stages->compiles};
    count_bytes(context);
}

void pln_stages_release(pln_context *context) {
    pln_tell(context->mirrors, (pln_command){.verb = PLN_RELEASE}, NULL, 0);
    release(context);
}

static bool same_key(pln_stage_key a, pln_stage_key b) {
    return a.body_rows == b.body_rows && a.head_rows == b.head_rows && a.phase == b.phase &&
           a.images == b.images && a.logits == b.logits && a.adapters == b.adapters &&
           a.draft == b.draft;
}

pln_program *pln_stages_find(pln_stages *stages, pln_stage_key key) {
    pln_stage **link = &stages->latest;
    while (*link && !same_key((*link)->key, key))
        link = &(*link)->next;
    pln_stage *stage = *link;
    if (!stage)
        return NULL;
    *link = stage->next;
    stage->next = stages->latest;
    stages->latest = stage;
    return stage->program;
}

static size_t seats_for(const pln_stages *stages, pln_io_needs needs) {
    size_t seats = pln_max(stages->seats, LEAST_SEATS);
    while (seats < needs.seats)
        seats *= 2;
    return seats;
}

static void need(size_t *words, size_t least) {
    *words = pln_max(*words, least);
}

static void measure_body(const pln_context *context, pln_stage_key key, pln_io_needs needs,
                         size_t *words) {
    size_t hidden = (size_t)context->model->network.hidden_size;
    for (int kind = 0; kind < PLN_LAYER_RECURRENT; kind++)
        if (context->store.pools[kind].cache)
            need(&words[kind], seats_for(&context->stages, needs) * pln_table_width(context));
    /* A tensor that grows takes its programs with it, so without a limit it starts large enough. */
    size_t rows = pln_max(key.body_rows, context->budget.limit ? 0 : context->options.chunk);
    need(&words[PLN_IO_BODY], PLN_BODY_AT + rows * (PLN_BODY_COLUMNS + PLN_SAMPLE_COLUMNS));
    if (!key.head_rows || pln_context_keeps_stream(context))
        need(&words[PLN_IO_STREAM], rows * hidden);
    if (key.draft)
        need(&words[PLN_IO_GUESSING], hidden);
    if (key.images)
        need(&words[PLN_IO_FEATURES], (size_t)context->model->vision.planes * rows * hidden);
}

static void measure_head(const pln_context *context, pln_stage_key key, pln_io_needs needs,
                         size_t *words) {
    const pln_network *network = &context->model->network;
    if (key.logits)
        need(&words[PLN_IO_LOGITS], key.head_rows * (size_t)network->vocabulary);
    if (key.body_rows)
        return;
    need(&words[PLN_IO_BODY], PLN_BODY_AT);
    need(&words[PLN_IO_HEAD], key.head_rows * PLN_HEAD_COLUMNS);
    need(&words[PLN_IO_STREAM], pln_max(needs.stream_rows, 1) * (size_t)network->hidden_size);
    if (key.logits)
        return;
    need(&words[PLN_IO_SCORES], key.head_rows * (1 + 2 * pln_top_width(network->vocabulary)));
    need(&words[PLN_IO_LISTS], pln_max(needs.list_words, LEAST_LIST_WORDS));
    need(&words[PLN_IO_BIAS_TOKENS], pln_max(needs.biases, LEAST_LIST_WORDS));
    need(&words[PLN_IO_BIASES], pln_max(needs.biases, LEAST_LIST_WORDS));
}

static void measure(const pln_context *context, const pln_stage_key *keys, size_t count,
                    pln_io_needs needs, size_t words[PLN_IO_COUNT]) {
    memset(words, 0, PLN_IO_COUNT * sizeof *words);
    for (size_t i = 0; i < count; i++) {
        if (keys[i].body_rows)
            measure_body(context, keys[i], needs, words);
        if (keys[i].head_rows)
            measure_head(context, keys[i], needs, words);
    }
}

bool pln_stages_are_ready(pln_context *context, const pln_stage_key *keys, size_t count,
                          pln_io_needs needs) {
    size_t words[PLN_IO_COUNT];
    measure(context, keys, count, needs, words);
    for (int io = 0; io < PLN_IO_COUNT; io++)
        if (words[io] > words_of(context->stages.io[io]))
            return false;
    for (size_t i = 0; i < count; i++)
        if (!pln_stages_find(&context->stages, keys[i]))
            return false;
    return needs.seats <= context->stages.seats;
}

static pln_status grow_io(pln_context *context, pln_io io, size_t words) {
    pln_stages *stages = &context->stages;
    if (words <= words_of(stages->io[io]))
        return PLN_OK;
    words = pln_max(words, 2 * words_of(stages->io[io]));
    drop_io(stages, io);
    count_bytes(context);
    PLN_TRY(pln_budget_check(&context->budget, words * PLN_WORD));
    if (io < PLN_IO_BODY && !(stages->sent_tables[io] = calloc(words, PLN_WORD)))
        return pln_out_of_memory();
    PLN_TRY(
        pln_tensor_new(context->model->device, PLN_I32, PLN_SHAPE(words), NULL, &stages->io[io]));
    count_bytes(context);
    return PLN_OK;
}

/* An arena that grows has each of its programs prepared again, which on a GPU takes about as long
 * as compiling them. So where memory is plentiful it starts with room for drafts. */
static pln_status open_arena(pln_context *context) {
    const pln_model *model = context->model;
    size_t bytes = pln_min(model->network.weights.device_bytes / 8, AMPLE_ARENA_BYTES);
    pln_device_info device;
    PLN_TRY(pln_arena_new(model->device, &context->stages.arena));
    if (!model->on_host && !context->budget.limit && !pln_device_describe(model->device, &device) &&
        bytes < device.free_bytes / 16)
        (void)pln_arena_reserve(context->stages.arena, bytes);
    return PLN_OK;
}

static pln_status compile(pln_context *context, pln_stage_key key) {
    pln_stages *stages = &context->stages;
    if (!stages->arena)
        PLN_TRY(open_arena(context));
    pln_stage *stage = calloc(1, sizeof *stage);
    if (!stage)
        return pln_out_of_memory();
    stage->key = key;
    double start = pln_seconds();
    pln_status status = pln_stage_compile(context, stage);
    if (!status && key.body_rows && key.phase == PLN_DECODE && !key.draft)
        pln_pace_compiled(&context->pace, key.body_rows, pln_seconds() - start);
    count_bytes(context);
    if (status) {
        free(stage);
        return status;
    }
    stage->next = stages->latest;
    stages->latest = stage;
    stages->compiles++;
    status = pln_budget_check(&context->budget, 0);
    if (status)
        release(context); /* the arena does not shrink */
    return status;
}

/* By layers, both kinds of head are the leader's alone. */
static bool has_part_in(const pln_context *context, pln_stage_key key) {
    const pln_share *share = &context->model->network.share;
    return !share->rank || !share->by_layers || (key.body_rows && !key.draft);
}

static pln_status prepare(pln_context *context, const pln_stage_key *keys, size_t count,
                          pln_io_needs needs) {
    size_t words[PLN_IO_COUNT];
    measure(context, keys, count, needs, words);
    for (int io = 0; io < PLN_IO_COUNT; io++)
        PLN_TRY(grow_io(context, io, words[io]));
    context->stages.seats = seats_for(&context->stages, needs);
    for (size_t i = 0; i < count; i++)
        if (has_part_in(context, keys[i]) && !pln_stages_find(&context->stages, keys[i]))
            PLN_TRY(compile(context, keys[i]));
    return PLN_OK;
}

pln_status pln_stages_prepare(pln_context *context, const pln_stage_key *keys, size_t count,
                              pln_io_needs needs) {
    if (!context->mirrors.link)
        return prepare(context, keys, count, needs);
    if (pln_stages_are_ready(context, keys, count, needs))
        return PLN_OK;
    pln_preparation sent = {.needs = needs};
    memcpy(sent.keys, keys, count * sizeof *keys);
    pln_command command = {.verb = PLN_PREPARE, .arguments = {count}};
    pln_status status = pln_announce(context->mirrors, command, &sent, sizeof sent);
    if (!status)
        status = prepare(context, keys, count, needs);
    status = pln_collect(context->mirrors, status, NULL, NULL);
    if (status) /* the ranks got unequally far */
        pln_stages_release(context);
    return status;
}

pln_status pln_io_write(pln_context *context, pln_io io, size_t offset, const void *data,
                        size_t size) {
    PLN_TRY(pln_tensor_write_range(context->stages.io[io], offset, data, size));
    pln_command write = {.verb = PLN_WRITE, .arguments = {io, offset}};
    return pln_tell(context->mirrors, write, data, size);
}

pln_status pln_io_copy(pln_context *context, pln_io io, size_t offset, const pln_tensor *source,
                       size_t source_offset, size_t size) {
    PLN_TRY(pln_tensor_copy(context->stages.io[io], offset, source, source_offset, size));
    if (!context->mirrors.link)
        return PLN_OK;
    for (size_t from = 0; from < PLN_IO_COUNT; from++) {
        pln_command copy = {.verb = PLN_COPY, .arguments = {io, offset, from, source_offset, size}};
        if (source == context->stages.io[from])
            return pln_tell(context->mirrors, copy, NULL, 0);
    }
    /* A sequence's hidden state and an image's features are on the leader alone. */
    void *data = malloc(size);
    if (!data)
        return pln_out_of_memory();
    pln_command write = {.verb = PLN_WRITE, .arguments = {io, offset}};
    pln_status status = pln_tensor_read_range(source, source_offset, data, size);
    if (!status)
        status = pln_tell(context->mirrors, write, data, size);
    free(data);
    return status;
}

pln_status pln_stages_submit(pln_context *context, pln_stage_key key, const pln_read *reads,
                             size_t count, pln_ticket *ticket) {
    pln_program *program = pln_stages_find(&context->stages, key);
    pln_status status =
        pln_announce(context->mirrors, (pln_command){.verb = PLN_SUBMIT}, &key, sizeof key);
    if (!status)
        status = count ? pln_submit_with_reads(program, reads, count, ticket)
                       : pln_submit(program, ticket);
    return pln_conclude(context->mirrors, status);
}

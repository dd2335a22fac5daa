/* What every rank but the first does: the leader's commands, through the functions that the leader
 * itself calls. A follower's contexts have no mirrors, so those pass nothing on. */
#include "engine/run/context.h"
#include "support/try.h"

#include <stdlib.h>
#include <string.h>

typedef struct mirror {
    uint64_t id;
    pln_context *context;
    struct mirror *next;
} mirror;

typedef struct follower {
    pln_model *model;
    mirror *mirrors;
    pln_program *running; /* the latest submission, unless it has been waited for */
    pln_ticket ticket;
} follower;

static pln_status wait_for_run(follower *f) {
    pln_program *program = f->running;
    f->running = NULL;
    return program ? pln_wait(program, f->ticket) : PLN_OK;
}

/* The run before is waited for once this one is queued, so a GPU stays busy. */
static pln_status submit(follower *f, pln_context *context, const void *data) {
    pln_stage_key key;
    pln_ticket ticket = 0;
    memcpy(&key, data, sizeof key);
    pln_program *program = pln_stages_find(&context->stages, key);
    if (!program) /* this rank has no part in it */
        return PLN_OK;
    PLN_TRY(pln_submit(program, &ticket));
    PLN_TRY(wait_for_run(f));
    f->running = program;
    f->ticket = ticket;
    return PLN_OK;
}

static pln_status open_mirror(follower *f, uint64_t id, const void *data, uint64_t *values) {
    pln_context_options options;
    memcpy(&options, data, sizeof options);
    mirror *made = malloc(sizeof *made);
    if (!made)
        return pln_out_of_memory();
    *made = (mirror){.id = id, .next = f->mirrors};
    f->mirrors = made;
    PLN_TRY(pln_context_open(f->model, &options, &made->context));
    pln_context_list_traits(made->context, values);
    return PLN_OK;
}

static void close_mirror(mirror **place) {
    mirror *closed = *place;
    if (!closed)
        return;
    *place = closed->next;
    pln_context_free(closed->context);
    free(closed);
}

static pln_status prepare(pln_context *context, size_t count, const void *data) {
    pln_preparation p;
    memcpy(&p, data, sizeof p);
    return pln_stages_prepare(context, p.keys, count, p.needs);
}

/* The commands about a context that is open. */
static pln_status work(follower *f, pln_context *context, const pln_command *command,
                       const void *data, uint64_t *values) {
    const uint64_t *a = command->arguments;
    pln_page_pool *pools = context->store.pools;
    switch (command->verb) {
    case PLN_WRITE:
        return pln_io_write(context, (pln_io)a[0], a[1], data, command->size);
    case PLN_COPY:
        return pln_io_copy(context, (pln_io)a[0], a[1], context->stages.io[a[2]], a[3], a[4]);
    case PLN_COPY_PAGE:
        return pln_pages_copy(&pools[a[0]], a[1], a[2]);
    case PLN_RELEASE:
        pln_stages_release(context);
        return PLN_OK;
    case PLN_SUBMIT:
        return submit(f, context, data);
    case PLN_PREPARE:
        return prepare(context, a[0], data);
    case PLN_GROW:
        return pln_cache_reserve(pools[a[0]].cache, (int64_t)a[1]);
    case PLN_SHRINK:
        PLN_TRY(pln_cache_shrink(pools[a[0]].cache, (int64_t)a[1]));
        values[0] = (uint64_t)pln_cache_pages(pools[a[0]].cache);
        return PLN_OK;
    default:
        return pln_store_room(&context->store, f->model->link->sharers, a, values);
    }
}

static bool may_free_programs(uint64_t verb) {
    return verb == PLN_RELEASE || verb == PLN_PREPARE || verb == PLN_CLOSE || verb == PLN_END;
}

/* A failure that can be answered is the leader's to deal with. Any other ends the following. */
static pln_status obey(follower *f, const pln_command *command, const void *data) {
    mirror **place = &f->mirrors;
    while (*place && (*place)->id != command->context)
        place = &(*place)->next;
    if (may_free_programs(command->verb))
        PLN_TRY(wait_for_run(f));
    uint64_t values[PLN_ANSWER_VALUES] = {0};
    pln_status status = PLN_OK;
    if (command->verb == PLN_END)
        f->model->link->has_ended = true;
    else if (command->verb == PLN_OPEN)
        status = open_mirror(f, command->context, data, values);
    else if (command->verb == PLN_CLOSE)
        close_mirror(place);
    else if (*place && (*place)->context) /* or else opening it failed, and it is being freed */
        status = work(f, (*place)->context, command, data, values);
    if (command->verb < PLN_OPEN)
        return status;
    pln_link_meet(f->model->link, status, values);
    return PLN_OK; /* if the group has failed, the wait for the next packet says so */
}

/* Offsets and pages are checked where they are used. */
static bool is_well_formed(const pln_command *command) {
    const uint64_t *a = command->arguments;
    switch (command->verb) {
    case PLN_WRITE:
        return a[0] < PLN_IO_COUNT;
    case PLN_COPY:
        return a[0] < PLN_IO_COUNT && a[2] < PLN_IO_COUNT;
    case PLN_COPY_PAGE:
    case PLN_GROW:
    case PLN_SHRINK:
        return a[0] < PLN_LAYER_KINDS;
    case PLN_SUBMIT:
        return command->size == sizeof(pln_stage_key);
    case PLN_OPEN:
        return command->size == sizeof(pln_context_options);
    case PLN_PREPARE:
        return command->size == sizeof(pln_preparation) && a[0] <= PLN_MOST_STAGES_AT_ONCE;
    default:
        return command->verb <= PLN_MEASURE;
    }
}

/* Two builds may have one version number and yet other commands. */
static pln_status read_command(const pln_link *link, size_t at, pln_command *command) {
    size_t left = link->used - at;
    if (left >= sizeof *command) {
        memcpy(command, link->packet + at, sizeof *command);
        if (command->size <= left - sizeof *command && is_well_formed(command))
            return PLN_OK;
    }
    return pln_link_refuse_packet();
}

static pln_status obey_packet(follower *f) {
    pln_link *link = f->model->link;
    PLN_TRY(pln_link_pass_packet(link));
    pln_command command = {0};
    for (size_t at = 0; at < link->used; at += sizeof command + command.size) {
        PLN_TRY(read_command(link, at, &command));
        PLN_TRY(obey(f, &command, link->packet + at + sizeof command));
    }
    return PLN_OK;
}

pln_status pln_model_follow(pln_model *model) {
    PLN_REQUIRE(model);
    if (!model->link || !model->link->rank)
        return pln_fail(PLN_ERROR_ARGUMENT, "only a model on a rank other than 0 can follow");
    follower f = {.model = model};
    pln_status status = PLN_OK;
    while (!status && !model->link->has_ended)
        status = pln_link_break(model->link, obey_packet(&f));
    while (f.mirrors)
        close_mirror(&f.mirrors);
    return status;
}

/* Loading a model on every rank. They meet after each step, so that they fail together. */
#include "engine/model.h"
#include "engine/ranks/fingerprint.h"
#include "engine/ranks/placement.h"
#include "engine/run/pace.h"
#include "support/try.h"

#include <stdlib.h>
#include <string.h>

/* One rank's load. */
typedef struct loading {
    pln_model *model;
    const char *path;
    pln_model_options options;
    pln_split split;
    pln_checkpoint *checkpoint;
    pln_site sites[PLN_MAX_GROUP_SIZE];
    double next_meeting;
    pln_status heard; /* the failure that a meeting gave while weights were being read */
} loading;

/* Where each value is in a rank's answer, at each of the three meetings. */
enum { MODEL_DIGEST, SPLIT, SITE };
enum { ADAPTERS_DIGEST, SETTINGS_DIGEST, ON_HOST, WEIGHT_BYTES, HOST_BYTES, CACHED_BYTES };
enum { IS_READING };

_Static_assert(SITE + sizeof(pln_site) / sizeof(uint64_t) <= PLN_ANSWER_VALUES, "a site must fit");

/* The first rank whose answer differs there from the leader's, or 0. */
static int odd_rank(const pln_link *link, int value) {
    for (int rank = 1; rank < link->ranks; rank++)
        if (link->answers[rank].values[value] != link->answers[0].values[value])
            return rank;
    return 0;
}

static pln_status expect_same(const pln_link *link, int value, const char *otherwise) {
    int rank = odd_rank(link, value);
    return rank ? pln_fail(PLN_ERROR_ARGUMENT, "rank %d %s than rank 0", rank, otherwise) : PLN_OK;
}

static pln_status agree_on_share(loading *l) {
    pln_model *model = l->model;
    pln_link *link = model->link;
    pln_checkpoint_options opening = {.on_warning = l->options.on_warning, .user = l->options.user};
    pln_site *sites = l->sites;
    pln_digest digest = {0};
    pln_status status = pln_checkpoint_open(l->path, &opening, &l->checkpoint);
    if (!status)
        status = pln_fingerprint_checkpoint(l->checkpoint, &digest);
    if (!status)
        status = pln_site_of(model->device, sites);
    uint64_t own[PLN_ANSWER_VALUES] = {[MODEL_DIGEST] = digest.low, [SPLIT] = l->split};
    memcpy(own + SITE, sites, sizeof *sites);
    PLN_TRY(pln_link_meet(link, status, own));
    PLN_TRY(expect_same(link, MODEL_DIGEST, "has another model"));
    PLN_TRY(expect_same(link, SPLIT, "asks for another split"));
    for (int rank = 0; rank < link->ranks; rank++)
        memcpy(&sites[rank], link->answers[rank].values + SITE, sizeof *sites);
    link->sharers = pln_count_sharers(sites, link->ranks, link->rank);
    PLN_TRY(pln_place(sites, link->ranks, l->split, &model->network.share));
    model->network.share.rank = link->rank;
    model->network.share.group = link->group;
    return PLN_OK;
}

/* All that shapes the programs, beside the files. */
static uint64_t digest_of_settings(const pln_model *model) {
    const pln_bytes *suppressed = &model->defaults.suppressed;
    uint64_t parts[] = {(uint64_t)model->vision.planes, model->network.has_draft_head,
                        model->network.weights.parameters};
    pln_digest digest = pln_siphash((pln_digest){0}, parts, sizeof parts);
    return suppressed->size ? pln_siphash(digest, suppressed->data, suppressed->size).low
                            : digest.low;
}

static pln_status agree_on_plan(loading *l) {
    pln_model *model = l->model;
    pln_link *link = model->link;
    pln_digest adapters = {0};
    pln_status status = pln_model_plan(model, l->checkpoint, &l->options);
    if (!status)
        status = pln_fingerprint_adapters(&l->options, &adapters);
    uint64_t own[PLN_ANSWER_VALUES] = {
        [ADAPTERS_DIGEST] = adapters.low, [SETTINGS_DIGEST] = digest_of_settings(model),
        [ON_HOST] = model->on_host,       [WEIGHT_BYTES] = pln_model_own_bytes(model),
        [HOST_BYTES] = model->host_bytes, [CACHED_BYTES] = model->cached_bytes};
    PLN_TRY(pln_link_meet(link, status, own));
    PLN_TRY(expect_same(link, ADAPTERS_DIGEST, "has other adapters"));
    PLN_TRY(
        expect_same(link, SETTINGS_DIGEST, "has other settings for images, drafts or generation"));
    model->on_host = link->answers[0].values[ON_HOST]; /* it decides how inputs are laid out */
    uint64_t bytes[PLN_MAX_GROUP_SIZE];
    for (int rank = 0; rank < link->ranks; rank++) {
        bytes[rank] = link->answers[rank].values[WEIGHT_BYTES];
        if (rank == link->rank)
            continue;
        model->others_bytes += bytes[rank];
        model->host_bytes += link->answers[rank].values[HOST_BYTES];
        model->cached_bytes += link->answers[rank].values[CACHED_BYTES];
    }
    /* Processes on one machine may each have a memory limit, or a card, that the others cannot see.
     */
    return link->owns_group ? pln_check_shared_room(l->sites, link->ranks, bytes) : PLN_OK;
}

/* Reading may take one rank minutes longer than another, so they meet every second meanwhile. */
static bool meet_while_reading(void *user, uint64_t done, uint64_t total) {
    loading *l = user;
    if (pln_seconds() >= l->next_meeting) {
        l->heard = pln_link_meet(l->model->link, PLN_OK,
                                 (uint64_t[PLN_ANSWER_VALUES]){[IS_READING] = true});
        l->next_meeting = pln_seconds() + 1;
    }
    return !l->heard &&
           (!l->options.on_progress || l->options.on_progress(l->options.user, done, total));
}

static void pass_warning(void *user, const char *message) {
    const loading *l = user;
    if (l->options.on_warning)
        l->options.on_warning(l->options.user, message);
}

static pln_status read_together(loading *l) {
    pln_link *link = l->model->link;
    pln_model_options reading = l->options;
    reading.on_progress = meet_while_reading;
    reading.on_warning = pass_warning;
    reading.user = l;
    l->next_meeting = pln_seconds() + 1;
    pln_status status = pln_model_read(l->model, &reading);
    if (l->heard) { /* cancelling has replaced its message */
        PLN_TRY(pln_link_verdict(link));
        return pln_group_status(link->group);
    }
    do
        PLN_TRY(pln_link_meet(link, status, NULL));
    while (link->answers[0].values[IS_READING] || odd_rank(link, IS_READING));
    return PLN_OK;
}

static pln_status load_together(loading *l) {
    l->options.no_text |= l->model->link->rank > 0;
    pln_status status = agree_on_share(l);
    if (!status)
        status = agree_on_plan(l);
    if (!status)
        status = read_together(l);
    pln_checkpoint_free(l->checkpoint);
    l->model->link->is_followed = !status && !l->model->link->rank;
    return status;
}

/* The leader hears of every failure, and reports it. */
static void *run_follower(void *user) {
    loading *l = user;
    if (load_together(l) == PLN_OK)
        pln_model_follow(l->model);
    pln_model_free(l->model);
    free(l);
    return NULL;
}

/* This takes over a group that it owns, whatever it returns. */
static pln_status new_model(pln_device *device, pln_group *group, bool owns_group,
                            pln_model **model) {
    pln_status status = pln_model_new(device, model);
    if (!status)
        status = pln_link_new(group, &(*model)->link);
    if (!status) {
        (*model)->link->owns_group = owns_group;
        return PLN_OK;
    }
    pln_group_abort(group, "out of memory");
    if (owns_group)
        pln_group_free(group);
    pln_model_free(*model);
    *model = NULL;
    return pln_out_of_memory();
}

static pln_status start_follower(const loading *leader, pln_device *device, pln_group *group) {
    pln_model *model;
    PLN_TRY(new_model(device, group, true, &model));
    loading *l = malloc(sizeof *l);
    if (l) {
        *l = *leader;
        l->model = model;
        l->options.on_progress = NULL;
        l->options.on_warning = NULL;
    }
    pln_status status =
        l ? pln_link_start(leader->model->link, run_follower, l) : pln_out_of_memory();
    if (status) {
        pln_model_free(model);
        free(l);
    }
    return status;
}

static pln_status load_on_threads(loading *l, const pln_ranks *ranks) {
    pln_group *groups[PLN_MAX_GROUP_SIZE];
    pln_group_options options = {.timeout_seconds = ranks->timeout_seconds};
    PLN_TRY(pln_group_new(ranks->devices, (int)ranks->device_count, &options, groups));
    pln_status status = new_model(ranks->devices[0], groups[0], true, &l->model);
    for (size_t rank = 1; rank < ranks->device_count; rank++) {
        if (status)
            pln_group_free(groups[rank]);
        else
            status = start_follower(l, ranks->devices[rank], groups[rank]);
    }
    if (status)
        return l->model ? pln_link_break(l->model->link, status) : status;
    return load_together(l);
}

static pln_status load_in_group(loading *l, pln_group *group) {
    PLN_TRY(new_model(pln_group_device(group), group, false, &l->model));
    return load_together(l);
}

pln_status pln_model_load_split(const pln_ranks *ranks, const char *path,
                                const pln_model_options *options, pln_model **model) {
    PLN_REQUIRE(model);
    *model = NULL;
    PLN_REQUIRE(ranks);
    PLN_REQUIRE(path);
    PLN_TRY(pln_check_ranks(ranks));
    if (ranks->group ? pln_group_size(ranks->group) == 1 : ranks->device_count == 1)
        return pln_model_load(ranks->group ? pln_group_device(ranks->group) : ranks->devices[0],
                              path, options, model);
    loading l = {.path = path,
                 .options = options ? *options : (pln_model_options){0},
                 .split = ranks->split};
    PLN_TRY(PLN_CHECK_TAIL(pln_model_options, &l.options));
    pln_status status = ranks->group ? load_in_group(&l, ranks->group) : load_on_threads(&l, ranks);
    if (status)
        pln_model_free(l.model);
    else
        *model = l.model;
    return status;
}

pln_status pln_model_check_ranks(const pln_model *model) {
    PLN_REQUIRE(model);
    return model->link ? pln_group_status(model->link->group) : PLN_OK;
}

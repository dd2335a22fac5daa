#include "model/open.h"

#include "hub/hub.h"
#include "support/bytes.h"
#include "support/try.h"
#include "system/clock.h"
#include "terminal/messages.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_WAIT = 1000000 }; /* seconds */

pln_status cli_open_device(const cli_call *call, pln_device **device) {
    if (call->device_name && strchr(call->device_name, ','))
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "only a language model can be split: give --device one device here");
    return pln_device_open(call->device_name, &call->device, device);
}

typedef struct purpose {
    pln_device *device;
    const cli_call *call; /* unless its settings are for another model */
    bool is_split;        /* so it need not fit that device */
    cli_text_use text;
    const pln_embedder_options *embedding;
} purpose;

static pln_status check_model(const void *user, const char *path) {
    const purpose *p = user;
    pln_status status =
        p->call ? cli_check_settings(p->device, path, p->call) : cli_check_model(p->device, path);
    if (status == PLN_ERROR_MEMORY && p->is_split)
        status = PLN_OK;
    return status ? status : cli_check_text(path, p->text);
}

static pln_status check_vision(const void *user, const char *path) {
    const purpose *p = user;
    pln_status status = cli_check_vision(p->device, path);
    return status == PLN_ERROR_MEMORY && p->is_split ? PLN_OK : status;
}

static pln_status check_embedder(const void *user, const char *path) {
    const purpose *p = user;
    pln_status status = cli_check_embedder(p->device, path, p->embedding, NULL);
    return status ? status : cli_check_text(path, CLI_WITH_TEXT);
}

static pln_status check_reranker(const void *user, const char *path) {
    const purpose *p = user;
    pln_status status = cli_check_reranker(p->device, path, NULL);
    return status ? status : cli_check_text(path, CLI_WITH_TEXT);
}

static pln_status find_model(const char *name, purpose use, hub_images images, char **path) {
    hub_check check = {check_model, &use, images, check_vision};
    return hub_resolve_checked(name, HUB_NEED_MODEL, &check, path);
}

pln_status cli_find_embedder(pln_device *device, const char *name,
                             const pln_embedder_options *options, char **path) {
    hub_check check = {.run = check_embedder,
                       .user = &(purpose){.device = device, .embedding = options}};
    return hub_resolve_checked(name, HUB_NEED_EMBEDDER, &check, path);
}

pln_status cli_find_reranker(pln_device *device, const char *name, char **path) {
    hub_check check = {.run = check_reranker, .user = &(purpose){.device = device}};
    return hub_resolve_checked(name, HUB_NEED_RERANKER, &check, path);
}

static bool show_progress(void *user, uint64_t done, uint64_t total) {
    double *next_update = user;
    if (cli_seconds() >= *next_update) {
        cli_progress("loading %3.0f%%", 100.0 * (double)done / (double)total);
        *next_update = cli_seconds() + 0.1;
    }
    return true;
}

static pln_status load_model(const cli_call *call, const char *path, cli_text_use text,
                             cli_model *opened) {
    double start = cli_seconds();
    double next_update = start + 0.5; /* a quick load never shows its progress */
    pln_model_options options = {.on_progress = show_progress,
                                 .on_warning = cli_warning,
                                 .user = &next_update,
                                 .no_text = text == CLI_TOKENS_ONLY,
                                 .no_images = !call->needs_vision,
                                 .adapter = call->adapter,
                                 .adapters = call->adapters,
                                 .adapter_count = call->adapter_count,
                                 .context = &call->context,
                                 .no_draft_head = call->draft || !call->can_draft};
    if (pln_group_rank(opened->ranks.ranks.group)) {
        options.on_progress = NULL;
        options.on_warning = NULL;
    }
    pln_status status = pln_model_load_split(&opened->ranks.ranks, path, &options, &opened->model);
    opened->load_seconds = cli_seconds() - start;
    cli_progress_end();
    return status ? status : pln_model_describe(opened->model, &opened->info);
}

static pln_status open_draft(const cli_call *call, cli_model *opened) {
    bool is_off = call->draft && strcmp(call->draft, "none") == 0;
    opened->draft_tokens = is_off ? -1 : call->draft_tokens;
    if (is_off || !call->draft || strcmp(call->draft, "lookup") == 0)
        return PLN_OK;
    char *path = NULL;
    pln_model *draft = NULL;
    pln_model_options options = {
        .on_warning = cli_warning, .no_images = true, .no_draft_head = true};
    pln_context_options running = {.precision = call->context.precision,
                                   .chunk = call->context.chunk,
                                   .kv_bits = call->context.kv_bits};
    purpose use = {.device = opened->device, .text = CLI_WITH_TEXT};
    pln_status status = find_model(call->draft, use, HUB_NO_IMAGES, &path);
    if (!status)
        status = pln_model_load(opened->device, path, &options, &draft);
    if (!status)
        status = pln_context_new(draft, &running, &opened->draft_context);
    pln_model_free(draft);
    free(path);
    return pln_in_context(status, "--draft");
}

/* These come first, since a model that does not fit takes all the room that is left. */
static pln_status open_others(const cli_call *call, cli_neighbours neighbours, cli_model *opened) {
    PLN_TRY(open_draft(call, opened));
    return neighbours.load ? neighbours.load(call, opened->device, neighbours.user) : PLN_OK;
}

static pln_status make_drafter(cli_model *opened) {
    if (!(opened->drafter = malloc(sizeof *opened->drafter)))
        return pln_out_of_memory();
    return pln_in_context(
        pln_drafter_from_context(opened->model, opened->draft_context, opened->drafter), "--draft");
}

/* One machine may have the model while another downloads it for an hour. */
static pln_status wait_for_all(pln_group *group, pln_status status) {
    if (!group)
        return status;
    pln_group_set_timeout(group, LONGEST_WAIT);
    status = pln_group_agree(group, status);
    pln_group_set_timeout(group, 0);
    return status;
}

static pln_status find_and_load(const cli_call *call, cli_text_use text, cli_neighbours neighbours,
                                cli_model *opened) {
    PLN_TRY(cli_open_ranks(call, &opened->ranks));
    opened->device = opened->ranks.device;
    hub_images images = call->has_images     ? HUB_IMAGES
                        : call->needs_vision ? HUB_IMAGES_IF_ANY
                                             : HUB_NO_IMAGES;
    purpose use = {.device = opened->device,
                   .call = call,
                   .is_split = cli_is_split(&opened->ranks),
                   .text = text};
    char *path = NULL;
    pln_group *group = opened->ranks.ranks.group;
    pln_status status = find_model(call->operands[0], use, images, &path);
    if (!status && pln_group_rank(group) == 0)
        status = open_others(call, neighbours, opened);
    status = wait_for_all(group, status);
    if (!status)
        status = load_model(call, path, text, opened);
    free(path);
    return status;
}

/* The leader reports every failure but that of the group itself, which it may not live to see. A
 * signal that mpiexec passes to all is the leader's to act on. */
static int follow(const cli_call *call) {
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGTERM, SIG_IGN);
    cli_model opened = {0};
    bool starts = false;
    pln_status status = cli_start_processes(&starts);
    if (!status && starts)
        status = find_and_load(call, CLI_TOKENS_ONLY, (cli_neighbours){0}, &opened);
    if (!status && starts)
        status = pln_model_follow(opened.model);
    int exit_status = status == PLN_ERROR_DEVICE ? cli_exit_status(status) : CLI_OK;
    cli_close_model(&opened);
    cli_leave_processes();
    return exit_status;
}

void cli_lead(const cli_call *call) {
    int rank;
    pln_status status = cli_join_processes(call, &rank);
    if (status || rank)
        exit(status ? cli_exit_status(status) : follow(call));
}

pln_status cli_open_model(const cli_call *call, cli_text_use text, cli_model *opened) {
    return cli_open_model_beside(call, text, (cli_neighbours){0}, opened);
}

pln_status cli_open_model_beside(const cli_call *call, cli_text_use text, cli_neighbours neighbours,
                                 cli_model *opened) {
    *opened = (cli_model){0};
    pln_status status = cli_start_processes(&(bool){true});
    if (!status)
        status = find_and_load(call, text, neighbours, opened);
    if (!status && opened->draft_context)
        status = make_drafter(opened);
    if (!status)
        status = pln_context_new(opened->model, &call->context, &opened->context);
    if (call->context.context_length)
        opened->info.context_length = call->context.context_length;
    return status ? status : pln_sequence_new(opened->context, &opened->sequence);
}

pln_status cli_fit_context(const cli_call *call, cli_model *opened, size_t tokens) {
    pln_model_info *info = &opened->info;
    if (call->context.context_length || tokens <= (size_t)info->context_length ||
        info->context_length == info->max_context_length)
        return PLN_OK;
    pln_sequence_free(opened->sequence);
    pln_context_free(opened->context);
    opened->sequence = NULL;
    pln_context_options options = call->context;
    options.context_length = info->context_length = (int)info->max_context_length;
    pln_status status = pln_context_new(opened->model, &options, &opened->context);
    return status ? status : pln_sequence_new(opened->context, &opened->sequence);
}

void cli_close_model(cli_model *opened) {
    pln_sequence_free(opened->sequence);
    pln_context_free(opened->context);
    pln_context_free(opened->draft_context);
    free(opened->drafter);
    pln_model_free(opened->model);
    cli_close_ranks(&opened->ranks);
    *opened = (cli_model){0};
}

#include "engine/model.h"

#include "engine/fit.h"
#include "formats/checkpoint.h"
#include "models/adapter.h"
#include "models/adapter_head.h"
#include "support/try.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

pln_status pln_check_tokens(const int32_t *tokens, size_t count, int vocabulary) {
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= vocabulary)
            return pln_fail(PLN_ERROR_ARGUMENT, "the token id %d is outside the vocabulary of %d",
                            (int)tokens[i], vocabulary);
    return PLN_OK;
}

/* What to add to a row of logits so that no suppressed token is chosen. */
static pln_status make_suppression(pln_model *model) {
    const pln_bytes *suppressed = &model->defaults.suppressed;
    int vocabulary = model->network.vocabulary;
    float *bias = calloc((size_t)vocabulary, sizeof *bias);
    if (!bias)
        return pln_out_of_memory();
    const int32_t *ids = (const int32_t *)suppressed->data;
    for (size_t i = 0; i < suppressed->size / sizeof *ids; i++)
        bias[ids[i]] = -INFINITY;
    pln_status status =
        pln_tensor_new(model->device, PLN_F32, PLN_SHAPE(vocabulary), bias, &model->suppression);
    free(bias);
    return status;
}

static pln_status read_defaults(pln_model *model, const pln_checkpoint *checkpoint,
                                const pln_model_options *options) {
    pln_defaults *defaults = &model->defaults;
    PLN_TRY(pln_in_context(pln_defaults_read(defaults, checkpoint, model->network.vocabulary,
                                             model->tokenizer, model->network.end_of_turn),
                           pln_checkpoint_path(checkpoint)));
    if (defaults->sampling.refusal && options->on_warning)
        options->on_warning(options->user, defaults->sampling.refusal);
    return defaults->suppressed.size ? make_suppression(model) : PLN_OK;
}

pln_status pln_note_absence(pln_absence *absence, pln_status status) {
    absence->status = status;
    if (status)
        snprintf(absence->message, sizeof absence->message, "%s", pln_last_error());
    return status == PLN_ERROR_MEMORY ? status : PLN_OK;
}

static pln_status load_text(pln_model *model, const pln_checkpoint *checkpoint, bool no_text) {
    pln_status status =
        pln_note_absence(&model->no_tokenizer,
                         no_text ? pln_fail(PLN_ERROR_ARGUMENT, "the model was loaded with no_text")
                                 : pln_tokenizer_load(checkpoint, &model->tokenizer));
    if (!model->tokenizer) {
        model->no_chat_template = model->no_tokenizer;
        return status;
    }
    return pln_note_absence(
        &model->no_chat_template,
        pln_chat_template_load(checkpoint, model->tokenizer, &model->chat_template));
}

static pln_status plan_vision(pln_model *model, const pln_checkpoint *checkpoint, bool no_images) {
    return pln_note_absence(
        &model->no_vision, no_images
                               ? pln_fail(PLN_ERROR_ARGUMENT, "the model was loaded with no_images")
                               : pln_vision_plan(&model->vision, checkpoint, model->device,
                                                 model->network.hidden_size));
}

static pln_status plan_adapters(pln_model *model, const pln_model_options *options) {
    if (options->adapter)
        PLN_TRY(pln_network_adapt(&model->network, options->adapter));
    if (!options->adapter_count)
        return PLN_OK;
    PLN_TRY(pln_adapter_names_copy(&model->adapters, options->adapters, options->adapter_count));
    return pln_network_stack_adapters(&model->network, options->adapters, options->adapter_count);
}

/* A follower plans the tower, whose shape its programs need, but gets features from the leader. */
static bool runs_tower(const pln_model *model) {
    return model->vision.planes && !model->network.share.rank;
}

static uint64_t tower_bytes(const pln_model *model) {
    return runs_tower(model) ? model->vision.weights.device_bytes : 0;
}

uint64_t pln_model_own_bytes(const pln_model *model) {
    return pln_resident_bytes(&model->network.weights) + tower_bytes(model);
}

/* Shows the caller the text model and the tower as one load. */
typedef struct progress {
    const pln_model_options *options;
    uint64_t before, total;
} progress;

static bool report_progress(void *user, uint64_t done, uint64_t part) {
    (void)part;
    const progress *p = user;
    return !p->options->on_progress ||
           p->options->on_progress(p->options->user, p->before + done, p->total);
}

static void report_warning(void *user, const char *message) {
    const progress *p = user;
    if (p->options->on_warning)
        p->options->on_warning(p->options->user, message);
}

static void warn_of_host_experts(const pln_model *model, progress *p) {
    char message[192];
    (void)snprintf(message, sizeof message,
                   "the model does not fit the device, so %llu MiB of experts stay in host memory, "
                   "and the device caches %d%% of them",
                   pln_mebibytes(model->host_bytes),
                   (int)(100 * model->cached_bytes / model->host_bytes));
    report_warning(p, message);
}

static pln_status check_saved_heads(const pln_network *network, const pln_model_options *options) {
    if (options->adapter)
        PLN_TRY(pln_check_saved_head(network, options->adapter));
    for (size_t i = 0; i < options->adapter_count; i++)
        PLN_TRY(pln_check_saved_head(network, options->adapters[i].folder));
    return PLN_OK;
}

pln_status pln_model_read(pln_model *model, const pln_model_options *options) {
    const pln_weight_list *weights = &model->network.weights;
    progress p = {.options = options, .total = weights->device_bytes + tower_bytes(model)};
    if (model->host_bytes)
        warn_of_host_experts(model, &p);
    pln_model_options reporting = {
        .on_progress = report_progress, .on_warning = report_warning, .user = &p};
    pln_status status = pln_network_load(&model->network, &reporting);
    if (!status)
        status = check_saved_heads(&model->network, options);
    p.before = weights->device_bytes;
    return status || !runs_tower(model) ? status : pln_vision_load(&model->vision, &reporting);
}

pln_status pln_check_room(pln_device *device, uint64_t weight_bytes, bool *on_host) {
    pln_device_info info;
    pln_status status = pln_device_describe(device, &info);
    if (status)
        return status;
    *on_host = pln_device_is_host(&info);
    if (weight_bytes > info.free_bytes)
        return pln_fail(PLN_ERROR_MEMORY, "the weights need %llu MiB, but %s has %llu MiB free",
                        pln_mebibytes(weight_bytes), info.name,
                        (unsigned long long)(info.free_bytes >> 20));
    return PLN_OK;
}

static pln_status fit(pln_model *model, const pln_model_options *options) {
    const pln_weight_list *weights = &model->network.weights;
    PLN_TRY(pln_fit_network(&model->network, tower_bytes(model),
                            model->link ? model->link->sharers : 1, options->context));
    model->host_bytes = weights->host_bytes;
    model->cached_bytes = weights->cache_bytes;
    pln_status status = pln_check_room(model->device, pln_model_own_bytes(model), &model->on_host);
    if (status != PLN_ERROR_MEMORY || !weights->least_bytes)
        return status;
    return pln_fail(status,
                    "%s. With the experts that the host has room for there, they need %llu MiB",
                    pln_last_error(), pln_mebibytes(weights->least_bytes + tower_bytes(model)));
}

pln_status pln_model_plan(pln_model *model, const pln_checkpoint *checkpoint,
                          const pln_model_options *options) {
    const char *path = pln_checkpoint_path(checkpoint);
    model->network.wants_draft_head = !options->no_draft_head;
    pln_status status = pln_network_plan(&model->network, checkpoint, model->device);
    if (!status)
        status = plan_adapters(model, options);
    if (!status)
        status = plan_vision(model, checkpoint, options->no_images);
    if (!status && options->needs_images)
        status = pln_model_check_vision(model);
    if (!status)
        status = pln_in_context(fit(model, options), path);
    if (!status)
        status = load_text(model, checkpoint, options->no_text);
    return status ? status : read_defaults(model, checkpoint, options);
}

pln_status pln_model_new(pln_device *device, pln_model **model) {
    pln_model *made = *model = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    atomic_init(&made->owners, 1);
    made->device = device;
    return PLN_OK;
}

pln_status pln_model_load(pln_device *device, const char *path, const pln_model_options *options,
                          pln_model **model) {
    PLN_REQUIRE(model);
    *model = NULL;
    PLN_REQUIRE(device);
    PLN_REQUIRE(path);
    pln_model_options given = options ? *options : (pln_model_options){0};
    pln_status status = PLN_CHECK_TAIL(pln_model_options, &given);
    if (status)
        return status;
    pln_model *made;
    PLN_TRY(pln_model_new(device, &made));

    pln_checkpoint *checkpoint = NULL;
    pln_checkpoint_options opening = {.on_warning = given.on_warning, .user = given.user};
    status = pln_checkpoint_open(path, &opening, &checkpoint);
    if (!status)
        status = pln_model_plan(made, checkpoint, &given);
    if (!status)
        status = pln_model_read(made, &given);
    pln_checkpoint_free(checkpoint);
    if (status)
        pln_model_free(made);
    else
        *model = made;
    return status;
}

void pln_model_free(pln_model *model) {
    if (!model || atomic_fetch_sub(&model->owners, 1) > 1)
        return;
    pln_link_free(model->link);
    pln_tensor_free(model->suppression);
    pln_adapter_names_free(&model->adapters);
    pln_defaults_free(&model->defaults);
    pln_chat_template_free(model->chat_template);
    pln_tokenizer_free(model->tokenizer);
    pln_vision_free(&model->vision);
    pln_network_free(&model->network);
    free(model);
}

pln_status pln_report_absence(const pln_absence *absence) {
    return absence->status ? pln_fail(absence->status, "%s", absence->message) : PLN_OK;
}

pln_status pln_model_check_vision(const pln_model *model) {
    return pln_report_absence(&model->no_vision);
}

pln_status pln_model_tokenizer(const pln_model *model, const pln_tokenizer **tokenizer) {
    PLN_REQUIRE(tokenizer);
    *tokenizer = NULL;
    PLN_REQUIRE(model);
    *tokenizer = model->tokenizer;
    return pln_report_absence(&model->no_tokenizer);
}

pln_status pln_model_chat_template(const pln_model *model,
                                   const pln_chat_template **chat_template) {
    PLN_REQUIRE(chat_template);
    *chat_template = NULL;
    PLN_REQUIRE(model);
    *chat_template = model->chat_template;
    return pln_report_absence(&model->no_chat_template);
}

pln_status pln_model_describe(const pln_model *model, pln_model_info *info) {
    PLN_REQUIRE(model);
    PLN_REQUIRE(info);
    const pln_network *network = &model->network;
    *info = (pln_model_info){
        .layers = network->layer_count,
        .vocabulary = network->vocabulary,
        .context_length = network->default_context_length,
        .max_context_length = network->context_length,
        .parameters = network->weights.parameters + model->vision.weights.parameters,
        .weight_bytes = pln_model_own_bytes(model) + model->others_bytes,
        .host_bytes = model->host_bytes,
        .step_bytes = pln_network_step_bytes(network),
        .sampling = model->defaults.sampling,
        .image_token = model->vision.planes ? model->vision.image_token : -1,
        .end_tokens = model->defaults.end_tokens,
        .end_token_count = model->defaults.end_token_count,
        .stop = (const char *const *)model->defaults.stop,
        .stop_count = model->defaults.stop_count,
        .has_draft_head = network->has_draft_head,
        .adapters = (const char *const *)model->adapters.names,
        .adapter_count = model->adapters.count,
        .ranks = model->link ? (uint64_t)model->link->ranks : 1,
        .split = !model->link               ? 0
                 : network->share.by_layers ? PLN_SPLIT_LAYERS
                                            : PLN_SPLIT_TENSORS,
    };
    snprintf(info->family, sizeof info->family, "%s", network->model_type);
    return PLN_OK;
}

pln_status pln_model_fetched_bytes(const pln_model *model, uint64_t *bytes) {
    PLN_REQUIRE(model);
    PLN_REQUIRE(bytes);
    const pln_weight_list *weights = &model->network.weights;
    *bytes = 0;
    for (size_t i = 0; i < weights->cache_count; i++) {
        uint64_t own;
        PLN_TRY(pln_expert_cache_fetched_bytes(weights->caches[i].made, &own));
        *bytes += own;
    }
    return PLN_OK;
}

#include "model/check.h"

#include "support/try.h"

static bool stop_loading(void *weight_bytes, uint64_t done, uint64_t total) {
    (void)done;
    if (weight_bytes)
        *(uint64_t *)weight_bytes = total;
    return false;
}

static pln_status check_model(pln_device *device, const char *path, pln_model_options options) {
    options.on_progress = stop_loading, options.no_text = true;
    options.no_images = !options.needs_images;
    pln_model *model;
    pln_status status = pln_model_load(device, path, &options, &model);
    pln_model_free(model);
    return status == PLN_ERROR_CANCELLED ? PLN_OK : status;
}

pln_status cli_check_model(pln_device *device, const char *path) {
    return check_model(device, path, (pln_model_options){0});
}

pln_status cli_check_settings(pln_device *device, const char *path, const cli_call *call) {
    PLN_TRY(check_model(device, path,
                        (pln_model_options){.adapter = call->adapter,
                                            .adapters = call->adapters,
                                            .adapter_count = call->adapter_count}));
    pln_checkpoint *checkpoint;
    PLN_TRY(pln_checkpoint_open(path, NULL, &checkpoint));
    pln_status status =
        pln_model_estimate(device, checkpoint, &call->context, &(pln_memory_estimate){0});
    pln_checkpoint_free(checkpoint);
    return status;
}

pln_status cli_check_vision(pln_device *device, const char *path) {
    return check_model(device, path, (pln_model_options){.needs_images = true});
}

pln_status cli_check_embedder(pln_device *device, const char *path,
                              const pln_embedder_options *options, uint64_t *weight_bytes) {
    pln_embedder_options stopping = options ? *options : (pln_embedder_options){0};
    stopping.on_progress = stop_loading;
    stopping.on_warning = NULL;
    stopping.user = weight_bytes;
    pln_embedder *embedder;
    pln_status status = pln_embedder_load(device, path, &stopping, &embedder);
    pln_embedder_free(embedder);
    return status == PLN_ERROR_CANCELLED ? PLN_OK : status;
}

pln_status cli_check_reranker(pln_device *device, const char *path, uint64_t *weight_bytes) {
    pln_reranker_options stopping = {.on_progress = stop_loading, .user = weight_bytes};
    pln_reranker *reranker;
    pln_status status = pln_reranker_load(device, path, &stopping, &reranker);
    pln_reranker_free(reranker);
    return status == PLN_ERROR_CANCELLED ? PLN_OK : status;
}

pln_status cli_check_encoder(pln_device *device, const char *path, uint64_t *weight_bytes) {
    if (cli_check_reranker(device, path, weight_bytes) == PLN_OK)
        return PLN_OK;
    return cli_check_embedder(device, path, NULL, weight_bytes);
}

pln_status cli_check_text(const char *path, cli_text_use use) {
    if (use == CLI_TOKENS_ONLY)
        return PLN_OK;
    pln_checkpoint *checkpoint = NULL;
    pln_tokenizer *tokenizer = NULL;
    pln_chat_template *chat = NULL;
    pln_status status =
        pln_checkpoint_open(path, &(pln_checkpoint_options){.no_weights = true}, &checkpoint);
    if (!status)
        status = pln_tokenizer_load(checkpoint, &tokenizer);
    if (!status && use == CLI_WITH_CHAT)
        status = pln_chat_template_load(checkpoint, tokenizer, &chat);
    pln_chat_template_free(chat);
    pln_tokenizer_free(tokenizer);
    pln_checkpoint_free(checkpoint);
    return status;
}

#include "engine/embed/encoder.h"

#include "engine/embed/batches.h"
#include "formats/checkpoint.h"
#include "models/families/table.h"
#include "support/try.h"
#include "text/tokenizer/tokenizer.h"

static pln_status check_options(const pln_embedder_options *options) {
    if (options->precision != PLN_FAST && options->precision != PLN_EXACT)
        return pln_fail(PLN_ERROR_ARGUMENT, "the precision is neither PLN_FAST nor PLN_EXACT");
    if ((unsigned)options->pooling > PLN_POOLING_SQRT_MEAN)
        return pln_fail(PLN_ERROR_ARGUMENT, "%d is no pln_pooling", (int)options->pooling);
    if ((unsigned)options->normalization > PLN_NORMALIZATION_OFF)
        return pln_fail(PLN_ERROR_ARGUMENT, "%d is no pln_normalization",
                        (int)options->normalization);
    if ((unsigned)options->long_texts > PLN_LONG_SPLIT)
        return pln_fail(PLN_ERROR_ARGUMENT, "%d is no pln_long_texts", (int)options->long_texts);
    if (options->max_tokens < 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "max_tokens is negative");
    return PLN_CHECK_TAIL(pln_embedder_options, options);
}

/* A classifier's inputs were never trained to be compared, so its vectors would only look right. */
static pln_status check_purpose(const pln_checkpoint *checkpoint, bool classifies,
                                bool has_pooling) {
    bool is_decoder = pln_family_of_config(pln_checkpoint_config_json(checkpoint)) != NULL;
    if (!pln_find_encoder_family(checkpoint) && (classifies || !is_decoder))
        return pln_refuse_as_encoder(checkpoint, classifies);
    if (classifies && !pln_find_classifier(checkpoint))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "the model has no classifier, so it is no reranker: use it to embed");
    if (!classifies && !has_pooling && pln_find_classifier(checkpoint))
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "the model ends in a classifier, as a reranker does, and is no embedder: "
                        "use it to rerank, or choose a pooling to leave the classifier out");
    return PLN_OK;
}

static pln_status plan_decoder(pln_encoder *encoder, const pln_checkpoint *checkpoint,
                               pln_device *device, int *longest) {
    pln_network *decoder = &encoder->decoder;
    encoder->weights = &decoder->weights;
    decoder->headless = true;
    PLN_TRY(pln_network_plan(decoder, checkpoint, device));
    encoder->vocabulary = decoder->vocabulary;
    encoder->hidden_size = decoder->hidden_size;
    *longest = decoder->default_context_length;
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++) {
        pln_cache_plan plan = decoder->caches[kind];
        plan.layout.dtype = encoder->compiling.precision == PLN_EXACT ? PLN_F32 : PLN_F16;
        if (plan.layers)
            PLN_TRY(kind == PLN_LAYER_RECURRENT
                        ? pln_cache_new_recurrent(device, &plan.state, &encoder->caches[kind])
                        : pln_cache_new(device, &plan.layout, &encoder->caches[kind]));
    }
    return PLN_OK;
}

static pln_status plan_encoder(pln_encoder *encoder, const pln_checkpoint *checkpoint,
                               pln_device *device, int *longest) {
    pln_encoder_network *network = &encoder->network;
    encoder->weights = &network->weights;
    pln_status status = pln_encoder_network_plan(network, pln_find_encoder_family(checkpoint),
                                                 checkpoint, device, encoder->classifies);
    PLN_TRY(pln_in_context(status, pln_checkpoint_path(checkpoint)));
    encoder->vocabulary = network->vocabulary;
    encoder->hidden_size = network->hidden_size;
    *longest = network->longest;
    return PLN_OK;
}

static pln_status choose_settings(pln_encoder *encoder, const pln_checkpoint *checkpoint,
                                  const pln_embedder_options *options, int longest) {
    pln_sentence_settings *settings = &encoder->settings;
    settings->pooling = encoder->classifies ? PLN_POOLING_FIRST : options->pooling;
    PLN_TRY(pln_sentence_read(checkpoint, settings));
    if (options->max_tokens > longest)
        return pln_fail(PLN_ERROR_LIMIT, "%d tokens a text were asked for, but the model takes %d",
                        options->max_tokens, longest);
    if (options->max_tokens)
        settings->max_tokens = options->max_tokens;
    if (settings->max_tokens > longest)
        settings->max_tokens = longest;
    if (!settings->pooling) {
        bool is_encoder = encoder->network.family != NULL;
        settings->pooling = is_encoder ? PLN_POOLING_MEAN : PLN_POOLING_LAST;
        if (options->on_warning)
            options->on_warning(options->user,
                                is_encoder
                                    ? "the checkpoint names no pooling, so the mean is used"
                                    : "the checkpoint names no pooling, so the last token is used");
    }
    return pln_check_room(encoder->weights->device, encoder->weights->device_bytes,
                          &encoder->on_host);
}

/* Ids can be embedded without a tokenizer, so a failure waits for whoever brings text. */
static pln_status load_tokenizer(pln_encoder *encoder, const pln_checkpoint *checkpoint) {
    pln_status status = pln_tokenizer_load(checkpoint, &encoder->tokenizer);
    if (!status && encoder->settings.lowercase)
        status = pln_tokenizer_lowercase_first(encoder->tokenizer);
    return pln_note_absence(&encoder->no_tokenizer, status);
}

static pln_status load(pln_encoder *encoder, const pln_checkpoint *checkpoint, pln_device *device,
                       const pln_embedder_options *options) {
    const char *path = pln_checkpoint_path(checkpoint);
    int longest = 0;
    PLN_TRY(pln_in_context(check_purpose(checkpoint, encoder->classifies, options->pooling), path));
    PLN_TRY(pln_find_encoder_family(checkpoint)
                ? plan_encoder(encoder, checkpoint, device, &longest)
                : plan_decoder(encoder, checkpoint, device, &longest));
    PLN_TRY(pln_in_context(choose_settings(encoder, checkpoint, options, longest), path));
    PLN_TRY(load_tokenizer(encoder, checkpoint));
    /* No warning of unused weights: a pooler or a head for training is usual. */
    pln_model_options loading = {.on_progress = options->on_progress, .user = options->user};
    return pln_weight_list_load(encoder->weights, &loading);
}

pln_status pln_encoder_load(pln_encoder *encoder, pln_device *device, const char *path,
                            const pln_embedder_options *options, bool classifies) {
    PLN_TRY(check_options(options));
    encoder->classifies = classifies;
    encoder->long_texts = options->long_texts;
    encoder->compiling =
        (pln_compile_options){.precision = options->precision, .no_fusion = options->no_fusion};
    pln_checkpoint *checkpoint = NULL;
    pln_checkpoint_options opening = {.on_warning = options->on_warning, .user = options->user};
    pln_status status = pln_checkpoint_open(path, &opening, &checkpoint);
    if (!status)
        status = load(encoder, checkpoint, device, options);
    pln_checkpoint_free(checkpoint);
    return status;
}

void pln_encoder_free(pln_encoder *encoder) {
    pln_drop_batches(encoder, 0);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pln_cache_free(encoder->caches[kind]);
    pln_tokenizer_free(encoder->tokenizer);
    pln_sentence_free(&encoder->settings);
    pln_encoder_network_free(&encoder->network);
    pln_network_free(&encoder->decoder);
}

#include "engine/run/context.h"

#include "engine/run/sequence.h"
#include "support/try.h"

#include <stdlib.h>

void pln_context_list_traits(const pln_context *context, uint64_t *values) {
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        values[kind] = context->store.pools[kind].page_bytes;
    values[PLN_LAYER_KINDS] = context->phases_agree;
}

static pln_status open_on_followers(pln_context *context) {
    uint64_t own[PLN_ANSWER_VALUES] = {0};
    pln_tally tally;
    pln_context_list_traits(context, own);
    context->mirrors = pln_mirrors_new(context->model->link);
    pln_status status = pln_announce(context->mirrors, (pln_command){.verb = PLN_OPEN},
                                     &context->options, sizeof context->options);
    PLN_TRY(pln_collect(context->mirrors, status, own, &tally));
    pln_store_link(&context->store, context->mirrors, tally.most);
    context->phases_agree = tally.least[PLN_LAYER_KINDS];
    return PLN_OK;
}

static pln_status open_context(pln_context *context, const pln_context_options *options) {
    const pln_model *model = context->model;
    pln_device_info info;
    PLN_TRY(
        pln_context_resolve_options(options, &model->network, model->on_host, &context->options));
    PLN_TRY(pln_device_describe(model->device, &info));
    PLN_TRY(pln_batch_reserve(context, 1));
    context->pace.on_host = model->on_host;
    context->phases_agree = info.phases_agree;
    context->budget.limit = context->options.memory_limit;
    PLN_TRY(pln_store_open(&context->store, model->device, &model->network, &context->options,
                           &context->budget));
    return open_on_followers(context);
}

pln_status pln_context_new(pln_model *model, const pln_context_options *options,
                           pln_context **context) {
    PLN_REQUIRE(context);
    *context = NULL;
    PLN_REQUIRE(model);
    if (model->link && model->link->rank)
        return pln_fail(PLN_ERROR_ARGUMENT, "only rank 0 has contexts: call pln_model_follow here");
    return pln_context_open(model, options, context);
}

pln_status pln_context_open(pln_model *model, const pln_context_options *options,
                            pln_context **context) {
    pln_context *made = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    made->owners = 1;
    made->model = model;
    atomic_fetch_add(&model->owners, 1);
    atomic_init(&made->cancelled, false);
    pln_status status = open_context(made, options);
    if (status)
        pln_context_free(made);
    else
        *context = made;
    return status;
}

void pln_context_free(pln_context *context) {
    if (!context || --context->owners)
        return;
    if (context->last_draft)
        pln_sequence_destroy(context->last_draft);
    pln_stages_release(context);
    pln_dismiss(context->mirrors, PLN_CLOSE);
    pln_tower_release(context);
    pln_store_close(&context->store);
    pln_batch_free(&context->batches[0]);
    pln_batch_free(&context->batches[1]);
    pln_model_free(context->model);
    free(context);
}

pln_status pln_context_image_tokens(const pln_context *context, const pln_image *image,
                                    size_t *count) {
    PLN_REQUIRE(count);
    *count = 0;
    PLN_REQUIRE(context);
    PLN_REQUIRE(image);
    pln_status status = pln_model_check_vision(context->model);
    if (!status)
        *count = pln_grid_tokens(pln_tower_measure(context, image));
    return status;
}

void pln_context_cancel(pln_context *context, bool cancel) {
    if (context)
        atomic_store(&context->cancelled, cancel);
}

pln_status pln_context_program(pln_context *context, pln_phase phase, pln_program **program) {
    PLN_REQUIRE(program);
    *program = NULL;
    PLN_REQUIRE(context);
    if (context->mirrors.link)
        return pln_fail(PLN_ERROR_UNSUPPORTED,
                        "a split model's programs cannot be run one rank at a time");
    const pln_stage *stage = context->stages.latest;
    while (stage && !(stage->key.body_rows && stage->key.phase == phase && !stage->key.draft))
        stage = stage->next;
    if (!stage)
        return pln_fail(PLN_ERROR_ARGUMENT, "the context has run no %s yet",
                        phase == PLN_DECODE ? "decode step" : "prompt");
    *program = stage->program;
    return PLN_OK;
}

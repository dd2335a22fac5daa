#include "engine/context.h"

#include <stdlib.h>

enum { HOST_CHUNK = 256, GPU_CHUNK = 2048, MAX_CHUNK = 1 << 16, USUAL_SNAPSHOTS = 4 };

static pln_status resolve_cache_options(const pln_network *network, pln_context_options *options) {
    if (!options->kv_bits)
        options->kv_bits = 16;
    if (options->kv_bits != 16 && options->kv_bits != 8 && options->kv_bits != 4)
        return pln_fail(PLN_ERROR_ARGUMENT, "kv_bits is %d, and must be 16, 8 or 4",
                        options->kv_bits);
    for (int kind = 0; kind < PLN_LAYER_RECURRENT && options->kv_bits < 16; kind++)
        if (network->caches[kind].layout.head_size % 16)
            return pln_fail(PLN_ERROR_UNSUPPORTED,
                            "a quantised cache needs a head size that is a multiple of 16, not %d",
                            network->caches[kind].layout.head_size);
    if (options->snapshots > PLN_MAX_SNAPSHOTS)
        return pln_fail(PLN_ERROR_ARGUMENT, "snapshots is %d, and must be at most %d",
                        options->snapshots, PLN_MAX_SNAPSHOTS);
    bool forgets =
        network->caches[PLN_LAYER_RECURRENT].layers ||
        (network->caches[PLN_LAYER_SLIDING].layers &&
         network->caches[PLN_LAYER_SLIDING].window < options->context_length - PLN_WINDOW_SLACK);
    if (!forgets || options->snapshots < 0)
        options->snapshots = 0;
    else if (!options->snapshots)
        options->snapshots = USUAL_SNAPSHOTS;
    return PLN_OK;
}

pln_status pln_context_resolve_options(const pln_context_options *given, const pln_network *network,
                                       bool on_host, pln_context_options *options) {
    *options = given ? *given : (pln_context_options){0};
    int longest = network->context_length;
    if (options->precision != PLN_FAST && options->precision != PLN_EXACT)
        return pln_fail(PLN_ERROR_ARGUMENT, "the precision is neither PLN_FAST nor PLN_EXACT");
    if (options->chunk < 0 || options->chunk > MAX_CHUNK)
        return pln_fail(PLN_ERROR_ARGUMENT, "the chunk is %d tokens, and must be from 1 to %d",
                        options->chunk, MAX_CHUNK);
    if (options->context_length < 0 || options->context_length > longest)
        return pln_fail(options->context_length < 0 ? PLN_ERROR_ARGUMENT : PLN_ERROR_LIMIT,
                        "a context of %d tokens was asked for, but the model takes from 1 to %d",
                        options->context_length, longest);
    if (options->image_tokens < 0)
        return pln_fail(PLN_ERROR_ARGUMENT, "image_tokens is %d, and must not be negative",
                        options->image_tokens);
    if (!options->context_length)
        options->context_length = network->default_context_length;
    if (!options->chunk)
        options->chunk = on_host ? HOST_CHUNK : GPU_CHUNK;
    if (options->chunk > options->context_length)
        options->chunk = options->context_length;
    pln_status status = resolve_cache_options(network, options);
    return status ? status : PLN_CHECK_TAIL(pln_context_options, options);
}

pln_status pln_context_new(pln_model *model, const pln_context_options *options,
                           pln_context **context) {
    PLN_REQUIRE(context);
    *context = NULL;
    PLN_REQUIRE(model);
    pln_context *made = calloc(1, sizeof *made);
    if (!made)
        return pln_out_of_memory();
    made->owners = 1;
    made->model = model;
    atomic_fetch_add(&model->owners, 1);
    atomic_init(&made->cancelled, false);
    pln_status status =
        pln_context_resolve_options(options, &model->network, model->on_host, &made->options);
    for (int kind = 0; kind < PLN_LAYER_KINDS && !status; kind++)
        status = pln_cache_for(model->device, &model->network, &made->options, kind,
                               &made->pools[kind].cache);
    if (status)
        pln_context_free(made);
    else
        *context = made;
    return status;
}

void pln_context_free(pln_context *context) {
    if (!context || --context->owners)
        return;
    for (int kind = 0; kind < PLN_STAGE_KINDS; kind++)
        for (int i = 0; i < PLN_KEPT_STAGES; i++)
            pln_stage_free(context->stages[kind][i]);
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        pln_page_pool_free(&context->pools[kind]);
    pln_tower_release(&context->tower);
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

pln_status pln_context_check_cancelled(pln_context *context) {
    return atomic_exchange(&context->cancelled, false) ? pln_fail(PLN_ERROR_CANCELLED, "cancelled")
                                                       : PLN_OK;
}

pln_status pln_context_program(pln_context *context, pln_phase phase, pln_program **program) {
    PLN_REQUIRE(program);
    *program = NULL;
    PLN_REQUIRE(context);
    bool decode = phase == PLN_DECODE;
    const pln_stage *latest = context->stages[decode ? PLN_STAGE_STEP : PLN_STAGE_PROMPT][0];
    if (!latest)
        return pln_fail(PLN_ERROR_ARGUMENT, "the context has run no %s yet",
                        decode ? "decode step" : "prompt");
    *program = latest->program;
    return PLN_OK;
}

uint64_t pln_context_used_bytes(const pln_context *context) {
    uint64_t used = context->tower.device_bytes;
    for (int kind = 0; kind < PLN_LAYER_KINDS; kind++)
        used += context->pools[kind].count * pln_cache_page_bytes(context->pools[kind].cache);
    for (int kind = 0; kind < PLN_STAGE_KINDS; kind++)
        for (int i = 0; i < PLN_KEPT_STAGES && context->stages[kind][i]; i++)
            used += context->stages[kind][i]->device_bytes;
    return used;
}

pln_status pln_context_check_limit(const pln_context *context, uint64_t extra) {
    uint64_t limit = context->options.memory_limit;
    if (!limit)
        return PLN_OK;
    uint64_t needed = extra + pln_context_used_bytes(context);
    if (needed <= limit)
        return PLN_OK;
    return pln_fail(PLN_ERROR_LIMIT, "the context needs %llu bytes, but its memory limit is %llu",
                    (unsigned long long)needed, (unsigned long long)limit);
}

static bool drop_stages(pln_stage **kept, int first) {
    bool any = kept[first] != NULL;
    for (int i = first; i < PLN_KEPT_STAGES; i++) {
        pln_stage_free(kept[i]);
        kept[i] = NULL;
    }
    return any;
}

bool pln_context_drop_idle_stages(pln_context *context) {
    bool any = context->tower.device_bytes > 0;
    pln_tower_release(&context->tower);
    for (int kind = 0; kind < PLN_STAGE_KINDS; kind++)
        any |= drop_stages(context->stages[kind], 1);
    return any;
}

static pln_status compile_within_limit(pln_context *context, pln_stage_key key, pln_stage **stage) {
    pln_status status = pln_stage_new(context, key, stage);
    if (status)
        return status;
    status = pln_context_check_limit(context, (*stage)->device_bytes);
    if (status) {
        pln_stage_free(*stage);
        *stage = NULL;
    }
    return status;
}

static pln_status compile_making_room(pln_context *context, pln_stage_key key, pln_stage **stage) {
    drop_stages(context->stages[key.kind], PLN_KEPT_STAGES - 1);
    pln_status status = compile_within_limit(context, key, stage);
    if (status != PLN_ERROR_MEMORY && status != PLN_ERROR_LIMIT)
        return status;
    bool freed = drop_stages(context->stages[key.kind], 0);
    freed |= pln_context_drop_idle_stages(context);
    return freed ? compile_within_limit(context, key, stage) : status;
}

static bool same_key(pln_stage_key a, pln_stage_key b) {
    return a.phase == b.phase && a.rows == b.rows && a.history == b.history && a.images == b.images;
}

pln_status pln_context_stage(pln_context *context, pln_stage_key key, pln_stage **stage) {
    pln_stage **kept = context->stages[key.kind];
    int place = 0;
    while (place < PLN_KEPT_STAGES && !(kept[place] && same_key(kept[place]->key, key)))
        place++;
    if (place < PLN_KEPT_STAGES) {
        *stage = kept[place];
    } else {
        pln_status status = compile_making_room(context, key, stage);
        if (status)
            return status;
        place = PLN_KEPT_STAGES - 1;
    }
    for (; place > 0; place--)
        kept[place] = kept[place - 1];
    kept[0] = *stage;
    pln_stage_clear(*stage);
    return PLN_OK;
}

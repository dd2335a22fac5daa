/* Checking a context's options, which estimates need without making one. */
#include "engine/run/context.h"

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

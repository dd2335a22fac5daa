/* Argmax, sampling, log-probabilities, top-k, routing and the repeat penalty. */
#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/select/adjust.comp"
#include "backends/vulkan/select/penalize.comp"
#include "backends/vulkan/select/selection_arguments.h"
#include "ops/logits.h"

enum { MAX_LISTED = 1024 }; /* top_k ranks a row this short directly */

_Static_assert((int)PLN_MAX_EXPERTS <= (int)MAX_LISTED, "routing sees every expert");
_Static_assert(PLN_SAMPLE_TEMPERATURE == 0 && PLN_SAMPLE_TOP_K == 1 && PLN_SAMPLE_TOP_P == 2 &&
                   PLN_SAMPLE_MIN_P == 3 && PLN_SAMPLE_DRAW == 4 && PLN_SAMPLE_COLUMNS == 8,
               "sample.comp knows the settings by number");
_Static_assert(PLN_SAMPLE_REPEAT_PENALTY == 5 && PLN_SAMPLE_PRESENCE_PENALTY == 6 &&
                   PLN_SAMPLE_FREQUENCY_PENALTY == 7 && PLN_LIST_SEEN == 0 &&
                   PLN_LIST_COUNTED == 1 && PLN_LIST_BIASES == 2 && PLN_LIST_MASK == 3,
               "and adjust.comp the penalties and the lists");

static pln_vk_selection_arguments arguments_of(pln_vk_dispatch *d, const pln_buffer *x) {
    int64_t columns = pln_shape_columns(&x->shape);
    d->workgroups = pln_shape_rows(&x->shape);
    return (pln_vk_selection_arguments){.x = pln_vk_fixed(d, PLN_VK_X, pln_vk_rows_of(x)),
                                        .rows = (uint32_t)d->workgroups,
                                        .columns = (uint32_t)columns,
                                        .chunks =
                                            (uint32_t)pln_ceil_div(columns, PLN_VK_RANKING_CHUNK)};
}

static void find_maxima(pln_vk_recorder *r, pln_vk_dispatch *next, pln_vk_selection_arguments *a) {
    int64_t chunks = (int64_t)a->rows * a->chunks;
    pln_vk_dispatch d = *next;
    d.shader = "chunk_maxima";
    d.workgroups = pln_vk_workgroups_for(8 * chunks);
    a->maxima = pln_vk_take_scratch(r, (size_t)chunks * sizeof(uint64_t));
    pln_vk_emit(r, &d, a, sizeof *a);
    pln_vk_then(r);
    pln_vk_fix(next, PLN_VK_COLUMNS, a->chunks);
}

static void adjust(pln_vk_recorder *r, const pln_buffer *const *in, pln_vk_selection_arguments *s) {
    const pln_buffer *latest = in[PLN_SAMPLE_LATEST];
    pln_vk_dispatch d = {.shader = "adjust",
                         .workgroups = s->rows * pln_ceil_div(s->columns, PLN_VK_ADJUST_SPAN)};
    s->is_adjusted = pln_vk_take_scratch(r, s->rows * sizeof(int32_t));
    s->adjusted = pln_vk_take_scratch(r, s->rows * sizeof(float) * s->columns);
    pln_vk_adjust_arguments a = {.logits = pln_vk_fixed(&d, PLN_VK_X, s->x),
                                 .settings = s->settings,
                                 .ranges = pln_vk_address(in[PLN_SAMPLE_RANGES]),
                                 .latest = pln_vk_address(latest),
                                 .biases = pln_vk_address(in[PLN_SAMPLE_BIASES]),
                                 .is_adjusted = s->is_adjusted,
                                 .adjusted = s->adjusted,
                                 .vocabulary = s->columns,
                                 .latest_count = latest ? (uint32_t)latest->shape.dims[1] : 0};
    for (int list = 0; list < PLN_LISTS; list++) {
        a.arrays[list] = pln_vk_address(pln_list_array(in, list));
        a.array_sizes[list] = (uint32_t)pln_list_room(in, list);
    }
    pln_vk_emit(r, &d, &a, sizeof a);
    pln_vk_then(r);
}

static void tally(pln_vk_recorder *r, pln_vk_dispatch d, const pln_vk_selection_arguments *a) {
    d.shader = "tally";
    d.workgroups = a->rows * pln_ceil_div(a->columns, PLN_VK_TALLY_SPAN);
    pln_vk_emit(r, &d, a, sizeof *a);
    pln_vk_then(r);
}

static void lower_sample(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_vk_dispatch d = {.shader = "sample"};
    pln_vk_selection_arguments a = arguments_of(&d, call->inputs[0]);
    a.settings = pln_vk_address(call->inputs[1]);
    a.indices = call->outputs[0]->address;
    a.failed = pln_vk_address(call->outputs[1]);
    if (pln_may_adjust(call))
        adjust(r, call->inputs, &a);
    if (call->inputs[1]) {
        size_t spans = a.rows * (size_t)pln_ceil_div(a.columns, PLN_VK_TALLY_SPAN);
        a.tallies = pln_vk_take_scratch(r, sizeof(uint64_t) * (PLN_VK_BUCKETS + 1) * a.rows);
        a.sorted = pln_vk_take_scratch(r, sizeof(uint16_t) * PLN_VK_SORTED_SPAN * spans);
    }
    find_maxima(r, &d, &a);
    if (call->inputs[1])
        tally(r, d, &a);
    pln_vk_emit(r, &d, &a, sizeof a);
}

static void lower_log_probabilities(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_vk_dispatch d = {.shader = "log_probabilities"};
    pln_vk_selection_arguments a = arguments_of(&d, call->inputs[0]);
    a.tokens = call->inputs[1]->address;
    a.counts = call->inputs[2]->address;
    a.values = pln_vk_array_of(call->outputs[0], 1);
    a.indices = call->outputs[1]->address;
    a.k = (uint32_t)pln_shape_columns(&call->outputs[1]->shape);
    find_maxima(r, &d, &a);
    pln_vk_emit(r, &d, &a, sizeof a);
}

static void lower_top_k(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_vk_dispatch d = {.shader = "top_k"};
    pln_vk_selection_arguments a = arguments_of(&d, call->inputs[0]);
    a.values = pln_vk_array_of(call->outputs[0], 1);
    a.values.form = pln_vk_raw_form(a.values.form);
    a.indices = call->outputs[1]->address;
    a.k = (uint32_t)pln_shape_columns(&call->outputs[0]->shape);
    a.routes = call->op == PLN_OP_ROUTE;
    const pln_routing *routing = &call->params.routing;
    a.renormalizes = routing->renormalize, a.has_sigmoid = routing->sigmoid;
    a.groups = (uint32_t)routing->groups, a.groups_used = (uint32_t)routing->groups_used;
    a.scale = routing->scale;
    a.bias = pln_vk_address(call->inputs[1]);
    if (a.columns > MAX_LISTED)
        find_maxima(r, &d, &a);
    pln_vk_fix(&d, PLN_VK_MODE, a.routes);
    pln_vk_emit(r, &d, &a, sizeof a);
}

static void lower_penalize(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_buffer *const *in = kernel->main.inputs;
    const int64_t *sizes = in[0]->shape.dims;
    pln_vk_dispatch d = {.shader = "penalize",
                         .workgroups = sizes[0] * pln_ceil_div(sizes[1], PLN_VK_PENALIZE_SPAN)};
    pln_vk_penalize_arguments a = {
        .logits = pln_vk_fixed(&d, PLN_VK_X, pln_vk_array_of(in[0], 1)),
        .result = pln_vk_array_of(kernel->main.outputs[0], 1),
        .tokens = in[1]->address,
        .penalties = in[2]->address,
        .vocabulary = (uint32_t)sizes[1],
        .token_count = (uint32_t)in[1]->shape.dims[1],
    };
    pln_vk_emit(r, &d, &a, sizeof a);
}

const pln_vk_op pln_vk_selection_ops[] = {
    {PLN_OP_ROUTE, lower_top_k},
    {PLN_OP_ARGMAX, lower_sample},
    {PLN_OP_TOP_K, lower_top_k},
    {PLN_OP_PENALIZE, lower_penalize},
    {PLN_OP_SAMPLE, lower_sample},
    {PLN_OP_LOG_PROBABILITIES, lower_log_probabilities},
    {0},
};

/* The causal convolution and the gated delta rule. */
#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/recurrent/recurrent_arguments.h"

/* In a prompt few rows start a run, so a workgroup looks through many. */
enum { PREFILL_SPAN = 32, DELTA_THREADS = 128, DELTA_TILE = 16 };
/* Few rows are likely to be steps, which share no inputs and are fastest with the most threads. */
enum { CONV_TILE = 8, FEW_ROWS = 64 };

static pln_vk_slots slots_of(const pln_kernel *kernel, const pln_buffer *slots,
                             const pln_buffer *positions) {
    return (pln_vk_slots){pln_vk_layer_of(&kernel->main), slots->address, positions->address,
                          .rows = (uint32_t)pln_shape_elements(&slots->shape)};
}

/* Arrays of one column ask for one element at a time. The weights always do, since a quad of them
 * is not adjacent. */
void pln_vk_lower_conv(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_conv_kernel *conv = &kernel->conv;
    const pln_recurrent_layout *layout = &kernel->main.params.cache->recurrent;
    int64_t rows = pln_shape_elements(&conv->slots->shape);
    bool is_tiled = rows > FEW_ROWS;
    int64_t columns = is_tiled ? layout->channels : 1;
    int64_t threads = is_tiled ? pln_ceil_div(rows, CONV_TILE) * pln_ceil_div(columns, 4)
                               : rows * layout->channels;
    pln_vk_dispatch d = {.shader = "conv",
                         .tile = is_tiled ? CONV_TILE : 1,
                         .workgroups = pln_vk_workgroups_for(threads)};
    pln_vk_conv_arguments a = {
        .slots = slots_of(kernel, conv->slots, conv->positions),
        .x = pln_vk_fixed(&d, PLN_VK_X, pln_vk_array_of(conv->x, columns)),
        .weight = pln_vk_fixed(&d, PLN_VK_Y, pln_vk_array_of(conv->weight, 1)),
        .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, pln_vk_array_of(conv->output, columns)),
        .epilogue = pln_vk_epilogue_of(&d, &conv->epilogue, 2, columns),
        .channels = (uint32_t)layout->channels,
        .taps = (uint32_t)layout->taps,
    };
    pln_vk_fix(&d, PLN_VK_RANK, a.taps);
    pln_vk_emit(r, &d, &a, sizeof a);
}

static pln_vk_delta_heads heads_of(pln_vk_dispatch *d, int trait, const pln_delta_heads *heads,
                                   int size) {
    pln_access rows = {heads->source, heads->offset, {heads->pitch, 1}};
    pln_vk_access access = pln_vk_access_of(&rows, 2, 1, size);
    pln_vk_delta_heads result = {
        .source = pln_vk_fixed(d, trait, (pln_vk_array){access.address, access.form, 0}),
        .pitch = (uint32_t)heads->pitch,
        .scale = heads->scale};
    if (trait == PLN_VK_X)
        result.norm = pln_vk_norm_of(d, &heads->norm);
    return result;
}

void pln_vk_lower_delta(pln_vk_recorder *r, const pln_kernel *kernel) {
    const pln_delta_kernel *delta = &kernel->delta;
    const pln_recurrent_layout *layout = &kernel->main.params.cache->recurrent;
    pln_vk_dispatch d = {.shader = "delta", .threads = DELTA_THREADS};
    pln_vk_delta_arguments a = {
        .slots = slots_of(kernel, delta->slots, delta->positions),
        .q = heads_of(&d, PLN_VK_X, &delta->q, layout->key_size),
        .k = heads_of(&d, PLN_VK_X, &delta->k, layout->key_size),
        .v = heads_of(&d, PLN_VK_Y, &delta->v, 1),
        .log_decay = pln_vk_fixed(&d, PLN_VK_Z, pln_vk_array_of(delta->log_decay, 1)),
        .beta = pln_vk_fixed(&d, PLN_VK_Z, pln_vk_array_of(delta->beta, 1)),
        .result = pln_vk_fixed(&d, PLN_VK_OUTPUT, pln_vk_array_of(delta->output, 1)),
        .heads = (uint32_t)layout->heads,
        .key_heads = (uint32_t)delta->key_heads,
        .key_size = (uint32_t)layout->key_size,
        .value_size = (uint32_t)layout->value_size,
        .span = kernel->phase == PLN_DECODE ? 1 : PREFILL_SPAN,
        .has_tiled_heads = kernel->main.params.tiled_heads,
    };
    uint32_t clusters = DELTA_THREADS / pln_vk_row_cluster(a.key_size);
    d.tile = kernel->phase == PLN_DECODE ? 1 : pln_min(clusters, DELTA_TILE);
    d.workgroups =
        pln_ceil_div(a.slots.rows, a.span) * a.heads * pln_ceil_div(a.value_size, clusters);
    pln_vk_fix(&d, PLN_VK_COLUMNS, a.key_size);
    pln_vk_emit(r, &d, &a, sizeof a);
}

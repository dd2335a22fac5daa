/* How much of a cache a kernel moves, which depends on where its rows stand. */
#include <stdlib.h>

#include "common/arithmetic.h"
#include "runtime/program.h"

/* Where each row stands. Adjacent rows of one owner, a sequence or a slot, are a run. */
typedef struct places {
    const int32_t *owners, *positions;
    int64_t rows;
} places;

static bool is_padding(places at, int64_t row) {
    return (at.owners[row] | at.positions[row]) < 0;
}

static bool continues_run(places at, int64_t row) {
    return row > 0 && !is_padding(at, row - 1) && at.owners[row] == at.owners[row - 1] &&
           at.positions[row] - 1 == at.positions[row - 1];
}

/* A run's keys and values count once, however many of its rows see them. */
static uint64_t attention_bytes(const pln_kernel *kernel, places at) {
    const pln_params *params = &kernel->main.params;
    uint64_t positions = 0;
    for (int64_t row = 0; row < at.rows; row++) {
        int64_t seen = (int64_t)at.positions[row] + 1;
        if (kernel->main.op != PLN_OP_CACHE_ATTENTION || continues_run(at, row))
            seen = 1;
        if (!is_padding(at, row))
            positions += (uint64_t)(params->window > 0 ? pln_min(seen, params->window) : seen);
    }
    const pln_cache *cache = params->cache;
    return positions * cache->page_bytes / ((uint64_t)cache->layout.layers * PLN_PAGE_TOKENS);
}

/* A run writes its state, having read it unless it starts a sequence. */
static uint64_t recurrent_bytes(const pln_kernel *kernel, places at) {
    const pln_recurrent_layout *layout = &kernel->main.params.cache->recurrent;
    int64_t floats = kernel->kind == PLN_KERNEL_CONV ? pln_conv_state_floats(layout)
                                                     : pln_delta_state_floats(layout);
    uint64_t states = 0;
    for (int64_t row = 0; row < at.rows; row++) {
        if (!is_padding(at, row) && !continues_run(at, row))
            states += at.positions[row] ? 2 : 1;
    }
    return states * (uint64_t)floats * sizeof(float);
}

pln_status pln_count_cache_bytes(const pln_kernel *kernel, uint64_t *bytes) {
    const pln_buffer *owners = NULL, *positions = NULL;
    if (kernel->kind == PLN_KERNEL_HEADS)
        owners = kernel->heads.sequences, positions = kernel->heads.positions;
    else if (kernel->kind == PLN_KERNEL_CONV)
        owners = kernel->conv.slots, positions = kernel->conv.positions;
    else if (kernel->kind == PLN_KERNEL_DELTA)
        owners = kernel->delta.slots, positions = kernel->delta.positions;
    *bytes = 0;
    if (!owners || !pln_storage_of(owners)->tensor || !pln_storage_of(positions)->tensor)
        return PLN_OK; /* the arena no longer holds them */

    int64_t rows = pln_shape_elements(&owners->shape);
    size_t size = (size_t)rows * sizeof(int32_t);
    int32_t *both = malloc(2 * size);
    if (!both)
        return pln_fail_host_memory("program_profile");
    pln_status status = pln_tensor_read(pln_storage_of(owners)->tensor, both, size);
    if (status == PLN_OK)
        status = pln_tensor_read(pln_storage_of(positions)->tensor, both + rows, size);
    places at = {both, both + rows, rows};
    if (status == PLN_OK)
        *bytes = kernel->kind == PLN_KERNEL_HEADS ? attention_bytes(kernel, at)
                                                  : recurrent_bytes(kernel, at);
    free(both);
    return status;
}

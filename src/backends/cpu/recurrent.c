/* The convolution and the gated delta rule. A run is the neighbouring rows of one slot. A task
 * takes some channels, or one head, token by token through each run that starts in its row tile. */
#include <math.h>
#include <string.h>

#include "backends/cpu/device/block.h"
#include "backends/cpu/device/cache.h"
#include "core/half.h"

enum { PREFILL_TASK_ROWS = 64, CONV_CHANNELS = 256, DELTA_ROWS = 16 };

typedef struct run {
    int64_t first, end;
    float *state;  /* this layer's; NULL for padding, and after a fault */
    bool is_fresh; /* the state starts from zeros */
} run;

/* `lane` says which channels, or which head. */
typedef void (*run_function)(const pln_work *work, pln_worker *worker, const run *r, int64_t lane);

static int64_t task_rows(const pln_work *work) {
    return work->kernel->phase == PLN_DECODE ? 1 : PREFILL_TASK_ROWS;
}

static bool continues_run(const int32_t *slots, const int32_t *positions, int64_t row) {
    return row > 0 && slots[row] >= 0 && slots[row] == slots[row - 1] && positions[row] >= 0 &&
           positions[row - 1] >= 0;
}

static void take_runs(const pln_work *work, pln_worker *worker, int64_t task,
                      const pln_buffer *slot_buffer, const pln_buffer *position_buffer,
                      run_function take) {
    const pln_params *params = &work->kernel->main.params;
    const int32_t *slots = pln_i32s(slot_buffer), *positions = pln_i32s(position_buffer);
    int64_t rows = slot_buffer->shape.dims[0], row_tiles = pln_ceil_div(rows, task_rows(work));
    int64_t first = task % row_tiles * task_rows(work);
    for (int64_t row = first; row < pln_min(rows, first + task_rows(work)); row++) {
        if (continues_run(slots, positions, row))
            continue;
        run r = {.first = row, .end = row + 1, .is_fresh = positions[row] == 0};
        while (r.end < rows && continues_run(slots, positions, r.end))
            r.end++;
        if (slots[row] >= 0 && positions[row] >= 0 &&
            pln_worker_check(worker, PLN_FAULT_SLOT, slots[row], params->cache->pages))
            r.state = pln_cpu_cache_state(params->cache, slots[row], params->layer);
        take(work, worker, &r, task / row_tiles);
    }
}

static pln_cpu_stage stage_of(const pln_work *work,
                              void (*task)(const void *, pln_worker *, int64_t),
                              const pln_buffer *slots, int64_t lanes) {
    return (pln_cpu_stage){.run = task,
                           .tasks = lanes * pln_ceil_div(slots->shape.dims[0], task_rows(work))};
}

/* Some channels' weights, and their last few rows of input: row i is at i % taps. */
typedef struct conv_window {
    _Alignas(64) float weights[PLN_MAX_TAPS][CONV_CHANNELS];
    float inputs[PLN_MAX_TAPS][CONV_CHANNELS];
} conv_window;

static void sum_taps(const pln_isa *isa, const conv_window *window, int taps, int64_t oldest,
                     const pln_block *sums) {
    _Alignas(64) float term[CONV_CHANNELS];
    for (int tap = 0; tap < taps; tap++) {
        isa->apply(PLN_OP_MUL, tap == 0 ? sums->values : term, window->weights[tap],
                   window->inputs[(oldest + tap) % taps], 0, sums->stride);
        if (tap > 0)
            isa->apply(PLN_OP_ADD, sums->values, sums->values, term, 0, sums->stride);
    }
}

static void convolve_run(const pln_work *work, pln_worker *worker, const run *r, int64_t lane) {
    (void)worker;
    const pln_conv_kernel *kernel = &work->kernel->conv;
    const pln_recurrent_layout *layout = &work->kernel->main.params.cache->recurrent;
    int taps = layout->taps;
    int64_t channels = layout->channels, column = lane * CONV_CHANNELS;
    _Alignas(64) float sums[CONV_CHANNELS];
    pln_block block = pln_row_block(sums, pln_min(CONV_CHANNELS, channels - column));
    size_t bytes = (size_t)block.stride * sizeof(float);
    float *state = r->state ? r->state + column * (taps - 1) : NULL;

    conv_window window;
    pln_load_window(
        work->isa,
        (pln_window){kernel->weight->dtype, pln_element_at(kernel->weight, column * taps), 1, taps},
        &(pln_block){window.weights[0], taps, block.columns, CONV_CHANNELS});
    for (int i = 0; i < taps - 1; i++) {
        if (state && !r->is_fresh)
            memcpy(window.inputs[i], state + i * block.stride, bytes);
        else
            memset(window.inputs[i], 0, bytes);
    }
    for (int64_t row = r->first; row < r->end; row++) {
        int64_t oldest = row - r->first;
        pln_load_run(work->isa, kernel->x, row * channels + column, block.columns,
                     window.inputs[(oldest + taps - 1) % taps]);
        if (state)
            sum_taps(work->isa, &window, taps, oldest, &block);
        else
            memset(sums, 0, bytes);
        work->isa->round(kernel->x->dtype, sums, block.stride);
        pln_finish_block(work->isa, &kernel->epilogue, kernel->output, row, column, &block);
    }
    for (int i = 0; state && i < taps - 1; i++)
        memcpy(state + i * block.stride, window.inputs[(r->end - r->first + i) % taps], bytes);
}

static void convolve(const void *context, pln_worker *worker, int64_t task) {
    const pln_conv_kernel *kernel = &((const pln_work *)context)->kernel->conv;
    take_runs(context, worker, task, kernel->slots, kernel->positions, convolve_run);
}

void pln_schedule_conv(pln_work *work) {
    int64_t channels = work->kernel->main.params.cache->recurrent.channels;
    work->stages[0] =
        stage_of(work, convolve, work->kernel->conv.slots, pln_ceil_div(channels, CONV_CHANNELS));
}

static void load_head(const pln_isa *isa, const pln_delta_heads *heads, int64_t row, int64_t head,
                      int64_t size, float *values) {
    pln_load_run(isa, heads->source, heads->offset + row * heads->pitch + head * size, size,
                 values);
    pln_normalize(isa, &heads->norm, heads->source->dtype, 0, values, size);
    if (heads->scale != 1) {
        isa->apply(PLN_OP_SCALE, values, values, NULL, heads->scale, size);
        isa->round(heads->source->dtype, values, size);
    }
}

static void load_token(const pln_work *work, int64_t row, int64_t head, pln_delta_token *token) {
    const pln_delta_kernel *kernel = &work->kernel->delta;
    const pln_params *params = &work->kernel->main.params;
    const pln_recurrent_layout *layout = &params->cache->recurrent;
    int64_t key_head =
        params->tiled_heads ? head % kernel->key_heads : head / (layout->heads / kernel->key_heads);
    load_head(work->isa, &kernel->q, row, key_head, layout->key_size, token->q);
    load_head(work->isa, &kernel->k, row, key_head, layout->key_size, token->k);
    memset(token->v, 0,
           (size_t)pln_round_up(layout->value_size, PLN_STATE_COLUMNS) * sizeof(float));
    load_head(work->isa, &kernel->v, row, head, layout->value_size, token->v);
    int64_t at = row * layout->heads + head;
    token->decay = expf(pln_load(kernel->log_decay->dtype, pln_buffer_data(kernel->log_decay), at));
    token->beta = pln_load(kernel->beta->dtype, pln_buffer_data(kernel->beta), at);
}

/* A few tokens go through one panel of the state at a time, which then stays in the cache. */
static void advance_run(const pln_work *work, pln_worker *worker, const run *r, int64_t head) {
    const pln_recurrent_layout *layout = &work->kernel->main.params.cache->recurrent;
    int64_t size = layout->value_size, floats = pln_head_state_floats(layout);
    float *state = r->state ? r->state + pln_conv_floats(layout) + head * floats : NULL;
    if (state && r->is_fresh)
        memset(state, 0, (size_t)floats * sizeof(float));
    pln_delta_token *tokens = pln_worker_scratch(work, worker);
    for (int64_t row = r->first; row < r->end; row += DELTA_ROWS) {
        int64_t count = pln_min(DELTA_ROWS, r->end - row);
        for (int64_t i = 0; i < count; i++) {
            if (state)
                load_token(work, row + i, head, &tokens[i]);
            else
                memset(tokens[i].v, 0, sizeof tokens[i].v);
        }
        for (int64_t column = 0; state && column < size; column += PLN_STATE_COLUMNS)
            work->isa->advance_state(state + column * layout->key_size, layout->key_size, column,
                                     tokens, count);
        for (int64_t i = 0; i < count; i++)
            pln_store_run(work->isa, work->kernel->delta.output,
                          ((row + i) * layout->heads + head) * size, size, tokens[i].v);
    }
}

static void advance(const void *context, pln_worker *worker, int64_t task) {
    const pln_delta_kernel *kernel = &((const pln_work *)context)->kernel->delta;
    take_runs(context, worker, task, kernel->slots, kernel->positions, advance_run);
}

void pln_schedule_delta(pln_work *work) {
    work->worker_bytes = DELTA_ROWS * sizeof(pln_delta_token);
    work->stages[0] = stage_of(work, advance, work->kernel->delta.slots,
                               work->kernel->main.params.cache->recurrent.heads);
}

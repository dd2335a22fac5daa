/* The bilinear resize. A task is a few output pixels, each a weighted sum of source pixels. */
#include "backends/cpu/device/chain.h"
#include "ops/tent.h"

/* Leaves out the sources of no weight, since a NaN among them must not spread. Returns the sum of
 * the weights. */
static double trim(pln_tent *tent) {
    double total = 0;
    while (tent->first < tent->last && pln_tent_weight(tent, tent->first) == 0)
        tent->first++;
    while (tent->last > tent->first && pln_tent_weight(tent, tent->last) == 0)
        tent->last--;
    for (int64_t source = tent->first; source <= tent->last; source++)
        total += pln_tent_weight(tent, source);
    return total;
}

/* Adds a source pixel to a chain. One that is full first leaves its sum in `partial`. */
static void add_tap(const pln_isa *isa, pln_chain *chain, pln_rows_in pixel, float weight,
                    float *partial) {
    if (chain->count == PLN_MOST_LINKS) {
        pln_chain early = *chain;
        early.dtype = PLN_F32;
        early.target = (char *)partial;
        early.is_streamed = false;
        isa->run_chain(&early);
        chain->source = (pln_rows_in){PLN_F32, early.target, 0, 0};
        chain->count = 0;
    }
    bool is_first = !chain->source.start;
    if (is_first)
        chain->source = pixel;
    chain->links[chain->count++] =
        (pln_link){is_first ? PLN_OP_SCALE : PLN_ADD_SCALED, PLN_F32, weight, .operand = pixel};
}

static void resize_pixel(const pln_work *work, int64_t pixel, float *partial) {
    const pln_call *call = &work->kernel->main;
    const pln_buffer *x = call->inputs[0], *output = call->outputs[0];
    int64_t width = output->shape.dims[1], channels = output->shape.dims[2];
    pln_tent down = pln_tent_at(call, 0, pixel / width),
             across = pln_tent_at(call, 1, pixel % width);
    double total = trim(&down) * trim(&across);
    pln_chain chain;
    pln_begin_chain(&chain, output, pixel * channels, channels, 1, channels);
    chain.source.start = NULL;
    for (int64_t row = down.first; row <= down.last; row++) {
        double share = pln_tent_weight(&down, row) / total;
        for (int64_t column = across.first; column <= across.last; column++) {
            const char *start = pln_element_at(x, (row * x->shape.dims[1] + column) * channels);
            add_tap(work->isa, &chain, (pln_rows_in){x->dtype, start, 0, 0},
                    (float)(share * pln_tent_weight(&across, column)), partial);
        }
    }
    work->isa->run_chain(&chain);
}

static int64_t task_pixels(const pln_buffer *output) {
    return pln_ceil_div(pln_task_elements(output), output->shape.dims[2]);
}

static void resize_pixels(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const pln_buffer *output = work->kernel->main.outputs[0];
    int64_t end = pln_min((task + 1) * task_pixels(output), pln_shape_rows(&output->shape));
    for (int64_t pixel = task * task_pixels(output); pixel < end; pixel++)
        resize_pixel(work, pixel, pln_worker_scratch(work, worker));
}

/* Other shapes are left to the reference. */
static void schedule_resize(pln_work *work) {
    const pln_buffer *output = work->kernel->main.outputs[0];
    int64_t channels = output->shape.dims[2];
    if (channels % PLN_CHAIN_COLUMNS != 0 ||
        pln_shape_equal(&work->kernel->main.inputs[0]->shape, &output->shape))
        return;
    work->worker_bytes = channels * (int64_t)sizeof(float);
    work->stages[0] =
        (pln_cpu_stage){.run = resize_pixels,
                        .tasks = pln_ceil_div(pln_shape_rows(&output->shape), task_pixels(output))};
}

const pln_cpu_op pln_cpu_resize_ops[] = {
    {PLN_OP_RESIZE_BILINEAR, schedule_resize},
    {0},
};

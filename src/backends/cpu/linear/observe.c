/* Shows a device's observer the input of a product, as the product will see it. */
#include "backends/cpu/linear/product.h"

static size_t list_weights(const pln_product_kernel *kernel, const char **names) {
    size_t count = 0;
    for (const pln_part *part = kernel->parts; part < kernel->parts + kernel->part_count; part++) {
        const pln_buffer *weights[] = {part->weight, part->up_weight};
        for (int i = 0; i < (part->gate != PLN_OP_NONE ? 2 : 1); i++)
            if (weights[i]->dtype == PLN_PACKED)
                names[count++] = weights[i]->weight->name;
    }
    return count;
}

static void show_rows(const void *context, pln_worker *worker, int64_t task) {
    (void)task;
    const pln_work *work = context;
    const pln_product_kernel *kernel = &work->kernel->product;
    const char *names[2 * PLN_MAX_PARTS];
    float *row = pln_worker_scratch(work, worker);
    pln_linear_input input = {.weights = names,
                              .weight_count = list_weights(kernel, names),
                              .row = row,
                              .columns = work->product.depth};
    const pln_buffer *experts =
        work->kernel->kind == PLN_KERNEL_EXPERTS ? work->kernel->experts.experts : NULL;
    int64_t rows = pln_shape_rows(&kernel->x->shape);
    int64_t uses = experts ? pln_shape_elements(&experts->shape) : rows;
    for (int64_t use = 0; use < uses && input.weight_count; use++) {
        input.matrix = experts ? pln_i32s(experts)[use] : 0;
        if (experts && (input.matrix < 0 || input.matrix >= kernel->parts[0].weight->shape.dims[0]))
            continue;
        pln_load_input_row(work, use / (uses / rows), row);
        work->device->on_linear_input(work->device->observer_user, &input);
    }
}

void pln_schedule_observer(pln_work *work) {
    if (work->device->on_linear_input)
        work->stages[PLN_MAX_STAGES - 1] = (pln_cpu_stage){.run = show_rows, .tasks = 1};
}

#include <stdlib.h>
#include <string.h>

#include "backends/cpu/device/device.h"
#include "backends/cpu/device/work.h"
#include "backends/cpu/linear/product.h"
#include "core/host.h"
#include "ops/collective.h"
#include "ops/table.h"

/* The elements that make a task of a reference worth handing to another thread. */
enum { REFERENCE_TASK_ELEMENTS = 8192 };

struct pln_plan {
    pln_thread_pool *pool;
    pln_fault fault;
    pln_cpu_stage *stages;
    atomic_int *counters;
    size_t stage_count, work_count;
    pln_work works[];
};

static void run_reference(const void *context, pln_worker *worker, int64_t task) {
    const pln_work *work = context;
    const pln_call *call = &work->kernel->main;
    const pln_op_info *info = pln_op_info_of(call->op);
    pln_workspace workspace = {pln_worker_scratch(work, worker), &worker->fault};
    int64_t units = info->units(call), per_task = pln_ceil_div(units, work->stages[0].tasks);
    for (int64_t unit = task * per_task; unit < pln_min(units, (task + 1) * per_task); unit++)
        info->reference(call, unit, &workspace);
}

/* An op that no model spends time in runs its plain definition, on every thread. */
static void schedule_reference(pln_work *work) {
    const pln_call *call = &work->kernel->main;
    int64_t elements = pln_max(pln_shape_elements(&call->inputs[0]->shape),
                               pln_shape_elements(&call->outputs[0]->shape));
    int64_t tasks = pln_min(pln_op_info_of(call->op)->units(call),
                            pln_ceil_div(elements, REFERENCE_TASK_ELEMENTS));
    work->worker_bytes = (int64_t)pln_reference_scratch_bytes(call);
    work->stages[0] = (pln_cpu_stage){.run = run_reference, .tasks = tasks};
}

/* Only its author knows how much work a custom kernel's task is, so each stays one. */
static void schedule_custom(pln_work *work) {
    work->stages[0] =
        (pln_cpu_stage){.run = run_reference, .tasks = work->kernel->main.params.tasks};
}

static void gather_ranks(const void *context, pln_worker *worker, int64_t task) {
    (void)worker, (void)task;
    const pln_kernel *kernel = ((const pln_work *)context)->kernel;
    pln_collective_gather(&kernel->main, pln_pointer(kernel->scratch));
}

static void finish_collective(const void *context, pln_worker *worker, int64_t row) {
    (void)worker;
    const pln_kernel *kernel = ((const pln_work *)context)->kernel;
    pln_collective_finish_row(&kernel->main, pln_pointer(kernel->scratch), row);
}

/* One thread meets the other ranks, and then all put the rows together. */
static void schedule_collective(pln_work *work) {
    const pln_call *call = &work->kernel->main;
    work->shared_bytes = (int64_t)pln_reference_scratch_bytes(call);
    work->stages[0] = (pln_cpu_stage){.run = gather_ranks, .tasks = 1};
    if (!pln_gathers_in_place(call))
        work->stages[1] = (pln_cpu_stage){.run = finish_collective,
                                          .tasks = pln_shape_rows(&call->outputs[0]->shape)};
}

static void schedule_plain(pln_work *work) {
    static const pln_cpu_op *const files[] = {pln_cpu_attention_ops, pln_cpu_softmax_ops,
                                              pln_cpu_selection_ops, pln_cpu_resize_ops, NULL};
    pln_op op = work->kernel->main.op;
    for (const pln_cpu_op *const *file = files; *file; file++) {
        for (const pln_cpu_op *row = *file; row->op != PLN_OP_NONE; row++) {
            if (row->op == op)
                row->schedule(work);
        }
    }
    if (op == PLN_OP_CUSTOM)
        schedule_custom(work);
    else if (work->kernel->main.params.group)
        schedule_collective(work);
    else if (!work->stages[0].run)
        schedule_reference(work);
}

static pln_work schedule(const pln_device *device, const pln_kernel *kernel) {
    static void (*const schedulers[])(pln_work *) = {
        [PLN_KERNEL_PLAIN] = schedule_plain,         [PLN_KERNEL_MAP] = pln_schedule_map,
        [PLN_KERNEL_NORM] = pln_schedule_norm,       [PLN_KERNEL_EMBED] = pln_schedule_embed,
        [PLN_KERNEL_PRODUCT] = pln_schedule_product, [PLN_KERNEL_HEADS] = pln_schedule_heads,
        [PLN_KERNEL_EXPERTS] = pln_schedule_experts, [PLN_KERNEL_COMBINE] = pln_schedule_combine,
        [PLN_KERNEL_CONV] = pln_schedule_conv,       [PLN_KERNEL_DELTA] = pln_schedule_delta,
    };
    const pln_cpu *cpu = device->state;
    pln_work work = {
        .kernel = kernel, .device = device, .isa = &cpu->isa, .threads = device->threads};
    schedulers[kernel->kind](&work);
    work.shared_bytes = pln_round_up(work.shared_bytes, PLN_MEMORY_ALIGNMENT);
    work.worker_bytes = pln_round_up(work.worker_bytes, PLN_MEMORY_ALIGNMENT);
    return work;
}

size_t pln_cpu_scratch_bytes(const pln_device *device, const pln_kernel *kernel) {
    pln_work work = schedule(device, kernel);
    return (size_t)(work.shared_bytes + work.threads * work.worker_bytes);
}

/* Copies a kernel's stages that have tasks, and returns their count. */
static size_t list_stages(const pln_work *work, pln_cpu_stage *stages) {
    size_t count = 0;
    for (int i = 0; i < PLN_MAX_STAGES; i++) {
        if (work->stages[i].tasks > 0)
            stages[count++] = (pln_cpu_stage){work->stages[i].run, work, work->stages[i].tasks};
    }
    return count;
}

static bool give_counters(pln_plan *plan) {
    int64_t most = 1;
    for (size_t i = 0; i < plan->work_count; i++)
        most = pln_max(most, plan->works[i].counter_count);
    plan->counters = calloc((size_t)most, sizeof *plan->counters);
    for (size_t i = 0; i < plan->work_count; i++)
        plan->works[i].counters = plan->counters;
    return plan->counters != NULL;
}

pln_status pln_cpu_plan_new(pln_device *device, const pln_kernel *kernels, size_t count,
                            pln_plan **plan) {
    pln_plan *made = calloc(1, sizeof *made + count * sizeof(pln_work));
    pln_cpu_stage *stages = calloc(count * PLN_MAX_STAGES + 1, sizeof *stages);
    if (!made || !stages) {
        free(made);
        free(stages);
        return pln_fail(PLN_ERROR_MEMORY, "cpu: out of memory for %zu kernels", count);
    }
    made->pool = ((pln_cpu *)device->state)->pool;
    made->stages = stages;
    made->work_count = count;
    for (size_t i = 0; i < count; i++) {
        made->works[i] = schedule(device, &kernels[i]);
        made->stage_count += list_stages(&made->works[i], stages + made->stage_count);
    }
    if (!give_counters(made)) {
        pln_cpu_plan_free(made);
        return pln_fail(PLN_ERROR_MEMORY, "cpu: out of memory for %zu kernels", count);
    }
    *plan = made;
    return PLN_OK;
}

static bool is_product(const pln_kernel *kernel) {
    return kernel->kind == PLN_KERNEL_PRODUCT || kernel->kind == PLN_KERNEL_EXPERTS;
}

const char *pln_cpu_slow_path(const pln_plan *plan, const pln_kernel *kernel) {
    const pln_work *work = &plan->works[kernel - plan->works[0].kernel];
    if (work->stages[0].run == run_reference && work->stages[0].tasks > 1 &&
        kernel->main.op != PLN_OP_CUSTOM)
        return "the op's plain reference, without vectors";
    bool is_quantised = false;
    for (int i = 0; is_product(kernel) && i < kernel->product.part_count; i++) {
        const pln_buffer *weight = kernel->product.parts[i].weight;
        is_quantised |= weight->dtype == PLN_PACKED && !weight->weight->encoding.dense &&
                        pln_form_for(work, weight) == PLN_FLOATS_FORM;
    }
    return is_quantised ? "a quantised weight is multiplied in f32" : NULL;
}

void pln_cpu_plan_free(pln_plan *plan) {
    if (plan) {
        free(plan->stages);
        free(plan->counters);
    }
    free(plan);
}

static void run_stages(pln_plan *plan, const pln_cpu_stage *stages, size_t count) {
    pln_fault fault = pln_thread_pool_run(plan->pool, stages, count);
    if (plan->fault.kind == PLN_FAULT_NONE)
        plan->fault = fault;
}

pln_status pln_cpu_submit(pln_plan *plan, int slot, const pln_read *reads, size_t count) {
    (void)slot;
    run_stages(plan, plan->stages, plan->stage_count);
    for (size_t i = 0; i < count; i++) {
        if (reads[i].size > 0)
            memmove(reads[i].data, pln_pointer(pln_read_address(&reads[i])), reads[i].size);
    }
    return PLN_OK;
}

pln_status pln_cpu_wait(pln_plan *plan, int slot, pln_fault *fault) {
    (void)slot;
    *fault = plan->fault;
    plan->fault = (pln_fault){0};
    return PLN_OK;
}

pln_status pln_cpu_profile(pln_plan *plan, double *seconds) {
    for (size_t i = 0; i < plan->work_count; i++) {
        pln_cpu_stage stages[PLN_MAX_STAGES];
        size_t count = list_stages(&plan->works[i], stages);
        double start = pln_host_seconds();
        run_stages(plan, stages, count);
        seconds[i] = pln_host_seconds() - start;
    }
    return PLN_OK;
}

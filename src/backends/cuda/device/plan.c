/* A program as one CUDA graph, captured from its kernels' launches. One that stops for the host to
 * relay a collective is launched kernel by kernel instead. */
#include <stdlib.h>

#include "backends/cuda/device/ranks.h"
#include "backends/cuda/device/runtime_arguments.h"
#include "backends/cuda/device/state.h"

typedef struct cuda_plan {
    pln_device *device;
    const pln_kernel *kernels;
    size_t count;
    CUgraphExec graph;
    char *relay;        /* see pln_cuda_recorder; NULL for a plan that runs as its graph */
    uint64_t moves;     /* of the device's caches, when that was made */
    CUdeviceptr faults; /* a pln_cuda_fault_sink */
    pln_fault *fault;   /* page-locked: kernels write it, and the host reads it */
    CUevent finished[PLN_QUEUE_DEPTH];
    uint64_t transfers[PLN_QUEUE_DEPTH]; /* how many must end to fill the slot's reads */
    const char *slow_paths[];            /* one a kernel */
} cuda_plan;

static pln_status emit_stamp(pln_cuda_recorder *recorder, const uint64_t *stamp) {
    pln_cuda_transfer transfer = {.target = (uintptr_t)stamp};
    return pln_cuda_emit(recorder, &(pln_cuda_launch){.module = "runtime",
                                                      .function = "stamp_time",
                                                      .threads = 1,
                                                      .arguments = &transfer});
}

/* With `stamps`, the time is stored there before each kernel and after the last. */
static pln_status emit_kernels(cuda_plan *plan, pln_cuda_recorder *recorder,
                               const uint64_t *stamps) {
    pln_status status = PLN_OK;
    for (size_t i = 0; i <= plan->count && status == PLN_OK; i++) {
        if (stamps)
            status = emit_stamp(recorder, &stamps[i]);
        if (i == plan->count || status != PLN_OK)
            break;
        recorder->slow_path = NULL;
        status = pln_cuda_choose_lowering(&plan->kernels[i])->emit(recorder, &plan->kernels[i]);
        plan->slow_paths[i] = recorder->slow_path;
    }
    return status;
}

static pln_cuda_recorder recorder_on(const cuda_plan *plan, CUstream stream) {
    pln_cuda *cuda = plan->device->state;
    pln_cuda_recorder recorder = pln_cuda_direct(cuda, stream);
    recorder.is_chained = cuda->card.is_hopper;
    recorder.faults = (pln_cuda_fault_sink *)(uintptr_t)plan->faults;
    recorder.workspace = (pln_cuda_workspace *)(uintptr_t)cuda->workspace;
    return recorder;
}

static pln_status capture(cuda_plan *plan, CUstream stream, const uint64_t *stamps,
                          CUgraph *graph) {
    pln_cuda_recorder recorder = recorder_on(plan, stream);

    /* Relaxed, so that kernels can be loaded meanwhile and other threads are not restricted. */
    pln_status status = pln_cuda_check(
        pln_cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "recording a program");
    if (status != PLN_OK)
        return status;
    status = emit_kernels(plan, &recorder, stamps);
    CUresult ended = pln_cu.cuStreamEndCapture(stream, graph);
    return status == PLN_OK ? pln_cuda_check(ended, "recording a program") : status;
}

static pln_status build_graph(cuda_plan *plan, const uint64_t *stamps, CUgraphExec *result) {
    CUstream stream;
    pln_status status = pln_cuda_check(pln_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
                                       "recording a program");
    if (status != PLN_OK)
        return status;
    CUgraph graph = NULL;
    status = capture(plan, stream, stamps, &graph);
    if (status == PLN_OK)
        status = pln_cuda_check(pln_cu.cuGraphInstantiateWithFlags(result, graph, 0),
                                "preparing a program");
    if (graph)
        pln_cu.cuGraphDestroy(graph);
    pln_cu.cuStreamDestroy(stream);
    return status;
}

/* Makes the graph if there is none, or if a cache has moved from under it. Caches must be held. */
static pln_status update_graph(cuda_plan *plan) {
    const pln_cuda *cuda = plan->device->state;
    if (plan->graph && plan->moves == cuda->moves)
        return PLN_OK;
    if (plan->graph)
        pln_cu.cuGraphExecDestroy(plan->graph);
    plan->graph = NULL, plan->moves = cuda->moves;
    return build_graph(plan, NULL, &plan->graph);
}

/* `graph` was built with the same stamps. Caches must be held. */
static pln_status launch(cuda_plan *plan, CUgraphExec graph, const uint64_t *stamps) {
    pln_cuda *cuda = plan->device->state;
    pln_cuda_recorder recorder = recorder_on(plan, cuda->queue);
    recorder.relay = plan->relay;
    recorder.has_broken_chain = true; /* the run before may still be writing what is steady here */
    pthread_mutex_lock(&cuda->runs_lock);
    pln_status status = pln_cuda_meet_ranks(plan->kernels, plan->count);
    if (status == PLN_OK)
        status = plan->relay ? emit_kernels(plan, &recorder, stamps)
                             : pln_cuda_check(pln_cu.cuGraphLaunch(graph, cuda->queue),
                                              "running a program");
    pln_cuda_watch_ranks(plan->kernels, plan->count, cuda->queue);
    pthread_mutex_unlock(&cuda->runs_lock);
    return status;
}

static pln_status arm_faults(cuda_plan *plan) {
    *plan->fault = (pln_fault){0};
    pln_cuda_fault_sink sink = {.record = plan->fault};
    return pln_cuda_write_small(plan->device->state, plan->faults, &sink, sizeof sink);
}

static CUresult allocate_parts(cuda_plan *plan) {
    pln_cuda *cuda = plan->device->state;
    CUresult result = pln_cu.cuMemAlloc(&plan->faults, sizeof(pln_cuda_fault_sink));
    plan->fault = __atomic_exchange_n(&cuda->spare_fault, NULL, __ATOMIC_ACQ_REL);
    if (!result && !plan->fault)
        result = pln_cu.cuMemHostAlloc((void **)&plan->fault, sizeof *plan->fault,
                                       CU_MEMHOSTALLOC_DEVICEMAP);
    for (int slot = 0; slot < PLN_QUEUE_DEPTH && !result; slot++)
        result = pln_cu.cuEventCreate(&plan->finished[slot], CU_EVENT_DISABLE_TIMING);
    return result;
}

pln_status pln_cuda_plan_new(pln_device *device, const pln_kernel *kernels, size_t count,
                             pln_plan **result) {
    cuda_plan *plan = calloc(1, sizeof *plan + count * sizeof *plan->slow_paths);
    if (!plan)
        return pln_fail(PLN_ERROR_MEMORY, "cuda: out of host memory");
    *plan = (cuda_plan){.device = device, .kernels = kernels, .count = count};
    size_t relay_bytes = pln_cuda_relay_bytes(kernels, count);
    if (relay_bytes > 0 && !(plan->relay = malloc(relay_bytes))) {
        free(plan);
        return pln_fail(PLN_ERROR_MEMORY, "cuda: out of host memory");
    }
    pln_cuda *cuda = pln_cuda_enter(device);
    pln_status status = pln_cuda_check(allocate_parts(plan), "preparing a program");
    if (status == PLN_OK)
        status = arm_faults(plan);
    pln_cuda_hold_caches(cuda);
    if (status == PLN_OK)
        status = update_graph(plan);
    pln_cuda_release_caches(cuda);
    if (status == PLN_OK)
        *result = (pln_plan *)plan;
    else
        pln_cuda_plan_free((pln_plan *)plan);
    return pln_cuda_leave(status);
}

void pln_cuda_plan_free(pln_plan *handle) {
    cuda_plan *plan = (cuda_plan *)handle;
    pln_cuda *cuda = pln_cuda_enter(plan->device);
    pln_cu.cuStreamSynchronize(cuda->queue);
    if (plan->graph)
        pln_cu.cuGraphExecDestroy(plan->graph);
    for (int slot = 0; slot < PLN_QUEUE_DEPTH && plan->finished[slot]; slot++)
        pln_cu.cuEventDestroy(plan->finished[slot]);
    pln_fault *unused = __atomic_exchange_n(&cuda->spare_fault, plan->fault, __ATOMIC_ACQ_REL);
    if (unused)
        pln_cu.cuMemFreeHost(unused);
    if (plan->faults)
        pln_cu.cuMemFree(plan->faults);
    pln_cuda_leave(PLN_OK);
    free(plan->relay);
    free(plan);
}

pln_status pln_cuda_submit(pln_plan *handle, int slot, const pln_read *reads, size_t count) {
    cuda_plan *plan = (cuda_plan *)handle;
    pln_cuda *cuda = pln_cuda_enter(plan->device);
    pln_cuda_hold_caches(cuda);
    pln_status status = update_graph(plan);
    if (status == PLN_OK)
        status = launch(plan, plan->graph, NULL);
    pln_cuda_release_caches(cuda);
    if (status == PLN_OK)
        status = pln_cuda_check(pln_cu.cuEventRecord(plan->finished[slot], cuda->queue),
                                "running a program");
    if (status == PLN_OK)
        status = pln_cuda_queue_reads(cuda, reads, count, &plan->transfers[slot]);
    return pln_cuda_leave(status);
}

pln_status pln_cuda_wait(pln_plan *handle, int slot, pln_fault *fault) {
    cuda_plan *plan = (cuda_plan *)handle;
    pln_cuda *cuda = pln_cuda_enter(plan->device);
    *fault = (pln_fault){0};
    pln_status ran =
        pln_cuda_check(pln_cu.cuEventSynchronize(plan->finished[slot]), "running a program");
    pln_status status = pln_cuda_end_transfers(cuda, plan->transfers[slot]);
    if (ran != PLN_OK || status != PLN_OK)
        return pln_cuda_leave(status != PLN_OK ? status : ran);

    /* A later run may be writing the record now, and writes its kind last. */
    if (__atomic_load_n(&plan->fault->kind, __ATOMIC_ACQUIRE) != PLN_FAULT_NONE) {
        *fault = *plan->fault;
        status = arm_faults(plan);
    }
    return pln_cuda_leave(status);
}

static pln_status run_stamped(cuda_plan *plan, const pln_memory *stamps) {
    pln_cuda *cuda = pln_cuda_enter(plan->device);
    CUgraphExec graph = NULL;
    const uint64_t *times = (const uint64_t *)(uintptr_t)stamps->address;
    pln_status status = build_graph(plan, times, &graph);
    if (status != PLN_OK)
        return pln_cuda_leave(status);
    status = launch(plan, graph, times);
    CUresult result = pln_cu.cuStreamSynchronize(cuda->queue);
    pln_cu.cuGraphExecDestroy(graph);
    return pln_cuda_leave(status != PLN_OK ? status
                                           : pln_cuda_check(result, "profiling a program"));
}

/* Kernels overlap as in a real run, so each is charged from the end of the one before. */
pln_status pln_cuda_profile(pln_plan *handle, double *seconds) {
    cuda_plan *plan = (cuda_plan *)handle;
    size_t size = (plan->count + 1) * sizeof(uint64_t);
    uint64_t *times = malloc(size);
    if (!times)
        return pln_fail(PLN_ERROR_MEMORY, "cuda: out of host memory");
    pln_memory stamps;
    pln_status status = pln_cuda_allocate(plan->device, size, &stamps);
    if (status == PLN_OK) {
        pln_cuda_hold_caches(plan->device->state);
        status = run_stamped(plan, &stamps);
        pln_cuda_release_caches(plan->device->state);
        if (status == PLN_OK)
            status = pln_cuda_read(plan->device, &stamps, 0, times, size);
        pln_cuda_release(plan->device, &stamps);
    }
    for (size_t i = 0; i < plan->count && status == PLN_OK; i++)
        seconds[i] = 1e-9 * (double)(times[i + 1] - times[i]);
    free(times);
    return status;
}

const char *pln_cuda_slow_launch(const pln_plan *handle, const pln_kernel *kernel) {
    const cuda_plan *plan = (const cuda_plan *)handle;
    return plan->slow_paths[kernel - plan->kernels];
}

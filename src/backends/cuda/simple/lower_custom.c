/* Launching the caller's own kernel. */
#include <inttypes.h>

#include "backends/cuda/device/custom.h"
#include "backends/cuda/device/lowerings.h"

enum { MOST_PARAMETERS = PLN_MAX_CUSTOM_INPUTS + 1 + PLN_MAX_CUSTOM_INTEGERS };

static pln_status check_fit(const pln_cuda_custom *custom, const pln_custom_launch *launch,
                            int pointers) {
    if (custom->parameter_count < pointers ||
        custom->parameter_count > pointers + PLN_MAX_CUSTOM_INTEGERS)
        return pln_fail(PLN_ERROR_ARGUMENT,
                        "it has %d parameters, expected %d pointers and up to %d integers",
                        custom->parameter_count, pointers, PLN_MAX_CUSTOM_INTEGERS);
    int threads = launch->threads[0] * launch->threads[1] * launch->threads[2];
    if (threads > custom->most_threads)
        return pln_fail(PLN_ERROR_LIMIT, "a block has %d threads, expected at most %d", threads,
                        custom->most_threads);
    if (launch->shared_bytes > custom->most_shared_bytes)
        return pln_fail(PLN_ERROR_LIMIT, "shared_bytes is %" PRId64 ", expected at most %d",
                        launch->shared_bytes, custom->most_shared_bytes);
    return PLN_OK;
}

/* The caller's kernel does not call wait_for_inputs, so it is never allowed an early start. The
 * next kernel may be: its own wait lasts until this one has ended and its writes are visible. */
static pln_status start(CUstream stream, const pln_cuda_custom *custom, const pln_call *call) {
    const pln_custom_launch *launch = &call->params.launch;
    uint64_t values[MOST_PARAMETERS] = {0};
    int pointers = 0;
    for (; pointers < PLN_MAX_CUSTOM_INPUTS && call->inputs[pointers]; pointers++)
        values[pointers] = call->inputs[pointers]->address;
    values[pointers++] = call->outputs[0]->address;
    for (int i = 0; i < PLN_MAX_CUSTOM_INTEGERS; i++)
        values[pointers + i] = (uint64_t)launch->integers[i];
    pln_status status = check_fit(custom, launch, pointers);
    if (status != PLN_OK)
        return status;

    void *parameters[MOST_PARAMETERS];
    for (int i = 0; i < MOST_PARAMETERS; i++)
        parameters[i] = &values[i];
    CUlaunchConfig config = {
        .gridDimX = launch->blocks[0],
        .gridDimY = launch->blocks[1],
        .gridDimZ = launch->blocks[2],
        .blockDimX = launch->threads[0],
        .blockDimY = launch->threads[1],
        .blockDimZ = launch->threads[2],
        .sharedMemBytes = launch->shared_bytes,
        .hStream = stream,
    };
    return pln_cuda_check(pln_cu.cuLaunchKernelEx(&config, custom->function, parameters, NULL),
                          "launching it");
}

static pln_status emit_custom(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_registration *entry = kernel->main.params.custom;
    const pln_cuda_custom *custom = NULL;
    pln_status status = pln_cuda_find_custom(recorder->cuda, entry, &custom);
    if (status == PLN_OK)
        status = start(recorder->stream, custom, &kernel->main);
    if (status != PLN_OK)
        return pln_fail(status, "custom: kernel \"%s\": %s", entry->name, pln_last_error());
    return PLN_OK;
}

const pln_cuda_op pln_cuda_custom_ops[] = {
    {PLN_OP_CUSTOM, {.emit = emit_custom}},
    {0},
};

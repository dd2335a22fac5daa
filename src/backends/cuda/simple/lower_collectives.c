/* Collectives: by NCCL inside the plan's graph, or else relayed through host memory. Either way
 * copies and maps then put the output together. */
#include "backends/cuda/device/lowerings.h"
#include "backends/cuda/device/nccl.h"
#include "ops/collective.h"
#include "ops/table.h"

static size_t gathered_bytes(const pln_kernel *kernel) {
    return pln_round_up(pln_reference_scratch_bytes(&kernel->main), (size_t)PLN_MEMORY_ALIGNMENT);
}

/* A sum of more ranks than one map can add waits in f32, after what was gathered. */
static size_t scratch_bytes(const pln_cuda_card *card, const pln_kernel *kernel) {
    (void)card;
    const pln_call *call = &kernel->main;
    bool is_long = call->op == PLN_OP_ALL_REDUCE && call->params.group->size > PLN_MAX_STEPS + 1;
    return gathered_bytes(kernel) +
           (is_long ? (size_t)pln_shape_elements(&call->outputs[0]->shape) * sizeof(float) : 0);
}

static pln_status relay(const pln_cuda_recorder *recorder, pln_group *group, pln_exchange *e) {
    CUdeviceptr own = (uintptr_t)e->own, all = (uintptr_t)e->all;
    size_t bytes = pln_exchange_bytes(e, group->rank);
    char *place = recorder->relay + e->starts[group->rank];
    e->own = place, e->all = recorder->relay;
    CUresult result = bytes ? pln_cu.cuMemcpyDtoHAsync(place, own, bytes, recorder->stream) : 0;
    if (!result) /* which also ends the last copy out of this memory */
        result = pln_cu.cuStreamSynchronize(recorder->stream);
    if (!result && !pln_group_exchange(group, e))
        return pln_group_status(group);
    if (!result)
        result = pln_cu.cuMemcpyHtoDAsync(all, e->all, e->label.bytes, recorder->stream);
    return pln_cuda_check(result, "relaying a collective");
}

static pln_status join(const pln_cuda_recorder *recorder, const pln_kernel *kernel,
                       const pln_exchange *e) {
    const pln_buffer *output = kernel->main.outputs[0];
    size_t rows = (size_t)pln_cuda_rows(output);
    CUresult result = CUDA_SUCCESS;
    for (int rank = 0; rank < kernel->main.params.group->size && !result; rank++) {
        size_t width = pln_exchange_bytes(e, rank) / rows;
        CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                              .srcDevice = kernel->scratch + e->starts[rank],
                              .srcPitch = width,
                              .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                              .dstDevice = output->address + e->starts[rank] / rows,
                              .dstPitch = e->label.bytes / rows,
                              .WidthInBytes = width,
                              .Height = rows};
        if (width > 0)
            result = pln_cu.cuMemcpy2DAsync(&copy, recorder->stream);
    }
    return pln_cuda_check(result, "all_gather");
}

static pln_status add(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_buffer *output = kernel->main.outputs[0];
    int size = kernel->main.params.group->size, rank = 1;
    int64_t elements = pln_shape_elements(&output->shape);
    pln_buffer gathered = {output->dtype, output->shape, .address = kernel->scratch};
    pln_buffer so_far = {PLN_F32, output->shape,
                         .address = kernel->scratch + gathered_bytes(kernel)};
    pln_status status;
    do {
        pln_kernel map = {.kind = PLN_KERNEL_MAP,
                          .map = {.rank = 1,
                                  .space = {elements},
                                  .source = {rank == 1 ? &gathered : &so_far, .strides = {1}}}};
        pln_epilogue *sums = &map.map.epilogue;
        for (; rank < size && sums->count < PLN_MAX_STEPS; rank++)
            sums->steps[sums->count++] =
                (pln_step){PLN_OP_ADD, rank == size - 1 ? output->dtype : PLN_F32,
                           .operand = {&gathered, rank * elements, {1}}};
        map.map.output = rank == size ? output : &so_far;
        status = pln_cuda_lower_map.emit(recorder, &map);
    } while (rank < size && status == PLN_OK);
    return status;
}

static pln_status emit(pln_cuda_recorder *recorder, const pln_kernel *kernel) {
    const pln_call *call = &kernel->main;
    pln_group *group = call->params.group;
    bool is_in_place = pln_gathers_in_place(call);
    pln_exchange e;
    pln_collective_describe(call, &e);
    e.own = call->inputs[0] ? pln_buffer_data(call->inputs[0]) : NULL;
    e.all = (char *)(uintptr_t)(is_in_place ? call->outputs[0]->address : kernel->scratch);
    /* Neither keeps the rules of early starts. Without the memory, the launches are only checked.
     */
    recorder->has_broken_chain = true;
    pln_status status = group->carrier    ? pln_nccl_exchange(group, &e, recorder->stream)
                        : recorder->relay ? relay(recorder, group, &e)
                                          : PLN_OK;
    if (!group->carrier)
        recorder->slow_path = "a collective through host memory, so the program is not one graph";
    if (status != PLN_OK || is_in_place)
        return status;
    return call->op == PLN_OP_ALL_REDUCE ? add(recorder, kernel) : join(recorder, kernel, &e);
}

const pln_cuda_op pln_cuda_collective_ops[] = {
    {PLN_OP_ALL_GATHER, {.scratch_bytes = scratch_bytes, .emit = emit}},
    {PLN_OP_ALL_REDUCE, {.scratch_bytes = scratch_bytes, .emit = emit}},
    {PLN_OP_BROADCAST, {.scratch_bytes = scratch_bytes, .emit = emit}},
    {0},
};

#include "backends/cuda/device/ranks.h"

#include "backends/cuda/device/nccl.h"
#include "core/checksum.h"
#include "core/shape.h"
#include "ops/collective.h"
#include "ops/table.h"

size_t pln_cuda_relay_bytes(const pln_kernel *kernels, size_t count) {
    size_t most = 0;
    for (const pln_kernel *k = kernels; k < kernels + count; k++) {
        if (k->main.params.group && !k->main.params.group->carrier)
            most = pln_max(most, pln_max(pln_reference_scratch_bytes(&k->main),
                                         pln_buffer_bytes(k->main.outputs[0])));
    }
    return most;
}

static pln_group *nccl_group_of(const pln_kernel *kernel) {
    pln_group *group = kernel->main.params.group;
    return group && group->carrier ? group : NULL;
}

/* A meeting covers a run of collectives of one group: usually all that the program has. */
pln_status pln_cuda_meet_ranks(const pln_kernel *kernels, size_t count) {
    pln_group *group = NULL;
    uint64_t digest = 0;
    pln_exchange e;
    for (size_t i = 0; i <= count; i++) {
        pln_group *next = i < count ? nccl_group_of(&kernels[i]) : NULL;
        if (group && (i == count || (next && next != group))) {
            e = (pln_exchange){PLN_OP_CHANNEL, .leader = PLN_NO_RANK};
            pln_exchange_describe(group, "a program", NULL, 0, digest, &e);
            if (!pln_group_exchange(group, &e))
                return pln_group_status(group);
            digest = 0;
        }
        if (next) {
            group = next;
            pln_collective_describe(&kernels[i].main, &e);
            digest = pln_checksum(digest, &e.label, sizeof e.label);
        }
    }
    return PLN_OK;
}

void pln_cuda_watch_ranks(const pln_kernel *kernels, size_t count, CUstream stream) {
    const pln_group *watched = NULL;
    for (size_t i = 0; i < count; i++) {
        pln_group *group = nccl_group_of(&kernels[i]);
        if (group && group != watched) {
            pln_nccl_watch_run(group, stream);
            watched = group;
        }
    }
}

/* Fetching experts from host memory. */
#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/linear/fetch_arguments.h"
#include "core/expert_cache.h"

enum { MAX_WORKGROUPS = 512 };

static void lower_fetch(pln_vk_recorder *r, const pln_kernel *kernel) {
    pln_vk_fetch_arguments a = {.request = pln_slot_request_of(&kernel->main),
                                .moves =
                                    pln_vk_take_scratch(r, (1 + PLN_MAX_SLOTS) * sizeof(uint32_t))};
    pln_vk_emit(r, &(pln_vk_dispatch){.shader = "assign_slots", .workgroups = 1}, &a, sizeof a);
    pln_vk_then(r);
    pln_expert_copy copies[PLN_MAX_REGIONS];
    for (int i = 0, count = pln_expert_copies(&kernel->main, copies); i < count; i++) {
        a.stack = copies[i].stack, a.slots = copies[i].slots;
        a.expert_units = (uint32_t)(copies[i].bytes / 16);
        pln_vk_dispatch d = {.shader = "copy_experts",
                             .workgroups =
                                 pln_min(pln_vk_workgroups_for(a.expert_units), MAX_WORKGROUPS)};
        a.threads = (uint32_t)d.workgroups * PLN_VK_WORKGROUP_THREADS;
        /* A driver resets a GPU whose submission is too long, and a byte over a slow link takes
         * about as long as this many multiply-adds. */
        enum { BYTE_COST = 64 };
        int64_t most_bytes = pln_min(a.request.choices, a.request.expert_count) * copies[i].bytes;
        d.workgroup_cost = most_bytes * BYTE_COST / d.workgroups;
        pln_vk_emit(r, &d, &a, sizeof a);
    }
}

const pln_vk_op pln_vk_fetch_ops[] = {{PLN_OP_FETCH_EXPERTS, lower_fetch}, {0}};

/* The caller's own SPIR-V. A driver may crash on a bad module, so what can be told from the outline
 * of one is checked first. That is not a validator. */
#include <string.h>

#include "backends/vulkan/device/lowerings.h"
#include "core/registry.h"

/* Numbers from the SPIR-V specification. */
enum {
    MAGIC = 0x07230203,
    VERSION_1_5 = 0x00010500,
    HEADER_WORDS = 5,
    OP_ENTRY_POINT = 15,
    OP_FUNCTION_END = 56,
    OP_DECORATE = 71,
    MODEL_COMPUTE = 5,
    DECORATION_BINDING = 33,
};

static const char *find_flaw(const uint32_t *words, size_t bytes) {
    size_t count = bytes / sizeof *words;
    if (bytes % sizeof *words != 0 || count <= HEADER_WORDS || words[0] != MAGIC)
        return "it is not SPIR-V";
    if (words[1] > VERSION_1_5)
        return "its SPIR-V is newer than 1.5";
    bool has_main = false;
    uint32_t op = 0;
    for (size_t at = HEADER_WORDS, length = 0; at < count; at += length) {
        const uint32_t *instruction = words + at;
        op = instruction[0] & 0xffff;
        length = instruction[0] >> 16;
        if (length == 0 || length > count - at)
            return "its SPIR-V is cut short or damaged";
        has_main |= op == OP_ENTRY_POINT && length >= 5 && instruction[1] == MODEL_COMPUTE &&
                    memcmp(instruction + 3, "main", sizeof "main") == 0;
        if (op == OP_DECORATE && length >= 3 && instruction[2] == DECORATION_BINDING)
            return "it has a descriptor binding, but gets only push constants";
    }
    if (op != OP_FUNCTION_END)
        return "its SPIR-V is cut short or damaged";
    return has_main ? NULL : "it has no compute entry point named main";
}

static pln_status check_launch(const pln_vk *vk, const char *name,
                               const pln_custom_launch *launch) {
    const VkPhysicalDeviceLimits *limits = &vk->can.properties.limits;
    uint32_t threads = 1;
    for (int axis = 0; axis < 3; axis++) {
        threads *= (uint32_t)launch->threads[axis];
        if ((uint32_t)launch->blocks[axis] > limits->maxComputeWorkGroupCount[axis] ||
            (uint32_t)launch->threads[axis] > limits->maxComputeWorkGroupSize[axis])
            return pln_fail(PLN_ERROR_LIMIT,
                            "custom: kernel \"%s\": axis %d has %d blocks of %d threads, expected "
                            "at most %u of %u",
                            name, axis, launch->blocks[axis], launch->threads[axis],
                            limits->maxComputeWorkGroupCount[axis],
                            limits->maxComputeWorkGroupSize[axis]);
    }
    if (threads > limits->maxComputeWorkGroupInvocations)
        return pln_fail(PLN_ERROR_LIMIT,
                        "custom: kernel \"%s\": a block has %u threads, expected at most %u", name,
                        threads, limits->maxComputeWorkGroupInvocations);
    return PLN_OK;
}

static void lower_custom(pln_vk_recorder *r, const pln_kernel *kernel) {
    if (r->is_dry)
        return;
    const pln_call *call = &kernel->main;
    const pln_registration *entry = call->params.custom;
    const pln_custom_launch *launch = &call->params.launch;
    const uint32_t *words = entry->kernel.spirv;
    const char *flaw = find_flaw(words, entry->kernel.spirv_bytes);
    r->status = flaw ? pln_fail(PLN_ERROR_ARGUMENT, "custom: kernel \"%s\": %s", entry->name, flaw)
                     : check_launch(r->vk, entry->name, launch);
    if (r->status != PLN_OK)
        return;

    uint64_t push[PLN_VK_PUSH_BYTES / sizeof(uint64_t)] = {0};
    _Static_assert(PLN_MAX_CUSTOM_INPUTS + 1 + PLN_MAX_CUSTOM_INTEGERS <=
                       sizeof push / sizeof *push,
                   "every parameter is a push constant");
    size_t count = 0;
    for (; count < PLN_MAX_CUSTOM_INPUTS && call->inputs[count]; count++)
        push[count] = call->inputs[count]->address;
    push[count] = call->outputs[0]->address;
    memcpy(push + count + 1, launch->integers, sizeof launch->integers);

    pln_vk_command command = {.is_custom = true};
    uint32_t constants[PLN_VK_CONSTANTS] = {0};
    memcpy(command.workgroups, launch->blocks, sizeof command.workgroups);
    memcpy(constants, launch->threads, sizeof launch->threads);
    pln_vk_shader shader = {entry->name, words, words + entry->kernel.spirv_bytes / sizeof *words};
    r->status = pln_vk_find_pipeline(r->vk, &shader, false, constants, &command.pipeline);
    if (r->status == PLN_OK)
        pln_vk_add_command(r, command, push, sizeof push);
}

const pln_vk_op pln_vk_custom_ops[] = {
    {PLN_OP_CUSTOM, lower_custom},
    {0},
};

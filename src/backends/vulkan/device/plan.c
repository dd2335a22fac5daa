/* A plan is one command buffer, recorded once, and one piece of device memory with every dispatch's
 * arguments. A plan that might run for seconds is cut into several buffers, across which barriers
 * hold as they do within one. Its fault lies in the host's memory, so a run that has none pays
 * nothing for it. */
#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/device/lowerings.h"
#include "core/arguments.h"

_Static_assert(PLN_VK_FAULT_EMBED_ID == PLN_FAULT_EMBED_ID &&
                   PLN_VK_FAULT_GATHER_INDEX == PLN_FAULT_GATHER_INDEX &&
                   PLN_VK_FAULT_SCATTER_INDEX == PLN_FAULT_SCATTER_INDEX &&
                   PLN_VK_FAULT_ROPE_AXIS == PLN_FAULT_ROPE_AXIS &&
                   PLN_VK_FAULT_SEQUENCE == PLN_FAULT_SEQUENCE &&
                   PLN_VK_FAULT_POSITION == PLN_FAULT_POSITION &&
                   PLN_VK_FAULT_PAGE == PLN_FAULT_PAGE && PLN_VK_FAULT_SLOT == PLN_FAULT_SLOT &&
                   PLN_VK_FAULT_EXPERT == PLN_FAULT_EXPERT &&
                   PLN_VK_FAULT_LOGITS == PLN_FAULT_LOGITS && PLN_VK_FAULT_LIST == PLN_FAULT_LIST,
               "shaders report the core's own faults");

struct pln_plan {
    pln_device *device;
    pln_vk_recorder recorded;
    const pln_kernel *kernels;
    size_t kernel_count;
    pln_memory arguments;
    pln_vk_block fault;
    VkDescriptorPool descriptors;
    VkDescriptorSet set;
    VkCommandPool pool;
    VkCommandBuffer *commands;
    pln_vk_ticket slots[PLN_QUEUE_DEPTH];
};

static void record_barrier(VkCommandBuffer commands) {
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                               .dstAccessMask =
                                   VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    pln_vk_api.vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, NULL,
                                    0, NULL);
}

static void record_dispatch(const pln_plan *plan, VkCommandBuffer commands,
                            const pln_vk_command *c) {
    const pln_vk *vk = plan->device->state;
    VkPipelineLayout layout = vk->pipelines.layout;
    pln_vk_api.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, c->pipeline->compiled);
    if (c->is_custom) {
        pln_vk_api.vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                      PLN_VK_PUSH_BYTES, plan->recorded.arguments + c->arguments);
        pln_vk_api.vkCmdDispatch(commands, c->workgroups[0], c->workgroups[1], c->workgroups[2]);
        return;
    }
    pln_vk_api.vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1,
                                       &plan->set, 1, &c->arguments);
    pln_vk_push push = {.fault = plan->fault.address, .first_workgroup = c->first_workgroup};
    pln_vk_api.vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push,
                                  &push);
    pln_vk_api.vkCmdDispatch(commands, c->workgroups[0], 1, 1);
}

static uint32_t buffer_count(const pln_plan *plan) {
    return plan->recorded.cuts + 1;
}

/* With `times`, each kernel runs alone between two timestamps. */
static void record_commands(const pln_plan *plan, VkQueryPool times,
                            const VkCommandBuffer *buffer) {
    uint32_t stamps = 0;
    if (times)
        pln_vk_api.vkCmdResetQueryPool(*buffer, times, 0, (uint32_t)plan->kernel_count + 1);
    for (size_t i = 0; i < plan->recorded.command_count; i++) {
        const pln_vk_command *c = &plan->recorded.commands[i];
        buffer += c->follows_cut;
        bool is_timed = times && c->kernel == plan->kernels + stamps;
        if (is_timed)
            pln_vk_api.vkCmdWriteTimestamp(*buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, times,
                                           stamps++);
        if (c->follows_barrier || is_timed)
            record_barrier(*buffer);
        record_dispatch(plan, *buffer, c);
    }
    if (times)
        pln_vk_api.vkCmdWriteTimestamp(*buffer, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, times,
                                       stamps);
    pln_vk_full_barrier(*buffer);
}

/* The caller frees `*recorded`, also on failure. */
static VkResult record(const pln_plan *plan, VkQueryPool times, VkCommandBuffer **recorded) {
    const pln_vk *vk = plan->device->state;
    uint32_t count = buffer_count(plan);
    VkCommandBuffer *buffers = *recorded = calloc(count, sizeof(VkCommandBuffer));
    if (!buffers)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = plan->pool,
                                        .commandBufferCount = count};
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    VkResult result = pln_vk_api.vkAllocateCommandBuffers(vk->device, &info, buffers);
    for (uint32_t i = 0; i < count && result == VK_SUCCESS; i++)
        result = pln_vk_api.vkBeginCommandBuffer(buffers[i], &begin);
    if (result == VK_SUCCESS)
        record_commands(plan, times, buffers);
    for (uint32_t i = 0; i < count && result == VK_SUCCESS; i++)
        result = pln_vk_api.vkEndCommandBuffer(buffers[i]);
    return result;
}

static VkResult create_set(pln_plan *plan) {
    const pln_vk *vk = plan->device->state;
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                       .maxSets = 1,
                                       .poolSizeCount = 1,
                                       .pPoolSizes = &size};
    VkResult result =
        pln_vk_api.vkCreateDescriptorPool(vk->device, &pool, NULL, &plan->descriptors);
    VkDescriptorSetAllocateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                       .descriptorPool = plan->descriptors,
                                       .descriptorSetCount = 1,
                                       .pSetLayouts = &vk->pipelines.set_layout};
    if (result == VK_SUCCESS)
        result = pln_vk_api.vkAllocateDescriptorSets(vk->device, &set, &plan->set);
    if (result != VK_SUCCESS)
        return result;
    const pln_vk_piece *piece = plan->arguments.handle;
    VkDescriptorBufferInfo buffer = {piece->block->buffer, piece->offset, PLN_VK_ARGUMENT_BYTES};
    VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                  .dstSet = plan->set,
                                  .descriptorCount = 1,
                                  .descriptorType = size.type,
                                  .pBufferInfo = &buffer};
    pln_vk_api.vkUpdateDescriptorSets(vk->device, 1, &write, 0, NULL);
    return VK_SUCCESS;
}

/* The descriptor's range needs slack after the last arguments. */
static pln_status build(pln_plan *plan) {
    pln_device *device = plan->device;
    pln_vk *vk = device->state;
    size_t size = plan->recorded.argument_bytes;
    pln_status status = pln_vk_allocate(device, size + PLN_VK_ARGUMENT_BYTES, &plan->arguments);
    if (status == PLN_OK)
        status = pln_vk_write(device, &plan->arguments, 0, plan->recorded.arguments, size);
    if (status == PLN_OK)
        status = pln_vk_host_block_new(vk, sizeof(pln_fault), &plan->fault);
    if (status != PLN_OK)
        return status;
    memset(plan->fault.mapped, 0, sizeof(pln_fault));
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = vk->can.family};
    VkResult result = create_set(plan);
    if (result == VK_SUCCESS)
        result = pln_vk_api.vkCreateCommandPool(vk->device, &pool, NULL, &plan->pool);
    if (result == VK_SUCCESS)
        result = record(plan, VK_NULL_HANDLE, &plan->commands);
    return pln_vk_check(result, "recording a program");
}

pln_status pln_vk_plan_of(pln_device *device, pln_vk_recorder *r, pln_plan **plan) {
    if (r->status == PLN_OK)
        r->status = pln_vk_compile_pipelines(r);
    /* A program that runs a model is often ended by a signal, with its device still open. */
    if (r->specializes)
        pln_vk_save_pipeline_cache(device->state);
    pln_plan *made = r->status == PLN_OK ? calloc(1, sizeof *made) : NULL;
    if (!made) {
        pln_vk_recorder_free(r);
        return r->status == PLN_OK ? pln_fail_host_memory("compile") : r->status;
    }
    made->device = device;
    made->recorded = *r;
    pln_status status = build(made);
    if (status == PLN_OK)
        *plan = made;
    else
        pln_vk_plan_free(made);
    return status;
}

pln_status pln_vk_plan_new(pln_device *device, const pln_kernel *kernels, size_t count,
                           pln_plan **plan) {
    pln_vk_recorder recorder = {.vk = device->state};
    pln_vk_lower_all(&recorder, kernels, count);
    pln_status status = pln_vk_plan_of(device, &recorder, plan);
    if (status == PLN_OK) {
        (*plan)->kernels = kernels;
        (*plan)->kernel_count = count;
    }
    return status;
}

void pln_vk_plan_free(pln_plan *plan) {
    pln_vk *vk = plan->device->state;
    pln_vk_api.vkDestroyCommandPool(vk->device, plan->pool, NULL);
    pln_vk_api.vkDestroyDescriptorPool(vk->device, plan->descriptors, NULL);
    pln_vk_block_free(vk, &plan->fault);
    pln_vk_release(plan->device, &plan->arguments);
    pln_vk_recorder_free(&plan->recorded);
    free(plan->commands);
    free(plan);
}

pln_status pln_vk_submit(pln_plan *plan, int slot, const pln_read *reads, size_t count) {
    return pln_vk_enqueue(plan->device->state, plan->commands, buffer_count(plan), reads, count,
                          &plan->slots[slot]);
}

pln_status pln_vk_wait(pln_plan *plan, int slot, pln_fault *fault) {
    pln_status status = pln_vk_await(plan->device->state, plan->slots[slot]);
    volatile pln_fault *reported = (pln_fault *)plan->fault.mapped;
    if (status != PLN_OK || reported->kind == PLN_FAULT_NONE)
        return status;
    /* A later run may be the one that is writing it. */
    status = pln_vk_finish(plan->device->state);
    *fault = *reported;
    *reported = (pln_fault){0};
    return status;
}

const char *pln_vk_slow_path(const pln_plan *plan, const pln_kernel *kernel) {
    const pln_vk_recorder *r = &plan->recorded;
    for (const pln_vk_command *c = r->commands; c < r->commands + r->command_count; c++) {
        if (c->kernel == kernel && c->slow_path)
            return c->slow_path;
    }
    return NULL;
}

static pln_status run_timed(pln_plan *plan, VkQueryPool times, uint64_t *stamps) {
    pln_vk *vk = plan->device->state;
    VkCommandBuffer *commands = NULL;
    pln_vk_ticket ticket = {0};
    uint32_t count = (uint32_t)plan->kernel_count + 1;
    pln_status status = pln_vk_check(record(plan, times, &commands), "profiling");
    if (status == PLN_OK)
        status = pln_vk_enqueue(vk, commands, buffer_count(plan), NULL, 0, &ticket);
    if (status == PLN_OK)
        status = pln_vk_await(vk, ticket);
    if (status == PLN_OK)
        status =
            pln_vk_check(pln_vk_api.vkGetQueryPoolResults(
                             vk->device, times, 0, count, count * sizeof *stamps, stamps,
                             sizeof *stamps, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                         "profiling");
    if (commands)
        pln_vk_api.vkFreeCommandBuffers(vk->device, plan->pool, buffer_count(plan), commands);
    free(commands);
    return status;
}

pln_status pln_vk_profile(pln_plan *plan, double *seconds) {
    const pln_vk *vk = plan->device->state;
    if (vk->can.timestamp_bits == 0)
        return pln_fail(PLN_ERROR_UNSUPPORTED, "device %s has no timestamps", plan->device->name);
    uint64_t *stamps = calloc(plan->kernel_count + 1, sizeof *stamps);
    if (!stamps)
        return pln_fail_host_memory("program_profile");
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)plan->kernel_count + 1};
    VkQueryPool times;
    pln_status status =
        pln_vk_check(pln_vk_api.vkCreateQueryPool(vk->device, &info, NULL, &times), "profiling");
    if (status == PLN_OK) {
        status = run_timed(plan, times, stamps);
        pln_vk_api.vkDestroyQueryPool(vk->device, times, NULL);
    }
    uint64_t mask = UINT64_MAX >> (64 - vk->can.timestamp_bits);
    for (size_t i = 0; i < plan->kernel_count; i++)
        seconds[i] = 1e-9 * vk->can.properties.limits.timestampPeriod *
                     (double)((stamps[i + 1] - stamps[i]) & mask);
    free(stamps);
    return status;
}

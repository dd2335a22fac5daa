/* The device's one queue. Transfers gather in a batch, with their data in the staging ring, and go
 * with the next submission, or sooner if the host needs their result. Every transfer and program
 * ends with a barrier, so nothing needs to start with one. */
#include <string.h>

#include "backends/vulkan/device/state.h"

static VkResult create_objects(pln_vk *vk) {
    pln_vk_queue *q = &vk->queue;
    VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                       .pNext = &type};
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = vk->can.family};
    VkResult result = pln_vk_api.vkCreateSemaphore(vk->device, &semaphore, NULL, &q->timeline);
    if (result == VK_SUCCESS)
        result = pln_vk_api.vkCreateCommandPool(vk->device, &pool, NULL, &q->pool);
    for (int i = 0; i < PLN_VK_BATCHES && result == VK_SUCCESS; i++) {
        VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = q->pool,
                                            .commandBufferCount = 1};
        result = pln_vk_api.vkAllocateCommandBuffers(vk->device, &info, &q->batches[i].commands);
    }
    return result;
}

void pln_vk_full_barrier(VkCommandBuffer commands) {
    VkPipelineStageFlags stages =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = writes,
                               .dstAccessMask =
                                   writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT |
                                   VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT};
    pln_vk_api.vkCmdPipelineBarrier(commands, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                                    &barrier, 0, NULL, 0, NULL);
}

static VkResult wait_for(pln_vk *vk, uint64_t serial) {
    VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                .semaphoreCount = 1,
                                .pSemaphores = &vk->queue.timeline,
                                .pValues = &serial};
    return pln_vk_api.vkWaitSemaphores(vk->device, &info, UINT64_MAX);
}

/* The functions down to `leave` need the lock, and do nothing after a failure. */

static bool succeeds(pln_vk_queue *q, VkResult result) {
    if (q->failure == VK_SUCCESS)
        q->failure = result;
    return q->failure == VK_SUCCESS;
}

static pln_vk_batch *next_batch(pln_vk_queue *q) {
    return &q->batches[q->used_batches % PLN_VK_BATCHES];
}

static bool begin(pln_vk *vk, VkCommandBuffer commands) {
    pln_vk_queue *q = &vk->queue;
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    return q->failure == VK_SUCCESS && succeeds(q, wait_for(vk, next_batch(q)->serial)) &&
           succeeds(q, pln_vk_api.vkBeginCommandBuffer(commands, &info));
}

static void record_copy(VkCommandBuffer commands, VkBuffer target, size_t target_offset,
                        VkBuffer source, size_t source_offset, size_t size) {
    VkBufferCopy region = {source_offset, target_offset, size};
    pln_vk_api.vkCmdCopyBuffer(commands, source, target, 1, &region);
    pln_vk_full_barrier(commands);
}

static VkCommandBuffer open_batch(pln_vk *vk) {
    pln_vk_queue *q = &vk->queue;
    if (!q->is_open)
        q->is_open = begin(vk, next_batch(q)->commands);
    return q->failure == VK_SUCCESS ? next_batch(q)->commands : NULL;
}

static void close_batch(pln_vk_queue *q) {
    pln_vk_batch *batch = next_batch(q);
    if (q->is_open && q->failure == VK_SUCCESS &&
        succeeds(q, pln_vk_api.vkEndCommandBuffer(batch->commands))) {
        q->ready[q->ready_count++] = batch->commands;
        batch->serial = q->submitted + 1;
        q->used_batches++;
    }
    q->is_open = false;
}

static void submit(pln_vk_queue *q) {
    close_batch(q);
    uint64_t serial = q->submitted + 1;
    VkTimelineSemaphoreSubmitInfo signal = {.sType =
                                                VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                            .signalSemaphoreValueCount = 1,
                                            .pSignalSemaphoreValues = &serial};
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .pNext = &signal,
                         .commandBufferCount = q->ready_count,
                         .pCommandBuffers = q->ready,
                         .signalSemaphoreCount = 1,
                         .pSignalSemaphores = &q->timeline};
    if (q->ready_count > 0 && q->failure == VK_SUCCESS &&
        succeeds(q, pln_vk_api.vkQueueSubmit(q->queue, 1, &info, VK_NULL_HANDLE)))
        q->submitted = serial;
    q->ready_count = 0;
    q->staged_bytes = 0;
}

/* It waits after a failure too, so that nothing is freed under work that still runs. */
static bool finish(pln_vk *vk) {
    submit(&vk->queue);
    return succeeds(&vk->queue, wait_for(vk, vk->queue.submitted));
}

static bool is_idle(pln_vk *vk) {
    pln_vk_queue *q = &vk->queue;
    uint64_t finished = 0;
    return !q->is_open &&
           succeeds(q, pln_vk_api.vkGetSemaphoreCounterValue(vk->device, q->timeline, &finished)) &&
           finished == q->submitted;
}

/* A transfer's fence is the serial of its submission. `leave` words any failure. */
static pln_status await_transfer(void *owner, const pln_transfer *transfer) {
    pln_vk *vk = owner;
    pln_vk_queue *q = &vk->queue;
    if (transfer->fence > q->submitted)
        submit(q);
    bool is_done = q->failure == VK_SUCCESS && succeeds(q, wait_for(vk, transfer->fence));
    return is_done ? PLN_OK : PLN_ERROR_DEVICE;
}

/* Writes `source` to the memory, or if that is NULL reads from there. */
static void stage(pln_vk *vk, const pln_memory *memory, size_t offset, const char *source,
                  char *destination, size_t size) {
    pln_vk_queue *q = &vk->queue;
    const pln_vk_piece *piece = memory->handle;
    VkBuffer buffer = piece->block->buffer, ring = q->staging_block.buffer;
    for (size_t done = 0; done < size; done += PLN_STAGING_PIECE) {
        /* The device copies one piece while the host fills the next. */
        if (q->staged_bytes >= PLN_STAGING_PIECE)
            submit(q);
        pln_transfer *t;
        if (pln_staging_begin(&q->staging, size - done, source ? NULL : destination + done, &t))
            return;
        VkCommandBuffer commands = open_batch(vk);
        if (!commands)
            return;
        size_t place = piece->offset + offset + done;
        if (source) {
            memcpy(q->staging.bytes + t->offset, source + done, t->size);
            record_copy(commands, buffer, place, ring, t->offset, t->size);
        } else {
            record_copy(commands, ring, t->offset, buffer, place, t->size);
        }
        t->fence = q->submitted + 1;
        q->staged_bytes += t->size;
    }
}

static pln_vk *enter(pln_vk *vk) {
    pthread_mutex_lock(&vk->queue.lock);
    return vk;
}

static pln_status leave(pln_vk *vk, const char *doing) {
    VkResult failure = vk->queue.failure;
    pthread_mutex_unlock(&vk->queue.lock);
    pln_status status = pln_vk_check(failure, doing);
    /* PLN_ERROR_MEMORY would promise that the call can succeed once there is room. */
    if (status == PLN_ERROR_MEMORY)
        return pln_fail(PLN_ERROR_DEVICE, "%s, and queued work was lost: open the device again",
                        pln_last_error());
    return status;
}

pln_status pln_vk_write(pln_device *device, const pln_memory *memory, size_t offset,
                        const void *data, size_t size) {
    pln_vk *vk = enter(device->state);
    char *mapped = pln_vk_mapped(memory);
    if (mapped && (size > PLN_STAGING_BYTES ? finish(vk) : is_idle(vk)))
        memcpy(mapped + offset, data, size);
    else
        stage(vk, memory, offset, data, NULL, size);
    return leave(vk, "writing a tensor");
}

pln_status pln_vk_read(pln_device *device, const pln_memory *memory, size_t offset, void *data,
                       size_t size) {
    pln_vk *vk = enter(device->state);
    const char *mapped = pln_vk_mapped(memory);
    if (!mapped) {
        stage(vk, memory, offset, NULL, data, size);
        (void)pln_staging_end(&vk->queue.staging, vk->queue.staging.begun);
    } else if (finish(vk)) {
        memcpy(data, mapped + offset, size);
    }
    return leave(vk, "reading a tensor");
}

pln_status pln_vk_copy(pln_device *device, const pln_memory *target, size_t target_offset,
                       const pln_memory *source, size_t source_offset, size_t size) {
    pln_vk *vk = enter(device->state);
    const pln_vk_piece *to = target->handle, *from = source->handle;
    VkCommandBuffer commands = size > 0 ? open_batch(vk) : NULL;
    if (commands)
        record_copy(commands, to->block->buffer, to->offset + target_offset, from->block->buffer,
                    from->offset + source_offset, size);
    return leave(vk, "copying a tensor");
}

/* The device fills only whole words. */
pln_status pln_vk_fill(pln_device *device, const pln_memory *memory, size_t offset, uint8_t byte,
                       size_t size) {
    pln_vk *vk = enter(device->state);
    const pln_vk_piece *piece = memory->handle;
    uint32_t word = byte * 0x01010101u;
    size_t head = pln_min(-offset % 4, size), tail = (size - head) % 4;
    stage(vk, memory, offset, (const char *)&word, NULL, head);
    stage(vk, memory, offset + size - tail, (const char *)&word, NULL, tail);
    VkCommandBuffer commands = size > head + tail ? open_batch(vk) : NULL;
    if (commands) {
        pln_vk_api.vkCmdFillBuffer(commands, piece->block->buffer, piece->offset + offset + head,
                                   size - head - tail, word);
        pln_vk_full_barrier(commands);
    }
    return leave(vk, "filling a tensor");
}

/* Each is a call of its own, since a driver may join the submissions of one call. */
pln_status pln_vk_enqueue(pln_vk *vk, const VkCommandBuffer *commands, uint32_t count,
                          const pln_read *reads, size_t read_count, pln_vk_ticket *ticket) {
    pln_vk_queue *q = &enter(vk)->queue;
    for (uint32_t i = 0; i < count; i++) {
        if (i > 0)
            submit(q);
        close_batch(q);
        q->ready[q->ready_count++] = commands[i];
    }
    for (size_t i = 0; i < read_count; i++) {
        const pln_tensor *tensor = reads[i].tensor;
        stage(vk, &tensor->memory, tensor->offset + reads[i].offset, NULL, reads[i].data,
              reads[i].size);
    }
    submit(q);
    /* Nobody else will wait for a program that was submitted in part. */
    if (q->failure != VK_SUCCESS) {
        finish(vk);
        (void)pln_staging_end(&q->staging, q->staging.begun);
    }
    *ticket = (pln_vk_ticket){q->submitted, q->staging.begun};
    return leave(vk, "submitting a program");
}

pln_status pln_vk_await(pln_vk *vk, pln_vk_ticket ticket) {
    VkResult result = wait_for(vk, ticket.serial);
    pln_vk_queue *q = &enter(vk)->queue;
    succeeds(q, result);
    (void)pln_staging_end(&q->staging, ticket.transfers);
    return leave(vk, "running a program");
}

pln_status pln_vk_finish(pln_vk *vk) {
    finish(enter(vk));
    return leave(vk, "waiting for its work");
}

void pln_vk_drain(pln_vk *vk) {
    finish(enter(vk));
    pthread_mutex_unlock(&vk->queue.lock);
}

pln_status pln_vk_open_queue(pln_vk *vk) {
    pln_vk_api.vkGetDeviceQueue(vk->device, vk->can.family, 0, &vk->queue.queue);
    pln_status status = pln_vk_check(create_objects(vk), "opening the device");
    if (status == PLN_OK)
        status = pln_vk_host_block_new(vk, PLN_STAGING_BYTES, &vk->queue.staging_block);
    vk->queue.staging.bytes = vk->queue.staging_block.mapped;
    vk->queue.staging.await = await_transfer;
    vk->queue.staging.owner = vk;
    return status;
}

void pln_vk_close_queue(pln_vk *vk) {
    (void)pln_vk_api.vkDeviceWaitIdle(vk->device);
    pln_vk_api.vkDestroyCommandPool(vk->device, vk->queue.pool, NULL);
    pln_vk_api.vkDestroySemaphore(vk->device, vk->queue.timeline, NULL);
    pln_vk_block_free(vk, &vk->queue.staging_block);
}

/* Device memory. Drivers allow few allocations and round each far up, so small ones share blocks.
 */
#include <stdlib.h>

#include "backends/vulkan/device/state.h"
#include "common/arithmetic.h"
#include "core/arguments.h"

enum { SHARED_BLOCK_BYTES = 64 << 20, LARGEST_SHARING = 16 << 20 };

static size_t unallocated_bytes(const pln_vk *vk) {
    size_t total = vk->memory_types.memoryHeaps[vk->heap].size;
    return total > vk->allocated_bytes ? total - vk->allocated_bytes : 0;
}

size_t pln_vk_free_bytes(pln_vk *vk) {
    pthread_mutex_lock(&vk->memory_lock);
    size_t bytes = unallocated_bytes(vk);
    pthread_mutex_unlock(&vk->memory_lock);
    if (!vk->can.has_budget)
        return bytes;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 properties = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, .pNext = &budget};
    pln_vk_api.vkGetPhysicalDeviceMemoryProperties2(vk->physical, &properties);
    size_t most = budget.heapBudget[vk->heap], used = budget.heapUsage[vk->heap];
    size_t left = most > used ? most - used : 0;
    return pln_min(left, bytes);
}

/* Puts the piece in the first gap that holds it. */
static bool place_in(pln_vk_block *block, pln_vk_piece *piece) {
    size_t offset = pln_vk_align(block->address) - block->address;
    pln_vk_piece **link = &block->pieces;
    for (; *link && (*link)->offset - offset < piece->size; link = &(*link)->next)
        offset = (*link)->offset + (*link)->size;
    if (block->size - offset < piece->size)
        return false;
    *piece = (pln_vk_piece){*link, block, offset, piece->size};
    *link = piece;
    return true;
}

/* Some drivers would hand out more than they have, and fail only when it is touched. */
static VkResult place_in_new_block(pln_vk *vk, bool is_shared, pln_vk_piece *piece) {
    size_t size = is_shared ? SHARED_BLOCK_BYTES : piece->size + PLN_MEMORY_ALIGNMENT;
    if (size > unallocated_bytes(vk))
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    pln_vk_block *block = malloc(sizeof *block);
    VkResult result =
        block ? pln_vk_block_new(vk, size, false, block) : VK_ERROR_OUT_OF_HOST_MEMORY;
    if (result != VK_SUCCESS) {
        free(block);
        return result;
    }
    block->is_shared = is_shared;
    block->next = vk->blocks;
    vk->blocks = block;
    vk->allocated_bytes += size;
    return place_in(block, piece) ? VK_SUCCESS : VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static VkResult place(pln_vk *vk, pln_vk_piece *piece) {
    if (piece->size <= LARGEST_SHARING) {
        for (pln_vk_block *block = vk->blocks; block; block = block->next) {
            if (block->is_shared && place_in(block, piece))
                return VK_SUCCESS;
        }
        if (SHARED_BLOCK_BYTES <= vk->can.largest_allocation &&
            place_in_new_block(vk, true, piece) == VK_SUCCESS)
            return VK_SUCCESS;
    }
    return place_in_new_block(vk, false, piece);
}

pln_status pln_vk_allocate(pln_device *device, size_t size, pln_memory *memory) {
    pln_vk *vk = device->state;
    size_t most = vk->can.largest_allocation - 2 * PLN_MEMORY_ALIGNMENT;
    if (size > most)
        return pln_fail(PLN_ERROR_MEMORY,
                        "device %s has no memory for %zu bytes: it allocates at most %zu at once",
                        device->name, size, most);
    pln_vk_piece *piece = calloc(1, sizeof *piece);
    if (!piece)
        return pln_fail_host_memory("allocating device memory");
    piece->size = pln_vk_align(size);
    pthread_mutex_lock(&vk->memory_lock);
    VkResult result = place(vk, piece);
    pthread_mutex_unlock(&vk->memory_lock);
    if (result == VK_SUCCESS) {
        *memory = (pln_memory){piece->block->address + piece->offset, size, piece};
        return PLN_OK;
    }
    free(piece);
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
        return pln_fail(PLN_ERROR_MEMORY, "device %s has no memory for %zu bytes", device->name,
                        size);
    return pln_vk_check(result, "allocating device memory");
}

static void remove_block(pln_vk *vk, pln_vk_block *block) {
    pln_vk_block **link = &vk->blocks;
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    vk->allocated_bytes -= block->size;
    pln_vk_block_free(vk, block);
    free(block);
}

/* A piece can be used again at once, since the queue is in order, but a block must be idle before
 * it goes. The last shared one stays, or every small tensor could cost a block's life. */
void pln_vk_release(pln_device *device, pln_memory *memory) {
    pln_vk *vk = device->state;
    pln_vk_piece *piece = memory->handle;
    if (!piece)
        return;
    pln_vk_block *block = piece->block;
    pthread_mutex_lock(&vk->memory_lock);
    pln_vk_piece **link = &block->pieces;
    while (*link != piece)
        link = &(*link)->next;
    *link = piece->next;
    bool stays = block->is_shared && vk->allocated_bytes == block->size;
    if (!block->pieces && !stays) {
        pln_vk_drain(vk);
        remove_block(vk, block);
    }
    pthread_mutex_unlock(&vk->memory_lock);
    free(piece);
    *memory = (pln_memory){0};
}

/* The piece comes first, since a handle points to one. */
typedef struct host_allocation {
    pln_vk_piece piece;
    pln_vk_block block;
} host_allocation;

pln_status pln_vk_allocate_host(pln_device *device, size_t size, pln_memory *memory) {
    host_allocation *made = calloc(1, sizeof *made);
    if (!made)
        return pln_fail_host_memory("locking host memory");
    made->piece.size = pln_vk_align(size);
    VkResult result = pln_vk_block_new(device->state, made->piece.size + PLN_MEMORY_ALIGNMENT, true,
                                       &made->block);
    if (result == VK_SUCCESS) {
        place_in(&made->block, &made->piece);
        *memory = (pln_memory){made->block.address + made->piece.offset, size, made};
        return PLN_OK;
    }
    free(made);
    return pln_vk_check(result, "locking host memory");
}

void pln_vk_release_host(pln_device *device, pln_memory *memory) {
    host_allocation *allocation = memory->handle;
    pln_vk_drain(device->state);
    pln_vk_block_free(device->state, &allocation->block);
    free(allocation);
}

void pln_vk_close_memory(pln_vk *vk) {
    while (vk->blocks)
        remove_block(vk, vk->blocks);
}

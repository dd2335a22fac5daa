/* The driver's allocations, and the types of memory that they come from. */
#include "backends/vulkan/device/state.h"

#define MAPPABLE (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define CACHED (MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)

/* The first of the allowed types with these flags, or -1. Drivers list the plainest first. */
static int find_type(const pln_vk *vk, uint32_t allowed, VkMemoryPropertyFlags flags) {
    for (uint32_t i = 0; i < vk->memory_types.memoryTypeCount; i++) {
        if (allowed >> i & 1 && (vk->memory_types.memoryTypes[i].propertyFlags & flags) == flags)
            return (int)i;
    }
    return -1;
}

static int choose_type(const pln_vk *vk, uint32_t allowed, bool is_on_host) {
    if (!is_on_host)
        return find_type(vk, allowed,
                         VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | (vk->can.is_mapped ? CACHED : 0));
    int cached = find_type(vk, allowed, CACHED);
    return cached >= 0 ? cached : find_type(vk, allowed, MAPPABLE);
}

static uint32_t heap_of(const pln_vk *vk, int type) {
    return vk->memory_types.memoryTypes[type < 0 ? 0 : type].heapIndex;
}

void pln_vk_open_memory(pln_vk *vk) {
    VkPhysicalDeviceMemoryProperties2 properties = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    pln_vk_api.vkGetPhysicalDeviceMemoryProperties2(vk->physical, &properties);
    vk->memory_types = properties.memoryProperties;
    /* Some drivers let the host map only a small window, in a heap of its own. Others, as AMD's,
     * map it all but uncached, where reads and scattered writes are far slower than staging. */
    vk->heap = heap_of(vk, find_type(vk, UINT32_MAX, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT));
    int type = choose_type(vk, UINT32_MAX, false);
    vk->can.is_mapped &= type >= 0 && heap_of(vk, type) == vk->heap;
}

void pln_vk_block_free(pln_vk *vk, pln_vk_block *block) {
    pln_vk_api.vkDestroyBuffer(vk->device, block->buffer, NULL);
    pln_vk_api.vkFreeMemory(vk->device, block->memory, NULL);
    *block = (pln_vk_block){0};
}

static VkResult back_buffer(pln_vk *vk, bool is_on_host, pln_vk_block *block) {
    VkMemoryRequirements needs;
    pln_vk_api.vkGetBufferMemoryRequirements(vk->device, block->buffer, &needs);
    int type = choose_type(vk, needs.memoryTypeBits, is_on_host);
    if (type < 0)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .pNext = &flags,
                                 .allocationSize = needs.size,
                                 .memoryTypeIndex = (uint32_t)type};
    VkDeviceMemory memory;
    VkResult result = pln_vk_api.vkAllocateMemory(vk->device, &info, NULL, &memory);
    if (result != VK_SUCCESS)
        return result;
    block->memory = memory;
    result = pln_vk_api.vkBindBufferMemory(vk->device, block->buffer, memory, 0);
    if (result == VK_SUCCESS && (is_on_host || vk->can.is_mapped))
        result = pln_vk_api.vkMapMemory(vk->device, memory, 0, VK_WHOLE_SIZE, 0,
                                        (void **)&block->mapped);
    return result;
}

VkResult pln_vk_block_new(pln_vk *vk, size_t size, bool is_on_host, pln_vk_block *block) {
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = size,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                 VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    VkBuffer buffer;
    VkResult result = pln_vk_api.vkCreateBuffer(vk->device, &info, NULL, &buffer);
    if (result != VK_SUCCESS)
        return result;
    *block = (pln_vk_block){.buffer = buffer, .size = size};
    result = back_buffer(vk, is_on_host, block);
    if (result != VK_SUCCESS)
        pln_vk_block_free(vk, block);
    else
        block->address = pln_vk_api.vkGetBufferDeviceAddress(
            vk->device,
            &(VkBufferDeviceAddressInfo){.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = buffer});
    return result;
}

pln_status pln_vk_host_block_new(pln_vk *vk, size_t size, pln_vk_block *block) {
    return pln_vk_check(pln_vk_block_new(vk, size, true, block), "making room for transfers");
}

char *pln_vk_mapped(const pln_memory *memory) {
    const pln_vk_piece *piece = memory->handle;
    return piece->block->mapped ? piece->block->mapped + piece->offset : NULL;
}

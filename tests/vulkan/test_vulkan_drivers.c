/* What the back end makes of drivers that are not at hand. The tests change what the real one says
 * of itself, to what those would say. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "backends/vulkan/device/state.h"

typedef struct driver {
    uint32_t vendor, version;
    VkDriverId id;
    uint32_t least_subgroup, most_subgroup, most_subgroups; /* 0 of those if it cannot pin a size */
    uint64_t largest_buffer;
    bool is_uncached;
} driver;

static const driver intel = {0x8086, 1,  VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA,
                             8,      32, .most_subgroups = 64};
static const driver rdna = {0x1002, 1,  VK_DRIVER_ID_MESA_RADV,
                            32,     64, .most_subgroups = UINT32_MAX};
static const driver gcn = {0x1002, 1, VK_DRIVER_ID_MESA_RADV, 64, 64, .most_subgroups = 0};
static const driver apple = {0x106b, 10400, VK_DRIVER_ID_MOLTENVK, 4, 32, .most_subgroups = 0};
static const driver intel_mac = {0x8086, 10400, VK_DRIVER_ID_MOLTENVK, 8, 32, .most_subgroups = 0};

static pln_vk_functions real;
static driver pose;

static void posed_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties) {
    real.vkGetPhysicalDeviceProperties(device, properties);
    properties->vendorID = pose.vendor;
    properties->driverVersion = pose.version;
}

static void posed_chain(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *properties) {
    real.vkGetPhysicalDeviceProperties2(device, properties);
    for (VkBaseOutStructure *link = properties->pNext; link; link = link->pNext) {
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES) {
            ((VkPhysicalDeviceVulkan12Properties *)link)->driverID = pose.id;
        } else if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES) {
            if (pose.largest_buffer)
                ((VkPhysicalDeviceMaintenance4Properties *)link)->maxBufferSize =
                    pose.largest_buffer;
        } else if (link->sType ==
                   VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES) {
            VkPhysicalDeviceSubgroupSizeControlProperties *sizes = (void *)link;
            sizes->minSubgroupSize = pose.least_subgroup;
            sizes->maxSubgroupSize = pose.most_subgroup;
            sizes->maxComputeWorkgroupSubgroups = pose.most_subgroups;
            sizes->requiredSubgroupSizeStages =
                pose.most_subgroups ? VK_SHADER_STAGE_COMPUTE_BIT : 0;
        }
    }
}

static void posed_memory(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2 *properties) {
    real.vkGetPhysicalDeviceMemoryProperties2(device, properties);
    VkPhysicalDeviceMemoryProperties *memory = &properties->memoryProperties;
    for (uint32_t i = 0; i < memory->memoryTypeCount && pose.is_uncached; i++)
        memory->memoryTypes[i].propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
}

static pln_device *open_as(driver other) {
    pln_device *device;
    pose = other;
    if (pln_device_open("vulkan", NULL, &device) != PLN_OK)
        fail_msg("%s", pln_last_error());
    return device;
}

static void assert_subgroups(driver other, uint32_t width, uint32_t pinned_size) {
    pln_device *device = open_as(other);
    const pln_vk *vk = device->state;
    assert_int_equal(vk->can.width, width);
    assert_int_equal(vk->can.pinned_size, pinned_size);
    pln_device_free(device);
}

static void subgroups_suit_each_driver(void **state) {
    (void)state;
    assert_subgroups(intel, 8, 8);
    assert_subgroups(rdna, 32, 32);
    assert_subgroups(gcn, 64, 0);
    assert_subgroups(apple, 32, 0);
    assert_subgroups(intel_mac, 8, 0);
}

static void subgroups_may_be_wider_than_promised(void **state) {
    (void)state;
    enum { LENGTH = 5000 };
    static float values[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        values[i] = (float)i;
    driver narrow = intel_mac;
    narrow.least_subgroup = 2;
    pln_device *device = open_as(narrow);
    pln_graph *g = pln_graph_new(device);
    pln_value x = pln_constant(g, PLN_F32, PLN_SHAPE(1, LENGTH), values);
    pln_tensor *result;
    float sum = 0;
    assert_int_equal(pln_eval(g, pln_sum(g, x, 1), NULL, &result), PLN_OK);
    assert_int_equal(pln_tensor_read(result, &sum, sizeof sum), PLN_OK);
    assert_true(2 * sum == (float)(LENGTH * (LENGTH - 1)));
    pln_tensor_free(result);
    pln_graph_free(g);
    pln_device_free(device);
}

static void an_old_moltenvk_is_refused(void **state) {
    (void)state;
    pln_device *device;
    pose = apple;
    pose.version = 10300;
    assert_int_equal(pln_device_open("vulkan", NULL, &device), PLN_ERROR_UNSUPPORTED);
    assert_non_null(strstr(pln_last_error(), "MoltenVK 1.4"));
}

static void buffers_may_be_smaller_than_allocations(void **state) {
    (void)state;
    driver small = intel;
    small.largest_buffer = 1 << 20;
    pln_device *device = open_as(small);
    pln_memory memory;
    assert_int_equal(pln_vk_allocate(device, small.largest_buffer, &memory), PLN_ERROR_MEMORY);
    assert_non_null(strstr(pln_last_error(), "at most"));
    pln_device_free(device);
}

static void only_cached_memory_is_mapped(void **state) {
    (void)state;
    for (int is_uncached = 0; is_uncached < 2; is_uncached++) {
        driver other = rdna;
        other.is_uncached = is_uncached;
        pln_device *device = open_as(other);
        pln_memory memory;
        char found[6];
        assert_int_equal(pln_vk_allocate(device, sizeof found, &memory), PLN_OK);
        assert_int_equal(pln_vk_mapped(&memory) == NULL, is_uncached);
        assert_int_equal(pln_vk_write(device, &memory, 0, "bytes", sizeof found), PLN_OK);
        assert_int_equal(pln_vk_read(device, &memory, 0, found, sizeof found), PLN_OK);
        assert_string_equal(found, "bytes");
        pln_vk_release(device, &memory);
        pln_device_free(device);
    }
}

static VkResult refuse_submission(VkQueue queue, uint32_t count, const VkSubmitInfo *infos,
                                  VkFence fence) {
    (void)queue, (void)count, (void)infos, (void)fence;
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static void a_queue_that_ran_out_of_memory_is_a_failed_device(void **state) {
    (void)state;
    pln_device *device = open_as(intel);
    pln_memory memory;
    assert_int_equal(pln_vk_allocate(device, 4, &memory), PLN_OK);
    assert_int_equal(pln_vk_fill(device, &memory, 0, 1, 4), PLN_OK);
    pln_vk_api.vkQueueSubmit = refuse_submission;
    pln_status status = pln_device_wait(device);
    pln_vk_api.vkQueueSubmit = real.vkQueueSubmit;
    assert_int_equal(status, PLN_ERROR_DEVICE);
    assert_int_equal(pln_vk_read(device, &memory, 0, (char[4]){0}, 4), PLN_ERROR_DEVICE);
    assert_non_null(strstr(pln_last_error(), "out of device memory"));
    pln_vk_release(device, &memory);
    pln_device_free(device);
}

int main(void) {
    if (setenv("PLANISH_VULKAN_CACHE", "", 1) != 0 || pln_vk_count() == 0) {
        (void)fputs("There is no Vulkan device.\n", stderr);
        return EXIT_FAILURE;
    }
    real = pln_vk_api;
    pln_vk_api.vkGetPhysicalDeviceProperties = posed_properties;
    pln_vk_api.vkGetPhysicalDeviceProperties2 = posed_chain;
    pln_vk_api.vkGetPhysicalDeviceMemoryProperties2 = posed_memory;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(subgroups_suit_each_driver),
        cmocka_unit_test(subgroups_may_be_wider_than_promised),
        cmocka_unit_test(an_old_moltenvk_is_refused),
        cmocka_unit_test(buffers_may_be_smaller_than_allocations),
        cmocka_unit_test(only_cached_memory_is_mapped),
        cmocka_unit_test(a_queue_that_ran_out_of_memory_is_a_failed_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Finding out what a device can do, and creating it with just that. */
#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/device/matrices.h"
#include "backends/vulkan/device/state.h"
#include "common/arithmetic.h"
#include "core/arguments.h"

enum { MAX_FAMILIES = 32, MAX_MATRIX_SHAPES = 256, MAX_WIDTH = 64 };

/* Before 1.3 MoltenVK ignores the constants that size arrays, and before 1.4 it compiles with fast
 * maths whatever a shader asks. Either gives wrong results without an error. */
enum { LEAST_MOLTENVK = 10400, VENDOR_APPLE = 0x106b };

/* A desktop resets a GPU that spends about two seconds on one submission. These are under a second
 * of f32 multiply-adds at 0.3 TFLOPS, and at 1.2. */
#define INTEGRATED_SUBMISSION_WORK (INT64_C(1) << 37)
#define DISCRETE_SUBMISSION_WORK (INT64_C(1) << 39)

/* Shaders index elements, of two bytes or more, with 32 bits. */
#define MAX_ALLOCATION ((UINT64_C(1) << 33) - (1 << 20))

/* Not in the headers that are meant for release, but it must be enabled where it is present. */
#define PORTABILITY_SUBSET "VK_KHR_portability_subset"

typedef struct feature_chain {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
} feature_chain;

static void link_features(feature_chain *f, bool has_subgroup_control, bool has_matrices) {
    f->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    f->core.pNext = &f->v11;
    f->v11.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES;
    f->v11.pNext = &f->v12;
    f->v12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES;
    f->v12.pNext = has_subgroup_control ? &f->subgroups : NULL;
    f->subgroups.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT;
    f->subgroups.pNext = has_matrices ? &f->matrices : NULL;
    f->matrices.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR;
}

/* Whether PLANISH_VULKAN, a list with commas, has this word. */
static bool is_asked(const char *word) {
    size_t length = strlen(word);
    for (const char *at = getenv("PLANISH_VULKAN"); at; at = strchr(at, ',')) {
        at += *at == ',';
        if (strncmp(at, word, length) == 0 && (at[length] == ',' || !at[length]))
            return true;
    }
    return false;
}

static pln_status find_extensions(pln_vk *vk, bool *has_matrices) {
    uint32_t count = 0;
    (void)pln_vk_api.vkEnumerateDeviceExtensionProperties(vk->physical, NULL, &count, NULL);
    VkExtensionProperties *extensions = calloc(count + 1, sizeof *extensions);
    if (!extensions)
        return pln_fail_host_memory("device_open");
    VkResult result =
        pln_vk_api.vkEnumerateDeviceExtensionProperties(vk->physical, NULL, &count, extensions);
    for (uint32_t i = 0; i < count && result == VK_SUCCESS; i++) {
        const char *name = extensions[i].extensionName;
        vk->can.has_budget |= strcmp(name, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME) == 0;
        vk->can.has_buffer_limit |= strcmp(name, VK_KHR_MAINTENANCE_4_EXTENSION_NAME) == 0;
        vk->can.has_subgroup_control |=
            strcmp(name, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME) == 0;
        vk->can.is_portability_subset |= strcmp(name, PORTABILITY_SUBSET) == 0;
        *has_matrices |= strcmp(name, "VK_KHR_cooperative_matrix") == 0;
    }
    free(extensions);
    return pln_vk_check(result, "listing extensions");
}

/* The first family that computes is the one that drivers tune for. */
static bool find_family(pln_vk *vk) {
    VkQueueFamilyProperties kinds[MAX_FAMILIES];
    uint32_t count = MAX_FAMILIES;
    pln_vk_api.vkGetPhysicalDeviceQueueFamilyProperties(vk->physical, &count, kinds);
    for (uint32_t i = 0; i < count; i++) {
        if (kinds[i].queueFlags & VK_QUEUE_COMPUTE_BIT) {
            vk->can.family = i;
            vk->can.timestamp_bits = kinds[i].timestampValidBits;
            return true;
        }
    }
    return false;
}

/* Shuffles need to know which threads share a subgroup, which only full subgroups promise. The
 * narrowest leaves each thread the most registers: at 32 an Intel GPU spills in every product. */
static void choose_width(pln_vk_abilities *can, const feature_chain *has,
                         const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *sizes) {
    can->width = 1;
    if (!has->subgroups.subgroupSizeControl || !has->subgroups.computeFullSubgroups ||
        sizes->maxSubgroupSize > 128 || is_asked("no-subgroups"))
        return;
    /* MoltenVK guesses that Apple's subgroups may be as narrow as 4, but they are always 32. */
    uint32_t size =
        can->properties.vendorID == VENDOR_APPLE ? sizes->maxSubgroupSize : sizes->minSubgroupSize;
    can->width = pln_min(size, MAX_WIDTH);
    if (sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT && size <= MAX_WIDTH &&
        (uint64_t)size * sizes->maxComputeWorkgroupSubgroups >= PLN_VK_WORKGROUP_THREADS)
        can->pinned_size = size;
}

/* A buffer spans each allocation, and may have a lower limit of its own. */
static size_t largest_allocation(const pln_vk *vk, uint64_t bytes) {
    VkPhysicalDeviceMaintenance4PropertiesKHR buffers = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR,
        .maxBufferSize = bytes};
    VkPhysicalDeviceProperties2 properties = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &buffers};
    if (vk->can.has_buffer_limit)
        pln_vk_api.vkGetPhysicalDeviceProperties2(vk->physical, &properties);
    bytes = pln_min(buffers.maxBufferSize, bytes);
    return pln_min(bytes, MAX_ALLOCATION);
}

static bool is_usable_side(uint32_t side) {
    return side == 8 || side == 16;
}

/* The largest shape of f16 products with f32 sums that the shaders' tiles can be cut into. */
static void choose_matrices(pln_vk *vk, const feature_chain *has) {
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)pln_vk_find_function(
            "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR shapes[MAX_MATRIX_SHAPES];
    uint32_t count = MAX_MATRIX_SHAPES, width = vk->can.pinned_size, *best = vk->can.matrix;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (!has->matrices.cooperativeMatrix || !has->v12.shaderFloat16 ||
        !has->v12.vulkanMemoryModelDeviceScope || !list || list(vk->physical, &count, shapes) < 0)
        return;
    for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
        bool is_usable = s->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && s->BType == s->AType &&
                         s->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && s->ResultType == s->CType &&
                         s->scope == VK_SCOPE_SUBGROUP_KHR && !s->saturatingAccumulation &&
                         is_usable_side(s->MSize) && is_usable_side(s->NSize) &&
                         is_usable_side(s->KSize) && s->MSize <= width && width <= 4 * s->MSize;
        vk->can.has_narrow_matrices |=
            is_usable && s->MSize == 16 && s->NSize == 8 && s->KSize == 16;
        if (is_usable && s->MSize * s->NSize * s->KSize > best[0] * best[1] * best[2]) {
            best[0] = s->MSize;
            best[1] = s->NSize;
            best[2] = s->KSize;
        }
    }
}

static const char *missing_ability(pln_vk *vk, const feature_chain *has,
                                   const VkPhysicalDeviceVulkan11Properties *v11,
                                   const VkPhysicalDeviceVulkan12Properties *v12) {
    const VkPhysicalDeviceLimits *limits = &vk->can.properties.limits;
    const struct {
        bool is_present;
        const char *name;
    } needs[] = {
        {v12->driverID != VK_DRIVER_ID_MOLTENVK ||
             vk->can.properties.driverVersion >= LEAST_MOLTENVK,
         "MoltenVK 1.4 or later"},
        {has->v12.bufferDeviceAddress, "bufferDeviceAddress"},
        {has->v12.scalarBlockLayout, "scalarBlockLayout"},
        {has->v12.timelineSemaphore, "timelineSemaphore"},
        {has->v11.storageBuffer16BitAccess, "storageBuffer16BitAccess"},
        {has->core.features.shaderInt64, "shaderInt64"},
        {v12->shaderSignedZeroInfNanPreserveFloat32, "shaderSignedZeroInfNanPreserveFloat32"},
        {v11->subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT, "subgroup shuffles"},
        {limits->maxComputeWorkGroupInvocations >= PLN_VK_WORKGROUP_THREADS &&
             limits->maxComputeWorkGroupSize[0] >= PLN_VK_WORKGROUP_THREADS,
         "workgroups of 256 threads"},
        {limits->maxComputeSharedMemorySize >= PLN_VK_LEAST_SHARED_BYTES,
         "32 KiB of shared memory"},
        {find_family(vk), "a compute queue"},
    };
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++) {
        if (!needs[i].is_present)
            return needs[i].name;
    }
    return NULL;
}

static pln_status lacks(const pln_vk *vk, const char *ability) {
    return pln_fail(PLN_ERROR_UNSUPPORTED, "Vulkan device %s lacks %s",
                    vk->can.properties.deviceName, ability);
}

static pln_status find_abilities(pln_vk *vk) {
    pln_vk_abilities *can = &vk->can;
    pln_vk_api.vkGetPhysicalDeviceProperties(vk->physical, &can->properties);
    if (can->properties.apiVersion < VK_API_VERSION_1_2)
        return lacks(vk, "Vulkan 1.2");
    bool has_matrices = false;
    pln_status status = find_extensions(vk, &has_matrices);
    if (status != PLN_OK)
        return status;

    feature_chain has = {0};
    link_features(&has, can->has_subgroup_control, has_matrices && !is_asked("no-matrices"));
    pln_vk_api.vkGetPhysicalDeviceFeatures2(vk->physical, &has.core);
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT sizes = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT};
    VkPhysicalDeviceVulkan12Properties v12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
        .pNext = can->has_subgroup_control ? &sizes : NULL};
    VkPhysicalDeviceVulkan11Properties v11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &v12};
    pln_vk_api.vkGetPhysicalDeviceProperties2(
        vk->physical, &(VkPhysicalDeviceProperties2){
                          .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &v11});
    const char *missing = missing_ability(vk, &has, &v11, &v12);
    if (missing)
        return lacks(vk, missing);

    choose_width(can, &has, &sizes);
    choose_matrices(vk, &has);
    can->has_fragments = can->width == 32 && can->matrix[0] == 16 && can->matrix[1] == 16 &&
                         can->matrix[2] == 16 && !is_asked("no-fragments");
    can->takes_panels = can->matrix[0] && can->width <= 32 && is_asked("panels");
    can->has_halves = can->matrix[0] || (has.v12.shaderFloat16 && !is_asked("no-halves"));
    can->largest_allocation = largest_allocation(vk, v11.maxMemoryAllocationSize);
    VkPhysicalDeviceType type = can->properties.deviceType;
    bool is_software = type == VK_PHYSICAL_DEVICE_TYPE_CPU;
    can->is_integrated = is_software || type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    can->is_mapped = can->is_integrated && !is_asked("staged");
    can->submission_work =
        can->is_integrated ? INTEGRATED_SUBMISSION_WORK : DISCRETE_SUBMISSION_WORK;
    can->tuning = is_asked("specialized")              ? PLN_VK_TUNE_ALL
                  : is_software || is_asked("general") ? PLN_VK_TUNE_NONE
                                                       : PLN_VK_TUNE_LARGE;
    return PLN_OK;
}

pln_status pln_vk_create_device(pln_vk *vk) {
    pln_status status = find_abilities(vk);
    if (status != PLN_OK)
        return status;
    const pln_vk_abilities *can = &vk->can;
    bool has_subgroups = can->width > 1, has_matrices = can->matrix[0] != 0;
    feature_chain wanted = {
        .core.features.shaderInt64 = true,
        .v11.storageBuffer16BitAccess = true,
        .v12 = {.bufferDeviceAddress = true,
                .scalarBlockLayout = true,
                .timelineSemaphore = true,
                .shaderFloat16 = can->has_halves,
                .vulkanMemoryModel = has_matrices},
        .subgroups = {.subgroupSizeControl = true, .computeFullSubgroups = true},
        .matrices.cooperativeMatrix = true,
    };
    /* With the memory model on, the other shaders' atomics need its device scope. */
    wanted.v12.vulkanMemoryModelDeviceScope = has_matrices;
    link_features(&wanted, has_subgroups, has_matrices);

    const char *extensions[4];
    uint32_t count = 0;
    if (can->has_budget)
        extensions[count++] = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
    if (has_subgroups)
        extensions[count++] = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
    if (has_matrices)
        extensions[count++] = "VK_KHR_cooperative_matrix";
    if (can->is_portability_subset)
        extensions[count++] = PORTABILITY_SUBSET;

    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = can->family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &wanted.core,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = count,
                               .ppEnabledExtensionNames = extensions};
    VkDevice device;
    VkResult result = pln_vk_api.vkCreateDevice(vk->physical, &info, NULL, &device);
    if (result == VK_SUCCESS)
        vk->device = device;
    return pln_vk_check(result, "opening the device");
}

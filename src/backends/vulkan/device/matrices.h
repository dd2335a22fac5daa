/* VK_KHR_cooperative_matrix, for tools from before 2023, such as Debian 12's. Without it a prompt
 * is many times slower, so no build may leave it out. */
#ifndef PLANISH_VULKAN_MATRICES_H
#define PLANISH_VULKAN_MATRICES_H

#include "backends/vulkan/device/loader.h"

#ifndef VK_KHR_cooperative_matrix
#define VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR                          \
    ((VkStructureType)1000506000)
#define VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR ((VkStructureType)1000506001)

enum { VK_COMPONENT_TYPE_FLOAT16_KHR = 0, VK_COMPONENT_TYPE_FLOAT32_KHR = 1 };
enum { VK_SCOPE_SUBGROUP_KHR = 3 };

typedef struct VkPhysicalDeviceCooperativeMatrixFeaturesKHR {
    VkStructureType sType;
    void *pNext;
    VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
} VkPhysicalDeviceCooperativeMatrixFeaturesKHR;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): Vulkan fixes the order */
typedef struct VkCooperativeMatrixPropertiesKHR {
    VkStructureType sType;
    void *pNext;
    uint32_t MSize, NSize, KSize;
    int32_t AType, BType, CType, ResultType;
    VkBool32 saturatingAccumulation;
    int32_t scope;
} VkCooperativeMatrixPropertiesKHR;

typedef VkResult(VKAPI_PTR *PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)(
    VkPhysicalDevice, uint32_t *, VkCooperativeMatrixPropertiesKHR *);
#endif

/* One of our shaders with its matrices in the standard dialect, for the caller to free, and its new
 * size in *bytes. NULL if memory ran out. */
uint32_t *pln_vk_standardize_matrices(const uint32_t *words, size_t *bytes);

#endif

/* One instance serves the whole process, and lasts as long. */
#include "backends/vulkan/device/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_DEVICES = 64, MAX_EXTENSIONS = 128 };

pln_vk_functions pln_vk_api;

static struct {
    PFN_vkGetInstanceProcAddr find;
    VkInstance instance;
    VkPhysicalDevice devices[MAX_DEVICES];
    int count, hardware_count;
    const char *problem;
} loader;

static bool open_library(void) {
    static const char *const names[] = {
#ifdef __APPLE__
        "libvulkan.1.dylib",
        "/opt/homebrew/lib/libvulkan.1.dylib",
        "/usr/local/lib/libvulkan.1.dylib",
        "libMoltenVK.dylib",
        "/opt/homebrew/lib/libMoltenVK.dylib",
#else
        "libvulkan.so.1",
        "libvulkan.so",
#endif
    };
    for (size_t i = 0; i < sizeof names / sizeof *names && !loader.find; i++) {
        void *library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
        if (library)
            loader.find = (PFN_vkGetInstanceProcAddr)dlsym(library, "vkGetInstanceProcAddr");
    }
    return loader.find != NULL;
}

PFN_vkVoidFunction pln_vk_find_function(const char *name) {
    return loader.find(loader.instance, name);
}

static bool has_instance_extension(const char *name) {
    PFN_vkEnumerateInstanceExtensionProperties list =
        (PFN_vkEnumerateInstanceExtensionProperties)pln_vk_find_function(
            "vkEnumerateInstanceExtensionProperties");
    static VkExtensionProperties extensions[MAX_EXTENSIONS];
    uint32_t count = MAX_EXTENSIONS;
    if (!list || list(NULL, &count, extensions) < 0)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        if (strcmp(extensions[i].extensionName, name) == 0)
            return true;
    }
    return false;
}

/* The loader hides MoltenVK from a program that does not ask for portability drivers. */
static bool create_instance(void) {
    const char *portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
    bool has_portability = has_instance_extension(portability);
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pEngineName = "Planish",
                                     .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .flags = has_portability ? VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR : 0,
        .pApplicationInfo = &application,
        .enabledExtensionCount = has_portability,
        .ppEnabledExtensionNames = &portability,
    };
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)pln_vk_find_function("vkCreateInstance");
    return create && create(&info, NULL, &loader.instance) == VK_SUCCESS;
}

static bool find_functions(void) {
    bool has_all = true;
#define FIND(name) has_all &= (pln_vk_api.name = (PFN_##name)pln_vk_find_function(#name)) != NULL;
    PLN_VK_FUNCTIONS(FIND)
    return has_all;
}

static bool list_devices(void) {
    static const VkPhysicalDeviceType order[] = {
        VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER,
        VK_PHYSICAL_DEVICE_TYPE_CPU};
    VkPhysicalDevice found[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    if (pln_vk_api.vkEnumeratePhysicalDevices(loader.instance, &count, found) < 0)
        return false;
    for (size_t rank = 0; rank < sizeof order / sizeof *order; rank++) {
        if (order[rank] == VK_PHYSICAL_DEVICE_TYPE_CPU)
            loader.hardware_count = loader.count;
        for (uint32_t i = 0; i < count; i++) {
            VkPhysicalDeviceProperties properties;
            pln_vk_api.vkGetPhysicalDeviceProperties(found[i], &properties);
            if (properties.deviceType == order[rank])
                loader.devices[loader.count++] = found[i];
        }
    }
    return loader.count > 0;
}

static void start(void) {
    loader.problem = !open_library()      ? "the Vulkan loader is not installed"
                     : !create_instance() ? "the Vulkan loader found no driver"
                     : !find_functions()  ? "the Vulkan loader is older than 1.2"
                     : !list_devices()    ? "no Vulkan driver found a device"
                                          : NULL;
}

int pln_vk_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return loader.count;
}

/* Starting Vulkan loads every driver, and Mesa's software one brings all of LLVM with it. A machine
 * with no GPU is spared that. */
static bool may_have_gpu(void) {
#ifdef __linux__
    static const char *const nodes[] = {"/dev/dri", "/dev/nvidiactl", "/dev/dxg", "/dev/kgsl-3d0",
                                        "/dev/mali0"};
    for (size_t i = 0; i < sizeof nodes / sizeof *nodes; i++) {
        if (access(nodes[i], F_OK) == 0)
            return true;
    }
    return false;
#else
    return true;
#endif
}

int pln_vk_count_hardware(void) {
    return may_have_gpu() && pln_vk_count() > 0 ? loader.hardware_count : 0;
}

pln_status pln_vk_find_device(int index, VkPhysicalDevice *device) {
    if (index >= pln_vk_count())
        return pln_fail(PLN_ERROR_DEVICE, "device vulkan is absent: %s",
                        loader.problem ? loader.problem : "there are fewer devices");
    *device = loader.devices[index];
    return PLN_OK;
}

pln_status pln_vk_check(VkResult result, const char *doing) {
    switch (result) {
    case VK_SUCCESS:
        return PLN_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return pln_fail(PLN_ERROR_MEMORY, "Vulkan ran out of host memory while %s", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_MEMORY_MAP_FAILED:
        return pln_fail(PLN_ERROR_MEMORY, "Vulkan ran out of device memory while %s", doing);
    case VK_ERROR_DEVICE_LOST:
        return pln_fail(PLN_ERROR_DEVICE, "the Vulkan device was lost while %s", doing);
    default:
        return pln_fail(PLN_ERROR_DEVICE, "Vulkan gave error %d while %s", (int)result, doing);
    }
}

/* The driver's compiled pipelines, kept between processes in one file for each device and driver.
 * Drivers trust what they are given, so the file has a checksum. It is replaced by a rename. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/vulkan/device/state.h"
#include "core/checksum.h"

enum { MAX_CACHE_BYTES = 256 << 20, CHECKSUM_BYTES = sizeof(uint64_t) };

/* False if there is to be no cache. */
static bool find_path(const pln_vk *vk, char path[PATH_MAX]) {
    const char *chosen = getenv("PLANISH_VULKAN_CACHE"), *caches = getenv("XDG_CACHE_HOME");
    bool has_caches = caches && *caches;
    const char *root = chosen ? chosen : has_caches ? caches : getenv("HOME");
    if (!root || !*root)
        return false;
    const VkPhysicalDeviceProperties *p = &vk->can.properties;
    uint64_t driver = pln_checksum(p->driverVersion, p->pipelineCacheUUID, VK_UUID_SIZE);
    int length = snprintf(path, PATH_MAX, "%s%s/vulkan-%04x-%04x-%016llx.bin", root,
                          chosen       ? ""
                          : has_caches ? "/planish"
                                       : "/.cache/planish",
                          p->vendorID, p->deviceID, (unsigned long long)driver);
    return length > 0 && length < PATH_MAX;
}

/* The checksum and then `*size` bytes of data, or NULL if the file is absent or damaged. */
static unsigned char *read_file(const char *path, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return NULL;
    struct stat about;
    unsigned char *bytes = NULL;
    if (fstat(file, &about) == 0 && about.st_size > CHECKSUM_BYTES &&
        about.st_size <= MAX_CACHE_BYTES)
        bytes = malloc((size_t)about.st_size);
    bool is_whole = bytes && read(file, bytes, (size_t)about.st_size) == about.st_size;
    (void)close(file);
    if (is_whole) {
        *size = (size_t)about.st_size - CHECKSUM_BYTES;
        uint64_t sum = pln_checksum(0, bytes + CHECKSUM_BYTES, *size);
        if (memcmp(bytes, &sum, CHECKSUM_BYTES) == 0)
            return bytes;
    }
    free(bytes);
    return NULL;
}

static bool create_cache(pln_vk *vk, const void *data, size_t size) {
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                      .initialDataSize = size,
                                      .pInitialData = data};
    VkPipelineCache cache;
    if (pln_vk_api.vkCreatePipelineCache(vk->device, &info, NULL, &cache) != VK_SUCCESS)
        return false;
    vk->pipelines.cache = cache;
    vk->pipelines.saved_bytes = size;
    return true;
}

void pln_vk_load_pipeline_cache(pln_vk *vk) {
    char path[PATH_MAX];
    if (!find_path(vk, path))
        return;
    size_t size = 0;
    unsigned char *bytes = read_file(path, &size);
    if (!bytes || !create_cache(vk, bytes + CHECKSUM_BYTES, size))
        (void)create_cache(vk, NULL, 0);
    free(bytes);
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        (void)mkdir(path, 0700);
        *slash = '/';
    }
}

static void write_file(char *path, const unsigned char *bytes, size_t size) {
    char temporary[PATH_MAX + 8];
    (void)snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    make_folders(path);
    int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0)
        return;
    bool is_whole = write(file, bytes, size) == (ssize_t)size;
    if (close(file) != 0 || !is_whole || rename(temporary, path) != 0)
        (void)unlink(temporary);
}

/* A cache that has grown too large is dropped, and the next process starts a new one. */
static void save(pln_vk *vk, char *path) {
    pln_vk_pipelines *p = &vk->pipelines;
    size_t size = 0;
    if (pln_vk_api.vkGetPipelineCacheData(vk->device, p->cache, &size, NULL) != VK_SUCCESS ||
        size == p->saved_bytes)
        return;
    if (size > MAX_CACHE_BYTES - CHECKSUM_BYTES) {
        (void)unlink(path);
        return;
    }
    unsigned char *bytes = malloc(CHECKSUM_BYTES + size);
    if (bytes && pln_vk_api.vkGetPipelineCacheData(vk->device, p->cache, &size,
                                                   bytes + CHECKSUM_BYTES) == VK_SUCCESS) {
        uint64_t sum = pln_checksum(0, bytes + CHECKSUM_BYTES, size);
        memcpy(bytes, &sum, CHECKSUM_BYTES);
        write_file(path, bytes, CHECKSUM_BYTES + size);
        p->saved_bytes = size;
    }
    free(bytes);
}

void pln_vk_save_pipeline_cache(pln_vk *vk) {
    pln_vk_pipelines *p = &vk->pipelines;
    char path[PATH_MAX];
    pthread_mutex_lock(&p->lock);
    if (p->has_unsaved && p->cache && find_path(vk, path))
        save(vk, path);
    p->has_unsaved = false;
    pthread_mutex_unlock(&p->lock);
}

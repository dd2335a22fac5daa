/* Pipelines, one for each shader and set of constants. All have one layout: push constants, and a
 * uniform buffer at a dynamic offset. */
#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/device/lowerings.h"
#include "backends/vulkan/device/matrices.h"
#include "core/arguments.h"
#include "core/threads.h"

pln_status pln_vk_open_pipelines(pln_vk *vk) {
    pln_vk_pipelines *p = &vk->pipelines;
    VkDescriptorSetLayoutBinding binding = {.descriptorType =
                                                VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
                                            .descriptorCount = 1,
                                            .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
    VkDescriptorSetLayoutCreateInfo set = {.sType =
                                               VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = 1,
                                           .pBindings = &binding};
    VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0, PLN_VK_PUSH_BYTES};
    VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1,
                                         .pSetLayouts = &p->set_layout,
                                         .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &push};
    VkResult result =
        pln_vk_api.vkCreateDescriptorSetLayout(vk->device, &set, NULL, &p->set_layout);
    if (result == VK_SUCCESS)
        result = pln_vk_api.vkCreatePipelineLayout(vk->device, &layout, NULL, &p->layout);
    if (result == VK_SUCCESS)
        pln_vk_load_pipeline_cache(vk);
    return pln_vk_check(result, "opening the device");
}

void pln_vk_close_pipelines(pln_vk *vk) {
    pln_vk_pipelines *p = &vk->pipelines;
    pln_vk_save_pipeline_cache(vk);
    for (int i = 0; i < PLN_VK_PIPELINE_BUCKETS; i++) {
        for (pln_vk_pipeline *entry = p->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            pln_vk_api.vkDestroyPipeline(vk->device, entry->compiled, NULL);
            free(entry);
        }
    }
    pln_vk_api.vkDestroyPipelineCache(vk->device, p->cache, NULL);
    pln_vk_api.vkDestroyPipelineLayout(vk->device, p->layout, NULL);
    pln_vk_api.vkDestroyDescriptorSetLayout(vk->device, p->set_layout, NULL);
}

static VkResult compile_module(pln_vk *vk, VkShaderModule module, pln_vk_pipeline *entry) {
    bool is_ours = entry->is_ours;
    VkSpecializationMapEntry places[PLN_VK_CONSTANTS];
    for (uint32_t id = 0; id < PLN_VK_CONSTANTS; id++)
        places[id] = (VkSpecializationMapEntry){id, id * sizeof(uint32_t), sizeof(uint32_t)};
    /* Of a caller's constants only the size of a workgroup is set. */
    VkSpecializationInfo constants = {is_ours ? PLN_VK_CONSTANTS : 3, places,
                                      sizeof entry->constants, entry->constants};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT pinned = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
        .requiredSubgroupSize = vk->can.pinned_size};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = vk->pipelines.layout,
    };
    if (is_ours && vk->can.width > 1) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
        if (vk->can.pinned_size)
            info.stage.pNext = &pinned;
        else
            info.stage.flags |= VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT_EXT;
    }
    VkPipeline compiled;
    VkResult result = pln_vk_api.vkCreateComputePipelines(vk->device, vk->pipelines.cache, 1, &info,
                                                          NULL, &compiled);
    if (result == VK_SUCCESS)
        entry->compiled = compiled;
    return result;
}

static VkResult compile(pln_vk *vk, pln_vk_pipeline *entry) {
    const pln_vk_shader *shader = &entry->shader;
    VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = (uintptr_t)shader->end - (uintptr_t)shader->words,
                                     .pCode = shader->words};
    uint32_t *standard = NULL;
    if (entry->is_ours && strstr(shader->name, "_matrices")) {
        info.pCode = standard = pln_vk_standardize_matrices(shader->words, &info.codeSize);
        if (!standard)
            return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    VkShaderModule module;
    VkResult result = pln_vk_api.vkCreateShaderModule(vk->device, &info, NULL, &module);
    free(standard);
    if (result != VK_SUCCESS)
        return result;
    result = compile_module(vk, module, entry);
    pln_vk_api.vkDestroyShaderModule(vk->device, module, NULL);
    return result;
}

static pln_vk_pipeline **find_link(pln_vk *vk, const pln_vk_pipeline *key) {
    uint64_t hash = (uintptr_t)key->shader.words;
    for (int i = 0; i < PLN_VK_CONSTANTS; i++)
        hash = (hash ^ key->constants[i]) * 0x9e3779b97f4a7c15;
    pln_vk_pipeline **link = &vk->pipelines.buckets[(hash >> 32) % PLN_VK_PIPELINE_BUCKETS];
    while (*link && ((*link)->shader.words != key->shader.words ||
                     memcmp((*link)->constants, key->constants, sizeof key->constants) != 0))
        link = &(*link)->next;
    return link;
}

pln_status pln_vk_find_pipeline(pln_vk *vk, const pln_vk_shader *shader, bool is_ours,
                                const uint32_t constants[PLN_VK_CONSTANTS],
                                pln_vk_pipeline **pipeline) {
    pln_vk_pipeline key = {.shader = *shader, .is_ours = is_ours};
    memcpy(key.constants, constants, sizeof key.constants);
    pthread_mutex_lock(&vk->pipelines.lock);
    pln_vk_pipeline **link = find_link(vk, &key);
    if (!*link) {
        *link = malloc(sizeof key);
        if (*link)
            **link = key;
    }
    *pipeline = *link;
    pthread_mutex_unlock(&vk->pipelines.lock);
    return *pipeline ? PLN_OK : pln_fail_host_memory("compile");
}

typedef struct wanted_pipelines {
    pln_vk *vk;
    pln_vk_pipeline *first;
} wanted_pipelines;

static pln_status compile_wanted(void *user, int worker, int64_t index) {
    (void)worker;
    const wanted_pipelines *wanted = user;
    pln_vk_pipeline *entry = wanted->first;
    while (index-- > 0)
        entry = entry->next_wanted;
    pln_status status = pln_vk_check(compile(wanted->vk, entry), "compiling a shader");
    return status ? pln_fail(status, "%s, %s", pln_last_error(), entry->shader.name) : PLN_OK;
}

/* A driver may take a second or two over each of a model's pipelines, so every core takes some. */
pln_status pln_vk_compile_pipelines(const pln_vk_recorder *r) {
    wanted_pipelines wanted = {r->vk, NULL};
    int64_t count = 0;
    pthread_mutex_lock(&r->vk->pipelines.lock);
    for (size_t i = 0; i < r->command_count; i++) {
        pln_vk_pipeline *entry = r->commands[i].pipeline;
        if (entry->compiled || entry->is_wanted)
            continue;
        entry->is_wanted = r->vk->pipelines.has_unsaved = true;
        entry->next_wanted = wanted.first;
        wanted.first = entry;
        count++;
    }
    int threads = count > 1 && r->specializes ? pln_available_cores() : 1;
    pln_status status = pln_run_jobs(threads, count, compile_wanted, &wanted);
    for (pln_vk_pipeline *entry = wanted.first; entry; entry = entry->next_wanted)
        entry->is_wanted = false;
    pthread_mutex_unlock(&r->vk->pipelines.lock);
    return status;
}

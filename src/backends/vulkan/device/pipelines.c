/* Pipelines, one for each shader and set of constants. All have one layout: push constants, and a
 * uniform buffer at a dynamic offset. */
#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/device/matrices.h"
#include "backends/vulkan/device/state.h"

typedef struct pln_vk_pipeline {
    struct pln_vk_pipeline *next;
    const uint32_t *words;
    uint32_t constants[PLN_VK_CONSTANTS];
    VkPipeline pipeline;
} pln_vk_pipeline;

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
            pln_vk_api.vkDestroyPipeline(vk->device, entry->pipeline, NULL);
            free(entry);
        }
    }
    pln_vk_api.vkDestroyPipelineCache(vk->device, p->cache, NULL);
    pln_vk_api.vkDestroyPipelineLayout(vk->device, p->layout, NULL);
    pln_vk_api.vkDestroyDescriptorSetLayout(vk->device, p->set_layout, NULL);
}

static VkResult compile_module(pln_vk *vk, VkShaderModule module, bool is_ours,
                               pln_vk_pipeline *entry) {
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
    return pln_vk_api.vkCreateComputePipelines(vk->device, vk->pipelines.cache, 1, &info, NULL,
                                               &entry->pipeline);
}

static VkResult compile(pln_vk *vk, const pln_vk_shader *shader, bool is_ours,
                        pln_vk_pipeline *entry) {
    VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = (uintptr_t)shader->end - (uintptr_t)shader->words,
                                     .pCode = shader->words};
    uint32_t *standard = NULL;
    if (is_ours && strstr(shader->name, "_matrices")) {
        info.pCode = standard = pln_vk_standardize_matrices(shader->words, &info.codeSize);
        if (!standard)
            return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    VkShaderModule module;
    VkResult result = pln_vk_api.vkCreateShaderModule(vk->device, &info, NULL, &module);
    free(standard);
    if (result != VK_SUCCESS)
        return result;
    result = compile_module(vk, module, is_ours, entry);
    pln_vk_api.vkDestroyShaderModule(vk->device, module, NULL);
    return result;
}

static pln_vk_pipeline **find_link(pln_vk *vk, const pln_vk_pipeline *key) {
    uint64_t hash = (uintptr_t)key->words;
    for (int i = 0; i < PLN_VK_CONSTANTS; i++)
        hash = (hash ^ key->constants[i]) * 0x9e3779b97f4a7c15;
    pln_vk_pipeline **link = &vk->pipelines.buckets[(hash >> 32) % PLN_VK_PIPELINE_BUCKETS];
    while (*link && ((*link)->words != key->words ||
                     memcmp((*link)->constants, key->constants, sizeof key->constants) != 0))
        link = &(*link)->next;
    return link;
}

pln_status pln_vk_find_pipeline(pln_vk *vk, const pln_vk_shader *shader, bool is_ours,
                                const uint32_t constants[PLN_VK_CONSTANTS], VkPipeline *pipeline) {
    pln_vk_pipeline key = {.words = shader->words};
    memcpy(key.constants, constants, sizeof key.constants);
    VkResult result = VK_SUCCESS;
    pthread_mutex_lock(&vk->pipelines.lock);
    pln_vk_pipeline **link = find_link(vk, &key), *entry = *link;
    if (!entry) {
        entry = malloc(sizeof *entry);
        result = entry ? compile(vk, shader, is_ours, &key) : VK_ERROR_OUT_OF_HOST_MEMORY;
        if (result == VK_SUCCESS) {
            *entry = key;
            *link = entry;
            vk->pipelines.has_unsaved = true;
        } else {
            free(entry);
        }
    }
    pthread_mutex_unlock(&vk->pipelines.lock);
    pln_status status = pln_vk_check(result, "compiling a shader");
    if (result != VK_SUCCESS)
        return pln_fail(status, "%s, %s", pln_last_error(), shader->name);
    *pipeline = entry->pipeline;
    return PLN_OK;
}

#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/lower.h"
#include "core/arguments.h"

#define CONFLICT UINT32_MAX

void pln_vk_fix(pln_vk_dispatch *dispatch, int trait, int64_t value) {
    uint32_t *fixed = &dispatch->traits[trait], constant = (uint32_t)value + 1;
    *fixed = value < INT32_MAX && (*fixed == 0 || *fixed == constant) ? constant : CONFLICT;
}

pln_address pln_vk_take_scratch(pln_vk_recorder *r, size_t bytes) {
    pln_address address = r->kernel->scratch + r->scratch_bytes;
    r->scratch_bytes += pln_vk_align(bytes);
    return address;
}

/* `array`, or a larger one with its contents; NULL if there is no memory for that. */
static void *with_room(void *array, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity)
        return array;
    void *grown = realloc(array, 2 * needed * size);
    *capacity = grown ? 2 * needed : *capacity;
    return grown;
}

void pln_vk_add_command(pln_vk_recorder *r, pln_vk_command command, const void *arguments,
                        size_t size) {
    size_t end = r->argument_bytes + pln_vk_align(size);
    char *bytes = with_room(r->arguments, &r->argument_capacity, end, 1);
    r->arguments = bytes ? bytes : r->arguments;
    pln_vk_command *commands =
        with_room(r->commands, &r->command_capacity, r->command_count + 1, sizeof *commands);
    r->commands = commands ? commands : r->commands;
    if (!bytes || !commands || end > UINT32_MAX) {
        r->status = pln_fail_host_memory("compile");
        return;
    }
    memset(bytes + r->argument_bytes, 0, end - r->argument_bytes);
    memcpy(bytes + r->argument_bytes, arguments, size);
    command.kernel = r->kernel;
    command.follows_barrier = r->needs_barrier;
    command.arguments = (uint32_t)r->argument_bytes;
    commands[r->command_count++] = command;
    r->argument_bytes = end;
    r->needs_barrier = false;
}

void pln_vk_emit(pln_vk_recorder *r, const pln_vk_dispatch *dispatch, const void *arguments,
                 size_t size) {
    if (r->is_dry || r->status != PLN_OK)
        return;
    const pln_vk_shader *shader = pln_vk_shaders;
    while (shader->name && strcmp(shader->name, dispatch->shader) != 0)
        shader++;
    if (!shader->name || dispatch->groups > UINT32_MAX) {
        r->status = pln_fail(PLN_ERROR_LIMIT, "compile: shader %s cannot take so much work",
                             dispatch->shader);
        return;
    }
    const pln_vk_abilities *can = &r->vk->can;
    uint32_t constants[PLN_VK_CONSTANTS] = {0};
    for (int id = 0; id < PLN_VK_CONSTANTS && r->specializes; id++)
        constants[id] = dispatch->traits[id] == CONFLICT ? 0 : dispatch->traits[id];
    constants[PLN_VK_THREADS] = dispatch->threads ? dispatch->threads : PLN_VK_GROUP_THREADS;
    constants[PLN_VK_LOCAL_SIZE] = constants[PLN_VK_THREADS];
    constants[PLN_VK_WIDTH] = can->width;
    constants[PLN_VK_SPECIALIZED] = r->specializes;
    constants[PLN_VK_TILE] = dispatch->tile;
    memcpy(&constants[PLN_VK_MATRIX_M], can->matrix, sizeof can->matrix);

    pln_vk_command command = {.groups = {(uint32_t)dispatch->groups, 1, 1}};
    r->status = pln_vk_find_pipeline(r->vk, shader, true, constants, &command.pipeline);
    if (r->status == PLN_OK)
        pln_vk_add_command(r, command, arguments, size);
}

void pln_vk_recorder_free(pln_vk_recorder *r) {
    free(r->commands);
    free(r->arguments);
}

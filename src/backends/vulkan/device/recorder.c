#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/device/lowerings.h"
#include "common/arithmetic.h"
#include "core/arguments.h"

#define CONFLICT UINT32_MAX

/* Attention's work is that of a full page table, however short the sequence is. A grid is cut no
 * finer than this, so that each piece still fills a GPU. */
enum { LEAST_PIECE_WORKGROUPS = 128 };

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

static int64_t workgroups_a_piece(const pln_vk_abilities *can, int64_t workgroup_cost) {
    int64_t most = can->properties.limits.maxComputeWorkGroupCount[0];
    int64_t affordable = workgroup_cost > 0 ? can->submission_work / workgroup_cost : most;
    affordable = pln_max(affordable, LEAST_PIECE_WORKGROUPS);
    return pln_min(affordable, most);
}

/* A grid that is too large for one dispatch, or too long for one submission, goes in pieces. */
static void add_pieces(pln_vk_recorder *r, const pln_vk_dispatch *dispatch,
                       pln_vk_pipeline *pipeline, const void *arguments, size_t size) {
    int64_t step = workgroups_a_piece(&r->vk->can, dispatch->workgroup_cost);
    for (int64_t first = 0; first < dispatch->workgroups && r->status == PLN_OK; first += step) {
        int64_t workgroups = pln_min(dispatch->workgroups - first, step);
        int64_t work = workgroups * dispatch->workgroup_cost;
        pln_vk_command command = {.pipeline = pipeline,
                                  .slow_path = dispatch->slow_path,
                                  .follows_cut = r->work > 0 && work > 0 &&
                                                 r->work + work > r->vk->can.submission_work,
                                  .first_workgroup = (uint32_t)first,
                                  .workgroups = {(uint32_t)workgroups, 1, 1}};
        r->cuts += command.follows_cut;
        r->work = command.follows_cut ? work : r->work + work;
        pln_vk_add_command(r, command, arguments, size);
    }
}

void pln_vk_emit(pln_vk_recorder *r, const pln_vk_dispatch *dispatch, const void *arguments,
                 size_t size) {
    if (r->is_dry || r->status != PLN_OK)
        return;
    const pln_vk_shader *shader = pln_vk_shaders;
    while (shader->name && strcmp(shader->name, dispatch->shader) != 0)
        shader++;
    if (!shader->name || dispatch->workgroups > UINT32_MAX) {
        r->status = pln_fail(PLN_ERROR_LIMIT, "compile: shader %s cannot take so much work",
                             dispatch->shader);
        return;
    }
    const pln_vk_abilities *can = &r->vk->can;
    uint32_t constants[PLN_VK_CONSTANTS] = {0};
    for (int id = 0; id < PLN_VK_CONSTANTS && r->specializes; id++)
        constants[id] = dispatch->traits[id] == CONFLICT ? 0 : dispatch->traits[id];
    constants[PLN_VK_THREADS] = dispatch->threads ? dispatch->threads : PLN_VK_WORKGROUP_THREADS;
    constants[PLN_VK_LOCAL_SIZE] = constants[PLN_VK_THREADS];
    constants[PLN_VK_WIDTH] = can->width;
    constants[PLN_VK_SPECIALIZED] = r->specializes;
    constants[PLN_VK_TILE] = dispatch->tile;
    constants[PLN_VK_BREADTH] = dispatch->breadth;
    constants[PLN_VK_DEPTH] = dispatch->depth;
    constants[PLN_VK_AHEAD] = dispatch->ahead;
    constants[PLN_VK_TURNS] = dispatch->turns;
    constants[PLN_VK_FRAGMENTS] = can->has_fragments;
    memcpy(&constants[PLN_VK_MATRIX_M], can->matrix, sizeof can->matrix);
    if (dispatch->is_narrow)
        constants[PLN_VK_MATRIX_N] = 8;

    pln_vk_pipeline *pipeline;
    r->status = pln_vk_find_pipeline(r->vk, shader, true, constants, &pipeline);
    if (r->status == PLN_OK)
        add_pieces(r, dispatch, pipeline, arguments, size);
}

void pln_vk_recorder_free(pln_vk_recorder *r) {
    free(r->commands);
    free(r->arguments);
}

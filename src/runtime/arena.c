/* The memory that programs keep their intermediates in. A device works in order and nothing in an
 * arena outlives a run, so any number of programs can share one. */
#include <stdlib.h>

#include "compiler/compile.h"
#include "core/pool.h"
#include "runtime/program.h"

pln_status pln_arena_new(pln_device *device, pln_arena **arena) {
    if (arena)
        *arena = NULL;
    if (!device || !arena)
        return pln_fail_null("arena_new", device ? "arena" : "device");
    *arena = calloc(1, sizeof **arena);
    if (!*arena)
        return pln_fail_host_memory("arena_new");
    atomic_init(&(*arena)->references, 1);
    (*arena)->device = pln_device_retain(device);
    return PLN_OK;
}

void pln_arena_free(pln_arena *arena) {
    if (!arena || atomic_fetch_sub(&arena->references, 1) > 1)
        return;
    pln_pool_release(arena->device, &arena->memory);
    pln_device_free(arena->device);
    free(arena);
}

size_t pln_arena_size(const pln_arena *arena) {
    return arena ? arena->memory.size : 0;
}

static pln_status plan_in(const pln_memory *memory, pln_ir *ir, pln_plan **plan) {
    const pln_backend *backend = ir->device->backend;
    pln_ir_bind(ir, memory->address);
    pln_status status = backend->plan_new(ir->device, ir->kernels, (size_t)ir->kernel_count, plan);
    if (status == PLN_ERROR_MEMORY && pln_pool_trim(ir->device))
        status = backend->plan_new(ir->device, ir->kernels, (size_t)ir->kernel_count, plan);
    return status;
}

/* A plan has addresses in it, so each program needs a new one. Either all of them move, or none. */
static pln_status move_programs(pln_arena *arena, const pln_memory *target) {
    pln_status status = PLN_OK;
    for (pln_program *p = arena->programs; p && status == PLN_OK; p = p->next_in_arena) {
        pln_program_finish(p, p->submitted);
        status = plan_in(target, &p->ir, &p->moved_plan);
    }
    for (pln_program *p = arena->programs; p; p = p->next_in_arena) {
        pln_plan *spare = status == PLN_OK ? p->plan : p->moved_plan;
        if (status == PLN_OK)
            p->plan = p->moved_plan;
        else
            pln_ir_bind(&p->ir, arena->memory.address);
        if (spare)
            arena->device->backend->plan_free(spare);
        p->moved_plan = NULL;
    }
    return status;
}

static pln_status grow(const char *call, pln_arena *arena, size_t size) {
    pln_memory larger;
    pln_status status = pln_pool_allocate(arena->device, size, &larger);
    if (status != PLN_OK)
        return pln_fail(status, "%s: no arena: %s", call, pln_last_error());
    status = move_programs(arena, &larger);
    pln_pool_release(arena->device, status == PLN_OK ? &arena->memory : &larger);
    if (status == PLN_OK)
        arena->memory = larger;
    return status;
}

pln_status pln_arena_reserve(pln_arena *arena, size_t bytes) {
    if (!arena)
        return pln_fail_null("arena_reserve", "arena");
    return bytes > arena->memory.size ? grow("arena_reserve", arena, bytes) : PLN_OK;
}

pln_status pln_arena_join(pln_arena *arena, pln_program *program) {
    pln_ir *ir = &program->ir;
    if (arena->device != ir->device)
        return PLN_REFUSE(
            "compile: the arena belongs to another device handle (%s) than the graph (%s)",
            arena->device->name, ir->device->name);
    pln_status status =
        ir->arena_bytes > arena->memory.size ? grow("compile", arena, ir->arena_bytes) : PLN_OK;
    if (status == PLN_OK)
        status = plan_in(&arena->memory, ir, &program->plan);
    if (status != PLN_OK)
        return status;
    atomic_fetch_add(&arena->references, 1);
    program->arena = arena;
    program->next_in_arena = arena->programs;
    arena->programs = program;
    return PLN_OK;
}

void pln_arena_leave(pln_program *program) {
    pln_arena *arena = program->arena;
    pln_program **link = &arena->programs;
    while (*link != program)
        link = &(*link)->next_in_arena;
    *link = program->next_in_arena;
    arena->device->backend->plan_free(program->plan);
    pln_arena_free(arena);
}

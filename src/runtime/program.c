/* Making and freeing programs. */
#include "runtime/program.h"

#include <stdio.h>
#include <stdlib.h>

#include "compiler/compile.h"

static pln_status load(pln_program *program) {
    if (program->ir.options.arena)
        return pln_arena_join(program->ir.options.arena, program);
    pln_arena *own = NULL;
    pln_status status = pln_arena_new(program->ir.device, &own);
    if (status == PLN_OK)
        status = pln_arena_join(own, program);
    pln_arena_free(own);
    return status;
}

static pln_status compile_goal(const pln_graph *g, const pln_goal *goal,
                               const pln_compile_options *options, pln_program **result) {
    pln_program *program = calloc(1, sizeof *program);
    if (!program)
        return pln_fail_host_memory("compile");
    pln_status status = pln_ir_compile(g, goal, options, &program->ir);
    if (status == PLN_OK && program->ir.kernel_count == 0)
        status = pln_fail(PLN_ERROR_ARGUMENT, "compile: the graph has no output or cache write");
    if (status == PLN_OK)
        status = load(program);
    if (status == PLN_OK)
        *result = program;
    else
        pln_program_free(program);
    return status;
}

pln_status pln_compile(pln_graph *g, const pln_compile_options *options, pln_program **program) {
    if (!program)
        return pln_fail(PLN_ERROR_ARGUMENT, "compile: program is NULL");
    *program = NULL;
    pln_status status = pln_graph_status(g);
    if (status != PLN_OK)
        return status;
    pln_goal goal = {g->outputs, g->output_count, .keeps_every_write = true};
    return compile_goal(g, &goal, options, program);
}

/* Nobody is left to hear of a fault in these runs, and it must not displace the caller's error. */
static void finish_unheard(pln_program *program) {
    char message[1024];
    (void)snprintf(message, sizeof message, "%s", pln_last_error());
    pln_program_finish(program, program->submitted);
    (void)pln_fail(PLN_OK, "%s", message);
}

void pln_program_free(pln_program *program) {
    if (!program)
        return;
    if (program->arena) {
        finish_unheard(program);
        pln_arena_leave(program);
    }
    pln_ir_free(&program->ir);
    free(program->seconds);
    free(program->cache_bytes);
    free(program->report);
    free(program);
}

pln_status pln_eval(pln_graph *g, pln_value value, const pln_compile_options *options,
                    pln_tensor **result) {
    if (!result)
        return pln_fail(PLN_ERROR_ARGUMENT, "eval: result is NULL");
    *result = NULL;
    pln_status status = pln_graph_status(g);
    if (status != PLN_OK)
        return status;
    pln_graph_output output = {.value = pln_graph_find(g, value)};
    if (!output.value)
        return pln_fail(PLN_ERROR_ARGUMENT, "eval: value is not one of this graph's");
    const pln_buffer *buffer = &g->values[output.value].buffer;
    if (buffer->dtype == PLN_PACKED)
        return pln_fail(PLN_ERROR_ARGUMENT, "eval: value is packed, expected a float or i32");

    pln_program *program = NULL;
    status = pln_tensor_allocate(g->device, buffer->dtype, buffer->shape, &output.tensor);
    if (status == PLN_OK)
        status =
            compile_goal(g, &(pln_goal){.outputs = &output, .output_count = 1}, options, &program);
    if (status == PLN_OK)
        status = pln_run(program);
    pln_program_free(program);
    if (status == PLN_OK)
        *result = output.tensor;
    else
        pln_tensor_free(output.tensor);
    return status;
}

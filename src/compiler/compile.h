/* The compiler's stages, in the order that they run. */
#ifndef PLANISH_COMPILER_COMPILE_H
#define PLANISH_COMPILER_COMPILE_H

#include "compiler/ir.h"
#include "ops/graph.h"

/* What a program must do. */
typedef struct pln_goal {
    const pln_graph_output *outputs; /* the graph's own, or others in tensors that it lacks */
    size_t output_count;
    bool keeps_every_write; /* cache writes that no output depends on, too */
} pln_goal;

/* Runs every stage but the last. The caller frees `ir`, also on failure. */
pln_status pln_ir_compile(const pln_graph *g, const pln_goal *goal,
                          const pln_compile_options *options, pln_ir *ir);

/* Makes a group of each op that the goal needs, and of each cast that PLN_FAST adds. */
pln_status pln_ir_import(pln_ir *ir, const pln_graph *g, const pln_goal *goal);

/* Describes one op in its kind's terms. */
void pln_lower(const pln_ir *ir, const pln_call *call, pln_kernel *kernel);

void pln_ir_fuse(pln_ir *ir);

/* Lists the kernels, and sends each output to its tensor. */
pln_status pln_ir_schedule(pln_ir *ir, const pln_graph *g);

/* Gives an offset in the arena to each intermediate and to each kernel's scratch. */
pln_status pln_ir_plan_arena(pln_ir *ir);

/* Turns offsets into addresses, once the arena exists. */
void pln_ir_bind(pln_ir *ir, pln_address arena);

#endif

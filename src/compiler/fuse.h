/* What the fusion patterns share. A pattern only describes the fused kernel: pln_merge decides
 * whether the graph and the back end allow it. */
#ifndef PLANISH_COMPILER_FUSE_H
#define PLANISH_COMPILER_FUSE_H

#include "compiler/ir.h"
#include "compiler/space.h"

enum { PLN_MAX_MERGED = PLN_MAX_PARTS + 1 };

/* Replaces groups with `fused`, which lives on as the last of them. Returns NULL, or why not. */
const char *pln_merge(pln_ir *ir, pln_kernel *fused, const int *groups, int count);

/* The same for two groups, noting a miss. */
void pln_merge_pair(pln_ir *ir, pln_kernel *fused, int first, int second);

/* Gives a group another kernel with the same results, which reads only values made before it. */
void pln_replace(pln_ir *ir, int group, const pln_kernel *kernel);

void pln_note_miss(pln_ir *ir, int first, int second, const char *reason);

/* The kernel that writes a buffer, or NULL for an input. */
const pln_kernel *pln_producer(const pln_ir *ir, const pln_buffer *buffer);

/* A tensor that was made an input twice is still the same data. Either may be NULL. */
bool pln_same_data(const pln_buffer *a, const pln_buffer *b);

static inline int pln_writer(const pln_buffer *buffer) {
    return pln_storage_of(buffer)->writer;
}

/* Whether an epilogue does nothing but change the dtype, if that. */
static inline bool pln_only_rounds(const pln_epilogue *epilogue) {
    return epilogue->count == 0 || (epilogue->count == 1 && epilogue->steps[0].op == PLN_OP_CAST);
}

static inline bool pln_map_reads_whole(const pln_map_kernel *map, const pln_access *access) {
    pln_space space = pln_map_space(map);
    return access->buffer && pln_access_is_whole(access, &space);
}

/* The patterns. Each looks at one standing group, and at the groups that feed it. */
void pln_fuse_gate(pln_ir *ir, int group);
void pln_fuse_product_epilogue(pln_ir *ir, int group);
void pln_fuse_epilogue(pln_ir *ir, int group);
void pln_fuse_sliced_operands(pln_ir *ir, int group);
void pln_fuse_sibling_linears(pln_ir *ir, int group);
void pln_fuse_heads(pln_ir *ir, int group);
void pln_fuse_combine(pln_ir *ir, int group);
void pln_fuse_delta(pln_ir *ir, int group);
void pln_fuse_route_prologue(pln_ir *ir, int group);
void pln_fuse_residual_norm(pln_ir *ir, int group);
void pln_fuse_norm_prologue(pln_ir *ir, int group);

/* This one needs all of a product's readers, so it walks the graph itself. */
void pln_fuse_slices(pln_ir *ir);

#endif

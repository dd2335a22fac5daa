/* Turning the compiler's kernels into dispatches. */
#ifndef PLANISH_VULKAN_LOWERINGS_H
#define PLANISH_VULKAN_LOWERINGS_H

#include "backends/vulkan/device/state.h"
#include "core/shape.h"

/* One dispatch, as the command buffer needs it. */
typedef struct pln_vk_command {
    pln_vk_pipeline *pipeline;
    const pln_kernel *kernel; /* that it is a part of */
    const char *slow_path;    /* or NULL */
    bool follows_barrier, follows_cut;
    bool is_custom; /* its arguments are push constants, and its grid has three axes */
    uint32_t first_workgroup, workgroups[3];
    uint32_t arguments; /* their offset */
} pln_vk_command;

/* Gathers a plan's dispatches and their arguments, and keeps the first failure. */
typedef struct pln_vk_recorder {
    pln_vk *vk;
    pln_status status;
    bool is_dry; /* it only counts scratch bytes */
    bool specializes;
    const pln_kernel *kernel;
    size_t scratch_bytes; /* that the kernel has taken */
    bool needs_barrier;
    uint32_t cuts; /* between submissions */
    int64_t work;  /* since the last of those */
    pln_vk_command *commands;
    size_t command_count, command_capacity;
    char *arguments;
    size_t argument_bytes, argument_capacity;
} pln_vk_recorder;

typedef struct pln_vk_dispatch {
    const char *shader;
    const char *slow_path; /* why the shader is much slower than it might be, or NULL */
    uint32_t threads;      /* PLN_VK_WORKGROUP_THREADS by default */
    uint32_t tile, breadth, depth, ahead, turns; /* sizes that each shader explains */
    int64_t workgroups;
    int64_t workgroup_cost; /* the most multiply-adds of one workgroup; 0 if they are too few to
                               matter */
    uint32_t traits[PLN_VK_CONSTANTS];
    bool is_narrow; /* its matrices are 8 columns wide */
} pln_vk_dispatch;

/* recorder.c */

/* A trait that is given two different values is left to be read at run time. */
void pln_vk_fix(pln_vk_dispatch *dispatch, int trait, int64_t value);
void pln_vk_emit(pln_vk_recorder *r, const pln_vk_dispatch *dispatch, const void *arguments,
                 size_t size);
void pln_vk_add_command(pln_vk_recorder *r, pln_vk_command command, const void *arguments,
                        size_t size);
pln_address pln_vk_take_scratch(pln_vk_recorder *r, size_t bytes);
void pln_vk_recorder_free(pln_vk_recorder *r);

/* The kernel's next dispatch reads what its earlier ones wrote. */
static inline void pln_vk_then(pln_vk_recorder *r) {
    r->needs_barrier = true;
}

/* Matrix units count as four times as fast, which is about the least that they are. */
static inline int64_t pln_vk_work_of(int64_t multiply_adds, bool on_matrices) {
    return on_matrices ? multiply_adds / 4 : multiply_adds;
}

static inline int64_t pln_vk_workgroups_for(int64_t threads) {
    return pln_ceil_div(threads, PLN_VK_WORKGROUP_THREADS);
}

/* operands.c: the shaders' forms of the compiler's descriptions. Each takes NULL for absent. */

pln_address pln_vk_address(const pln_buffer *buffer);
/* Wide if it can be, for quads that start at multiples of four in rows of `columns`. */
pln_vk_array pln_vk_array_at(pln_address address, pln_dtype dtype, int64_t columns);
pln_vk_array pln_vk_array_of(const pln_buffer *buffer, int64_t columns);
/* For a buffer that is read in its own rows. */
pln_vk_array pln_vk_rows_of(const pln_buffer *buffer);
/* The form that moves an array's elements as bits. */
int32_t pln_vk_raw_form(int32_t form);
/* Quads run along `quad_axis`, which is `columns` long. */
pln_vk_access pln_vk_access_of(const pln_access *access, int rank, int quad_axis, int64_t columns);
int32_t pln_vk_step_code(pln_op op, pln_dtype dtype);
/* These three also fix their traits. */
pln_vk_epilogue pln_vk_epilogue_of(pln_vk_dispatch *dispatch, const pln_epilogue *epilogue,
                                   int rank, int64_t columns);
pln_vk_norm pln_vk_norm_of(pln_vk_dispatch *dispatch, const pln_norm *norm);
pln_vk_array pln_vk_fixed(pln_vk_dispatch *dispatch, int trait, pln_vk_array array);
/* A packed weight, or a plain [rows, columns] one. */
pln_vk_weight pln_vk_weight_of(const pln_buffer *buffer);
/* The twin of row_cluster in cluster.glsl. */
uint32_t pln_vk_row_cluster(int64_t columns);
/* The workgroups in which each row gets such a cluster. */
int64_t pln_vk_cluster_workgroups(int64_t rows, int64_t columns);

/* lowerings.c */
const char *pln_vk_refuses(const pln_device *device, const pln_kernel *kernel);
size_t pln_vk_scratch_bytes(const pln_device *device, const pln_kernel *kernel);
/* Lowers the kernels in order, with a barrier wherever one depends on another since the last. */
void pln_vk_lower_all(pln_vk_recorder *r, const pln_kernel *kernels, size_t count);

typedef void pln_vk_lowering(pln_vk_recorder *r, const pln_kernel *kernel);

/* One for each kind of kernel that fuses. */
pln_vk_lowering pln_vk_lower_map, pln_vk_lower_norm, pln_vk_lower_embed, pln_vk_lower_product,
    pln_vk_lower_combine, pln_vk_lower_heads, pln_vk_lower_conv, pln_vk_lower_delta;

/* A file of plain ops lists them, and ends with a row of zeros. */
typedef struct pln_vk_op {
    pln_op op;
    pln_vk_lowering *lowering;
} pln_vk_op;

extern const pln_vk_op pln_vk_reduction_ops[], pln_vk_row_ops[], pln_vk_transform_ops[],
    pln_vk_custom_ops[], pln_vk_selection_ops[], pln_vk_attention_ops[], pln_vk_fetch_ops[];

const char *pln_vk_refuses_product(const pln_vk_abilities *can, const pln_kernel *kernel);
const char *pln_vk_refuses_heads(const pln_kernel *kernel);

/* Transforms each run of `size` elements, and rounds to `dtype` before the result's own. */
void pln_vk_emit_hadamard(pln_vk_recorder *r, pln_vk_array x, pln_vk_array result, int64_t elements,
                          int64_t size, pln_dtype dtype);

/* plan.c. Takes over what the recorder holds, also on failure. */
pln_status pln_vk_plan_of(pln_device *device, pln_vk_recorder *r, pln_plan **plan);

#endif

/* The caller's own kernels, as ops. A kernel is registered with a device under a name, and graphs
 * use that name, so one graph builder serves every device that has such a kernel. Any thread may
 * register one, and pln_custom is a builder like any other: see graph.h. */
#ifndef PLANISH_CUSTOM_H
#define PLANISH_CUSTOM_H

#include <planish/graph.h>

#define PLN_MAX_CUSTOM_INPUTS 8
#define PLN_MAX_CUSTOM_INTEGERS 4

/* Contiguous and row-major, and aligned only to an element in general. */
typedef struct pln_custom_operand {
    void *data;
    pln_dtype dtype;
    pln_shape shape;
    uint64_t reserved[5];
} pln_custom_operand;

/* One task of one run. All that it points to is lent until the function returns. */
typedef struct pln_custom_call {
    void *user;
    const pln_custom_operand *inputs; /* to be read only */
    size_t input_count;
    const pln_custom_operand *output; /* it overlaps no input, and starts undefined */
    int64_t task, task_count;
    uint64_t reserved[6];
} pln_custom_call;

/* Does one task's share of the output. Tasks run in any order and on several threads at once, and
 * must not call into the device. A result other than 0 fails the run, whose message quotes it. */
typedef int (*pln_custom_function)(const pln_custom_call *call);

/* A kernel, in each form that the caller has. A device takes the form that it can run.
 *
 * On CUDA the code defines a function of the registered name. It takes a pointer to each input, a
 * pointer to the output, and as many of the launch's integers as it wants:
 *
 *     extern "C" __global__ void NAME(const float *x, const float *y, float *out, long long count)
 *
 * On Vulkan the code is a compute shader with the entry point main. Its push constants are the same
 * parameters, as 64-bit buffer addresses and integers, and it has no descriptors.
 *
 * The first pln_compile or pln_eval that needs the code compiles it, or fails with the compiler's
 * message. The device keeps the result. */
typedef struct pln_custom_kernel {
    pln_custom_function function; /* for the CPU */
    void *user;                   /* must outlive every program that uses the kernel */
    const char *cuda_source;      /* copied; needs NVRTC */
    const char *ptx;              /* copied; needs only the driver, and is preferred */
    const void *spirv;            /* copied; for Vulkan 1.2, and it must be valid */
    size_t spirv_bytes;
    uint64_t reserved[10];
} pln_custom_kernel;

/* Makes `name`, of 1 to 63 bytes, stand for `kernel` for as long as the device lives. A name can be
 * registered once. PLN_ERROR_UNSUPPORTED if the device can run none of the kernel's forms. */
PLN_API pln_status pln_custom_register(pln_device *device, const char *name,
                                       const pln_custom_kernel *kernel);

/* How a kernel is launched on a GPU. A size of 0 means 1. */
typedef struct pln_custom_launch {
    int32_t blocks[3];                         /* gridDim, or the work groups */
    int32_t threads[3];                        /* blockDim, or specialisation constants 0 to 2 */
    int64_t shared_bytes;                      /* of dynamic shared memory, on CUDA */
    int64_t integers[PLN_MAX_CUSTOM_INTEGERS]; /* the parameters after the output, such as sizes */
} pln_custom_launch;

typedef struct pln_custom_options {
    int64_t tasks; /* how many independent pieces the CPU cuts the work into; 1 by default */
    pln_custom_launch launch;
    uint64_t reserved[7];
} pln_custom_options;

/* A value of the given dtype and shape that a registered kernel computes from `inputs`, which are
 * floats or i32. Nothing fuses with it, and it is dropped if no output needs it. */
PLN_API pln_value pln_custom(pln_graph *g, const char *name, const pln_value *inputs,
                             size_t input_count, pln_dtype dtype, pln_shape shape,
                             const pln_custom_options *options);

#endif

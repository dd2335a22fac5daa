/* The pieces of the shaders' arguments. This file is both C and GLSL: in the scalar block layout a
 * struct with no hidden padding lies the same in both.
 *
 * No allocation holds 2^32 elements, so indices and strides have 32 bits. */
#ifndef PLANISH_VULKAN_ARGUMENTS_H
#define PLANISH_VULKAN_ARGUMENTS_H

#ifdef VULKAN
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#define PLN_VK_STRUCT(name) struct name
#define int32_t int
#define uint32_t uint
#define PLN_VK_BEGIN_STRUCTS
#define PLN_VK_END_STRUCTS
#else
#include <stdint.h>
#define PLN_VK_STRUCT(name)                                                                        \
    typedef struct name name;                                                                      \
    struct name
/* Padding is an error between these two, which go around any struct that another holds. */
#define PLN_VK_BEGIN_STRUCTS                                                                       \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wpadded\"")
#define PLN_VK_END_STRUCTS _Pragma("GCC diagnostic pop")
#endif

/* Specialisation constants. These shape a pipeline, and are always given. */
#define PLN_VK_THREADS 0
#define PLN_VK_WIDTH 1 /* the neighbouring threads that can shuffle: a power of two, maybe 1 */
#define PLN_VK_SPECIALIZED 2
#define PLN_VK_TILE 3 /* a size that each shader explains */
#define PLN_VK_MATRIX_M 4
#define PLN_VK_MATRIX_N 5
#define PLN_VK_MATRIX_K 6

/* The rest are traits. Each repeats one of the arguments, plus one, so that the driver can fold it
 * into the code. Left at zero it is read at run time, with the same results. */
#define PLN_VK_STEPS 7
#define PLN_VK_STEP0 8
#define PLN_VK_STEP1 9
#define PLN_VK_STEP2 10
#define PLN_VK_STEP3 11
#define PLN_VK_STEP4 12
#define PLN_VK_STEP5 13
#define PLN_VK_X 14 /* the forms of arrays */
#define PLN_VK_Y 15
#define PLN_VK_Z 16
#define PLN_VK_OUTPUT 17
#define PLN_VK_NORM 18
#define PLN_VK_FORMAT 19
#define PLN_VK_DTYPE 20
#define PLN_VK_COLUMNS 21
#define PLN_VK_RANK 22
#define PLN_VK_MODE 23   /* a choice that each shader explains */
#define PLN_VK_OPTION 24 /* and a second */
#define PLN_VK_CACHE 25
#define PLN_VK_LOCAL_SIZE 26 /* no trait: the threads again, for the workgroup's own size */
#define PLN_VK_BREADTH 27    /* nor are these: two more sizes that a shader may explain */
#define PLN_VK_DEPTH 28
#define PLN_VK_FRAGMENTS 29 /* whether it is known which thread has which element of a matrix */
#define PLN_VK_AHEAD 30     /* the steps of weights that a product has in flight */
#define PLN_VK_SEGMENTS 31  /* a trait again */
#define PLN_VK_TURNS 32     /* the tiles that a workgroup takes one after another */
#define PLN_VK_CONSTANTS 33

/* An array's form is its dtype, or 0 if it is absent. With PLN_VK_WIDE, every quad that the shader
 * touches is whole, contiguous and aligned. */
#define PLN_VK_F32 1
#define PLN_VK_F16 2
#define PLN_VK_BF16 3
#define PLN_VK_WIDE 4
#define PLN_VK_FORM_BITS 3

#define PLN_VK_FAULT_EMBED_ID 1
#define PLN_VK_FAULT_GATHER_INDEX 2
#define PLN_VK_FAULT_SCATTER_INDEX 3
#define PLN_VK_FAULT_ROPE_AXIS 4
#define PLN_VK_FAULT_SEQUENCE 5
#define PLN_VK_FAULT_POSITION 6
#define PLN_VK_FAULT_PAGE 7
#define PLN_VK_FAULT_SLOT 8
#define PLN_VK_FAULT_EXPERT 9
#define PLN_VK_FAULT_LOGITS 10
#define PLN_VK_FAULT_LIST 11

#define PLN_VK_MAX_RANK 9
#define PLN_VK_MAX_STEPS 6
#define PLN_VK_MAX_PARTS 4
#define PLN_VK_PAGE_TOKENS 64

PLN_VK_BEGIN_STRUCTS

/* The push constants of every dispatch. */
PLN_VK_STRUCT(pln_vk_push) {
    uint64_t fault;
    uint32_t first_workgroup; /* a grid beyond the device's limit goes in several dispatches */
    uint32_t zero;
};

PLN_VK_STRUCT(pln_vk_array) {
    uint64_t address;
    int32_t form, unused;
};

PLN_VK_STRUCT(pln_vk_access) {
    uint64_t address;
    int32_t form;
    uint32_t strides[PLN_VK_MAX_RANK];
};

    /* Epilogues. A step's code holds its op, a flag, its dtype and its operand's form. */

#define PLN_VK_OP_MASK 127
#define PLN_VK_OPERAND_IS_FIRST 128
#define PLN_VK_STEP_DTYPE_SHIFT 8
#define PLN_VK_STEP_FORM_SHIFT 12

PLN_VK_STRUCT(pln_vk_step) {
    pln_vk_access operand;
    int32_t code;
    float scalar;
};

PLN_VK_STRUCT(pln_vk_epilogue) {
    int32_t count, unused;
    pln_vk_step steps[PLN_VK_MAX_STEPS];
};

    /* Norms. The code holds the forms of the weight, bias and gate, from its lowest bits up. */

#define PLN_VK_IS_NORM 512
#define PLN_VK_AVERAGES 1024
#define PLN_VK_CENTRES 2048
#define PLN_VK_ONE_PLUS_WEIGHT 4096

PLN_VK_STRUCT(pln_vk_norm) {
    uint64_t weight, bias, gate;
    int32_t code;
    float eps;
};

    /* Weights, as weight.glsl lays them out. The format's fields are described there too. */

#define PLN_VK_PANEL_ROWS 16
#define PLN_VK_CHUNK_COLUMNS 32

#define PLN_VK_INTEGER_CODES 0
#define PLN_VK_TABLE_CODES 1
#define PLN_VK_E4M3_CODES 2
#define PLN_VK_DENSE 3
#define PLN_VK_UNPACKED 4
#define PLN_VK_BITS_SHIFT 3
#define PLN_VK_GROUP_SHIFT 9
#define PLN_VK_SCALE_SHIFT 12
#define PLN_VK_BIAS_SHIFT 15
#define PLN_VK_ELEMENT_SHIFT 16 /* if it is not quantised; otherwise these follow */
#define PLN_VK_ZERO_POINTS_SHIFT 16
#define PLN_VK_INDEX_BITS_SHIFT 17
#define PLN_VK_INDICES_SHIFT 21
#define PLN_VK_SIGNS_SHIFT 23
#define PLN_VK_SHIFT_BIT 11

#define PLN_VK_SCALE_F32 0
#define PLN_VK_SCALE_F16 1
#define PLN_VK_SCALE_BF16 2
#define PLN_VK_SCALE_E8M0 3
#define PLN_VK_SCALE_E4M3 4
#define PLN_VK_SCALE_TWO_LEVEL 5
#define PLN_VK_SCALE_ODD 6
#define PLN_VK_SCALE_E4M3_BY_ROW 7

PLN_VK_STRUCT(pln_vk_weight) {
    uint64_t codes, factors, block_factors;
    uint64_t table_low, table_high;
    int32_t format;
    uint32_t row_stride, column_stride, batch_stride; /* of an unpacked one */
    float zero_point, multiplier;
};

/* The start of a cache's directory, which lists the address of each page. */
PLN_VK_STRUCT(pln_vk_directory) {
    uint64_t entries;
    uint32_t pages, unused;
};

PLN_VK_STRUCT(pln_vk_layer) {
    uint64_t directory;
    uint64_t offset; /* in each page */
};

PLN_VK_END_STRUCTS

#endif

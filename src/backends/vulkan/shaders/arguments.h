/* What the host passes to the shaders. This file is both C and GLSL: in the scalar block layout a
 * struct with no hidden padding lies the same in both.
 *
 * No allocation holds 2^32 elements, so indices and strides have 32 bits. */
#ifndef PLANISH_VULKAN_ARGUMENTS_H
#define PLANISH_VULKAN_ARGUMENTS_H

#ifdef VULKAN
#define PLN_VK_STRUCT(name) struct name
#define int32_t int
#define uint32_t uint
#else
#include <stdint.h>
#define PLN_VK_STRUCT(name)                                                                        \
    typedef struct name name;                                                                      \
    struct name
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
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
#define PLN_VK_LOCAL_SIZE 26 /* no trait: the threads again, for the group's own size */
#define PLN_VK_CONSTANTS 27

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

/* The push constants of every dispatch. */
PLN_VK_STRUCT(pln_vk_push) {
    uint64_t fault;
    uint32_t first_group; /* a grid beyond the device's limit goes in several dispatches */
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

#define PLN_VK_STRIP_ROWS 16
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
#define PLN_VK_ELEMENT_SHIFT 16

#define PLN_VK_SCALE_F32 0
#define PLN_VK_SCALE_F16 1
#define PLN_VK_SCALE_BF16 2
#define PLN_VK_SCALE_E8M0 3
#define PLN_VK_SCALE_E4M3 4
#define PLN_VK_SCALE_TWO_LEVEL 5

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

/* Each shader's arguments */

PLN_VK_STRUCT(pln_vk_map_arguments) {
    pln_vk_access source;
    pln_vk_array result;
    pln_vk_epilogue epilogue;
    uint32_t sizes[PLN_VK_MAX_RANK];
    uint32_t units[PLN_VK_MAX_RANK]; /* along each axis: elements, quads or tiles */
    uint32_t unit_count;
    int32_t rank;
    int32_t turned_axis; /* in a transpose, the one along which the source is contiguous */
    int32_t unused;
};

PLN_VK_STRUCT(pln_vk_norm_arguments) {
    pln_vk_array x, residual, sum, result;
    pln_vk_norm norm;
    pln_vk_epilogue epilogue;
    uint32_t rows, columns;
    int32_t dtype, unused;
};

PLN_VK_STRUCT(pln_vk_softmax_arguments) {
    pln_vk_array x, result;
    pln_vk_access mask;
    uint32_t sizes[PLN_VK_MAX_RANK];
    int32_t rank;
    uint32_t rows, columns;
    float scale, unused;
};

PLN_VK_STRUCT(pln_vk_embed_arguments) {
    pln_vk_weight table;
    uint64_t ids;
    pln_vk_array result;
    pln_vk_epilogue epilogue;
    uint32_t rows, columns, table_rows, unused;
};

PLN_VK_STRUCT(pln_vk_part) {
    pln_vk_weight weight, up_weight;
    pln_vk_array result;
    pln_vk_epilogue epilogue;
    uint32_t first_row, columns; /* the weight's rows, which are the result's columns */
    uint32_t first_tile;         /* among the tiles of columns of all parts */
    int32_t dtype;
    int32_t gate;       /* a step's code, or 0 */
    int32_t is_aligned; /* the weights are packed, and the first row starts a strip */
};

/* The rows of x come in batches, each with a matrix of its own; an expert's rows are listed. */
PLN_VK_STRUCT(pln_vk_product_arguments) {
    pln_vk_array x;
    pln_vk_norm norm;
    uint64_t experts; /* or 0 */
    uint64_t order;   /* the choices, sorted by expert */
    uint64_t tiles;   /* for each tile of those: the expert, the first and the count */
    uint64_t halves;  /* x in f16, in rows of whole tiles */
    uint64_t scales;  /* what each row of those must be multiplied by */
    uint32_t rows, batch_rows, columns, row_tiles;
    uint32_t expert_count, choices_an_input, part_count;
    int32_t input_dtype;
    pln_vk_part parts[PLN_VK_MAX_PARTS];
};

#define PLN_VK_MATRIX_DEPTH 64
#define PLN_VK_PRODUCT_COLUMNS 128
#define PLN_VK_PRODUCT_ROWS 64
#define PLN_VK_MAX_EXPERTS 4095

PLN_VK_STRUCT(pln_vk_combine_arguments) {
    pln_vk_array x, result;
    uint64_t shares;
    pln_vk_epilogue epilogue;
    uint32_t rows, choices, columns, unused;
};

PLN_VK_STRUCT(pln_vk_heads) {
    pln_vk_array source;
    pln_vk_norm norm;
    uint32_t count;
    int32_t is_rotated;
};

/* What a cache holds, besides the float dtypes. */
#define PLN_VK_INT8_CACHE 8
#define PLN_VK_INT4_CACHE 16

#define PLN_VK_QUERY_TILE 64
#define PLN_VK_DECODE_QUERIES 4
#define PLN_VK_HEADS_A_GROUP 8

/* For RoPE, cache writes and both kinds of attention. */
PLN_VK_STRUCT(pln_vk_heads_arguments) {
    pln_vk_heads sources[3]; /* q, k and v */
    pln_vk_array result;
    uint64_t angle_positions, frequencies, axes;
    uint64_t sequences, positions, page_tables;
    uint64_t segments;
    uint64_t partials; /* at decode, the result for each share of the pages */
    pln_vk_layer layer;
    uint32_t rows, size, key_heads, keys; /* keys is 0 with a cache */
    uint32_t pairs, axis_count, table_rows, table_columns;
    uint32_t window, shares;
    int32_t is_interleaved, is_full, q_dtype, attention_dtype, cache_form;
    float amplitude, scale, soft_cap;
};

PLN_VK_STRUCT(pln_vk_slots) {
    pln_vk_layer layer;
    uint64_t slots, positions;
    uint32_t rows, unused;
};

PLN_VK_STRUCT(pln_vk_conv_arguments) {
    pln_vk_slots slots;
    pln_vk_array x, weight, result;
    pln_vk_epilogue epilogue;
    uint32_t channels, taps;
};

PLN_VK_STRUCT(pln_vk_delta_heads) {
    pln_vk_array source;
    pln_vk_norm norm;
    uint32_t pitch;
    float scale;
};

PLN_VK_STRUCT(pln_vk_delta_arguments) {
    pln_vk_slots slots;
    pln_vk_delta_heads q, k, v;
    pln_vk_array log_decay, beta, result;
    uint32_t heads, key_heads, key_size, value_size;
    uint32_t span; /* a group takes the runs that start in this many rows */
    int32_t has_tiled_heads;
};

#define PLN_VK_COPY 0
#define PLN_VK_GATHER 1
#define PLN_VK_CLEAR_WINNERS 2
#define PLN_VK_PICK_WINNERS 3
#define PLN_VK_SCATTER 4

/* Columns and strides count units, of 2, 4 or 16 bytes. */
PLN_VK_STRUCT(pln_vk_rows_arguments) {
    uint64_t source, target, indices, replacements, winners;
    uint32_t rows, columns, target_stride, limit;
    int32_t mode, unit_bytes;
};

#define PLN_VK_SUM 0
#define PLN_VK_MEAN 1
#define PLN_VK_CUMSUM 2

PLN_VK_STRUCT(pln_vk_lines_arguments) {
    pln_vk_array x, result;
    uint32_t lines, columns, step, team;
    int32_t mode, unused;
};

#define PLN_VK_RANKING_CHUNK 64

PLN_VK_STRUCT(pln_vk_selection_arguments) {
    pln_vk_array x, values;
    uint64_t indices, settings;
    uint64_t maxima;                        /* the largest key of each chunk */
    uint64_t failed, is_adjusted, adjusted; /* for sampling; each may be 0 */
    uint64_t tokens, counts;                /* for log-probabilities */
    uint32_t rows, columns, chunks, k;
    int32_t routes, renormalizes;
};

#define PLN_VK_PENALIZE_SPAN 1024

PLN_VK_STRUCT(pln_vk_penalize_arguments) {
    pln_vk_array logits, result;
    uint64_t tokens, penalties;
    uint32_t vocabulary, token_count;
};

#define PLN_VK_ADJUST_SPAN 2048

PLN_VK_STRUCT(pln_vk_adjust_arguments) {
    pln_vk_array logits;
    uint64_t settings, ranges, latest, biases;
    uint64_t arrays[4]; /* by list */
    uint64_t is_adjusted, adjusted;
    uint32_t array_sizes[4];
    uint32_t vocabulary, latest_count;
};

PLN_VK_STRUCT(pln_vk_hadamard_arguments) {
    pln_vk_array x, result;
    uint32_t elements, size;
    int32_t dtype; /* the result is rounded to this, and then to its own */
    float factor;
};

/* Source j weighs max(0, reach - |j * source_step - i * result_step - shift|) in result i. */
PLN_VK_STRUCT(pln_vk_tent) {
    int64_t source_step, result_step, shift, reach;
    uint32_t sources, results;
};

PLN_VK_STRUCT(pln_vk_resize_arguments) {
    pln_vk_array x, result;
    pln_vk_tent down, across;
    uint32_t channels, unused;
};

#ifndef VULKAN
#pragma GCC diagnostic pop
#endif

#endif

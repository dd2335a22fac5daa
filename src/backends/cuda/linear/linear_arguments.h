/* Arguments of the tensor-core linears.
 *
 * Their unit of work is an item, which is two strips: neighbours in one weight, or the same strip
 * of a gate weight and of its up weight. */
#ifndef PLANISH_CUDA_LINEAR_ARGUMENTS_H
#define PLANISH_CUDA_LINEAR_ARGUMENTS_H

#include "backends/cuda/device/arguments.h"

enum {
    PLN_LINEAR_PARTS = 4,
    PLN_LINEAR_MAX_STAGES = 12,
    PLN_ROW_PADDING = 16, /* bytes after a row of x in shared memory, against bank conflicts */

    PLN_DECODE_SHARES = 8, /* the records of a strip that are multiplied at once */
    PLN_DECODE_ROWS = 8,
    PLN_DECODE_FEW_ROWS = 2,

    PLN_PORTABLE_ROWS = 64,
    PLN_PORTABLE_WARPS = 4,
};

/* The encodings that get code of their own: code, bits, group shift, scale type, and bias. Any
 * other runs through general code for its kind of code. */
#define PLN_TUNED_FORMATS(F)                                                                       \
    F(PLN_CUDA_INT4, 4, 2, PLN_SCALE_BF16, true)       /* MLX 4-bit */                             \
    F(PLN_CUDA_INT4, 4, 2, PLN_SCALE_F16, true)        /* the same, from an f16 model */           \
    F(PLN_CUDA_INT8, 8, 2, PLN_SCALE_BF16, true)       /* MLX 8-bit */                             \
    F(PLN_CUDA_INT4, 4, 1, PLN_SCALE_F16, false)       /* Q4_0 */                                  \
    F(PLN_CUDA_INT8, 8, 1, PLN_SCALE_F16, false)       /* Q8_0 */                                  \
    F(PLN_CUDA_INT4, 4, 1, PLN_SCALE_TWO_LEVEL, true)  /* Q4_K */                                  \
    F(PLN_CUDA_INT5, 5, 1, PLN_SCALE_TWO_LEVEL, true)  /* Q5_K */                                  \
    F(PLN_CUDA_INT6, 6, 0, PLN_SCALE_TWO_LEVEL, false) /* Q6_K */

/* Decode cannot spread the work on scales over many rows, so there every encoding below 8 bits that
 * files use has code of its own. To keep the list short, PLN_SCALE_F16 with a bias here also stands
 * for PLN_SCALE_BF16, and a shift of 2 for 3. */
#define PLN_DECODE_FORMATS(F)                                                                      \
    F(PLN_CUDA_INT2, 2, 1, PLN_SCALE_F16, true) /* MLX, Q4_1 and Q5_1 */                           \
    F(PLN_CUDA_INT3, 3, 1, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT4, 4, 1, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT5, 5, 1, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT6, 6, 1, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT2, 2, 2, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT3, 3, 2, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT4, 4, 2, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT5, 5, 2, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT6, 6, 2, PLN_SCALE_F16, true)                                                    \
    F(PLN_CUDA_INT5, 5, 1, PLN_SCALE_F16, false)        /* Q5_0 */                                 \
    F(PLN_CUDA_INT2, 2, 0, PLN_SCALE_TWO_LEVEL, true)   /* Q2_K */                                 \
    F(PLN_CUDA_INT3, 3, 0, PLN_SCALE_TWO_LEVEL, false)  /* Q3_K */                                 \
    F(PLN_CUDA_TABLE, 4, 1, PLN_SCALE_F16, false)       /* IQ4_NL */                               \
    F(PLN_CUDA_TABLE, 4, 1, PLN_SCALE_TWO_LEVEL, false) /* IQ4_XS */                               \
    F(PLN_CUDA_TABLE, 4, 1, PLN_SCALE_E8M0, false)      /* MXFP4 */                                \
    F(PLN_CUDA_TABLE, 4, 0, PLN_SCALE_E4M3, false)      /* NVFP4 */

/* The tuned formats are numbered on from the codes, and the decode formats from those. */
#define PLN_FORMAT(code, bits, shift, scale_type, has_bias) code##_##shift##_##scale_type
#define PLN_FORMAT_ENTRY(...) PLN_FORMAT(__VA_ARGS__),
enum { PLN_LAST_GENERAL_FORMAT = PLN_CUDA_F32, PLN_TUNED_FORMATS(PLN_FORMAT_ENTRY) PLN_FORMAT_END };
#define PLN_DECODE_FORMAT(code, shift, scale_type, has_bias)                                       \
    (PLN_FORMAT_END + (((code)*4 + (shift)) * 8 + (scale_type)) * 2 + (has_bias))

/* What else a Hopper kernel may be compiled for: every packed format, or a plain bf16 weight. */
enum { PLN_ANY_FORMAT = -1, PLN_PLAIN_LINEAR = -2, PLN_PLAIN_MATMUL = -3 };

typedef struct pln_cuda_part {
    pln_cuda_weight weight; /* from the strip that holds the part's first column */
    uint64_t up_address;    /* likewise, in the same layout */
    int format;             /* a PLN_FORMAT, or else the weight's code */
    int strips, items;
    int skipped; /* rows of the first strip that come before the part */
    int columns;
    int first_block, blocks; /* the part's share of the blocks that work on one run of rows */
    /* The usual cases, which skip the epilogue's interpreter: f32 sums with SiLU as the gate if
     * any, or bf16 sums with none; then at most an addend of that dtype; all in aligned pairs. */
    bool is_common, has_addend;
    pln_op gate;
    pln_dtype dtype;
    pln_cuda_array output;
    pln_cuda_epilogue epilogue;
} pln_cuda_part;

typedef struct pln_cuda_linear {
    pln_cuda_array x;
    int rows, depth;
    int part_count, blocks;
    int stages, stage_bytes;
    int resident_pitch; /* decode: bytes a row of x in shared memory, or 0 if the stages hold it */
    /* decode: the stages in flight at once while the ring is first filled, and from then on */
    int first_in_flight, in_flight;
    bool norm_is_steady;
    pln_cuda_norm norm;
    pln_cuda_part parts[PLN_LINEAR_PARTS];
} pln_cuda_linear;

typedef struct __attribute__((aligned(128))) pln_cuda_mapped_linear {
    uint64_t x_map[16], weight_map[16]; /* CUtensorMaps; only a plain weight has one */
    pln_cuda_linear linear;
} pln_cuda_mapped_linear;

#endif

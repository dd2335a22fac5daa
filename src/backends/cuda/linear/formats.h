/* The encodings that get code of their own. Any other runs through general code for its kind of
 * code, which gives the same bits. */
#ifndef PLANISH_CUDA_LINEAR_FORMATS_H
#define PLANISH_CUDA_LINEAR_FORMATS_H

#include "backends/cuda/device/arguments.h"

/* As a format's scale type: f32, f16 or bf16, whichever the weight has. */
#define PLN_SCALE_FLOAT ((pln_scale_type)-1)

/* Each has a name, a code, bits, a group shift, a scale type and a kind of offset. These are the
 * ones that a file may mix within a product. Every kernel for any format has them. */
#define PLN_TUNED_FORMATS(F)                                                                       \
    F(MLX4, INT4, 4, 2, BF16, BIASES)                                                              \
    F(MLX4_F16, INT4, 4, 2, F16, BIASES)                                                           \
    F(MLX8, INT8, 8, 2, BF16, BIASES)                                                              \
    F(Q4_0, INT4, 4, 1, F16, ONE_ZERO_POINT)                                                       \
    F(Q8_0, INT8, 8, 1, F16, ONE_ZERO_POINT)                                                       \
    F(Q4_K, INT4, 4, 1, TWO_LEVEL, BIASES)                                                         \
    F(Q5_K, INT5, 5, 1, TWO_LEVEL, BIASES)                                                         \
    F(Q6_K, INT6, 6, 0, TWO_LEVEL, ONE_ZERO_POINT)

/* Only the GEMVs have these, since a format costs most to compile in the many GEMMs, and gains
 * least there. */
#define PLN_GEMV_FORMATS(F)                                                                        \
    F(AWQ, INT4, 4, 3, F16, ZERO_POINTS) /* and GPTQ */                                            \
    F(AWQ_128, INT4, 4, 3, FLOAT, ZERO_POINTS)                                                     \
    F(AWQ_64, INT4, 4, 2, FLOAT, ZERO_POINTS)                                                      \
    F(AWQ_32, INT4, 4, 1, FLOAT, ZERO_POINTS)                                                      \
    F(SYMMETRIC_32, INT4, 4, 1, BF16, ONE_ZERO_POINT)                                              \
    F(FP8, E4M3, 8, 3, FLOAT, ONE_ZERO_POINT)                                                      \
    F(MXFP8, E4M3, 8, 1, E8M0, ONE_ZERO_POINT)                                                     \
    F(MXFP4, E2M1, 4, 1, E8M0, ONE_ZERO_POINT)                                                     \
    F(NVFP4, E2M1, 4, 0, E4M3, ONE_ZERO_POINT)                                                     \
    F(NVFP4_EXPERTS, E2M1, 4, 0, E4M3_BY_ROW, ONE_ZERO_POINT)                                      \
    F(MLX2, INT2, 2, 2, BF16, BIASES)                                                              \
    F(MLX3, INT3, 3, 2, BF16, BIASES)                                                              \
    F(MLX5, INT5, 5, 2, BF16, BIASES)                                                              \
    F(MLX6, INT6, 6, 2, BF16, BIASES)                                                              \
    F(Q2_K, INT2, 2, 0, TWO_LEVEL, BIASES)                                                         \
    F(Q3_K, INT3, 3, 0, TWO_LEVEL, ONE_ZERO_POINT)                                                 \
    F(IQ4_NL, TABLE, 4, 1, F16, ONE_ZERO_POINT)                                                    \
    F(IQ4_XS, TABLE, 4, 1, TWO_LEVEL, ONE_ZERO_POINT)                                              \
    F(IQ1_S, CODEBOOK, 12, 1, ODD, ONE_ZERO_POINT)                                                 \
    F(IQ1_M, CODEBOOK, 12, 0, ODD, ONE_ZERO_POINT)                                                 \
    F(IQ2_XXS, CODEBOOK, 16, 1, ODD, ONE_ZERO_POINT)                                               \
    F(IQ2_XS, CODEBOOK, 17, 0, ODD, ONE_ZERO_POINT)                                                \
    F(IQ2_S, CODEBOOK, 18, 0, ODD, ONE_ZERO_POINT)                                                 \
    F(IQ3_XXS, CODEBOOK, 24, 1, ODD, ONE_ZERO_POINT)                                               \
    F(IQ3_S, CODEBOOK, 26, 1, ODD, ONE_ZERO_POINT)                                                 \
    F(TQ1_0, CODEBOOK, 14, 3, F16, ONE_ZERO_POINT)                                                 \
    F(TQ2_0, INT2, 2, 3, F16, ONE_ZERO_POINT)

/* A general format's number is its code, and the others follow. */
#define PLN_FORMAT_ENTRY(NAME, ...) PLN_FORMAT_##NAME,
enum {
    PLN_LAST_GENERAL_FORMAT = PLN_CUDA_F32,
    PLN_TUNED_FORMATS(PLN_FORMAT_ENTRY) PLN_BEFORE_GEMV_FORMATS,
    PLN_GEMV_FORMATS(PLN_FORMAT_ENTRY)
};

/* What else a kernel may be compiled for: every packed format, or a plain bf16 weight. */
enum { PLN_ANY_FORMAT = -1, PLN_PLAIN_LINEAR = -2, PLN_PLAIN_MATMUL = -3 };

/* The formats that have a GEMV and GEMMs to themselves on Hopper, and the ends of those kernels'
 * names. */
#define PLN_OWN_FORMATS(F, ...)                                                                    \
    F(_bf16, PLN_CUDA_BF16, __VA_ARGS__)                                                           \
    F(_mlx4, PLN_FORMAT_MLX4, __VA_ARGS__)                                                         \
    F(_q4_k, PLN_FORMAT_Q4_K, __VA_ARGS__)                                                         \
    F(_q6_k, PLN_FORMAT_Q6_K, __VA_ARGS__)                                                         \
    F(_awq, PLN_FORMAT_AWQ, __VA_ARGS__)                                                           \
    F(_fp8, PLN_FORMAT_FP8, __VA_ARGS__)                                                           \
    F(_mxfp4, PLN_FORMAT_MXFP4, __VA_ARGS__)

#endif

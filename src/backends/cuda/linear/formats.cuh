/* The weight formats that a kernel is compiled for, and choosing among them. */
#pragma once

#include "backends/cuda/device/weight_layout.cuh"
#include "backends/cuda/linear/linear_arguments.h"

constexpr int TILE_STEPS = PLN_TILE_COLUMNS / 16; /* a step is one tensor-core instruction deep */

/* A kind of code, with up to GROUPS scales in a row of a K-block. With IS_MLX the scales and biases
 * are bf16 already. */
template <pln_cuda_code CODE_, int BITS_, int GROUPS_, bool IS_MLX_ = false>
struct Format {
    static constexpr pln_cuda_code CODE = CODE_;
    static constexpr int BITS = BITS_, GROUPS = GROUPS_;
    static constexpr bool IS_DENSE = CODE >= PLN_CUDA_BF16, IS_MLX = IS_MLX_;
    static constexpr int TILES = IS_DENSE ? 1 : 2, GROUP_STEPS = TILES * TILE_STEPS / GROUPS;
};

/* The weight with what a tuned format fixes written in, for the compiler to fold. */
DEVICE pln_cuda_weight with_constants(pln_cuda_weight weight, pln_cuda_code code, int bits,
                                      int group_shift, pln_scale_type scale_type,
                                      pln_cuda_offsets offsets) {
    weight.code = code, weight.bits = bits, weight.group_shift = group_shift;
    weight.offsets = offsets, weight.kblock_tiles = 2;
    if (scale_type == PLN_SCALE_FLOAT)
        __builtin_assume(weight.scale_type <= PLN_SCALE_BF16);
    else
        weight.scale_type = scale_type;
    if (pln_cuda_is_plain_scaled(code))
        weight.multiplier = 1.0f;
    if (offsets == PLN_CUDA_BIASES)
        weight.zero_point = 0;
#define SHAPE(NAME, INDEX_BITS, INDICES, HAS_SIGNS)                                                \
    if (code == PLN_CUDA_CODEBOOK && bits == INDEX_BITS * INDICES + HAS_SIGNS * PLN_RUN_COLUMNS)   \
        weight.index_bits = INDEX_BITS, weight.indices = INDICES, weight.has_signs = HAS_SIGNS;
    PLN_CODEBOOK_SHAPES(SHAPE)
#undef SHAPE
    pln_cuda_lay_out_kblock(&weight);
    return weight;
}

DEVICE pln_cuda_weight with_dense_constants(pln_cuda_weight weight, int bits) {
    weight.header_bytes = 0, weight.kblock_bytes = plane_bytes(bits);
    return weight;
}

#define TUNED(NAME, CODE, BITS, SHIFT, SCALE_TYPE, OFFSETS)                                        \
    case PLN_FORMAT_##NAME:                                                                        \
        return work(Format < PLN_CUDA_##CODE, BITS, (8 >> SHIFT),                                  \
                    PLN_SCALE_##SCALE_TYPE == PLN_SCALE_BF16 &&                                    \
                        PLN_CUDA_##OFFSETS == PLN_CUDA_BIASES > {},                                \
                    with_constants(weight, PLN_CUDA_##CODE, BITS, SHIFT, PLN_SCALE_##SCALE_TYPE,   \
                                   PLN_CUDA_##OFFSETS));

/* The general code takes a scale for every 16 columns, or every 32 where that is worth more code;
 * either serves larger groups too. */
#define GENERAL(CODE, BITS, HAS_TWO_SIZES)                                                         \
    case PLN_CUDA_##CODE:                                                                          \
        if constexpr (HAS_TWO_SIZES) {                                                             \
            if (weight.group_shift)                                                                \
                return work(Format<PLN_CUDA_##CODE, BITS, 4>{}, weight);                           \
        }                                                                                          \
        return work(Format<PLN_CUDA_##CODE, BITS, 8>{}, weight);

template <bool HAS_GEMV_FORMATS, typename Work>
DEVICE void choose_format(int format, const pln_cuda_weight &weight, Work work) {
    if constexpr (HAS_GEMV_FORMATS) {
        switch (format) { PLN_GEMV_FORMATS(TUNED) }
    }
    switch (format) {
        PLN_TUNED_FORMATS(TUNED)
        GENERAL(INT2, 2, false)
        GENERAL(INT3, 3, false)
        GENERAL(INT4, 4, true)
        GENERAL(INT5, 5, false)
        GENERAL(INT6, 6, false)
        GENERAL(INT8, 8, false)
        GENERAL(TABLE, 4, true)
        GENERAL(CODEBOOK, 0, false)
        GENERAL(E2M1, 4, false)
        GENERAL(E4M3, 8, false)
    case PLN_CUDA_BF16:
        return work(Format<PLN_CUDA_BF16, 16, 1>{}, with_dense_constants(weight, 16));
    case PLN_CUDA_F16:
        return work(Format<PLN_CUDA_F16, 16, 1>{}, with_dense_constants(weight, 16));
    default:
        return work(Format<PLN_CUDA_F32, 32, 1>{}, with_dense_constants(weight, 32));
    }
}

/* A kernel's only format. Choosing it at compile time spares compiling all the others. */
template <int FORMAT, typename Work>
DEVICE void with_own_format(const pln_cuda_weight &weight, Work work) {
#define OWN(NAME, ...)                                                                             \
    if constexpr (FORMAT == PLN_FORMAT_##NAME) {                                                   \
        switch (FORMAT) { TUNED(NAME, __VA_ARGS__) }                                               \
    }
    PLN_TUNED_FORMATS(OWN)
    PLN_GEMV_FORMATS(OWN)
#undef OWN
    if constexpr (FORMAT == PLN_CUDA_BF16)
        work(Format<PLN_CUDA_BF16, 16, 1>{}, with_dense_constants(weight, 16));
}
#undef TUNED
#undef GENERAL

/* Calls work(Format, weight), in a GEMM that is compiled for FORMAT. */
template <int FORMAT, typename Work>
DEVICE void with_format(const pln_cuda_part &part, Work work) {
    if constexpr (FORMAT == PLN_ANY_FORMAT)
        choose_format<false>(part.format > PLN_BEFORE_GEMV_FORMATS ? part.weight.code : part.format,
                             part.weight, work);
    else
        with_own_format<FORMAT>(part.weight, work);
}

/* The same in a GEMV, after stage_codebook. */
template <int FORMAT, typename Work>
DEVICE void with_gemv_format(const pln_cuda_part &part, Work work) {
    if constexpr (FORMAT == PLN_ANY_FORMAT)
        choose_format<true>(part.format, part.weight, work);
    else
        with_own_format<FORMAT>(part.weight, work);
}

/* Calls DEFINE(end of the name, format, ...) for each kernel of a kind. */
#if __CUDA_ARCH__ >= 900
#define FOR_EACH_FORMAT(DEFINE, ...)                                                               \
    DEFINE(, PLN_ANY_FORMAT, __VA_ARGS__) PLN_OWN_FORMATS(DEFINE, __VA_ARGS__)
#else
#define FOR_EACH_FORMAT(DEFINE, ...) DEFINE(, PLN_ANY_FORMAT, __VA_ARGS__)
#endif

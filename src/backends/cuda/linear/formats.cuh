/* The weight formats that a kernel is compiled for, and choosing among them. */
#pragma once

#include "backends/cuda/device/weight_layout.cuh"
#include "backends/cuda/linear/linear_arguments.h"

constexpr int TILE_STEPS = PLN_TILE_COLUMNS / 16; /* a step is one tensor-core instruction deep */

/* A kind of code, with up to GROUPS scales in a row of a K-block. */
template <pln_cuda_code CODE_, int BITS_, int GROUPS_, bool HAS_BF16_SCALES_ = false>
struct Format {
    static constexpr pln_cuda_code CODE = CODE_;
    static constexpr int BITS = BITS_, GROUPS = GROUPS_;
    static constexpr bool IS_DENSE = BITS >= 16, HAS_BF16_SCALES = HAS_BF16_SCALES_;
    static constexpr int TILES = IS_DENSE ? 1 : 2, GROUP_STEPS = TILES * TILE_STEPS / GROUPS;
    static constexpr bool IS_INTEGER = CODE <= PLN_CUDA_INT8;
};

/* The weight with what a tuned format fixes written in, for the compiler to fold. */
DEVICE pln_cuda_weight with_constants(pln_cuda_weight weight, int bits, int group_shift,
                                      pln_scale_type scale_type, bool has_bias) {
    int arrays = has_bias ? 2 : 1;
    weight.group_shift = group_shift, weight.scale_type = scale_type, weight.has_bias = has_bias;
    weight.multiplier = 1.0f;
    if (has_bias)
        weight.zero_point = 0.0f;
    weight.bias_offset = (2 * TILE_STEPS >> group_shift) * PLN_PANEL_ROWS * scale_bytes(scale_type);
    weight.header_bytes = weight.block_offset = arrays * weight.bias_offset;
    if (scale_type == PLN_SCALE_TWO_LEVEL)
        weight.header_bytes += arrays * PLN_PANEL_ROWS * 2;
    weight.kblock_bytes = weight.header_bytes + 2 * plane_bytes(bits);
    return weight;
}

DEVICE pln_cuda_weight with_dense_constants(pln_cuda_weight weight, int bits) {
    weight.header_bytes = 0, weight.kblock_bytes = plane_bytes(bits);
    return weight;
}

/* Calls work(Format, weight). The general code takes a scale for every 16 columns, or every 32
 * where that is worth more code; either serves larger groups too. */
template <typename Work>
DEVICE void with_format(int format, const pln_cuda_weight &weight, Work work) {
#define TUNED(CODE, BITS, SHIFT, SCALE_TYPE, HAS_BIAS)                                             \
    case PLN_FORMAT(CODE, BITS, SHIFT, SCALE_TYPE, HAS_BIAS):                                      \
        return work(Format<CODE, BITS, (8 >> SHIFT), SCALE_TYPE == PLN_SCALE_BF16>{},              \
                    with_constants(weight, BITS, SHIFT, SCALE_TYPE, HAS_BIAS));
#define GENERAL(CODE, BITS)                                                                        \
    case CODE:                                                                                     \
        if constexpr (BITS <= 4) {                                                                 \
            if (weight.group_shift)                                                                \
                return work(Format<CODE, BITS, 4>{}, weight);                                      \
        }                                                                                          \
        return work(Format<CODE, BITS, 8>{}, weight);
    switch (format) {
        PLN_TUNED_FORMATS(TUNED)
        GENERAL(PLN_CUDA_INT2, 2)
        GENERAL(PLN_CUDA_INT3, 3)
        GENERAL(PLN_CUDA_INT4, 4)
        GENERAL(PLN_CUDA_INT5, 5)
        GENERAL(PLN_CUDA_INT6, 6)
        GENERAL(PLN_CUDA_INT8, 8)
        GENERAL(PLN_CUDA_TABLE, 4)
        GENERAL(PLN_CUDA_E4M3, 8)
    case PLN_CUDA_BF16:
        return work(Format<PLN_CUDA_BF16, 16, 1>{}, with_dense_constants(weight, 16));
    case PLN_CUDA_F16:
        return work(Format<PLN_CUDA_F16, 16, 1>{}, with_dense_constants(weight, 16));
    default:
        return work(Format<PLN_CUDA_F32, 32, 1>{}, with_dense_constants(weight, 32));
    }
#undef TUNED
#undef GENERAL
}

/* The same, in a kernel that is compiled for FORMAT. */
template <int FORMAT, typename Work>
DEVICE void with_format(const pln_cuda_part &part, Work work) {
    with_format(FORMAT == PLN_ANY_FORMAT ? part.format : FORMAT, part.weight, work);
}

/* Calls DEFINE(end of the name, format, ...) for each kernel of a kind. */
#if __CUDA_ARCH__ >= 900
#define FOR_EACH_FORMAT(DEFINE, ...)                                                               \
    DEFINE(, PLN_ANY_FORMAT, __VA_ARGS__) PLN_OWN_FORMATS(DEFINE, __VA_ARGS__)
#else
#define FOR_EACH_FORMAT(DEFINE, ...) DEFINE(, PLN_ANY_FORMAT, __VA_ARGS__)
#endif

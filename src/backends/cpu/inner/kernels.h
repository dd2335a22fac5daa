/* Every inner kernel, built on the including file's primitives. */
#ifndef PLANISH_CPU_INNER_KERNELS_H
#define PLANISH_CPU_INNER_KERNELS_H

#include "backends/cpu/inner/chain.h"
#include "backends/cpu/inner/delta.h"
#include "backends/cpu/inner/dequantize.h"
#include "backends/cpu/inner/elements.h"
#include "backends/cpu/inner/float_product.h"
#include "backends/cpu/inner/head_codes.h"
#include "backends/cpu/inner/int8_input.h"
#include "backends/cpu/inner/int8_product.h"
#include "backends/cpu/inner/transpose.h"

#define KERNELS_NAMED(isa_name)                                                                    \
    {                                                                                              \
        .name = (isa_name), .widen = widen, .narrow = narrow, .round = round_values,               \
        .apply = apply, .rescale = rescale, .sum = sum, .norm_factors = norm_factors,              \
        .largest = largest, .rotate = rotate, .weigh = weigh, .multiply_floats = multiply_floats,  \
        .quantize = quantize, .multiply_int8 = multiply_int8, .dequantize = dequantize,            \
        .rotate_head = rotate_head, .quantize_head = quantize_head,                                \
        .spread_nibbles = spread_nibbles, .advance_state = advance_state, .transpose = transpose,  \
        .run_chain = run_chain, .stream_e4m3 = stream_e4m3, .read = read_streams,                  \
    }

#endif

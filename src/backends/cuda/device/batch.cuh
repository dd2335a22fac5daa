/* Several accesses in flight at once, which is what a kernel needs to reach the memory's speed.
 *
 * A thread works on COUNT pieces of WIDTH elements: single elements, or aligned quads. Fetching is
 * apart from widening, since a thread stalls at the first use of what it has loaded. */
#pragma once

#include "backends/cuda/device/elementwise.cuh"

template <int WIDTH, int COUNT>
struct Fetched {
    uint32_t words[COUNT][WIDTH];
};

DEVICE pln_cuda_array advanced(const pln_cuda_array &array, int64_t elements) {
    return {array.address + elements * element_bytes(array.dtype), array.dtype};
}

template <int WIDTH, int COUNT, typename Index>
DEVICE Fetched<WIDTH, COUNT> fetch(const pln_cuda_array &array, const Index (&index)[COUNT]) {
    Fetched<WIDTH, COUNT> fetched = {};
    if (element_bytes(array.dtype) == 4) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const uint32_t *source = reinterpret_cast<const uint32_t *>(array.address) + index[i];
            uint32_t *words = fetched.words[i];
            if constexpr (WIDTH == 4) {
                uint4 quad = *reinterpret_cast<const uint4 *>(source);
                words[0] = quad.x, words[1] = quad.y, words[2] = quad.z, words[3] = quad.w;
            } else {
                words[0] = *source;
            }
        }
        return fetched;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const uint16_t *source = reinterpret_cast<const uint16_t *>(array.address) + index[i];
        uint32_t *words = fetched.words[i];
        if constexpr (WIDTH == 4) {
            uint2 quad = *reinterpret_cast<const uint2 *>(source);
            words[0] = quad.x, words[1] = quad.y;
        } else {
            words[0] = *source;
        }
    }
    return fetched;
}

template <int WIDTH, int COUNT>
DEVICE void widen(pln_dtype dtype, const Fetched<WIDTH, COUNT> &fetched,
                  float (&values)[WIDTH * COUNT]) {
    auto from_halves = [&](pln_dtype half_dtype) {
#pragma unroll
        for (int i = 0; i < WIDTH * COUNT; i++) {
            float2 pair = unpack_pair(half_dtype, fetched.words[i / WIDTH][i % WIDTH / 2]);
            values[i] = i % WIDTH % 2 ? pair.y : pair.x;
        }
    };
    if (dtype == PLN_BF16) {
        from_halves(PLN_BF16);
    } else if (dtype == PLN_F16) {
        from_halves(PLN_F16);
    } else {
#pragma unroll
        for (int i = 0; i < WIDTH * COUNT; i++)
            values[i] = __uint_as_float(fetched.words[i / WIDTH][i % WIDTH]);
    }
}

template <int N>
DEVICE void round_all(pln_dtype dtype, float (&values)[N]) {
    apply_op(PLN_OP_CAST, values, values, 0.0f, dtype);
}

/* Stores values that are already rounded to the array's dtype. As bf16, any 16 bits survive
 * widening and storing. */
template <int WIDTH, int COUNT, typename Index>
DEVICE void store_rounded(const pln_cuda_array &array, const Index (&index)[COUNT],
                          const bool (&exists)[COUNT], const float (&values)[WIDTH * COUNT]) {
    auto as_halves = [&](auto pack) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            uint16_t *target = reinterpret_cast<uint16_t *>(array.address) + index[i];
            const float *x = values + i * WIDTH;
            if (!exists[i])
                continue;
            if constexpr (WIDTH == 4)
                *reinterpret_cast<uint2 *>(target) = {pack(x[0], x[1]), pack(x[2], x[3])};
            else
                *target = pack(x[0], 0.0f);
        }
    };
    if (array.dtype == PLN_BF16) {
        as_halves([](float low, float high) {
            return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
        });
    } else if (array.dtype == PLN_F16) {
        as_halves([](float low, float high) { return pack_pair(PLN_F16, low, high); });
    } else {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            float *target = reinterpret_cast<float *>(array.address) + index[i];
            const float *x = values + i * WIDTH;
            if (!exists[i])
                continue;
            if constexpr (WIDTH == 4)
                *reinterpret_cast<float4 *>(target) = {x[0], x[1], x[2], x[3]};
            else
                *target = x[0];
        }
    }
}

/* Rounds and stores the quad with this number, in an aligned f32 or bf16 array. */
DEVICE void store_aligned_quad(const pln_cuda_array &array, int64_t number, const Quad &quad) {
    const float *x = quad.at;
    if (array.dtype == PLN_F32)
        reinterpret_cast<float4 *>(array.address)[number] = {x[0], x[1], x[2], x[3]};
    else
        reinterpret_cast<uint2 *>(array.address)[number] = {pack_pair(PLN_BF16, x[0], x[1]),
                                                            pack_pair(PLN_BF16, x[2], x[3])};
}

/* An epilogue whose operands are aligned quads. `index_of(step, i)` places quad i in one. */
template <int N, typename IndexOf>
DEVICE void apply_epilogue_to_quads(const pln_cuda_epilogue &epilogue, float (&values)[N],
                                    IndexOf index_of) {
#pragma unroll 1
    for (int s = 0; s < epilogue.count; s++) {
        const pln_cuda_step &step = epilogue.steps[s];
        float operand[N] = {};
        if (step.operand.address) {
            int64_t index[N / 4];
#pragma unroll
            for (int i = 0; i < N / 4; i++)
                index[i] = index_of(step, i);
            widen(step.operand.dtype, fetch<4>(step.operand, index), operand);
        }
        apply_step(step, values, operand);
    }
}

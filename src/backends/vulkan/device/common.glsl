// What every shader starts with: its constants, its place in the grid, and access to memory.
//
// Fused and unfused kernels must round alike, so arithmetic that a driver could contract or reorder
// is `precise`, and multiply-adds are written out.

#include "backends/vulkan/device/arguments.h"

// SignedZeroInfNanPreserve for 32 bits, which also turns Metal's fast maths off.
spirv_execution_mode(capabilities = [4466], 4461, 32);

layout(local_size_x_id = PLN_VK_LOCAL_SIZE) in;
layout(constant_id = PLN_VK_THREADS) const uint THREADS = 256;
layout(constant_id = PLN_VK_WIDTH) const uint WIDTH = 1;
layout(constant_id = PLN_VK_SPECIALIZED) const bool IS_SPECIALIZED = false;
layout(constant_id = PLN_VK_TILE) const uint TILE = 1;
layout(constant_id = PLN_VK_BREADTH) const uint BREADTH = 2;
layout(constant_id = PLN_VK_DEPTH) const uint DEPTH = 0;

#define TRAIT(id, name) layout(constant_id = id) const int name = 0
TRAIT(PLN_VK_X, X_TRAIT);
TRAIT(PLN_VK_Y, Y_TRAIT);
TRAIT(PLN_VK_Z, Z_TRAIT);
TRAIT(PLN_VK_OUTPUT, OUTPUT_TRAIT);
TRAIT(PLN_VK_DTYPE, DTYPE_TRAIT);
TRAIT(PLN_VK_COLUMNS, COLUMNS_TRAIT);
TRAIT(PLN_VK_RANK, RANK_TRAIT);
TRAIT(PLN_VK_MODE, MODE_TRAIT);
TRAIT(PLN_VK_OPTION, OPTION_TRAIT);

int trait(int constant, int given) {
    return constant != 0 ? constant - 1 : given;
}

uint trait(int constant, uint given) {
    return constant != 0 ? uint(constant - 1) : given;
}

pln_vk_array trait(int constant, pln_vk_array given) {
    return pln_vk_array(given.address, trait(constant, given.form), 0);
}

layout(push_constant, scalar) uniform Push {
    pln_vk_push push;
};

#define ARGUMENTS(type)                                                                            \
    layout(binding = 0, scalar) uniform Arguments {                                                \
        type args;                                                                                 \
    }

// A loop bound that only a specialised pipeline knows. A general one has every branch in the loop's
// body, and would take seconds to compile if that were unrolled.
uint unrolled(uint count) {
    return IS_SPECIALIZED ? count : count + push.zero;
}

// call(0) to call(3), for a body so large that NVIDIA's driver would leave it a loop whatever it is
// told. Its arrays would then be in memory.
#define FOUR_TIMES(call)                                                                           \
    if (IS_SPECIALIZED) {                                                                          \
        call(0), call(1), call(2), call(3);                                                        \
    } else {                                                                                       \
        for (uint turn = 0; turn < unrolled(4); turn++)                                            \
            call(turn);                                                                            \
    }

// Loops over shuffles count to this, since NVIDIA's driver does not unroll one that doubles.
const uint WIDTH_BITS = WIDTH >= 64   ? 6
                        : WIDTH >= 32 ? 5
                        : WIDTH >= 16 ? 4
                        : WIDTH >= 8  ? 3
                                      : WIDTH / 2;

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

uint workgroup_index() {
    return push.first_workgroup + gl_WorkGroupID.x;
}

// Each aligned run of WIDTH threads lies in one subgroup, in order.
uint thread_index() {
    return WIDTH == 1 ? gl_LocalInvocationIndex
                      : gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
}

uint grid_thread() {
    return workgroup_index() * THREADS + thread_index();
}

uint divide_up(uint count, uint unit) {
    return count / unit + (count % unit != 0 ? 1 : 0);
}

// The least power of two from `count` up, but at most 256. It bounds loops that must be unrolled,
// so it uses only what any compiler folds early.
uint power_of_two(uint count) {
    return count <= 2     ? count
           : count <= 4   ? 4
           : count <= 8   ? 8
           : count <= 16  ? 16
           : count <= 32  ? 32
           : count <= 64  ? 64
           : count <= 128 ? 128
                          : 256;
}

// Takes the lowest digit off a number in a mixed radix.
uint split_off(inout uint number, uint radix) {
    uint digit = number % radix;
    number /= radix;
    return digit;
}

// Memory

#define POINTER(name, access, type, alignment)                                                     \
    layout(buffer_reference, scalar, buffer_reference_align = alignment) access buffer name {      \
        type value;                                                                                \
    }

POINTER(HalfSource, readonly, uint16_t, 2);
POINTER(WordSource, readonly, uint, 4);
POINTER(PairSource, readonly, uvec2, 8);
POINTER(QuadSource, readonly, uvec4, 16);
POINTER(LongSource, readonly, uint64_t, 8);
POINTER(HalfTarget, writeonly, uint16_t, 2);
POINTER(WordTarget, writeonly, uint, 4);
POINTER(PairTarget, writeonly, uvec2, 8);
POINTER(QuadTarget, writeonly, uvec4, 16);
POINTER(LongTarget, writeonly, uint64_t, 8);
POINTER(SharedWord, coherent, uint, 4);

uint64_t at(uint64_t address, uint index, uint bytes) {
    return address + uint64_t(index) * bytes;
}

uint load_word(uint64_t address, uint index) {
    return WordSource(at(address, index, 4)).value;
}

// Word `index` of an array that may be absent. A driver may load before it tests, as lavapipe does,
// so an absent one reads from `stand_in`, which is any address that exists.
uint load_word_or(uint absent, uint64_t address, uint index, uint64_t stand_in) {
    uint word = load_word(address != 0 ? at(address, index, 4) : stand_in & ~3ul, 0);
    return address != 0 ? word : absent;
}

int load_integer(uint64_t address, uint index) {
    return int(load_word(address, index));
}

float load_float(uint64_t address, uint index) {
    return uintBitsToFloat(load_word(address, index));
}

void store_word(uint64_t address, uint index, uint word) {
    WordTarget target = WordTarget(at(address, index, 4));
    target.value = word;
}

void store_words(uint64_t address, uint index, uvec4 words) {
    QuadTarget target = QuadTarget(at(address, index, 16));
    target.value = words;
}

// Keeps the run's first fault, as a pln_fault.
void report_fault(int kind, int value, uint limit) {
    SharedWord first = SharedWord(push.fault);
    if (atomicCompSwap(first.value, 0, uint(kind)) == 0) {
        store_word(push.fault, 1, uint(value));
        store_word(push.fault, 2, limit);
    }
}

bool check_index(int kind, int index, uint limit) {
    bool is_sound = index >= 0 && uint(index) < limit;
    if (!is_sound)
        report_fault(kind, index, limit);
    return is_sound;
}

// Indexing a vector by a variable would move it to memory.
float component(vec4 quad, uint i) {
    vec2 pair = i < 2 ? quad.xy : quad.zw;
    return i % 2 == 0 ? pair.x : pair.y;
}

// Float dtypes

int dtype_of(int form) {
    return form & (PLN_VK_WIDE - 1);
}

// To nearest even. Devices differ in how their own conversions round, so these use none.
vec4 round_to(int dtype, vec4 x) {
    uvec4 bits = floatBitsToUint(x), magnitude = bits & 0x7fffffffu;
    if (dtype == PLN_VK_BF16) {
        uvec4 rounded = bits + 0x7fffu + (bits >> 16 & 1u);
        rounded = mix(rounded, bits | 0x400000u, greaterThan(magnitude, uvec4(0x7f800000u)));
        return uintBitsToFloat(rounded & 0xffff0000u);
    }
    if (dtype == PLN_VK_F16) {
        // Beside 2^13 times its own binade, a number keeps 11 bits.
        uvec4 binade = clamp(bits & 0x7f800000u, 0x38800000u, 0x47000000u);
        vec4 large = uintBitsToFloat(binade + (13u << 23));
        precise vec4 rounded = (uintBitsToFloat(magnitude) + large) - large;
        rounded = mix(rounded, vec4(INFINITY), greaterThan(rounded, vec4(65504)));
        return uintBitsToFloat(floatBitsToUint(rounded) | bits & 0x80000000u);
    }
    return x;
}

float round_to(int dtype, float x) {
    return round_to(dtype, vec4(x)).x;
}

vec2 unpack_pair(int dtype, uint pair) {
    return dtype == PLN_VK_F16 ? unpackHalf2x16(pair)
                               : uintBitsToFloat(uvec2(pair << 16, pair & 0xffff0000u));
}

vec4 unpack_quad(int dtype, uvec2 pairs) {
    return vec4(unpack_pair(dtype, pairs.x), unpack_pair(dtype, pairs.y));
}

uint pack_pair(int dtype, vec2 pair) {
    uvec2 bits = floatBitsToUint(pair);
    return dtype == PLN_VK_F16 ? packHalf2x16(pair) : bits.x >> 16 | bits.y & 0xffff0000u;
}

float load(pln_vk_array array, uint index) {
    if (dtype_of(array.form) == PLN_VK_F32)
        return load_float(array.address, index);
    return unpack_pair(dtype_of(array.form), uint(HalfSource(at(array.address, index, 2)).value)).x;
}

// Stores do not round: the value must be one that the dtype holds.
void store(pln_vk_array array, uint index, float value) {
    if (dtype_of(array.form) == PLN_VK_F32) {
        store_word(array.address, index, floatBitsToUint(value));
    } else {
        HalfTarget target = HalfTarget(at(array.address, index, 2));
        target.value = uint16_t(pack_pair(dtype_of(array.form), vec2(value, 0)));
    }
}

void store_rounded(pln_vk_array array, uint index, float value) {
    store(array, index, round_to(dtype_of(array.form), value));
}

// Four elements, of which the first `count`, at least one, exist. The others read as zero.
vec4 load_quad(pln_vk_array array, uint index, uint count, uint stride) {
    if (array.form == PLN_VK_WIDE + PLN_VK_F32)
        return uintBitsToFloat(QuadSource(at(array.address, index, 4)).value);
    if (array.form > PLN_VK_WIDE)
        return unpack_quad(dtype_of(array.form), PairSource(at(array.address, index, 2)).value);
    vec4 quad = vec4(0);
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) quad =
        vec4(quad.yzw, i < count ? load(array, index + i * stride) : 0);
    return quad;
}

vec4 load_quad(pln_vk_array array, uint index, uint count) {
    return load_quad(array, index, count, 1);
}

void store_quad(pln_vk_array array, uint index, uint count, vec4 quad) {
    int dtype = dtype_of(array.form);
    if (array.form == PLN_VK_WIDE + PLN_VK_F32) {
        store_words(array.address, index / 4, floatBitsToUint(quad));
    } else if (array.form > PLN_VK_WIDE) {
        PairTarget target = PairTarget(at(array.address, index, 2));
        target.value = uvec2(pack_pair(dtype, quad.xy), pack_pair(dtype, quad.zw));
    } else {
        [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
            if (i < count)
                store(array, index + i, component(quad, i));
        }
    }
}

vec4 first_of(vec4 quad, uint count, float rest) {
    return mix(vec4(rest), quad, lessThan(uvec4(0, 1, 2, 3), uvec4(count)));
}

float sum_of(vec4 quad) {
    precise float sum = (quad.x + quad.y) + (quad.z + quad.w);
    return sum;
}

float largest_of(vec4 quad) {
    return max(max(quad.x, quad.y), max(quad.z, quad.w));
}

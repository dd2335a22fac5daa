// Cooperative matrices of f16 with f32 sums, in the shape that the device offers. A shader that
// uses them runs in subgroups of exactly WIDTH.
//
// They are written in NVIDIA's older dialect, which the glslc of every distribution knows, and
// matrices.c makes that the standard one before a driver sees it.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix : require

layout(constant_id = PLN_VK_MATRIX_M) const uint M = 16;
layout(constant_id = PLN_VK_MATRIX_N) const uint N = 16;
layout(constant_id = PLN_VK_MATRIX_K) const uint K = 16;
layout(constant_id = PLN_VK_FRAGMENTS) const bool HAS_FRAGMENTS = false;

#define LeftMatrix fcoopmatNV<16, gl_ScopeSubgroup, M, K>
#define RightMatrix fcoopmatNV<16, gl_ScopeSubgroup, K, N>
#define SumMatrix fcoopmatNV<32, gl_ScopeSubgroup, M, N>
#define BY_ROWS false
#define BY_COLUMNS true
#define coopMatLoad coopMatLoadNV
#define coopMatStore coopMatStoreNV
#define coopMatMulAdd coopMatMulAddNV

// OpFMul, for which that dialect has no operator.
spirv_instruction(id = 133) SumMatrix multiply_elements(SumMatrix a, SumMatrix b);

// With HAS_FRAGMENTS, a thread can fill its part of a matrix: two pairs of its upper row, and two
// of its lower. fragments_matrices.comp says which those are. A loop here would leave NVIDIA's
// driver with the matrix in memory.
#define SET_HALF_FRAGMENT(matrix, first, pairs)                                                    \
    matrix[first] = unpackFloat2x16(pairs.x).x, matrix[first + 1] = unpackFloat2x16(pairs.x).y,    \
    matrix[first + 2] = unpackFloat2x16(pairs.y).x, matrix[first + 3] = unpackFloat2x16(pairs.y).y
#define SET_FRAGMENT(matrix, upper, lower)                                                         \
    SET_HALF_FRAGMENT(matrix, 0, upper), SET_HALF_FRAGMENT(matrix, 4, lower)

uvec4 to_halves(mat2x4 octet) {
    return uvec4(packHalf2x16(octet[0].xy), packHalf2x16(octet[0].zw), packHalf2x16(octet[1].xy),
                 packHalf2x16(octet[1].zw));
}

// Cooperative matrices of f16 with f32 sums, in the shape that the device offers. A shader that
// uses them runs in subgroups of exactly WIDTH.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

layout(constant_id = PLN_VK_MATRIX_M) const uint M = 16;
layout(constant_id = PLN_VK_MATRIX_N) const uint N = 16;
layout(constant_id = PLN_VK_MATRIX_K) const uint K = 16;

#define LeftMatrix coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RightMatrix coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SumMatrix coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

uvec4 to_halves(mat2x4 octet) {
    return uvec4(packHalf2x16(octet[0].xy), packHalf2x16(octet[0].zw), packHalf2x16(octet[1].xy),
                 packHalf2x16(octet[1].zw));
}

// A caller's kernel: out[i] = x[count - 1 - i] * factor - y[i], over a grid of any shape.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;

layout(buffer_reference, buffer_reference_align = 4) buffer Floats {
    float at[];
};

layout(push_constant) uniform Parameters {
    Floats x, y, result;
    int64_t count, unused, also_unused, factor;
};

void main() {
    uvec3 size = gl_NumWorkGroups * gl_WorkGroupSize, place = gl_GlobalInvocationID;
    uint i = (place.z * size.y + place.y) * size.x + place.x;
    if (i < count)
        result.at[i] = x.at[uint(count) - 1 - i] * float(factor >> 32) - y.at[i];
}

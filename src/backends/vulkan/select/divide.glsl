// Vulkan's division may be a few places off, so that of normal numbers is done on their mantissas.
float divide_exactly(float a, float b) {
    uvec3 bits = floatBitsToUint(vec3(a, b, a / b));
    uvec3 exponents = bits >> 23 & 0xff, mantissas = bits & 0x7fffff | 0x800000;
    if (any(lessThan(exponents, uvec3(2))) || any(greaterThan(exponents, uvec3(253))))
        return a / b;
    uint shift = mantissas.x < mantissas.y ? 25 : 24;
    uint quotient = uint((uint64_t(mantissas.x) << shift) / mantissas.y); // a tie cannot happen
    uint exponent = exponents.x - exponents.y + 150 - shift;
    return uintBitsToFloat(bits.z & 0x80000000u | (exponent << 23) + (quotient + 1 >> 1));
}

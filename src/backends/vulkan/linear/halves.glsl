// The operands of a `fast` product, in f16.
//
// An octet of columns is four words, of which word p pairs columns p and p + 4: one mask then takes
// two 4-bit codes out of a weight's word at once. x is kept in steps of four chunks, padded with
// zeros, and a step has the first octet of each chunk, then the second of each, and so on.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

const uint STEP_OCTETS = PLN_VK_STEP_COLUMNS / 8;

uvec4 to_pairs(mat2x4 octet) {
    mat4x2 pairs = transpose(octet);
    return uvec4(packHalf2x16(pairs[0]), packHalf2x16(pairs[1]), packHalf2x16(pairs[2]),
                 packHalf2x16(pairs[3]));
}

// Where a row of x keeps the octet of this number.
uint octet_place(uint octet) {
    return octet / STEP_OCTETS * STEP_OCTETS + octet % 4 * 4 + octet / 4 % 4;
}

// A row of x is multiplied by a power of two that takes its largest element just past 2^binade, so
// that f16 holds it however large or small it is. This gives that factor and its inverse.
vec2 row_factors(float largest, uint binade) {
    uint exponent = clamp(floatBitsToUint(largest) >> 23, 32, 253) - binade;
    return uintBitsToFloat(uvec2(254 - exponent, exponent) << 23);
}

#ifdef ODD_INTEGERS
// Of a chunk of up to six words. An index would take them out of registers.
uint word_at(Chunk chunk, uint index) {
    uvec2 words = index < 2 ? chunk.low.xy : index < 4 ? chunk.low.zw : chunk.high.xy;
    return index % 2 == 0 ? words.x : words.y;
}

// Integer codes of 2, 3, 5 or 6 bits, in the mantissa of 1024, where bit 0 is worth 1.
uvec4 integer_pairs(pln_vk_weight w, Chunk chunk, uint octet, out uvec4 powers) {
    uint bits = bits_of(w), first = 8 * octet * bits, second = first + 4 * bits;
    uint64_t left = packUint2x32(uvec2(word_at(chunk, first / 32), word_at(chunk, first / 32 + 1)));
    uint64_t right =
        packUint2x32(uvec2(word_at(chunk, second / 32), word_at(chunk, second / 32 + 1)));
    uvec2 shifts = uvec2(0, 2 * bits);
    uvec2 both =
        uvec2(left >> first % 32) >> shifts & 0xffff | uvec2(right >> second % 32) >> shifts << 16;
    powers = uvec4(0x64006400u + push.zero);
    return both.xxyy >> uvec2(0, bits).xyxy & ((1 << bits) - 1) * 0x00010001u | powers;
}
#else
// Integer codes of 4 or 8 bits, as in decode_quad: the mantissa's bit 0 is worth 1 beside 1024, and
// its bit 4 beside 64.
uvec4 integer_pairs(pln_vk_weight w, Chunk chunk, uint octet, out uvec4 powers) {
    if (bits_of(w) == 8) {
        uvec4 four = octet < 2 ? chunk.low : chunk.high;
        uvec2 words = octet % 2 == 0 ? four.xy : four.zw;
        uint low = words.x & 0xffff | words.y << 16, high = words.x >> 16 | words.y & 0xffff0000u;
        powers = uvec4(0x64006400u + push.zero);
        return uvec4(low, low >> 8, high, high >> 8) & 0x00ff00ffu | powers;
    }
    uvec2 words = octet < 2 ? chunk.low.xy : chunk.low.zw;
    uint word = octet % 2 == 0 ? words.x : words.y;
    powers = (uvec2(0x64006400u, 0x54005400u) + push.zero).xyxy;
    return uvec2(word, word >> 8).xxyy & uvec2(0x000f000fu, 0x00f000f0u).xyxy | powers;
}
#endif

uint scale_pair(uint codes, uint powers, uint zero_point, uint scale, uint bias) {
    precise f16vec2 centred =
        unpackFloat2x16(codes) - (unpackFloat2x16(powers) + unpackFloat2x16(zero_point));
    precise f16vec2 elements = fma(centred, unpackFloat2x16(scale), unpackFloat2x16(bias));
    return packFloat2x16(elements);
}

uvec4 decode_integers(pln_vk_weight w, Chunk chunk, Row row, uint octet) {
    vec2 factors = decode_factors(w, chunk, row, octet);
    uint scale = packHalf2x16(factors.xx), bias = packHalf2x16(factors.yy);
    uint zero_point = packHalf2x16(vec2(w.zero_point));
    uvec4 powers, codes = integer_pairs(w, chunk, octet, powers);
    return uvec4(scale_pair(codes.x, powers.x, zero_point, scale, bias),
                 scale_pair(codes.y, powers.y, zero_point, scale, bias),
                 scale_pair(codes.z, powers.z, zero_point, scale, bias),
                 scale_pair(codes.w, powers.w, zero_point, scale, bias));
}

// Of any encoding.
uvec4 decode_pairs(pln_vk_weight w, Chunk chunk, Row row, uint octet) {
    if (kind_of(w) == PLN_VK_INTEGER_CODES && bits_of(w) == 4)
        return decode_integers(w, chunk, row, octet);
    return to_pairs(decode_elements(w, chunk, row, octet));
}

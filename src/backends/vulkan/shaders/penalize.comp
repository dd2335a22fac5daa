// The repeat penalty. A group marks which of the row's tokens fall in its span of logits, and then
// copies the span.
#version 460
#include "common.glsl"

ARGUMENTS(pln_vk_penalize_arguments);

shared uint marks[PLN_VK_PENALIZE_SPAN / 32];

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

void main() {
    uint thread = thread_index(), row = group_index();
    uint first =
        split_off(row, divide_up(args.vocabulary, PLN_VK_PENALIZE_SPAN)) * PLN_VK_PENALIZE_SPAN;
    if (thread < PLN_VK_PENALIZE_SPAN / 32)
        marks[thread] = 0;
    barrier();
    for (uint i = thread; i < args.token_count; i += THREADS) {
        uint place = load_word(args.tokens, row * args.token_count + i) - first;
        if (place < PLN_VK_PENALIZE_SPAN)
            atomicOr(marks[place / 32], 1u << place % 32);
    }
    barrier();
    float penalty = load_float(args.penalties, row);
    for (uint place = thread; place < min(args.vocabulary - first, PLN_VK_PENALIZE_SPAN);
         place += THREADS) {
        uint index = row * args.vocabulary + first + place;
        float logit = load(trait(X_TRAIT, args.logits), index);
        if ((marks[place / 32] >> place % 32 & 1) != 0)
            logit = logit > 0 ? divide_exactly(logit, penalty) : logit * penalty;
        store_rounded(trait(X_TRAIT, args.result), index, logit);
    }
}

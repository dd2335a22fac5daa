// The repeat penalty. A workgroup marks which of the row's tokens fall in its span of logits, and
// then copies the span.
#include "backends/vulkan/device/arguments.h"

#define PLN_VK_PENALIZE_SPAN 1024

PLN_VK_STRUCT(pln_vk_penalize_arguments) {
    pln_vk_array logits, result;
    uint64_t tokens, penalties;
    uint32_t vocabulary, token_count;
};

#ifdef VULKAN // its lowering includes this file for the arguments alone
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/divide.glsl"

ARGUMENTS(pln_vk_penalize_arguments);

shared uint marks[PLN_VK_PENALIZE_SPAN / 32];

void main() {
    uint thread = thread_index(), row = workgroup_index();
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
#endif

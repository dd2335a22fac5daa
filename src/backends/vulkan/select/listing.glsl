// A workgroup's list of the largest keys of its row.

#include "backends/vulkan/select/ranking.glsl"

const uint MAX_LISTED = 1024;

shared Key listed[MAX_LISTED];
shared uint listed_count;

// In no order. A barrier must follow.
void list_largest(uint count) {
    if (thread_index() == 0)
        listed_count = 0;
    Range range = Range(1, row_maximum());
    for (uint stage = 0; stage < unrolled(2); stage++)
        range.lowest = find_crossing(COUNTING, range, count - 1, 0, stage == 0);
    barrier();
    for (uint index = thread_index(); index < args.columns; index += THREADS) {
        if (chunk_maximum(index / PLN_VK_RANKING_CHUNK) >= range.lowest &&
            key_at(index) >= range.lowest)
            listed[atomicAdd(listed_count, 1)] = key_at(index);
    }
}

uint count_above(Key key, uint count) {
    uint above = 0;
    for (uint other = 0; other < count; other++)
        above += listed[other] > key ? 1 : 0;
    return above;
}

// A workgroup's list of the largest keys of its row.

#include "backends/vulkan/select/ranking.glsl"

// In no order. The maxima of the chunks give a first bound, which most keys miss.
void list_largest(uint count) {
    Range range = Range(1, row_maximum());
    for (uint stage = 0; stage < unrolled(2); stage++) {
        Weight goal = count - 1;
        range.lowest = find_crossing(COUNTING, range, goal, NO_SHARE, stage == 0);
        range = list_keys(COUNTING, range);
    }
}

uint count_above(Key key, uint count) {
    uint above = 0;
    for (uint other = 0; other < count; other++)
        above += listed[other] > key ? 1 : 0;
    return above;
}

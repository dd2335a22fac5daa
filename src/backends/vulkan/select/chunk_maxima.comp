// The first half of argmax, top-k and sampling: eight threads find the largest key of each chunk.
// They also clear the tallies, if there are any.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/keys.glsl"

void main() {
    uint number = grid_thread() / 8, row = number, lane = thread_index() % 8;
    uint first = split_off(row, args.chunks) * PLN_VK_RANKING_CHUNK;
    take_row(min(row, args.rows - 1));
    for (uint i = grid_thread(); args.tallies != 0 && i < args.rows * (PLN_VK_BUCKETS + 1) * 2;
         i += args.rows * args.chunks * 8)
        store_word(args.tallies, i, 0);
    Key largest = 0;
    if (int(load_word_or(1, args.counts, own_row, args.x.address)) > 0) {
        [[unroll]] for (uint i = 0; i < unrolled(PLN_VK_RANKING_CHUNK); i += 8) largest =
            max(largest, key_at(min(first + i + lane, args.columns - 1)));
    }
    largest = largest_key(largest, 8);
    if (row < args.rows && lane == 0) {
        LongTarget target = LongTarget(at(args.maxima, number, 8));
        target.value = largest;
    }
}

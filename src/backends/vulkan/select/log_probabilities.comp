// A workgroup takes a row, sums its exponentials, and lists as many of its largest as it asks for.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/select/listing.glsl"
#include "backends/vulkan/device/cluster.glsl"

void store_value(uint place, float value) {
    store(args.values, own_row * (1 + args.k) + place, value);
}

float log_of_total(float largest) {
    precise float total = 0;
    for (uint index = thread_index(); index < args.columns; index += THREADS)
        total += exp(value_at(index) - largest);
    total = cluster_sum(total, THREADS);
    return isnan(largest) || isinf(largest) ? NAN : log(total);
}

void main() {
    take_row(workgroup_index());
    uint thread = thread_index();
    uint count = uint(clamp(load_integer(args.counts, own_row), 0, int(1 + args.k)));
    for (uint place = count + thread; place <= args.k; place += THREADS) {
        store_value(place, 0);
        if (place > 0)
            store_word(args.indices, own_row * args.k + place - 1, 0xffffffffu);
    }
    if (count == 0)
        return;

    float largest = key_value(row_maximum()), log_total = log_of_total(largest);
    if (thread == 0) {
        uint token = load_word(args.tokens, own_row);
        float logit = value_at(min(token, args.columns - 1));
        precise float value = (token < args.columns ? logit : -INFINITY) - largest - log_total;
        store_value(0, value);
    }
    if (count == 1)
        return;
    list_largest(count - 1);
    barrier();
    for (uint i = thread; i < count - 1; i += THREADS) {
        uint rank = count_above(listed[i], count - 1);
        precise float value = key_value(listed[i]) - largest - log_total;
        store_word(args.indices, own_row * args.k + rank, key_index(listed[i]));
        store_value(1 + rank, value);
    }
}

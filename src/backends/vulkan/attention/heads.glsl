// Heads on their way to attention: an RMS norm, then RoPE. A workgroup prepares a few heads of one
// row, which the including shader lists. A cluster finds each head's statistics, and then any
// thread can make any element.

#include "backends/vulkan/device/functions.glsl"
#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/device/norm.glsl"

// Which source a listed head is of, and its number there.
uvec2 listed_head(uint slot);

shared vec2 head_statistics[PLN_VK_HEADS_A_WORKGROUP];

pln_vk_array norm_source;

vec4 load_norm_input(uint index, uint count) {
    return load_quad(norm_source, index, count);
}

uint head_start(uint row, uvec2 head) {
    return (row * args.sources[head.x].count + head.y) * head_size();
}

pln_vk_norm norm_of(uint which) {
    return trait(NORM_TRAIT, args.sources[which].norm);
}

void find_statistics(uint row, uint slots) {
    if (norm_of(Q).code == 0 && norm_of(KEYS).code == 0)
        return;
    uint cluster = row_cluster(head_size());
    [[unroll]] for (uint round = 0; round < divide_up(PLN_VK_HEADS_A_WORKGROUP * cluster, THREADS);
                    round++) {
        uint slot = (round * THREADS + thread_index()) / cluster;
        uvec2 head = listed_head(min(slot, slots - 1));
        norm_source = source_of(head.x);
        pln_vk_norm norm = args.sources[head.x].norm;
        norm.code = PLN_VK_IS_NORM | PLN_VK_AVERAGES;
        vec2 statistics = norm_statistics(norm, head_start(row, head), head_size());
        if (slot < slots && thread_index() % cluster == 0)
            head_statistics[slot] = statistics;
    }
    barrier();
}

float normalized_element(uint row, uint slot, uint column) {
    uvec2 head = listed_head(slot);
    pln_vk_array source = source_of(head.x);
    float x = load(source, head_start(row, head) + column);
    pln_vk_norm norm = norm_of(min(head.x, KEYS));
    if (norm.code == 0)
        return x;
    // Values borrow the keys' norm and then ignore it, which keeps a branch from between the loads.
    norm.code &= ~((1 << 3 * PLN_VK_FORM_BITS) - PLN_VK_WIDE); // only a weight, read singly
    float normalized = normalize_quad(norm, head_statistics[slot], vec4(x), 0, column, 1).x;
    return head.x == VALUES ? x : round_to(dtype_of(source.form), normalized);
}

// What RoPE does to one column of every head: its own share, and that of its partner.
struct Turn {
    uint column, partner; // equal if the column passes through
    vec2 shares;
};

Turn turn_of(uint row, uint column) {
    if (column >= 2 * args.pairs)
        return Turn(column, column, vec2(1, 0));
    bool is_interleaved = args.is_interleaved != 0;
    bool is_second = is_interleaved ? column % 2 == 1 : column >= args.pairs;
    uint distance = is_interleaved ? 1 : args.pairs, first = is_second ? column - distance : column;
    uint pair = is_interleaved ? first / 2 : first;
    int axis = args.axes != 0 ? load_integer(args.axes, pair) : 0;
    precise float angle = 0;
    if (args.axes == 0 || check_index(PLN_VK_FAULT_ROPE_AXIS, axis, args.axis_count))
        angle = float(load_integer(args.angle_positions, axis * args.rows + row)) *
                load_float(args.frequencies, pair);
    precise vec2 shares = cosine_and_sine(angle) * args.amplitude;
    return Turn(column, is_second ? first : first + distance,
                vec2(shares.x, is_second ? shares.y : -shares.y));
}

// Rounded to the source's dtype, and then a query to its own.
float prepared_element(uint row, uint slot, Turn turn) {
    uint which = listed_head(slot).x;
    float x = normalized_element(row, slot, turn.column);
    precise float turned =
        x * turn.shares.x + normalized_element(row, slot, turn.partner) * turn.shares.y;
    if (args.sources[which].is_rotated != 0 && turn.partner != turn.column)
        x = round_to(dtype_of(source_of(which).form), turned);
    return which == Q ? round_to(args.q_dtype, x) : x;
}

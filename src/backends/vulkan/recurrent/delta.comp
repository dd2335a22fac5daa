// The gated delta rule, row by row. A cluster holds one column of a head's state in registers for a
// whole run, four quads a thread. The state is [heads, value size, key size].
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/recurrent/recurrent_arguments.h"

ARGUMENTS(pln_vk_delta_arguments);
#include "backends/vulkan/device/functions.glsl"
#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/device/norm.glsl"
#include "backends/vulkan/recurrent/runs.glsl"

uint key_size, cluster, head, column;
pln_vk_array norm_source;

vec4 load_norm_input(uint index, uint count) {
    return load_quad(norm_source, index, count);
}

uint quad_column(uint i) {
    return 4 * (i * cluster + thread_index() % cluster);
}

// X is the form of both q and k, if they agree.
mat4 load_head(pln_vk_delta_heads heads, uint row) {
    uint group = args.heads / args.key_heads;
    uint key_head = args.has_tiled_heads != 0 ? head % args.key_heads : head / group;
    uint start = row * heads.pitch + key_head * key_size;
    norm_source = trait(X_TRAIT, heads.source);
    int dtype = dtype_of(norm_source.form);
    bool has_norm = trait(NORM_TRAIT, heads.norm.code) != 0;
    pln_vk_norm l2 = pln_vk_norm(0, 0, 0, PLN_VK_IS_NORM, heads.norm.eps);
    float factor = has_norm ? norm_statistics(l2, start, key_size).y : 1;
    precise mat4 quads = mat4(0);
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        if (quad_column(i) >= key_size)
            continue;
        precise vec4 x =
            load_norm_input(start + quad_column(i), key_size - quad_column(i)) * factor;
        x = round_to(dtype, x) * heads.scale;
        quads[i] = round_to(dtype, x);
    }
    return quads;
}

float cluster_dot(mat4 a, mat4 b) {
    precise vec4 sums = fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])));
    return cluster_sum(sum_of(sums), cluster);
}

void store_result(uint row, float value) {
    if (column < args.value_size && thread_index() % cluster == 0)
        store_rounded(trait(OUTPUT_TRAIT, args.result),
                      (row * args.heads + head) * args.value_size + column, value);
}

// Returns the row after the run.
uint take_run(uint row, int slot, uint64_t address) {
    uint own = head * args.value_size + min(column, args.value_size - 1);
    pln_vk_array stored =
        pln_vk_array(address, key_size % 4 == 0 ? PLN_VK_WIDE + PLN_VK_F32 : PLN_VK_F32, 0);
    precise mat4 state = mat4(0);
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        if (quad_column(i) < key_size && column < args.value_size && !starts_from_zeros(row))
            state[i] =
                load_quad(stored, own * key_size + quad_column(i), key_size - quad_column(i));
    }
    for (bool goes_on = true; goes_on; row++) {
        goes_on = slot_of(row + 1) == slot;
        float v = load(trait(Y_TRAIT, args.v.source), row * args.v.pitch + own);
        float beta = load(trait(Z_TRAIT, args.beta), row * args.heads + head);
        float log_decay = load(trait(Z_TRAIT, args.log_decay), row * args.heads + head);
        mat4 k = load_head(args.k, row), q = load_head(args.q, row);
        state *= exponential(vec4(log_decay)).x;
        precise float change = beta * (v - cluster_dot(state, k));
        [[unroll]] for (uint i = 0; i < 4; i++)
            state[i] = fma(k[i], vec4(change), state[i]);
        store_result(row, cluster_dot(state, q));
    }
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        if (quad_column(i) < key_size && column < args.value_size)
            store_quad(stored, own * key_size + quad_column(i), key_size - quad_column(i),
                       state[i]);
    }
    return row;
}

void main() {
    key_size = trait(COLUMNS_TRAIT, args.key_size);
    cluster = row_cluster(key_size);
    uint span = workgroup_index();
    column = split_off(span, divide_up(args.value_size, THREADS / cluster)) * (THREADS / cluster) +
             thread_index() / cluster;
    head = split_off(span, args.heads);
    for (uint row = span * args.span, end = min(row + args.span, args.slots.rows); row < end;) {
        int slot = slot_of(row);
        uint64_t state = find_state(slot);
        if (state == 0)
            store_result(row, 0);
        if (state != 0 && slot_of(row - 1) != slot)
            row = take_run(row, slot, state);
        else
            row++;
    }
}

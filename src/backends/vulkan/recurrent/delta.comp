// The gated delta rule, row by row. A cluster holds one column of a head's state in registers for a
// whole run, four quads a thread. The state is [heads, value size, key size].
//
// Each row waits for the one before, so nothing slow may come between them. The workgroup stages
// TILE rows at a time in shared memory: a cluster normalises one row's key and query.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/recurrent/recurrent_arguments.h"

ARGUMENTS(pln_vk_delta_arguments);
#include "backends/vulkan/device/functions.glsl"
#include "backends/vulkan/device/cluster.glsl"
#include "backends/vulkan/device/norm.glsl"
#include "backends/vulkan/recurrent/runs.glsl"

shared vec4 keys[4 * THREADS], queries[4 * THREADS];
shared float values[TILE * THREADS];
shared vec2 gates[TILE]; // the decay and beta
shared bool is_in_run[TILE + 1];

shared uint run_starts; // a bit for each row of the span
shared uint idle_rows;  // likewise, for padding

// These are constants of a specialised pipeline, which a variable would hide from the driver.
#define KEY_SIZE trait(COLUMNS_TRAIT, args.key_size)
#define CLUSTER row_cluster(KEY_SIZE)

uint head, column;
pln_vk_array norm_source;

vec4 load_norm_input(uint index, uint count) {
    return load_quad(norm_source, index, count);
}

uint quad_column(uint i) {
    return 4 * (i * CLUSTER + thread_index() % CLUSTER);
}

// X is the form of both q and k, if they agree.
mat4 load_head(pln_vk_delta_heads heads, uint row) {
    uint group = args.heads / args.key_heads;
    uint key_head = args.has_tiled_heads != 0 ? head % args.key_heads : head / group;
    uint start = row * heads.pitch + key_head * KEY_SIZE;
    norm_source = trait(X_TRAIT, heads.source);
    int dtype = dtype_of(norm_source.form);
    bool has_norm = trait(NORM_TRAIT, heads.norm.code) != 0;
    pln_vk_norm l2 = pln_vk_norm(0, 0, 0, PLN_VK_IS_NORM, heads.norm.eps);
    float factor = has_norm ? norm_statistics(l2, start, KEY_SIZE).y : 1;
    precise mat4 quads = mat4(0);
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        if (quad_column(i) >= KEY_SIZE)
            continue;
        precise vec4 x =
            load_norm_input(start + quad_column(i), KEY_SIZE - quad_column(i)) * factor;
        x = round_to(dtype, x) * heads.scale;
        quads[i] = round_to(dtype, x);
    }
    return quads;
}

float cluster_dot(mat4 a, mat4 b) {
    precise vec4 sums = fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])));
    return cluster_sum(sum_of(sums), CLUSTER);
}

void store_result(uint row, float value) {
    if (column < args.value_size && thread_index() % CLUSTER == 0)
        store_rounded(trait(OUTPUT_TRAIT, args.result),
                      (row * args.heads + head) * args.value_size + column, value);
}

// Rows past the run's end are staged too. Returns how many are of the run, up to TILE + 1.
uint stage_rows(uint first, int slot, uint own) {
    uint thread = thread_index(), lane = thread % CLUSTER, index = thread / CLUSTER;
    uint last = args.slots.rows - 1, row = min(first + min(index, TILE - 1), last);
    int later_slot = slot_of(first + min(thread, TILE));
    vec2 gate = vec2(load(trait(Z_TRAIT, args.log_decay), row * args.heads + head),
                     load(trait(Z_TRAIT, args.beta), row * args.heads + head));
    float v[TILE];
    [[unroll]] for (uint i = 0; i < unrolled(divide_up(TILE, CLUSTER)); i++) {
        uint v_row = min(first + min(i * CLUSTER + lane, TILE - 1), last);
        v[i] = load(trait(Y_TRAIT, args.v.source), v_row * args.v.pitch + own);
    }
    mat4 k = load_head(args.k, row), q = load_head(args.q, row);
    barrier();
    [[unroll]] for (uint i = 0; i < 4; i++) {
        keys[(4 * index + i) * CLUSTER + lane] = k[i];
        queries[(4 * index + i) * CLUSTER + lane] = q[i];
    }
    [[unroll]] for (uint i = 0; i < unrolled(divide_up(TILE, CLUSTER)); i++) {
        if (i * CLUSTER + lane < TILE)
            values[index * TILE + i * CLUSTER + lane] = v[i];
    }
    if (lane == 0 && index < TILE)
        gates[index] = vec2(exponential(gate.xxxx).x, gate.y);
    if (thread <= TILE)
        is_in_run[thread] = later_slot == slot;
    barrier();
    uint count = TILE + 1;
    [[unroll]] for (uint i = TILE; i > 0; i--) count = is_in_run[i] ? count : i;
    return count;
}

#define STAGED_HEAD(heads, first)                                                                  \
    mat4(heads[first], heads[first + CLUSTER], heads[first + 2 * CLUSTER],                         \
         heads[first + 3 * CLUSTER])

// Gives the row's result.
float take_row(inout mat4 state, uint index) {
    uint first = 4 * index * CLUSTER + thread_index() % CLUSTER;
    mat4 k = STAGED_HEAD(keys, first), q = STAGED_HEAD(queries, first);
    float v = values[thread_index() / CLUSTER * TILE + index];
    precise mat4 next = state * gates[index].x;
    precise float change = gates[index].y * (v - cluster_dot(next, k));
    [[unroll]] for (uint i = 0; i < 4; i++) next[i] = fma(k[i], vec4(change), next[i]);
    state = next;
    return cluster_dot(next, q);
}

void take_run(uint row) {
    int slot = slot_of(row);
    uint64_t address = find_state(slot);
    uint own = head * args.value_size + min(column, args.value_size - 1);
    pln_vk_array stored =
        pln_vk_array(address, KEY_SIZE % 4 == 0 ? PLN_VK_WIDE + PLN_VK_F32 : PLN_VK_F32, 0);
    precise mat4 state = mat4(0);
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        if (quad_column(i) < KEY_SIZE && column < args.value_size && !starts_from_zeros(row))
            state[i] =
                load_quad(stored, own * KEY_SIZE + quad_column(i), KEY_SIZE - quad_column(i));
    }
    for (uint count = TILE + 1; count > TILE; row += min(count, TILE)) {
        count = stage_rows(row, slot, own);
        [[dont_unroll]] for (uint i = 0; i < min(count, TILE); i++)
            store_result(row + i, take_row(state, i));
    }
    [[unroll]] for (uint i = 0; i < unrolled(4); i++) {
        if (quad_column(i) < KEY_SIZE && column < args.value_size)
            store_quad(stored, own * KEY_SIZE + quad_column(i), KEY_SIZE - quad_column(i),
                       state[i]);
    }
}

// Most workgroups of a prompt have no run to start, and must find that out at once.
void survey_span(uint first) {
    uint thread = thread_index(), row = first + thread;
    run_starts = idle_rows = 0;
    barrier();
    if (thread < args.span && row < args.slots.rows) {
        int slot = slot_of(row), earlier = slot_of(row - 1);
        if (find_state(slot) == 0)
            atomicOr(idle_rows, 1u << thread);
        else if (earlier != slot)
            atomicOr(run_starts, 1u << thread);
    }
    barrier();
}

void main() {
    uint span = workgroup_index(), clusters = THREADS / CLUSTER;
    column =
        split_off(span, divide_up(args.value_size, clusters)) * clusters + thread_index() / CLUSTER;
    head = split_off(span, args.heads);
    uint first = span * args.span;
    survey_span(first);
    for (uint rows = idle_rows; rows != 0; rows &= rows - 1)
        store_result(first + findLSB(rows), 0);
    for (uint rows = run_starts; rows != 0; rows &= rows - 1)
        take_run(first + findLSB(rows));
}

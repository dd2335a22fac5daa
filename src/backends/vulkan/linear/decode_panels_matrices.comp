// Decode products on the matrix units, for one row or hundreds. A row's steps are dealt round to
// segments, whose number follows from the weight alone. A subgroup takes
// one segment of its panels, as one chain of products, so no bit depends on the other rows.
//
// Subgroups share no x, and read it from the caches as they need it. But where a tile is a single
// row, DEPTH is its padded length, and the workgroup does the work of halve_rows itself while its
// first weights are on their way.
#include "backends/vulkan/device/common.glsl"

const uint STAGED_OCTETS = DEPTH / 8;
layout(constant_id = PLN_VK_AHEAD) const uint AHEAD = 1; // the steps of weights that are in flight

#include "backends/vulkan/linear/panels.glsl"
#include "backends/vulkan/linear/inputs.glsl"

TRAIT(PLN_VK_SEGMENTS, SEGMENTS_TRAIT);
const bool IS_ONE_ROW = DEPTH > 0;
// Where a loop goes round, the driver waits for the ring's loads. A lone row's code is short.
const uint UNROLLED = DEPTH > 2048 ? 4 : AHEAD;
const uint HELD = DEPTH > 4096 ? (DEPTH + 1023) / 1024 : 4;

Input held[HELD];
float lone_scale;
uint sources[BLOCKS * OWN];

float scale_of(Tile tile, uint index) {
    return IS_ONE_ROW ? lone_scale : load_float(args.scales, input_row(tile, index));
}

// A thread holds the quads that it would read for a norm, so those are loaded only once.
uint held_column(uint i) {
    uint cluster = row_cluster(DEPTH);
    return 4 * (i * cluster + thread_index() % cluster);
}

void stage_row(uint start, uint columns) {
    vec2 statistics = input_statistics(start, columns);
    vec4 quads[HELD];
    float largest = 0;
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        quads[i] = finish_input(held[i], statistics);
        largest = max(largest, largest_of(abs(quads[i])));
    }
    vec2 factors = row_factors(cluster_max(largest, row_cluster(DEPTH)), PLN_VK_MATRIX_BINADE);
    lone_scale = factors.y;
    // Two neighbours hold an octet. The even one makes its first two pairs, and the odd the rest.
    bool is_odd = thread_index() % 2 == 1;
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        vec4 quad = quads[i] * factors.x;
        vec2 other = subgroupShuffleXor(is_odd ? quad.xy : quad.zw, 1);
        vec4 both = is_odd ? vec4(other, quad.zw) : vec4(quad.xy, other);
        uint column = held_column(i), place = octet_place(column / 8);
        if (column >= DEPTH || thread_index() >= row_cluster(DEPTH))
            continue;
        staged[place][column % 8 / 2] = packHalf2x16(both.xz);
        staged[place][column % 8 / 2 + 1] = packHalf2x16(both.yw);
    }
    barrier();
}

void multiply_octet(uint slot, uint step, uint octet) {
    uint place = step * STEP_OCTETS + gl_SubgroupInvocationID % 4;
    take_weights(slot, octet);
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) {
        uvec4 octets[OWN];
        [[unroll]] for (uint i = 0; i < OWN; i++) {
            uint64_t source = at(args.halves, sources[block * OWN + i] + place, 16);
            if (IS_ONE_ROW)
                octets[i] = staged[place + 4 * octet];
            else
                octets[i] = QuadSource(source + 64 * octet).value;
        }
        take_inputs(octets);
        multiply_block(block);
    }
}

// Multiplies a step of the ring, and fetches another in its place.
void take_step(uint slot, uint round, uint steps, uint segments) {
    uint step = round * segments + gl_SubgroupID % segments;
    bool is_even = steps % segments == 0;
#define MULTIPLY_OCTET(octet) multiply_octet(slot, step, octet)
    if (steps % (UNROLLED * segments) == 0 || (is_even ? round < steps / segments : step < steps))
        FOUR_TIMES(MULTIPLY_OCTET);
    if (is_even ? round + AHEAD < steps / segments : step + AHEAD * segments < steps)
        fetch_step(slot, step + AHEAD * segments);
}

void multiply(Tile tile, uint segments, bool has_columns) {
    uint columns = trait(COLUMNS_TRAIT, args.columns), start = input_row(tile, 0) * columns;
    uint steps = divide_up(columns, PLN_VK_STEP_COLUMNS), segment = gl_SubgroupID % segments;
    [[unroll]] for (uint i = 0; i < BLOCKS * OWN; i++) sources[i] =
        input_row(tile, own_block_row(i)) * steps * STEP_OCTETS;
    // Loads come back in order, so x is asked for before the weights.
    [[unroll]] for (uint i = 0; i < (IS_ONE_ROW ? HELD : 0); i++) held[i] =
        fetch_input(start, held_column(i), columns);
    uint rounds = divide_up(steps, segments);
    [[unroll]] for (uint i = 0; i < AHEAD; i++) {
        uint step = segment + i * segments;
        fetch_step(i, steps >= AHEAD * segments ? step : min(step, steps - 1));
    }
    if (IS_ONE_ROW)
        stage_row(start, columns);

    [[dont_unroll]] for (uint first = 0; first < rounds && has_columns; first += UNROLLED) {
#define TAKE_STEP(i) take_step(i % AHEAD, first + i, steps, segments)
        TAKE_STEP(0);
        if (UNROLLED > 1)
            TAKE_STEP(1);
        if (UNROLLED > 2)
            TAKE_STEP(2), TAKE_STEP(3);
    }
}

void main() {
    uint segments = trait(SEGMENTS_TRAIT, args.segments);
    Tile tile = find_tile(TILE, SUBGROUPS / segments * PANELS * PLN_VK_PANEL_ROWS);
    if (tile.count == 0)
        return;
    uint first_column = tile.first_column + gl_SubgroupID / segments * subgroup_columns();
    start_panels(tile, first_column);
    lone_scale = 1;
    if (tile.columns > 0)
        multiply(tile, segments, segments == SUBGROUPS || first_column < PART.columns);
    [[dont_unroll]] for (uint slab = 0; slab * N < (IS_ONE_ROW ? 1 : tile.count); slab++)
        finish_slab(tile, slab, IS_ONE_ROW ? 1 : N, segments);
}

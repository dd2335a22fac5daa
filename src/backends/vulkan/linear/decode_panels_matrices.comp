// Decode products on the matrix units, for a few rows or hundreds. A row's steps are dealt round to
// segments, whose number follows from the weight alone. A subgroup takes one segment of its panels,
// as one chain of products, so no bit depends on the other rows.
//
// Subgroups share no x, and read it from the caches as they need it.
#include "backends/vulkan/device/common.glsl"

const uint STAGED_OCTETS = 0;
layout(constant_id = PLN_VK_AHEAD) const uint AHEAD = 1; // the steps of weights that are in flight

#include "backends/vulkan/linear/panels.glsl"
#include "backends/vulkan/linear/subtiles.glsl"

TRAIT(PLN_VK_SEGMENTS, SEGMENTS_TRAIT);

uint sources[BLOCKS * OWN];

void multiply_octet(uint slot, uint step, uint octet) {
    uint place = step * STEP_OCTETS + gl_SubgroupInvocationID % 4;
    take_weights(slot, octet);
    [[unroll]] for (uint block = 0; block < BLOCKS; block++) {
        uvec4 octets[OWN];
        [[unroll]] for (uint i = 0; i < OWN; i++) {
            uint64_t source = at(args.halves, sources[block * OWN + i] + place, 16);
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
    if (steps % (AHEAD * segments) == 0 || (is_even ? round < steps / segments : step < steps))
        FOUR_TIMES(MULTIPLY_OCTET);
    if (is_even ? round + AHEAD < steps / segments : step + AHEAD * segments < steps)
        fetch_step(slot, step + AHEAD * segments);
}

void multiply(Tile tile, uint segments, bool has_columns) {
    uint columns = trait(COLUMNS_TRAIT, args.columns);
    uint steps = divide_up(columns, PLN_VK_STEP_COLUMNS), segment = gl_SubgroupID % segments;
    [[unroll]] for (uint i = 0; i < BLOCKS * OWN; i++) sources[i] =
        input_row(tile, own_block_row(i)) * steps * STEP_OCTETS;
    uint rounds = divide_up(steps, segments);
    [[unroll]] for (uint i = 0; i < AHEAD; i++) {
        uint step = segment + i * segments;
        fetch_step(i, steps >= AHEAD * segments ? step : min(step, steps - 1));
    }
    [[dont_unroll]] for (uint first = 0; first < rounds && has_columns; first += AHEAD) {
        take_step(0, first, steps, segments);
        if (AHEAD > 1)
            take_step(AHEAD - 1, first + 1, steps, segments);
    }
}

void main() {
    uint segments = trait(SEGMENTS_TRAIT, args.segments);
    Tile tile = find_tile(TILE, SUBGROUPS / segments * PANELS * PLN_VK_PANEL_ROWS);
    if (tile.count == 0)
        return;
    uint first_column = tile.first_column + gl_SubgroupID / segments * subgroup_columns();
    clear_sums();
    find_rows(tile, first_column);
    if (tile.columns > 0)
        multiply(tile, segments, segments == SUBGROUPS || first_column < PART.columns);
    [[dont_unroll]] for (uint subtile = 0; subtile * N < tile.count; subtile++)
        finish_subtile(tile, subtile, segments);
}

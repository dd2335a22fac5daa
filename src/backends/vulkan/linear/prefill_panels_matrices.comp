// Prefill products on the matrix units. The subgroups take different weights, and share x, which is
// staged half a step at a time: one buffer is filled while the other is multiplied.
#include "backends/vulkan/device/common.glsl"

const uint PLANE = 4 * TILE + 4; // an octet's blocks; the padding spreads stores over the banks
const uint STAGED_OCTETS = 4 * PLANE;
const uint LOADS = 8 * TILE / THREADS, AHEAD = 2;

#include "backends/vulkan/linear/panels.glsl"
#include "backends/vulkan/linear/subtiles.glsl"

uint sources[LOADS];
uvec4 fetched[LOADS];

void fetch_inputs(uint half_step) {
    [[unroll]] for (uint i = 0; i < LOADS; i++) fetched[i] =
        QuadSource(at(args.halves, sources[i] + 8 * half_step, 16)).value;
}

void stage_inputs(uint which) {
    uint thread = thread_index(), plane = 2 * which + thread / 4 % 2;
    [[unroll]] for (uint i = 0; i < LOADS; i++)
        staged[plane * PLANE + (i * THREADS + thread) / 8 * 4 + thread % 4] = fetched[i];
    barrier();
}

void multiply_octet(uint octet) {
    take_weights(0, octet);
    [[unroll]] for (uint block = 0; block < unrolled(TILE / 16); block++) {
        uint first = octet * PLANE + block * 16 * 4;
        if (HAS_FRAGMENTS) {
            uvec4 octets[OWN];
            [[unroll]] for (uint i = 0; i < OWN; i++) octets[i] =
                staged[first + i * WIDTH + gl_SubgroupInvocationID];
            take_inputs(octets);
        } else {
            LOAD_INPUTS(staged, first);
        }
        multiply_block(block);
    }
}

void take_octet(uint step, uint steps, uint octet, bool has_columns) {
    if (octet % 2 == 0) {
        stage_inputs(octet / 2);
        fetch_inputs(min(2 * step + octet / 2 + 1, 2 * steps - 1));
    }
    if (octet == 0)
        fetch_step(1, min(step + 1, steps - 1));
    if (IS_SPECIALIZED || has_columns)
        multiply_octet(octet);
}

void multiply(Tile tile, bool has_columns) {
    uint steps = divide_up(trait(COLUMNS_TRAIT, args.columns), PLN_VK_STEP_COLUMNS);
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint row = input_row(tile, (i * THREADS + thread_index()) / 8);
        sources[i] = row * steps * STEP_OCTETS + thread_index() % 8;
    }
    fetch_inputs(0);
    fetch_step(1, 0);
    [[dont_unroll]] for (uint step = 0; step < steps; step++) {
        [[unroll]] for (uint i = 0; i < unrolled(PANELS * OWN); i++) ring[0][i] = ring[1][i];
#define TAKE_OCTET(octet) take_octet(step, steps, octet, has_columns)
        FOUR_TIMES(TAKE_OCTET);
    }
}

void main() {
    Tile tile = find_tile(TILE, SUBGROUPS * PANELS * PLN_VK_PANEL_ROWS);
    if (tile.count == 0)
        return;
    uint first_column = tile.first_column + gl_SubgroupID * subgroup_columns();
    clear_sums();
    find_rows(tile, first_column);
    if (tile.columns > 0)
        multiply(tile, first_column < PART.columns);
    [[dont_unroll]] for (uint subtile = 0; subtile * N < tile.count; subtile++)
        finish_subtile(tile, subtile, 1);
}

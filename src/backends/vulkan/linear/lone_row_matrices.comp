// decode_panels_matrices for a single row, with the same bits. DEPTH is the row's padded length.
//
// A step of one sequence is a chain of short kernels, so what counts is the time in which no
// weights stream. The workgroup does the work of halve_rows itself, while its first weights are on
// their way, and then keeps x in shared memory for TURNS tiles. A subgroup multiplies a batch of
// STEPS steps, one or two, while it fetches the next, which may be of the next tile.
//
// Time any change on NVIDIA's driver: little more code makes it keep the ring in memory.
#include "backends/vulkan/device/common.glsl"

layout(constant_id = PLN_VK_AHEAD) const uint STEPS = 1;
layout(constant_id = PLN_VK_TURNS) const uint TURNS = 1;
const uint AHEAD = 2 * STEPS;

#include "backends/vulkan/linear/panels.glsl"
#include "backends/vulkan/linear/inputs.glsl"

layout(constant_id = PLN_VK_SEGMENTS) const uint SEGMENTS_TRAIT = 2;
const uint SEGMENTS = SEGMENTS_TRAIT - 1, GROUPS = SUBGROUPS / SEGMENTS;
const uint ROW_STEPS = DEPTH / PLN_VK_STEP_COLUMNS;
const uint BATCHES = (ROW_STEPS + STEPS * SEGMENTS - 1) / (STEPS * SEGMENTS); // of a tile
const uint HELD = DEPTH > 4096 ? (DEPTH + 1023) / 1024 : 4;
const uint LINE = 4 * PANELS, LINES = TURNS + N - 1;

shared uvec4 staged[DEPTH > 0 ? DEPTH / 8 : 1];
shared uvec4 totals[SUBGROUPS * LINES * LINE]; // a line of quads for each subgroup and turn

Input held[HELD];

// A thread holds the quads that it would read for a norm, so those are loaded only once.
uint held_column(uint i) {
    uint cluster = row_cluster(DEPTH);
    return 4 * (i * cluster + thread_index() % cluster);
}

// Gives what the sums must be multiplied by.
float stage_row(vec2 statistics) {
    vec4 quads[HELD];
    float largest = 0;
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        quads[i] = finish_input(held[i], statistics);
        largest = max(largest, largest_of(abs(quads[i])));
    }
    vec2 factors = row_factors(cluster_max(largest, row_cluster(DEPTH)), PLN_VK_MATRIX_BINADE);
    // Two neighbours hold an octet. The even one makes its first two pairs, and the odd the rest.
    bool is_odd = thread_index() % 2 == 1;
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        vec4 quad = quads[i] * factors.x;
        vec2 other = subgroupShuffleXor(is_odd ? quad.xy : quad.zw, 1);
        vec4 both = is_odd ? vec4(other, quad.zw) : vec4(quad.xy, other);
        uint column = held_column(i), place = octet_place(column / 8);
        if (DEPTH % 4096 != 0 && (column >= DEPTH || thread_index() >= row_cluster(DEPTH)))
            continue;
        staged[place][column % 8 / 2] = packHalf2x16(both.xz);
        staged[place][column % 8 / 2 + 1] = packHalf2x16(both.yw);
    }
    barrier();
    return factors.y;
}

void find_batch_rows(Tile tile, uint batch) {
    uint group = batch / BATCHES * GROUPS + (GROUPS > 1 ? gl_SubgroupID / SEGMENTS : 0);
    find_rows(tile, tile.first_column + group * subgroup_columns());
}

uint step_of(uint batch, uint i) {
    return (batch % BATCHES * STEPS + i) * SEGMENTS + gl_SubgroupID % SEGMENTS;
}

bool exists(uint step) {
    return ROW_STEPS % (STEPS * SEGMENTS) == 0 || step < ROW_STEPS;
}

void fetch_batch(Tile tile, uint batch) {
    find_batch_rows(tile, batch);
    fetch_step(STEPS, exists(step_of(batch, 0)) ? step_of(batch, 0) : ROW_STEPS - 1);
    if (STEPS > 1)
        fetch_step(STEPS + 1, exists(step_of(batch, 1)) ? step_of(batch, 1) : ROW_STEPS - 1);
}

// Every row of the block of x is the lone one.
void multiply_octet(uint slot, uint step, uint octet) {
    take_weights(slot, octet);
    uvec4 octets[OWN];
    [[unroll]] for (uint i = 0; i < OWN; i++) octets[i] =
        staged[step * STEP_OCTETS + 4 * octet + gl_SubgroupInvocationID % 4];
    take_inputs(octets);
    multiply_block(0);
}

void multiply_step(uint slot, uint step) {
#define MULTIPLY_OCTET(octet) multiply_octet(slot, step, octet)
    if (exists(step))
        FOUR_TIMES(MULTIPLY_OCTET);
}

// A matrix of sums is N equal lines. The first is kept, and later turns overwrite the others.
void keep_sums(uint turn) {
    order_blocks();
    [[unroll]] for (uint i = 0; i < PANELS * DOWN; i++)
        coopMatStore(sums[i * SUBTILES], totals, (gl_SubgroupID * LINES + turn) * LINE + i * M / 4,
                     LINE, BY_COLUMNS);
    clear_sums();
}

float multiply(Tile tile) {
    uint columns = trait(COLUMNS_TRAIT, args.columns), start = input_row(tile, 0) * columns;
    [[unroll]] for (uint i = 0; i < HELD; i++) held[i] =
        fetch_input(start, held_column(i), columns);
    fetch_batch(tile, 0);
    float scale = stage_row(input_statistics(start, columns));
    clear_sums();
    [[dont_unroll]] for (uint batch = 0; batch < TURNS * BATCHES; batch++) {
        [[unroll]] for (uint i = 0; i < STEPS * PANELS * OWN; i++) ring[i % STEPS][i / STEPS] =
            ring[STEPS + i % STEPS][i / STEPS];
        if (batch + 1 < TURNS * BATCHES)
            fetch_batch(tile, batch + 1);
        find_batch_rows(tile, batch);
        multiply_step(0, step_of(batch, 0));
        if (STEPS > 1)
            multiply_step(1, step_of(batch, 1));
        if (batch % BATCHES == BATCHES - 1)
            keep_sums(batch / BATCHES);
    }
    barrier();
    return scale;
}

// Neighbouring subgroups have the segments of one sum, which are added from left to right.
vec4 kept_quad(uint column, bool is_up, float scale) {
    uint group = column / subgroup_columns();
    uint first = (group % GROUPS * SEGMENTS * LINES + group / GROUPS) * LINE +
                 column % subgroup_columns() / 4 + (is_up ? LINE / 2 : 0);
    precise vec4 sum = uintBitsToFloat(totals[first]);
    [[unroll]] for (uint i = 1; i < SEGMENTS; i++) sum +=
        uintBitsToFloat(totals[first + i * LINES * LINE]);
    sum *= scale;
    return sum;
}

void main() {
    const uint WEIGHT_ROWS = TURNS * GROUPS * PANELS * PLN_VK_PANEL_ROWS;
    Tile tile = Tile(0, 1, 0, 0, DEPTH);
    if (grouping() == PLN_VK_BY_BATCH)
        tile.first_column =
            find_part(workgroup_index()) * (is_gated() ? WEIGHT_ROWS / 2 : WEIGHT_ROWS);
    else
        tile = find_tile(1, WEIGHT_ROWS);
    bool has_weights = tile.columns > 0;
    float scale = has_weights ? multiply(tile) : 0;
    uint columns = TURNS * GROUPS * subgroup_columns();
    [[dont_unroll]] for (uint column = 4 * thread_index(); column < columns;
                         column += 4 * THREADS) {
        vec4 sum = has_weights ? kept_quad(column, false, scale) : vec4(0);
        vec4 up_sum = has_weights && is_gated() ? kept_quad(column, true, scale) : sum;
        finish_sums(tile.first, tile.first_column + column, sum, up_sum);
    }
}

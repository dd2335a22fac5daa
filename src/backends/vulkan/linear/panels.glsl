// Products with integer codes of 4 or 8 bits, on the matrix units. A subgroup multiplies PANELS
// panels of weights by TILE rows of x, a step at a time. With a gate, the second half of its panels
// are the up weight's.
//
// Four threads take a row of a panel, a chunk each. One octet of all those chunks is a block: 16
// rows by 32 columns, in the order of halves.glsl. Where the device keeps a matrix's elements as
// fragments_matrices.comp describes, a thread's octets are its own part of the block's matrices,
// and weights go from memory to the matrix units through registers alone. On any other device a
// block passes through shared memory, which is slower than the other products, and is for tests.

#include "backends/vulkan/device/matrices.glsl"
#include "backends/vulkan/linear/product_tile.glsl"
#include "backends/vulkan/linear/halves.glsl"

const uint PANELS = BREADTH, SUBGROUPS = THREADS / WIDTH;
const uint ABREAST = WIDTH / 4, OWN = 16 / ABREAST; // a block's rows: at once, and of one thread
const uint DOWN = 16 / M, ACROSS = (TILE < 16 ? TILE : 16) / N, DEEP = 32 / K; // a block's matrices
const uint BLOCKS = (TILE + 15) / 16, SLABS = TILE / N, SLAB_PITCH = 4 * PANELS + 1;
const uint SLAB_QUADS = SUBGROUPS * N * SLAB_PITCH;

// The including shader's x, STAGED_OCTETS long, and afterwards the sums.
shared uvec4 staged[STAGED_OCTETS > SLAB_QUADS ? STAGED_OCTETS : SLAB_QUADS];
shared uvec4 blocks[HAS_FRAGMENTS ? 1 : SUBGROUPS * 16 * 4];

Chunk ring[AHEAD][PANELS * OWN];       // steps of weights, which may still be on their way
SumMatrix sums[PANELS * DOWN * SLABS]; // a row for each row of weights, a column for each of x
LeftMatrix weights[PANELS * DOWN * DEEP];
RightMatrix inputs[ACROSS * DEEP];
Row rows[PANELS * OWN];

uint own_block_row(uint i) {
    return gl_SubgroupInvocationID / 4 + i * ABREAST;
}

uint subgroup_columns() {
    return PLN_VK_PANEL_ROWS * (is_gated() ? PANELS / 2 : PANELS);
}

pln_vk_weight weight_of_panel(uint panel) {
    return weight_of(is_gated() && panel >= PANELS / 2);
}

void start_panels(Tile tile, uint first_column) {
    [[unroll]] for (uint i = 0; i < unrolled(PANELS * DOWN * SLABS); i++) sums[i] = SumMatrix(0);
    [[unroll]] for (uint i = 0; i < unrolled(PANELS * OWN); i++) {
        uint column = first_column + own_block_row(i) % subgroup_columns();
        rows[i] = weight_row(tile, column);
        // A whole panel can be read even if the part ends inside it, and its rows share an address.
        if (trait(OPTION_TRAIT, PART.is_aligned) != 0 && ABREAST % 4 == 0) {
            uint panel = weight_row(tile, first_column + i / OWN * 16 % subgroup_columns()).panel;
            rows[i] = Row(panel, own_block_row(0), i % OWN * ABREAST);
        }
    }
}

// Past the end of a row its last chunk meets x's padding.
void fetch_step(uint slot, uint step) {
    uint columns = trait(COLUMNS_TRAIT, args.columns);
    uint index = 4 * step + gl_SubgroupInvocationID % 4;
    if (columns % PLN_VK_STEP_COLUMNS != 0)
        index = min(index, (columns - 1) / PLN_VK_CHUNK_COLUMNS);
    [[unroll]] for (uint i = 0; i < unrolled(PANELS * OWN); i++) ring[slot][i] =
        fetch_integers(weight_of_panel(i / OWN), columns, rows[i], index);
}

// A subgroup loads a matrix together, so its threads have already met. A control barrier would also
// stop lavapipe's other subgroups, which may be elsewhere.
void order_blocks() {
    memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// Returns where the block starts.
uint share_block(uvec4 octets[OWN]) {
    uint first = gl_SubgroupID * 16 * 4;
    order_blocks();
    [[unroll]] for (uint i = 0; i < OWN; i++) blocks[first + i * WIDTH + gl_SubgroupInvocationID] =
        octets[i];
    order_blocks();
    return first;
}

uvec2 half_of(uvec4 octet, uint which) {
    return which == 0 ? octet.xy : octet.zw;
}

void take_weights(uint slot, uint octet) {
    uvec4 decoded[PANELS * OWN];
    [[unroll]] for (uint i = 0; i < unrolled(PANELS * OWN); i++) decoded[i] =
        decode_integers(weight_of_panel(i / OWN), ring[slot][i], rows[i], octet);
    [[unroll]] for (uint panel = 0; panel < unrolled(PANELS); panel++) {
        uvec4 octets[OWN];
        [[unroll]] for (uint i = 0; i < OWN; i++) octets[i] = decoded[panel * OWN + i];
        uint first = HAS_FRAGMENTS ? 0 : share_block(octets);
        [[unroll]] for (uint i = 0; i < DOWN * DEEP; i++) {
            LeftMatrix matrix;
            if (HAS_FRAGMENTS) {
                SET_FRAGMENT(matrix, half_of(octets[0], i), half_of(octets[OWN - 1], i));
            } else {
                coopMatLoad(matrix, blocks, first + i / DEEP * M * 4 + i % DEEP * K / 8, 4,
                            BY_ROWS);
            }
            weights[panel * DOWN * DEEP + i] = matrix;
        }
    }
}

#define LOAD_INPUTS(array, first)                                                                  \
    [[unroll]] for (uint i = 0; i < ACROSS * DEEP; i++)                                            \
        coopMatLoad(inputs[i], array, first + i / DEEP * N * 4 + i % DEEP * K / 8, 4, BY_COLUMNS)

void take_inputs(uvec4 octets[OWN]) {
    if (!HAS_FRAGMENTS) {
        uint first = share_block(octets);
        LOAD_INPUTS(blocks, first);
        return;
    }
    [[unroll]] for (uint i = 0; i < ACROSS * DEEP; i++) {
        RightMatrix matrix;
        // A narrow matrix has only the upper row, which is therefore set last.
        SET_HALF_FRAGMENT(matrix, N / 2 - 4, half_of(octets[OWN - 1], i));
        SET_HALF_FRAGMENT(matrix, 0, half_of(octets[0], i));
        inputs[i] = matrix;
    }
}

// The weights last taken by the inputs last taken, which are this block of the tile's rows.
void multiply_block(uint block) {
    [[unroll]] for (uint k = 0; k < unrolled(DEEP); k++) {
        [[unroll]] for (uint i = 0; i < unrolled(PANELS * DOWN * ACROSS); i++) {
            uint down = i / ACROSS, across = i % ACROSS;
            uint sum = down * SLABS + block * ACROSS + across;
            sums[sum] =
                coopMatMulAdd(weights[down * DEEP + k], inputs[across * DEEP + k], sums[sum]);
        }
    }
}

// A slab is N rows of the result. Each subgroup's part goes to shared memory, row by row.
void lay_out_slab(uint slab) {
    barrier();
    [[unroll]] for (uint j = 0; j < unrolled(SLABS); j++) {
        if (j != slab)
            continue;
        [[unroll]] for (uint i = 0; i < unrolled(PANELS * DOWN); i++)
            coopMatStore(sums[i * SLABS + j], staged, gl_SubgroupID * N * SLAB_PITCH + i * M / 4,
                         SLAB_PITCH, BY_COLUMNS);
    }
    barrier();
}

// Neighbouring subgroups have the segments of one sum, which are added from left to right.
vec4 laid_out_quad(uint row, uint column, bool is_up, uint segments, float scale) {
    uint subgroup = column / subgroup_columns() * segments;
    uint quad = column % subgroup_columns() / 4 + (is_up ? 2 * PANELS : 0);
    precise vec4 sum = uintBitsToFloat(staged[(subgroup * N + row) * SLAB_PITCH + quad]);
    [[unroll]] for (uint i = 1; i < segments; i++) sum +=
        uintBitsToFloat(staged[((subgroup + i) * N + row) * SLAB_PITCH + quad]);
    sum *= scale;
    return sum;
}

float scale_of(Tile tile, uint index);

// A thread makes all its results before it stores any, so that the epilogue's loads overlap.
void finish_slab(Tile tile, uint slab, uint slab_rows, uint segments) {
    uint quads = SUBGROUPS / segments * subgroup_columns() / 4;
    uint count = min(tile.count - slab * N, slab_rows);
    uint rounds = divide_up(slab_rows * quads, THREADS);
    lay_out_slab(slab);
    if (thread_index() >= count * quads)
        return;
    vec4 results[(N * 4 * PANELS + WIDTH - 1) / WIDTH];
    [[unroll]] for (uint i = 0; i < rounds; i++) {
        uint row = i * THREADS + thread_index(), column = 4 * split_off(row, quads);
        row = min(row, count - 1);
        float scale = scale_of(tile, slab * N + row);
        vec4 sum = laid_out_quad(row, column, false, segments, scale);
        vec4 up_sum = is_gated() ? laid_out_quad(row, column, true, segments, scale) : sum;
        results[i] =
            result_quad(result_row(tile, slab * N + row), tile.first_column + column, sum, up_sum);
    }
    [[unroll]] for (uint i = 0; i < rounds; i++) {
        uint row = i * THREADS + thread_index(), column = 4 * split_off(row, quads);
        if (row < count)
            store_result(result_row(tile, slab * N + row), tile.first_column + column, results[i]);
    }
}

// Products with the weights of panel_chunks.glsl, on the matrix units. A subgroup multiplies PANELS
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
#include "backends/vulkan/linear/panel_chunks.glsl"

const uint PANELS = BREADTH, SUBGROUPS = THREADS / WIDTH;
const uint ABREAST = WIDTH / 4, OWN = 16 / ABREAST; // a block's rows: at once, and of one thread
const uint DOWN = 16 / M, ACROSS = (TILE < 16 ? TILE : 16) / N, DEEP = 32 / K; // a block's matrices
const uint BLOCKS = (TILE + 15) / 16, SUBTILES = TILE / N;

shared uvec4 blocks[HAS_FRAGMENTS ? 1 : SUBGROUPS * 16 * 4];

PanelChunk ring[AHEAD][PANELS * OWN];       // steps of weights, which may still be on their way
SumMatrix sums[PANELS * DOWN * SUBTILES]; // a row for each row of weights, a column for each of x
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

void clear_sums() {
    [[unroll]] for (uint i = 0; i < unrolled(PANELS * DOWN * SUBTILES); i++) sums[i] = SumMatrix(0);
}

void find_rows(Tile tile, uint first_column) {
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
        fetch_panel_chunk(weight_of_panel(i / OWN), columns, rows[i], index);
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
        decode_panel_chunk(weight_of_panel(i / OWN), ring[slot][i], rows[i], octet);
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
            uint sum = down * SUBTILES + block * ACROSS + across;
            sums[sum] =
                coopMatMulAdd(weights[down * DEEP + k], inputs[across * DEEP + k], sums[sum]);
        }
    }
}

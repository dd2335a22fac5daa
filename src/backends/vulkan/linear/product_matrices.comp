// Prefill products on any matrix units. 256 threads make a tile of TILE rows by 128, 64 columns of
// x at a time. Each thread decodes one chunk of weights into shared memory, and fetches its next
// while the subgroups multiply. Those stand four abreast, each over 32 of the tile's columns.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/device/matrices.glsl"
#include "backends/vulkan/linear/product_tile.glsl"
#include "backends/vulkan/linear/halves.glsl"

const uint STAGED_COLUMNS = 64;
const uint PITCH = 9; // octets a row: the odd one spreads rows over the banks
const uint WEIGHTS_AT = TILE * PITCH;
const uint SUBGROUP_ROWS = TILE / (256 / WIDTH / 4);
const uint DOWN = SUBGROUP_ROWS / M, ACROSS = 32 / N, LOADS = TILE / 32;
const uint SUBTILE_ROWS = TILE / 2, SUBTILE_PITCH = 33;

shared uvec4 staged[(TILE + PLN_VK_PRODUCT_COLUMNS) * PITCH];

SumMatrix sums[DOWN * ACROSS];
uint first_row, first_column; // of the subgroup

void multiply_staged() {
    [[unroll]] for (uint depth = 0; depth < unrolled(STAGED_COLUMNS); depth += K) {
        RightMatrix weights[ACROSS];
        [[unroll]] for (uint j = 0; j < ACROSS; j++)
            coopMatLoad(weights[j], staged, WEIGHTS_AT + (first_column + j * N) * PITCH + depth / 8,
                        PITCH, BY_COLUMNS);
        [[unroll]] for (uint i = 0; i < DOWN; i++) {
            LeftMatrix inputs;
            coopMatLoad(inputs, staged, (first_row + i * M) * PITCH + depth / 8, PITCH, BY_ROWS);
            [[unroll]] for (uint j = 0; j < ACROSS; j++) sums[i * ACROSS + j] =
                coopMatMulAdd(inputs, weights[j], sums[i * ACROSS + j]);
        }
    }
}

// Only the device knows which thread has which sum, so half the rows at a time are laid out in
// shared memory for the epilogue.
void finish_subtile(Tile tile, uint subtile) {
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        uint row = first_row + i * M;
        if (row / SUBTILE_ROWS != subtile)
            continue;
        [[unroll]] for (uint j = 0; j < ACROSS; j++) coopMatStore(
            sums[i * ACROSS + j], staged,
            row % SUBTILE_ROWS * SUBTILE_PITCH + (first_column + j * N) / 4, SUBTILE_PITCH,
            BY_ROWS);
    }
    barrier();
    uint quad = thread_index() % 16;
    [[unroll]] for (uint i = 0; i < unrolled(SUBTILE_ROWS / 16); i++) {
        uint row = 16 * i + thread_index() / 16, index = subtile * SUBTILE_ROWS + row;
        float scale = load_float(args.scales, input_row(tile, index));
        precise vec4 first = uintBitsToFloat(staged[row * SUBTILE_PITCH + quad]) * scale;
        precise vec4 second = uintBitsToFloat(staged[row * SUBTILE_PITCH + 16 + quad]) * scale;
        finish_halves(tile, index, 4 * quad, first, second);
    }
    barrier();
}

void main() {
    Tile tile = find_tile(TILE, PLN_VK_PRODUCT_COLUMNS);
    if (tile.count == 0)
        return;
    uint thread = thread_index(), columns = trait(COLUMNS_TRAIT, args.columns);
    first_row = gl_SubgroupID / 4 * SUBGROUP_ROWS;
    first_column = gl_SubgroupID % 4 * 32;
    [[unroll]] for (uint i = 0; i < DOWN * ACROSS; i++) sums[i] = SumMatrix(0);

    uint steps = divide_up(columns, STAGED_COLUMNS), own_half = thread / 128;
    uint chunks = divide_up(columns, PLN_VK_CHUNK_COLUMNS);
    pln_vk_weight weight;
    Row row;
    find_weight_row(tile, thread % 128, weight, row);
    uint sources[LOADS];
    [[unroll]] for (uint i = 0; i < LOADS; i++) sources[i] =
        input_row(tile, 32 * i + thread / 8) * divide_up(steps, 2) * STEP_OCTETS;

    // Round `step` fetches that step's operands, multiplies those of the one before, and stages.
    for (uint step = 0; step <= steps && tile.columns > 0; step++) {
        uint fetched = min(step, steps - 1), index = 2 * fetched + own_half;
        Chunk chunk = fetch_chunk(weight, columns, row, min(index, chunks - 1));
        uvec4 inputs[LOADS];
        [[unroll]] for (uint i = 0; i < LOADS; i++) inputs[i] =
            QuadSource(at(args.halves, sources[i] + octet_place(8 * fetched + thread % 8), 16))
                .value;
        if (step > 0 && first_row < tile.count)
            multiply_staged();
        barrier();
        if (step == steps)
            break;
        [[unroll]] for (uint i = 0; i < LOADS; i++)
            staged[(32 * i + thread / 8) * PITCH + thread % 8] = inputs[i];
        [[unroll]] for (uint octet = 0; octet < unrolled(4); octet++) {
            uvec4 halves = decode_pairs(weight, chunk, row, octet);
            staged[WEIGHTS_AT + thread % 128 * PITCH + 4 * own_half + octet] =
                chunks % 2 == 0 || index < chunks ? halves : uvec4(0);
        }
        barrier();
    }
    [[dont_unroll]] for (uint subtile = 0; subtile * SUBTILE_ROWS < tile.count; subtile++)
        finish_subtile(tile, subtile);
}

// `fast` prefill products without matrix units, at twice the rate of f32 on most devices. 256
// threads make a tile of TILE rows by 128, two chunks at a time. Each decodes one chunk of weights
// into shared memory, and keeps TILE / 16 by 8 sums in registers. Pairs of products are summed in
// f16 for one step only, and then join the sums in f32.
#include "backends/vulkan/device/common.glsl"
#include "backends/vulkan/linear/product_tile.glsl"
#include "backends/vulkan/linear/halves.glsl"

const uint ROWS = TILE / 16, LOADS = TILE / 32, COLUMNS = PLN_VK_PRODUCT_COLUMNS;

// By pair of columns, and then by row: an element has that pair of four rows. The last pair
// is loaded ahead, and not used.
shared uvec4 inputs[33 * TILE / 4];
shared uvec4 weights[33 * COLUMNS / 4];

vec4 sums[2 * ROWS];
uint runs[8 * ROWS]; // pairs of f16

// A thread has four neighbouring columns in each half of the tile, and four neighbouring rows in
// each 64: these are their pairs.
struct Operands {
    uvec4 w[2], x[2];
};

Operands load_operands(uint pair, uint lane, uint row_lane) {
    Operands loaded;
    [[unroll]] for (uint i = 0; i < 2; i++) loaded.w[i] =
        weights[pair * (COLUMNS / 4) + lane + 16 * i];
    [[unroll]] for (uint i = 0; i < ROWS / 4; i++) loaded.x[i] =
        inputs[pair * (TILE / 4) + row_lane + 16 * i];
    return loaded;
}

Operands next;

// The next pair's operands are loaded meanwhile.
void multiply_pair(uint pair, uint lane, uint row_lane) {
    Operands own = next;
    next = load_operands(pair + 1, lane, row_lane);
    [[unroll]] for (uint i = 0; i < 8 * ROWS; i++) {
        precise f16vec2 run =
            fma(unpackFloat2x16(own.x[i / 32][i / 8 % 4]), unpackFloat2x16(own.w[i / 4 % 2][i % 4]),
                unpackFloat2x16(runs[i]));
        runs[i] = packFloat2x16(run);
    }
}

void multiply_four(uint first, uint lane, uint row_lane) {
#define MULTIPLY_PAIR(i) multiply_pair(first + i, lane, row_lane)
    FOUR_TIMES(MULTIPLY_PAIR);
}

// All of it is unrolled, since at the end of a loop NVIDIA's driver copies every run.
void multiply_staged(uint lane, uint row_lane) {
    next = load_operands(0, lane, row_lane);
#define MULTIPLY_EIGHT(i)                                                                          \
    multiply_four(8 * i, lane, row_lane), multiply_four(8 * i + 4, lane, row_lane)
    FOUR_TIMES(MULTIPLY_EIGHT);
}

void end_runs() {
    [[unroll]] for (uint i = 0; i < 8 * ROWS; i++) {
        f16vec2 run = unpackFloat2x16(runs[i]);
        precise float sum = sums[i / 4][i % 4] + float(run.x + run.y);
        sums[i / 4][i % 4] = sum;
        runs[i] = 0;
    }
}

#define STAGE_OCTET(array, rows, row, octet, pairs)                                                \
    [[unroll]] for (uint p = 0; p < 4; p++)                                                        \
        array[(octet)*rows + row / 4 + p * (rows / 4)][row % 4] = pairs[p]

void multiply(Tile tile, uint lane, uint row_lane) {
    uint thread = thread_index(), columns = trait(COLUMNS_TRAIT, args.columns);
    uint chunks = divide_up(columns, PLN_VK_CHUNK_COLUMNS), rounds = divide_up(chunks, 2);
    uint staged_row = thread % COLUMNS, own_chunk = thread / COLUMNS;
    pln_vk_weight weight;
    Row row;
    find_weight_row(tile, staged_row, weight, row);
    uint own_row = thread / 2 % TILE, first_octet = thread / 2 / TILE * LOADS;
    uint source = input_row(tile, own_row) * divide_up(chunks, 4) * STEP_OCTETS;

    // Each round fetches its operands, multiplies those of the one before, and stages.
    [[dont_unroll]] for (uint round = 0; round <= rounds; round++) {
        uint first = 2 * min(round, rounds - 1);
        Chunk chunk = fetch_chunk(weight, columns, row, min(first + own_chunk, chunks - 1));
        uvec4 x[LOADS];
        [[unroll]] for (uint i = 0; i < LOADS; i++) {
            uint place = octet_place(4 * (first + thread % 2) + first_octet + i);
            x[i] = QuadSource(at(args.halves, source + place, 16)).value;
        }
        if (round > 0 && 4 * row_lane < tile.count)
            multiply_staged(lane, row_lane);
        if (round % 2 == 0 || round == rounds)
            end_runs();
        barrier();
        [[unroll]] for (uint i = 0; i < LOADS; i++)
            STAGE_OCTET(inputs, TILE, own_row, thread % 2 * 4 + first_octet + i, x[i]);
        [[unroll]] for (uint octet = 0; octet < unrolled(4); octet++) {
            uvec4 pairs = decode_pairs(weight, chunk, row, octet);
            STAGE_OCTET(weights, COLUMNS, staged_row, 4 * own_chunk + octet, pairs);
        }
        barrier();
    }
}

void main() {
    Tile tile = find_tile(TILE, COLUMNS);
    if (tile.count == 0)
        return;
    // Each 32 threads are 8 by 4, and so read few different words.
    uint thread = thread_index(), lane = thread / 32 % 2 * 8 + thread / 2 % 8;
    uint row_lane = thread / 64 * 4 + thread / 16 % 2 * 2 + thread % 2;
    [[unroll]] for (uint i = 0; i < 8 * ROWS; i++) {
        sums[i / 4] = vec4(0);
        runs[i] = 0;
    }
    if (tile.columns > 0)
        multiply(tile, lane, row_lane);

    // The sums move down a place each time, since an index would take them out of registers.
    [[dont_unroll]] for (uint row = 0; row < ROWS; row++) {
        uint index = row / 4 * 64 + 4 * row_lane + row % 4;
        float scale = load_float(args.scales, input_row(tile, index));
        precise mat2x4 scaled = mat2x4(sums[0], sums[1]) * scale;
        finish_halves(tile, index, 4 * lane, scaled[0], scaled[1]);
        [[unroll]] for (uint i = 2; i < 2 * ROWS; i++) sums[i - 2] = sums[i];
    }
}
